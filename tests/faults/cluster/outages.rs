//! One node of three is frozen, stopped or restarted.

use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use query_group::{Client, ErrorKind};
use scylla::errors::DbError;
use scylla::statement::unprepared::Statement;

use super::{Three, User, VICTIM, nodes_of, passes};
use crate::load::{BOUND, spawn_unfused};
use crate::rig::*;

impl Three {
    pub(super) async fn a_frozen_node_stops_only_what_needs_it(&self) {
        let mut users = self.users().await;
        for user in &mut users {
            user.read.set_request_timeout(Some(Duration::from_secs(12)));
        }
        let [single, one, quorum] = users;
        let (newcomer, latecomer) = tokio::join!(Rig::on(&self.single), Rig::on(&self.triple));
        let unmet = latecomer.db.session().prepare(READ).await.unwrap();
        let (stuck, free) = single.keys_by_fate();

        let without_a_second_replica = async {
            let (User { rig, read, .. }, crowd) = (&single, vec![stuck[0]; 2 * BOUND as usize]);
            let crowd = spawn_unfused(&rig.db, read, crowd);
            eventually("the node is full", async || {
                rig.db.stats().in_flight >= BOUND as u64
            })
            .await;
            assert_values(free.clone(), read_all(&rig.db, read, free.clone()).await);
            assert!(!crowd.is_finished());
            let (held, served): (Vec<_>, Vec<_>) = rig
                .tap
                .take_requests()
                .into_iter()
                .partition(|sent| sent.node == VICTIM);
            assert!(held.len() <= BOUND as usize && served.iter().any(is_fused));
            for answer in crowd.await.unwrap() {
                assert_eq!(answer.unwrap_err().kind(), ErrorKind::Timeout);
            }
        };
        let with_other_replicas = async |User {
                                             rig, read, write, ..
                                         }: &User| {
            // The first read that goes to the frozen node is split, and its keys go elsewhere.
            let meets_it = async || nodes_of(&rig.read_well(read, 0..32).await).contains(&VICTIM);
            eventually("a read has met the frozen node", meets_it).await;
            for answer in write_all(&rig.db, write, fresh_keys(200)).await {
                answer.unwrap();
            }
            // Enough to fill the share of fired writes on the other two.
            for key in fresh_keys(1_500) {
                rig.db.try_fire(write, (key, value(key))).unwrap();
            }
            rig.db.wait_fired().await.unwrap();
            assert!(!nodes_of(&rig.read_well(read, 0..32).await).contains(&VICTIM));
        };
        let with_text_never_seen = async {
            let mut read = Statement::new("SELECT v AS unseen FROM items WHERE k = ?");
            read.set_request_timeout(Some(Duration::from_secs(10)));
            let keys = free[..20].to_vec();
            let sent = newcomer.read_well(&read, keys.clone()).await;
            assert_eq!(sent.len(), keys.len());
            let write = async |key| newcomer.db.query(WRITE, (key, value(key))).await.unwrap();
            join_all(keys.into_iter().map(write)).await;
            assert!(!nodes_of(&newcomer.tap.take_requests()).contains(&VICTIM));
        };
        // Its fused form cannot be prepared, so its reads go singly, to nodes that answer.
        let with_a_statement_never_seen = async {
            let ask = async |key| {
                tokio::time::timeout(Duration::from_secs(10), latecomer.db.query(&unmet, (key,)))
                    .await
            };
            let answered = join_all((0..40).map(ask))
                .await
                .into_iter()
                .flatten()
                .count();
            let sent = latecomer.tap.take_requests();
            assert_eq!(
                answered,
                sent.iter().filter(|sent| sent.node != VICTIM).count()
            );
            assert_eq!(sizes(&sent), [1; 40]);
            assert!(!nodes_of(&latecomer.read_well(&unmet, 0..40).await).contains(&VICTIM));
        };

        tokio::time::sleep_until(self.speculates_from.into()).await;
        self.cluster.freeze(VICTIM).await;
        let passed = tokio::join!(
            passes("one replica", without_a_second_replica),
            passes("three replicas at ONE", with_other_replicas(&one)),
            passes("three replicas at QUORUM", with_other_replicas(&quorum)),
            passes("new text", with_text_never_seen),
            passes("new statement", with_a_statement_never_seen),
        );
        self.cluster.thaw(VICTIM).await;
        assert_eq!(<[bool; 5]>::from(passed), [true; 5]);

        let fuses = async || {
            latecomer
                .read_well(&unmet, 0..10)
                .await
                .iter()
                .any(is_fused)
        };
        eventually(
            "the statement that was first met in the freeze fuses",
            fuses,
        )
        .await;
    }

    pub(super) async fn requests_fail_over_from_a_stopped_node(&self) {
        let users = self.users().await;
        self.cluster.kill(VICTIM).await;
        for user in &users {
            user.until_victim_is_connected(false).await;
            let (_, served) = user.keys_by_fate();
            let reads = user.rig.read_well(&user.read, served.clone()).await;
            assert!(reads.len() <= 8, "{:?}", sizes(&reads));
            for answer in write_all(&user.rig.db, &user.write, served).await {
                answer.unwrap();
            }
            let sent = [reads, user.rig.tap.take_requests()].concat();
            user.assert_routed(&sent);
            assert!(!nodes_of(&sent).contains(&VICTIM));
        }
    }

    pub(super) async fn a_node_is_unavailable_and_comes_back(&self) {
        let [single, _, quorum] = self.users().await;
        let Rig { db, tap } = &single.rig;
        let lost = single.keys_by_fate().0[..10].to_vec();
        self.cluster.kill(VICTIM).await;
        single.until_victim_is_connected(false).await;
        quorum.until_victim_is_connected(false).await;
        let is_unavailable =
            |answer: &Answer| matches!(server_error(answer), Some(DbError::Unavailable { .. }));
        let witness = Client::new(db.session().clone());
        let is_known = async || {
            read_all(&witness, &single.read, lost.clone())
                .await
                .iter()
                .all(is_unavailable)
        };
        eventually("the peers have noticed", is_known).await;

        tap.take();
        assert!(
            read_all(db, &single.read, lost.clone())
                .await
                .iter()
                .all(is_unavailable)
        );
        // The driver tries one more coordinator.
        assert_eq!(sizes(&tap.take_requests()), [10, 10]);

        let is_back = std::cell::Cell::new(false);
        let traffic = async {
            while !is_back.get() {
                quorum.rig.read_well(&quorum.read, 0..32).await;
                tokio::time::sleep(SHORT).await;
            }
        };
        tokio::join!(
            traffic,
            self.cluster.restart(VICTIM).map(|()| is_back.set(true))
        );

        single.until_victim_is_connected(true).await;
        let is_in_use = async || {
            let sent = single.rig.read_well(&single.read, lost.clone()).await;
            nodes_of(&sent) == [VICTIM].into() && sent.iter().all(is_fused)
        };
        eventually("the node serves fused reads again", is_in_use).await;
        single.assert_routed(&single.rig.write_well(&single.write, fresh_keys(60)).await);
    }
}

//! Three nodes with many tokens. They are slow to start, so each test runs several scenes on them.

mod outages;
mod routing;

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use scylla::statement::Consistency::{self, One, Quorum};
use scylla::statement::prepared::PreparedStatement;
use testkit::{Cluster, ClusterBuilder, Fault, Keyspace, Sent};

use crate::generated::reads_equal_the_plain_drivers;
use crate::rig::*;

/// The node that is shunned, frozen or killed.
const VICTIM: usize = 1;

/// Three nodes, and a filled keyspace of each replication factor.
struct Three {
    cluster: Cluster,
    single: Keyspace,
    triple: Keyspace,
    /// When the servers will have applied the tables' `speculative_retry`.
    speculates_from: Instant,
}

/// A client with a read and a write at one consistency level.
struct User<'a> {
    rig: Rig,
    keyspace: &'a Keyspace,
    read: PreparedStatement,
    write: PreparedStatement,
}

impl<'a> User<'a> {
    async fn of(keyspace: &'a Keyspace, consistency: Consistency) -> Self {
        let rig = Rig::on(keyspace).await;
        let (mut read, mut write) = (
            rig.prepare(READ, LONG).await,
            rig.prepare(WRITE, LONG).await,
        );
        read.set_consistency(consistency);
        write.set_consistency(consistency);
        Self {
            rig,
            keyspace,
            read,
            write,
        }
    }

    fn replicas(&self, key: i32) -> Vec<usize> {
        let state = self.rig.db.session().get_cluster_state();
        let replicas = state
            .get_endpoints(self.keyspace.name(), "items", &(key,))
            .unwrap();
        replicas
            .iter()
            .map(|(node, _)| self.keyspace.server().index_of(node))
            .collect()
    }

    /// The stored keys that only the victim has, and the others.
    fn keys_by_fate(&self) -> (Vec<i32>, Vec<i32>) {
        STORED.partition(|&key| self.replicas(key) == [VICTIM])
    }

    #[track_caller]
    fn assert_routed(&self, sent: &[Sent]) {
        for sent in sent {
            assert_eq!(sent.consistency, self.read.get_consistency());
            for key in keys_of(sent) {
                assert!(
                    self.replicas(key).contains(&sent.node),
                    "{key} went to {}",
                    sent.node
                );
            }
        }
    }

    async fn until_victim_is_connected(&self, is_connected: bool) {
        // The proxy keeps the driver's connection to a dead node open, so the tap closes it.
        let Rig { tap, db } = &self.rig;
        tap.set_faults(move |sent| {
            (sent.node == VICTIM && !is_connected).then_some(Fault::Disconnect)
        });
        let holds = async || {
            _ = db
                .session()
                .query_unpaged("SELECT key FROM system.local", ())
                .await;
            let state = self.rig.db.session().get_cluster_state();
            let is_victim = |node: &&Arc<_>| self.keyspace.server().index_of(node) == VICTIM;
            state
                .get_nodes_info()
                .iter()
                .find(is_victim)
                .unwrap()
                .is_connected()
                == is_connected
        };
        eventually("the driver has noticed", holds).await;
        tap.clear_faults();
        tap.take();
    }
}

fn nodes_of(sent: &[Sent]) -> BTreeSet<usize> {
    sent.iter().map(|sent| sent.node).collect()
}

/// Lets the later scenes run though this one fails.
async fn passes(name: &str, scene: impl Future<Output = ()>) -> bool {
    let start = Instant::now();
    let passed = AssertUnwindSafe(Box::pin(scene))
        .catch_unwind()
        .await
        .is_ok();
    println!(
        "{name}: {} in {:.1?}",
        if passed { "ok" } else { "FAILED" },
        start.elapsed()
    );
    passed
}

#[tokio::test]
async fn three_nodes_are_routed_to_frozen_and_stopped() {
    let three = Three::start(Cluster::nodes(3)).await;
    let passed = [
        passes(
            "routing",
            three.requests_go_to_a_replica_of_all_their_keys(),
        )
        .await,
        passes("one row", three.writes_to_one_row_meet_at_one_coordinator()).await,
        passes("policy", three.the_users_policy_chooses_the_node()).await,
        passes(
            "lost connection",
            three.an_idempotent_read_moves_on_from_a_lost_connection(),
        )
        .await,
        passes(
            "lost request",
            three.a_node_that_lost_one_request_is_soon_used_again(),
        )
        .await,
        passes("frozen", three.a_frozen_node_stops_only_what_needs_it()).await,
        passes("stopped", three.requests_fail_over_from_a_stopped_node()).await,
    ];
    assert!(!passed.contains(&false));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: starts three nodes and restarts one"]
async fn three_nodes_take_generated_reads_a_soak_and_a_restart() {
    let three = Three::start(Cluster::nodes(3).durable()).await;
    three.triple.run(&[COUNTS, LISTS]).await;
    let passed = [
        passes(
            "generated, one replica",
            reads_equal_the_plain_drivers(&three.single, &[One, Quorum], 40),
        )
        .await,
        passes(
            "generated, three replicas",
            reads_equal_the_plain_drivers(&three.triple, &[One, Quorum], 40),
        )
        .await,
        passes("soak", crate::soak::soak(&three.triple, 20).map(drop)).await,
        passes("restart", three.a_node_is_unavailable_and_comes_back()).await,
    ];
    assert!(!passed.contains(&false));
}

impl Three {
    async fn start(settings: ClusterBuilder) -> Self {
        let cluster = settings
            .tokens(16)
            // Three servers share this machine.
            .set("read_request_timeout", "10s")
            .set("write_request_timeout", "10s")
            .start()
            .await;
        let single = cluster.keyspace(1, &[ITEMS]).await;
        let triple = cluster.keyspace(3, &[ITEMS]).await;
        for keyspace in [&single, &triple] {
            fill(&*keyspace.session().await).await;
        }
        Self {
            cluster,
            single,
            triple,
            // They do so once in each read timeout, and until then wait half of one for a replica.
            speculates_from: Instant::now() + Duration::from_secs(15),
        }
    }

    /// Replication factor 1, and 3 at `ONE` and at `QUORUM`.
    async fn users(&self) -> [User<'_>; 3] {
        let (single, triple) = (&self.single, &self.triple);
        tokio::join!(
            User::of(single, Quorum),
            User::of(triple, One),
            User::of(triple, Quorum)
        )
        .into()
    }
}

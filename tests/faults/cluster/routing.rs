//! Where requests go while all three nodes are up.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use query_group::Client;
use scylla::client::execution_profile::ExecutionProfile;
use scylla::cluster::{ClusterState, NodeRef};
use scylla::policies::load_balancing::{
    DefaultPolicy, FallbackPlan, LoadBalancingPolicy, RoutingInfo,
};
use scylla::routing::{Shard, Token};
use scylla::statement::Consistency::{One, Quorum};
use testkit::{Fault, Sent, Server, connect};

use super::{Three, User, VICTIM, nodes_of};
use crate::rig::*;

impl Three {
    pub(super) async fn requests_go_to_a_replica_of_all_their_keys(&self) {
        for user in self
            .users()
            .await
            .into_iter()
            .chain([User::of(&self.single, One).await])
        {
            let reads = user.rig.read_well(&user.read, STORED).await;
            user.assert_routed(&reads);
            assert!(reads.len() <= 12, "{:?}", sizes(&reads));
            assert_eq!(sizes(&reads).iter().sum::<usize>(), STORED.len());

            let writes = user.rig.write_well(&user.write, fresh_keys(300)).await;
            user.assert_routed(&writes);
            assert!(writes.len() <= 33, "{:?}", sizes(&writes));
            assert_eq!(nodes_of(&writes).len(), 3);
        }
    }

    pub(super) async fn writes_to_one_row_meet_at_one_coordinator(&self) {
        let User { rig, write, .. } = User::of(&self.triple, Quorum).await;
        for answer in write_all(&rig.db, &write, [fresh_keys(1).start; 12]).await {
            answer.unwrap();
        }
        let sent = rig.tap.take_requests();
        assert_eq!((sent.len(), nodes_of(&sent).len()), (12, 1));
    }

    pub(super) async fn the_users_policy_chooses_the_node(&self) {
        for (keyspace, is_on_statement) in [
            (&self.single, false),
            (&self.triple, false),
            (&self.triple, true),
        ] {
            let policy = Arc::new(Shunning {
                server: keyspace.server().clone(),
                inner: DefaultPolicy::builder().build(),
                succeeded: Mutex::default(),
            });
            let mut profile = ExecutionProfile::builder();
            if !is_on_statement {
                profile = profile.load_balancing_policy(policy.clone());
            }
            let tap = keyspace.tap().await;
            let session = tap
                .builder()
                .default_execution_profile_handle(profile.build().into_handle());
            let rig = Rig {
                db: Client::new(connect(session).await),
                tap,
            };
            let (mut read, mut write) = (
                rig.prepare(READ, LONG).await,
                rig.prepare(WRITE, LONG).await,
            );
            if is_on_statement {
                read.set_load_balancing_policy(Some(policy.clone()));
                write.set_load_balancing_policy(Some(policy.clone()));
            }
            policy.succeeded.lock().clear();

            for answer in write_all(&rig.db, &write, fresh_keys(100)).await {
                answer.unwrap();
            }
            let sent = rig.read_well(&read, STORED).await;
            assert!(sent.iter().any(is_fused) && sent.iter().any(Sent::is_batch));
            assert!(!nodes_of(&sent).contains(&VICTIM));
            let told = policy.succeeded.lock().clone();
            assert_eq!(told.len(), sent.len());
            for sent in &sent {
                let is_told = |key| told.contains(&read.calculate_token(&(key,)).unwrap());
                assert!(keys_of(sent).into_iter().any(is_told));
            }
        }
    }

    pub(super) async fn an_idempotent_read_moves_on_from_a_lost_connection(&self) {
        let User { rig, mut read, .. } = User::of(&self.triple, Quorum).await;
        read.set_is_idempotent(true);
        rig.tap.fail_next(1, Fault::Disconnect);
        let sent = rig.read_well(&read, 0..10).await;
        assert_eq!((sizes(&sent), nodes_of(&sent).len()), (vec![10, 10], 2));
    }

    pub(super) async fn a_node_that_lost_one_request_is_soon_used_again(&self) {
        let User {
            rig,
            mut write,
            read,
            ..
        } = User::of(&self.triple, One).await;
        write.set_request_timeout(Some(2 * SHORT));
        rig.tap.fail_next(1, Fault::LoseRequest);
        write_all(&rig.db, &write, [0]).await[0]
            .as_ref()
            .unwrap_err();
        let silent = rig.tap.take_requests()[0].node;
        assert_ne!(rig.read_well(&read, [0]).await[0].node, silent);
        let is_used = async || rig.read_well(&read, [0]).await[0].node == silent;
        eventually("it is used again", is_used).await;
    }
}

/// The default policy without the victim. It notes the token of each request that succeeds.
#[derive(Debug)]
struct Shunning {
    server: Server,
    inner: Arc<dyn LoadBalancingPolicy>,
    succeeded: Mutex<Vec<Option<Token>>>,
}

impl LoadBalancingPolicy for Shunning {
    fn pick<'a>(
        &'a self,
        request: &'a RoutingInfo,
        cluster: &'a ClusterState,
    ) -> Option<(NodeRef<'a>, Option<Shard>)> {
        self.fallback(request, cluster).next()
    }

    fn fallback<'a>(
        &'a self,
        request: &'a RoutingInfo,
        cluster: &'a ClusterState,
    ) -> FallbackPlan<'a> {
        let plan = self.inner.fallback(request, cluster);
        Box::new(plan.filter(|(node, _)| self.server.index_of(node) != VICTIM))
    }

    fn on_request_success(&self, request: &RoutingInfo, _: Duration, _: NodeRef<'_>) {
        self.succeeded.lock().push(request.token);
    }

    fn name(&self) -> String {
        "Shunning".into()
    }
}

//! Steers one request within the user's load-balancing policy, and watches its attempts.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use scylla::cluster::{ClusterState, NodeRef};
use scylla::errors::RequestAttemptError;
use scylla::policies::load_balancing::{FallbackPlan, LoadBalancingPolicy, RoutingInfo};
use scylla::routing::{Shard, Token};

use super::load::{Load, Slot};
use super::ring::node_id;
use super::settings::Settings;
use super::{failure, now};
use crate::plan::NodeId;

type Target<'a> = (NodeRef<'a>, Option<Shard>);

#[derive(Debug)]
pub(super) struct Route {
    pub(super) settings: Arc<Settings>,
    /// The driver finds no token in an `IN`, a literal or a range.
    pub(super) token: Option<i64>,
    pub(super) slot: Slot,
    /// The node to prefer, and then the one that answered.
    pub(super) coordinator: Mutex<Option<NodeId>>,
    /// Whether it should meet the other requests for its partition at one coordinator.
    pub(super) is_contended: bool,
    pub(super) is_one_mutation: bool,
    /// The driver reports only the last attempt, which proves nothing of those before.
    pub(super) maybe_applied: AtomicBool,
}

impl Route {
    fn with_token<'a>(&self, request: &RoutingInfo<'a>) -> RoutingInfo<'a> {
        let mut request = request.clone();
        request.token = request.token.or(self.token.map(Token::new));
        request
    }

    fn load(&self, node: NodeRef) -> Option<&Load> {
        Some(&self.slot.place.nodes[self.slot.place.position(node_id(node))?])
    }

    /// The policy's first choice, unless another of its plan in the same datacenter is better.
    fn choose<'a>(&self, first: Target<'a>, plan: impl Fn() -> FallbackPlan<'a>) -> Target<'a> {
        let now = now();
        let heard = self.slot.place.last_heard(now);
        let is_live = |(node, _): &Target| {
            let silent = self
                .load(node)
                .filter(|load| load.pulse.silence(heard).is_some());
            silent.inspect(|load| load.pulse.probe()).is_none()
        };
        let has_room = |(node, _): &Target| {
            self.slot
                .place
                .position(node_id(node))
                .is_some_and(|at| self.slot.move_to(at))
        };
        let candidates = || {
            let rest = std::iter::once_with(&plan).flatten();
            std::iter::once(first)
                .chain(rest)
                .filter(|(node, _)| node.datacenter == first.0.datacenter)
                .filter(is_live)
        };
        let coordinator = *self.coordinator.lock();
        let preferred = match coordinator {
            Some(coordinator) => candidates().find(|(node, _)| node_id(node) == coordinator),
            None if self.is_contended => candidates()
                .filter(|(node, _)| node.is_connected())
                .min_by_key(|(node, _)| (self.load(node).is_none(), node.host_id)),
            // The policy means to send it to a node that is no replica.
            None if self.load(first.0).is_none() => Some(first),
            None => None,
        };
        let preferred = preferred.inspect(|target| _ = has_room(target));
        let chosen = preferred
            .or_else(|| candidates().find(has_room))
            // A full replica that answers is better than a silent one, whose slot it borrows.
            .or_else(|| candidates().find(|(node, _)| self.load(node).is_some()))
            .unwrap_or(first);
        self.load(chosen.0)
            .inspect(|load| load.pulse.note_request(now));
        chosen
    }
}

/// A policy's answer borrows our copy of the request, so each node is looked up again.
fn rebind<'a>((node, shard): Target, cluster: &'a ClusterState) -> Option<Target<'a>> {
    Some((cluster.get_node_by_host_id(node.host_id)?, shard))
}

impl LoadBalancingPolicy for Route {
    fn pick<'a>(
        &'a self,
        request: &'a RoutingInfo,
        cluster: &'a ClusterState,
    ) -> Option<Target<'a>> {
        let (policy, request) = (&self.settings.balancer, self.with_token(request));
        let plan = || policy.fallback(&request, cluster);
        let first = policy.pick(&request, cluster).or_else(|| plan().next())?;
        rebind(self.choose(first, plan), cluster)
    }

    fn fallback<'a>(
        &'a self,
        request: &'a RoutingInfo,
        cluster: &'a ClusterState,
    ) -> FallbackPlan<'a> {
        let request = self.with_token(request);
        let plan = self.settings.balancer.fallback(&request, cluster);
        Box::new(
            plan.filter_map(|target| rebind(target, cluster))
                .collect::<Vec<_>>()
                .into_iter(),
        )
    }

    fn on_request_success(&self, request: &RoutingInfo, latency: Duration, node: NodeRef<'_>) {
        *self.coordinator.lock() = Some(node_id(node));
        self.load(node).inspect(|load| load.pulse.note_reply());
        self.settings
            .balancer
            .on_request_success(&self.with_token(request), latency, node);
    }

    fn on_request_failure(
        &self,
        request: &RoutingInfo,
        latency: Duration,
        node: NodeRef<'_>,
        error: &RequestAttemptError,
    ) {
        self.maybe_applied.fetch_or(
            !failure::attempt_applied_nothing(error, self.is_one_mutation),
            Relaxed,
        );
        self.load(node).inspect(|load| load.pulse.note_reply());
        self.settings
            .balancer
            .on_request_failure(&self.with_token(request), latency, node, error);
    }

    fn name(&self) -> String {
        self.settings.balancer.name()
    }
}

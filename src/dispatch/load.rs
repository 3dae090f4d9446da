//! Bounds the requests in flight on each node.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::pulse::Pulse;
use crate::plan::{NodeId, Reach};

/// For each connection. The driver closes one that has more than 1,024 requests timed out.
const MAX_AWAITED: usize = 1_000;
/// Few, so that an awaited query finds little ahead of it at the server, and batches grow instead.
const MAX_UNATTENDED: usize = 24;
/// The position of a slot that has been given back.
const FREED: usize = usize::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Traffic {
    Awaited,
    Unattended,
}

#[derive(Debug)]
pub(super) struct Load {
    pub(super) node: NodeId,
    connections: usize,
    in_flight: [AtomicUsize; 2],
    pub(super) pulse: Arc<Pulse>,
}

impl Load {
    pub(super) fn new(node: NodeId, connections: usize, pulse: Arc<Pulse>) -> Self {
        Self {
            node,
            connections,
            in_flight: Default::default(),
            pulse,
        }
    }

    fn take_slot(&self, traffic: Traffic) -> bool {
        let limit = self.connections
            * if traffic == Traffic::Awaited {
                MAX_AWAITED
            } else {
                MAX_UNATTENDED
            };
        let take = |count| (count < limit).then_some(count + 1);
        self.in_flight[traffic as usize]
            .fetch_update(Relaxed, Relaxed, take)
            .is_ok()
    }

    fn free_slot(&self, traffic: Traffic) {
        self.in_flight[traffic as usize].fetch_sub(1, Relaxed);
    }
}

/// The nodes that can serve some keys.
#[derive(Debug)]
pub(super) struct Place {
    pub(super) reach: Reach,
    /// Whether they are the keys' replicas, rather than every node.
    pub(super) is_exact: bool,
    pub(super) nodes: Vec<Arc<Load>>,
}

impl Place {
    /// The time at which to judge its nodes' silence: now, or else when the last of them fell silent.
    /// So while all are slow, one that was frozen before is still passed over.
    pub(super) fn last_heard(&self, now: Instant) -> Instant {
        let later = |last: Option<Instant>, load: &Arc<Load>| {
            Some(last.max(Some(load.pulse.silence(now)?)))
        };
        self.nodes
            .iter()
            .try_fold(None, later)
            .flatten()
            .unwrap_or(now)
    }

    pub(super) fn position(&self, node: NodeId) -> Option<usize> {
        self.nodes.iter().position(|load| load.node == node)
    }
}

/// One request's share of a node's bound.
///
/// Only the user's policy knows the node, and only as the request starts. So the dispatcher takes
/// a slot on any of the place's nodes, and the request then moves it to its own.
#[derive(Debug)]
pub(super) struct Slot {
    pub(super) place: Arc<Place>,
    traffic: Traffic,
    position: AtomicUsize,
}

impl Slot {
    pub(super) fn take(place: &Arc<Place>, traffic: Traffic) -> Option<Self> {
        let position = place
            .nodes
            .iter()
            .position(|load| load.take_slot(traffic))?;
        Some(Self {
            place: Arc::clone(place),
            traffic,
            position: position.into(),
        })
    }

    /// False if that node has no room.
    pub(super) fn move_to(&self, position: usize) -> bool {
        if [position, FREED].contains(&self.position.load(Relaxed)) {
            return true;
        }
        let has_room = self.place.nodes[position].take_slot(self.traffic);
        if has_room {
            self.place.nodes[self.position.swap(position, Relaxed)].free_slot(self.traffic);
        }
        has_room
    }

    /// Gives it back. False if that was done before.
    pub(super) fn free(&self) -> bool {
        let load = self.place.nodes.get(self.position.swap(FREED, Relaxed));
        load.inspect(|load| load.free_slot(self.traffic)).is_some()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.free();
    }
}

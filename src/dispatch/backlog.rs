//! Calls that may be sent, until their nodes have room.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::call::Call;
use super::load::{Place, Slot, Traffic};
use super::planner::Planner;
use super::request::Request;
use crate::plan::{Role, Turns};

#[derive(Debug)]
struct Queue {
    place: Arc<Place>,
    traffic: Traffic,
    turns: Turns<Call, Request>,
}

/// The address of a place, and whether the traffic is unattended.
type QueueKey = (usize, bool);

#[derive(Debug, Default)]
pub(super) struct Backlog {
    queues: HashMap<QueueKey, Queue>,
    /// The queues in the order that they are served.
    rota: VecDeque<QueueKey>,
}

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        self.rota.is_empty()
    }

    pub(super) fn push(&mut self, place: &Arc<Place>, call: Call) {
        let is_unattended = call.role == Role::UnattendedWrite;
        let key = (Arc::as_ptr(place).addr(), is_unattended);
        let queue = self.queues.entry(key).or_insert_with(|| {
            self.rota.push_back(key);
            let traffic = if is_unattended {
                Traffic::Unattended
            } else {
                Traffic::Awaited
            };
            Queue {
                place: Arc::clone(place),
                traffic,
                turns: Turns::default(),
            }
        });
        queue.turns.push(call);
    }

    /// Starts every request that there is room for, one from each queue in turn.
    pub(super) fn serve(&mut self, planner: &Planner, mut start: impl FnMut(Request, Slot)) {
        let mut full = VecDeque::new();
        while let Some(key) = self.rota.pop_front() {
            let queue = self
                .queues
                .get_mut(&key)
                .expect("the rota lists the queues");
            let Some(slot) = Slot::take(&queue.place, queue.traffic) else {
                full.push_back(key);
                continue;
            };
            if let Some(request) = queue
                .turns
                .next(|calls| planner.plan(calls, queue.place.reach))
            {
                start(request, slot);
            }
            if queue.turns.is_empty() {
                self.queues.remove(&key);
            } else {
                self.rota.push_back(key);
            }
        }
        self.rota.append(&mut full);
    }

    /// Takes out the calls that `is_unwanted` picks.
    pub(super) fn remove(&mut self, mut is_unwanted: impl FnMut(&Call) -> bool) -> Vec<Call> {
        let mut removed = Vec::new();
        self.queues.retain(|_, queue| {
            let prune = |calls: &mut Vec<Call>| {
                removed.extend(calls.extract_if(.., |call| is_unwanted(call)))
            };
            queue.turns.prune(|request| &mut request.calls, prune);
            !queue.turns.is_empty()
        });
        self.rota.retain(|key| self.queues.contains_key(key));
        removed
    }
}

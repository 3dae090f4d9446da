//! Holds calls until the unattended writes before them have ended.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use scylla::client::session::Session;

use super::call::{Call, Caller};
use super::planner;
use crate::plan::{Claim, Epoch, Limits, NodeId, Order, Role, Scope, leading_run};

/// How long a fired write is retried: enough for a node to restart, and the driver's default timeout.
const RETRY_WINDOW: Duration = Duration::from_secs(30);

#[derive(Debug)]
enum Entry {
    Call(Call),
    /// Stands, in one of its scopes, for a call that has several.
    Part(u64),
    /// Stands for an awaited write that was dropped on its way.
    Fence(Epoch),
}

#[derive(Debug)]
struct Joint {
    call: Call,
    parts_waiting: usize,
}

/// What came out of waiting.
#[derive(Debug, Default)]
pub(super) struct Released {
    pub(super) calls: Vec<Call>,
    /// The epochs of fences, whose writes have ended.
    pub(super) fences: Vec<Epoch>,
}

#[derive(Debug, Default)]
pub(super) struct Waiting {
    order: Order<Entry>,
    joints: HashMap<u64, Joint>,
    next_joint: u64,
}

impl Waiting {
    pub(super) fn is_empty(&self) -> bool {
        self.order.is_clear()
    }

    pub(super) fn next_retry(&self) -> Option<Instant> {
        self.order.next_retry()
    }

    /// Hands back a call that need not wait.
    pub(super) fn admit(&mut self, call: Call, session: &Session) -> Option<Call> {
        let mut role = call.role;
        if role == Role::Read && self.order.is_clear() {
            return Some(call);
        }
        if let Some(scope) = call.ask.scope() {
            self.order.admit(Entry::Call(call), role, scope);
            return None;
        }
        let scopes = call.ask.scopes(session).unwrap_or_else(|| {
            // DDL waits for every table, but every table should not wait for it.
            if role == Role::UnattendedWrite {
                role = Role::AwaitedWrite;
            }
            let whole = |table| Scope { table, token: None };
            self.order.tables().map(whole).collect()
        });
        if scopes.is_empty() {
            return Some(call);
        }
        self.next_joint += 1;
        self.joints.insert(
            self.next_joint,
            Joint {
                call,
                parts_waiting: scopes.len(),
            },
        );
        scopes
            .into_iter()
            .for_each(|scope| self.order.admit(Entry::Part(self.next_joint), role, scope));
        None
    }

    pub(super) fn fence(&mut self, scope: Scope, epoch: Epoch) {
        self.order
            .admit(Entry::Fence(epoch), Role::UnattendedWrite, scope);
    }

    /// Everything that may go now.
    pub(super) fn advance(&mut self, now: Instant, limits: &Limits) -> Released {
        let run = |entries: &mut dyn Iterator<Item = &Entry>| {
            let write = |entry: &Entry| match entry {
                Entry::Call(call) => planner::as_write(call, now),
                _ => None,
            };
            leading_run(entries.map(write), limits)
        };
        let mut released = Released::default();
        loop {
            let ready = self.order.advance(now, run);
            if ready.is_empty() {
                return released;
            }
            released.calls.reserve(ready.len());
            ready
                .into_iter()
                .for_each(|(entry, claim)| self.release(entry, claim, &mut released));
        }
    }

    fn release(&mut self, entry: Entry, claim: Option<Claim>, released: &mut Released) {
        match entry {
            Entry::Call(mut call) => {
                call.claims.extend(claim);
                released.calls.push(call);
            }
            Entry::Fence(epoch) => {
                self.finish(claim, None);
                released.fences.push(epoch);
            }
            Entry::Part(id) => {
                let Some(joint) = self.joints.get_mut(&id) else {
                    return self.finish(claim, None);
                };
                joint.call.claims.extend(claim);
                joint.parts_waiting -= 1;
                if joint.parts_waiting == 0 {
                    released
                        .calls
                        .extend(self.joints.remove(&id).map(|joint| joint.call));
                }
            }
        }
    }

    pub(super) fn finish(
        &mut self,
        claims: impl IntoIterator<Item = Claim>,
        coordinator: Option<NodeId>,
    ) {
        claims
            .into_iter()
            .for_each(|claim| self.order.finish(claim, coordinator));
    }

    /// Returns an unattended write to the front of its lane.
    pub(super) fn put_back(&mut self, mut call: Call) {
        let claim = call
            .claims
            .pop()
            .expect("a write that is batched or fired has one lane");
        self.order.put_back(Entry::Call(call), claim);
    }

    /// Pauses the lanes of a write that failed an attempt. Says whether it still has time to be
    /// retried, and moves the fired writes behind it that have none to `overdue`.
    pub(super) fn set_back(
        &mut self,
        call: &mut Call,
        now: Instant,
        overdue: &mut Vec<Call>,
    ) -> bool {
        // Time in a lane that is moving does not count, or a long queue would fail on a healthy server.
        let is_overdue = |called: Instant, failing_since: Instant| {
            called.max(failing_since) + RETRY_WINDOW <= now
        };
        let mut has_time = true;
        for claim in &mut call.claims {
            let (since, entries) = self.order.set_back(claim, now, |entry, since| {
                matches!(entry, Entry::Call(Call { caller: Caller::Fired(_), ask, .. }) if is_overdue(ask.called, since))
            });
            has_time &= !is_overdue(call.ask.called, since);
            overdue.extend(sort_out(entries).calls);
        }
        has_time
    }

    /// Takes out the calls that `is_unwanted` picks, and with `fences_too` every fence.
    pub(super) fn remove(
        &mut self,
        mut is_unwanted: impl FnMut(&Call) -> bool,
        fences_too: bool,
    ) -> Released {
        let mut removed = sort_out(self.order.remove(|entry| match entry {
            Entry::Call(call) => is_unwanted(call),
            Entry::Fence(_) => fences_too,
            Entry::Part(_) => false,
        }));
        let joints = self.joints.extract_if(|_, joint| is_unwanted(&joint.call));
        removed.calls.extend(joints.map(|(_, joint)| joint.call));
        removed
    }
}

fn sort_out(entries: Vec<Entry>) -> Released {
    let mut released = Released::default();
    for entry in entries {
        match entry {
            Entry::Call(call) => released.calls.push(call),
            Entry::Fence(epoch) => released.fences.push(epoch),
            Entry::Part(_) => {}
        }
    }
    released
}

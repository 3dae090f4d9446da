//! Holds calls until the unattended writes before them have ended.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use scylla::client::session::Session;

use super::awaited::{Awaited, AwaitedWrite, Stage, WriteId};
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
    Fence(WriteId),
}

#[derive(Debug)]
struct Joint {
    call: Call,
    parts_waiting: usize,
}

#[derive(Debug, Default)]
pub(super) struct Waiting {
    order: Order<Entry>,
    awaited: Awaited,
    joints: HashMap<u64, Joint>,
    next_joint: u64,
}

impl Waiting {
    pub(super) fn is_empty(&self) -> bool {
        self.order.is_clear() && !self.awaited.has_dropped()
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
            if role == Role::AwaitedWrite {
                if self.order.pass(scope) {
                    self.awaited.begin(&call.ask, [scope].into(), Stage::Passed);
                    return Some(call);
                }
                self.awaited.begin(&call.ask, [scope].into(), Stage::Queued);
            }
            self.order.admit(Entry::Call(call), role, scope);
            return None;
        }
        let scopes = call.ask.scopes(session);
        if role == Role::AwaitedWrite {
            self.awaited
                .begin(&call.ask, scopes.clone().unwrap_or_default(), Stage::Queued);
        }
        let scopes = scopes.unwrap_or_else(|| {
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

    /// Keeps later calls behind an awaited write that has been dropped. `epoch` is opened if it has not ended.
    pub(super) fn fence(&mut self, write: WriteId, now: Instant, epoch: impl FnOnce() -> Epoch) {
        if let Some(dropped) = self.awaited.abandon(write, now, epoch) {
            for &scope in &dropped.scopes {
                self.order
                    .admit(Entry::Fence(write), Role::UnattendedWrite, scope);
            }
            time_fences(&mut self.order, dropped);
        }
    }

    /// Everything that may go now.
    pub(super) fn advance(&mut self, now: Instant, limits: &Limits) -> Vec<Call> {
        let run = |entries: &mut dyn Iterator<Item = (Role, &Entry)>| {
            let write = |(role, entry): (Role, &Entry)| match entry {
                Entry::Call(call) => Some((role, planner::as_write(call, now)?)),
                _ => None,
            };
            leading_run(entries.map(write), limits)
        };
        let mut released = Vec::new();
        loop {
            let ready = self.order.advance(now, run, |entry| {
                matches!(*entry, Entry::Fence(write) if !self.awaited.is_fenced(write, now))
            });
            if ready.is_empty() {
                break;
            }
            released.reserve(ready.len());
            ready
                .into_iter()
                .for_each(|(entry, claim)| self.release(entry, claim, &mut released));
        }
        for call in released
            .iter()
            .filter(|call| call.role == Role::AwaitedWrite)
        {
            if let Some(write) = self.awaited.release(call.ask.id, now) {
                time_fences(&mut self.order, write);
            }
        }
        released
    }

    fn release(&mut self, entry: Entry, claim: Option<Claim>, released: &mut Vec<Call>) {
        match entry {
            Entry::Call(mut call) => {
                call.claims.extend(claim);
                released.push(call);
            }
            Entry::Fence(..) => self.finish(claim, None),
            Entry::Part(id) => {
                let Some(joint) = self.joints.get_mut(&id) else {
                    return self.finish(claim, None);
                };
                joint.call.claims.extend(claim);
                joint.parts_waiting -= 1;
                if joint.parts_waiting == 0 {
                    released.extend(self.joints.remove(&id).map(|joint| joint.call));
                }
            }
        }
    }

    /// Hands back the claims of a write that has ended. Gives its epoch, if it was dropped on its way.
    pub(super) fn end(
        &mut self,
        write: WriteId,
        claims: impl IntoIterator<Item = Claim>,
    ) -> Option<Epoch> {
        self.finish(claims, None);
        let awaited = self.awaited.end(write)?;
        self.finish(awaited.implied_claim(), None);
        awaited.epoch()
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
            overdue.extend(calls_among(entries));
        }
        has_time
    }

    /// Takes out the calls that `is_unwanted` picks.
    pub(super) fn remove(&mut self, mut is_unwanted: impl FnMut(&Call) -> bool) -> Vec<Call> {
        let entries = self
            .order
            .remove(|entry| matches!(entry, Entry::Call(call) if is_unwanted(call)));
        let joints = self.joints.extract_if(|_, joint| is_unwanted(&joint.call));
        calls_among(entries)
            .chain(joints.map(|(_, joint)| joint.call))
            .collect()
    }

    /// Stops waiting for the writes that were dropped on their way, and gives their epochs.
    pub(super) fn give_up_dropped(&mut self) -> Vec<Epoch> {
        self.order.remove(|entry| matches!(entry, Entry::Fence(..)));
        self.awaited.give_up()
    }
}

fn time_fences(order: &mut Order<Entry>, write: &AwaitedWrite) {
    if let Some(end) = write.fence_ends() {
        write
            .scopes
            .iter()
            .for_each(|&scope| order.revisit(scope, end));
    }
}

fn calls_among(entries: Vec<Entry>) -> impl Iterator<Item = Call> {
    entries.into_iter().filter_map(|entry| match entry {
        Entry::Call(call) => Some(call),
        _ => None,
    })
}

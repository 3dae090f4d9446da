//! Keeps later calls behind the writes that nobody awaits.
//!
//! A call on one partition queues in that partition's lane. A call on an unknown partition waits
//! for its table's earlier unattended writes, and if it is one itself, the table waits for it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Instant;

use foldhash::HashMap;

use super::gate::Gate;
use super::lane::{Entry, Lane};
use super::{Claim, NodeId, Role, TableId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Scope {
    pub(crate) table: TableId,
    /// `None` stands for the whole table.
    pub(crate) token: Option<i64>,
}

#[derive(Debug)]
pub(crate) struct Order<T> {
    /// Only tables with an unfinished unattended write are here.
    gates: HashMap<TableId, Gate<T>>,
    lanes: HashMap<Scope, Lane<T>>,
    stirred: Vec<Scope>,
    resting: BinaryHeap<Reverse<(Instant, Scope)>>,
    ready: Vec<(T, Option<Claim>)>,
}

impl<T> Default for Order<T> {
    fn default() -> Self {
        Self {
            gates: HashMap::default(),
            lanes: HashMap::default(),
            stirred: Vec::new(),
            resting: BinaryHeap::new(),
            ready: Vec::new(),
        }
    }
}

impl<T> Order<T> {
    /// Whether no call can be waiting here, or have to.
    pub(crate) fn is_clear(&self) -> bool {
        self.gates.is_empty()
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = TableId> {
        self.gates.keys().copied()
    }

    /// When a lane is next to be looked at.
    pub(crate) fn next_retry(&self) -> Option<Instant> {
        self.resting.peek().map(|Reverse((until, _))| *until)
    }

    /// Has a lane looked at again at `time`.
    pub(crate) fn revisit(&mut self, scope: Scope, time: Instant) {
        self.resting.push(Reverse((time, scope)));
    }

    /// Lets an awaited write go at once, with [`Claim::on`] its scope, if nothing is before it.
    pub(crate) fn pass(&mut self, scope: Scope) -> bool {
        if self.gates.contains_key(&scope.table) {
            return false;
        }
        let lane = self.lanes.entry(scope).or_default();
        let passes = lane.lets_pass(Role::AwaitedWrite) && lane.coordinator.is_none();
        if passes {
            lane.occupy(Role::AwaitedWrite);
        }
        passes
    }

    /// Takes a call. It comes out of [`Self::advance`] when it may be sent.
    pub(crate) fn admit(&mut self, item: T, role: Role, scope: Scope) {
        let claim = Claim::on(scope);
        let entry = Entry { item, role, claim };
        let gate = match self.gates.get_mut(&scope.table) {
            Some(gate) => gate,
            None if role != Role::UnattendedWrite => return self.enter_lane(entry),
            None => self.gates.entry(scope.table).or_insert_with(Gate::new),
        };
        if let Some(entry) = gate.admit(entry) {
            self.enter_lane(entry);
        }
    }

    /// The calls that may be sent now, each write with its claim.
    ///
    /// `run` is shown a lane's writes, and says how many of the unattended ones can share one request.
    /// Those overtake the calls between them, or mixed traffic would take a round trip for each call.
    /// A call that `is_void` comes out, with no claim, as soon as it is at the front.
    pub(crate) fn advance(
        &mut self,
        now: Instant,
        run: impl Fn(&mut dyn Iterator<Item = (Role, &T)>) -> usize,
        is_void: impl Fn(&T) -> bool,
    ) -> Vec<(T, Option<Claim>)> {
        while let Some(&Reverse((_, scope))) = self
            .resting
            .peek()
            .filter(|Reverse((until, _))| *until <= now)
        {
            self.resting.pop();
            if let Some(trouble) = &mut self.stir(scope).trouble {
                trouble.resumes.take_if(|resumes| *resumes <= now);
            }
        }
        let mut void = Vec::new();
        for scope in self.stirred.drain(..) {
            let lane = self.lanes.get_mut(&scope).expect("a stirred lane stays");
            lane.is_stirred = false;
            lane.advance(&run, &is_void, &mut self.ready, &mut void);
            if lane.is_unused() {
                self.lanes.remove(&scope);
            }
        }
        let void = self.forget(void);
        self.ready.extend(void.into_iter().map(|item| (item, None)));
        std::mem::take(&mut self.ready)
    }

    /// Ends a write. `coordinator` is the node that stored it, if one did.
    pub(crate) fn finish(&mut self, claim: Claim, coordinator: Option<NodeId>) {
        let lane = self.stir(claim.scope);
        lane.outstanding -= 1;
        if claim.epoch.is_some() {
            lane.unattended -= 1;
            lane.coordinator = coordinator.or(lane.coordinator);
            if lane.trouble.is_some() && (coordinator.is_some() || lane.unattended == 0) {
                self.recover(claim.scope);
            }
            self.leave(&claim);
        }
    }

    /// Returns an unattended write to the front of its lane, to be sent again.
    pub(crate) fn put_back(&mut self, item: T, claim: Claim) {
        let scope = claim.scope;
        let lane = self.stir(scope);
        lane.outstanding -= 1;
        lane.waiting.push_front(Entry {
            item,
            role: Role::UnattendedWrite,
            claim,
        });
        if lane.trouble.is_some() {
            self.let_reads_pass(scope);
        }
    }

    /// Notes that a write failed an attempt: its lane pauses, and reads stop waiting for it.
    ///
    /// Gives the time since which the lane has been failing, and takes out the calls in it that
    /// `is_overdue` picks when told that time.
    pub(crate) fn set_back(
        &mut self,
        claim: &mut Claim,
        now: Instant,
        is_overdue: impl Fn(&T, Instant) -> bool,
    ) -> (Instant, Vec<T>) {
        let scope = claim.scope;
        let Some(gate) = claim.epoch.and(self.gates.get_mut(&scope.table)) else {
            return (now, Vec::new());
        };
        let freed = gate.overlook(claim);
        let lane = self.stir(scope);
        let pause = lane.fail(now);
        let trouble = lane.trouble.as_ref().expect("it has just failed");
        let (since, pauses) = (trouble.since, trouble.pauses);
        let mut overdue = Vec::new();
        if let Some(until) = pause {
            lane.remove(|entry| is_overdue(&entry.item, since), &mut overdue);
            self.revisit(scope, until);
        }
        // After one write that is not retried, the next may well be stored.
        if pauses > 1 {
            self.let_reads_pass(scope);
        }
        freed.into_iter().for_each(|read| self.enter_lane(read));
        (since, self.forget(overdue))
    }

    /// Takes out the waiting calls that `is_unwanted` picks.
    pub(crate) fn remove(&mut self, mut is_unwanted: impl FnMut(&T) -> bool) -> Vec<T> {
        let mut removed = Vec::new();
        for lane in self.lanes.values_mut() {
            lane.remove(|entry| is_unwanted(&entry.item), &mut removed);
        }
        for gate in self.gates.values_mut() {
            gate.remove(|entry| is_unwanted(&entry.item), &mut removed);
        }
        self.forget(removed)
    }

    fn forget(&mut self, entries: Vec<Entry<T>>) -> Vec<T> {
        let forget = |Entry { item, claim, .. }| {
            if self.stir(claim.scope).unattended == 0 {
                self.recover(claim.scope);
            }
            self.leave(&claim);
            item
        };
        entries.into_iter().map(forget).collect()
    }

    /// Has reads overlook every write that is stuck in or behind this lane, until it recovers.
    fn let_reads_pass(&mut self, scope: Scope) {
        let gate = self.gates.get_mut(&scope.table);
        let gate = gate.filter(|gate| !gate.is_failing(scope.token));
        if let Some((gate, lane)) = gate.zip(self.lanes.get_mut(&scope)) {
            let mut freed = gate.fail(scope.token, lane.waiting.iter_mut());
            lane.remove(|entry| entry.role == Role::Read, &mut freed);
            freed.into_iter().for_each(|read| self.enter_lane(read));
        }
    }

    fn recover(&mut self, scope: Scope) {
        let gate = self.gates.get_mut(&scope.table);
        if let Some((gate, lane)) = gate.zip(self.lanes.get_mut(&scope)) {
            lane.trouble = None;
            gate.recover(scope.token, lane.waiting.iter_mut());
        }
    }

    fn enter_lane(&mut self, entry: Entry<T>) {
        let (role, scope) = (entry.role, entry.claim.scope);
        let is_failing = |gate: &Gate<T>| gate.is_failing(scope.token);
        if role == Role::Read
            && (scope.token.is_none()
                || !self.lanes.contains_key(&scope)
                || self.gates.get(&scope.table).is_none_or(is_failing))
        {
            return self.ready.push((entry.item, None));
        }
        let lane = self.lanes.entry(scope).or_default();
        if lane.lets_pass(role) {
            return self.ready.push(lane.let_go(entry));
        }
        lane.unattended += usize::from(role == Role::UnattendedWrite);
        lane.waiting.push_back(entry);
        if !std::mem::replace(&mut lane.is_stirred, true) {
            self.stirred.push(scope);
        }
    }

    fn stir(&mut self, scope: Scope) -> &mut Lane<T> {
        let lane = self.lanes.entry(scope).or_default();
        if !std::mem::replace(&mut lane.is_stirred, true) {
            self.stirred.push(scope);
        }
        lane
    }

    fn leave(&mut self, claim: &Claim) {
        let Some(gate) = self.gates.get_mut(&claim.scope.table) else {
            return;
        };
        let freed = gate.leave(claim);
        if gate.is_empty() {
            self.gates.remove(&claim.scope.table);
        }
        freed.into_iter().for_each(|entry| self.enter_lane(entry));
    }
}

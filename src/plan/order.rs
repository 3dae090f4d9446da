//! Keeps later calls behind the writes that nobody awaits.
//!
//! A call on one partition queues in that partition's lane. A call on an unknown partition waits
//! for its table's earlier unattended writes, and if it is one itself, the table waits for it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Instant;

use foldhash::HashMap;

use super::lane::{Entry, Lane};
use super::{Claim, Epoch, Epochs, NodeId, Role, TableId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Scope {
    pub(crate) table: TableId,
    /// `None` stands for the whole table.
    pub(crate) token: Option<i64>,
}

/// The unattended writes of one table.
#[derive(Debug)]
struct Gate<T> {
    writes: Epochs<Entry<T>>,
    reads: Epochs<Entry<T>>,
    /// The epochs of the latest one with an unknown partition.
    wide_for_writes: Option<Epoch>,
    wide_for_reads: Option<Epoch>,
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

    /// When a lane's pause next ends.
    pub(crate) fn next_retry(&self) -> Option<Instant> {
        self.resting.peek().map(|Reverse((until, _))| *until)
    }

    /// Takes a call. It comes out of [`Self::advance`] when it may be sent.
    pub(crate) fn admit(&mut self, item: T, role: Role, scope: Scope) {
        let claim = Claim {
            scope,
            epoch: None,
            read_epoch: None,
            coordinator: None,
        };
        let mut entry = Entry { item, role, claim };
        let is_unattended = role == Role::UnattendedWrite;
        let gate = match self.gates.get_mut(&scope.table) {
            Some(gate) => gate,
            None if !is_unattended => return self.enter_lane(entry),
            None => self.gates.entry(scope.table).or_insert(Gate {
                writes: Epochs::default(),
                reads: Epochs::default(),
                wide_for_writes: None,
                wide_for_reads: None,
            }),
        };
        let after = match (role, scope.token) {
            (Role::Read, Some(_)) => gate.wide_for_reads,
            (Role::Read, None) => gate.reads.seal(),
            (_, Some(_)) => gate.wide_for_writes,
            (_, None) => gate.writes.seal(),
        };
        if is_unattended {
            entry.claim.epoch = Some(gate.writes.enter());
            entry.claim.read_epoch = Some(gate.reads.enter());
            if scope.token.is_none() {
                gate.wide_for_writes = gate.writes.seal();
                gate.wide_for_reads = gate.reads.seal();
            }
        }
        let epochs = if role == Role::Read {
            &mut gate.reads
        } else {
            &mut gate.writes
        };
        if let Some(entry) = epochs.hold(after, entry) {
            self.enter_lane(entry);
        }
    }

    /// The calls that may be sent now, each write with its claim.
    /// `run` says how many writes from the front of a lane can share one request.
    pub(crate) fn advance(
        &mut self,
        now: Instant,
        run: impl Fn(&mut dyn Iterator<Item = &T>) -> usize,
    ) -> Vec<(T, Option<Claim>)> {
        while let Some(&Reverse((_, scope))) = self
            .resting
            .peek()
            .filter(|Reverse((until, _))| *until <= now)
        {
            self.resting.pop();
            self.stir(scope).is_resting = false;
        }
        for scope in self.stirred.drain(..) {
            let lane = self.lanes.get_mut(&scope).expect("a stirred lane stays");
            lane.is_stirred = false;
            lane.advance(&run, &mut self.ready);
            if lane.is_unused() {
                self.lanes.remove(&scope);
            }
        }
        std::mem::take(&mut self.ready)
    }

    /// Ends a write. `coordinator` is the node that stored it, if one did.
    pub(crate) fn finish(&mut self, claim: Claim, coordinator: Option<NodeId>) {
        let lane = self.stir(claim.scope);
        lane.outstanding -= 1;
        if claim.epoch.is_some() && coordinator.is_some() {
            lane.coordinator = coordinator;
            lane.trouble = None;
        }
        self.leave(claim.scope.table, claim.epoch, claim.read_epoch);
    }

    /// Returns an unattended write to the front of its lane, to be sent again.
    pub(crate) fn put_back(&mut self, item: T, claim: Claim) {
        let lane = self.stir(claim.scope);
        lane.outstanding -= 1;
        lane.waiting.push_front(Entry {
            item,
            role: Role::UnattendedWrite,
            claim,
        });
    }

    /// Notes that an unattended write failed an attempt: its lane pauses, and reads stop waiting
    /// for it. Gives the writes of the lane that `is_overdue` picks, told since when it has failed.
    pub(crate) fn set_back(
        &mut self,
        claim: &mut Claim,
        now: Instant,
        is_overdue: impl Fn(&T, Instant) -> bool,
    ) -> (Instant, Vec<T>) {
        let scope = claim.scope;
        let lane = self.stir(scope);
        let pause = lane.fail(now);
        let since = lane.trouble.as_ref().map_or(now, |trouble| trouble.since);
        let mut epochs = Vec::from_iter(claim.read_epoch.take());
        let mut removed = Vec::new();
        if let Some(until) = pause {
            lane.coordinator = None;
            lane.remove(
                |entry| entry.role == Role::Read || is_overdue(&entry.item, since),
                &mut removed,
            );
            epochs.extend(
                lane.waiting
                    .iter_mut()
                    .filter_map(|entry| entry.claim.read_epoch.take()),
            );
            self.resting.push(Reverse((until, scope)));
        }
        epochs
            .into_iter()
            .for_each(|epoch| self.leave(scope.table, None, Some(epoch)));
        let reads = removed.extract_if(.., |entry| entry.role == Role::Read);
        self.ready.extend(reads.map(|read| (read.item, None)));
        (since, self.forget(removed))
    }

    /// Takes out the waiting calls that `is_unwanted` picks.
    pub(crate) fn remove(&mut self, mut is_unwanted: impl FnMut(&T) -> bool) -> Vec<T> {
        let mut removed = Vec::new();
        for lane in self.lanes.values_mut() {
            lane.remove(|entry| is_unwanted(&entry.item), &mut removed);
        }
        for gate in self.gates.values_mut() {
            gate.writes
                .remove(|entry| is_unwanted(&entry.item), &mut removed);
            gate.reads
                .remove(|entry| is_unwanted(&entry.item), &mut removed);
        }
        self.forget(removed)
    }

    fn forget(&mut self, entries: Vec<Entry<T>>) -> Vec<T> {
        let forget = |Entry { item, claim, .. }| {
            self.stir(claim.scope);
            self.leave(claim.scope.table, claim.epoch, claim.read_epoch);
            item
        };
        entries.into_iter().map(forget).collect()
    }

    fn enter_lane(&mut self, mut entry: Entry<T>) {
        let Entry {
            role,
            claim: Claim { scope, .. },
            ..
        } = entry;
        let has_no_lane = role == Role::Read && !self.lanes.contains_key(&scope);
        if has_no_lane || (scope.token.is_none() && role != Role::UnattendedWrite) {
            return self.ready.push((entry.item, None));
        }
        let lane = self.lanes.entry(scope).or_default();
        if lane.lets_pass(role) {
            return self.ready.push(lane.let_go(entry));
        }
        let ignored_by_reads = entry.claim.read_epoch.take_if(|_| lane.trouble.is_some());
        lane.waiting.push_back(entry);
        if !std::mem::replace(&mut lane.is_stirred, true) {
            self.stirred.push(scope);
        }
        if ignored_by_reads.is_some() {
            self.leave(scope.table, None, ignored_by_reads);
        }
    }

    fn stir(&mut self, scope: Scope) -> &mut Lane<T> {
        let lane = self.lanes.entry(scope).or_default();
        if !std::mem::replace(&mut lane.is_stirred, true) {
            self.stirred.push(scope);
        }
        lane
    }

    fn leave(&mut self, table: TableId, epoch: Option<Epoch>, read_epoch: Option<Epoch>) {
        let Some(gate) = self.gates.get_mut(&table) else {
            return;
        };
        // Writes first, so that reads find them in their lanes.
        let mut freed = Vec::new();
        if let Some(epoch) = epoch {
            gate.writes
                .leave(epoch, false, |entry, _| freed.push(entry));
        }
        if let Some(epoch) = read_epoch {
            gate.reads.leave(epoch, false, |entry, _| freed.push(entry));
        }
        if gate.writes.is_empty() && gate.reads.is_empty() {
            self.gates.remove(&table);
        }
        freed.into_iter().for_each(|entry| self.enter_lane(entry));
    }
}

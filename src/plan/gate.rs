//! Orders calls on an unknown partition among the unattended writes of their table.

use foldhash::HashSet;

use super::lane::Entry;
use super::{Claim, Epoch, Epochs, Losses, Role};

/// The unattended writes of one table, and the calls that wait for several of them.
#[derive(Debug)]
pub(super) struct Gate<T> {
    writes: Stage<T>,
    /// Counts only the writes that are not stuck, as reads do not wait out a failure.
    reads: Stage<T>,
    /// The lanes whose writes are stuck. While there is one, so is every write held here.
    failing: HashSet<Option<i64>>,
}

#[derive(Debug)]
struct Stage<T> {
    epochs: Epochs<Entry<T>>,
    /// The epoch of the latest write with an unknown partition.
    wide: Option<Epoch>,
}

impl<T> Stage<T> {
    fn new() -> Self {
        Self {
            epochs: Epochs::default(),
            wide: None,
        }
    }

    /// The epoch that a call made now must wait for.
    fn before(&mut self, token: Option<i64>) -> Option<Epoch> {
        match token {
            Some(_) => self.wide,
            None => self.epochs.seal(),
        }
    }

    fn enter(&mut self, token: Option<i64>) -> Epoch {
        let epoch = self.epochs.enter();
        if token.is_none() {
            self.wide = self.epochs.seal();
        }
        epoch
    }

    fn leave(&mut self, epoch: Option<Epoch>, freed: &mut Vec<Entry<T>>) {
        if let Some(epoch) = epoch {
            self.epochs
                .leave(epoch, Losses::NONE, |entry, _| freed.push(entry));
        }
    }
}

impl<T> Gate<T> {
    pub(super) fn new() -> Self {
        Self {
            writes: Stage::new(),
            reads: Stage::new(),
            failing: HashSet::default(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.writes.epochs.is_empty()
    }

    pub(super) fn is_failing(&self, token: Option<i64>) -> bool {
        self.failing.contains(&token)
    }

    /// Holds a call, or hands it back if it may go on to its lane.
    pub(super) fn admit(&mut self, mut entry: Entry<T>) -> Option<Entry<T>> {
        let token = entry.claim.scope.token;
        if entry.role == Role::Read {
            let before = self.reads.before(token);
            return self.reads.epochs.hold(before, entry);
        }
        let before = self.writes.before(token);
        if entry.role == Role::UnattendedWrite {
            let is_stuck = !self.failing.is_empty()
                && (self.is_failing(token) || self.writes.epochs.is_unfinished(before));
            entry.claim.epoch = Some(self.writes.enter(token));
            entry.claim.read_epoch = (!is_stuck).then(|| self.reads.enter(token));
        }
        self.writes.epochs.hold(before, entry)
    }

    /// Counts out a write, and gives the calls that this frees.
    pub(super) fn leave(&mut self, claim: &Claim) -> Vec<Entry<T>> {
        // Writes first, so that reads find them in their lanes.
        let mut freed = Vec::new();
        self.writes.leave(claim.epoch, &mut freed);
        self.reads.leave(claim.read_epoch, &mut freed);
        freed
    }

    /// Has reads stop waiting for a write, and gives those that this frees.
    pub(super) fn overlook(&mut self, claim: &mut Claim) -> Vec<Entry<T>> {
        let mut freed = Vec::new();
        self.reads.leave(claim.read_epoch.take(), &mut freed);
        freed
    }

    /// As [`Self::overlook`], for the writes in a failing lane and all that are held behind it.
    pub(super) fn fail<'a>(
        &'a mut self,
        token: Option<i64>,
        lane: impl Iterator<Item = &'a mut Entry<T>>,
    ) -> Vec<Entry<T>> {
        let mut freed = Vec::new();
        let held = self
            .failing
            .is_empty()
            .then(|| self.writes.epochs.waiters());
        self.failing.insert(token);
        for entry in lane.chain(held.into_iter().flatten()) {
            self.reads.leave(entry.claim.read_epoch.take(), &mut freed);
        }
        freed
    }

    /// Undoes [`Self::fail`]: reads made from now on wait for those writes again.
    pub(super) fn recover<'a>(
        &'a mut self,
        token: Option<i64>,
        lane: impl Iterator<Item = &'a mut Entry<T>>,
    ) {
        if !self.failing.remove(&token) {
            return;
        }
        let held = self
            .failing
            .is_empty()
            .then(|| self.writes.epochs.waiters());
        for Entry { claim, .. } in lane.chain(held.into_iter().flatten()) {
            if claim.epoch.is_some() && claim.read_epoch.is_none() {
                claim.read_epoch = Some(self.reads.enter(claim.scope.token));
            }
        }
    }

    /// Moves the held calls that `is_unwanted` picks to `removed`.
    pub(super) fn remove(
        &mut self,
        mut is_unwanted: impl FnMut(&Entry<T>) -> bool,
        removed: &mut Vec<Entry<T>>,
    ) {
        self.writes.epochs.remove(&mut is_unwanted, removed);
        self.reads.epochs.remove(is_unwanted, removed);
    }
}

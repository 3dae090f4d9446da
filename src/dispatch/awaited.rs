//! The awaited writes that have not ended. Their callers may drop them at any time.

use foldhash::HashMap;

use super::scopes::Scopes;
use crate::plan::{Claim, Epoch, Scope};

/// Tells one awaited write from the others of its client.
pub(super) type WriteId = u64;

#[derive(Debug)]
pub(super) struct AwaitedWrite {
    scopes: Scopes,
    /// Whether it holds its lane without having waited, and so carries no claim.
    has_passed: bool,
    /// Set once it is dropped, for `wait_fired` and `close` to wait on.
    pub(super) epoch: Option<Epoch>,
}

impl AwaitedWrite {
    pub(super) fn implied_claim(&self) -> Option<Claim> {
        self.has_passed.then(|| Claim::on(self.scopes[0]))
    }
}

#[derive(Debug, Default)]
pub(super) struct Awaited {
    writes: HashMap<WriteId, AwaitedWrite>,
    dropped: usize,
}

impl Awaited {
    pub(super) fn begin(&mut self, id: WriteId, scopes: Scopes, has_passed: bool) {
        let write = AwaitedWrite {
            scopes,
            has_passed,
            epoch: None,
        };
        self.writes.insert(id, write);
    }

    pub(super) fn end(&mut self, id: WriteId) -> Option<AwaitedWrite> {
        let write = self.writes.remove(&id)?;
        self.dropped -= usize::from(write.epoch.is_some());
        Some(write)
    }

    pub(super) fn has_ended(&self, id: WriteId) -> bool {
        !self.writes.contains_key(&id)
    }

    /// Notes that a write's caller has gone. Gives what it touches, unless it has ended.
    pub(super) fn abandon(&mut self, id: WriteId, epoch: impl FnOnce() -> Epoch) -> &[Scope] {
        let Some(write) = self.writes.get_mut(&id) else {
            return &[];
        };
        write.epoch = Some(epoch());
        self.dropped += 1;
        &write.scopes
    }

    pub(super) fn has_dropped(&self) -> bool {
        self.dropped > 0
    }

    /// The epochs of the dropped writes, which nothing is to wait for any longer.
    pub(super) fn give_up(&mut self) -> Vec<Epoch> {
        self.dropped = 0;
        let writes = self.writes.values_mut();
        writes.filter_map(|write| write.epoch.take()).collect()
    }
}

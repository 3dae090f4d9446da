//! The awaited writes that have not ended. Their callers may drop them at any time.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::Ask;
use super::scopes::Scopes;
use crate::plan::{Claim, Epoch};

/// How long later calls wait for a write that was dropped on its way. The plain driver does not wait
/// at all, and a write is often dropped just because its node has stopped answering.
const FENCE_TIME: Duration = Duration::from_secs(1);

/// Tells one awaited write from the others of its client.
pub(super) type WriteId = u64;

#[derive(Clone, Copy, Debug)]
pub(super) enum Stage {
    /// It holds its lane without having waited, and so carries no claim.
    Passed,
    Queued,
    Released(Instant),
}

#[derive(Debug)]
pub(super) struct AwaitedWrite {
    pub(super) scopes: Scopes,
    called: Instant,
    stage: Stage,
    /// When its caller went, and the epoch for `wait_fired` and `close` to wait on.
    dropped: Option<(Instant, Epoch)>,
}

impl AwaitedWrite {
    pub(super) fn implied_claim(&self) -> Option<Claim> {
        matches!(self.stage, Stage::Passed).then(|| Claim::on(self.scopes[0]))
    }

    pub(super) fn epoch(&self) -> Option<Epoch> {
        self.dropped.map(|(_, epoch)| epoch)
    }

    /// When later calls stop waiting for it, once it has been both dropped and released.
    pub(super) fn fence_ends(&self) -> Option<Instant> {
        let (dropped, _) = self.dropped?;
        let released = match self.stage {
            Stage::Passed => self.called,
            Stage::Queued => return None,
            Stage::Released(at) => at,
        };
        // One that had to queue still gets a head start. It is less than the time its caller
        // waited, so a queue of such writes shrinks even if none is answered.
        let lead = ((dropped - self.called) / 2).min(FENCE_TIME);
        Some((dropped + FENCE_TIME).max(released + lead))
    }
}

#[derive(Debug, Default)]
pub(super) struct Awaited {
    writes: HashMap<WriteId, AwaitedWrite>,
    dropped: usize,
}

impl Awaited {
    pub(super) fn begin(&mut self, ask: &Ask, scopes: Scopes, stage: Stage) {
        let write = AwaitedWrite {
            scopes,
            called: ask.called,
            stage,
            dropped: None,
        };
        self.writes.insert(ask.id, write);
    }

    pub(super) fn release(&mut self, id: WriteId, now: Instant) -> Option<&AwaitedWrite> {
        let write = self.writes.get_mut(&id)?;
        write.stage = Stage::Released(now);
        Some(write)
    }

    /// Notes that a write's caller has gone, unless it has ended.
    pub(super) fn abandon(
        &mut self,
        id: WriteId,
        now: Instant,
        epoch: impl FnOnce() -> Epoch,
    ) -> Option<&AwaitedWrite> {
        let write = self.writes.get_mut(&id)?;
        write.dropped = Some((now, epoch()));
        self.dropped += 1;
        Some(write)
    }

    pub(super) fn end(&mut self, id: WriteId) -> Option<AwaitedWrite> {
        let write = self.writes.remove(&id)?;
        self.dropped -= usize::from(write.dropped.is_some());
        Some(write)
    }

    /// Whether later calls still wait for this dropped write.
    pub(super) fn is_fenced(&self, id: WriteId, now: Instant) -> bool {
        let write = self.writes.get(&id);
        write.is_some_and(|write| write.fence_ends().is_none_or(|end| now < end))
    }

    pub(super) fn has_dropped(&self) -> bool {
        self.dropped > 0
    }

    /// The epochs of the dropped writes, which nothing is to wait for any longer.
    pub(super) fn give_up(&mut self) -> Vec<Epoch> {
        self.dropped = 0;
        let writes = self.writes.values_mut();
        writes
            .filter_map(|write| Some(write.dropped.take()?.1))
            .collect()
    }
}

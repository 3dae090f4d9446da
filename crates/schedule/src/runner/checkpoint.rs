//! Recording, in order, the chunks of a shard whose jobs have all been settled.

use std::pin::pin;

use futures::stream::{self, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};

use super::job::Settled;
use super::run::Run;
use crate::store::{Mark, Position, Receipt, Shard};

/// Chunks that are ready together share one write of the mark.
const CHUNKS_PER_MARK: usize = 8;

/// A run of hints in one bucket.
#[derive(Debug)]
pub(super) struct Chunk {
    last: Position,
    hints: usize,
    settled: Option<mpsc::UnboundedReceiver<Settled>>,
    /// Held until the mark is written, which is what makes the window bound duplicates.
    _places: Option<OwnedSemaphorePermit>,
}

impl Chunk {
    pub(super) fn new(
        last: Position,
        hints: usize,
        settled: mpsc::UnboundedReceiver<Settled>,
        places: OwnedSemaphorePermit,
    ) -> Self {
        Self {
            last,
            hints,
            settled: Some(settled),
            _places: Some(places),
        }
    }

    /// Says that there are no more hints up to `last`.
    pub(super) fn empty(last: Position) -> Self {
        Self {
            last,
            hints: 0,
            settled: None,
            _places: None,
        }
    }

    /// `None` if a job was dropped unsettled.
    async fn settle(mut self) -> Option<(Self, Receipt)> {
        let mut receipt = Receipt::default();
        for _ in 0..self.hints {
            let settled = self.settled.as_mut()?.recv().await?;
            receipt.tasks.extend(settled.task);
            receipt.detours.extend(settled.detour);
        }
        Some((self, receipt))
    }
}

/// Returns whether every chunk was recorded, once there are no more or one is abandoned.
pub(super) async fn checkpoint(
    run: &Run,
    shard: Shard,
    mut chunks: mpsc::UnboundedReceiver<Chunk>,
    done: &watch::Sender<Position>,
) -> bool {
    let store = &*run.store;
    let bucket_after = |position: Position| store.layout.bucket_of(position.next_time());
    let settled = stream::poll_fn(|context| chunks.poll_recv(context)).then(Chunk::settle);
    let mut runs = pin!(settled.ready_chunks(CHUNKS_PER_MARK));
    while let Some(ready) = runs.next().await {
        let Some(ready) = ready.into_iter().collect::<Option<Vec<_>>>() else {
            return false;
        };
        let (mut end, mut hints) = (*done.borrow(), 0);
        for (chunk, receipt) in &ready {
            if !receipt.is_empty() {
                let write = || store.write_receipt(shard, chunk.last, receipt, run.clock.now());
                run.persist(write).await;
            }
            (end, hints) = (chunk.last, hints + chunk.hints);
        }
        // An idle shard writes its mark once a bucket.
        if hints > 0 || bucket_after(end) > bucket_after(*done.borrow()) {
            run.persist(|| store.advance(shard, Mark::Done(end))).await;
            done.send_replace(end);
        }
    }
    true
}

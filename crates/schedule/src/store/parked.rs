//! The index of parked occurrences. As in the time index, entries are hints and are deleted only
//! by the bucket; runners first carry forward those that are still wanted.
//!
//! Any number may be wanted, so a bucket has *parts*: partitions whose keys count up from the
//! bucket's by the millisecond. Only a full part is followed by another.

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use scylla::response::PagingState;

use super::{Attempt, Index, Marks, Occurrence, Paged, Phase, Result, Shard, Store};
use crate::time::Millis;

/// Nothing is carried forward into a part that has this many entries.
const FULL_PART: usize = 1024;

#[derive(Debug)]
pub(crate) struct ParkedEntry {
    pub(crate) occurrence: Occurrence,
    pub(crate) step: i32,
    pub(crate) id: String,
}

impl Store {
    pub(crate) async fn park(
        &self,
        id: &str,
        attempt: Attempt,
        now: Millis,
        error: &str,
    ) -> Result<()> {
        let entry = ParkedEntry {
            occurrence: attempt.occurrence(),
            step: attempt.step,
            id: id.to_owned(),
        };
        self.write_parked(&entry, self.layout.bucket_of(now))
            .await?;
        self.write_detour(attempt, Phase::Parked, error).await
    }

    pub(crate) async fn write_parked(&self, entry: &ParkedEntry, part: Millis) -> Result<()> {
        let Occurrence { version, due } = entry.occurrence;
        let shard = self.layout.shard_of(version);
        let values = (&self.name, shard, part, version, due, entry.step, &entry.id);
        self.write(&self.cql.write_parked, values).await
    }

    /// The first part from `part` on that is not full.
    pub(crate) async fn part_with_room(&self, shard: Shard, mut part: Millis) -> Result<Millis> {
        let rows_in = |part| self.count_up_to(FULL_PART, Index::Parked, shard, part);
        while rows_in(part).await? == FULL_PART {
            part = part + Millis::TICK;
        }
        Ok(part)
    }

    pub(crate) async fn parked(
        &self,
        shard: Shard,
        part: Millis,
        from: PagingState,
    ) -> Result<Paged<ParkedEntry>> {
        let entry = |(version, due, step, id)| ParkedEntry {
            occurrence: Occurrence { version, due },
            step,
            id,
        };
        self.page(&self.cql.read_parked, (shard, part), from, entry)
            .await
    }

    /// Every entry of a shard, a page at a time. Some may come twice.
    pub(crate) fn all_parked(&self, shard: Shard) -> BoxStream<'_, Result<Vec<ParkedEntry>>> {
        let width = self.layout.bucket;
        let from = move |marks: Marks| {
            let next = move |(mut part, rest): (Millis, Option<PagingState>)| async move {
                let is_begun = rest.is_some();
                if !is_begun && part == self.layout.bucket_of(part) {
                    // Runners carry old entries forward to the present, so the end moves on too.
                    let end = Millis::now().max(marks.closed) + 2 * width;
                    if part >= end {
                        return Ok(None);
                    }
                    part = self.skip_empty(Index::Parked, shard, part..end).await?;
                }
                let (entries, rest) = self.parked(shard, part, rest.unwrap_or_default()).await?;
                let next = match rest {
                    Some(_) => part,
                    None if is_begun || !entries.is_empty() => part + Millis::TICK,
                    None => self.layout.bucket_of(part) + width,
                };
                Result::<_>::Ok(Some((entries, (next, rest))))
            };
            stream::try_unfold((marks.reviewed, None), next)
        };
        stream::once(self.marks(shard))
            .map_ok(from)
            .try_flatten()
            .boxed()
    }
}

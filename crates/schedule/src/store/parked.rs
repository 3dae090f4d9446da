//! The index of parked occurrences. As in the time index, entries are hints and are deleted only
//! by the bucket; runners first carry forward those that are still wanted.

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use scylla::response::PagingState;

use super::{Attempt, Index, Marks, Occurrence, Paged, Phase, Result, Shard, Store};
use crate::time::Millis;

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
        self.write_parked(&entry, now).await?;
        self.write_detour(attempt, Phase::Parked, error).await
    }

    pub(crate) async fn write_parked(&self, entry: &ParkedEntry, now: Millis) -> Result<()> {
        let Occurrence { version, due } = entry.occurrence;
        let (shard, bucket) = (self.layout.shard_of(version), self.layout.bucket_of(now));
        let values = (
            &self.name, shard, bucket, version, due, entry.step, &entry.id,
        );
        self.write(&self.cql.write_parked, values).await
    }

    pub(crate) async fn parked(
        &self,
        shard: Shard,
        bucket: Millis,
        from: PagingState,
    ) -> Result<Paged<ParkedEntry>> {
        let entry = |(version, due, step, id)| ParkedEntry {
            occurrence: Occurrence { version, due },
            step,
            id,
        };
        self.page(&self.cql.read_parked, (shard, bucket), from, entry)
            .await
    }

    /// Every entry of a shard, a page at a time. Some may come twice.
    pub(crate) fn all_parked(&self, shard: Shard) -> BoxStream<'_, Result<Vec<ParkedEntry>>> {
        let width = self.layout.bucket;
        let from = move |marks: Marks| {
            let next = move |(mut bucket, rest): (Millis, Option<PagingState>)| async move {
                if rest.is_none() {
                    // Runners carry old entries forward to the present, so the end moves on too.
                    let end = Millis::now().max(marks.closed) + 2 * width;
                    if bucket >= end {
                        return Ok(None);
                    }
                    bucket = self.skip_empty(Index::Parked, shard, bucket..end).await?;
                }
                let (entries, rest) = self.parked(shard, bucket, rest.unwrap_or_default()).await?;
                let bucket = if rest.is_some() {
                    bucket
                } else {
                    bucket + width
                };
                Result::<_>::Ok(Some((entries, (bucket, rest))))
            };
            stream::try_unfold((marks.reviewed, None), next)
        };
        stream::once(self.marks(shard))
            .map_ok(from)
            .try_flatten()
            .boxed()
    }
}

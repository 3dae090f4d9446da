//! Listing what is due and what is parked.

use std::collections::HashSet;
use std::future::ready;
use std::ops::Range;
use std::time::SystemTime;

use futures::future::try_join_all;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use query_group::grouped;
use uuid::Uuid;

use crate::store::{Attempt, Copies, Occurrence, ParkedEntry, Phase, Position, Shard};
use crate::time::Millis;
use crate::{Error, Schedule, Task};

/// Bounds the pages that a listing holds in memory.
const SHARDS_AT_ONCE: usize = 16;

/// An entry of the time index. Cancelling or changing a task leaves its entry behind, so
/// ask [`Schedule::task_of`] whether it still stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The task's id.
    pub id: String,
    /// When a runner takes it up: its due time, or later for a retry or a task added overdue.
    pub at: SystemTime,
    version: Uuid,
}

/// An occurrence of a task for which every attempt failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parked {
    /// The task.
    pub task: Task,
    /// When the occurrence was due.
    pub due: SystemTime,
    /// How many attempts failed.
    pub failures: u32,
    /// What the last of them said.
    pub error: String,
    occurrence: Occurrence,
}

impl Schedule {
    /// Reads the time index for `times`, in no particular order, as a runner does.
    /// A repeating task has an entry for its next occurrence only.
    ///
    /// The cost follows the entries returned and the length of the range, and not the number of
    /// other tasks. It writes nothing, so dropping it is harmless.
    pub fn due(&self, times: Range<SystemTime>) -> BoxStream<'_, Result<Entry, Error>> {
        let store = &*self.store;
        let before = |time| Millis::at_or_after(time) - Millis::TICK;
        let start = Position::end_of(before(times.start).max(store.layout.origin));
        let until = before(times.end);
        let pages_of = move |shard| {
            let next = move |after| async move {
                if after >= Position::end_of(until) {
                    return Ok::<_, Error>(None);
                }
                let page = store
                    .read_index(shard, after, until, Copies::Without)
                    .await?;
                Ok(Some((page.hints, page.end)))
            };
            stream::try_unfold(start, next).boxed()
        };
        let pages = stream::iter(store.layout.all_shards()).map(pages_of);
        let pages = pages.flatten_unordered(SHARDS_AT_ONCE);
        let hints = pages.map_ok(|hints| stream::iter(hints).map(Ok));
        let entries = hints.try_flatten().map_ok(|hint| Entry {
            at: hint.position.at.into(),
            version: hint.version(),
            id: hint.id,
        });
        entries.boxed()
    }

    /// The task that an entry stands for, unless it has been cancelled, replaced or removed since.
    ///
    /// It writes nothing, so dropping it is harmless.
    pub async fn task_of(&self, entry: &Entry) -> Result<Option<Task>, Error> {
        let row = self.store.current_task(&entry.id, entry.version).await?;
        Ok(row.map(|row| row.record.into_task(&entry.id)))
    }

    /// Lists each parked occurrence once, in no particular order.
    ///
    /// It writes nothing, so dropping it is harmless.
    pub fn parked(&self) -> BoxStream<'_, Result<Parked, Error>> {
        let shards = stream::iter(self.store.layout.all_shards());
        let listings = shards.map(|shard| self.parked_in(shard));
        listings.flatten_unordered(SHARDS_AT_ONCE).boxed()
    }

    /// Has a parked occurrence delivered at once, with a full set of attempts.
    /// Returns `false` if it is no longer parked.
    ///
    /// If it is dropped or a query fails, the occurrence is requeued or still parked.
    pub async fn requeue(&self, parked: &Parked) -> Result<bool, Error> {
        let (store, task, occurrence) = (&self.store, &parked.task, parked.occurrence);
        let Some((_, detour)) = store.standing(&task.id, occurrence).await? else {
            return Ok(false);
        };
        let Some(detour) = detour.filter(|detour| detour.phase == Phase::Parked) else {
            return Ok(false);
        };
        let attempt = Attempt::new(occurrence, detour.step + 1, 0);
        let (id, destination) = (&task.id, &task.destination);
        let retry = store.retry(id, destination, attempt, Millis::now(), "");
        retry.await.map(|()| true)
    }

    fn parked_in(&self, shard: Shard) -> BoxStream<'_, Result<Parked, Error>> {
        let mut seen = HashSet::new();
        self.store
            .all_parked(shard)
            .and_then(move |entries| {
                let checks = entries.into_iter().map(|entry| self.still_parked(entry));
                grouped(try_join_all(checks))
            })
            .map_ok(|found| stream::iter(found.into_iter().flatten().map(Ok)))
            .try_flatten()
            .try_filter(move |parked| ready(seen.insert(parked.occurrence)))
            .boxed()
    }

    async fn still_parked(&self, entry: ParkedEntry) -> Result<Option<Parked>, query_group::Error> {
        let occurrence = entry.occurrence;
        Ok(match self.store.standing(&entry.id, occurrence).await? {
            Some((row, Some(detour))) if detour.phase == Phase::Parked => Some(Parked {
                task: row.record.into_task(&entry.id),
                due: occurrence.due.into(),
                failures: detour.failures,
                error: detour.error,
                occurrence,
            }),
            _ => None,
        })
    }
}

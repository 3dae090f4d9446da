//! Reading a shard's due hints, and turning those that are still true into jobs.

use std::collections::HashSet;

use futures::future::join_all;
use query_group::grouped;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::checkpoint::Chunk;
use super::dispatch::{Activity, Event};
use super::job::{Job, Settled};
use super::lease::Tenure;
use super::run::Run;
use crate::Error;
use crate::store::{Attempt, Copies, Detour, Hint, Mark, Phase, Position, Row, Shard, Store};

/// Hints that are checked together and share a receipt: enough to fuse well, and few enough that
/// `get` can read the receipt.
const HINTS_PER_CHUNK: usize = 256;

/// A task takes another place in the window for each this many bytes of payload.
const BYTES_PER_PLACE: usize = 2048;

/// A hint that lost the race with the closed mark is written again a second or so further on.
/// This covers several seconds of a busy shard.
const REMEMBERED_ATTEMPTS: usize = 8192;

pub(super) struct Reader<'a> {
    run: &'a Run,
    shard: Shard,
    tenure: Tenure,
    chunks: mpsc::UnboundedSender<Chunk>,
    /// Attempts handed on lately, and those before them.
    recent: [HashSet<Attempt>; 2],
}

impl<'a> Reader<'a> {
    pub(super) fn new(
        run: &'a Run,
        shard: Shard,
        tenure: Tenure,
        chunks: mpsc::UnboundedSender<Chunk>,
    ) -> Self {
        Self {
            run,
            shard,
            tenure,
            chunks,
            recent: Default::default(),
        }
    }

    /// Reads on from `after` for ever.
    pub(super) async fn read(mut self, mut after: Position) {
        let (run, store, shard) = (self.run, &*self.run.store, self.shard);
        let chunk_size = HINTS_PER_CHUNK.min(run.settings.window.div_ceil(4));
        loop {
            let mut reading = Activity::reading(run);
            let now = run.clock.now();
            // Closing comes first: see `Store::keep_ahead`.
            let close = || store.advance(shard, Mark::Closed(now));
            if after < Position::end_of(now) {
                run.persist(close).await;
            }
            while after < Position::end_of(now) {
                let read = || store.read_index(shard, after, now, Copies::With);
                let page = run.persist(read).await;
                let mut hints = page.hints.into_iter();
                while hints.len() > 0 {
                    let chunk = hints.by_ref().take(chunk_size).collect();
                    self.hand_on(chunk, &mut reading).await;
                }
                after = page.end;
                let _ = self.chunks.send(Chunk::empty(after));
            }
            drop(reading);
            run.clock.tick(run.settings.poll).await;
        }
    }

    async fn hand_on(&mut self, hints: Vec<Hint>, reading: &mut Activity<'_>) {
        let (run, count) = (self.run, hints.len());
        let last = hints[count - 1].position;
        let bare = Vec::from_iter(hints.iter().filter(|hint| hint.copy.is_none()));
        let mut found = run
            .persist_each(&bare, |hint| look_up(&run.store, hint))
            .await
            .into_iter();

        let (settle, settled) = mpsc::unbounded_channel();
        let sift = |mut hint: Hint| {
            let copied = hint.copy.take().map(|row| (row, None));
            self.sift(hint, copied.or_else(|| found.next()?), &settle)
        };
        let mut jobs = Vec::with_capacity(count);
        jobs.extend(hints.into_iter().filter_map(sift));
        run.counters.skipped.add(count - jobs.len());

        let bytes = jobs.iter().map(|job| job.row.record.payload.len());
        let places = count + bytes.sum::<usize>() / BYTES_PER_PLACE;
        let places = self.take_places(places, reading).await;

        let series = jobs.extract_if(.., |job| job.row.record.cron.is_some());
        let continued = Vec::from_iter(series.map(|job| continue_series(run, job)));
        jobs.extend(grouped(join_all(continued)).await.into_iter().flatten());

        let _ = self.chunks.send(Chunk::new(last, count, settled, places));
        run.send(Event::Jobs(jobs));
    }

    /// Makes a job of a hint, or settles it if there is nothing to deliver.
    fn sift(
        &mut self,
        hint: Hint,
        found: Option<(Row, Option<Detour>)>,
        settle: &mpsc::UnboundedSender<Settled>,
    ) -> Option<Job> {
        let Some((row, detour)) = found else {
            let detour = hint.retry.map(Attempt::occurrence);
            let _ = settle.send(Settled { task: None, detour });
            return None;
        };
        let mut job = Job::new(hint, row, self.tenure.clone(), settle.clone());
        let mut outdated = false;
        if let Some(detour) = detour {
            if detour.phase == Phase::Delivered {
                job.settle_as_delivered();
                return None;
            }
            outdated = detour.step > job.attempt.step;
            job.error = detour.error;
        }
        if outdated || !self.is_new(job.attempt) {
            job.settle(Settled::default());
            return None;
        }
        Some(job)
    }

    /// A repeat can be dropped, as the checkpoint cannot pass it without passing the original.
    fn is_new(&mut self, attempt: Attempt) -> bool {
        if self.recent[0].len() == REMEMBERED_ATTEMPTS {
            self.recent.swap(0, 1);
            self.recent[0].clear();
        }
        !self.recent[1].contains(&attempt) && self.recent[0].insert(attempt)
    }

    async fn take_places(&self, count: usize, reading: &mut Activity<'_>) -> OwnedSemaphorePermit {
        let (window, count) = (&self.run.window, count.min(self.run.settings.window) as u32);
        if let Ok(places) = window.clone().try_acquire_many_owned(count) {
            return places;
        }
        reading.set_blocked(true);
        let places = window.clone().acquire_many_owned(count).await;
        reading.set_blocked(false);
        places.expect("the window is never closed")
    }
}

/// The hint's task if it is still that version, and for a retry its detour.
async fn look_up(
    store: &Store,
    hint: &Hint,
) -> Result<Option<(Row, Option<Detour>)>, query_group::Error> {
    match hint.retry {
        Some(retry) => Box::pin(store.standing(&hint.id, retry.occurrence())).await,
        None => {
            let row = store.task_to_deliver(&hint.id, hint.version()).await?;
            Ok(row.map(|row| (row, None)))
        }
    }
}

/// Writes the hint for the next occurrence. That is all it writes, so it cannot undo a cancel.
async fn continue_series(run: &Run, job: Job) -> Option<Job> {
    let (store, record) = (&run.store, &job.row.record);
    let next = record.rule().and_then(|rule| {
        let next = rule.as_ref().map(|rule| rule.after(run.clock.now()));
        Ok(next.transpose()?.zip(rule))
    });
    match next {
        Ok(Some((at, rule))) => {
            let tag = record.version;
            let write = || async {
                let hint = Hint::first(&job.id, Position { at, tag });
                store.write_hint(&hint).await?;
                store.keep_ahead(hint, Some(&rule)).await
            };
            run.persist::<_, Error, _>(write).await;
        }
        Ok(None) => {}
        // Such as a zone too new for this build. A retry takes the series up again.
        Err(error) => {
            job.fail(run, &error.to_string()).await;
            return None;
        }
    }
    Some(job)
}

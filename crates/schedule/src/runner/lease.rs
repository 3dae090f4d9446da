//! Dividing the shards among the live runners, and holding their leases.

use std::fmt::Display;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::select;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::checkpoint::checkpoint;
use super::read::Reader;
use super::run::Run;
use super::sweep::sweep;
use crate::Error;
use crate::store::{Index, Shard};

/// The longest that a runner takes to notice that another has come or gone.
const LONGEST_BEAT: Duration = Duration::from_secs(1);

/// Which shards a runner should hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Share {
    Unknown,
    Nth { rank: usize, of: usize },
    Stopping,
}

impl Share {
    fn includes(self, shard: Shard) -> bool {
        matches!(self, Self::Nth { rank, of } if shard as usize % of == rank)
    }
}

/// One unbroken hold on a shard.
#[derive(Clone, Debug)]
pub(super) struct Tenure(watch::Receiver<Instant>);

impl Tenure {
    /// Asks the clock, as a process that was frozen has not yet noticed anything else.
    pub(super) fn is_current(&self) -> bool {
        self.0.has_changed().is_ok() && Instant::now() < *self.0.borrow()
    }

    pub(super) async fn ended(mut self) {
        while self.0.changed().await.is_ok() {}
    }
}

fn beat(run: &Run) -> Duration {
    (run.settings.lease / 4).min(LONGEST_BEAT)
}

/// One try at `step`, given up in time for another before the lease runs out.
pub(super) async fn briefly<T, E: Display>(
    run: &Run,
    step: impl Future<Output = Result<T, E>>,
) -> Option<T> {
    match timeout(run.settings.lease / 2, step).await {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(error)) => run.report(error),
        Err(elapsed) => run.report(elapsed),
    }
    None
}

/// Keeps this runner on the list of live ones, and its share up to date.
/// Returns only if the tables' format has become a newer one.
pub(super) async fn attend(run: &Run) -> Error {
    let round = || async {
        match run.store.catalog.check_format().await {
            Ok(Some(time)) => run.clock.set_server_time(time),
            Ok(None) => {}
            Err(Error::Query(error)) => return Err(error),
            Err(newer_format) => return Ok(Err(newer_format)),
        }
        Ok(Ok(run.store.join(run.id, run.settings.lease).await?))
    };
    loop {
        match briefly(run, round()).await {
            Some(Ok(mut others)) => {
                others.retain(|other| *other != run.id);
                let rank = others.iter().filter(|other| **other < run.id).count();
                let of = others.len() + 1;
                run.share.send_replace(Share::Nth { rank, of });
            }
            Some(Err(newer_format)) => return newer_format,
            None => {}
        }
        sleep(beat(run)).await;
    }
}

/// Works on a shard whenever it is in this runner's share and its lease can be had.
pub(super) async fn tend(run: Arc<Run>, shard: Shard) {
    let mut share = run.share.subscribe();
    loop {
        let decided = share.wait_for(|share| share.includes(shard) || *share == Share::Stopping);
        if decided.await.is_ok_and(|share| *share == Share::Stopping) {
            return;
        }
        let Some((true, until)) = claim(&run, shard).await else {
            sleep(beat(&run)).await;
            continue;
        };
        let _held = Held::count(&run);
        let (expiry, tenure) = watch::channel(until);
        let handed_over = select! {
            () = renew(&run, shard, expiry) => false,
            finished = work(&run, shard, Tenure(tenure)) => finished,
        };
        if handed_over {
            briefly(&run, run.store.release(shard, run.id)).await;
        } else {
            run.counters.leases_lost.add(1);
            tracing::warn!(shard, "the lease on a shard of the schedule was lost");
        }
    }
}

/// Whether the lease was granted, and until when.
async fn claim(run: &Run, shard: Shard) -> Option<(bool, Instant)> {
    // Counted from before it is asked for, it ends here no later than on the server.
    let until = Instant::now() + run.settings.lease;
    let claim = run.store.claim(shard, run.id, run.settings.lease);
    Some((briefly(run, claim).await?, until))
}

/// Returns when the lease is lost.
async fn renew(run: &Run, shard: Shard, expiry: watch::Sender<Instant>) {
    let renewal = || async {
        sleep(run.settings.lease / 4).await;
        loop {
            match claim(run, shard).await {
                Some(answer) => return answer,
                None => sleep(beat(run) / 4).await,
            }
        }
    };
    loop {
        let until = *expiry.borrow();
        match timeout_at(until, renewal()).await {
            Ok((true, later)) if Instant::now() < until => expiry.send_replace(later),
            _ => return,
        };
    }
}

/// Works until the shard leaves the share. Returns whether all that was read has been recorded.
async fn work(run: &Run, shard: Shard, tenure: Tenure) -> bool {
    let marks = run.persist(|| run.store.marks(shard)).await;
    let (chunks, in_order) = mpsc::unbounded_channel();
    let done = watch::Sender::new(marks.done);
    let mut share = run.share.subscribe();
    let feed = async {
        select! {
            () = Reader::new(run, shard, tenure, chunks).read(marks.done) => {}
            () = sweep(run, Index::Time, shard, marks.swept, done.subscribe()) => {}
            () = sweep(run, Index::Parked, shard, marks.reviewed, done.subscribe()) => {}
            _ = share.wait_for(|share| !share.includes(shard)) => {}
        }
        // The reader is gone, so the checkpoints end with its last chunk.
        pending().await
    };
    select! {
        finished = checkpoint(run, shard, in_order, &done) => finished,
        never = feed => never,
    }
}

/// Counts a shard as held, also if the run is dropped.
struct Held<'a>(&'a Run);

impl<'a> Held<'a> {
    fn count(run: &'a Run) -> Self {
        run.counters.shards.add(1);
        Self(run)
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.counters.shards.decrement();
    }
}

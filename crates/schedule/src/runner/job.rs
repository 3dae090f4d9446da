//! An occurrence on its way to the handler, and the ways in which it can end.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use tokio::select;
use tokio::sync::mpsc;

use super::lease::Tenure;
use super::run::Run;
use crate::Error;
use crate::store::{Attempt, Hint, Occurrence, Row, digest};
use crate::time::Millis;

/// A handler's error is stored with each task of its batch, so only this many characters are.
const MAX_ERROR: usize = 512;

/// One call's worth of tasks.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// The destination of them all.
    pub destination: String,
    /// At least one, and at most the runner's batch size.
    pub deliveries: Vec<Delivery>,
}

/// One occurrence of a task.
#[derive(Clone, Debug)]
pub struct Delivery {
    /// The task's id.
    pub id: String,
    /// The task's payload.
    pub payload: Bytes,
    /// When this occurrence was due.
    pub due: SystemTime,
    /// How many attempts have failed since it was added or requeued.
    pub failures: u32,
    content: u64,
}

impl Delivery {
    /// Names the occurrence, for deduplication: the same in every attempt, on every runner, and
    /// after an `add` that is repeated.
    ///
    /// It is made of the id and the due time and, unless the task repeats, a hash of the
    /// destination and the payload.
    pub fn key(&self) -> String {
        let due = Millis::at_or_after(self.due).0;
        format!("{}@{due}#{:016x}", self.id, self.content)
    }
}

/// What a settled job adds to its chunk's receipt.
#[derive(Debug, Default)]
pub(super) struct Settled {
    pub(super) task: Option<(uuid::Uuid, String, i64)>,
    pub(super) detour: Option<Occurrence>,
}

/// Dropping a job unsettled keeps the shard's checkpoint from ever passing its hint.
#[derive(Debug)]
pub(super) struct Job {
    pub(super) id: String,
    pub(super) row: Row,
    pub(super) attempt: Attempt,
    pub(super) tenure: Tenure,
    /// The last failure, to keep on record when the job is postponed.
    pub(super) error: String,
    /// Whether `get` needs a detour to learn of the delivery.
    detoured: bool,
    settle: Option<mpsc::UnboundedSender<Settled>>,
}

impl Job {
    pub(super) fn new(
        hint: Hint,
        row: Row,
        tenure: Tenure,
        settle: mpsc::UnboundedSender<Settled>,
    ) -> Self {
        let (record, at) = (&row.record, hint.position.at);
        let (due, moved) = match record.cron {
            Some(_) => (at, false),
            None => (record.due, at != record.at),
        };
        let version = record.version;
        let first = Attempt::new(Occurrence { version, due }, 0, 0);
        Self {
            id: hint.id,
            row,
            attempt: hint.retry.unwrap_or(first),
            tenure,
            error: String::new(),
            detoured: moved || hint.retry.is_some(),
            settle: Some(settle),
        }
    }

    pub(super) fn destination(&self) -> &str {
        &self.row.record.destination
    }

    pub(super) fn delivery(&self) -> Delivery {
        let record = &self.row.record;
        Delivery {
            id: self.id.clone(),
            payload: record.payload.clone(),
            due: self.attempt.due.into(),
            failures: self.attempt.failures.unsigned_abs(),
            content: match record.cron {
                Some(_) => 0,
                None => digest(&[record.destination.as_bytes(), &record.payload]),
            },
        }
    }

    /// Whether [`Job::succeed`] has anything to write.
    pub(super) fn is_detoured(&self) -> bool {
        self.detoured
    }

    pub(super) async fn succeed(self, run: &Run) {
        let record = || async { Ok(run.store.end_detour(self.attempt).await?) };
        if !self.detoured || self.persist(run, record).await {
            self.settle_as_delivered();
        }
    }

    pub(super) fn settle_as_delivered(mut self) {
        let (id, once) = (std::mem::take(&mut self.id), self.row.record.cron.is_none());
        self.settle(Settled {
            task: once.then_some((self.attempt.version, id, self.row.written)),
            detour: self.detoured.then_some(self.attempt.occurrence()),
        });
    }

    pub(super) async fn fail(mut self, run: &Run, error: &str) {
        self.error = error.chars().take(MAX_ERROR).collect();
        self.attempt.failures += 1;
        let (settings, failures) = (&run.settings, self.attempt.failures.unsigned_abs());
        if failures < settings.attempts {
            let doubled = 2_u32.saturating_pow(failures - 1);
            let wait = settings.first_backoff.saturating_mul(doubled);
            let wait = wait.min(settings.longest_backoff);
            let jitter = (wait / 4).mul_f64(rand::random());
            return self.write_back(run, wait.saturating_add(jitter)).await;
        }
        self.attempt.step += 1;
        let park = || async {
            let (id, now) = (&self.id, run.clock.now());
            Ok(run.store.park(id, self.attempt, now, &self.error).await?)
        };
        if self.persist(run, park).await {
            run.counters.parked.add(1);
            self.settle(Settled::default());
        }
    }

    /// Hands the occurrence back to the index without counting an attempt. The job can still
    /// succeed or fail afterwards, which outdates the new hint.
    pub(super) async fn postpone(&mut self, run: &Run, wait: Duration) {
        run.counters.postponed.add(1);
        self.write_back(run, wait).await;
    }

    async fn write_back(&mut self, run: &Run, wait: Duration) {
        self.attempt.step += 1;
        self.detoured = true;
        let (at, job) = (run.clock.now() + wait, &*self);
        let (id, destination) = (&job.id, job.destination());
        let retry = || {
            run.store
                .retry(id, destination, job.attempt, at, &job.error)
        };
        if self.persist(run, retry).await {
            self.settle(Settled::default());
        }
    }

    /// Tries `step` until it succeeds or the shard is another's. There is always one try, as
    /// a call can outlast the hand-over of its shard.
    async fn persist<F>(&self, run: &Run, step: impl Fn() -> F) -> bool
    where
        F: Future<Output = Result<(), Error>>,
    {
        match Box::pin(step()).await {
            Ok(()) => return true,
            Err(error) => run.report(error),
        }
        select! {
            () = Box::pin(run.persist(step)) => true,
            () = self.tenure.clone().ended() => false,
        }
    }

    pub(super) fn settle(&mut self, settled: Settled) {
        if let Some(chunk) = self.settle.take() {
            // Nobody listens once the lease is lost.
            let _ = chunk.send(settled);
        }
    }
}

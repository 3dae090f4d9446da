//! The runner: its settings, and the tasks that make up a run.
//!
//! ```text
//! for each leased shard:  read -> dispatch (one for all shards) -> call -> checkpoint -> sweep
//! ```

mod call;
mod checkpoint;
mod clock;
mod dispatch;
mod job;
mod lease;
mod queues;
mod read;
mod run;
mod stats;
mod sweep;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, TryFutureExt};

pub use self::job::{Batch, Delivery};
pub use self::stats::RunnerStats;
use crate::Error;
use crate::error::require;
use crate::store::Store;

/// No count needs to be higher, and semaphores have limits of their own.
const MAX_COUNT: usize = 10_000_000;
/// Keeps deadlines and TTLs in range.
const MAX_WAIT: Duration = Duration::from_secs(24 * 3600);
/// The server expires a lease by whole seconds.
const MIN_LEASE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
struct Settings {
    batch_size: usize,
    concurrency: usize,
    per_destination: Option<usize>,
    window: usize,
    attempts: u32,
    first_backoff: Duration,
    longest_backoff: Duration,
    timeout: Duration,
    retention: Duration,
    lease: Duration,
    poll: Duration,
}

impl Settings {
    fn per_destination(&self) -> usize {
        self.per_destination.unwrap_or(self.concurrency.div_ceil(4))
    }

    fn check(&self) -> Result<(), Error> {
        for (what, count) in [
            ("`batch_size`", self.batch_size),
            ("`concurrency`", self.concurrency),
            ("`per_destination`", self.per_destination()),
            ("`window`", self.window),
            ("`attempts`", self.attempts as usize),
        ] {
            let range = 1..=MAX_COUNT;
            require(range.contains(&count), what, format_args!("in {range:?}"))?;
        }
        for (what, wait, least) in [
            ("`timeout`", self.timeout, Duration::from_millis(1)),
            ("`poll`", self.poll, Duration::from_millis(1)),
            ("`lease`", self.lease, MIN_LEASE),
        ] {
            let range = least..=MAX_WAIT;
            require(range.contains(&wait), what, format_args!("in {range:?}"))?;
        }
        let ordered = self.first_backoff <= self.longest_backoff;
        require(ordered, "the first backoff", "no longer than the longest")
    }
}

/// Delivers a schedule's tasks to a handler. Made by [`Schedule::runner`](crate::Schedule::runner).
///
/// Any number may run at once, in any processes: they divide the shards among themselves.
/// Clones share their [`stats`](Self::stats).
#[derive(Clone, Debug)]
#[must_use]
pub struct Runner {
    store: Arc<Store>,
    settings: Settings,
    counters: Arc<stats::Counters>,
}

impl Runner {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        let settings = Settings {
            batch_size: 100,
            concurrency: 64,
            per_destination: None,
            window: 32_768,
            attempts: 12,
            first_backoff: Duration::from_secs(1),
            longest_backoff: Duration::from_secs(600),
            timeout: Duration::from_secs(30),
            retention: Duration::from_secs(24 * 3600),
            lease: Duration::from_secs(10),
            poll: Duration::from_millis(250),
        };
        Self {
            store,
            settings,
            counters: Arc::default(),
        }
    }

    /// The most tasks in one call of the handler. By default 100.
    pub fn batch_size(mut self, tasks: usize) -> Self {
        self.settings.batch_size = tasks;
        self
    }

    /// The most calls of the handler at once. By default 64.
    pub fn concurrency(mut self, calls: usize) -> Self {
        self.settings.concurrency = calls;
        self
    }

    /// The most calls at once for one destination. By default a quarter of
    /// [`concurrency`](Self::concurrency), so that one which hangs leaves room for the others.
    pub fn per_destination(mut self, calls: usize) -> Self {
        self.settings.per_destination = Some(calls);
        self
    }

    /// The most tasks that are handed on but not yet recorded as dealt with. By default 32,768.
    ///
    /// It bounds memory, and what is delivered twice when a runner dies. A task counts once more
    /// for each 2 KiB of its payload. Each shard held reads ahead of it by up to 256 tasks, and a
    /// page of 1,024 small ones.
    pub fn window(mut self, tasks: usize) -> Self {
        self.settings.window = tasks;
        self
    }

    /// How many attempts may fail before an occurrence is parked. By default 12.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.settings.attempts = attempts;
        self
    }

    /// The wait after the first failure, which doubles each time up to `longest`. Up to a quarter
    /// is added at random. By default one second and ten minutes.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        (self.settings.first_backoff, self.settings.longest_backoff) = (first, longest);
        self
    }

    /// How long a call of the handler may take before it is dropped and has failed. By default 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// How long delivered tasks and their buckets are kept. By default a day.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.settings.retention = retention;
        self
    }

    /// How long a silent runner keeps its shards: at least a second, and by default ten.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// How often each shard is read, and so how late a task may be when all is well.
    /// By default 250 ms.
    pub fn poll(mut self, interval: Duration) -> Self {
        self.settings.poll = interval;
        self
    }

    /// What this runner has done so far.
    pub fn stats(&self) -> RunnerStats {
        self.counters.snapshot()
    }

    /// Calls `handler` with what falls due, until `stop` completes. It then finishes the tasks
    /// that it has read, records them, and gives up its shards.
    ///
    /// A call that returns `Err`, panics or times out has failed for its whole batch. Failed
    /// queries are logged and tried again; only a bad setting or a newer format ends the run.
    ///
    /// Dropping the future is like a crash, and loses nothing: calls in progress are dropped, and
    /// once the leases expire another runner delivers whatever was not recorded.
    pub async fn run<H, F, E>(&self, handler: H, stop: impl Future) -> Result<(), Error>
    where
        H: Fn(Batch) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display + 'static,
    {
        self.settings.check()?;
        let handler = move |batch| handler(batch).map_err(|error| error.to_string()).boxed();
        run::run(self, Box::new(handler), stop).await
    }
}

//! Jobs that sleep on a paused clock, and note when they start.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

pub(crate) const fn minutes(count: u64) -> Duration {
    Duration::from_secs(60 * count)
}

pub(crate) struct Log<N> {
    began: Instant,
    starts: Mutex<Vec<(N, u64)>>,
}

impl<N: Copy> Log<N> {
    pub(crate) fn new() -> Self {
        Self {
            began: Instant::now(),
            starts: Mutex::default(),
        }
    }

    pub(crate) async fn job(&self, name: N, length: u64) -> Result<N, N> {
        self.starts.lock().push((name, self.now()));
        sleep(minutes(length)).await;
        Ok(name)
    }

    pub(crate) async fn failing(&self, name: N, length: u64) -> Result<N, N> {
        Err(self.job(name, length).await?)
    }

    /// Minutes since the log was made.
    pub(crate) fn now(&self) -> u64 {
        self.began.elapsed().as_secs() / 60
    }

    /// Each job and the minute that it started in, in the order they started.
    pub(crate) fn starts(&self) -> Vec<(N, u64)> {
        self.starts.lock().clone()
    }
}

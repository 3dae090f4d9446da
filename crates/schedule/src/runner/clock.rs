//! The runner's clock, held back if it is far ahead of the server's.
//!
//! Marks never move back, so a clock that jumped by a year would close the schedule for a year.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::time::Millis;

/// Far more than working clocks differ by.
const MAX_LEAD: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Clock {
    /// The server's time, and when it was learnt.
    server: Mutex<Option<(Millis, Instant)>>,
}

impl Clock {
    pub(super) fn set_server_time(&self, time: Millis) {
        let lead = Millis::now().since(time);
        if lead > MAX_LEAD {
            tracing::warn!(?lead, "this clock is ahead of the server's; holding back");
        }
        *self.server.lock() = Some((time, Instant::now()));
    }

    /// Never later than this machine's time.
    pub(super) fn now(&self) -> Millis {
        let server = *self.server.lock();
        let limit = server.map_or(Millis(0), |(time, at)| time + at.elapsed() + MAX_LEAD);
        Millis::now().min(limit)
    }

    /// Waits for the next multiple of `interval`. All shards are thus read together, and their
    /// tasks share batches.
    pub(super) async fn tick(&self, interval: Duration) {
        let now = self.now();
        sleep((now.floor(interval) + interval).since(now)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_neither_clock_far_ahead_of_the_other() {
        let (clock, hour) = (Clock::default(), Duration::from_secs(3600));
        clock.set_server_time(Millis::now() + hour);
        assert!(clock.now() <= Millis::now());
        clock.set_server_time(Millis::now() - hour);
        assert!(clock.now() <= Millis::now() - hour + MAX_LEAD + Millis::TICK);
    }
}

//! Flushes for a group that cannot: it is no longer polled, a member blocks its thread, or its
//! members never stop adding calls.

use std::mem;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};

use super::rounds::{Next, Rounds};

/// How long calls may be held. Several of the operating system's time slices, so that a thread
/// that was merely descheduled keeps its flush whole.
const GRACE: Duration = Duration::from_millis(25);
/// The grace once the group is known to be stuck, so that a member that blocks on one query after
/// another pays [`GRACE`] once. Tokio's timers are no finer.
const GRACE_WHILE_STUCK: Duration = Duration::from_millis(1);
/// Added for each held call, since a large group takes a while to poll. Ample in a debug build.
const GRACE_PER_CALL: Duration = Duration::from_micros(50);
/// The most that any number of calls can earn: far below the driver's default timeout of 30 s.
const MAX_GRACE: Duration = Duration::from_secs(2);

/// Costs a healthy group one timer. A task is spawned only if that timer fires.
#[derive(Default)]
pub(super) struct Backstop {
    /// Present while the timer, or the task that it spawned, is watching.
    timer: Option<Pin<Box<Sleep>>>,
    held_since: Option<Instant>,
    /// The held calls were waiting on patience, which does not count against the group.
    excused: bool,
    stuck: bool,
}

impl Backstop {
    /// Starts the clock for a flush's first call. Waiting for the group's poll to return would be
    /// too late: under `block_in_place` it does not.
    pub(super) fn arm(&mut self, rounds: &Arc<Rounds>) {
        let now = Instant::now();
        self.held_since = Some(now);
        self.excused = false;
        if self.timer.is_none() {
            let alarm = Waker::from(Arc::new(Alarm {
                rounds: Arc::downgrade(rounds),
                runtime: Handle::current(),
            }));
            let mut timer = Box::pin(sleep_until(now + self.grace(0)));
            if pin!(unconstrained(&mut timer))
                .poll(&mut Context::from_waker(&alarm))
                .is_ready()
            {
                alarm.wake();
            }
            self.timer = Some(timer);
        }
    }

    pub(super) fn excuse(&mut self) {
        self.excused = true;
    }

    pub(super) fn driver_is_back(&mut self) {
        self.stuck = false;
    }

    /// When to look again. `None` ends the watch: whatever is held must leave now.
    pub(super) fn review(&mut self, next: Next, calls: usize) -> Option<Instant> {
        let now = Instant::now();
        let soon = now + self.grace(0);
        match next {
            Next::Empty => {}
            Next::Patient(_) => return Some(soon),
            Next::Due => {
                if mem::take(&mut self.excused) {
                    self.held_since = Some(now);
                }
                let deadline = self.held_since.unwrap_or(now) + self.grace(calls);
                if now < deadline {
                    return Some(deadline.min(soon));
                }
                self.stuck = true;
            }
        }
        self.timer = None;
        None
    }

    fn grace(&self, calls: usize) -> Duration {
        let base = if self.stuck { GRACE_WHILE_STUCK } else { GRACE };
        let earned = GRACE_PER_CALL * u32::try_from(calls.saturating_sub(1)).unwrap_or(u32::MAX);
        (base + earned).min(MAX_GRACE)
    }
}

/// The timer's waker. It leaves the work to a task, as backends must not run inside Tokio's timer.
struct Alarm {
    rounds: Weak<Rounds>,
    runtime: Handle,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        let rounds = self.rounds.clone();
        self.runtime.spawn(async move {
            while let Some(again) = rounds.upgrade().and_then(|rounds| rounds.flush_if_stuck()) {
                sleep_until(again).await;
            }
        });
    }
}

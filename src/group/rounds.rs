//! A group's held batches and its flush in flight, shared by the driver and the backstop.

use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::backstop::Backstop;
use super::batch::{self, AnyBatch};
use super::signal::Signal;

/// One batch for each backend, and few groups call more than two.
type Batches = SmallVec<[Arc<dyn AnyBatch>; 2]>;

pub(super) struct Rounds {
    pub(super) signal: Arc<Signal>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    held: Batches,
    /// The latest flush, and when it left. Earlier ones have had their patience.
    in_flight: Option<(Batches, Instant)>,
    backstop: Backstop,
}

/// Where the next flush stands.
#[derive(Clone, Copy)]
pub(super) enum Next {
    /// No call is held.
    Empty,
    /// It waits for the flush in flight, until this time if there is one.
    Patient(Option<Instant>),
    /// It may leave.
    Due,
}

impl State {
    fn next(&mut self) -> Next {
        if self.held.is_empty() {
            return Next::Empty;
        }
        let Some((batches, sent)) = &self.in_flight else {
            return Next::Due;
        };
        let unanswered = batches.iter().filter(|batch| batch.waiting() > 0);
        let deadline = unanswered
            .map(|batch| batch.patience())
            .max()
            .map(|patience| sent.checked_add(patience));
        match deadline {
            Some(deadline) if deadline.is_none_or(|deadline| Instant::now() < deadline) => {
                self.backstop.excuse();
                Next::Patient(deadline)
            }
            _ => Next::Due,
        }
    }
}

impl Rounds {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self {
            signal: Arc::new(Signal::new()),
            state: Mutex::default(),
        })
    }

    /// Adds a batch to the next flush.
    pub(super) fn hold(self: &Arc<Self>, batch: Arc<dyn AnyBatch>) {
        let mut state = self.state.lock();
        if state.held.is_empty() {
            state.backstop.arm(self);
        }
        state.held.push(batch);
    }

    /// For the driver, whose asking shows that the group is being polled.
    pub(super) fn next(&self) -> Next {
        let mut state = self.state.lock();
        state.backstop.driver_is_back();
        state.next()
    }

    /// Sends whatever is held.
    pub(super) fn flush(&self) {
        let _sending = self.signal.sending.lock();
        let mut state = self.state.lock();
        if state.held.is_empty() {
            return;
        }
        let batches = mem::take(&mut state.held);
        let _landed = state.in_flight.replace((batches.clone(), Instant::now()));
        drop(state);
        batch::flush(&batches);
    }

    /// For the backstop: flushes if calls have been held too long, or says when to look again.
    pub(super) fn flush_if_stuck(&self) -> Option<Instant> {
        let mut state = self.state.lock();
        let next = state.next();
        let calls = state.held.iter().map(|batch| batch.waiting()).sum();
        let again = state.backstop.review(next, calls);
        drop(state);
        if again.is_none() && matches!(next, Next::Due) {
            self.flush();
        }
        again
    }
}

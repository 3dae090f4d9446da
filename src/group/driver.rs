//! The outermost group's rule for when to flush.
//!
//! `Pending` gives no reason, so "nothing can run" is inferred. The group's future is polled, one
//! *pass*, for as long as it wakes itself. Then the scheduler gets a turn, which brings in the
//! wakes that Tokio defers. If the turn ends and nothing was woken, the calls leave.

use std::any::Any;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use smallvec::SmallVec;
use tokio::task::coop::has_budget_remaining;
use tokio::time::{Instant, Sleep, sleep_until};

use super::backend::Backend;
use super::batch::{AnyBatch, Batch};
use super::batcher::Place;
use super::rounds::{Next, Rounds};
use super::scope;
use super::signal::{Signal, Turn};

/// Passes in a row that add no call, before a flush leaves anyway: some member is spinning, perhaps
/// on the very answer that is being held up.
const MAX_IDLE_PASSES: u32 = 32;
/// Polls that one flush may be put off for, when a member adds calls and never goes quiet. A few
/// milliseconds' worth. Polls that Tokio's budget cut short are real work, and do not count.
const MAX_POSTPONEMENTS: u32 = 1024;
/// Passes in one poll, so that a future that keeps waking itself lets other tasks run. The same
/// number as Tokio's own budget.
const MAX_PASSES_PER_POLL: u32 = 128;

pub(super) struct Driver {
    rounds: Arc<Rounds>,
    /// The batch that each backend's next call joins, by the backend's address. A copy of what
    /// `rounds` holds, so that a call takes no lock but its batch's.
    open: SmallVec<[(usize, Arc<dyn AnyBatch>); 2]>,
    added_call: bool,
    idle_passes: u32,
    postponements: u32,
    /// The turn that began after the latest pass.
    turn: Option<Arc<Turn>>,
    patience: Option<Pin<Box<Sleep>>>,
}

/// Polls the outermost group's future, and flushes when it is time.
pub(super) fn poll<T>(
    driver: &mut Option<Box<Driver>>,
    cx: &mut Context<'_>,
    mut future: impl FnMut(&mut Context<'_>) -> Poll<T>,
) -> Poll<T> {
    if driver.is_none() {
        let polled = scope::outermost(driver, || future(cx));
        if polled.is_ready() {
            return polled;
        }
    }
    let Some(signal) = driver
        .as_ref()
        .map(|driver| Arc::clone(&driver.rounds.signal))
    else {
        return Poll::Pending;
    };
    let waker = Waker::from(Arc::clone(&signal));
    signal.begin_poll(cx.waker());
    for _ in 0..MAX_PASSES_PER_POLL {
        let woken = signal.take_wake();
        if woken {
            let polled = scope::outermost(driver, || future(&mut Context::from_waker(&waker)));
            if polled.is_ready() {
                return polled;
            }
        }
        let driver = driver.as_mut().expect("the scope gives the driver back");
        if woken {
            driver.note_pass();
        }
        driver.decide(cx);
        if !signal.is_woken() || !has_budget_remaining() {
            break;
        }
    }
    if let Some(driver) = driver {
        driver.postponements += u32::from(has_budget_remaining());
    }
    signal.end_poll();
    Poll::Pending
}

impl Driver {
    pub(super) fn new() -> Box<Self> {
        Box::new(Self {
            rounds: Rounds::new(),
            open: SmallVec::new(),
            added_call: false,
            idle_passes: 0,
            postponements: 0,
            turn: None,
            patience: None,
        })
    }

    /// Has a call `join` its backend's open batch, or a new one if that has left.
    pub(super) fn hold<B: Backend>(
        &mut self,
        backend: usize,
        new_batch: impl FnOnce(Arc<Signal>) -> Arc<Batch<B>>,
        mut join: impl FnMut(Arc<Batch<B>>) -> Option<Place<B>>,
    ) -> Option<Place<B>> {
        self.added_call = true;
        let open = self
            .open
            .iter()
            .find(|(address, _)| *address == backend)
            .map(|(_, batch)| Arc::clone(batch) as Arc<dyn Any + Send + Sync>);
        open.and_then(|batch| join(batch.downcast().ok()?))
            .or_else(|| {
                let batch = new_batch(Arc::clone(&self.rounds.signal));
                let place = join(Arc::clone(&batch));
                self.open.retain(|(address, _)| *address != backend);
                self.open.push((backend, Arc::clone(&batch) as _));
                self.rounds.hold(batch);
                place
            })
    }

    fn note_pass(&mut self) {
        self.turn = None;
        self.idle_passes = if mem::take(&mut self.added_call) {
            0
        } else {
            self.idle_passes + 1
        };
    }

    /// Flushes, or sees to it that the task is woken when it might.
    fn decide(&mut self, cx: &mut Context<'_>) {
        // Replies are counted before the signal is read, so an answer that arrives in between is
        // seen as a wake. The other way round it would let the flush leave without its caller.
        match self.rounds.next() {
            Next::Empty | Next::Patient(None) => {}
            Next::Patient(Some(deadline)) => self.wake_at(deadline, cx),
            Next::Due if self.is_time() => {
                self.open.clear();
                self.patience = None;
                self.rounds.flush();
            }
            Next::Due => {
                if self.turn.is_none() && !self.rounds.signal.is_woken() {
                    self.turn = Some(Turn::begin(Arc::clone(&self.rounds.signal)));
                }
                return;
            }
        }
        self.idle_passes = 0;
        self.postponements = 0;
    }

    fn is_time(&self) -> bool {
        let nothing_can_run =
            self.turn.as_ref().is_some_and(|turn| turn.is_over()) && self.rounds.signal.is_quiet();
        nothing_can_run
            || self.idle_passes >= MAX_IDLE_PASSES
            || self.postponements >= MAX_POSTPONEMENTS
    }

    fn wake_at(&mut self, deadline: Instant, cx: &mut Context<'_>) {
        self.patience.take_if(|timer| timer.deadline() != deadline);
        let timer = self
            .patience
            .get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if timer.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }
}

impl Drop for Driver {
    /// Calls can outlive their group: in its output, or in a `Shared` future.
    fn drop(&mut self) {
        self.rounds.signal.close();
        self.rounds.flush();
    }
}

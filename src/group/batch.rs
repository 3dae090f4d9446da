//! The calls that go to one backend in one flush, from being held to being answered.

use std::any::Any;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::runtime::Handle;
use tracing::{Instrument, Span};

use super::TARGET;
use super::backend::{Backend, Callers, Reply, Unanswered};
use super::counts::{Counted, Tally};
use super::scope::{self, Scope};
use super::signal::Signal;

/// One allocation and one lock serve every call of the batch; a call is an index into it.
pub(super) struct Batch<B: Backend> {
    backend: Arc<B>,
    patience: Duration,
    signal: Option<Arc<Signal>>,
    calls: Mutex<Calls<B>>,
}

struct Calls<B: Backend> {
    sent: bool,
    /// Until the batch is sent, each slot's query: `None` if its call was dropped.
    queries: SmallVec<[Option<B::Query>; 1]>,
    slots: SmallVec<[Slot<B::Answer>; 1]>,
    /// How many slots are `Waiting`.
    waiting: usize,
    /// Who counts which slot.
    tallies: Vec<(usize, Arc<Tally>)>,
    /// Keeps the flush's span open while a caller waits.
    span: Option<Span>,
}

enum Slot<A> {
    Waiting(Waker),
    Settled(Result<A, Unanswered>),
    Gone,
}

impl<B: Backend> Calls<B> {
    /// Notes that a slot no longer waits. The last one gets the span, to close outside the lock.
    fn stop_waiting(&mut self) -> Option<Span> {
        self.waiting -= 1;
        self.span.take_if(|_| self.waiting == 0)
    }
}

impl<B: Backend> Batch<B> {
    pub(super) fn new(
        backend: Arc<B>,
        patience: Duration,
        signal: Option<Arc<Signal>>,
    ) -> Arc<Self> {
        let calls = Mutex::new(Calls {
            sent: false,
            queries: SmallVec::new(),
            slots: SmallVec::new(),
            waiting: 0,
            tallies: Vec::new(),
            span: None,
        });
        Arc::new(Self {
            backend,
            patience,
            signal,
            calls,
        })
    }

    /// Takes the query and gives its index, unless the batch has left already.
    pub(super) fn hold(
        &self,
        query: &mut Option<B::Query>,
        waker: &Waker,
        tallies: &[Arc<Tally>],
    ) -> Option<usize> {
        let mut calls = self.calls.lock();
        if calls.sent {
            return None;
        }
        let index = calls.slots.len();
        if index == calls.slots.capacity() {
            // Doubling would allocate six times for a usual flush.
            let more = (7 * index).min(index.max(512));
            calls.queries.reserve_exact(more);
            calls.slots.reserve_exact(more);
        }
        calls.queries.push(query.take());
        calls.slots.push(Slot::Waiting(waker.clone()));
        calls.waiting += 1;
        for tally in tallies {
            calls.tallies.push((index, Arc::clone(tally)));
        }
        Some(index)
    }

    pub(super) fn poll_answer(
        &self,
        index: usize,
        waker: &Waker,
    ) -> Poll<Result<B::Answer, Unanswered>> {
        let mut calls = self.calls.lock();
        let slot = &mut calls.slots[index];
        match mem::replace(slot, Slot::Gone) {
            Slot::Settled(answer) => Poll::Ready(answer),
            Slot::Waiting(known) if known.will_wake(waker) => {
                *slot = Slot::Waiting(known);
                Poll::Pending
            }
            stale => {
                *slot = Slot::Waiting(waker.clone());
                drop(calls);
                drop(stale);
                Poll::Pending
            }
        }
    }

    /// Forgets a dropped call. On return its query has been dropped, or its backend has seen it.
    pub(super) fn abandon(&self, index: usize) {
        let mut calls = self.calls.lock();
        let query = calls.queries.get_mut(index).and_then(Option::take);
        let slot = mem::replace(&mut calls.slots[index], Slot::Gone);
        let was_waiting = matches!(slot, Slot::Waiting(_));
        let _span = was_waiting.then(|| calls.stop_waiting());
        let (sent, was_last) = (calls.sent, calls.waiting == 0);
        drop(calls);
        drop(query);
        if sent
            && was_waiting
            && let Some(signal) = &self.signal
        {
            drop(signal.sending.lock());
            if was_last {
                signal.notify();
            }
        }
    }
}

impl<B: Backend> Callers<B::Answer> for Batch<B> {
    fn settle(&self, index: usize, answer: Result<B::Answer, Unanswered>) {
        let mut calls = self.calls.lock();
        let slot = &mut calls.slots[index];
        if matches!(slot, Slot::Waiting(_))
            && let Slot::Waiting(waker) = mem::replace(slot, Slot::Settled(answer))
        {
            let span = calls.stop_waiting();
            drop(calls);
            drop(span);
            waker.wake();
        }
    }

    fn is_gone(&self, index: usize) -> bool {
        matches!(self.calls.lock().slots[index], Slot::Gone)
    }

    fn signal(&self) -> Option<&Arc<Signal>> {
        self.signal.as_ref()
    }
}

/// A batch as its group sees it: without the backend's type.
pub(super) trait AnyBatch: Any + Send + Sync {
    /// How many callers still want an answer.
    fn waiting(&self) -> usize;
    fn patience(&self) -> Duration;
    fn send(self: Arc<Self>, span: &Span, counted: &mut Counted);
}

impl<B: Backend> AnyBatch for Batch<B> {
    fn waiting(&self) -> usize {
        self.calls.lock().waiting
    }

    fn patience(&self) -> Duration {
        self.patience
    }

    fn send(self: Arc<Self>, span: &Span, counted: &mut Counted) {
        let mut calls = self.calls.lock();
        calls.sent = true;
        let held = mem::take(&mut calls.queries);
        let tallies = mem::take(&mut calls.tallies);
        let waiting = calls.waiting;
        if waiting == 0 {
            return;
        }
        calls.span = Some(span.clone());
        drop(calls);

        for (_, tally) in tallies
            .into_iter()
            .filter(|(index, _)| held[*index].is_some())
        {
            counted.add_query(tally);
        }
        let mut queries = Vec::with_capacity(waiting);
        for (index, query) in held.into_iter().enumerate() {
            if let Some(query) = query {
                queries.push((query, Reply::new(Arc::clone(&self) as _, index)));
            }
        }
        let backend = Arc::clone(&self.backend);
        start(async move { backend.flush(queries).await }.instrument(span.clone()));
    }
}

/// Sends batches as one flush.
pub(super) fn flush(batches: &[Arc<dyn AnyBatch>]) {
    let span = match batches.iter().map(|batch| batch.waiting()).sum::<usize>() {
        0 => Span::none(),
        queries => tracing::debug_span!(target: TARGET, "flush", queries),
    };
    let mut counted = Counted::default();
    // A backend's own calls must not wait for the group that is waiting for the backend.
    scope::replaced(&mut Scope::default(), || {
        for batch in batches {
            Arc::clone(batch).send(&span, &mut counted);
        }
    });
}

/// Runs a backend's flush, on a task only if it has to wait. If it panics, or the runtime is gone,
/// it is dropped, and its replies tell their callers.
fn start(flush: impl Future<Output = ()> + Send + 'static) {
    let mut flush = Box::pin(flush);
    let first_poll =
        AssertUnwindSafe(|| flush.as_mut().poll(&mut Context::from_waker(Waker::noop())));
    if matches!(catch_unwind(first_poll), Ok(Poll::Pending))
        && let Ok(runtime) = Handle::try_current()
    {
        runtime.spawn(flush);
    }
}

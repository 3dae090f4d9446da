//! The caller's side of a backend.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use parking_lot::Mutex;

use super::backend::{Backend, Unanswered};
use super::batch::{self, Batch};
use super::driver::Driver;
use super::scope;

/// How long a group's next flush waits for the one in flight, unless
/// [`Batcher::with_patience`] says otherwise.
pub const DEFAULT_PATIENCE: Duration = Duration::from_millis(2);

/// Makes a [`Backend`] callable one query at a time. Calls made in one group reach it in one flush.
///
/// Clones are cheap, and share the backend and its flushes.
pub struct Batcher<B> {
    backend: Arc<B>,
    patience: Duration,
    counted: bool,
}

impl<B: Backend> Batcher<B> {
    /// Wraps a backend, with [`DEFAULT_PATIENCE`].
    pub fn new(backend: B) -> Self {
        Self {
            backend: Arc::new(backend),
            patience: DEFAULT_PATIENCE,
            counted: true,
        }
    }

    /// Sets how long, from its send, a flush to this backend may keep the group's next flush
    /// waiting for its remaining replies.
    ///
    /// Callers always resume as soon as their own answer is there; waiting lets their next queries
    /// travel together. [`Duration::MAX`] gives strict rounds, and zero is fully eager.
    #[must_use]
    pub fn with_patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// Leaves this batcher's calls out of [`counted`](super::counted): for housekeeping, such as
    /// filling a cache, that would make a count depend on what ran before.
    #[must_use]
    pub fn uncounted(mut self) -> Self {
        self.counted = false;
        self
    }

    /// The backend.
    pub fn backend(&self) -> &B {
        &self.backend
    }

    /// Asks one query. Nothing happens until the call is polled. It is then held for its group's
    /// next flush, or flushed at once if it is in no group.
    ///
    /// Dropping a held call drops its query there and then, unsent. After the send, it only marks
    /// the reply as [abandoned](super::Reply::is_abandoned).
    pub fn call(&self, query: B::Query) -> Call<'_, B> {
        Call {
            batcher: self,
            query: Mutex::new(Some(query)),
            place: None,
        }
    }

    /// Puts the query in its group's open batch, or else sends it alone.
    fn submit(&self, query: &mut Option<B::Query>, waker: &Waker) -> (Place<B>, Submitted) {
        let new_batch = |signal| Batch::new(Arc::clone(&self.backend), self.patience, signal);
        let (place, submitted) = scope::with(|scope| {
            let tallies = if self.counted {
                &scope.tallies[..]
            } else {
                &[]
            };
            let mut join = |batch: Arc<Batch<B>>| Some((batch.hold(query, waker, tallies)?, batch));
            if scope.in_group {
                let driver = scope.driver.get_or_insert_with(Driver::new);
                let backend = Arc::as_ptr(&self.backend).addr();
                (
                    driver.hold(backend, |signal| new_batch(Some(signal)), join),
                    Submitted::Held,
                )
            } else {
                (join(new_batch(None)), Submitted::Sent)
            }
        });
        let place = place.expect("a new batch takes any query");
        if submitted == Submitted::Sent {
            batch::flush(&[Arc::clone(&place.1) as _]);
        }
        (place, submitted)
    }
}

#[derive(PartialEq)]
enum Submitted {
    Held,
    Sent,
}

/// A call's index, and the batch that it indexes.
pub(super) type Place<B> = (usize, Arc<Batch<B>>);

impl<B> Clone for Batcher<B> {
    fn clone(&self) -> Self {
        Self {
            backend: Arc::clone(&self.backend),
            ..*self
        }
    }
}

impl<B> fmt::Debug for Batcher<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batcher")
            .field("patience", &self.patience)
            .finish_non_exhaustive()
    }
}

/// The future of [`Batcher::call`].
#[must_use = "a call does nothing until it is awaited"]
pub struct Call<'a, B: Backend> {
    batcher: &'a Batcher<B>,
    /// Never locked: the mutex only makes the call `Sync` when the query is not.
    query: Mutex<Option<B::Query>>,
    place: Option<Place<B>>,
}

impl<B: Backend> Unpin for Call<'_, B> {}

impl<B: Backend> Future for Call<'_, B> {
    type Output = Result<B::Answer, Unanswered>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        if this.query.get_mut().is_some() {
            let (place, submitted) = this.batcher.submit(this.query.get_mut(), cx.waker());
            this.place = Some(place);
            if submitted == Submitted::Held {
                return Poll::Pending;
            }
        }
        let (index, batch) = this.place.as_ref().expect("`Call` polled after completion");
        let answer = ready!(batch.poll_answer(*index, cx.waker()));
        this.place = None;
        Poll::Ready(answer)
    }
}

impl<B: Backend> Drop for Call<'_, B> {
    fn drop(&mut self) {
        if let Some((index, batch)) = &self.place {
            batch.abandon(*index);
        }
    }
}

impl<B: Backend> fmt::Debug for Call<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("waiting", &self.place.is_some())
            .finish_non_exhaustive()
    }
}

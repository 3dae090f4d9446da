//! The seam between grouping and a store.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use smallvec::SmallVec;

use super::signal::{Delivery, Signal};

/// A store that can answer many queries at once. Wrap it in a [`Batcher`](super::Batcher) to call it.
///
/// ```
/// use query_group::{Backend, Batcher, Reply, async_trait, grouped};
///
/// struct Squares;
///
/// #[async_trait]
/// impl Backend for Squares {
///     type Query = u32;
///     type Answer = u32;
///
///     async fn flush(&self, queries: Vec<(u32, Reply<u32>)>) {
///         assert_eq!(queries.len(), 2);
///         Reply::send_all(queries.into_iter().map(|(n, reply)| (reply, n * n)));
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let squares = Batcher::new(Squares);
/// let both = grouped(async { tokio::try_join!(squares.call(2), squares.call(3)) });
/// assert_eq!(both.await, Ok((4, 9)));
/// # }
/// ```
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// What a caller asks.
    type Query: Send + 'static;
    /// What a caller gets. Make it a `Result` if one query can fail.
    type Answer: Send + 'static;

    /// Answers the queries of one flush. They come in call order, and there is at least one.
    ///
    /// The future is polled once by whoever flushes, and moves to a task of its own if it is not
    /// done by then, so no caller can cancel it. It runs outside the callers' group. If it panics,
    /// those whose replies it still held get [`Unanswered`].
    async fn flush(&self, queries: Vec<(Self::Query, Reply<Self::Answer>)>);
}

/// The backend dropped a query's [`Reply`] without sending an answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the backend dropped the query without answering it")]
pub struct Unanswered;

/// The callers of one batch, as a [`Reply`] sees them: without the query's type.
pub(super) trait Callers<A>: Send + Sync {
    fn settle(&self, index: usize, answer: Result<A, Unanswered>);
    fn is_gone(&self, index: usize) -> bool;
    /// The signal of the callers' group, if they have one.
    fn signal(&self) -> Option<&Arc<Signal>>;
}

/// The way back to one caller. Dropping it unanswered gives that caller [`Unanswered`].
pub struct Reply<A> {
    /// `None` once answered.
    callers: Option<Arc<dyn Callers<A>>>,
    index: usize,
}

impl<A> Reply<A> {
    pub(super) fn new(callers: Arc<dyn Callers<A>>, index: usize) -> Self {
        Self {
            callers: Some(callers),
            index,
        }
    }

    /// Answers the caller. If the caller is gone, the answer is dropped.
    pub fn send(mut self, answer: A) {
        self.settle(Ok(answer));
    }

    /// Answers many callers as one step: each of their groups is woken once, and does not flush
    /// midway, so the callers' next queries travel together too.
    ///
    /// Those groups pause until the iterator ends, so it should not block.
    pub fn send_all(answers: impl IntoIterator<Item = (Self, A)>) {
        let mut deliveries = SmallVec::<[Delivery<Arc<Signal>>; 2]>::new();
        for (mut reply, answer) in answers {
            let Some(callers) = reply.callers.take() else {
                continue;
            };
            if let Some(signal) = callers.signal()
                && !deliveries.last().is_some_and(|last| last.is_to(signal))
            {
                deliveries.push(Delivery::begin(Arc::clone(signal)));
            }
            callers.settle(reply.index, Ok(answer));
        }
    }

    /// Whether the caller has dropped its call, so that nobody would see an answer.
    pub fn is_abandoned(&self) -> bool {
        self.callers
            .as_ref()
            .is_none_or(|callers| callers.is_gone(self.index))
    }

    fn settle(&mut self, answer: Result<A, Unanswered>) {
        if let Some(callers) = self.callers.take() {
            let _delivery = callers.signal().map(|signal| Delivery::begin(&**signal));
            callers.settle(self.index, answer);
        }
    }
}

impl<A> Drop for Reply<A> {
    fn drop(&mut self) {
        self.settle(Err(Unanswered));
    }
}

impl<A> fmt::Debug for Reply<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply")
            .field("abandoned", &self.is_abandoned())
            .finish()
    }
}

//! One stream from segments that run in parallel, with each key's pairs kept together.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, future, mem, vec};

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc};

use crate::merge::{Merge, Sink};
use crate::{Error, OwnedRow, Pair, Segment, task};

/// Pairs handed over at once, so that the channel's cost is not paid for each.
const CHUNK: usize = 512;

type Chunk<P, C> = Result<Vec<Pair<P, C>>, Error>;

/// The stream of [`Join::pairs`](crate::Join::pairs). It ends after its first error.
#[must_use = "nothing is read until the stream is polled"]
pub struct Pairs<P, C> {
    /// `None` once the stream has ended, which stops the segments still running.
    chunks: Option<BoxStream<'static, Chunk<P, C>>>,
    ready: vec::IntoIter<Pair<P, C>>,
}

impl<P: OwnedRow, C: Send + 'static> Pairs<P, C> {
    pub(crate) fn new(merge: Arc<Merge<C>>, segments: Vec<Segment>, parallelism: usize) -> Self {
        let (sender, mut receiver) = mpsc::channel(1);
        let sender = Arc::new(Mutex::new(sender));
        let work = segments.into_iter().map(move |segment| {
            let merge = merge.clone();
            let mut outlet = Outlet {
                sender: sender.clone(),
                turn: None,
                pairs: Vec::new(),
            };
            async move {
                let last = merge
                    .run(segment, &mut outlet)
                    .await
                    .map(|()| mem::take(&mut outlet.pairs));
                outlet.send(last).await;
            }
        });
        // The channel closes when this future ends, and drops the last sender.
        let run_all = async move { task::in_parallel(parallelism, work).collect::<()>().await };
        let chunks = stream::select(
            stream::poll_fn(move |cx| receiver.poll_recv(cx)),
            stream::once(run_all).filter_map(|()| future::ready(None)),
        );
        Self {
            chunks: Some(chunks.boxed()),
            ready: Vec::new().into_iter(),
        }
    }
}

impl<P, C> Stream for Pairs<P, C> {
    type Item = Result<Pair<P, C>, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(pair) = self.ready.next() {
                return Poll::Ready(Some(Ok(pair)));
            }
            let Some(chunks) = &mut self.chunks else {
                return Poll::Ready(None);
            };
            match ready!(chunks.poll_next_unpin(cx)) {
                Some(Ok(pairs)) => self.ready = pairs.into_iter(),
                end => {
                    self.chunks = None;
                    return Poll::Ready(end.and_then(Result::err).map(Err));
                }
            }
        }
    }
}

impl<P, C> Unpin for Pairs<P, C> {}

impl<P, C> fmt::Debug for Pairs<P, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pairs")
            .field("ready", &self.ready.len())
            .finish_non_exhaustive()
    }
}

/// A segment's way into the stream. Segments take turns, and one that has sent part of a key
/// keeps its turn until it has sent the rest, or its error.
struct Outlet<P, C> {
    sender: Arc<Mutex<mpsc::Sender<Chunk<P, C>>>>,
    turn: Option<OwnedMutexGuard<mpsc::Sender<Chunk<P, C>>>>,
    pairs: Vec<Pair<P, C>>,
}

impl<P, C> Outlet<P, C> {
    async fn send(&mut self, chunk: Chunk<P, C>) {
        let turn = match self.turn.take() {
            Some(turn) => turn,
            None => self.sender.clone().lock_owned().await,
        };
        // This fails only if the stream was dropped, which also cancels this task.
        let _ = self.turn.insert(turn).send(chunk).await;
    }
}

impl<P: Send + Sync, C: Send> Sink<P, C> for Outlet<P, C> {
    fn push(&mut self, pair: Pair<P, C>) {
        self.pairs.push(pair);
    }

    async fn pause(&mut self, key_ended: bool) {
        let is_due = match key_ended {
            true => self.pairs.len() >= CHUNK || self.turn.is_some(),
            false => self.pairs.len() >= 2 * CHUNK,
        };
        if is_due {
            let pairs = mem::take(&mut self.pairs);
            self.send(Ok(pairs)).await;
            self.turn.take_if(|_| key_ended);
        }
    }
}

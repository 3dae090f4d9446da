//! A prepared join, and the ways to run it.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use futures::{Stream, TryStreamExt};

use crate::merge::{Kind, Merge, Sink};
use crate::{Error, JoinBuilder, OwnedRow, Pair, Pairs, Segment, Table, task};

/// Two tables with the same partition key, ready to be read side by side.
///
/// A join is cheap to clone and can be run any number of times. There is no snapshot: a write made
/// during a run may be seen in one table and not in the other.
pub struct Join<P, C> {
    merge: Arc<Merge<C>>,
    segments: Arc<[Segment]>,
    parallelism: usize,
    parent: PhantomData<fn() -> P>,
}

impl<P: OwnedRow, C: OwnedRow> Join<P, C> {
    /// Pairs every parent row with every child row of its partition key.
    /// Key columns are matched by position, whatever their names.
    pub fn inner(parent: Table<P>, child: Table<C>) -> JoinBuilder<P, C> {
        let kind = Kind {
            decode_child: |row| C::deserialize(row),
            no_child: None,
        };
        JoinBuilder::new(parent, child, kind)
    }
}

impl<P: OwnedRow, R: OwnedRow> Join<P, Option<R>> {
    /// As [`Join::inner`], and a parent row without children is paired once with `None`.
    pub fn left(parent: Table<P>, child: Table<R>) -> JoinBuilder<P, R, Option<R>> {
        let kind = Kind {
            decode_child: |row| R::deserialize(row).map(Some),
            no_child: Some(|| None),
        };
        JoinBuilder::new(parent, child, kind)
    }
}

impl<P, C> Join<P, C> {
    pub(crate) fn new(merge: Merge<C>, segments: Vec<Segment>, parallelism: usize) -> Self {
        Self {
            merge: Arc::new(merge),
            segments: segments.into(),
            parallelism,
            parent: PhantomData,
        }
    }

    /// The segments that a run covers, in token order.
    ///
    /// They depend on the cluster's nodes. For a job that is resumed or shared, save this list once.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    fn run_order(&self) -> Vec<Segment> {
        Segment::in_run_order(&self.segments, self.parallelism)
    }

    /// How many segments run at once.
    pub fn parallelism(&self) -> usize {
        self.parallelism
    }

    /// The same join over other segments, such as those that a failed job did not finish.
    ///
    /// # Errors
    ///
    /// If two of the segments overlap.
    pub fn over(&self, segments: impl IntoIterator<Item = Segment>) -> Result<Self, Error> {
        let segments = Segment::in_ring_order(segments.into_iter().collect())?.into();
        Ok(Self {
            segments,
            ..self.clone()
        })
    }
}

impl<P: OwnedRow, C: Send + 'static> Join<P, C> {
    /// Streams every pair.
    ///
    /// The pairs of one key come together, in the parent's clustering order and then the child's.
    /// Keys come in no fixed order, or in token order if the parallelism is 1.
    /// Reading waits for a slow consumer, and stops when the stream is dropped.
    pub fn pairs(&self) -> Pairs<P, C> {
        Pairs::new(self.merge.clone(), self.run_order(), self.parallelism)
    }

    /// Aggregates every pair, with a task for each running segment.
    ///
    /// Each segment starts from `init()` and is given its pairs, in order, through `step`.
    /// `combine` adds each segment's result to the total, which also starts from `init()`, in the
    /// order in which they finish. Dropping the future stops the reading.
    ///
    /// # Errors
    ///
    /// The first error of any segment, which stops the others.
    pub async fn fold<A: Send + 'static>(
        &self,
        init: impl Fn() -> A,
        step: impl Fn(&mut A, Pair<P, C>) + Send + Sync + 'static,
        mut combine: impl FnMut(&mut A, A),
    ) -> Result<A, Error> {
        let mut total = init();
        let mut parts = self.fold_segments(init, step);
        while let Some((_, part)) = parts.try_next().await? {
            combine(&mut total, part);
        }
        Ok(total)
    }

    /// As [`fold`](Self::fold), but yields each segment with its result as it finishes: the place
    /// to save progress or to show it.
    ///
    /// A segment that fails yields its error and no part of its result, and the others go on.
    /// Dropping the stream stops the reading.
    pub fn fold_segments<A, I, S>(
        &self,
        init: I,
        step: S,
    ) -> impl Stream<Item = Result<(Segment, A), Error>> + Unpin + use<P, C, A, I, S>
    where
        A: Send + 'static,
        I: Fn() -> A,
        S: Fn(&mut A, Pair<P, C>) + Send + Sync + 'static,
    {
        let (merge, step) = (self.merge.clone(), Arc::new(step));
        let work = self.run_order().into_iter().map(move |segment| {
            let merge = merge.clone();
            let mut fold = Fold {
                state: init(),
                step: step.clone(),
            };
            async move {
                merge.run(segment, &mut fold).await?;
                Ok((segment, fold.state))
            }
        });
        task::in_parallel(self.parallelism, work)
    }
}

impl<P, C> Clone for Join<P, C> {
    fn clone(&self) -> Self {
        Self {
            merge: self.merge.clone(),
            segments: self.segments.clone(),
            ..*self
        }
    }
}

impl<P, C> fmt::Debug for Join<P, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Join")
            .field("parent", &self.merge.parents.table())
            .field("child", &self.merge.children.table())
            .field("segments", &self.segments.len())
            .field("parallelism", &self.parallelism)
            .finish()
    }
}

struct Fold<A, S> {
    state: A,
    step: Arc<S>,
}

impl<P, C, A: Send, S: Fn(&mut A, Pair<P, C>) + Send + Sync> Sink<P, C> for Fold<A, S> {
    fn push(&mut self, pair: Pair<P, C>) {
        (self.step)(&mut self.state, pair);
    }

    // Pages already in memory can give millions of pairs, and other tasks need the thread too.
    fn pause(&mut self, _key_ended: bool) -> impl Future<Output = ()> + Send {
        tokio::task::coop::consume_budget()
    }
}

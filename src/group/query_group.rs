//! A list of futures that run as one group.

use std::convert::Infallible;
use std::fmt;
use std::future::poll_fn;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::TARGET;
use super::grouped::Grouped;
use crate::members::Members;

/// Futures that run concurrently, and whose queries travel together.
///
/// Members may borrow, and may run groups of their own, which share the outermost group's flushes.
/// For futures of different output types, or that are not `Send`, use [`grouped`](super::grouped()).
///
/// ```
/// use query_group::QueryGroup;
///
/// # async fn name_of(id: i32) -> Result<String, ()> { Ok(format!("hero {id}")) }
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), ()> {
/// let mut group = QueryGroup::new();
/// for id in [7, 1] {
///     group.add(name_of(id));
/// }
/// assert_eq!(group.try_run().await?, ["hero 7", "hero 1"]);
/// # Ok(()) }
/// ```
#[must_use = "a group does nothing until it is run"]
pub struct QueryGroup<'a, T> {
    name: Option<Box<str>>,
    /// The mutex makes the group `Sync` though its members are not.
    members: Mutex<Vec<BoxFuture<'a, T>>>,
}

impl<'a, T> QueryGroup<'a, T> {
    /// An empty group.
    pub fn new() -> Self {
        Self {
            name: None,
            members: Mutex::default(),
        }
    }

    /// An empty group, with a name for traces and profiles.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: Some(name.into().into()),
            ..Self::new()
        }
    }

    /// Adds a member. It does not start until the group runs.
    pub fn add(&mut self, member: impl Future<Output = T> + Send + 'a) {
        self.members.get_mut().push(Box::pin(member));
    }

    /// Runs every member, and gives their outputs in the order they were added.
    ///
    /// Dropping the future drops the unfinished members. A member's panic reaches the caller.
    pub fn run(self) -> impl Future<Output = Vec<T>> + Send + Sync
    where
        T: Send,
    {
        self.run_checked(Ok::<T, Infallible>)
            .map(|Ok(outputs)| outputs)
    }

    /// Runs the members until `check` refuses an output.
    fn run_checked<U: Send, E>(
        self,
        check: fn(T) -> Result<U, E>,
    ) -> impl Future<Output = Result<Vec<U>, E>> + Send + Sync {
        let unstarted = self.members.into_inner();
        let mut running = Mutex::new(Running {
            members: Members::with_capacity(unstarted.len()),
            outputs: unstarted.iter().map(|_| None).collect(),
            unstarted,
        });
        Grouped::named(
            self.name,
            poll_fn(move |cx| running.get_mut().poll(cx, check)),
        )
    }
}

impl<U: Send, E> QueryGroup<'_, Result<U, E>> {
    /// Like [`run`](Self::run), but stops at the first error to occur, and drops the other members.
    pub fn try_run(self) -> impl Future<Output = Result<Vec<U>, E>> + Send + Sync {
        self.run_checked(|output| output)
    }
}

struct Running<'a, T, U> {
    unstarted: Vec<BoxFuture<'a, T>>,
    members: Members<'a, T, usize>,
    outputs: Vec<Option<U>>,
}

impl<T, U> Running<'_, T, U> {
    fn poll<E>(
        &mut self,
        cx: &Context<'_>,
        check: fn(T) -> Result<U, E>,
    ) -> Poll<Result<Vec<U>, E>> {
        for (index, member) in std::mem::take(&mut self.unstarted).into_iter().enumerate() {
            self.members.start(
                index,
                member,
                tracing::debug_span!(target: TARGET, "member", index),
            );
        }
        self.members.begin_pass(cx);
        while let Some((index, output)) = self.members.next_finished(cx) {
            self.outputs[index] = Some(check(output)?);
        }
        if !self.members.is_empty() {
            return Poll::Pending;
        }
        let outputs = std::mem::take(&mut self.outputs).into_iter();
        Poll::Ready(Ok(outputs
            .map(|output| output.expect("every member has finished"))
            .collect()))
    }
}

impl<T> Default for QueryGroup<'_, T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a, F: Future + Send + 'a> Extend<F> for QueryGroup<'a, F::Output> {
    fn extend<I: IntoIterator<Item = F>>(&mut self, members: I) {
        self.members
            .get_mut()
            .extend(members.into_iter().map(FutureExt::boxed));
    }
}

impl<'a, F: Future + Send + 'a> FromIterator<F> for QueryGroup<'a, F::Output> {
    fn from_iter<I: IntoIterator<Item = F>>(members: I) -> Self {
        let mut group = Self::new();
        group.extend(members);
        group
    }
}

impl<T> fmt::Debug for QueryGroup<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueryGroup")
            .field("name", &self.name)
            .field("members", &self.members.lock().len())
            .finish()
    }
}

//! Makes any future a group.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::{pin_project, pinned_drop};
use tracing::Span;

use super::driver::{self, Driver};
use super::{TARGET, scope};

/// Makes a future a group: the queries under it are held until nothing in it can run, and then
/// leave in one flush.
///
/// That covers whatever the future polls, such as `join!`, `try_join_all`, `buffer_unordered` or a
/// GraphQL executor, but not tasks that it spawns. Inside another group, it shares that group's
/// flushes. Dropping it drops the future, and affects no other caller.
///
/// ```no_run
/// # async fn name_of(id: i32) -> Result<String, ()> { Err(()) }
/// # async fn age_of(id: i32) -> Result<u8, ()> { Err(()) }
/// # async fn handler() -> Result<(), ()> {
/// use query_group::grouped;
///
/// let (name, age) = grouped(async { tokio::try_join!(name_of(1), age_of(7)) }).await?;
/// # Ok(()) }
/// ```
///
/// # Panics
///
/// If a query is made under it outside a Tokio runtime with timers enabled.
pub fn grouped<F: Future>(future: F) -> Grouped<F> {
    Grouped::named(None, future)
}

/// The future of [`grouped`].
#[pin_project(PinnedDrop)]
#[must_use = "a group does nothing until it is awaited"]
pub struct Grouped<F> {
    #[pin]
    future: Option<F>,
    driver: Option<Box<Driver>>,
    name: Option<Box<str>>,
    /// Made by the first poll, so that its parent is where the group runs.
    span: Option<Span>,
}

impl<F> Grouped<F> {
    pub(crate) fn named(name: Option<Box<str>>, future: F) -> Self {
        Self {
            future: Some(future),
            driver: None,
            name,
            span: None,
        }
    }

    /// The future goes before the driver, so that its held calls are not in the last flush.
    fn end(self: Pin<&mut Self>) {
        let mut this = self.project();
        let _entered = this.span.take().map(Span::entered);
        this.future.set(None);
        *this.driver = None;
    }
}

#[pinned_drop]
impl<F> PinnedDrop for Grouped<F> {
    fn drop(self: Pin<&mut Self>) {
        self.end();
    }
}

impl<F: Future> Future for Grouped<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.as_mut().project();
        let span = this.span.get_or_insert_with(
            || tracing::debug_span!(target: TARGET, "group", name = this.name.as_deref()),
        );
        let entered = span.enter();
        let mut future = this
            .future
            .as_pin_mut()
            .expect("`Grouped` polled after completion");
        let output = ready!(if scope::with(|scope| scope.in_group) {
            // It has a driver only if it was the outermost group when last polled.
            *this.driver = None;
            future.poll(cx)
        } else {
            driver::poll(this.driver, cx, |cx| future.as_mut().poll(cx))
        });
        drop(entered);
        self.end();
        Poll::Ready(output)
    }
}

impl<F> fmt::Debug for Grouped<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grouped")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

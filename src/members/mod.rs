//! A set of running futures that polls only those that were woken.
//!
//! `FuturesUnordered` polls on when Tokio's budget is spent. Every member that takes a lock then
//! fails to, and is polled again in the next turn, which is quadratic. This set stops instead.

mod bells;

use std::task::{Context, Poll};

use futures::future::BoxFuture;
use tokio::task::coop::has_budget_remaining;
use tracing::Span;

use self::bells::Bells;

/// Each member has a `Tag`, which comes back with its output.
pub(crate) struct Members<'a, T, Tag> {
    places: Vec<Option<Member<'a, T, Tag>>>,
    vacant: Vec<usize>,
    /// Taken at first use, on the thread that polls the set.
    bells: Option<Bells>,
    /// A pass polls one member whatever the budget, so that the set cannot be starved.
    polled_any: bool,
}

struct Member<'a, T, Tag> {
    future: BoxFuture<'a, T>,
    span: Span,
    tag: Tag,
}

impl<'a, T, Tag> Members<'a, T, Tag> {
    pub(crate) fn with_capacity(capacity: usize) -> Self {
        Self {
            places: Vec::with_capacity(capacity),
            vacant: Vec::with_capacity(capacity),
            bells: None,
            polled_any: false,
        }
    }

    /// Adds a member to the current pass, and gives its place.
    pub(crate) fn start(&mut self, tag: Tag, future: BoxFuture<'a, T>, span: Span) -> usize {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.places.push(None);
            self.places.len() - 1
        });
        self.places[index] = Some(Member { future, span, tag });
        self.bells.get_or_insert_with(Bells::reused).start(index);
        index
    }

    /// Drops the member at a place, if there is one.
    pub(crate) fn remove(&mut self, index: usize) -> Option<Tag> {
        let member = self.places[index].take()?;
        self.vacant.push(index);
        Some(member.tag)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.vacant.len() == self.places.len()
    }

    /// Begins a pass over the members woken so far. Later wakes go to `cx`.
    pub(crate) fn begin_pass(&mut self, cx: &Context<'_>) {
        self.polled_any = false;
        self.bells.get_or_insert_with(Bells::reused).begin_pass(cx);
    }

    /// Carries the pass on until a member finishes.
    pub(crate) fn next_finished(&mut self, cx: &Context<'_>) -> Option<(Tag, T)> {
        let bells = self.bells.as_mut()?;
        while let Some(&index) = bells.due.front() {
            if self.polled_any && !has_budget_remaining() {
                cx.waker().wake_by_ref();
                break;
            }
            bells.due.pop_front();
            let Some(Some(Member { future, span, .. })) = self.places.get_mut(index) else {
                continue;
            };
            self.polled_any = true;
            let mut own = Context::from_waker(bells.arm(index));
            if let Poll::Ready(output) = span.in_scope(|| future.as_mut().poll(&mut own)) {
                return self.remove(index).zip(Some(output));
            }
        }
        None
    }
}

impl<T, Tag> Drop for Members<'_, T, Tag> {
    /// Drops each unfinished member inside its span, so that a trace shows how long it lived.
    fn drop(&mut self) {
        for Member { future, span, .. } in self.places.drain(..).flatten() {
            span.in_scope(|| drop(future));
        }
        if let Some(bells) = self.bells.take() {
            bells.retire();
        }
    }
}

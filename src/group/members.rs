//! A set of running futures that polls only those that were woken.
//!
//! `FuturesUnordered` polls on when Tokio's budget is spent. Every member that takes a lock then
//! fails to, and is polled again in the next turn, which is quadratic. This set stops instead.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::AcqRel;
use std::task::{Context, Poll, Wake, Waker};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::coop::has_budget_remaining;
use tracing::Span;

/// Each member has a `Tag`, which comes back with its output.
pub(crate) struct Members<'a, T, Tag> {
    places: Vec<Place<'a, T, Tag>>,
    vacant: Vec<usize>,
    /// The places to poll in this pass.
    due: VecDeque<usize>,
    inbox: Arc<Mutex<Inbox>>,
    /// A pass polls one member whatever the budget, so that the set cannot be starved.
    polled_any: bool,
}

/// A place outlives its member. A late wake for that one costs the next a needless poll.
struct Place<'a, T, Tag> {
    member: Option<Member<'a, T, Tag>>,
    bell: Arc<Bell>,
    waker: Waker,
}

struct Member<'a, T, Tag> {
    future: BoxFuture<'a, T>,
    span: Span,
    tag: Tag,
}

struct Inbox {
    woken: Vec<usize>,
    /// Taken by the first wake of a pass.
    parent: Option<Waker>,
}

/// One place's waker.
struct Bell {
    index: usize,
    rung: AtomicBool,
    inbox: Arc<Mutex<Inbox>>,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.rung.swap(true, AcqRel) {
            return;
        }
        let mut inbox = self.inbox.lock();
        inbox.woken.push(self.index);
        let parent = inbox.parent.take();
        drop(inbox);
        if let Some(parent) = parent {
            parent.wake();
        }
    }
}

impl<'a, T, Tag> Members<'a, T, Tag> {
    pub(crate) fn with_capacity(capacity: usize) -> Self {
        let inbox = Inbox {
            woken: Vec::with_capacity(capacity),
            parent: None,
        };
        Self {
            places: Vec::with_capacity(capacity),
            vacant: Vec::with_capacity(capacity),
            due: VecDeque::with_capacity(capacity),
            inbox: Arc::new(Mutex::new(inbox)),
            polled_any: false,
        }
    }

    /// Adds a member to the current pass, and gives its place.
    pub(crate) fn start(&mut self, tag: Tag, future: BoxFuture<'a, T>, span: Span) -> usize {
        let index = self.vacant.pop().unwrap_or_else(|| {
            let index = self.places.len();
            let bell = Arc::new(Bell {
                index,
                rung: AtomicBool::new(true),
                inbox: Arc::clone(&self.inbox),
            });
            let waker = Waker::from(Arc::clone(&bell));
            self.places.push(Place {
                member: None,
                bell,
                waker,
            });
            index
        });
        self.places[index].member = Some(Member { future, span, tag });
        self.due.push_back(index);
        index
    }

    /// Drops the member at a place, if there is one.
    pub(crate) fn remove(&mut self, index: usize) -> Option<Tag> {
        let member = self.places[index].member.take()?;
        self.vacant.push(index);
        Some(member.tag)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.vacant.len() == self.places.len()
    }

    /// Begins a pass over the members woken so far. Later wakes go to `cx`.
    pub(crate) fn begin_pass(&mut self, cx: &Context<'_>) {
        self.polled_any = false;
        let mut inbox = self.inbox.lock();
        self.due.extend(inbox.woken.drain(..));
        let stale = inbox.parent.replace(cx.waker().clone());
        drop(inbox);
        drop(stale);
    }

    /// Carries the pass on until a member finishes.
    pub(crate) fn next_finished(&mut self, cx: &Context<'_>) -> Option<(Tag, T)> {
        while let Some(&index) = self.due.front() {
            if self.polled_any && !has_budget_remaining() {
                cx.waker().wake_by_ref();
                break;
            }
            self.due.pop_front();
            let Place {
                member: Some(member),
                bell,
                waker,
            } = &mut self.places[index]
            else {
                continue;
            };
            self.polled_any = true;
            bell.rung.swap(false, AcqRel);
            let polled = member
                .span
                .in_scope(|| member.future.as_mut().poll(&mut Context::from_waker(waker)));
            if let Poll::Ready(output) = polled {
                return self.remove(index).zip(Some(output));
            }
        }
        None
    }
}

impl<T, Tag> Drop for Members<'_, T, Tag> {
    /// Drops each unfinished member inside its span, so that a trace shows how long it lived.
    fn drop(&mut self) {
        for Member { future, span, .. } in self.places.drain(..).filter_map(|place| place.member) {
            span.in_scope(|| drop(future));
        }
    }
}

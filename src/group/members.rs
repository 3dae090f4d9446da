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

pub(crate) struct Members<'a, T> {
    /// In the order started; `None` once finished.
    members: Vec<Option<Member<'a, T>>>,
    running: usize,
    /// Who is to be polled in this pass.
    due: VecDeque<usize>,
    inbox: Arc<Mutex<Inbox>>,
    /// A pass polls one member whatever the budget, so that the set cannot be starved.
    polled_any: bool,
}

struct Member<'a, T> {
    future: BoxFuture<'a, T>,
    span: Span,
    bell: Arc<Bell>,
    waker: Waker,
}

struct Inbox {
    woken: Vec<usize>,
    /// Taken by the first wake of a pass.
    parent: Option<Waker>,
}

/// One member's waker.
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

impl<'a, T> Members<'a, T> {
    pub(crate) fn with_capacity(capacity: usize) -> Self {
        let inbox = Inbox {
            woken: Vec::with_capacity(capacity),
            parent: None,
        };
        Self {
            members: Vec::with_capacity(capacity),
            running: 0,
            due: VecDeque::with_capacity(capacity),
            inbox: Arc::new(Mutex::new(inbox)),
            polled_any: false,
        }
    }

    /// Adds a member to the current pass. Members are numbered from 0, in the order started.
    pub(crate) fn start(&mut self, future: BoxFuture<'a, T>, span: Span) {
        let index = self.members.len();
        let bell = Arc::new(Bell {
            index,
            rung: AtomicBool::new(true),
            inbox: Arc::clone(&self.inbox),
        });
        let waker = Waker::from(Arc::clone(&bell));
        self.members.push(Some(Member {
            future,
            span,
            bell,
            waker,
        }));
        self.running += 1;
        self.due.push_back(index);
    }

    /// Drops a member, unless it has finished.
    pub(crate) fn cancel(&mut self, index: usize) {
        self.running -= usize::from(self.members[index].take().is_some());
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.running == 0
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

    /// Carries the pass on until a member finishes, and gives its number and output.
    pub(crate) fn next_finished(&mut self, cx: &Context<'_>) -> Option<(usize, T)> {
        while let Some(&index) = self.due.front() {
            if self.polled_any && !has_budget_remaining() {
                cx.waker().wake_by_ref();
                break;
            }
            self.due.pop_front();
            let Some(member) = &mut self.members[index] else {
                continue;
            };
            self.polled_any = true;
            member.bell.rung.swap(false, AcqRel);
            let polled = member.span.in_scope(|| {
                member
                    .future
                    .as_mut()
                    .poll(&mut Context::from_waker(&member.waker))
            });
            if let Poll::Ready(output) = polled {
                self.cancel(index);
                return Some((index, output));
            }
        }
        None
    }
}

impl<T> Drop for Members<'_, T> {
    /// Drops each unfinished member inside its span, so that a trace shows how long it lived.
    fn drop(&mut self) {
        for Member { future, span, .. } in self.members.drain(..).flatten() {
            span.in_scope(|| drop(future));
        }
    }
}

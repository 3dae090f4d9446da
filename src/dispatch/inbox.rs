//! The way in to the dispatcher.

use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use super::awaited::WriteId;
use super::call::{Answer, Call, Claims};
use super::ledger::Waiter;
use super::{Ask, Query};
use crate::plan::NodeId;
use crate::{Error, Reply};

#[derive(Debug)]
pub(super) enum Event {
    Flush(Vec<(Query, Reply<Answer>)>),
    Fired(Box<Ask>),
    /// A write that was dropped before its flush.
    Dropped(Box<Ask>),
    /// A write was dropped before its answer. If it was flushed, later calls must be kept behind it.
    Abandoned(WriteId),
    Wait(Waiter),
    /// `close` has run out of time.
    GiveUp,
    /// The last client is gone.
    Orphaned,
    /// These awaited writes have ended.
    Released(Vec<(WriteId, Claims)>),
    /// A shared request failed these, and each is to be sent alone.
    Split(Vec<Call>),
    /// These unattended writes have been sent.
    Sent(Vec<Call>, Result<Option<NodeId>, Failure>),
}

#[derive(Debug)]
pub(super) struct Failure {
    pub(super) error: Error,
    pub(super) is_passing: bool,
    /// Whether sending it again can do no harm.
    pub(super) may_repeat: bool,
}

/// A queue that spares the dispatcher the end of a request unless something waits for one.
/// Waking it beside the caller would wake a second thread for every lone query.
#[derive(Debug, Default)]
pub(super) struct Inbox(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    events: Vec<Event>,
    waker: Option<Waker>,
    has_work: bool,
    has_ended_request: bool,
    awaits_requests: bool,
    refuses_fires: bool,
    is_unread: bool,
}

impl Inbox {
    /// Hands the event back if nobody will handle it.
    pub(super) fn send(&self, event: Event) -> Option<Event> {
        let mut state = self.0.lock();
        if state.is_unread || (state.refuses_fires && matches!(event, Event::Fired(_))) {
            return Some(event);
        }

        state.events.push(event);
        state.has_work = true;
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
        None
    }

    /// Tells of the end of a request, whose slot is free again.
    pub(super) fn request_ended(&self, writes: Vec<(WriteId, Claims)>) {
        let mut state = self.0.lock();
        if !writes.is_empty() && !state.is_unread {
            state.events.push(Event::Released(writes));
        }
        state.has_ended_request = true;
        let waker = if state.awaits_requests {
            state.waker.take()
        } else {
            None
        };
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }

    pub(super) fn poll_ready(&self, cx: &Context<'_>, awaits_requests: bool) -> Poll<()> {
        let mut state = self.0.lock();
        if state.has_work || (awaits_requests && state.has_ended_request) {
            return Poll::Ready(());
        }
        state.awaits_requests = awaits_requests;
        state.waker = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Takes the events, and leaves `empty` for the next ones.
    pub(super) fn take(&self, empty: Vec<Event>) -> Vec<Event> {
        let mut state = self.0.lock();
        (state.has_work, state.has_ended_request) = (false, false);
        std::mem::replace(&mut state.events, empty)
    }

    pub(super) fn refuse_fires(&self) {
        self.0.lock().refuses_fires = true;
    }

    /// Refuses everything from now on, and drops what was not read.
    pub(super) fn close(&self) {
        self.0.lock().is_unread = true;
        drop(self.take(Vec::new()));
    }
}

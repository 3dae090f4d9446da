//! The task that owns every call between its flush and its request.

use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::coop::consume_budget;
use tokio::task::yield_now;
use tokio::time::sleep;

use super::awaited::WriteId;
use super::backlog::Backlog;
use super::call::{Call, Caller, Claims};
use super::convoy::Convoy;
use super::inbox::{Event, Failure};
use super::intake::Intake;
use super::ledger::Ledger;
use super::planner::Planner;
use super::ring::Ring;
use super::waiting::Waiting;
use super::{Ask, Shared, now};
use crate::Error;
use crate::group::TARGET;
use crate::plan::{NodeId, Role};

/// Looking for expired calls walks all that wait, so it is done no more often than this.
const SWEEP_GAP: Duration = Duration::from_millis(10);
/// The room for events that outlasts a round.
const SPARE_EVENTS: usize = 1024;

#[derive(Debug)]
pub(super) struct Dispatcher {
    shared: Arc<Shared>,
    ring: Ring,
    intake: Intake,
    waiting: Waiting,
    backlog: Backlog,
    ledger: Ledger,
    /// Empty, for the inbox to fill next.
    spare_events: Vec<Event>,
    /// No call here expires before this.
    next_expiry: Option<Instant>,
    has_given_up: bool,
    is_orphaned: bool,
}

impl Dispatcher {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            ring: Ring::new(&shared.catalog.session, shared.across_partitions),
            intake: Intake::default(),
            waiting: Waiting::default(),
            backlog: Backlog::default(),
            ledger: Ledger::new(Arc::clone(&shared)),
            spare_events: Vec::new(),
            next_expiry: None,
            has_given_up: false,
            is_orphaned: false,
            shared,
        }
    }

    pub(super) async fn run(mut self) {
        let mut timer = pin!(sleep(Duration::ZERO));
        while !(self.is_orphaned && self.holds_nothing() && self.ledger.is_empty()) {
            let alarm = self
                .next_expiry
                .into_iter()
                .chain(self.waiting.next_retry())
                .min()
                .map(Into::into);
            if let Some(alarm) = alarm.filter(|&alarm| alarm != timer.deadline()) {
                timer.as_mut().reset(alarm);
            }
            poll_fn(
                |cx| match self.shared.inbox.poll_ready(cx, !self.holds_nothing()) {
                    pending if pending.is_pending() && alarm.is_some() => timer.as_mut().poll(cx),
                    polled => polled,
                },
            )
            .await;
            // Under load, the tasks that can run now add their queries to this round.
            match self.shared.counters.in_flight.get() {
                0 => consume_budget().await,
                _ => yield_now().await,
            }
            self.round();
        }
    }

    fn holds_nothing(&self) -> bool {
        self.backlog.is_empty() && self.waiting.is_empty()
    }

    fn round(&mut self) {
        let mut events = self.shared.inbox.take(mem::take(&mut self.spare_events));
        let now = now();
        self.ring
            .update(self.shared.catalog.session.get_cluster_state());
        events.drain(..).for_each(|event| self.handle(event, now));
        events.shrink_to(SPARE_EVENTS);
        self.spare_events = events;
        self.intake.end_round();
        if self.next_expiry.is_some_and(|expiry| expiry <= now) {
            self.sweep(now);
        }
        let planner = Planner {
            now,
            limits: self.shared.limits.lock().on(self.ring.cluster),
            is_idle: self.shared.counters.in_flight.get() == 0,
        };
        while self.send_what_can_go(&planner) {}
        self.ledger.free_buffer();
        // `close` gives up only the writes that it found.
        self.has_given_up &= !self.ledger.is_empty();
        if self.holds_nothing() {
            self.next_expiry = None;
        }
    }

    /// True if a call left unsent, which may have cleared the way for others.
    fn send_what_can_go(&mut self, planner: &Planner) -> bool {
        for call in self.waiting.advance(planner.now, &planner.limits) {
            // A sweep does not see the calls that are on their way out of waiting.
            note_deadline(&mut self.next_expiry, &call);
            self.queue(call);
        }
        let mut moot = Vec::new();
        let mut convoy = Convoy::new(&self.shared, planner.now);
        self.backlog.serve(planner, |mut request, slot| {
            moot.extend(
                request
                    .calls
                    .extract_if(.., |call| call.is_moot(planner.now)),
            );
            if !request.calls.is_empty() {
                convoy.add(request, slot);
            }
        });
        convoy.depart();
        let is_any = !moot.is_empty();
        self.expire(moot);
        is_any
    }

    fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Flush(queries) => {
                for (rank, (query, reply)) in queries.into_iter().enumerate() {
                    self.admit(query.into_ask(), Caller::Waiting(reply), rank);
                }
            }
            Event::Fired(ask) => {
                let epoch = self.ledger.open();
                self.admit(ask, Caller::Fired(epoch), 0);
            }
            Event::Dropped(ask) => {
                let epoch = self.ledger.open();
                self.admit(ask, Caller::Gone(epoch), 0);
            }
            Event::Abandoned(write) => self.waiting.fence(write, now, || self.ledger.open()),
            Event::Wait(waiter) => self.ledger.wait(waiter),
            Event::GiveUp => self.give_up(),
            Event::Orphaned => self.is_orphaned = true,
            Event::Released(writes) => writes
                .into_iter()
                .for_each(|(write, claims)| self.end(write, claims)),
            Event::Split(calls) => self.send_again(calls),
            Event::Sent(calls, Ok(coordinator)) => calls
                .into_iter()
                .for_each(|call| self.stored(call, coordinator)),
            Event::Sent(calls, Err(failure)) => self.retry_or_fail(calls, &failure, now),
        }
    }

    fn admit(&mut self, ask: Box<Ask>, caller: Caller, rank: usize) {
        let call = self
            .intake
            .call(ask, caller, rank, &self.shared.catalog.session, &self.ring);
        note_deadline(&mut self.next_expiry, &call);
        if let Some(call) = self.waiting.admit(call, &self.shared.catalog.session) {
            self.queue(call);
        }
    }

    fn queue(&mut self, call: Call) {
        self.backlog.push(self.ring.place(&call.ask), call);
    }

    fn send_again(&mut self, calls: Vec<Call>) {
        calls
            .iter()
            .for_each(|call| note_deadline(&mut self.next_expiry, call));
        let (unattended, awaited): (Vec<_>, _) = calls
            .into_iter()
            .partition(|call| call.role == Role::UnattendedWrite);
        awaited.into_iter().for_each(|call| self.queue(call));
        // Last first, as each goes to the front of its lane.
        for call in unattended.into_iter().rev() {
            match self.has_given_up {
                true => self.fail(call, &Error::closed()),
                false => self.waiting.put_back(call),
            }
        }
    }

    fn retry_or_fail(&mut self, calls: Vec<Call>, failure: &Failure, now: Instant) {
        let (mut again, mut overdue) = (Vec::new(), Vec::new());
        for mut call in calls {
            let has_time =
                failure.is_passing && self.waiting.set_back(&mut call, now, &mut overdue);
            if has_time && failure.may_repeat && matches!(call.caller, Caller::Fired(_)) {
                call.maybe_applied |= failure.error.outcome() == crate::Outcome::Unknown;
                again.push(call);
            } else {
                self.fail(call, &failure.error);
            }
        }
        self.shared.counters.fired_retried.add(again.len());
        self.send_again(again);
        if !overdue.is_empty() {
            let error = failure.error.for_unsent();
            overdue.into_iter().for_each(|call| self.fail(call, &error));
        }
    }

    fn stored(&mut self, mut call: Call, coordinator: Option<NodeId>) {
        self.waiting.finish(call.claims.drain(..), coordinator);
        self.ledger.conclude(call, None);
    }

    fn end(&mut self, write: WriteId, claims: Claims) {
        if let Some(epoch) = self.waiting.end(write, claims) {
            self.ledger.close(epoch);
        }
    }

    fn fail(&mut self, mut call: Call, error: &Error) {
        self.end(call.ask.id, mem::take(&mut call.claims));
        self.ledger.conclude(call, Some(error));
    }

    fn expire(&mut self, calls: Vec<Call>) {
        for call in calls {
            let error = call.expired();
            self.fail(call, &error);
        }
    }

    fn sweep(&mut self, now: Instant) {
        let mut next_expiry = None;
        let expired = self.remove(|call| {
            let is_moot = call.is_moot(now);
            if !is_moot {
                note_deadline(&mut next_expiry, call);
            }
            is_moot
        });
        self.expire(expired);
        self.next_expiry = next_expiry.map(|expiry| expiry.max(now + SWEEP_GAP));
    }

    fn give_up(&mut self) {
        self.has_given_up = true;
        self.shared.give_up.send_replace(());
        let error = Error::closed();
        let dropped = self.waiting.give_up_dropped();
        if !dropped.is_empty() {
            tracing::warn!(target: TARGET, writes = dropped.len(), "`close` ran out of time before dropped writes had ended");
        }
        dropped
            .into_iter()
            .for_each(|epoch| self.ledger.close(epoch));
        for call in self.remove(|call| call.role == Role::UnattendedWrite) {
            self.fail(call, &error);
        }
    }

    /// Takes out the unsent calls that `is_unwanted` picks, oldest stage first.
    fn remove(&mut self, mut is_unwanted: impl FnMut(&Call) -> bool) -> Vec<Call> {
        let mut removed = self.backlog.remove(&mut is_unwanted);
        removed.extend(self.waiting.remove(is_unwanted));
        removed
    }
}

fn note_deadline(earliest: &mut Option<Instant>, call: &Call) {
    *earliest = earliest.iter().copied().chain(call.deadline).min();
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.shared.stop();
    }
}

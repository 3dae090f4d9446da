//! One request: it sends, and tells callers and the dispatcher how that went.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use scylla::errors::DbError;
use smallvec::SmallVec;
use tokio::sync::watch;
use tracing::Instrument;

use super::call::{Answer, Call};
use super::inbox::{Event, Failure};
use super::load::Slot;
use super::route::Route;
use super::send::Sender;
use super::{Prepared, Shared, failure, now, spans};
use crate::cql::Partition;
use crate::plan::{BatchSize, Role};
use crate::{Error, Outcome, Reply, Rows};

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    /// One call, or identical reads.
    AsWritten,
    /// Reads, through this form of their statement.
    Fused(usize),
    Batch(BatchSize),
}

#[derive(Debug)]
pub(super) struct Request {
    pub(super) kind: Kind,
    pub(super) calls: Vec<Call>,
    pub(super) is_contended: bool,
}

/// What became of a request's calls.
#[derive(Debug)]
pub(super) enum Verdict {
    All(Answer),
    /// Each call's rows, or `None` for one that must be read again alone.
    Each(Vec<Option<Rows>>),
    /// Nothing was applied, and each call is to be sent alone.
    Split,
    /// As `Each`, for calls that were sent alone while they waited.
    Late(Vec<Option<Rows>>),
}

impl Request {
    pub(super) fn new(kind: Kind, calls: Vec<Call>) -> Self {
        Self {
            kind,
            calls,
            is_contended: false,
        }
    }

    fn sender<'a>(&self, slot: Slot, shared: &'a Shared, now: Instant) -> Sender<'a> {
        let first = &self.calls[0];
        let is_one_statement_mutation =
            (first.ask.prepared().map(|statement| &statement.known.shape)).is_some_and(|shape| {
                !shape.is_conditional && !matches!(shape.partition, Partition::Unknown)
            });
        let route = Route {
            settings: Arc::clone(&first.settings),
            token: first.ask.token,
            slot,
            coordinator: first
                .claims
                .first()
                .and_then(|claim| claim.coordinator)
                .into(),
            is_contended: self.is_contended,
            is_one_mutation: is_one_statement_mutation && !self.is_spread(),
            maybe_applied: false.into(),
        };
        let latest = self.calls.iter().filter_map(|call| call.deadline).max();
        let deadline = latest.or_else(|| now.checked_add(first.settings.timeout?));
        Sender {
            shared,
            route: Arc::new(route),
            deadline,
        }
    }

    fn is_spread(&self) -> bool {
        matches!(self.kind, Kind::Batch(size) if size.partitions > 1)
    }

    pub(super) async fn run(
        mut self,
        slot: Slot,
        shared: &Shared,
        now: Instant,
        give_up: &watch::Receiver<()>,
    ) {
        let sender = self.sender(slot, shared, now);
        let mut give_up = (self.calls[0].role == Role::UnattendedWrite).then(|| give_up.clone());
        let span = spans::request(&self);
        let verdict = {
            // Pinned before it is wrapped, as each wrapper would copy it.
            let sending = pin!(self.send(&sender));
            let sending = AssertUnwindSafe(sending.instrument(span.clone())).catch_unwind();
            tokio::select! {
                biased;
                // Only a policy or a listener of the user's can panic here.
                verdict = sending => verdict.unwrap_or_else(|_| Verdict::All(Err(Error::stopped()))),
                Some(_) = async { give_up.as_mut()?.changed().await.ok() } => Verdict::All(Err(Error::closed().unknown_if(true))),
            }
        };
        if let Verdict::All(Err(error)) = &verdict {
            spans::record_failure(&span, error);
        }
        drop(span);

        let coordinator = *sender.route.coordinator.lock();
        sender.vacate();
        drop(sender);
        match verdict {
            Verdict::All(answer) if self.calls[0].role == Role::UnattendedWrite => {
                let result = answer
                    .map(|_| coordinator)
                    .map_err(|error| self.failure(error));
                shared.inbox.send(Event::Sent(self.calls, result));
            }
            Verdict::All(answer) => {
                let answers = std::iter::repeat_n(Some(answer), self.calls.len());
                conclude(self.calls, answers, shared);
            }
            Verdict::Each(rows) => conclude(
                self.calls,
                rows.into_iter().map(|rows| rows.map(Ok)),
                shared,
            ),
            Verdict::Split => conclude(self.calls, std::iter::repeat(None), shared),
            Verdict::Late(rows) => {
                let answered = self
                    .calls
                    .into_iter()
                    .zip(rows)
                    .filter(|(_, rows)| rows.is_some());
                let (calls, rows): (_, Vec<_>) = answered.unzip();
                conclude(calls, rows.into_iter().map(|rows| rows.map(Ok)), shared);
            }
        }
    }

    async fn send(&mut self, sender: &Sender<'_>) -> Verdict {
        let is_resting = |statement: &Arc<Prepared>| statement.known.is_resting(now());
        match self.kind {
            // It was planned before another failed, and has waited for room since.
            Kind::Fused(_) if self.calls[0].ask.prepared().is_some_and(is_resting) => {
                Verdict::Split
            }
            Kind::Fused(form) if self.calls.len() > 1 => sender.fused(&mut self.calls, form).await,
            Kind::Batch(size) if self.calls.len() > 1 => sender.batch(&self.calls, size).await,
            _ => {
                sender
                    .shared
                    .counters
                    .reads_merged
                    .add(self.calls.len() - 1);
                Verdict::All(sender.as_written(&self.calls).await)
            }
        }
    }

    fn failure(&self, error: Error) -> Failure {
        // Only writes that are safe to repeat share a batch across partitions, for just this case.
        let is_unavailable = matches!(
            error.driver().and_then(failure::from_server),
            Some((DbError::Unavailable { .. }, _))
        );
        Failure {
            is_passing: error.driver().is_some_and(failure::is_passing),
            may_repeat: error.outcome() == Outcome::NotApplied
                || self.calls[0].settings.is_idempotent
                || (is_unavailable && self.is_spread()),
            error,
        }
    }
}

/// Answers the calls that have an answer, and returns the others to the dispatcher.
fn conclude(calls: Vec<Call>, answers: impl Iterator<Item = Option<Answer>>, shared: &Shared) {
    let mut replies = SmallVec::<[_; 1]>::with_capacity(calls.len());
    let is_write = calls.first().is_some_and(|call| call.role != Role::Read);
    let mut writes = Vec::with_capacity(if is_write { calls.len() } else { 0 });
    let mut again = Vec::new();
    for (call, answer) in calls.into_iter().zip(answers) {
        let Some(answer) = answer else {
            again.push(Call {
                may_share: false,
                ..call
            });
            continue;
        };
        if is_write {
            writes.push((call.ask.id, call.claims));
        }
        if let Some(reply) = call.caller.into_reply(&answer) {
            replies.push((reply, answer));
        }
    }
    // The dispatcher hears first, so that the callers' next writes find their lanes free.
    shared.inbox.request_ended(writes);
    if !again.is_empty() {
        shared.send_singly(again);
    }
    Reply::send_all(replies);
}

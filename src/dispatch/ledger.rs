//! Accounts for every unattended write until it is stored or reported.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use tokio::sync::oneshot;

use super::call::{Call, Caller};
use super::{Ask, Prepared, Shared, Work, spans};
use crate::group::TARGET;
use crate::plan::{Claim, Epoch, Epochs, Losses};
use crate::{BoundValues, Error, FailedWrite, Outcome};

/// The bytes of the fire buffer that a write with this text and these values takes.
pub(crate) fn buffer_charge(text: &str, values: &BoundValues) -> usize {
    // Twice, for its share of its lane and of the queues that it passes through. A statement
    // with settings of its own is copied for each write, and one with literals may be its alone.
    2 * (size_of::<Call>() + size_of::<Claim>())
        + size_of::<Ask>()
        + size_of::<Prepared>()
        + text.len()
        + values.as_bytes().len()
}

pub(crate) struct FailureHandler(pub(crate) Box<dyn Fn(FailedWrite) + Send + Sync>);

impl fmt::Debug for FailureHandler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FailureHandler")
    }
}

/// The fired writes that were given up, of all those before some wait.
#[derive(Debug)]
pub(super) struct Account {
    pub(super) lost: Losses,
    last_error: Option<Error>,
}

impl Account {
    /// An error for the losses beyond those already `reported`, if there are any.
    pub(super) fn beyond(self, reported: Losses) -> Result<(), Error> {
        let Some(last) = self.last_error.filter(|_| self.lost > reported) else {
            return Ok(());
        };
        let outcome = if self.lost.unknown > reported.unknown {
            Outcome::Unknown
        } else {
            Outcome::NotApplied
        };
        Err(Error::not_stored(
            self.lost.all - reported.all,
            last,
            outcome,
        ))
    }
}

pub(super) type Waiter = oneshot::Sender<Account>;

#[derive(Debug)]
pub(super) struct Ledger {
    shared: Arc<Shared>,
    epochs: Epochs<Waiter>,
    last_error: Option<Error>,
    freed_bytes: usize,
}

impl Ledger {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            epochs: Epochs::default(),
            last_error: None,
            freed_bytes: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.epochs.is_empty()
    }

    pub(super) fn open(&mut self) -> Epoch {
        self.epochs.enter()
    }

    /// Ends a write whose fate `wait_fired` does not report.
    pub(super) fn close(&mut self, epoch: Epoch) {
        self.end(epoch, None);
    }

    fn end(&mut self, epoch: Epoch, loss: Option<Outcome>) {
        let lost = Losses {
            all: loss.is_some().into(),
            unknown: (loss == Some(Outcome::Unknown)).into(),
        };
        self.epochs.leave(epoch, lost, |waiter, lost| {
            self.shared
                .buffer
                .add_permits(std::mem::take(&mut self.freed_bytes));
            let last_error = self.last_error.clone();
            let _ = waiter.send(Account { lost, last_error });
        });
    }

    pub(super) fn wait(&mut self, waiter: Waiter) {
        // An epoch of its own, which ends as soon as those before it have.
        let epoch = self.epochs.enter();
        let sealed = self.epochs.seal();
        self.epochs.hold(sealed, waiter);
        self.end(epoch, None);
    }

    /// Gives the bytes of the writes that have ended back to the buffer, in one step.
    pub(super) fn free_buffer(&mut self) {
        self.shared
            .buffer
            .add_permits(std::mem::take(&mut self.freed_bytes));
    }

    /// Ends a call that was stored with nobody waiting, or that failed.
    pub(super) fn conclude(&mut self, mut call: Call, failure: Option<&Error>) {
        let failure = failure.map(|error| error.clone().unknown_if(call.maybe_applied));
        // The other request of a race may have succeeded.
        let span = call
            .ask
            .span
            .take()
            .filter(|_| !matches!(call.caller, Caller::Racing(_)));
        if let Some((span, error)) = span.zip(failure.as_ref()) {
            spans::record_failure(&span, error);
        }
        match call.caller {
            caller @ (Caller::Waiting(_) | Caller::Racing(_)) => {
                let answer = Err(failure.expect("its request answers a waiting caller"));
                if let Some(reply) = caller.into_reply(&answer) {
                    reply.send(answer);
                }
            }
            Caller::Gone(epoch) => {
                if let Some(error) = failure {
                    tracing::warn!(target: TARGET, cause = %error.without_values(), "a dropped write failed");
                }
                self.end(epoch, None);
            }
            Caller::Fired(epoch) => {
                let loss = failure.as_ref().map(Error::outcome);
                self.freed_bytes += buffer_charge(call.ask.work.text(), &call.ask.values);
                self.shared.counters.fired_pending.lower(1);
                match failure {
                    None => self.shared.counters.fired_stored.add(1),
                    Some(error) => self.report(call.ask.work, call.ask.values, error),
                }
                self.end(epoch, loss);
            }
        }
    }

    fn report(&mut self, work: Work, values: BoundValues, error: Error) {
        let Work::Prepared(statement) = work else {
            unreachable!("only prepared statements are fired")
        };
        self.shared.counters.fired_failed.add(1);
        self.last_error = Some(error.clone());
        // The handler may want the room to fire it again.
        self.free_buffer();
        let write = FailedWrite::new(statement.driver.clone(), values, error);
        if catch_unwind(AssertUnwindSafe(|| self.shared.on_failure.0(write))).is_err() {
            tracing::error!(target: TARGET, "the handler for failed writes panicked");
        }
    }
}

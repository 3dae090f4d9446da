//! Accounts for every unattended write until it is stored or reported.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use tokio::sync::oneshot;

use super::call::{Call, Caller};
use super::{Shared, Work};
use crate::group::TARGET;
use crate::plan::{Epoch, Epochs};
use crate::{BoundValues, Error, FailedWrite, Outcome};

/// The bytes of the fire buffer that a write with these values takes.
pub(crate) fn buffer_charge(values: &BoundValues) -> usize {
    // Twice, for its share of its lane and of the queues that it passes through.
    2 * size_of::<Call>() + values.as_bytes().len()
}

pub(crate) struct FailureHandler(pub(crate) Box<dyn Fn(FailedWrite) + Send + Sync>);

impl fmt::Debug for FailureHandler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FailureHandler")
    }
}

#[derive(Debug)]
struct Waiter {
    outcome: oneshot::Sender<Result<(), Error>>,
    /// The losses that had been reported when it came.
    reported: u64,
}

#[derive(Debug)]
pub(super) struct Ledger {
    shared: Arc<Shared>,
    epochs: Epochs<Waiter>,
    reports: Reports,
    freed_bytes: usize,
}

/// Each loss goes to the waiters that were there for it, or else to the next one.
#[derive(Debug, Default)]
struct Reports {
    reported: u64,
    failures: u64,
    /// How many failures there had been after the last one with an unknown outcome.
    last_unknown: u64,
    last_error: Option<Error>,
}

impl Reports {
    fn answer(&mut self, waiter: Waiter, lost: u64) {
        let outcome = match self.last_error.as_ref().filter(|_| lost > waiter.reported) {
            Some(last) => {
                let outcome = if self.last_unknown > waiter.reported {
                    Outcome::Unknown
                } else {
                    Outcome::NotApplied
                };
                Err(Error::not_stored(
                    lost - waiter.reported,
                    last.clone(),
                    outcome,
                ))
            }
            None => Ok(()),
        };
        if waiter.outcome.send(outcome).is_ok() {
            self.reported = self.reported.max(lost);
        }
    }
}

impl Ledger {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            epochs: Epochs::default(),
            reports: Reports::default(),
            freed_bytes: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.epochs.is_empty()
    }

    pub(super) fn open(&mut self) -> Epoch {
        self.epochs.enter()
    }

    pub(super) fn close(&mut self, epoch: Epoch, is_lost: bool) {
        let (shared, freed_bytes, reports) =
            (&self.shared, &mut self.freed_bytes, &mut self.reports);
        self.epochs.leave(epoch, is_lost, |waiter, lost| {
            shared.buffer.add_permits(std::mem::take(freed_bytes));
            reports.answer(waiter, lost);
        });
    }

    pub(super) fn wait(&mut self, outcome: oneshot::Sender<Result<(), Error>>) {
        let epoch = self.epochs.seal();
        if let Some(waiter) = self.epochs.hold(
            epoch,
            Waiter {
                outcome,
                reported: self.reports.reported,
            },
        ) {
            self.free_buffer();
            self.reports.answer(waiter, self.epochs.lost());
        }
    }

    /// Gives the bytes of the writes that have ended back to the buffer, in one step.
    pub(super) fn free_buffer(&mut self) {
        self.shared
            .buffer
            .add_permits(std::mem::take(&mut self.freed_bytes));
    }

    /// Ends a call that was stored with nobody waiting, or that failed.
    pub(super) fn conclude(&mut self, call: Call, failure: Option<&Error>) {
        let failure = failure.map(|error| error.clone().unknown_if(call.maybe_applied));
        match call.caller {
            Caller::Waiting(reply) => {
                reply.send(Err(failure.expect("its request answers a waiting caller")))
            }
            Caller::Gone(epoch) => {
                if let Some(error) = failure {
                    tracing::warn!(target: TARGET, cause = %error.without_values(), "a dropped write failed");
                }
                self.close(epoch, false);
            }
            Caller::Fired(epoch) => {
                let is_lost = failure.is_some();
                self.freed_bytes += buffer_charge(&call.ask.values);
                self.shared.counters.fired_pending.lower(1);
                match failure {
                    None => self.shared.counters.fired_stored.add(1),
                    Some(error) => self.report(call.ask.work, call.ask.values, error),
                }
                self.close(epoch, is_lost);
            }
        }
    }

    fn report(&mut self, work: Work, values: BoundValues, error: Error) {
        let Work::Prepared(statement) = work else {
            unreachable!("only prepared statements are fired")
        };
        self.shared.counters.fired_failed.add(1);
        self.reports.failures += 1;
        if error.outcome() == Outcome::Unknown {
            self.reports.last_unknown = self.reports.failures;
        }
        self.reports.last_error = Some(error.clone());
        // The handler may want the room to fire it again.
        self.free_buffer();
        let write = FailedWrite::new(statement.driver.clone(), values, error);
        if catch_unwind(AssertUnwindSafe(|| self.shared.on_failure.0(write))).is_err() {
            tracing::error!(target: TARGET, "the handler for failed writes panicked");
        }
    }
}

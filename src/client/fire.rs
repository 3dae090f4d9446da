//! Writes that nobody waits for.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use scylla::serialize::row::SerializeRow;
use scylla::statement::prepared::PreparedStatement;
use tokio::sync::TryAcquireError;
use tokio::time::timeout;

use super::rebind::Rebind;
use super::{BoundValues, Client, Error, IntoStatement, Outcome};
use crate::dispatch::{Ask, Prepared, Work, buffer_charge, now, spans};
use crate::group::TARGET;

impl Client {
    /// Queues a write and returns, in a group or outside one.
    ///
    /// It waits only for text to be prepared, once, and for room in the fire buffer. Bad CQL, wrong
    /// values, a read or a conditional write is refused here. Writes to one partition are stored in
    /// the order fired, and later calls on that partition go after them.
    ///
    /// Each accepted write is stored, or handed to the handler of
    /// [`on_fire_failure`](crate::ClientBuilder::on_fire_failure). Until then it lives in memory:
    /// a process that is killed loses its buffer.
    ///
    /// # Dropping
    ///
    /// If it is dropped before it returns, the write is not queued.
    pub async fn fire(
        &self,
        statement: impl IntoStatement,
        values: impl SerializeRow,
    ) -> Result<(), Error> {
        let source = statement.source();
        let mut rebind = Rebind::once(self.catalog());
        let (ask, bytes) = loop {
            let statement = match self.cached(source) {
                Some(statement) => statement,
                None => Box::pin(self.prepare_fully(source)).await?,
            };
            match self.fireable(&statement, &values) {
                Err(error) if error.driver().is_some() && rebind.is_due([&statement]) => {}
                write => break write?,
            }
        };
        self.shared()
            .buffer
            .acquire_many(bytes)
            .await
            .map_err(|_| Error::closed())?
            .forget();
        self.link().fire(ask)
    }

    /// [`Self::fire`] without waiting, for `Drop` and other synchronous code, on any thread.
    ///
    /// It fails with [`ErrorKind::BufferFull`](crate::ErrorKind::BufferFull) where `fire` would wait.
    pub fn try_fire(
        &self,
        statement: &PreparedStatement,
        values: impl SerializeRow,
    ) -> Result<(), Error> {
        let (ask, bytes) = self.fireable(&self.catalog().adopt(statement), &values)?;
        match self.shared().buffer.try_acquire_many(bytes) {
            Ok(room) => room.forget(),
            Err(TryAcquireError::NoPermits) => return Err(Error::buffer_full()),
            Err(TryAcquireError::Closed) => return Err(Error::closed()),
        }
        self.link().fire(ask)
    }

    /// Waits until every write fired so far, through any clone, is stored or given up.
    ///
    /// It fails if one was given up that no earlier `wait_fired` has reported.
    ///
    /// # Dropping
    ///
    /// The writes go on, and their failures are left for the next call.
    pub async fn wait_fired(&self) -> Result<(), Error> {
        self.link().wait().await
    }

    /// Refuses further fired writes, and waits as [`Self::wait_fired`] does for up to `timeout`.
    ///
    /// Those not stored by then go to the failure handler before it returns. Awaited queries
    /// still work afterwards.
    ///
    /// # Dropping
    ///
    /// The client stays closed, and drains with no time limit.
    pub async fn close(&self, timeout: Duration) -> Result<(), Error> {
        self.link().refuse_fires();
        let mut drained = pin!(self.link().wait());
        if let Ok(outcome) = self::timeout(timeout, &mut drained).await {
            return outcome;
        }
        self.link().give_up();
        drained.await
    }

    /// The write, and the bytes of the buffer that it needs.
    fn fireable(
        &self,
        statement: &Arc<Prepared>,
        values: &impl SerializeRow,
    ) -> Result<(Box<Ask>, u32), Error> {
        if !statement.known.shape.is_plain_write() || statement.known.table_id.is_none() {
            return Err(Error::not_fireable());
        }
        let values =
            BoundValues::exactly(statement.driver.get_variable_col_specs().as_slice(), values)?;
        let text = statement.driver.get_statement();
        let (bytes, buffer) = (buffer_charge(text, &values), self.shared().buffer_bytes);
        let bytes = u32::try_from(bytes)
            .ok()
            .filter(|_| bytes <= buffer)
            .ok_or_else(|| Error::too_large(bytes, buffer))?;
        let span = spans::query(text);
        span.record("fired", true);
        Ok((
            self.ask(Work::Prepared(Arc::clone(statement)), values, now(), &span),
            bytes,
        ))
    }
}

/// A fired write that was given up.
#[derive(Clone, Debug)]
pub struct FailedWrite {
    statement: PreparedStatement,
    values: BoundValues,
    error: Error,
}

impl FailedWrite {
    pub(crate) fn new(statement: PreparedStatement, values: BoundValues, error: Error) -> Self {
        Self {
            statement,
            values,
            error,
        }
    }

    /// Its statement, with its settings.
    pub fn statement(&self) -> &PreparedStatement {
        &self.statement
    }

    /// Its values, to store or to fire again with [`Self::statement`].
    pub fn values(&self) -> &BoundValues {
        &self.values
    }

    /// Why it was given up.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// Whether it may have been stored even so.
    pub fn outcome(&self) -> Outcome {
        self.error.outcome()
    }

    pub(super) fn log(&self) {
        tracing::error!(
            target: TARGET,
            statement = self.statement.get_statement(),
            outcome = ?self.outcome(),
            cause = self.error.without_values(),
            "a fired write was given up",
        );
    }
}

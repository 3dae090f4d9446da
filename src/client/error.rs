//! The client's one error type.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use scylla::errors::{
    BadQuery, DbError, DeserializationError, ExecutionError, FirstRowError, IntoRowsResultError,
    MaybeFirstRowError, NewSessionError, NextRowError, PagerExecutionError, PrepareError,
    RequestAttemptError, RowsError, SerializationError, SingleRowError, TypeCheckError,
    UseKeyspaceError,
};

/// Why a call failed. `?` makes one of the driver's errors and of those of [`Rows`](crate::Rows).
#[derive(Clone)]
pub struct Error {
    cause: Arc<Cause>,
    outcome: Outcome,
}

/// The broad class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The server or the connection failed the request. [`Error::driver`] says how.
    Driver,
    /// The call's time ran out, in the client or on the server.
    Timeout,
    /// The values do not fit the statement's markers.
    BadValues,
    /// A row was expected, and there was none.
    NoRow,
    /// One row was expected, and there were more.
    TooManyRows,
    /// The rows do not fit the type asked for.
    Decode,
    /// The statement is not a plain write, so it cannot be fired.
    NotFireable,
    /// The fire buffer has no room now.
    BufferFull,
    /// The write is larger than the whole fire buffer.
    TooLarge,
    /// Some fired writes were not stored.
    NotStored,
    /// The client was closed, or its runtime has ended.
    Closed,
}

/// What is known of a write that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// None of it was stored, so it is safe to send again.
    NotApplied,
    /// It may have been stored, or may be yet.
    Unknown,
}

#[derive(Debug, thiserror::Error)]
#[expect(clippy::large_enum_variant, reason = "it is only ever behind an `Arc`")]
enum Cause {
    #[error(transparent)]
    Driver(ExecutionError),
    #[error("{1}")]
    Other(ErrorKind, Box<dyn StdError + Send + Sync>),
    #[error(
        "only an INSERT, UPDATE or DELETE without IF can be fired; await this statement instead"
    )]
    NotFireable,
    #[error("the fire buffer is full")]
    BufferFull,
    #[error("a write of {bytes} bytes cannot fit the fire buffer of {buffer} bytes")]
    TooLarge { bytes: usize, buffer: usize },
    #[error("{count} fired writes were not stored; the last failure was: {last}")]
    NotStored { count: u64, last: Error },
    #[error("the client is closed")]
    Closed,
    #[error(
        "the request's task ended early: the client's runtime has stopped, or a policy panicked"
    )]
    Stopped,
}

impl Error {
    /// Its broad class.
    pub fn kind(&self) -> ErrorKind {
        use {ExecutionError as Driver, RequestAttemptError as Attempt};
        match &*self.cause {
            Cause::Driver(
                Driver::RequestTimeout(_)
                | Driver::LastAttemptError(Attempt::DbError(
                    DbError::ReadTimeout { .. } | DbError::WriteTimeout { .. },
                    _,
                )),
            ) => ErrorKind::Timeout,
            Cause::Driver(Driver::BadQuery(BadQuery::SerializationError(_))) => {
                ErrorKind::BadValues
            }
            Cause::Driver(_) => ErrorKind::Driver,
            Cause::Other(kind, _) => *kind,
            Cause::NotFireable => ErrorKind::NotFireable,
            Cause::BufferFull => ErrorKind::BufferFull,
            Cause::TooLarge { .. } => ErrorKind::TooLarge,
            Cause::NotStored { .. } => ErrorKind::NotStored,
            Cause::Closed | Cause::Stopped => ErrorKind::Closed,
        }
    }

    /// The error that the plain driver would have returned, if running a statement failed.
    pub fn driver(&self) -> Option<&ExecutionError> {
        match &*self.cause {
            Cause::Driver(error) => Some(error),
            Cause::NotStored { last, .. } => last.driver(),
            _ => None,
        }
    }

    /// Whether a write that failed so may have been stored. It covers every attempt made.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    fn new(cause: Cause) -> Self {
        Self {
            cause: Arc::new(cause),
            outcome: Outcome::NotApplied,
        }
    }

    pub(crate) fn unsent(error: ExecutionError) -> Self {
        Self::new(Cause::Driver(error))
    }

    pub(crate) fn expired(timeout: Duration) -> Self {
        Self::unsent(ExecutionError::RequestTimeout(timeout))
    }

    pub(crate) fn closed() -> Self {
        Self::new(Cause::Closed)
    }

    pub(crate) fn stopped() -> Self {
        Self::new(Cause::Stopped).unknown_if(true)
    }

    pub(super) fn not_fireable() -> Self {
        Self::new(Cause::NotFireable)
    }

    pub(super) fn buffer_full() -> Self {
        Self::new(Cause::BufferFull)
    }

    pub(super) fn too_large(bytes: usize, buffer: usize) -> Self {
        Self::new(Cause::TooLarge { bytes, buffer })
    }

    pub(crate) fn not_stored(count: u64, last: Self, outcome: Outcome) -> Self {
        Self {
            outcome,
            ..Self::new(Cause::NotStored { count, last })
        }
    }

    pub(crate) fn unknown_if(self, maybe_applied: bool) -> Self {
        Self {
            outcome: if maybe_applied {
                Outcome::Unknown
            } else {
                self.outcome
            },
            ..self
        }
    }

    /// The same cause, for a call that was never sent.
    pub(crate) fn for_unsent(&self) -> Self {
        Self {
            outcome: Outcome::NotApplied,
            ..self.clone()
        }
    }

    /// The cause in words that are safe to log: a server's message may quote bound values.
    pub(crate) fn without_values(&self) -> String {
        match self.driver() {
            Some(ExecutionError::LastAttemptError(RequestAttemptError::DbError(error, _))) => {
                error.to_string()
            }
            _ if self.kind() == ErrorKind::BadValues => {
                "the values do not fit the statement".to_owned()
            }
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("kind", &self.kind())
            .field("outcome", &self.outcome)
            .field("cause", &self.cause)
            .finish()
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match &*self.cause {
            Cause::Other(_, error) => error.source(),
            cause => cause.source(),
        }
    }
}

impl From<ExecutionError> for Error {
    /// The driver tells only of its last attempt, so what was sent may have been applied.
    fn from(error: ExecutionError) -> Self {
        let was_sent = !matches!(
            error,
            ExecutionError::BadQuery(_) | ExecutionError::PrepareError(_)
        );
        Self::unsent(error).unknown_if(was_sent)
    }
}

impl From<PrepareError> for Error {
    /// A server's refusal looks as it does when the driver is given text to run.
    fn from(error: PrepareError) -> Self {
        Self::unsent(match error {
            PrepareError::AllAttemptsFailed { first_attempt } => {
                ExecutionError::LastAttemptError(first_attempt)
            }
            PrepareError::ConnectionPoolError(error) => error.into(),
            error => error.into(),
        })
    }
}

impl From<SerializationError> for Error {
    fn from(error: SerializationError) -> Self {
        Self::unsent(error.into())
    }
}

macro_rules! convert {
    ($($type:ty => $kind:expr,)*) => {$(
        impl From<$type> for Error {
            fn from(error: $type) -> Self {
                let kind: fn(&$type) -> ErrorKind = $kind;
                Self::new(Cause::Other(kind(&error), error.into())).unknown_if(true)
            }
        }
    )*};
}

convert! {
    FirstRowError => |error| match error {
        FirstRowError::RowsEmpty => ErrorKind::NoRow,
        _ => ErrorKind::Decode,
    },
    SingleRowError => |error| match error {
        SingleRowError::UnexpectedRowCount(0) => ErrorKind::NoRow,
        SingleRowError::UnexpectedRowCount(_) => ErrorKind::TooManyRows,
        _ => ErrorKind::Decode,
    },
    NextRowError => |error| match error {
        NextRowError::RowDeserializationError(_) => ErrorKind::Decode,
        _ => ErrorKind::Driver,
    },
    MaybeFirstRowError => |_| ErrorKind::Decode,
    RowsError => |_| ErrorKind::Decode,
    IntoRowsResultError => |_| ErrorKind::Decode,
    TypeCheckError => |_| ErrorKind::Decode,
    DeserializationError => |_| ErrorKind::Decode,
    NewSessionError => |_| ErrorKind::Driver,
    PagerExecutionError => |_| ErrorKind::Driver,
    UseKeyspaceError => |_| ErrorKind::Driver,
}

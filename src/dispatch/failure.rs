//! What an error proves, and whether it may pass.

use scylla::errors::{DbError, ExecutionError, PrepareError, RequestAttemptError};

/// The server's error and its message, if the last attempt ended in one.
pub(super) fn from_server(error: &ExecutionError) -> Option<(&DbError, &str)> {
    match error {
        ExecutionError::LastAttemptError(RequestAttemptError::DbError(error, message)) => {
            Some((error, message))
        }
        _ => None,
    }
}

/// Whether an attempt that ended so has surely written nothing.
///
/// A coordinator checks the replicas of each mutation in turn, and a conditional write checks
/// them in each of its rounds, so their absence is proof only `is_one_mutation`.
pub(super) fn attempt_applied_nothing(error: &RequestAttemptError, is_one_mutation: bool) -> bool {
    use RequestAttemptError as Attempt;
    match error {
        Attempt::SerializationError(_)
        | Attempt::CqlRequestSerialization(_)
        | Attempt::UnableToAllocStreamId
        | Attempt::RepreparedIdChanged { .. }
        | Attempt::RepreparedIdMissingInBatch => true,
        Attempt::DbError(DbError::Unavailable { .. }, _) => is_one_mutation,
        Attempt::DbError(
            DbError::RateLimitReached {
                rejected_by_coordinator,
                ..
            },
            _,
        ) => *rejected_by_coordinator && is_one_mutation,
        Attempt::DbError(error, _) => {
            is_refusal(error)
                || matches!(error, DbError::IsBootstrapping | DbError::Unprepared { .. })
        }
        _ => false,
    }
}

/// Whether a request that ended so has written nothing, given that no failed attempt did.
pub(super) fn ends_unapplied(error: &ExecutionError) -> bool {
    use ExecutionError as Error;
    matches!(
        error,
        Error::BadQuery(_)
            | Error::EmptyPlan
            | Error::PrepareError(_)
            | Error::ConnectionPoolError(_)
            | Error::LastAttemptError(_)
    )
}

/// Whether the server turned the request down for what it says, before running any of it.
pub(super) fn is_refusal(error: &DbError) -> bool {
    matches!(
        error,
        DbError::SyntaxError
            | DbError::Invalid
            | DbError::Unauthorized
            | DbError::FunctionFailure { .. }
    )
}

/// Whether it is about the nodes or their load, so that each query would have met it alone too.
pub(super) fn is_about_nodes(error: &ExecutionError) -> bool {
    use RequestAttemptError as Attempt;
    match error {
        ExecutionError::EmptyPlan
        | ExecutionError::ConnectionPoolError(_)
        | ExecutionError::PrepareError(PrepareError::ConnectionPoolError(_))
        | ExecutionError::LastAttemptError(
            Attempt::BrokenConnectionError(_) | Attempt::UnableToAllocStreamId,
        ) => true,
        _ => matches!(
            from_server(error),
            Some((
                DbError::Overloaded
                    | DbError::RateLimitReached { .. }
                    | DbError::IsBootstrapping
                    | DbError::Unavailable { .. },
                _
            ))
        ),
    }
}

/// Whether the same request might succeed later.
pub(super) fn is_passing(error: &ExecutionError) -> bool {
    is_about_nodes(error)
        || matches!(error, ExecutionError::RequestTimeout(_))
        || matches!(
            from_server(error),
            Some((
                DbError::WriteTimeout { .. }
                    | DbError::WriteFailure { .. }
                    | DbError::ServerError
                    | DbError::Unprepared { .. },
                _
            ))
        )
}

/// Whether the server no longer knows a keyspace, table or column that a statement names.
pub(super) fn is_about_schema(error: &ExecutionError) -> bool {
    let phrases = [
        "does not exist",
        "unconfigured",
        "undefined column",
        "unknown identifier",
        "unrecognized name",
    ];
    match from_server(error) {
        Some((DbError::Invalid, message)) => {
            let message = message.to_ascii_lowercase();
            phrases.iter().any(|phrase| message.contains(phrase))
        }
        _ => matches!(
            error,
            ExecutionError::LastAttemptError(RequestAttemptError::RepreparedIdChanged { .. })
        ),
    }
}

//! What can go wrong.

/// Why a call failed. Unless it is [`Error::Query`], the call changed no task.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The payload is longer than [`MAX_PAYLOAD`](crate::MAX_PAYLOAD).
    #[error(
        "a payload of {size} bytes is over the limit of {}",
        crate::MAX_PAYLOAD
    )]
    PayloadTooLarge {
        /// Its length in bytes.
        size: usize,
    },

    /// The cron pattern or the time zone is not understood, or the pattern never matches.
    #[error("bad repeating rule: {reason}")]
    BadRule {
        /// What is wrong with it.
        reason: String,
    },

    /// A name, a time or a setting is out of range.
    #[error("{what} must be {expected}")]
    Invalid {
        /// Which value.
        what: &'static str,
        /// What would be accepted.
        expected: String,
    },

    /// The schedule has not been created.
    #[error("keyspace {keyspace} has no schedule named {name:?}; `create` makes one")]
    NotCreated {
        /// Where it was looked for.
        keyspace: String,
        /// Its name.
        name: String,
    },

    /// The tables were written by a later release of this crate.
    #[error(
        "the schedule's tables have format {found}, and this release of query-group-schedule \
         knows formats up to {supported}; upgrade it"
    )]
    NewerFormat {
        /// The version that the tables record.
        found: i32,
        /// The latest version that this release reads.
        supported: i32,
    },

    /// A task with this id was cancelled or removed by a process whose clock is far ahead of this one's.
    #[error("a task with this id was removed at a time that this machine's clock has not reached")]
    ClockBehind,

    /// A query failed. The call may have taken effect wholly or in part, and is safe to repeat.
    #[error(transparent)]
    Query(#[from] query_group::Error),
}

/// Refuses `what` unless it is `valid`.
pub(crate) fn require(
    valid: bool,
    what: &'static str,
    expected: impl std::fmt::Display,
) -> Result<(), Error> {
    if valid {
        return Ok(());
    }
    let expected = expected.to_string();
    Err(Error::Invalid { what, expected })
}

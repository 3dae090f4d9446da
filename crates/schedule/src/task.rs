//! Tasks as users see them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;

use crate::Error;
use crate::error::require;
use crate::rule::Rule;
use crate::time::Millis;

/// The longest payload, in bytes. A runner reads hundreds of tasks at a time for each shard.
pub const MAX_PAYLOAD: usize = 64 * 1024;

/// The longest id, destination or schedule name, in bytes.
pub const MAX_NAME: usize = 256;

/// Something to deliver later.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Task {
    /// Names the task within its schedule.
    pub id: String,
    /// Tasks with one destination are delivered together, and fail apart from the others.
    pub destination: String,
    /// Handed to the handler as it is.
    pub payload: Bytes,
    /// When it is due.
    pub when: When,
}

impl Task {
    /// A task. It is checked when it is added.
    pub fn new(
        id: impl Into<String>,
        destination: impl Into<String>,
        payload: impl Into<Bytes>,
        when: When,
    ) -> Self {
        Self {
            id: id.into(),
            destination: destination.into(),
            payload: payload.into(),
            when,
        }
    }

    /// The first due time and the rule, if the task can be stored.
    pub(crate) fn check(&self) -> Result<(Millis, Option<Rule>), Error> {
        check_name("a task's id", &self.id)?;
        check_name("a task's destination", &self.destination)?;
        let size = self.payload.len();
        if size > MAX_PAYLOAD {
            return Err(Error::PayloadTooLarge { size });
        }
        match &self.when {
            When::At(time) => {
                let in_range = (UNIX_EPOCH..=Millis::MAX.into()).contains(time);
                require(in_range, "a task's time", "in the years 1970 to 9999")?;
                Ok((Millis::at_or_after(*time), None))
            }
            When::Cron { pattern, zone } => {
                let rule = Rule::parse(pattern, zone)?;
                Ok((rule.after(Millis::now())?, Some(rule)))
            }
        }
    }
}

pub(crate) fn check_name(what: &'static str, name: &str) -> Result<(), Error> {
    let fits = (1..=MAX_NAME).contains(&name.len());
    require(fits, what, format_args!("1 to {MAX_NAME} bytes long"))
}

/// One time, or a repeating rule.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum When {
    /// Once, at this time rounded up to a millisecond. A time in the past means at once.
    At(SystemTime),
    /// Whenever a cron pattern matches.
    Cron {
        /// Five fields, or six with seconds first, or a name such as `@daily`.
        pattern: String,
        /// An IANA time zone, such as `Europe/Berlin` or `UTC`.
        zone: String,
    },
}

impl When {
    /// Once, at a `SystemTime` or at anything that converts, such as chrono's `DateTime`.
    pub fn at(time: impl Into<SystemTime>) -> Self {
        Self::At(time.into())
    }

    /// Once, `delay` from now.
    pub fn after(delay: Duration) -> Self {
        // Whatever is cut off here is still far enough away for `add` to refuse.
        Self::At(SystemTime::now() + delay.min(Millis::MAX.since(Millis(0))))
    }

    /// Whenever `pattern` matches the clocks of `zone`.
    pub fn cron(pattern: impl Into<String>, zone: impl Into<String>) -> Self {
        let (pattern, zone) = (pattern.into(), zone.into());
        Self::Cron { pattern, zone }
    }
}

/// A task and how far it has got.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stored {
    /// The task as last added or changed.
    pub task: Task,
    /// How far it has got.
    pub status: Status,
}

/// How far a task has got.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// No delivery is on record. A repeating task is always pending.
    Pending {
        /// Its time, or the next time that its rule matches.
        due: SystemTime,
    },
    /// The handler failed, and will be called again.
    Retrying {
        /// How many attempts have failed.
        failures: u32,
        /// What the last of them said.
        error: String,
    },
    /// Every attempt failed. It stays until it is requeued, replaced or cancelled.
    Parked {
        /// How many attempts have failed.
        failures: u32,
        /// What the last of them said.
        error: String,
    },
    /// The handler succeeded. The task is removed when the retention is over.
    Delivered,
}

//! The state of occurrences that were not simply delivered from their first hint.

use futures::try_join;
use scylla::{DeserializeValue, SerializeValue};
use uuid::Uuid;

use super::{Hint, Position, Result, Row, Store, new_tag};
use crate::Error;
use crate::time::Millis;

/// The step of a delivered occurrence, which no other can follow.
const LAST_STEP: i32 = i32::MAX;

/// One version of a task at one due time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Occurrence {
    pub(crate) version: Uuid,
    pub(crate) due: Millis,
}

impl Occurrence {
    /// A later step has a later timestamp, whenever and by whom it is written.
    fn timestamp(self, step: i32) -> i64 {
        self.due.micros() + i64::from(step)
    }
}

/// The type `schedule_attempt`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, SerializeValue, DeserializeValue)]
#[scylla(flavor = "enforce_order")]
pub(crate) struct Attempt {
    pub(crate) version: Uuid,
    pub(crate) due: Millis,
    /// Rises each time that the occurrence is retried, postponed, parked or requeued.
    pub(crate) step: i32,
    /// Since it was added or requeued.
    pub(crate) failures: i32,
}

impl Attempt {
    pub(crate) fn new(Occurrence { version, due }: Occurrence, step: i32, failures: i32) -> Self {
        Self {
            version,
            due,
            step,
            failures,
        }
    }

    pub(crate) fn occurrence(self) -> Occurrence {
        let (version, due) = (self.version, self.due);
        Occurrence { version, due }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Waiting,
    Parked,
    Delivered,
}

impl Phase {
    fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Parked => "parked",
            Self::Delivered => "delivered",
        }
    }

    fn named(name: &str) -> Self {
        let mut ends = [Self::Parked, Self::Delivered].into_iter();
        let end = ends.find(|phase| phase.name() == name);
        end.unwrap_or(Self::Waiting)
    }
}

/// Where an occurrence stands. Its hint or parked entry is always written first, so that a hint
/// of an earlier step can be dropped.
#[derive(Debug)]
pub(crate) struct Detour {
    pub(crate) step: i32,
    pub(crate) phase: Phase,
    pub(crate) failures: u32,
    pub(crate) error: String,
}

impl Store {
    pub(crate) async fn detour(&self, occurrence: Occurrence) -> Result<Option<Detour>> {
        let key = (occurrence.version, occurrence.due);
        let rows = self.db.query(&self.cql.read_detour, key).await?;
        let row = rows.maybe_first_row::<(_, &str, i32, _)>()?;
        Ok(row.map(|(step, phase, failures, error)| Detour {
            step,
            phase: Phase::named(phase),
            failures: failures.unsigned_abs(),
            error,
        }))
    }

    /// The task and the occurrence's detour, unless the task has been cancelled or replaced.
    pub(crate) async fn standing(
        &self,
        id: &str,
        occurrence: Occurrence,
    ) -> Result<Option<(Row, Option<Detour>)>> {
        let task = self.current_task(id, occurrence.version);
        let (row, detour) = try_join!(task, self.detour(occurrence))?;
        Ok(row.map(|row| (row, detour)))
    }

    /// Has `attempt` made at the time `wanted`, or as soon after it as can be.
    pub(crate) async fn retry(
        &self,
        id: &str,
        destination: &str,
        attempt: Attempt,
        wanted: Millis,
        error: &str,
    ) -> Result<(), Error> {
        let shard = self.layout.shard_of(attempt.version);
        let (at, tag) = (self.open_time(shard, wanted).await?, new_tag(destination));
        let hint = Hint {
            retry: Some(attempt),
            ..Hint::first(id, Position { at, tag })
        };
        self.write_hint(&hint).await?;
        self.keep_ahead(hint, None).await?;
        Ok(self.write_detour(attempt, Phase::Waiting, error).await?)
    }

    pub(crate) async fn end_detour(&self, attempt: Attempt) -> Result<()> {
        let last = Attempt::new(attempt.occurrence(), LAST_STEP, attempt.failures);
        self.write_detour(last, Phase::Delivered, "").await
    }

    pub(super) async fn write_detour(&self, at: Attempt, phase: Phase, error: &str) -> Result<()> {
        let (phase, stamp) = (phase.name(), at.occurrence().timestamp(at.step));
        let values = (
            at.version,
            at.due,
            at.step,
            phase,
            at.failures,
            error,
            stamp,
        );
        self.write(&self.cql.write_detour, values).await
    }

    pub(crate) async fn delete_detour(&self, occurrence: Occurrence) -> Result<()> {
        let Occurrence { version, due } = occurrence;
        let values = (occurrence.timestamp(LAST_STEP), version, due);
        self.write(&self.cql.delete_detour, values).await
    }
}

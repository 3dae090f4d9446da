//! Task rows: one partition for each id.

use bytes::Bytes;
use scylla::{DeserializeValue, SerializeValue};
use uuid::Uuid;

use super::{Occurrence, Result, Store};
use crate::rule::Rule;
use crate::time::Millis;
use crate::{Error, Task, When};

/// How long a cancel leaves its mark, for an `add` from a slower clock to see its timestamp.
const MARK_SECONDS: i64 = 600;
/// A year. The server refuses much more.
const MAX_TTL: i64 = 365 * 24 * 3_600;

/// The type `schedule_task`. The mark of a cancel has the nil version.
#[derive(Debug, SerializeValue, DeserializeValue)]
#[scylla(flavor = "enforce_order")]
pub(crate) struct Record {
    /// The task's time, or its rule's first occurrence.
    pub(crate) due: Millis,
    /// Where its first hint is.
    pub(crate) at: Millis,
    pub(crate) version: Uuid,
    pub(crate) destination: String,
    pub(crate) payload: Bytes,
    pub(crate) cron: Option<String>,
    pub(super) zone: Option<String>,
}

impl Record {
    pub(crate) fn new(task: &Task, version: Uuid, due: Millis, at: Millis) -> Self {
        let (cron, zone) = match task.when.clone() {
            When::At(_) => (None, None),
            When::Cron { pattern, zone } => (Some(pattern), Some(zone)),
        };
        Self {
            due,
            at,
            version,
            destination: task.destination.clone(),
            payload: task.payload.clone(),
            cron,
            zone,
        }
    }

    fn cancelled() -> Self {
        Self {
            due: Millis(0),
            at: Millis(0),
            version: Uuid::nil(),
            destination: String::new(),
            payload: Bytes::new(),
            cron: None,
            zone: None,
        }
    }

    pub(crate) fn into_task(self, id: &str) -> Task {
        let when = match self.cron.zip(self.zone) {
            Some((pattern, zone)) => When::Cron { pattern, zone },
            None => When::at(self.due),
        };
        // A copy, or the caller would keep the whole of a fused reply alive.
        Task::new(id, self.destination, self.payload.to_vec(), when)
    }

    pub(crate) fn rule(&self) -> Result<Option<Rule>, Error> {
        let rule = self.cron.as_ref().zip(self.zone.as_ref());
        rule.map(|(cron, zone)| Rule::parse(cron, zone)).transpose()
    }

    /// The only occurrence of a task that does not repeat.
    pub(crate) fn occurrence(&self) -> Occurrence {
        let (version, due) = (self.version, self.due);
        Occurrence { version, due }
    }
}

/// A record as it was read.
#[derive(Debug)]
pub(crate) struct Row {
    pub(crate) record: Record,
    /// Its write timestamp.
    pub(crate) written: i64,
}

impl Row {
    pub(super) fn of(record: Option<Record>, written: Option<i64>) -> Option<Self> {
        Some(Self {
            record: record.filter(|record| !record.version.is_nil())?,
            written: written?,
        })
    }
}

impl Store {
    pub(crate) async fn task(&self, id: &str) -> Result<Option<Row>> {
        let rows = self.db.query(&self.cql.read_task, (&self.name, id)).await?;
        let (record, written) = rows.maybe_first_row()?.unwrap_or_default();
        Ok(Row::of(record, written))
    }

    /// The task, if it is still at `version`.
    pub(crate) async fn current_task(&self, id: &str, version: Uuid) -> Result<Option<Row>> {
        let row = self.task(id).await?;
        Ok(row.filter(|row| row.record.version == version))
    }

    /// [`Store::renew_copy`] has to follow.
    pub(crate) async fn write_task(&self, id: &str, row: &Row) -> Result<()> {
        let listed = Vec::from_iter(row.place_of_copy().map(|place| (place.at, place.tag)));
        let values = (row.written, &row.record, listed, &self.name, id);
        self.write(&self.cql.write_task, values).await
    }

    pub(crate) async fn cancel_task(&self, id: &str) -> Result<()> {
        let mut stamp = self.stamp(id);
        let at = self.above_stored(id, &mut stamp).await?;
        let lead = (at / 1_000 - Millis::now().0) / 1_000;
        let seconds = (MARK_SECONDS + lead).clamp(MARK_SECONDS, MAX_TTL) as i32;
        let values = (at, seconds, Record::cancelled(), &self.name, id);
        self.write(&self.cql.mark_cancelled, values).await?;
        // The list of copies goes last, so that a cancel that fails can be repeated.
        self.withdraw_copies(id).await?;
        self.write(&self.cql.unlist_copies, (at, &self.name, id))
            .await
    }

    /// Spares a task that was written after the timestamp `at`.
    pub(crate) async fn delete_task(&self, id: &str, at: i64) -> Result<()> {
        self.write(&self.cql.delete_task, (at, &self.name, id))
            .await
    }
}

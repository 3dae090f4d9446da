//! Copies of small tasks in the time index, which spare the runner a read of each task's row.
//!
//! A copy is believed, so it has to be withdrawn when its task is replaced or cancelled. A task's
//! row lists the hints that may get one. Every writer reads the row after writing it, so of two
//! writers at least one sees the other: the later withdraws the earlier's copy, or the earlier
//! makes none.

use bytes::Bytes;
use futures::future::try_join_all;
use scylla::{DeserializeValue, SerializeValue};
use uuid::Uuid;

use super::{Position, Record, Result, Row, Store, is_change};
use crate::time::Millis;

/// Larger payloads would swell the index, and the runner's pages of it.
const MAX_COPIED_BYTES: usize = 1024;

/// Write timestamps. A withdrawal beats its copy in either order, and the removal of their bucket
/// beats both.
const COPIED: i64 = 1;
const WITHDRAWN: i64 = 2;

/// The type `schedule_copy`. One that is withdrawn has no destination.
#[derive(Debug, SerializeValue, DeserializeValue)]
#[scylla(flavor = "enforce_order")]
pub(super) struct TaskCopy {
    due: Millis,
    written: i64,
    destination: String,
    payload: Bytes,
}

impl TaskCopy {
    /// The row of the task whose hint is at `position`, unless the copy is withdrawn.
    pub(super) fn into_row(self, position: Position) -> Option<Row> {
        let record = Record {
            due: self.due,
            at: position.at,
            version: position.tag,
            destination: self.destination,
            payload: self.payload,
            cron: None,
            zone: None,
        };
        let written = self.written;
        (!record.destination.is_empty()).then_some(Row { record, written })
    }
}

impl Row {
    /// Where its copy goes, if it gets one. The hints of a series are the runners' to write. And a
    /// change can tie with one that failed but lands later, which would withdraw nothing.
    pub(super) fn place_of_copy(&self) -> Option<Position> {
        let Record {
            at,
            version: tag,
            cron,
            payload,
            ..
        } = &self.record;
        let is_copied =
            cron.is_none() && payload.len() <= MAX_COPIED_BYTES && !is_change(self.written);
        is_copied.then_some(Position { at: *at, tag: *tag })
    }
}

impl Store {
    /// Follows the write of a task's `row`: withdraws the copies of other versions, and makes its own.
    /// False if a removal with a higher timestamp hides it.
    pub(crate) async fn renew_copy(&self, id: &str, row: Row) -> Result<bool> {
        let (own, Row { record, written }) = (row.place_of_copy(), row);
        let (current, others) = self.listed_copies(id, Some(record.version)).await?;
        if !others.is_empty() {
            self.withdraw(&others).await?;
            // Only older versions: one that tied with this may have won, and may not have been seen.
            self.write(&self.cql.unlist_copies, (written - 1, &self.name, id))
                .await?;
        }
        if let Some(place) = own.filter(|_| current == Some(record.version)) {
            let copy = TaskCopy {
                due: record.due,
                written,
                destination: record.destination,
                payload: record.payload,
            };
            // The task is stored either way. Without a copy, the runner reads its row.
            let _ = self.write_copy(place, copy, COPIED).await;
        }
        Ok(current.is_some())
    }

    /// The task, if it is still at `version`, for a hint that has no copy.
    ///
    /// Its writer may have stopped short of withdrawing the copies of earlier versions, and the list of
    /// them goes with the task once it is delivered. So they are withdrawn here.
    pub(crate) async fn task_to_deliver(&self, id: &str, version: Uuid) -> Result<Option<Row>> {
        let rows = self
            .db
            .query(&self.cql.read_task_and_copies, (&self.name, id))
            .await?;
        let (record, written, listed) = rows.maybe_first_row()?.unwrap_or_default();
        let row = Row::of(record, written).filter(|row| row.record.version == version);
        let others = other_places(listed, Some(version));
        if row.is_some() && !others.is_empty() {
            Box::pin(self.withdraw(&others)).await?;
        }
        Ok(row)
    }

    /// Follows the removal of a task.
    pub(super) async fn withdraw_copies(&self, id: &str) -> Result<()> {
        self.withdraw(&self.listed_copies(id, None).await?.1).await
    }

    /// The task's version, and the listed places of versions other than `own`.
    async fn listed_copies(
        &self,
        id: &str,
        own: Option<Uuid>,
    ) -> Result<(Option<Uuid>, Vec<Position>)> {
        let rows = self
            .db
            .query(&self.cql.read_copies, (&self.name, id))
            .await?;
        let (version, listed): (_, Vec<_>) = rows.maybe_first_row()?.unwrap_or_default();
        Ok((version, other_places(listed, own)))
    }

    async fn withdraw(&self, places: &[Position]) -> Result<()> {
        let withdraw = |&place: &Position| async move {
            // A bucket that is long gone should not come back.
            if place.at <= Millis::now()
                && place <= self.marks(self.layout.shard_of(place.tag)).await?.done
            {
                return Ok(());
            }
            let nothing = TaskCopy {
                due: Millis(0),
                written: 0,
                destination: String::new(),
                payload: Bytes::new(),
            };
            self.write_copy(place, nothing, WITHDRAWN).await
        };
        try_join_all(places.iter().map(withdraw)).await.map(drop)
    }

    async fn write_copy(
        &self,
        Position { at, tag }: Position,
        copy: TaskCopy,
        stamp: i64,
    ) -> Result<()> {
        let (shard, bucket) = (self.layout.shard_of(tag), self.layout.bucket_of(at));
        let values = (stamp, copy, &self.name, shard, bucket, at, tag);
        self.write(&self.cql.write_copy, values).await
    }
}

fn other_places(listed: Vec<(Millis, Uuid)>, own: Option<Uuid>) -> Vec<Position> {
    let others = listed.into_iter().filter(|&(_, tag)| Some(tag) != own);
    others.map(|(at, tag)| Position { at, tag }).collect()
}

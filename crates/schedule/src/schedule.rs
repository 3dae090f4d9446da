//! Adding, reading, changing and cancelling tasks.

use std::sync::Arc;
use std::time::Duration;

use futures::{TryFutureExt, try_join};
use query_group::Client;

use crate::error::require;
use crate::store::{Hint, Phase, Position, Record, Row, Stamp, Store, change_after, new_tag};
use crate::task::check_name;
use crate::time::Millis;
use crate::{Error, Runner, ScheduleBuilder, Status, Stored, Task};

/// A task this far ahead has not been touched by any runner with a working clock.
const SURELY_PENDING: Duration = Duration::from_secs(60);

/// Where a write of a task gets its timestamp.
enum Stamping {
    Add(Stamp),
    Change(i64),
}

/// A handle on tasks stored in Cassandra. Cheap to clone.
///
/// Its calls are ordinary queries of the [`Client`], so in a group they fuse.
#[derive(Clone, Debug)]
pub struct Schedule {
    pub(crate) store: Arc<Store>,
}

impl Schedule {
    /// [`ScheduleBuilder::create`] with default settings.
    pub async fn create(db: &Client, keyspace: &str) -> Result<Self, Error> {
        Self::builder(db, keyspace).create().await
    }

    /// [`ScheduleBuilder::open`] with default settings.
    pub async fn open(db: &Client, keyspace: &str) -> Result<Self, Error> {
        Self::builder(db, keyspace).open().await
    }

    /// Settings for a schedule in `keyspace`, which is spelt as in CQL.
    pub fn builder(db: &Client, keyspace: &str) -> ScheduleBuilder {
        ScheduleBuilder::new(db, keyspace)
    }

    /// A runner with default settings.
    pub fn runner(&self) -> Runner {
        Runner::new(self.store.clone())
    }

    /// Stores a task, in place of any with the same id. Once this returns `Ok`, it will be delivered.
    ///
    /// If it is dropped or a query fails, add it again. Until then, whatever `get` shows, it may
    /// never be delivered, and the task that it replaces may still be.
    pub async fn add(&self, task: Task) -> Result<(), Error> {
        self.put(task, None).await
    }

    /// The task and its status, unless it was cancelled or its retention is over.
    ///
    /// It writes nothing, so dropping it is harmless.
    pub async fn get(&self, id: &str) -> Result<Option<Stored>, Error> {
        let found = self.find(id).await?;
        Ok(found.map(|(row, status)| Stored {
            task: row.record.into_task(id),
            status,
        }))
    }

    /// Edits a task's destination, payload or time. Returns `false` if there is no such task or
    /// it has been delivered. An `add` or `cancel` made at the same moment wins.
    ///
    /// If it is dropped or a query fails, make it again. Until then, whatever `get` shows, the
    /// task may be delivered with the edit, without it, or both.
    pub async fn change(&self, id: &str, edit: impl FnOnce(&mut Task)) -> Result<bool, Error> {
        let found = self.find(id).await?;
        let Some((row, _)) = found.filter(|(_, status)| *status != Status::Delivered) else {
            return Ok(false);
        };
        let mut task = row.record.into_task(id);
        edit(&mut task);
        require(task.id == id, "a task's id", "left as it is by `change`")?;
        self.put(task, Some(row.written)).await?;
        Ok(true)
    }

    /// Removes a task, if there is one, with all its future occurrences and retries. An occurrence
    /// that was due before this returned may still be delivered.
    ///
    /// If it is dropped or a query fails, cancel it again. Until then, whatever `get` shows, the
    /// task may be delivered.
    pub async fn cancel(&self, id: &str) -> Result<(), Error> {
        check_name("a task's id", id)?;
        Ok(self.store.cancel_task(id).await?)
    }

    /// An add, or a change of the version whose timestamp is `changed`.
    async fn put(&self, task: Task, changed: Option<i64>) -> Result<(), Error> {
        let (store, id) = (&*self.store, &task.id);
        let (due, rule) = task.check()?;
        let mut stamping = match changed {
            Some(read) => Stamping::Change(change_after(read)),
            None => Stamping::Add(store.stamp(id)),
        };
        let mut version = new_tag(&task.destination);
        let at = match &rule {
            None => store.open_time(store.layout.shard_of(version), due).await?,
            Some(rule) => {
                // With the same rule it is the same series, whose overdue occurrence is still owed.
                if let Some(Row { record, .. }) = store.task(id).await?
                    && record.rule().is_ok_and(|old| old.as_ref() == Some(rule))
                {
                    version = record.version;
                }
                due
            }
        };
        let hint = Hint::first(id, Position { at, tag: version });
        let written = async {
            match &mut stamping {
                Stamping::Add(stamp) => store.above_stored(id, stamp).await,
                Stamping::Change(fixed) => Ok(*fixed),
            }
        };
        // The hint goes first: alone it is ignored, whereas a task alone would never be found.
        let ((), written) = try_join!(store.write_hint(&hint), written)?;
        let record = Record::new(&task, version, due, at);
        let row = Row { record, written };
        store.write_task(id, &row).await?;
        let copy = store.renew_copy(id, row).err_into();
        let (is_stored, ()) = try_join!(copy, store.keep_ahead(hint, rule.as_ref()))?;
        // Once it is due, it may have been delivered and removed already.
        match is_stored || at <= Millis::now() {
            true => Ok(()),
            false => Err(Error::ClockBehind),
        }
    }

    async fn find(&self, id: &str) -> Result<Option<(Row, Status)>, Error> {
        check_name("a task's id", id)?;
        let Some(row) = self.store.task(id).await? else {
            return Ok(None);
        };
        let status = self.status(&row.record).await?;
        // The sweep removes a task before its receipt, so this tells "swept since" from "late".
        let overdue = row.record.cron.is_none() && row.record.at <= Millis::now();
        let unrecorded = overdue && matches!(status, Status::Pending { .. });
        if unrecorded && self.store.task(id).await?.is_none() {
            return Ok(None);
        }
        Ok(Some((row, status)))
    }

    async fn status(&self, record: &Record) -> Result<Status, Error> {
        let pending = |due: Millis| Status::Pending { due: due.into() };
        if let Some(rule) = record.rule()? {
            return Ok(pending(rule.after(Millis::now())?));
        }
        if record.at > Millis::now() + SURELY_PENDING {
            return Ok(pending(record.due));
        }
        let detour = self.store.detour(record.occurrence());
        let (detour, receipted) = try_join!(detour, self.store.has_receipt(record))?;
        if receipted {
            return Ok(Status::Delivered);
        }
        let Some(detour) = detour else {
            return Ok(pending(record.due));
        };
        let (failures, error) = (detour.failures, detour.error);
        Ok(match detour.phase {
            Phase::Delivered => Status::Delivered,
            Phase::Parked => Status::Parked { failures, error },
            Phase::Waiting if failures > 0 => Status::Retrying { failures, error },
            Phase::Waiting => pending(record.due),
        })
    }
}

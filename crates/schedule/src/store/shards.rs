//! Each shard's progress and lease, and the list of live runners.

use std::time::Duration;

use query_group::Rows;
use scylla::value::{CqlValue, Row};
use uuid::Uuid;

use super::{Index, Position, Result, Shard, Store, all_rows};
use crate::time::Millis;

/// How far a shard has got. Each mark is its own write timestamp, so none can move back.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Marks {
    /// A hint written now at or before this time may never be read.
    pub(crate) closed: Millis,
    /// Every hint up to here has been dealt with.
    pub(crate) done: Position,
    /// The first bucket of the time index that has not been removed.
    pub(crate) swept: Millis,
    /// The first bucket of the parked index that has not been removed.
    pub(crate) reviewed: Millis,
}

/// A new value for one of the [`Marks`].
#[derive(Clone, Copy, Debug)]
pub(crate) enum Mark {
    Closed(Millis),
    Done(Position),
    Swept(Index, Millis),
}

impl Store {
    pub(crate) async fn marks(&self, shard: Shard) -> Result<Marks> {
        type Time = Option<Millis>;
        let key = (&self.name, shard);
        let rows = self.db.query(&self.cql.read_marks, key).await?;
        let row = rows.maybe_first_row::<(Time, Option<(Millis, Uuid)>, Time, Time)>()?;
        let (closed, done, swept, reviewed) = row.unwrap_or_default();
        let origin = self.layout.origin;
        Ok(Marks {
            closed: closed.unwrap_or(origin),
            done: done.map_or(Position::end_of(origin), |(at, tag)| Position { at, tag }),
            swept: swept.unwrap_or(self.layout.bucket_of(origin)),
            reviewed: reviewed.unwrap_or(self.layout.bucket_of(origin)),
        })
    }

    pub(crate) async fn advance(&self, shard: Shard, mark: Mark) -> Result<()> {
        let (statement, time) = match mark {
            Mark::Closed(time) => (&self.cql.mark_closed, time),
            Mark::Swept(Index::Time, time) => (&self.cql.mark_swept, time),
            Mark::Swept(Index::Parked, time) => (&self.cql.mark_reviewed, time),
            // Of two cells with one timestamp the server keeps the greater, which is the later tag.
            Mark::Done(Position { at, tag }) => {
                let values = (at.micros(), (at, tag), &self.name, shard);
                return self.write(&self.cql.mark_done, values).await;
            }
        };
        let values = (time.micros(), time, &self.name, shard);
        self.write(statement, values).await
    }

    /// Takes or renews a shard's lease, unless another runner has it.
    pub(crate) async fn claim(&self, shard: Shard, runner: Uuid, lease: Duration) -> Result<bool> {
        let values = (ttl(lease), runner, &self.name, shard, runner);
        was_applied(&self.db.query(&self.cql.claim, values).await?)
    }

    pub(crate) async fn release(&self, shard: Shard, runner: Uuid) -> Result<()> {
        let values = (&self.name, shard, runner);
        self.write(&self.cql.release, values).await
    }

    /// Lists `runner` as live for one lease, and returns all that are.
    pub(crate) async fn join(&self, runner: Uuid, lease: Duration) -> Result<Vec<Uuid>> {
        let values = (&self.name, runner, ttl(lease));
        self.write(&self.cql.join, values).await?;
        let rows = self.db.query(&self.cql.read_runners, (&self.name,)).await?;
        Ok(all_rows(&rows)?.into_iter().map(|(id,)| id).collect())
    }

    pub(crate) async fn leave(&self, runner: Uuid) -> Result<()> {
        self.write(&self.cql.leave, (&self.name, runner)).await
    }
}

/// The server counts whole seconds from the start of the current one, and must not expire it early.
fn ttl(lease: Duration) -> i32 {
    lease.as_secs_f64().ceil() as i32 + 1
}

fn was_applied(rows: &Rows) -> Result<bool> {
    let Row { columns } = rows.first_row()?;
    Ok(columns.first() == Some(&Some(CqlValue::Boolean(true))))
}

//! The time index. Rows are only ever added, and buckets deleted whole, so reads meet no tombstone.

use std::time::Duration;

use scylla::value::MaybeUnset;
use uuid::Uuid;

use super::copies::TaskCopy;
use super::{Attempt, Index, Result, Row, Shard, Store};
use crate::Error;
use crate::rule::Rule;
use crate::time::Millis;

/// How far beyond the closed mark an overdue hint goes, for its writes to land before the mark does.
const LEAD: Duration = Duration::from_millis(500);

/// Within the driver's page size, so that a read is one request.
const HINTS_PER_PAGE: usize = 4096;
/// About a megabyte at most.
const COPIES_PER_PAGE: usize = 1024;

/// Whether hints are read with the copies of their tasks.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Copies {
    With,
    Without,
}

/// A place in a shard's index. It sorts as the server sorts it, as tags are version 4 UUIDs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub(crate) at: Millis,
    pub(crate) tag: Uuid,
}

impl Position {
    /// After every hint for `at`.
    pub(crate) fn end_of(at: Millis) -> Self {
        let tag = Uuid::max();
        Self { at, tag }
    }

    /// The earliest time that a hint after this position can have.
    pub(crate) fn next_time(self) -> Millis {
        match self.tag.is_max() {
            true => self.at + Millis::TICK,
            false => self.at,
        }
    }
}

/// "Look at this task then."
#[derive(Debug)]
pub(crate) struct Hint {
    pub(crate) position: Position,
    pub(crate) id: String,
    /// Absent from an occurrence's first hint, whose tag is the task's version. Two hints for one
    /// occurrence of a repeating task are therefore one row, and a series cannot fork.
    pub(crate) retry: Option<Attempt>,
    /// The task, if the hint was read with a copy of it.
    pub(crate) copy: Option<Row>,
}

impl Hint {
    pub(crate) fn first(id: &str, position: Position) -> Self {
        Self {
            position,
            id: id.to_owned(),
            retry: None,
            copy: None,
        }
    }

    pub(crate) fn version(&self) -> Uuid {
        self.retry.map_or(self.position.tag, |retry| retry.version)
    }
}

/// Hints of one bucket, with no others between the start of the read and `end`.
#[derive(Debug)]
pub(crate) struct Page {
    pub(crate) hints: Vec<Hint>,
    pub(crate) end: Position,
}

impl Store {
    /// The first time from `wanted` on that runners are unlikely to reach before a hint lands there.
    pub(crate) async fn open_time(&self, shard: Shard, wanted: Millis) -> Result<Millis> {
        if wanted > Millis::now() + LEAD {
            return Ok(wanted);
        }
        let open = self.marks(shard).await?.closed + LEAD;
        // With no runner the mark stands still, and overdue tasks would pile up in its one partition.
        Ok(if wanted >= open {
            wanted
        } else {
            open.max(Millis::now() - self.layout.bucket)
        })
    }

    /// Not enough by itself: [`Store::keep_ahead`] has to follow.
    pub(crate) async fn write_hint(&self, hint: &Hint) -> Result<()> {
        let Position { at, tag } = hint.position;
        let shard = self.layout.shard_of(hint.version());
        let bucket = self.layout.bucket_of(at);
        // A null would be a tombstone.
        let retry = hint.retry.map_or(MaybeUnset::Unset, MaybeUnset::Set);
        let values = (&self.name, shard, bucket, at, tag, &hint.id, retry);
        self.write(&self.cql.write_hint, values).await
    }

    /// Makes sure that a runner will see a hint that has been written, and the task behind it.
    ///
    /// A runner moves the closed mark and then reads; this writes and then reads the mark. At
    /// quorum, one of the two sees the other. If the mark has passed the hint, it is written again
    /// further on: for a `rule`, at a later occurrence.
    pub(crate) async fn keep_ahead(
        &self,
        mut hint: Hint,
        rule: Option<&Rule>,
    ) -> Result<(), Error> {
        let (shard, mut lead) = (self.layout.shard_of(hint.version()), LEAD);
        loop {
            let marks = self.marks(shard).await?;
            if marks.closed < hint.position.at {
                return Ok(());
            }
            let bucket = self.layout.bucket_of(hint.position.at);
            if bucket < marks.swept {
                self.delete_bucket(Index::Time, shard, bucket).await?;
            }
            let ahead = marks.closed + lead;
            hint.position.at = rule.map_or(Ok(ahead), |rule| rule.after(ahead))?;
            self.write_hint(&hint).await?;
            // However slow the writes are, the lead soon exceeds them.
            lead *= 2;
        }
    }

    /// The next hints after `after`, up to and including the time `until`.
    pub(crate) async fn read_index(
        &self,
        shard: Shard,
        after: Position,
        until: Millis,
        copies: Copies,
    ) -> Result<Page> {
        let (read, limit) = match copies {
            Copies::With => (&self.cql.read_index_with_copies, COPIES_PER_PAGE),
            Copies::Without => (&self.cql.read_index, HINTS_PER_PAGE),
        };
        let bucket = self.layout.bucket_of(after.next_time());
        let (name, Position { at, tag }) = (&self.name, after);
        let values = (name, shard, bucket, at, tag, until, limit as i32);
        let rows = self.db.query(read, values).await?;
        let hint = |(at, tag, id, retry, copy): (_, _, _, _, Option<TaskCopy>)| {
            let position = Position { at, tag };
            let copy = copy.and_then(|copy| copy.into_row(position));
            Hint {
                position,
                id,
                retry,
                copy,
            }
        };
        let bare = |(at, tag, id, retry)| hint((at, tag, id, retry, None));
        let hints: Vec<_> = match copies {
            Copies::With => rows
                .rows()?
                .map(|row| row.map(hint))
                .collect::<Result<_, _>>()?,
            Copies::Without => rows
                .rows()?
                .map(|row| row.map(bare))
                .collect::<Result<_, _>>()?,
        };
        if let Some(last) = hints.get(limit - 1) {
            let end = last.position;
            return Ok(Page { hints, end });
        }
        let mut next = bucket + self.layout.bucket;
        if hints.is_empty() {
            next = self.skip_empty(Index::Time, shard, next..until).await?;
        }
        let end = Position::end_of(match next > until || next == Millis::MAX {
            true => until,
            false => next - Millis::TICK,
        });
        Ok(Page { hints, end })
    }
}

//! What became of a run of hints, in one row, so that a delivery costs no write of its own.

use scylla::response::PagingState;
use uuid::Uuid;

use super::{Occurrence, Paged, Position, Record, Result, Shard, Store, random_uuid};
use crate::time::Millis;

/// What to remove once the retention is over.
#[derive(Debug, Default)]
pub(crate) struct Receipt {
    /// The version, id and write timestamp of each delivered task that does not repeat.
    pub(crate) tasks: Vec<(Uuid, String, i64)>,
    /// Detours that have ended.
    pub(crate) detours: Vec<Occurrence>,
}

impl Receipt {
    pub(crate) fn is_empty(&self) -> bool {
        self.tasks.is_empty() && self.detours.is_empty()
    }
}

impl Store {
    /// Files a receipt under the `last` hint that it covers. Receipts have to be written in order.
    pub(crate) async fn write_receipt(
        &self,
        shard: Shard,
        last: Position,
        receipt: &Receipt,
        now: Millis,
    ) -> Result<()> {
        let detours: Vec<_> = receipt.detours.iter().map(|d| (d.version, d.due)).collect();
        let (name, bucket, tasks) = (&self.name, self.layout.bucket_of(last.at), &receipt.tasks);
        // Two runners may end different runs at one hint, and both lists are needed.
        let (Position { at, tag }, unique) = (last, random_uuid());
        let values = (name, shard, bucket, at, tag, unique, now, tasks, detours);
        self.write(&self.cql.write_receipt, values).await
    }

    /// Whether the task was delivered from its first hint.
    pub(crate) async fn has_receipt(&self, task: &Record) -> Result<bool> {
        let shard = self.layout.shard_of(task.version);
        let bucket = self.layout.bucket_of(task.at);
        let values = (&self.name, shard, bucket, task.at, task.version);
        let rows = self.db.query(&self.cql.find_receipt, values).await?;
        let (tasks,): (Vec<(Uuid, &str, i64)>,) = rows.maybe_first_row()?.unwrap_or_default();
        Ok(tasks.iter().any(|(version, ..)| *version == task.version))
    }

    /// When the bucket's last receipt was written.
    pub(crate) async fn settled(&self, shard: Shard, bucket: Millis) -> Result<Option<Millis>> {
        let key = (&self.name, shard, bucket);
        let rows = self.db.query(&self.cql.read_settled, key).await?;
        Ok(rows.maybe_first_row()?.map(|(settled,)| settled))
    }

    pub(crate) async fn receipts(
        &self,
        shard: Shard,
        bucket: Millis,
        from: PagingState,
    ) -> Result<Paged<Receipt>> {
        let receipt = |(tasks, detours): (_, Vec<_>)| {
            let occurrence = |(version, due)| Occurrence { version, due };
            let detours = detours.into_iter().map(occurrence).collect();
            Receipt { tasks, detours }
        };
        self.page(&self.cql.read_receipts, (shard, bucket), from, receipt)
            .await
    }
}

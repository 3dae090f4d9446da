//! What the tables that are partitioned by shard and bucket have in common.

use std::ops::Range;

use futures::future::try_join_all;
use query_group::grouped;
use scylla::deserialize::row::DeserializeRow;
use scylla::response::PagingState;
use scylla::statement::prepared::PreparedStatement;

use super::{Result, Shard, Store, all_rows};
use crate::time::Millis;

/// How many buckets are probed at once when skipping empty ones: one fused read.
const PROBED_BUCKETS: u32 = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Index {
    /// The time index, with its receipts.
    Time,
    Parked,
}

/// Part of a bucket, and where the rest starts if there is any.
pub(crate) type Paged<T> = (Vec<T>, Option<PagingState>);

impl Store {
    /// Skips the empty buckets at the start of `buckets`, though only so many in one call.
    /// Returns where it got to.
    pub(crate) async fn skip_empty(
        &self,
        index: Index,
        shard: Shard,
        buckets: Range<Millis>,
    ) -> Result<Millis> {
        let nth = |n: u32| buckets.start + n * self.layout.bucket;
        let probed = (0..PROBED_BUCKETS).map(nth);
        let probes = probed.take_while(|bucket| *bucket < buckets.end);
        let probes = probes.map(|bucket| self.count_up_to(1, index, shard, bucket));
        let found = grouped(try_join_all(probes)).await?;
        let empty = found.iter().take_while(|&&rows| rows == 0);
        Ok(nth(empty.count() as u32))
    }

    /// The rows of one partition, counted no further than `most`.
    pub(super) async fn count_up_to(
        &self,
        most: usize,
        index: Index,
        shard: Shard,
        bucket: Millis,
    ) -> Result<usize> {
        let probe = match index {
            Index::Time => &self.cql.probe_index,
            Index::Parked => &self.cql.probe_parked,
        };
        let values = (&self.name, shard, bucket, most as i32);
        Ok(self.db.query(probe, values).await?.rows_num())
    }

    pub(crate) async fn delete_bucket(
        &self,
        index: Index,
        shard: Shard,
        bucket: Millis,
    ) -> Result<()> {
        let key = (&self.name, shard, bucket);
        match index {
            Index::Parked => self.write(&self.cql.delete_parked, key).await,
            Index::Time => {
                // Receipts are found through the index, so they go first.
                self.write(&self.cql.delete_receipts, key).await?;
                self.write(&self.cql.delete_index, key).await
            }
        }
    }

    pub(super) async fn page<R: for<'a> DeserializeRow<'a, 'a>, T>(
        &self,
        read: &PreparedStatement,
        (shard, bucket): (Shard, Millis),
        from: PagingState,
        convert: impl Fn(R) -> T,
    ) -> Result<Paged<T>> {
        let key = (&self.name, shard, bucket);
        let (rows, rest) = self.db.query_page(read, key, from).await?;
        let items = all_rows(&rows)?.into_iter().map(convert).collect();
        Ok((items, rest.into_paging_control_flow().continue_value()))
    }
}

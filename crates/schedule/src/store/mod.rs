//! The stored format, and every query on it.
//!
//! A task's row is the truth. The time index holds *hints*, each naming a version of a task, and a
//! hint whose version is no longer the row's is ignored; a copy in the hint saves looking. Whatever
//! a runner writes is a fact that stays true, stamped so that an older fact cannot replace a newer.
//! So leases only save work: two runners on one shard deliver twice, and lose nothing.

mod buckets;
mod catalog;
mod copies;
mod detours;
mod index;
mod parked;
mod receipts;
mod shards;
mod stamps;
mod statements;
mod tasks;

use std::ops::Range;
use std::time::Duration;

use query_group::{Client, Rows};
use scylla::deserialize::row::DeserializeRow;
use scylla::routing::partitioner::{Murmur3Partitioner, Partitioner, PartitionerHasher};
use scylla::serialize::row::SerializeRow;
use scylla::statement::prepared::PreparedStatement;
use uuid::Uuid;

pub(crate) use self::buckets::{Index, Paged};
pub(crate) use self::catalog::Catalog;
pub(crate) use self::detours::{Attempt, Detour, Occurrence, Phase};
pub(crate) use self::index::{Copies, Hint, Position};
pub(crate) use self::parked::ParkedEntry;
pub(crate) use self::receipts::Receipt;
pub(crate) use self::shards::{Mark, Marks};
pub(crate) use self::stamps::{Stamp, change_after, is_change};
use self::statements::Statements;
pub(crate) use self::tasks::{Record, Row};
use crate::time::Millis;

type Result<T, E = query_group::Error> = std::result::Result<T, E>;

pub(crate) type Shard = i32;

/// What is fixed when a schedule is created.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub(crate) shards: u16,
    pub(crate) bucket: Duration,
    /// Nothing is indexed at or before this time.
    pub(crate) origin: Millis,
}

impl Layout {
    pub(crate) fn all_shards(&self) -> Range<Shard> {
        0..self.shards.into()
    }

    pub(crate) fn shard_of(&self, version: Uuid) -> Shard {
        (version.as_u128() as u32 % u32::from(self.shards)) as Shard
    }

    /// A bucket is named by the time at which it starts.
    pub(crate) fn bucket_of(&self, time: Millis) -> Millis {
        time.floor(self.bucket)
    }
}

/// One schedule's part of the tables.
pub(crate) struct Store {
    pub(crate) catalog: Catalog,
    pub(crate) layout: Layout,
    db: Client,
    name: String,
    cql: Statements,
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut store = f.debug_tuple("Store");
        store.field(&self.name).field(&self.layout).finish()
    }
}

impl Store {
    pub(crate) async fn open(catalog: Catalog, name: String, layout: Layout) -> Result<Self> {
        Ok(Self {
            cql: Statements::prepare(&catalog).await?,
            db: catalog.db.clone(),
            catalog,
            layout,
            name,
        })
    }

    async fn write(&self, statement: &PreparedStatement, values: impl SerializeRow) -> Result<()> {
        self.db.query(statement, values).await.map(drop)
    }
}

fn all_rows<R: for<'a> DeserializeRow<'a, 'a>>(rows: &Rows) -> Result<Vec<R>> {
    Ok(rows.rows()?.collect::<Result<_, _>>()?)
}

/// A hash that every release computes alike: Cassandra's own.
pub(crate) fn digest(parts: &[&[u8]]) -> u64 {
    let mut hasher = Murmur3Partitioner.build_hasher();
    for part in parts {
        hasher.write(&(part.len() as u64).to_be_bytes());
        hasher.write(part);
    }
    hasher.finish().value() as u64
}

pub(crate) fn random_uuid() -> Uuid {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid()
}

/// A random id that starts with a hash of `destination`. Hints for one instant are sorted by it,
/// so a runner meets each destination's tasks together and fills its batches.
pub(crate) fn new_tag(destination: &str) -> Uuid {
    let mut tag = random_uuid().into_bytes();
    tag[..2].copy_from_slice(&digest(&[destination.as_bytes()]).to_be_bytes()[..2]);
    Uuid::from_bytes(tag)
}

//! Creating and opening a schedule.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use query_group::Client;
use scylla::statement::{Consistency, SerialConsistency};

use crate::error::require;
use crate::store::{Catalog, Store};
use crate::task::check_name;
use crate::{Error, Schedule};

/// A million tasks in one minute then make index partitions of about 6 MB, and their payloads.
const DEFAULT_SHARDS: u16 = 16;
const DEFAULT_BUCKET: Duration = Duration::from_secs(60);

/// Each shard is polled and leased by itself, so more would keep an idle cluster busy.
const SHARDS: RangeInclusive<u16> = 1..=1024;
const BUCKET_SECONDS: RangeInclusive<u64> = 1..=3600;

/// Where a schedule is, and how a new one is laid out. Made by [`Schedule::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ScheduleBuilder {
    db: Client,
    keyspace: String,
    name: String,
    shards: Option<u16>,
    bucket: Option<Duration>,
    consistency: (Consistency, SerialConsistency),
}

impl ScheduleBuilder {
    pub(crate) fn new(db: &Client, keyspace: &str) -> Self {
        Self {
            db: db.clone(),
            keyspace: keyspace.to_owned(),
            name: "default".to_owned(),
            shards: None,
            bucket: None,
            consistency: (Consistency::Quorum, SerialConsistency::Serial),
        }
    }

    /// Names the schedule, which is otherwise `default`. Schedules of one keyspace share its
    /// tables, and have their own tasks and runners.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// How many partitions each bucket is spread over, and so how many runners can work at once:
    /// 1 to 1,024, by default 16. Fixed at creation.
    pub fn shards(mut self, shards: u16) -> Self {
        self.shards = Some(shards);
        self
    }

    /// How much time one index partition covers: whole seconds up to an hour, by default a
    /// minute. It has no bearing on punctuality. Fixed at creation.
    pub fn bucket(mut self, bucket: Duration) -> Self {
        self.bucket = Some(bucket);
        self
    }

    /// Uses `LOCAL_QUORUM` and `LOCAL_SERIAL` in place of `QUORUM` and `SERIAL`.
    /// Every process that uses the schedule must then be in the same datacenter.
    pub fn one_datacenter(mut self) -> Self {
        self.consistency = (Consistency::LocalQuorum, SerialConsistency::LocalSerial);
        self
    }

    /// Creates the tables and the schedule where they are missing, and opens it.
    /// The keyspace must exist.
    ///
    /// If it is dropped or fails, calling it again finishes the job.
    pub async fn create(self) -> Result<Schedule, Error> {
        let catalog = self.catalog()?;
        catalog.create_tables().await?;
        let shards = self.shards.unwrap_or(DEFAULT_SHARDS);
        let bucket = self.bucket.unwrap_or(DEFAULT_BUCKET);
        catalog.register(&self.name, shards, bucket).await?;
        self.open().await
    }

    /// Opens a schedule that exists. It writes nothing, so dropping it is harmless.
    pub async fn open(self) -> Result<Schedule, Error> {
        let catalog = self.catalog()?;
        let layout = catalog.layout(&self.name).await?;
        let (shards, bucket) = (layout.shards, layout.bucket);
        let same = self.shards.is_none_or(|asked| asked == shards);
        require(same, "`shards`", format_args!("{shards}, as at creation"))?;
        let same = self.bucket.is_none_or(|asked| asked == bucket);
        require(same, "`bucket`", format_args!("{bucket:?}, as at creation"))?;
        let store = Arc::new(Store::open(catalog, self.name, layout).await?);
        Ok(Schedule { store })
    }

    fn catalog(&self) -> Result<Catalog, Error> {
        check_name("a schedule's name", &self.name)?;
        let fits = self.shards.is_none_or(|shards| SHARDS.contains(&shards));
        require(fits, "`shards`", format_args!("in {SHARDS:?}"))?;
        let bucket = self.bucket.unwrap_or(DEFAULT_BUCKET);
        let fits = bucket.subsec_nanos() == 0 && BUCKET_SECONDS.contains(&bucket.as_secs());
        let expected = format!("whole seconds in {BUCKET_SECONDS:?}");
        require(fits, "`bucket`", expected)?;
        Catalog::new(self.db.clone(), &self.keyspace, self.consistency)
    }
}

//! The tables of one keyspace: their format version, and the schedules in them.

use std::time::Duration;

use query_group::{Client, Rows};
use scylla::serialize::row::SerializeRow;
use scylla::statement::{Consistency, SerialConsistency, Statement};

use super::{Layout, Result};
use crate::Error;
use crate::error::require;
use crate::time::Millis;

/// Raise this with any change that an earlier release would misread.
const FORMAT: i32 = 1;

const SCHEMA: &str = include_str!("schema.cql");

#[derive(Debug)]
pub(crate) struct Catalog {
    pub(super) db: Client,
    pub(super) keyspace: String,
    consistency: (Consistency, SerialConsistency),
}

impl Catalog {
    pub(crate) fn new(
        db: Client,
        keyspace: &str,
        consistency: (Consistency, SerialConsistency),
    ) -> Result<Self, Error> {
        let keyspace = keyspace.trim();
        let quoted = keyspace.strip_prefix('"').and_then(|k| k.strip_suffix('"'));
        let keyspace = quoted.map_or_else(|| keyspace.to_ascii_lowercase(), str::to_owned);
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        let legal = !keyspace.is_empty() && keyspace.bytes().all(legal);
        require(legal, "a keyspace's name", "letters, digits and `_`")?;
        Ok(Self {
            db,
            keyspace,
            consistency,
        })
    }

    /// `text` in this keyspace. Every statement of this crate is safe to repeat.
    pub(super) fn statement(&self, text: &str) -> Statement {
        let mut statement = Statement::new(text.replace("{ks}", &format!("\"{}\"", self.keyspace)));
        statement.set_consistency(self.consistency.0);
        statement.set_serial_consistency(Some(self.consistency.1));
        statement.set_is_idempotent(true);
        statement
    }

    async fn query(&self, text: &str, values: impl SerializeRow) -> Result<Rows> {
        self.db.query(self.statement(text), values).await
    }

    /// The format is recorded last, so tables that have one are complete.
    pub(crate) async fn create_tables(&self) -> Result<(), Error> {
        if self.has_tables().await? {
            return Ok(());
        }
        for definition in SCHEMA.trim_end().split_terminator(';') {
            let session = self.db.session();
            let created = session.query_unpaged(self.statement(definition), ());
            Box::pin(created).await.map_err(query_group::Error::from)?;
        }
        let record = "UPDATE {ks}.schedule_catalog SET format = ? \
                      WHERE catalog = 0 IF format = null";
        self.query(record, (FORMAT,)).await?;
        self.has_tables().await.map(drop)
    }

    pub(crate) async fn register(&self, name: &str, shards: u16, bucket: Duration) -> Result<()> {
        let register = "INSERT INTO {ks}.schedule_catalog \
                        (catalog, schedule, shards, bucket_seconds, origin) \
                        VALUES (0, ?, ?, ?, toTimestamp(now())) IF NOT EXISTS";
        let values = (name, i32::from(shards), bucket.as_secs() as i32);
        self.query(register, values).await.map(drop)
    }

    pub(crate) async fn layout(&self, name: &str) -> Result<Layout, Error> {
        let found = match self.has_tables().await? {
            true => self.read_layout(name).await?,
            false => None,
        };
        found.ok_or_else(|| Error::NotCreated {
            keyspace: self.keyspace.clone(),
            name: name.to_owned(),
        })
    }

    /// The server's time, if the tables are there and of a format that this release knows.
    pub(crate) async fn check_format(&self) -> Result<Option<Millis>, Error> {
        match self.read_format().await? {
            Some((Some(found), _)) if found > FORMAT => Err(Error::NewerFormat {
                found,
                supported: FORMAT,
            }),
            Some((Some(_), now)) => Ok(Some(now)),
            _ => Ok(None),
        }
    }

    async fn has_tables(&self) -> Result<bool, Error> {
        let find = "SELECT table_name FROM system_schema.tables \
                    WHERE keyspace_name = ? AND table_name = 'schedule_catalog'";
        let found = self.db.query(find, (&self.keyspace,)).await?;
        Ok(found.rows_num() > 0 && self.check_format().await?.is_some())
    }

    /// Every later format has to keep this query working.
    async fn read_format(&self) -> Result<Option<(Option<i32>, Millis)>> {
        let read = "SELECT format, toTimestamp(now()) FROM {ks}.schedule_catalog \
                    WHERE catalog = 0 LIMIT 1";
        Ok(self.query(read, ()).await?.maybe_first_row()?)
    }

    async fn read_layout(&self, name: &str) -> Result<Option<Layout>> {
        let read = "SELECT shards, bucket_seconds, origin FROM {ks}.schedule_catalog \
                    WHERE catalog = 0 AND schedule = ?";
        let row = self.query(read, (name,)).await?.maybe_first_row()?;
        Ok(row.map(|(shards, seconds, origin): (i32, i32, _)| Layout {
            shards: shards as u16,
            bucket: Duration::from_secs(seconds as u64),
            origin,
        }))
    }
}

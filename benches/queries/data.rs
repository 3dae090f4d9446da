//! The tables that are read. Rows are numbered, and each holds its number, so answers can be checked.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use scylla::client::session::Session;
use scylla::deserialize::row::{ColumnIterator, DeserializeRow};
use scylla::deserialize::value::DeserializeValue;
use scylla::errors::{DeserializationError, TypeCheckError};
use scylla::frame::response::result::ColumnSpec;
use scylla::value::CqlValue::{self, BigInt, Blob, Int, Text};
use testkit::Keyspace;
use uuid::Uuid;

use crate::keys::{KEYS, WIDTH};

const ROW_BYTES: usize = 100;

/// Nodes that have just started, and share a few cores, let some writes time out.
const LOAD_ATTEMPTS: usize = 5;

/// The value of column `v` in row number `id`. Payloads sort as their numbers do.
pub(crate) fn payload(id: i32) -> [u8; ROW_BYTES] {
    let mut payload = [b'.'; ROW_BYTES];
    payload[..4].copy_from_slice(&id.to_be_bytes());
    payload
}

/// The number of a row whose last column is `v`.
pub(crate) struct RowId(pub(crate) i32);

impl<'frame, 'meta> DeserializeRow<'frame, 'meta> for RowId {
    fn type_check(specs: &[ColumnSpec]) -> Result<(), TypeCheckError> {
        <&[u8] as DeserializeValue>::type_check(specs.last().unwrap().typ())
    }

    fn deserialize(row: ColumnIterator<'frame, 'meta>) -> Result<Self, DeserializationError> {
        let cell = row.last().unwrap()?;
        let bytes = <&[u8] as DeserializeValue>::deserialize(cell.spec.typ(), cell.slice)?;
        let id = i32::from_be_bytes(*bytes.first_chunk().unwrap());
        assert_eq!(bytes, payload(id));
        Ok(Self(id))
    }
}

/// A table named `t`, in some keyspace. Key `k` has the rows from `k * rows_per_key` on.
#[derive(Clone, Copy)]
pub(crate) struct Table {
    /// Tables of one slot replace each other: the memtables cannot hold them all at once.
    slot: &'static str,
    schema: &'static [&'static str],
    /// The columns other than `v`, and their values in the row of a given number.
    columns: &'static str,
    cells: fn(i32) -> Vec<CqlValue>,
    pub(crate) rows_per_key: i32,
    replication: usize,
    on_disk: bool,
}

/// A partition for each key.
pub(crate) const POINTS: Table = Table {
    slot: "points",
    schema: &["CREATE TABLE t (k int PRIMARY KEY, v blob)"],
    columns: "k",
    cells: |id| vec![Int(id)],
    rows_per_key: 1,
    replication: 1,
    on_disk: false,
};

/// A row for each key, a thousand to a partition.
pub(crate) const WIDE: Table = Table {
    slot: "shapes",
    schema: &["CREATE TABLE t (p int, c int, v blob, PRIMARY KEY (p, c))"],
    columns: "p, c",
    cells: |id| vec![Int(id / WIDTH), Int(id % WIDTH)],
    ..POINTS
};

/// A partition of five rows for each key, the latest first.
pub(crate) const TIMELINES: Table = Table {
    schema: &["CREATE TABLE t (p int, c int, v blob, PRIMARY KEY (p, c)) \
               WITH CLUSTERING ORDER BY (c DESC)"],
    cells: |id| vec![Int(id / 5), Int(id % 5)],
    rows_per_key: 5,
    ..WIDE
};

/// As [`WIDE`], with two rows for each key and a static column.
pub(crate) const NESTED: Table = Table {
    schema: &["CREATE TABLE t (p int, a int, b int, s int STATIC, v blob, PRIMARY KEY (p, a, b))"],
    columns: "p, a, b, s",
    cells: |id| [id / 2 / WIDTH, id / 2 % WIDTH, id % 2, 0].map(Int).into(),
    rows_per_key: 2,
    ..WIDE
};

/// Keys that share an account in [`INDEXER`].
pub(crate) const PER_ACCOUNT: i32 = 10_000;

/// An indexer's history: for each key, its values at heights 0, 10 and 20.
pub(crate) const INDEXER: Table = Table {
    schema: &[
        "CREATE TABLE t (account text, data_key text, height bigint, v blob, \
               PRIMARY KEY ((account, data_key), height)) WITH CLUSTERING ORDER BY (height DESC)",
    ],
    columns: "account, data_key, height",
    cells: |id| {
        let height = BigInt((id % 3 * 10).into());
        vec![Text(account(id / 3)), Text(data_key(id / 3)), height]
    },
    rows_per_key: 3,
    ..WIDE
};

pub(crate) fn account(key: i32) -> String {
    format!("account-{}", key / PER_ACCOUNT)
}

pub(crate) fn data_key(key: i32) -> String {
    format!("state/{}", key % PER_ACCOUNT)
}

/// As [`POINTS`], with a view by a second key.
pub(crate) const VIEWED: Table = Table {
    schema: &[
        "CREATE TABLE t (k int PRIMARY KEY, alias uuid, v blob)",
        "CREATE MATERIALIZED VIEW by_alias AS SELECT * FROM t \
         WHERE alias IS NOT NULL AND k IS NOT NULL PRIMARY KEY (alias, k)",
    ],
    columns: "k, alias",
    cells: |id| vec![Int(id), CqlValue::Uuid(alias(id))],
    ..WIDE
};

pub(crate) fn alias(key: i32) -> Uuid {
    Uuid::from_u128(key as u128)
}

impl Table {
    /// The same, with a replica on each of three nodes.
    pub(crate) fn replicated(mut self) -> Self {
        self.replication = 3;
        self
    }

    /// The same, read from SSTables and not from the memtable.
    pub(crate) fn flushed(mut self) -> Self {
        self.on_disk = true;
        self
    }

    /// The table's keyspace. The table is loaded unless an earlier run left it as it should be.
    pub(crate) async fn keyspace(self) -> Keyspace {
        let label = format!("{}{}", self.slot, if self.on_disk { "_disk" } else { "" });
        // Dropping any table flushes every table that the commit log holds writes of.
        let skip_commit_log = async |session: Arc<Session>| {
            let name = session.get_keyspace().unwrap();
            let alter = format!("ALTER KEYSPACE {name} WITH durable_writes = false");
            session.query_unpaged(alter, ()).await.unwrap();
        };
        let marker = ["CREATE TABLE loaded (definition text PRIMARY KEY)"];
        let keyspace = Keyspace::kept(&label, self.replication, &marker, skip_commit_log).await;
        let (session, definition) = (keyspace.session().await, (self.schema[0],));
        let loaded = "SELECT definition FROM loaded WHERE definition = ?";
        let loaded = session.query_unpaged(loaded, definition).await.unwrap();
        // Where the rows are changes the ratios severalfold.
        let in_place = async || has_sstables(&session).await == self.on_disk;
        if loaded.into_rows_result().unwrap().rows_num() == 0 || !in_place().await {
            let drop_view = "DROP MATERIALIZED VIEW IF EXISTS by_alias";
            keyspace
                .run(&["TRUNCATE loaded", drop_view, "DROP TABLE IF EXISTS t"])
                .await;
            keyspace.run(self.schema).await;
            self.load(&session).await;
            let mark = "INSERT INTO loaded (definition) VALUES (?)";
            session.query_unpaged(mark, definition).await.unwrap();
            if !in_place().await {
                eprintln!("    the server is short of memory, so the next row reads SSTables");
            }
        }
        keyspace
    }

    async fn load(self, session: &Session) {
        let markers = "?, ".repeat(self.columns.split(',').count());
        let insert = format!("INSERT INTO t ({}, v) VALUES ({markers}?)", self.columns);
        let insert = &session.prepare(insert).await.unwrap();
        let write = |id| async move {
            let mut values = (self.cells)(id);
            values.push(Blob(payload(id).into()));
            for attempt in 1.. {
                match session.execute_unpaged(insert, &values).await {
                    Ok(_) => break,
                    Err(error) => assert!(attempt < LOAD_ATTEMPTS, "cannot load: {error}"),
                }
            }
        };
        let ids = stream::iter(0..KEYS * self.rows_per_key);
        ids.for_each_concurrent(128, write).await;
        if self.on_disk {
            flush(session).await;
        }
    }
}

/// CQL has no statement that flushes, but a change to the memtable's settings does.
async fn flush(session: &Session) {
    let alter = "ALTER TABLE t WITH memtable_flush_period_in_ms = 1000";
    session.query_unpaged(alter, ()).await.unwrap();
    for _ in 0..300 {
        if has_sstables(session).await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    panic!("the server did not flush the table");
}

async fn has_sstables(session: &Session) -> bool {
    let usage = "SELECT mebibytes FROM system_views.disk_usage WHERE keyspace_name = ?";
    let keyspace = session.get_keyspace().unwrap();
    let usage = session.query_unpaged(usage, (&*keyspace,)).await.unwrap();
    let usage = usage.into_rows_result().unwrap();
    usage
        .rows::<(i64,)>()
        .unwrap()
        .any(|row| row.unwrap().0 > 0)
}

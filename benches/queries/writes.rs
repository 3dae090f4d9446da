//! Awaited writes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures::FutureExt;
use futures::future::join_all;
use query_group::Client;
use rand::Rng;
use scylla::serialize::row::SerializeRow;
use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;
use scylla::value::Counter;
use testkit::bench::{BUSY, Bench, Contest, LONE, Side, leak};
use testkit::{Keyspace, Server};

use crate::data::payload;
use crate::keys::{KEYS, Keys, WIDTH};
use crate::reader::{Values, in_group, prepare};

pub(crate) const ROWS: &str = "CREATE TABLE t (p int, c int, v blob, PRIMARY KEY (p, c))";
pub(crate) const INSERT: &str = "INSERT INTO t (p, c, v) VALUES (?, ?, ?)";
const COUNTERS: &str = "CREATE TABLE t (k int PRIMARY KEY, n counter)";
const INCREMENT: &str = "UPDATE t SET n = n + ? WHERE k = ?";

/// Puts each `WIDTH` neighbouring keys in one partition.
pub(crate) fn row_of<const WIDTH: i32>(key: i32) -> Values {
    Box::new((key / WIDTH, key % WIDTH, payload(key)))
}

pub(crate) async fn run(bench: &Bench) {
    if let Some(row) = bench.row("writes/rows", 3.0) {
        let (_keyspace, writer) = Writer::open(1, ROWS, INSERT, row_of::<8>).await;
        let keys = Keys::Runs { run: 8, count: 8 };
        // Four partitions to a batch are the most that stay under the server's warning.
        let contest = writer.against_plain(keys).by_hand(writer.by_hand(keys, 8));
        row.run(contest.by_hand(writer.by_hand(keys, 32))).await;
    }
    if let Some(row) = bench.row("writes/partitions", 1.45) {
        let (_keyspace, writer) = Writer::open(1, ROWS, INSERT, row_of::<1>).await;
        let keys = Keys::Scattered(64);
        row.run(writer.against_plain(keys).by_hand(writer.by_hand(keys, 10)))
            .await;
    }
    if let Some(row) = bench.row("writes/counters", 10.0) {
        let (_keyspace, writer) =
            Writer::open(1, COUNTERS, INCREMENT, |key| Box::new((Counter(1), key))).await;
        let keys = Keys::Repeated {
            count: 4,
            times: 16,
        };
        row.run(writer.against_plain(keys).by_hand(writer.by_hand(keys, 16)))
            .await;
        let total = "SELECT cast(sum(n) AS bigint) FROM t";
        let total = writer.client.query(total, ()).await.unwrap();
        let (total,): (i64,) = total.single_row().unwrap();
        assert_eq!(
            total as u64,
            writer.made.load(Relaxed),
            "each increment counts once"
        );
    }
    if let Some(row) = bench.row("writes/one", 0.95) {
        let (_keyspace, writer) = Writer::open(1, ROWS, INSERT, row_of::<1>).await;
        let ours = Side::requests("ours", LONE, move |rng| {
            writer.ours(rng.random_range(0..KEYS)).map(|()| 1)
        });
        let plain = Side::requests("plain", LONE, move |rng| {
            writer.plain(rng.random_range(0..KEYS)).map(|()| 1)
        });
        row.run(Contest::new(ours, [plain])).await;
    }
    if let Some(row) = bench.cluster_row("cluster/writes", 10.0).await {
        let (_keyspace, writer) = Writer::open(3, ROWS, INSERT, row_of::<WIDTH>).await;
        let keys = Keys::Within {
            run: WIDTH,
            count: 64,
        };
        row.run(writer.against_plain(keys).by_hand(writer.by_hand(keys, 64)))
            .await;
    }
}

/// One kind of write, done our way, the plain way and by hand. None may draw a warning.
pub(crate) struct Writer {
    client: Client,
    statement: PreparedStatement,
    values: fn(i32) -> Values,
    made: AtomicU64,
}

impl Writer {
    pub(crate) async fn open(
        replication: usize,
        table: &str,
        text: &str,
        values: fn(i32) -> Values,
    ) -> (Keyspace, &'static Self) {
        let keyspace = Keyspace::on(Server::shared().await, replication, &[table]).await;
        let session = keyspace.session().await;
        let writer = Self {
            statement: prepare(&session, text).await,
            client: Client::new(session),
            values,
            made: AtomicU64::new(0),
        };
        (keyspace, leak(writer))
    }

    fn values(&self, key: i32) -> Values {
        self.made.fetch_add(1, Relaxed);
        (self.values)(key)
    }

    async fn ours(&self, key: i32) {
        let reply = self.client.query(&self.statement, self.values(key)).await;
        assert_eq!(reply.unwrap().warnings().next(), None);
    }

    async fn plain(&self, key: i32) {
        let reply = self
            .client
            .session()
            .execute_unpaged(&self.statement, self.values(key));
        assert_eq!(reply.await.unwrap().warnings().next(), None);
    }

    fn against_plain(&'static self, keys: Keys) -> Contest {
        let ours = Side::requests("ours", BUSY, move |rng| {
            in_group(keys.draw(rng).into_iter().map(|key| self.ours(key)))
        });
        Contest::new(
            ours,
            Side::plain(BUSY, move |rng| keys.draw(rng), move |key| self.plain(key)),
        )
    }

    /// Each request sends a batch for every `size` of its keys.
    pub(crate) fn by_hand(&'static self, keys: Keys, size: usize) -> Side {
        Side::requests(format!("batches of {size}").leak(), BUSY, move |rng| {
            let keys = keys.draw(rng);
            async move {
                let batches = keys.chunks(size).map(|keys| {
                    let values = keys.iter().map(|&key| self.values(key)).collect();
                    send_batch(&self.client, &self.statement, values)
                });
                join_all(batches).await;
                keys.len()
            }
        })
    }
}

/// Sends one unlogged batch on the plain driver. The server takes increments in those too.
pub(crate) async fn send_batch(
    client: &Client,
    statement: &PreparedStatement,
    values: Vec<impl SerializeRow>,
) {
    let statements = vec![statement.clone().into(); values.len()];
    let batch = Batch::new_with_statements(BatchType::Unlogged, statements);
    let reply = client.session().batch(&batch, values).await;
    assert_eq!(reply.unwrap().warnings().next(), None);
}

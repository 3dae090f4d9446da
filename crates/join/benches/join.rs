//! The `join/` rows: the amount per customer, over 200,000 orders of five details each.
//!
//! Rates are in orders. Every side checks its answer.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use query_group::Client;
use query_group_join::{Join, Segment, Table};
use scylla::client::session::Session;
use scylla::routing::partitioner::{Murmur3Partitioner, Partitioner};
use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;
use testkit::Keyspace;
use testkit::bench::{Bench, Contest, Round, Sample, Side, leak};

const ORDERS: i32 = 200_000;
const LINES: i32 = 5;
const CUSTOMERS: i32 = 1000;
const WINDOW: usize = 128;

/// Lookups in turn cost the same for each order, so their rate is taken on this part of the ring.
const LOOP_SHARE: u64 = 64;

const TABLES: [&str; 2] = [
    "CREATE TABLE orders (id int PRIMARY KEY, customer int, day int)",
    "CREATE TABLE details (order_id int, line int, product int, amount bigint, PRIMARY KEY (order_id, line))",
];

type Totals = HashMap<i32, i64>;

fn amount(id: i32, line: i32) -> i64 {
    i64::from(id % 997 + line)
}

async fn load(session: Arc<Session>) {
    let order = "INSERT INTO orders (id, customer, day) VALUES (?, ?, ?)";
    let detail = "INSERT INTO details (order_id, line, product, amount) VALUES (?, ?, ?, ?)";
    let mut batch = Batch::new(BatchType::Unlogged);
    batch.append_statement(session.prepare(order).await.unwrap());
    let detail = session.prepare(detail).await.unwrap();
    (0..LINES).for_each(|_| batch.append_statement(detail.clone()));
    let store = async |id| {
        let line = |line| (id, line, (id + line) % 50, amount(id, line));
        let values = (
            (id, id % CUSTOMERS, id % 365),
            line(0),
            line(1),
            line(2),
            line(3),
            line(4),
        );
        session.batch(&batch, values).await.unwrap();
    };
    stream::iter(0..ORDERS)
        .for_each_concurrent(WINDOW, store)
        .await;
}

struct Fixture {
    session: Arc<Session>,
    join: Join<(i32,), (i64,)>,
    scan_orders: PreparedStatement,
    scan_details: PreparedStatement,
    lookup: PreparedStatement,
}

/// The first segments of the ring, and the right answer for them.
struct Job {
    segments: &'static [Segment],
    orders: u64,
    totals: Totals,
}

impl Fixture {
    async fn new() -> &'static Self {
        let session = Keyspace::kept("join", 1, &TABLES, load)
            .await
            .session()
            .await;
        let prepare = async |text: &str| {
            let mut statement = session.prepare(text).await.unwrap();
            statement.set_use_cached_result_metadata(true);
            statement
        };
        let join = Join::inner(
            Table::new("orders", ["customer"]),
            Table::new("details", ["amount"]),
        );
        leak(Self {
            join: join.prepare(&Client::new(session.clone())).await.unwrap(),
            scan_orders: prepare("SELECT id, customer FROM orders WHERE token(id) > ? AND token(id) <= ?").await,
            scan_details: prepare(
                "SELECT order_id, amount FROM details WHERE token(order_id) > ? AND token(order_id) <= ?",
            )
            .await,
            lookup: prepare("SELECT amount FROM details WHERE order_id = ?").await,
            session,
        })
    }

    fn job(&'static self, round: Round, share: u64) -> Job {
        let all = self.join.segments();
        let segments = &all[..round.size(all.len() as u64 / share) as usize];
        let last_token = segments[segments.len() - 1].end();
        let mut job = Job {
            segments,
            orders: 0,
            totals: Totals::new(),
        };
        for id in 0..ORDERS {
            if Murmur3Partitioner.hash_one(&id.to_be_bytes()).value() <= last_token {
                job.orders += 1;
                *job.totals.entry(id % CUSTOMERS).or_default() +=
                    (0..LINES).map(|line| amount(id, line)).sum::<i64>();
            }
        }
        job
    }

    /// Times `work`, but not the making of its job.
    fn side<F>(
        &'static self,
        name: &'static str,
        share: u64,
        work: impl Fn(Job) -> F + Copy + Send + Sync + 'static,
    ) -> Side
    where
        F: Future<Output = ()> + Send,
    {
        Side::new(name, move |round| {
            let job = self.job(round, share);
            Sample::of(async move {
                let orders = job.orders;
                work(job).await;
                orders
            })
        })
    }

    async fn merge(&self, job: Job) {
        let join = self.join.over(job.segments.iter().copied()).unwrap();
        let totals = join.fold(
            Totals::new,
            |totals, pair| *totals.entry(pair.parent.0).or_default() += pair.child.0,
            |totals, part| {
                part.into_iter()
                    .for_each(|(key, sum)| *totals.entry(key).or_default() += sum)
            },
        );
        assert_eq!(totals.await.unwrap(), job.totals);
    }

    async fn look_up(&self, job: Job, at_once: usize) {
        let bounds = (i64::MIN, job.segments[job.segments.len() - 1].end());
        let orders = self
            .session
            .execute_iter(self.scan_orders.clone(), bounds)
            .await
            .unwrap();
        let lookups = orders
            .rows_stream::<(i32, i32)>()
            .unwrap()
            .map(|order| async move {
                let (id, customer) = order.unwrap();
                let details = self
                    .session
                    .execute_unpaged(&self.lookup, (id,))
                    .await
                    .unwrap();
                let details = details.into_rows_result().unwrap();
                (
                    customer,
                    details
                        .rows::<(i64,)>()
                        .unwrap()
                        .map(|row| row.unwrap().0)
                        .sum::<i64>(),
                )
            });
        let (mut sums, mut totals) = (lookups.buffer_unordered(at_once), Totals::new());
        while let Some((customer, sum)) = sums.next().await {
            *totals.entry(customer).or_default() += sum;
        }
        assert_eq!(totals, job.totals);
    }

    /// Reads and decodes what the join does, as many segments at once, and merges nothing.
    async fn scan(&'static self, job: Job) {
        let scan = move |segment: Segment| async move {
            let pages = |statement: &PreparedStatement| {
                self.session
                    .execute_iter(statement.clone(), (segment.start(), segment.end()))
            };
            let orders = async {
                let rows = pages(&self.scan_orders)
                    .await
                    .unwrap()
                    .rows_stream::<(i32, i32)>();
                rows.unwrap()
                    .try_fold(0, async |count, _| Ok(count + 1))
                    .await
                    .unwrap()
            };
            let amount = async {
                let rows = pages(&self.scan_details)
                    .await
                    .unwrap()
                    .rows_stream::<(i32, i64)>();
                rows.unwrap()
                    .try_fold(0, async |sum, row| Ok(sum + row.1))
                    .await
                    .unwrap()
            };
            tokio::join!(orders, amount)
        };
        let tasks = stream::iter(job.segments.to_vec()).map(|segment| tokio::spawn(scan(segment)));
        let parts = tasks.buffer_unordered(self.join.parallelism());
        let found = parts.try_fold((0, 0), async |all, part: (u64, i64)| {
            Ok((all.0 + part.0, all.1 + part.1))
        });
        assert_eq!(
            found.await.unwrap(),
            (job.orders, job.totals.values().sum())
        );
    }
}

#[tokio::main]
async fn main() {
    type Baseline = fn(&'static Fixture) -> Side;
    let rows: [(_, _, Baseline); 3] = [
        ("join/loop", 30.0, |f| {
            f.side("lookups in turn", LOOP_SHARE, move |job| f.look_up(job, 1))
        }),
        ("join/window", 2.0, |f| {
            f.side("128 lookups at once", 1, move |job| f.look_up(job, WINDOW))
        }),
        ("join/scan", 0.9, |f| {
            f.side("two scans", 1, move |job| f.scan(job))
        }),
    ];
    let bench = Bench::from_args();
    for (name, target, baseline) in rows {
        if let Some(row) = bench.row(name, target) {
            let fixture = Fixture::new().await;
            let ours = fixture.side("join", 1, move |job| fixture.merge(job));
            row.run(Contest::new(ours, [baseline(fixture)]).rounds(5))
                .await;
        }
    }
}

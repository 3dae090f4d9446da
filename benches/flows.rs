//! Flows and the profile on a real server. See `docs/benchmarks.md`.
//!
//! A program of its own, because the profile's row installs a tracing subscriber for good.

#![allow(
    dead_code,
    reason = "the tables and readers are shared with the `queries` benchmark"
)]

#[path = "queries/data.rs"]
mod data;
#[path = "queries/keys.rs"]
mod keys;
#[path = "queries/reader.rs"]
mod reader;

use std::time::Duration;

use futures::future::join_all;
use futures::stream::{self, StreamExt};
use query_group::{
    Backend, Batcher, Client, Flow, MemberId, Profile, Reply, Unanswered, async_trait,
};
use rand::Rng;
use rand::seq::SliceRandom;
use testkit::bench::{Bench, Contest, LONE, Round, Side, leak};
use tracing_subscriber::prelude::*;

use crate::keys::Keys;
use crate::reader::{Read, Reader, in_group};

const SLOTS: usize = 8;
const ROUND_TRIP: Duration = Duration::from_millis(2);
/// Twenty large orders: enough that chance does not decide how many share a batch.
const ORDERS: u64 = 400;

const POINT: Read = Read {
    table: data::POINTS,
    text: "SELECT v FROM t WHERE k = ?",
    values: |key| Box::new((key,)),
    rows: &[0],
};

/// The keys of an order's attachments.
type Order = Vec<i32>;

#[tokio::main]
async fn main() {
    let bench = Bench::from_args();
    if let Some(row) = bench.row("flows/batches", 4.0) {
        let (reader, _relay) = distant_reader().await;
        let batches = Side::job("fixed batches", move |round| async move {
            let orders = orders(round, false);
            for batch in orders.chunks(SLOTS) {
                join_all(batch.iter().map(|order| read_plain(reader, order))).await;
            }
            reads(&orders)
        });
        row.run(Contest::new(flow(reader, false), [batches]).rounds(5))
            .await;
    }
    if let Some(row) = bench.row("flows/window", 1.5) {
        let (reader, _relay) = distant_reader().await;
        let window = Side::job("buffer_unordered", move |round| async move {
            let orders = orders(round, true);
            let each = Vec::from_iter(orders.iter().map(|order| read_plain(reader, order)));
            stream::iter(each).buffer_unordered(SLOTS).count().await;
            reads(&orders)
        });
        row.run(Contest::new(flow(reader, true), [window]).rounds(5))
            .await;
    }
    if let Some(row) = bench.row("flows/scale", 0.7) {
        let echo = leak(Batcher::new(Echo));
        row.run(scale(move |index| echo.call(index))).await;
    }
    if let Some(row) = bench.row("flows/scale-empty", 0.7) {
        row.run(scale(|index| async move { Ok(index) })).await;
    }
    if let Some(row) = bench.row("flows/profile", 0.85) {
        tracing_subscriber::registry().with(Profile::layer()).init();
        let (reader, keys) = (POINT.open().await, Keys::Scattered(64));
        let recording = Side::requests("recording", LONE, move |rng| {
            let group = in_group(keys.draw(rng).into_iter().map(|key| reader.ours(key)));
            async move {
                let (reads, profile) = Profile::record(group).await;
                assert!(!profile.duration().is_zero());
                reads
            }
        });
        row.run(Contest::new(recording, [reader.grouped(LONE, keys)]).rounds(15))
            .await;
    }
}

async fn distant_reader() -> (&'static Reader, testkit::Relay) {
    let relay = POINT.table.keyspace().await.relay(ROUND_TRIP);
    (
        POINT.open_on(Client::new(relay.session().await)).await,
        relay,
    )
}

/// Orders of 1 or 2 attachments, but 50 for one in twenty, shuffled.
fn orders(round: Round, largest_last: bool) -> Vec<Order> {
    let mut rng = round.rng(0);
    let size = |order| {
        if order % 20 == 0 {
            50
        } else {
            rng.random_range(1..=2)
        }
    };
    let mut sizes: Vec<usize> = (0..round.size(ORDERS)).map(size).collect();
    sizes.shuffle(&mut rng);
    if largest_last {
        sizes.push(sizes.iter().sum::<usize>() / (SLOTS - 1));
    }
    let mut keys = Keys::Scattered(sizes.iter().sum())
        .draw(&mut rng)
        .into_iter();
    sizes
        .into_iter()
        .map(|size| keys.by_ref().take(size).collect())
        .collect()
}

fn reads(orders: &[Order]) -> u64 {
    orders.iter().map(|order| order.len() as u64).sum()
}

async fn read_plain(reader: &Reader, order: &Order) {
    for &key in order {
        reader.plain(key).await;
    }
}

/// Each order's cost is given, from its number of attachments.
fn flow(reader: &'static Reader, largest_last: bool) -> Side {
    Side::job("flow", move |round| async move {
        let orders = orders(round, largest_last);
        let mut flow = Flow::<(), ()>::new(SLOTS);
        for order in &orders {
            let read = async move {
                for &key in order {
                    reader.ours(key).await;
                }
                Ok(())
            };
            flow.add(read).cost(ROUND_TRIP * order.len() as u32);
        }
        flow.try_run().await.unwrap();
        reads(&orders)
    })
}

/// Answers at once, so that a server's time does not hide the flow's.
struct Echo;

#[async_trait]
impl Backend for Echo {
    type Query = usize;
    type Answer = usize;

    async fn flush(&self, queries: Vec<(usize, Reply<usize>)>) {
        Reply::send_all(queries.into_iter().map(|(query, reply)| (reply, query)));
    }
}

/// Builds and runs flows in which each member has a random cost, and waits for two earlier members
/// chosen at random: the worst case for the processor's caches.
fn scale<F>(work: impl Fn(usize) -> F + Copy + Send + Sync + 'static) -> Contest
where
    F: Future<Output = Result<usize, Unanswered>> + Send + 'static,
{
    let side = |name, members| {
        Side::requests(name, LONE, move |rng| {
            let (mut flow, mut ids) = (Flow::new(SLOTS), Vec::<MemberId>::new());
            for index in 0..members {
                let cost = Duration::from_micros(rng.random_range(1..1000));
                let mut member = flow.add(work(index)).cost(cost);
                for _ in 0..index.min(2) {
                    member = member.after(ids[rng.random_range(0..index)]);
                }
                ids.push(member.id());
            }
            async move {
                assert!(flow.try_run().await.unwrap().into_iter().eq(0..members));
                members
            }
        })
    };
    Contest::new(side("100,000", 100_000), [side("10,000", 10_000)])
}

//! Many callers, whose queries meet in the client.

use std::time::{Duration, Instant};

use futures::FutureExt;
use rand::Rng;
use rand_distr::Exp;
use testkit::bench::{BUSY, Bench, Contest, Plain, Round, Sample, Side, percentile};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use crate::keys::{KEYS, Keys};
use crate::reader::in_group;
use crate::reads::{PARTITION, partitions_in};

const TAIL_KEYS: usize = 8;

/// With fewer in a round, its p99 would hang on a handful of requests.
const TAIL_REQUESTS: u64 = 1500;

pub(crate) async fn run(bench: &Bench) {
    if let Some(row) = bench.row("load/single", 1.8) {
        let reader = PARTITION.open().await;
        let ours = Side::requests("ours", 512, move |rng| {
            reader.ours(rng.random_range(0..KEYS)).map(|()| 1)
        });
        let plain = Side::requests("plain", 512, move |rng| {
            reader.plain(rng.random_range(0..KEYS)).map(|()| 1)
        });
        row.run(Contest::new(ours, [plain])).await;
    }
    if let Some(row) = bench.row("load/skew", 1.3) {
        let (reader, keys) = (PARTITION.open().await, Keys::Skewed(64));
        let by_hand = reader.by_hand(64, keys, partitions_in(64)).await;
        row.run(Contest::new(reader.grouped(64, keys), [by_hand]))
            .await;
    }
    if let Some(row) = bench.row("load/tail", 1.0) {
        let reader = PARTITION.open().await;
        let top = row
            .top_rate(&reader.plain_sides(BUSY, Keys::Scattered(TAIL_KEYS)))
            .await;
        let rate = top / TAIL_KEYS as f64 / 2.0;
        let ours = arrivals("ours", rate, move |keys| {
            in_group(keys.into_iter().map(move |key| reader.ours(key)))
        });
        let plain = Plain::ALL.map(|way| {
            arrivals(way.name(), rate, move |keys| {
                way.run(keys, move |key| reader.plain(key))
            })
        });
        row.run(Contest::new(ours, plain).rounds(5)).await;
    }
}

/// Requests arrive at random, `rate` a second, whether or not the earlier ones are done.
fn arrivals<F>(
    name: &'static str,
    rate: f64,
    request: impl Fn(Vec<i32>) -> F + Copy + Send + Sync + 'static,
) -> Side
where
    F: Future<Output = usize> + Send + 'static,
{
    // On a thread, as tokio's timers would bunch the arrivals of each millisecond.
    let start_all = move |round: Round| {
        let (mut rng, mut due, runtime) = (round.rng(0), Instant::now(), Handle::current());
        let arrive = |_| {
            due += Duration::from_secs_f64(rng.sample(Exp::new(rate).unwrap()));
            let (request, due) = (request(Keys::Scattered(TAIL_KEYS).draw(&mut rng)), due);
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            runtime.spawn(request.map(move |_| due.elapsed()))
        };
        (0..round.size(TAIL_REQUESTS))
            .map(arrive)
            .collect::<Vec<_>>()
    };
    Side::new(name, move |round| async move {
        let mut latencies = Vec::new();
        let sample = Sample::of(async {
            for request in spawn_blocking(move || start_all(round)).await.unwrap() {
                latencies.push(request.await.unwrap());
            }
            (latencies.len() * TAIL_KEYS) as u64
        });
        let sample = sample.await;
        let p99 = percentile(&mut latencies, 0.99).as_secs_f64();
        let cost = Some((p99 * 1e3, "ms at p99"));
        Sample {
            latencies,
            cost,
            ..sample
        }
    })
}

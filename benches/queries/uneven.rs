//! Chains of reads among which a few are slow, and must not hold up the rest.

use std::time::{Duration, Instant};

use futures::FutureExt;
use query_group::Client;
use rand::Rng;
use rand::rngs::StdRng;
use testkit::bench::{Contest, LONE, Side};

use crate::data::{POINTS, WIDE};
use crate::keys::{KEYS, Keys, WIDTH};
use crate::reader::{Read, Reader, in_group};
use crate::reads::{PARTITION, one_by_one};

/// So many rows of so many partitions take about ten times a point read. The row prints how many.
const SLOW_ROWS: i32 = 700;
const SLOW_PARTITIONS: i32 = 6;

/// An aggregate, which cannot fuse, over rows that end at a key.
const SLOW: Read = Read {
    table: WIDE,
    text: "SELECT max(v) FROM t WHERE p IN ? AND c > ? AND c <= ?",
    values: |key| {
        let partitions: Vec<_> = (0..SLOW_PARTITIONS)
            .map(|back| key / WIDTH - back)
            .collect();
        Box::new((partitions, key % WIDTH - SLOW_ROWS, key % WIDTH))
    },
    rows: &[0],
};

#[derive(Clone, Copy)]
enum Step {
    Quick(i32),
    Slow(i32),
}

fn chains(rng: &mut StdRng) -> Vec<Vec<Step>> {
    let keys = Keys::Scattered(64 * 5).draw(rng);
    let mut step = |&key: &i32| match rng.random_ratio(1, 20) {
        true => Step::Slow(slow_key(key)),
        false => Step::Quick(key),
    };
    let chains = keys.chunks(5);
    chains
        .map(|keys| keys.iter().map(&mut step).collect())
        .collect()
}

/// A key at which a slow read can end.
fn slow_key(key: i32) -> i32 {
    let partition = (key / WIDTH).max(SLOW_PARTITIONS - 1);
    partition * WIDTH + SLOW_ROWS + key % (WIDTH - SLOW_ROWS)
}

pub(crate) async fn contest(patience: Duration) -> Contest {
    // One client serves both tables, so the second is named with its keyspace.
    let points = POINTS.keyspace().await;
    let wide = WIDE.keyspace().await;
    let builder = points
        .builder()
        .keyspaces_to_fetch([points.name(), wide.name()]);
    let session = testkit::connect(builder).await;
    let client = Client::builder(session).patience(patience).build();
    let quick = PARTITION.open_on(client.clone()).await;
    let text = SLOW
        .text
        .replace("FROM t", &format!("FROM {}.t", wide.name()))
        .leak();
    let slow = Read { text, ..SLOW }.open_on(client).await;
    assert!(
        !slow.fuses().await,
        "this row needs a read that cannot fuse"
    );
    let slowness = slowness(quick, slow).await;

    let ours = move |step| async move {
        match step {
            Step::Quick(key) => quick.ours(key).await,
            Step::Slow(key) => slow.ours(key).await,
        }
    };
    let plain = move |step| async move {
        match step {
            Step::Quick(key) => quick.plain(key).await,
            Step::Slow(key) => slow.plain(key).await,
        }
    };
    let ours = Side::requests("ours", LONE, move |rng| {
        in_group(
            chains(rng)
                .into_iter()
                .map(move |chain| one_by_one(chain, ours).map(drop)),
        )
    });
    let plain = Side::plain(LONE, chains, move |chain| {
        one_by_one(chain, plain).map(drop)
    });
    let label = format!("rates are of chains; a slow read takes {slowness:.0} times a quick one");
    Contest::new(ours, plain).label(label)
}

/// How many times longer a slow read takes than a quick one, each alone, by their medians.
async fn slowness(quick: &Reader, slow: &Reader) -> f64 {
    let mut ratios = Vec::new();
    for key in (0..KEYS).step_by(100) {
        let start = Instant::now();
        quick.plain(key).await;
        let between = Instant::now();
        slow.plain(slow_key(key)).await;
        ratios.push(between.elapsed().div_duration_f64(between - start));
    }
    ratios.sort_by(f64::total_cmp);
    ratios[ratios.len() / 2]
}

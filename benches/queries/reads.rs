//! Point reads, on one node and on three.

use std::time::Duration;

use futures::FutureExt;
use query_group::{DEFAULT_PATIENCE, grouped};
use rand::rngs::StdRng;
use testkit::bench::{BUSY, Bench, Contest, LONE, Side};

use crate::data::{POINTS, Table, WIDE};
use crate::keys::{Keys, WIDTH};
use crate::reader::{HandFused, Read};
use crate::uneven;

pub(crate) const PARTITION: Read = Read {
    table: POINTS,
    text: "SELECT v FROM t WHERE k = ?",
    values: |key| Box::new((key,)),
    rows: &[0],
};

pub(crate) const ROW: Read = Read {
    table: WIDE,
    text: "SELECT v FROM t WHERE p = ? AND c = ?",
    values: |key| Box::new((key / WIDTH, key % WIDTH)),
    rows: &[0],
};

/// An aggregate cannot fuse. This one is cheap, so that the server's time does not hide ours.
const UNFUSABLE: Read = Read {
    text: "SELECT max(v) FROM t WHERE k = ?",
    ..PARTITION
};

pub(crate) fn partitions_in(keys: usize) -> HandFused {
    HandFused {
        text: "SELECT k, v FROM t WHERE k IN ?",
        values: |keys| Box::new((keys.to_vec(),)),
        keys,
    }
}

pub(crate) const ROWS_IN: HandFused = HandFused {
    text: "SELECT c, v FROM t WHERE p = ? AND c IN ?",
    values: |keys| {
        let rows: Vec<_> = keys.iter().map(|key| key % WIDTH).collect();
        Box::new((keys[0] / WIDTH, rows))
    },
    keys: 64,
};

pub(crate) async fn run(bench: &Bench) {
    let same = |table| table;
    if let Some(row) = bench.row("reads/partitions", 1.9) {
        row.run(partitions(same, BUSY, 64, 64).await).await;
    }
    if let Some(row) = bench.row("reads/partitions-lone", 1.6) {
        row.run(partitions(same, LONE, 64, 16).await).await;
    }
    if let Some(row) = bench.row("reads/rows", 4.0) {
        row.run(rows(same).await).await;
    }
    if let Some(row) = bench.row("reads/hot", 10.0) {
        row.run(one_row_repeated().await).await;
    }
    if let Some(row) = bench.row("reads/few", 0.9) {
        let two = partitions(same, LONE, 2, 2).await.label("2 keys");
        let eight = partitions(same, LONE, 8, 8).await.label("8 keys");
        row.run_variants([two, eight]).await;
    }
    if let Some(row) = bench.row("reads/one", 0.95) {
        row.run_variants(in_turn().await).await;
    }
    if let Some(row) = bench.row("reads/unfused", 0.95) {
        let reader = UNFUSABLE.open().await;
        assert!(
            !reader.fuses().await,
            "this row needs a read that cannot fuse"
        );
        row.run(reader.against_plain(BUSY, Keys::Scattered(64)))
            .await;
    }
    if let Some(row) = bench.row("reads/uneven", 0.9) {
        row.run(uneven::contest(DEFAULT_PATIENCE).await).await;
    }
    if let Some(mut row) = bench.row("reads/patience", None) {
        for millis in [0, 1, 2, 5, 1_000] {
            let contest = uneven::contest(Duration::from_millis(millis)).await;
            row.variant(contest.label(format!("{millis} ms"))).await;
        }
        row.finish();
    }
    if let Some(row) = bench.row("sstables/partitions", None) {
        row.run(partitions(Table::flushed, BUSY, 64, 64).await)
            .await;
    }
    if let Some(row) = bench.row("sstables/rows", None) {
        row.run(rows(Table::flushed).await).await;
    }
    if let Some(row) = bench.cluster_row("cluster/partitions", 3.0).await {
        row.run(partitions(Table::replicated, BUSY, 64, 64).await)
            .await;
    }
    if let Some(row) = bench.cluster_row("cluster/rows", 10.0).await {
        row.run(rows(Table::replicated).await).await;
    }
    if let Some(row) = bench.cluster_row("cluster/routed", 1.6).await {
        let reader = PARTITION.open().await;
        row.run(reader.against_plain(BUSY, Keys::Scattered(64)))
            .await;
    }
}

async fn partitions(
    copy: fn(Table) -> Table,
    callers: usize,
    count: usize,
    per_in: usize,
) -> Contest {
    let (reader, keys) = (PARTITION.on(copy).open().await, Keys::Scattered(count));
    let by_hand = reader.by_hand(callers, keys, partitions_in(per_in)).await;
    reader.against_plain(callers, keys).by_hand(by_hand)
}

async fn rows(copy: fn(Table) -> Table) -> Contest {
    let (reader, keys) = (
        ROW.on(copy).open().await,
        Keys::Within {
            run: WIDTH,
            count: 64,
        },
    );
    let by_hand = reader.by_hand(BUSY, keys, ROWS_IN).await;
    reader.against_plain(BUSY, keys).by_hand(by_hand)
}

async fn one_row_repeated() -> Contest {
    let (reader, keys) = (
        PARTITION.open().await,
        Keys::Repeated {
            count: 1,
            times: 64,
        },
    );
    let once = Side::requests("one read", BUSY, move |rng| {
        let keys = keys.draw(rng);
        reader.plain(keys[0]).map(move |()| keys.len())
    });
    reader.against_plain(BUSY, keys).by_hand(once)
}

/// Awaits each query before it makes the next, and returns their number.
pub(crate) async fn one_by_one<K, F: Future>(keys: Vec<K>, query: impl Fn(K) -> F) -> usize {
    let count = keys.len();
    for key in keys {
        query(key).await;
    }
    count
}

async fn in_turn() -> [Contest; 2] {
    let (reader, keys) = (PARTITION.open().await, Keys::Scattered(10));
    let ours = move |rng: &mut StdRng| one_by_one(keys.draw(rng), move |key| reader.ours(key));
    let plain = Side::requests("in turn", LONE, move |rng| {
        one_by_one(keys.draw(rng), move |key| reader.plain(key))
    });
    let inside = Side::requests("ours", LONE, move |rng| grouped(ours(rng)));
    [
        Contest::new(inside, [plain.clone()]).label("in a group"),
        Contest::new(Side::requests("ours", LONE, ours), [plain]).label("outside"),
    ]
}

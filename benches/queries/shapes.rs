//! Reads other than point reads.

use testkit::bench::{BUSY, Bench, Contest, LONE, Row, Side};

use crate::data::{INDEXER, NESTED, PER_ACCOUNT, TIMELINES, VIEWED, account, alias, data_key};
use crate::keys::{KEYS, Keys, WIDTH};
use crate::reader::{HandFused, Read, in_group};
use crate::reads::{PARTITION, ROW, partitions_in};

const WHOLE: Read = Read {
    table: TIMELINES,
    text: "SELECT c, v FROM t WHERE p = ?",
    values: |key| Box::new((key,)),
    rows: &[4, 3, 2, 1, 0],
};

const LATEST: Read = Read {
    text: "SELECT c, v FROM t WHERE p = ? LIMIT 3",
    rows: &[4, 3, 2],
    ..WHOLE
};

const ORDERED: Read = Read {
    table: TIMELINES,
    text: "SELECT v FROM t WHERE p = ? ORDER BY c ASC LIMIT ?",
    values: |key| Box::new((key, 2)),
    rows: &[0, 1],
};

const VIEW: Read = Read {
    table: VIEWED,
    text: "SELECT v FROM by_alias WHERE alias = ?",
    values: |key| Box::new((alias(key),)),
    rows: &[0],
};

const HEIGHT: i64 = 15;

const AS_OF: Read = Read {
    table: INDEXER,
    text: "SELECT v FROM t WHERE account = ? AND data_key = ? AND height <= ? LIMIT 1",
    values: |key| Box::new((account(key), data_key(key), HEIGHT)),
    rows: &[1],
};

const AS_OF_IN: HandFused = HandFused {
    text: "SELECT data_key, v FROM t WHERE account = ? AND data_key IN ? AND height <= ? \
           PER PARTITION LIMIT 1",
    values: |keys| {
        let data_keys: Vec<_> = keys.iter().copied().map(data_key).collect();
        Box::new((account(keys[0]), data_keys, HEIGHT))
    },
    keys: 100,
};

const PREFIX: Read = Read {
    table: NESTED,
    text: "SELECT v FROM t WHERE p = ? AND a = ?",
    rows: &[0, 1],
    ..ROW
};

pub(crate) async fn run(bench: &Bench) {
    if let Some(row) = bench.row("shapes/latest", 1.8) {
        let fused = "SELECT p, c, v FROM t WHERE p IN ? PER PARTITION LIMIT 3";
        row.run(timelines(LATEST, fused).await).await;
    }
    if let Some(row) = bench.row("shapes/whole", 1.7) {
        let fused = "SELECT p, c, v FROM t WHERE p IN ?";
        row.run(timelines(WHOLE, fused).await).await;
    }
    if let Some(row) = bench.row("shapes/indexer", 2.2) {
        let (reader, keys) = (
            AS_OF.open().await,
            Keys::Within {
                run: PER_ACCOUNT,
                count: 1000,
            },
        );
        let by_hand = reader.by_hand(4, keys, AS_OF_IN).await;
        row.run(reader.against_plain(4, keys).by_hand(by_hand))
            .await;
    }
    if let Some(row) = bench.row("shapes/each", 0.9) {
        each(row).await;
    }
    if let Some(row) = bench.row("shapes/text", 0.95) {
        let (reader, keys) = (PARTITION.open().await, Keys::Scattered(64));
        let read = move |key| reader.ours_as(PARTITION.text, key);
        let text = Side::requests("text", BUSY, move |rng| {
            in_group(keys.draw(rng).into_iter().map(read))
        });
        row.run(Contest::new(text, [reader.grouped(BUSY, keys)]))
            .await;
    }
}

async fn timelines(read: Read, text: &'static str) -> Contest {
    let (reader, keys) = (read.open().await, Keys::Scattered(64));
    let fused = HandFused {
        text,
        ..partitions_in(64)
    };
    let by_hand = reader.by_hand(BUSY, keys, fused).await;
    reader.against_plain(BUSY, keys).by_hand(by_hand)
}

/// Measures a shape at each size and load. Each request draws from one run of `run` keys.
async fn measure(row: &mut Row<'_>, name: &str, run: i32, read: Read) {
    for count in [8, 1000] {
        for (callers, load) in [(LONE, "lone"), (BUSY, "busy")] {
            let label = format!("{name}, {count} keys, {load}");
            if row.wants(&label) {
                let reader = read.open().await;
                let label = match reader.fuses().await {
                    true => label,
                    false => format!("{label}, as written"),
                };
                let contest = reader.against_plain(callers, Keys::Within { run, count });
                row.variant(contest.rounds(5).label(label)).await;
            }
        }
    }
}

/// Shapes of one table stand together, so that it is loaded once.
async fn each(mut row: Row<'_>) {
    let with = |read, text, rows| Read { text, rows, ..read };
    let star = with(PARTITION, "SELECT * FROM t WHERE k = :k", &[0]);
    let writetime = with(
        PARTITION,
        "SELECT writetime(v) AS at, ttl(v), v FROM t WHERE k = ?",
        &[0],
    );
    let slice = with(
        WHOLE,
        "SELECT v FROM t WHERE p = ? AND c > 0 AND c < 3",
        &[2, 1],
    );
    let statics = with(
        PREFIX,
        "SELECT s, v FROM t WHERE p = ? AND a = ? AND b = 1",
        &[1],
    );
    for (name, run, read) in [
        ("partition", KEYS, PARTITION),
        ("star", KEYS, star),
        ("writetime", KEYS, writetime),
        ("row", WIDTH, ROW),
        ("rows of many partitions", KEYS, ROW),
        ("whole", KEYS, WHOLE),
        ("latest", KEYS, LATEST),
        ("slice", KEYS, slice),
        ("ordered", KEYS, ORDERED),
        ("prefix", WIDTH, PREFIX),
        ("static", WIDTH, statics),
        ("indexer", PER_ACCOUNT, AS_OF),
        ("two key columns vary", KEYS, AS_OF),
        ("view", KEYS, VIEW),
    ] {
        measure(&mut row, name, run, read).await;
    }
    row.finish();
}

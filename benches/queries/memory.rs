//! Peak memory. Each round runs in a process of its own, as a peak cannot be taken back.

use std::time::Duration;

use testkit::Seed;
use testkit::bench::{Bench, Contest, Plain, Sample, Side};
use tokio::process::Command;

use crate::keys::Keys;
use crate::reader::in_group;
use crate::reads::PARTITION;

/// Set for a child, to its side and its number of queries.
const ORDER: &str = "BENCH_MEMORY_ROUND";

pub(crate) async fn run(bench: &Bench) {
    if let Some(row) = bench.row("load/memory", 2.0) {
        PARTITION.table.keyspace().await;
        let contest = Contest::new(in_child("ours"), [in_child("join_all")]);
        row.run(contest.rounds(5)).await;
    }
}

fn in_child(side: &'static str) -> Side {
    Side::new(side, move |round| async move {
        let queries = round.size(30_000);
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child
            .env(ORDER, format!("{side} {queries}"))
            .output()
            .await
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let (bytes, elapsed, cpu): (f64, Duration, Duration) =
            serde_json::from_slice(&output.stdout).unwrap();
        Sample {
            queries,
            elapsed,
            cpu,
            latencies: vec![elapsed],
            cost: Some((bytes / 1e6, "MB")),
        }
    })
}

/// If this process is such a child, runs its round and prints how far its memory rose.
pub(crate) async fn run_as_child() -> bool {
    let Ok(order) = std::env::var(ORDER) else {
        return false;
    };
    let (side, queries) = order.split_once(' ').unwrap();
    let (reader, is_ours) = (PARTITION.open().await, side == "ours");
    let keys = Keys::Scattered(queries.parse().unwrap()).draw(&mut Seed::from_env().rng());
    reader.ours(0).await;
    let before = status_bytes("VmRSS:");
    let sample = tokio::spawn(Sample::of(async move {
        let count = match is_ours {
            true => in_group(keys.into_iter().map(|key| reader.ours(key))).await,
            false => Plain::Joined.run(keys, |key| reader.plain(key)).await,
        };
        count as u64
    }));
    let Sample { elapsed, cpu, .. } = sample.await.unwrap();
    let figures = (status_bytes("VmHWM:") - before, elapsed, cpu);
    println!("{}", serde_json::json!(figures));
    true
}

fn status_bytes(field: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("this row needs Linux");
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let kibibytes = line.unwrap().trim_end_matches("kB").trim();
    kibibytes.parse::<f64>().unwrap() * 1024.0
}

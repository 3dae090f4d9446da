//! A million fired writes, while the node is killed and restarted.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use parking_lot::Mutex;
use query_group::{Client, FailedWrite, Outcome};
use testkit::Cluster;

use crate::bed::select;

const WRITES: i32 = 1_000_000;
const PARTITIONS: i32 = 1_000;
const COUNTERS: i32 = 7;

/// Every tenth write adds one to a counter. The others insert their number.
fn is_increment(number: i32) -> bool {
    number % 10 == 0
}

/// Its last value: the number inserted, or the key of a counter.
fn number_of(write: &FailedWrite) -> usize {
    i32::from_be_bytes(*write.values().as_bytes().last_chunk().unwrap()) as usize
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "slow: a million writes to a private node that is killed"]
async fn every_write_is_stored_or_reported() {
    let cluster = Cluster::nodes(1).durable().heap("1g").start().await;
    let tables = [
        "CREATE TABLE events (k int, number int, PRIMARY KEY (k, number))",
        "CREATE TABLE counts (k int PRIMARY KEY, n counter)",
    ];
    let keyspace = cluster.keyspace(1, &tables).await;
    let reports = Arc::new(Mutex::new(Vec::new()));
    let kept = Arc::clone(&reports);
    let db = Client::builder(keyspace.session().await)
        .on_fire_failure(move |write| {
            let is_increment = write.statement().get_statement().starts_with("UPDATE");
            kept.lock()
                .push((is_increment, number_of(&write), write.outcome()));
        })
        .build();

    let fire = async {
        for number in 0..WRITES {
            let fired = if is_increment(number) {
                db.fire(
                    "UPDATE counts SET n = n + 1 WHERE k = ?",
                    (number % COUNTERS,),
                )
                .await
            } else {
                let insert = "INSERT INTO events (k, number) VALUES (?, ?)";
                db.fire(insert, (number % PARTITIONS, number)).await
            };
            fired.unwrap();
        }
    };
    let disturb = async {
        while db.stats().fired_stored < WRITES as u64 / 3 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        cluster.restart(0).await;
    };
    tokio::join!(fire, disturb);
    let closed = db.close(Duration::from_secs(120)).await;
    let (stats, reports) = (db.stats(), std::mem::take(&mut *reports.lock()));
    let unknown = reports
        .iter()
        .filter(|report| report.2 == Outcome::Unknown)
        .count();
    eprintln!(
        "{stats:?}\n{unknown} unknown, {} not applied",
        reports.len() - unknown
    );
    assert_eq!(closed.is_err(), !reports.is_empty());
    assert_eq!(stats.fired_failed, reports.len() as u64);
    assert_eq!(stats.fired_stored + stats.fired_failed, WRITES as u64);
    assert!(stats.fired_retried > 0 && stats.fired_stored > WRITES as u64 / 2);

    let mut fates = vec![None; WRITES as usize];
    for &(_, number, outcome) in reports.iter().filter(|report| !report.0) {
        assert_eq!(
            fates[number].replace(outcome),
            None,
            "{number} was reported twice"
        );
    }
    let (session, mut is_stored) = (keyspace.session().await, vec![false; WRITES as usize]);
    let pager = session
        .query_iter("SELECT number FROM events", ())
        .await
        .unwrap();
    let mut rows = pager.rows_stream::<(i32,)>().unwrap();
    while let Some((number,)) = rows.try_next().await.unwrap() {
        is_stored[number as usize] = true;
    }
    for number in (0..WRITES as usize).filter(|&number| !is_increment(number as i32)) {
        match fates[number] {
            None => assert!(is_stored[number], "{number} was lost in silence"),
            Some(Outcome::NotApplied) => assert!(!is_stored[number], "{number} was applied"),
            Some(Outcome::Unknown) => {}
        }
    }

    let counters =
        select::<(i32, i64)>(&session, "SELECT k, cast(n AS bigint) FROM counts", ()).await;
    assert_eq!(counters.len(), COUNTERS as usize);
    for (k, value) in counters {
        let fired = (0..WRITES)
            .filter(|&n| is_increment(n) && n % COUNTERS == k)
            .count();
        let reported = |outcome| {
            reports
                .iter()
                .filter(|&&report| report == (true, k as usize, outcome))
                .count()
        };
        let most = fired - reported(Outcome::NotApplied);
        let possible = most - reported(Outcome::Unknown)..=most;
        assert!(
            possible.contains(&(value as usize)),
            "counter {k} is {value}, not in {possible:?}"
        );
    }
}

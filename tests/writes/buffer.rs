//! The bounds on the memory of fired writes, and on requests in flight.

use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use query_group::{Client, ErrorKind, Outcome};
use scylla::statement::unprepared::Statement;
use testkit::Fault;
use tokio::task::unconstrained;
use tokio::time::timeout;

use crate::bed::{Bed, GET, SET, fresh_keys, keyspace, select, until};

const TEXT: &str = "UPDATE t SET v = ? WHERE k = ? AND c = ?";

#[tokio::test]
async fn against_a_stalled_server_fire_waits_and_try_fire_refuses() {
    let (relay, k) = (keyspace().await.relay(Duration::ZERO), fresh_keys());
    let db = Client::builder(relay.session().await)
        .fire_buffer(100_000)
        .build();
    let (statement, value) = (
        db.session().prepare(TEXT).await.unwrap(),
        "x".repeat(10_000),
    );
    relay.stall();
    let accepted = (0..100).take_while(|&c| db.try_fire(&statement, (&value, k, c)).is_ok());
    assert_eq!(accepted.count(), 9);
    let error = db.try_fire(&statement, (&value, k, 99)).unwrap_err();
    assert_eq!(
        (error.kind(), error.outcome()),
        (ErrorKind::BufferFull, Outcome::NotApplied)
    );
    let dropped = timeout(
        Duration::from_millis(50),
        db.fire(&statement, (&value, k, 98)),
    );
    assert!(dropped.await.is_err());
    let mut waiting = pin!(db.fire(&statement, (&value, k, 9)));
    assert!((&mut waiting).now_or_never().is_none());

    relay.resume();
    waiting.await.unwrap();
    db.wait_fired().await.unwrap();
    let rows = select::<(i32,)>(db.session(), "SELECT c FROM t WHERE k = ?", (k,)).await;
    assert_eq!(rows, Vec::from_iter((0..10).map(|c| (c,))));
    // All the room is back.
    db.try_fire(&statement, ("x".repeat(98_000), k, 0)).unwrap();
}

#[tokio::test]
async fn a_write_larger_than_the_buffer_is_refused() {
    let bed = Bed::new(&[]).await;
    let db = Client::builder(bed.plain.clone())
        .fire_buffer(10_000)
        .build();
    let (statement, values) = (bed.prepare(TEXT).await, ("x".repeat(10_000), bed.k, 1));
    for result in [
        db.fire(TEXT, &values).await,
        db.try_fire(&statement, &values),
        db.fire(
            TEXT.replacen('?', &format!("'{}'", values.0), 1),
            (bed.k, 1),
        )
        .await,
    ] {
        let error = result.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TooLarge);
        assert!(
            error.to_string().contains("fire buffer of 10000 bytes"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_write_counts_as_its_text_its_values_and_about_600_bytes() {
    const WRITES: usize = 100;
    let bed = Bed::new(&[]).await;
    let db = Client::builder(bed.plain.clone())
        .fire_buffer(WRITES * (SET.len() + 3 * 8 + 600))
        .build();
    let set = bed.prepare(SET).await;
    let accepted = (0..)
        .take_while(|&c| db.try_fire(&set, (1, bed.k, c)).is_ok())
        .count();
    assert!(accepted.abs_diff(WRITES) <= WRITES / 10, "{accepted}");
    db.wait_fired().await.unwrap();
}

#[tokio::test]
async fn a_write_that_waits_for_a_slot_ends_with_its_timeout() {
    const SWAP: &str = "UPDATE t SET a = 1 WHERE k = ? AND c = 1 IF EXISTS";
    const SLOTS: i32 = 1_000;
    const SHORT: Duration = Duration::from_millis(10);
    let bed = Bed::new(&[SET, SWAP]).await;
    bed.tap.fail_next(usize::MAX, Fault::LoseRequest);
    let late = async {
        until(|| bed.db.stats().in_flight == SLOTS as u64).await;
        let mut set = Statement::new(SET);
        set.set_request_timeout(Some(SHORT));
        let mut write = pin!(bed.db.query(set, (1, bed.k, 1)));
        assert!(unconstrained(&mut write).now_or_never().is_none());
        // The dispatcher meets it in a round that looks for expired calls.
        std::thread::sleep(SHORT);
        timeout(Duration::from_secs(5), write).await
    };
    tokio::select! {
        _ = join_all((1..=SLOTS).map(|i| bed.db.query(SWAP, (bed.k + i,)))) => panic!("they are lost"),
        ended = late => assert_eq!(ended.unwrap().unwrap_err().outcome(), Outcome::NotApplied),
    }
}

#[tokio::test]
async fn a_flood_of_fired_writes_does_not_starve_awaited_queries() {
    let bed = Bed::new(&[SET, GET]).await;
    // No fired write is ever answered.
    bed.tap
        .set_faults(|sent| sent.is_batch().then_some(Fault::LoseRequest));
    let set = bed.prepare(SET).await;
    (1..=5_000).for_each(|i| bed.db.try_fire(&set, (1, bed.k + i, 1)).unwrap());
    until(|| bed.db.stats().in_flight > 0).await;
    bed.db.query(SET, (7, bed.k, 1)).await.unwrap();
    assert_eq!(bed.get(1).await, Some(7));
    assert_eq!(
        (bed.sent().len(), bed.db.stats().fired_pending),
        (24 + 2, 5_000)
    );
}

#[test]
fn memory_stays_within_the_buffer() {
    const BUFFER: usize = 4 << 20;
    // One thread, as only this thread's allocations are counted.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let cases = [
        (10, 100, false),
        (i32::MAX, 100, false),
        (i32::MAX, 100, true),
        (1_000, 5_000, false),
    ];
    for (partitions, bytes, has_settings) in cases {
        let (relay, db) = runtime.block_on(async {
            let relay = keyspace().await.relay(Duration::ZERO);
            let db = Client::builder(relay.session().await)
                .fire_buffer(BUFFER)
                .on_fire_failure(drop)
                .build();
            db.explain(TEXT).await.unwrap();
            (relay, db)
        });
        let (k, value) = (fresh_keys(), "x".repeat(bytes));
        let fire = async |i: i32| {
            let values = (&value, k + i % partitions, i);
            match has_settings {
                true => db.fire(Statement::new(TEXT), values).await,
                false => db.fire(TEXT, values).await,
            }
        };
        let fill = async {
            let mut count = 0;
            while timeout(Duration::from_millis(50), fire(count))
                .await
                .is_ok()
            {
                count += 1;
            }
        };
        relay.stall();
        let held = allocation_counter::measure(|| runtime.block_on(fill)).bytes_current as usize;
        let case = format!(
            "{held} bytes for {} writes of {bytes} bytes",
            db.stats().fired_pending
        );
        // Beyond the buffer are the spare capacity of queues, and the frames in flight.
        assert!((BUFFER / 3..BUFFER * 3 / 2).contains(&held), "{case}");
        runtime.block_on(db.close(Duration::ZERO)).unwrap_err();
    }
}

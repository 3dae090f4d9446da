//! Queries of many callers at once.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use futures::future::join_all;
use query_group::{Client, ErrorKind, Outcome, QueryGroup};
use scylla::response::PagingState;
use scylla::statement::prepared::PreparedStatement;
use testkit::Fault;
use tokio::task::JoinHandle;

use crate::rig::*;

/// The most awaited requests in flight on one node.
pub(crate) const BOUND: i32 = 1_000;

/// Reads each key with a request of its own, all in one group.
pub(crate) fn spawn_unfused(
    db: &Client,
    read: &PreparedStatement,
    keys: Vec<i32>,
) -> JoinHandle<Vec<Answer>> {
    let (db, read) = (db.clone(), read.clone());
    tokio::spawn(async move {
        let page = async |key| Ok(db.query_page(&read, (key,), PagingState::start()).await?.0);
        let mut group = QueryGroup::new();
        for key in keys {
            group.add(page(key));
        }
        group.run().await
    })
}

/// A handler that reads one key, in no group.
fn spawn_lone(db: &Client, read: &PreparedStatement, key: i32) -> JoinHandle<Answer> {
    let (db, read) = (db.clone(), read.clone());
    tokio::spawn(async move { db.query(read, (key,)).await })
}

async fn answers(handlers: Vec<JoinHandle<Answer>>) -> Vec<Answer> {
    join_all(handlers)
        .await
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

#[tokio::test]
async fn concurrent_groups_and_lone_queries_share_requests() {
    let rig = Rig::new().await;
    let read = rig.prepare(READ, LONG).await;
    let group = |first: i32| {
        let (db, read, keys) = (rig.db.clone(), read.clone(), first..first + 2);
        tokio::spawn(async move { assert_values(keys.clone(), read_all(&db, read, keys).await) })
    };
    let groups: Vec<_> = (0..100).step_by(2).map(group).collect();
    let lone = (100..200).map(|key| spawn_lone(&rig.db, &read, key));
    assert_values(100..200, answers(lone.collect()).await);
    join_all(groups).await.into_iter().for_each(Result::unwrap);

    let sent = rig.tap.take_requests();
    assert_eq!(rig.db.stats().flushes, 150);
    assert_eq!(sizes(&sent).iter().sum::<usize>(), 200);
    assert!(sent.len() <= 10, "{:?}", sizes(&sent));
}

#[tokio::test]
async fn a_hot_key_is_read_once_for_everyone_queued() {
    let rig = Rig::new().await;
    let read = rig.prepare(READ, LONG).await;
    rig.tap.fail_next(BOUND as usize, Fault::HoldReply);
    let blockers = spawn_unfused(&rig.db, &read, vec![0; BOUND as usize]);
    eventually("the node is full", async || {
        rig.db.stats().in_flight == BOUND as u64
    })
    .await;

    let mut callers = Vec::new();
    for _ in 0..20 {
        callers.push(spawn_lone(&rig.db, &read, 7));
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    rig.tap.release();
    assert_values([7; 20], answers(callers).await);
    blockers.await.unwrap();
    let sent = rig.tap.take_requests();
    assert_eq!(sent.iter().filter(|sent| keys_of(sent) == [7]).count(), 1);
    assert_eq!(rig.db.stats().reads_merged, 19);
}

#[tokio::test]
async fn a_read_in_flight_is_not_joined() {
    let rig = Rig::new().await;
    let (read, key) = (rig.prepare(READ, LONG).await, fresh_keys(1).start);
    rig.tap.fail_next(1, Fault::LoseReply);
    let early = spawn_lone(&rig.db, &read, key);
    eventually("it is sent", async || !rig.tap.take_requests().is_empty()).await;
    rig.db.query(WRITE, (key, value(key))).await.unwrap();
    assert_eq!(rig.read_well(&read, [key]).await.len(), 2);
    assert!(!early.is_finished());
}

#[tokio::test]
async fn a_waker_that_panics_fails_no_request_that_left_with_its_own() {
    struct Panicking;

    impl Wake for Panicking {
        fn wake(self: Arc<Self>) {
            panic!("as the test intends");
        }
    }

    let rig = Rig::new().await;
    let read = rig
        .prepare("SELECT max(v) FROM items WHERE k = ?", LONG)
        .await;
    rig.tap
        .set_faults(|sent| (keys_of(sent) != [0]).then_some(Fault::DelayReply(SHORT)));
    let mut doomed = pin!(rig.db.query(&read, (0,)));
    let waker = Waker::from(Arc::new(Panicking));
    assert!(
        doomed
            .as_mut()
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
    );
    let others = join_all((1..4).map(|key| rig.db.query(&read, (key,))));
    assert_values(1..4, others.await);
    assert_eq!(sizes(&rig.tap.take_requests()), [1; 4]);
    assert_eq!(rig.db.stats().in_flight, 0);
}

#[tokio::test]
async fn an_idle_client_waits_on_no_timer() {
    let rig = Rig::new().await;
    let write = rig.prepare(WRITE, LONG).await;
    let read = rig.prepare(READ, LONG).await;
    let _clock = testkit::stop_clock();
    let start = tokio::time::Instant::now();

    assert_values([1], vec![rig.db.query(&read, (1,)).await]);
    assert_values(0..8, read_all(&rig.db, &read, 0..8).await);
    let key = fresh_keys(1).start;
    rig.db.query(&write, (key, "awaited")).await.unwrap();
    rig.db.fire(&write, (key, "fired")).await.unwrap();
    rig.db.wait_fired().await.unwrap();

    assert_eq!(start.elapsed(), Duration::ZERO);
    assert_eq!(sizes(&rig.tap.take_requests()), [1, 8, 1, 1]);
}

#[tokio::test]
async fn a_huge_group_does_not_starve_a_small_one() {
    let rig = Rig::new().await;
    let read = rig.prepare(READ, LONG).await;
    let huge = spawn_unfused(&rig.db, &read, vec![0; 5 * BOUND as usize]);
    while rig.db.stats().requests == 0 {
        tokio::task::yield_now().await;
    }
    assert_values(1..4, read_all(&rig.db, &read, 1..4).await);
    assert_values(vec![0; 5 * BOUND as usize], huge.await.unwrap());
    let place = rig.tap.take_requests().iter().position(is_fused).unwrap();
    assert!(place < 2 * BOUND as usize, "it was request {place}");
}

#[tokio::test]
async fn queries_against_a_stalled_server_stay_within_the_bound_and_time_out() {
    const QUERIES: i32 = 100_000;
    let relay = shared_keyspace().await.relay(Duration::ZERO);
    let db = Client::new(relay.session().await);
    let timeout = Duration::from_secs(6);
    let (read, write) = (
        prepare(&db, READ, timeout).await,
        prepare(&db, WRITE, timeout).await,
    );
    relay.stall();

    let keys = fresh_keys(QUERIES / 10);
    let queries = async {
        tokio::join!(
            read_all(&db, &read, 0..QUERIES / 10 * 9),
            write_all(&db, &write, keys)
        )
    };
    let mut most = 0;
    let watch = async {
        loop {
            most = most.max(db.stats().in_flight);
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let (reads, writes) = tokio::select! {
        answers = queries => answers,
        () = watch => unreachable!(),
    };
    assert!((1..=BOUND as u64).contains(&most), "{most} in flight");
    for answer in reads.iter().chain(&writes) {
        let error = answer.as_ref().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout, "{error}");
    }
    let stats = db.stats();
    assert!(stats.requests < QUERIES as u64 / 5, "{stats:?}");
    assert_eq!(stats.in_flight, 0);

    relay.resume();
    let recovered = async || db.query(&read, (1,)).await.is_ok();
    eventually("the client is served again", recovered).await;
    assert_values(0..10, read_all(&db, READ, 0..10).await);
}

#[tokio::test]
async fn a_query_that_expires_in_the_queue_is_never_sent() {
    let rig = Rig::new().await;
    let write = rig.prepare(WRITE, SHORT).await;
    let read = rig.prepare(READ, LONG).await;
    rig.tap.fail_next(BOUND as usize, Fault::HoldReply);
    let blockers = spawn_unfused(&rig.db, &read, vec![0; BOUND as usize]);
    eventually("the node is full", async || {
        rig.db.stats().in_flight == BOUND as u64
    })
    .await;

    let error = rig.db.query(&write, (1, "late")).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.outcome()),
        (ErrorKind::Timeout, Outcome::NotApplied)
    );
    rig.tap.release();
    blockers.await.unwrap();
    assert_eq!(rig.read_well(READ, [1]).await.len(), BOUND as usize + 1);
}

#[tokio::test]
async fn fused_reads_that_wait_for_room_are_not_sent_once_their_statement_rests() {
    let rig = Rig::new().await;
    let read = rig.prepare(READ, LONG).await;

    rig.tap.set_faults(move |sent| match is_fused(sent) {
        true => Some(Fault::Refuse(testkit::db_errors::read_timeout())),
        false => (keys_of(sent) == [-1]).then_some(Fault::HoldReply),
    });
    let blockers = spawn_unfused(&rig.db, &read, vec![-1; BOUND as usize - 1]);
    eventually("one slot is left", async || {
        rig.db.stats().in_flight == BOUND as u64 - 1
    })
    .await;
    let sent = rig.read_well(&read, STORED).await;
    assert_eq!(sent.iter().filter(|sent| is_fused(sent)).count(), 1);
    rig.tap.release();
    blockers.await.unwrap();
}

#[tokio::test]
async fn a_slow_fused_read_leaves_its_room_to_its_single_reads() {
    let rig = Rig::new().await;
    let blocker = rig.prepare(READ, 4 * LONG).await;
    let read = rig.prepare(READ, Duration::from_secs(6)).await;
    rig.tap
        .set_faults(|sent| (is_fused(sent) || keys_of(sent) == [-1]).then_some(Fault::HoldReply));
    let blockers = spawn_unfused(&rig.db, &blocker, vec![-1; BOUND as usize - 1]);
    eventually("one slot is left", async || {
        rig.db.stats().in_flight == BOUND as u64 - 1
    })
    .await;
    let sent = rig.read_well(&read, 1..4).await;
    assert_eq!(sizes(&sent[BOUND as usize - 1..]), [3, 1, 1, 1]);
    rig.tap.release();
    blockers.await.unwrap();
}

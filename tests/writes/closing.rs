//! `close`, and dropping the client or its runtime.

use std::time::{Duration, Instant};

use futures::FutureExt;
use query_group::Outcome::{NotApplied, Unknown};
use query_group::{Client, ErrorKind};
use testkit::{Fault, db_errors};

use crate::bed::{Bed, GET, LATE, SET, keyspace, recording, select, singles, until};
use crate::dropping::abandon;
use crate::logs;

const SHORT: Duration = Duration::from_millis(200);
/// Far below the retry window and the request timeout, and far above any delay of a busy machine.
const ON_TIME: Duration = Duration::from_secs(5);

#[tokio::test]
async fn close_drains_and_then_refuses_only_fired_writes() {
    let bed = Bed::new(&[SET, GET]).await;
    bed.tap.fail_next(1, LATE);
    bed.fire_set(1, 9).await;
    bed.fire_set(1, 1).await;
    bed.db.clone().close(Duration::MAX).await.unwrap();
    assert_eq!(bed.stored::<(i32,)>("a").await, [(1,)]);

    let set = bed.prepare(SET).await;
    for refused in [
        bed.db.fire(SET, (2, bed.k, 1)).await,
        bed.db.try_fire(&set, (2, bed.k, 1)),
    ] {
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::Closed);
    }
    assert_eq!((bed.get(1).await, bed.sent()), (Some(1), singles(3)));
    bed.db.close(Duration::ZERO).await.unwrap();
}

#[tokio::test]
async fn close_reports_what_a_silent_server_leaves() {
    let bed = Bed::new(&[SET, GET]).await;
    bed.tap.fail_next(1, Fault::LoseRequest);
    for a in 0..4 {
        bed.fire_set(1, a).await;
    }
    until(|| !bed.sent().is_empty()).await;
    let started = Instant::now();
    let (closed, behind) = tokio::join!(bed.db.close(SHORT), bed.get(1));
    assert!((SHORT..ON_TIME).contains(&started.elapsed()));
    let error = closed.unwrap_err();
    assert!(error.to_string().starts_with("4 fired writes"), "{error}");
    assert_eq!(
        (error.kind(), error.outcome(), behind),
        (ErrorKind::NotStored, Unknown, None)
    );
    assert_eq!(
        bed.outcomes(),
        [NotApplied, NotApplied, NotApplied, Unknown]
    );
    assert_eq!((bed.sent(), bed.db.stats().fired_pending), (singles(1), 0));
}

#[tokio::test]
async fn close_ends_the_retries() {
    let bed = Bed::new(&[SET]).await;
    bed.tap
        .fail_next(usize::MAX, Fault::Refuse(db_errors::unavailable()));
    bed.fire_set(1, 1).await;
    until(|| bed.db.stats().fired_retried >= 5).await;
    assert_eq!(
        bed.db.close(Duration::ZERO).await.unwrap_err().outcome(),
        NotApplied
    );
    let tries = bed.db.stats().fired_retried as usize;
    assert_eq!(
        (bed.outcomes(), bed.sent()),
        (vec![NotApplied], singles(tries))
    );
}

#[tokio::test]
async fn close_returns_on_time_with_the_cluster_down() {
    let Bed {
        db,
        tap,
        failures,
        k,
        ..
    } = Bed::new(&[SET]).await;
    drop(tap);
    for i in 0..500 {
        db.fire(SET, (i, k + i % 50, 1)).await.unwrap();
    }
    let started = Instant::now();
    assert_eq!(
        db.close(SHORT).await.unwrap_err().kind(),
        ErrorKind::NotStored
    );
    assert!(started.elapsed() < ON_TIME);
    assert_eq!(failures.lock().len(), 500);
}

#[tokio::test]
async fn close_turns_away_a_fire_that_waits_for_room() {
    let bed = Bed::new(&[]).await;
    let (db, failures) = recording(Client::builder(bed.db.session().clone()).fire_buffer(1_000));
    bed.tap.fail_next(1, Fault::LoseRequest);
    db.fire(SET, (1, bed.k, 1)).await.unwrap();
    let mut waiting = Box::pin(db.fire(SET, (1, bed.k, 2)));
    assert!((&mut waiting).now_or_never().is_none());
    db.close(SHORT).await.unwrap_err();
    assert_eq!(waiting.await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(failures.lock().len(), 1);
}

#[tokio::test]
async fn close_waits_for_a_dropped_write_but_not_for_ever() {
    let bed = Bed::new(&[SET]).await;
    bed.tap.fail_next(1, LATE);
    abandon(bed.db.query(SET, (1, bed.k, 1)), false).await;
    bed.db.close(Duration::MAX).await.unwrap();
    assert_eq!(bed.stored::<(i32,)>("a").await, [(1,)]);

    bed.tap.fail_next(1, Fault::LoseRequest);
    abandon(bed.db.query(SET, (2, bed.k, 1)), false).await;
    tokio::time::timeout(ON_TIME, bed.db.close(SHORT))
        .await
        .unwrap()
        .unwrap();
}

#[tokio::test]
async fn after_close_has_given_up_an_invalid_dropped_write_still_fails_alone() {
    const EXPIRING: &str = "UPDATE t USING TTL ? SET a = 1 WHERE k = ? AND c = ?";
    let bed = Bed::new(&[SET, EXPIRING]).await;
    bed.tap.fail_next(1, Fault::LoseRequest);
    bed.fire_set(0, 1).await;
    until(|| !bed.sent().is_empty()).await;
    bed.db.close(Duration::ZERO).await.unwrap_err();
    let writes = [(0, 1), (-1, 2), (0, 3)].map(|(ttl, c)| bed.db.query(EXPIRING, (ttl, bed.k, c)));
    abandon(futures::future::join_all(writes), true).await;
    bed.db.wait_fired().await.unwrap();
    assert_eq!(bed.stored::<(i32,)>("c").await, [(1,), (3,)]);
}

#[tokio::test]
async fn dropping_the_last_client_drains_in_the_background_and_then_lets_go_of_the_session() {
    let Bed {
        db,
        tap,
        plain,
        k,
        failures,
    } = Bed::new(&[SET]).await;
    tap.fail_next(2, Fault::Refuse(db_errors::unavailable()));
    for a in [9, 5, 1] {
        db.fire(SET, (a, k, 1)).await.unwrap();
    }
    let session = std::sync::Arc::downgrade(db.session());
    drop(db);
    until(|| session.strong_count() == 0).await;
    assert_eq!(select::<(i32,)>(&plain, GET, (k, 1)).await, [(1,)]);
    assert_eq!((tap.take_requests().len(), failures.lock().len()), (5, 0));
}

#[test]
fn the_number_lost_is_logged_if_the_runtime_ends_first() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let (db, set) = runtime.block_on(async {
        let relay = keyspace().await.relay(Duration::ZERO);
        let db = Client::new(relay.session().await);
        let set = db.session().prepare(SET).await.unwrap();
        relay.stall();
        (0..3).for_each(|a| db.try_fire(&set, (a, -1, 1)).unwrap());
        until(|| db.stats().in_flight > 0).await;
        (db, set)
    });
    logs::take();
    drop(runtime);
    let log = logs::take();
    assert!(
        log.contains("the runtime ended before 3 fired writes were stored"),
        "{log}"
    );
    assert_eq!(
        db.try_fire(&set, (1, -1, 1)).unwrap_err().kind(),
        ErrorKind::Closed
    );
    assert!(db.wait_fired().now_or_never().unwrap().is_err());
}

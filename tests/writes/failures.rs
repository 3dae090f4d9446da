//! Fired writes that fail: what is repeated, and what is reported.

use std::time::Duration;

use futures::FutureExt;
use query_group::Outcome::{NotApplied, Unknown};
use query_group::{BoundValues, Client, ErrorKind};
use scylla::errors::{DbError, ExecutionError, RequestAttemptError};
use scylla::value::Counter;
use testkit::Kind::{CounterBatch, UnloggedBatch};
use testkit::{Fault, db_errors};
use tokio::time;

use crate::bed::{APPEND, Bed, INCREMENT, SET, select, singles, until};
use crate::logs;

/// The server refuses a negative TTL when it runs this, and not when it prepares it.
const EXPIRING: &str = "UPDATE t USING TTL ? SET v = ? WHERE k = ? AND c = ?";

fn unavailable() -> Fault {
    Fault::Refuse(db_errors::unavailable())
}

#[tokio::test]
async fn a_write_that_was_not_applied_is_retried_with_backoff() {
    let bed = Bed::new(&[INCREMENT]).await;
    bed.tap.fail_next(3, unavailable());
    for _ in 0..2 {
        bed.db
            .fire(INCREMENT, (Counter(1), bed.k, 0))
            .await
            .unwrap();
    }
    bed.db.wait_fired().await.unwrap();
    let sent = bed.tap.take_requests();
    assert_eq!(
        Vec::from_iter(sent.iter().map(|sent| sent.kind)),
        [CounterBatch; 4]
    );
    for (pair, millis) in sent.windows(2).zip([50, 100, 200]) {
        assert!(pair[1].at - pair[0].at >= Duration::from_millis(millis));
    }
    let total = "SELECT cast(n AS bigint) FROM counts WHERE k = ?";
    assert_eq!(select::<(i64,)>(&bed.plain, total, (bed.k,)).await, [(2,)]);
    assert_eq!((bed.db.stats().fired_retried, bed.outcomes()), (6, vec![]));
}

#[tokio::test]
async fn a_write_that_may_have_been_applied_is_reported_and_not_repeated() {
    let faults = [
        Fault::FailApplied(db_errors::write_timeout()),
        Fault::FailApplied(db_errors::overloaded()),
        Fault::DisconnectApplied,
    ];
    for fault in faults {
        let bed = Bed::new(&[APPEND]).await;
        bed.tap.fail_next(1, fault.clone());
        bed.db.fire(APPEND, (vec![1], bed.k, 1)).await.unwrap();
        let error = bed.db.wait_fired().await.unwrap_err();
        assert_eq!(
            (error.kind(), error.outcome()),
            (ErrorKind::NotStored, Unknown)
        );
        assert_eq!(
            (bed.outcomes(), bed.sent()),
            (vec![Unknown], singles(1)),
            "{fault:?}"
        );
    }
}

#[tokio::test]
async fn a_write_marked_idempotent_is_repeated_after_a_lost_reply() {
    let bed = Bed::new(&[]).await;
    let mut set = bed.prepare(SET).await;
    set.set_is_idempotent(true);
    bed.tap
        .fail_next(1, Fault::FailApplied(db_errors::write_timeout()));
    (0..2).for_each(|c| bed.db.try_fire(&set, (1, bed.k, c)).unwrap());
    bed.db.wait_fired().await.unwrap();
    assert_eq!(
        (bed.sent(), bed.outcomes()),
        (vec![(UnloggedBatch, 2); 2], vec![])
    );
    assert_eq!(bed.stored::<(i32,)>("a").await, [(1,); 2]);
}

#[tokio::test]
async fn an_attempt_that_may_have_been_applied_is_not_forgotten() {
    let bed = Bed::new(&[]).await;
    let mut set = bed.prepare(SET).await;
    set.set_is_idempotent(true);
    let mut faults = [
        Fault::FailApplied(db_errors::write_timeout()),
        Fault::Refuse(db_errors::unauthorized()),
    ]
    .into_iter();
    bed.tap.set_faults(move |_| faults.next());
    bed.db.try_fire(&set, (1, bed.k, 1)).unwrap();
    bed.db.wait_fired().await.unwrap_err();
    assert_eq!((bed.sent(), bed.outcomes()), (singles(2), vec![Unknown]));
}

#[tokio::test]
async fn retries_end_after_thirty_seconds_for_the_whole_queue() {
    let bed = Bed::new(&[SET]).await;
    bed.tap.fail_next(usize::MAX, unavailable());
    for a in 0..5 {
        bed.fire_set(1, a).await;
    }
    let skip = async |seconds| {
        let retried = bed.db.stats().fired_retried;
        until(|| bed.db.stats().fired_retried > retried && bed.db.stats().in_flight == 0).await;
        time::pause();
        time::advance(Duration::from_secs(seconds)).await;
        time::resume();
    };
    skip(20).await;
    skip(10).await;
    let error = bed.db.wait_fired().await.unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("5 fired writes were not stored"),
        "{error}"
    );
    assert_eq!(
        (error.outcome(), bed.outcomes()),
        (NotApplied, vec![NotApplied; 5])
    );
    assert!(
        bed.tap
            .take_requests()
            .iter()
            .all(|sent| sent.values()[0].int() == 0)
    );

    bed.tap.clear_faults();
    bed.fire_set(1, 7).await;
    assert_eq!(bed.get(1).await, Some(7));
}

#[tokio::test]
async fn one_invalid_write_among_fifty_is_reported_once_with_its_statement_and_error() {
    let bed = Bed::new(&[EXPIRING]).await;
    for c in 0..50 {
        let ttl = if c == 17 { -1 } else { 0 };
        bed.db.fire(EXPIRING, (ttl, "v", bed.k, c)).await.unwrap();
    }
    assert_eq!(bed.db.wait_fired().await.unwrap_err().outcome(), NotApplied);
    assert_eq!(
        bed.sent(),
        [vec![(UnloggedBatch, 50)], singles(50)].concat()
    );
    assert_eq!(bed.stored::<(i64,)>("count(v)").await, [(49,)]);
    let [failed] = &bed.failures.lock()[..] else {
        panic!("one failure")
    };
    assert_eq!(
        (failed.statement().get_statement(), failed.outcome()),
        (EXPIRING, NotApplied)
    );
    assert!(failed.values().as_bytes().ends_with(&17i32.to_be_bytes()));
    assert!(matches!(
        failed.error().driver(),
        Some(ExecutionError::LastAttemptError(
            RequestAttemptError::DbError(DbError::Invalid, _)
        ))
    ));
    assert_eq!(
        (bed.db.stats().fired_stored, bed.db.stats().fired_failed),
        (49, 1)
    );
}

#[tokio::test]
async fn a_failed_write_can_be_kept_and_fired_again() {
    const INSERT: &str = "INSERT INTO t (k, c, a, b, v) VALUES (?, 1, ?, ?, ?)";
    let bed = Bed::new(&[INSERT]).await;
    bed.db.query(INSERT, (bed.k, 1, 1, "old")).await.unwrap();
    bed.tap
        .fail_next(1, Fault::Refuse(db_errors::unauthorized()));
    bed.db
        .fire(INSERT, (bed.k, None::<i32>, scylla::value::Unset, "new"))
        .await
        .unwrap();
    bed.db.wait_fired().await.unwrap_err();

    let failed = bed.failures.lock().remove(0);
    let kept = failed.values().as_bytes().to_vec();
    assert_eq!(BoundValues::from_bytes(&kept[..kept.len() - 1]), None);
    bed.db
        .try_fire(failed.statement(), BoundValues::from_bytes(&kept).unwrap())
        .unwrap();
    bed.db.wait_fired().await.unwrap();
    assert_eq!(
        bed.stored::<(Option<i32>, i32, String)>("a, b, v").await,
        [(None, 1, "new".into())]
    );
}

#[tokio::test]
async fn the_default_handler_logs_without_the_values_and_counts() {
    let bed = Bed::new(&[]).await;
    let db = Client::new(bed.plain.clone());
    logs::take();
    // The server's message quotes the TTL.
    db.fire(EXPIRING, (-7_654_321, "secret", bed.k, 1))
        .await
        .unwrap();
    assert!(
        db.wait_fired()
            .await
            .unwrap_err()
            .to_string()
            .contains("7654321")
    );
    let log = logs::take();
    assert_eq!(log.lines().count(), 1, "{log}");
    assert!(
        log.contains(EXPIRING) && log.contains("NotApplied"),
        "{log}"
    );
    assert!(!log.contains("secret") && !log.contains("7654321"), "{log}");
    assert_eq!(db.stats().fired_failed, 1);
}

#[tokio::test]
async fn a_handler_that_panics_stops_nothing() {
    let bed = Bed::new(&[]).await;
    let db = Client::builder(bed.plain.clone())
        .on_fire_failure(|_| panic!("on purpose"))
        .build();
    logs::take();
    for (c, ttl) in [(1, -1), (2, -1), (3, 0)] {
        db.fire(EXPIRING, (ttl, "v", bed.k, c)).await.unwrap();
    }
    db.wait_fired().await.unwrap_err();
    db.query(SET, (1, bed.k, 4)).await.unwrap();
    assert_eq!(bed.stored::<(i32,)>("c").await, [(3,), (4,)]);
    assert_eq!(logs::take().matches("panicked").count(), 2);
}

#[tokio::test]
async fn a_loss_fails_the_waits_that_were_there_for_it_or_else_the_next() {
    let bed = Bed::new(&[EXPIRING]).await;
    let lose = async || bed.db.fire(EXPIRING, (-1, "v", bed.k, 1)).await.unwrap();
    lose().await;
    let (first, second) = tokio::join!(bed.db.wait_fired(), bed.db.wait_fired());
    assert!(first.is_err() && second.is_err());
    bed.db.wait_fired().await.unwrap();

    lose().await;
    let mut unread = Box::pin(bed.db.wait_fired());
    assert!((&mut unread).now_or_never().is_none());
    until(|| bed.outcomes().len() == 2).await;
    drop(unread);
    bed.db.wait_fired().await.unwrap_err();
}

#[tokio::test]
async fn a_wait_does_not_cover_later_writes() {
    let bed = Bed::new(&[SET]).await;
    bed.tap
        .set_faults(|sent| (sent.values()[0].int() == 2).then_some(Fault::LoseRequest));
    bed.fire_set(1, 1).await;
    let (waited, ()) = tokio::join!(bed.db.wait_fired(), bed.fire_set(1, 2));
    waited.unwrap();
    assert_eq!(
        (bed.db.stats().fired_stored, bed.db.stats().fired_pending),
        (1, 1)
    );
}

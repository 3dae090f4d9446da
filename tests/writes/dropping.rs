//! An awaited write that was polled and then dropped is still sent, before any later call.

use std::pin::pin;
use std::time::Duration;

use futures::future::{join_all, ready};
use futures::{FutureExt, poll};
use query_group::{QueryGroup, grouped};
use scylla::statement::batch::{Batch, BatchType};
use testkit::Kind::UnloggedBatch;
use testkit::{Fault, db_errors};

use crate::bed::{Bed, GET, LATE, SET, singles};
use crate::logs;

/// Polls a call once and drops it. Outside a group, that poll flushes it.
pub(crate) async fn abandon(call: impl Future, before_flush: bool) {
    let poll = async { assert!(tokio::task::unconstrained(call).now_or_never().is_none()) };
    if before_flush {
        grouped(poll).await
    } else {
        poll.await
    }
}

/// `write` sets `a` to 9 in the row that it is given. It is dropped, and other calls follow it.
async fn assert_precedes<F: Future>(bed: &Bed, write: impl Fn(i32) -> F) {
    for (c, before_flush) in [(0, true), (2, false)] {
        bed.tap.fail_next(1, LATE);
        abandon(write(c), before_flush).await;
        assert_eq!(
            bed.get(c).await,
            Some(9),
            "before the flush: {before_flush}"
        );

        bed.tap.fail_next(1, LATE);
        abandon(write(c + 1), before_flush).await;
        bed.fire_set(c + 1, 1).await;
        bed.db.wait_fired().await.unwrap();
    }
    assert_eq!(bed.stored::<(i32,)>("a").await, [(9,), (1,), (9,), (1,)]);
    assert_eq!(bed.sent().len(), 8);
}

#[tokio::test]
async fn a_dropped_write_precedes_later_calls() {
    let texts = [
        "UPDATE t SET a = 9 WHERE k = ? AND c = ?",
        "UPDATE t SET a = 9 WHERE k IN (?, -1) AND c = ?",
        "INSERT INTO t (k, c, a) VALUES (?, ?, 9) IF NOT EXISTS",
        "BEGIN BATCH UPDATE t SET a = 9 WHERE k = ? AND c = ? APPLY BATCH",
    ];
    let check = async |text| {
        let bed = Bed::new(&[text, SET, GET]).await;
        assert_precedes(&bed, |c| bed.db.query(text, (bed.k, c))).await;
    };
    join_all(texts.map(check)).await;
}

#[tokio::test]
async fn a_dropped_batch_precedes_later_calls_on_each_of_its_partitions() {
    let bed = Bed::new(&[SET, GET]).await;
    let batch =
        Batch::new_with_statements(BatchType::Logged, vec![bed.prepare(SET).await.into(); 2]);
    assert_precedes(&bed, |c| {
        bed.db.batch(&batch, ((9, bed.k + 1, c), (9, bed.k, c)))
    })
    .await;
}

#[tokio::test]
async fn a_dropped_batch_of_plain_text_precedes_later_calls() {
    let bed = &Bed::new(&[SET, GET]).await;
    assert_precedes(bed, |c| async move {
        let mut batch = Batch::default();
        batch.append_statement(&*format!(
            "UPDATE t SET a = 9 WHERE k = {} AND c = {c}",
            bed.k
        ));
        bed.db.batch(&batch, ((),)).await
    })
    .await;
}

#[tokio::test]
async fn a_failed_group_sends_its_writes_as_one_batch_and_not_its_reads() {
    let bed = &Bed::new(&[SET, GET]).await;
    let mut group = QueryGroup::new();
    for c in 0..20 {
        group.add(bed.db.query(SET, (1, bed.k, c)).map(|_| Ok(())));
        group.add(bed.db.query(GET, (bed.k, c)).map(|_| Ok(())));
    }
    group.add(ready(Err("a handler failed")));
    assert!(group.try_run().await.is_err());
    bed.db.close(Duration::from_secs(20)).await.unwrap();
    assert_eq!(bed.sent(), [(UnloggedBatch, 20)]);
    assert_eq!(bed.stored::<(i32,)>("a").await, [(1,); 20]);
}

#[tokio::test]
async fn a_write_that_was_never_polled_is_not_sent() {
    let bed = Bed::new(&[SET, GET]).await;
    drop(bed.db.query(SET, (1, bed.k, 1)));
    drop(bed.db.fire(SET, (1, bed.k, 1)));
    assert_eq!((bed.get(1).await, bed.sent()), (None, singles(1)));
}

#[tokio::test]
async fn a_dropped_write_that_fails_is_logged_and_not_retried() {
    let bed = Bed::new(&[SET, GET]).await;
    logs::take();
    bed.tap
        .fail_next(1, Fault::Refuse(db_errors::unavailable()));
    abandon(bed.db.query(SET, (1, bed.k, 1)), true).await;
    bed.db.wait_fired().await.unwrap();
    assert_eq!(
        (bed.get(1).await, bed.sent(), bed.outcomes()),
        (None, singles(2), vec![])
    );
    assert!(logs::take().contains("a dropped write failed"));
}

/// Or, once callers give up on a busy partition, it would store one write in each round trip.
#[tokio::test]
async fn later_calls_wait_for_a_dropped_write_and_not_for_its_neighbours() {
    let bed = Bed::new(&[SET, GET]).await;
    let _clock = testkit::stop_clock();
    let start = tokio::time::Instant::now();

    let mut hold = Some(Fault::HoldReply);
    bed.tap
        .set_faults(move |sent| hold.take_if(|_| sent.text() == SET));
    let mut neighbour = pin!(bed.db.query(SET, (1, bed.k, 0)));
    assert!(poll!(&mut neighbour).is_pending());
    assert_eq!(bed.get(1).await, None);
    for c in 1..4 {
        abandon(bed.db.query(SET, (9, bed.k, c)), false).await;
        bed.db.query(SET, (2, bed.k, c)).await.unwrap();
        assert_eq!(bed.get(c).await, Some(2));
    }
    bed.tap.release();
    neighbour.await.unwrap();
    assert_eq!((start.elapsed(), bed.sent()), (Duration::ZERO, singles(11)));
}

#[tokio::test]
async fn a_dropped_write_that_is_not_answered_holds_up_close_but_soon_no_query() {
    const ANYWHERE: &str = "SELECT a FROM t WHERE k IN (?, -1)";
    let bed = Bed::new(&[SET, GET, ANYWHERE]).await;
    bed.tap.fail_next(1, Fault::HoldReply);
    abandon(bed.db.query(SET, (9, bed.k, 1)), false).await;
    let queries = async {
        tokio::join!(
            bed.get(1),
            bed.db.query(ANYWHERE, (bed.k,)),
            bed.db.query(SET, (2, bed.k, 2))
        )
    };
    let mut closed = pin!(bed.db.close(Duration::MAX));
    let (own, anywhere, write) = tokio::select! {
        _ = &mut closed => panic!("the write has not ended"),
        answers = queries => answers,
    };
    assert_eq!(
        (own, anywhere.is_ok(), write.is_ok()),
        (Some(9), true, true)
    );
    assert!(poll!(&mut closed).is_pending());
    bed.tap.release();
    closed.await.unwrap();
    assert_eq!(bed.sent(), singles(4));
}

#[tokio::test]
async fn a_dropped_write_that_queues_for_long_keeps_its_head_start() {
    let bed = Bed::new(&[SET]).await;
    let mut faults = [Fault::HoldReply, LATE].into_iter();
    bed.tap.set_faults(move |_| faults.next());
    bed.fire_set(1, 1).await;
    let old = tokio::time::timeout(Duration::from_secs(1), bed.db.query(SET, (9, bed.k, 2)));
    assert!(old.await.is_err());
    let release = tokio::time::sleep(Duration::from_millis(1_200)).map(|()| bed.tap.release());
    tokio::join!(bed.db.query(SET, (2, bed.k, 2)), release)
        .0
        .unwrap();
    bed.db.wait_fired().await.unwrap();
    assert_eq!(
        (bed.stored::<(i32,)>("a").await, bed.sent()),
        (vec![(1,), (2,)], singles(3))
    );
}

#[tokio::test]
async fn callers_who_keep_giving_up_on_a_silent_server_build_no_queue() {
    let bed = Bed::new(&[SET]).await;
    bed.tap.set_faults(|_| Some(Fault::HoldReply));
    let _clock = testkit::stop_clock();
    for c in 0..300 {
        let mut write = pin!(bed.db.query(SET, (1, bed.k, c)));
        assert!(poll!(&mut write).is_pending());
        for _ in 0..10 {
            tokio::time::advance(Duration::from_millis(2)).await;
        }
    }
    // A second's writes are fifty.
    let sent = bed.db.stats().requests;
    assert!((240..=300).contains(&sent), "{sent} requests");
}

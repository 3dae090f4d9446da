//! Calls made in order are stored in order. The first request of each test is held back, so
//! whatever did not wait for it would overtake it.

use futures::FutureExt;
use scylla::statement::batch::Batch;
use scylla::value::Counter;
use testkit::Kind::{CounterBatch, Execute, UnloggedBatch};
use testkit::{Cluster, Fault, db_errors};

use crate::bed::{
    APPEND, Bed, GET, INCREMENT, LATE, SET, keyspace, recording, select, singles, until,
};

/// Fires texts whose one marker is the partition key, and waits for them.
async fn fire_in_turn(texts: &[&str]) -> Bed {
    let bed = Bed::new(texts).await;
    bed.tap.fail_next(1, LATE);
    for text in texts {
        bed.db.fire(text, (bed.k,)).await.unwrap();
    }
    bed.db.wait_fired().await.unwrap();
    bed
}

const INSERT_ONE: &str = "INSERT INTO t (k, c, a) VALUES (?, 1, 1)";

#[tokio::test]
async fn a_write_outlives_whatever_came_before_it() {
    for first in [
        "DELETE FROM t WHERE k = ? AND c = 1",
        "DELETE FROM t WHERE k = ? AND c >= 0 AND c < 5",
        "DELETE FROM t WHERE k = ?",
        "UPDATE t SET a = 9 WHERE k = ? AND c = 1",
        "UPDATE t SET a = 9 WHERE k = ? AND c IN (1)",
        "UPDATE t SET a = 9 WHERE k IN (?, -1) AND c = 1",
    ] {
        let bed = fire_in_turn(&[first, INSERT_ONE]).await;
        assert_eq!(bed.stored::<(i32,)>("a").await, [(1,)], "{first}");
        assert_eq!(bed.sent(), singles(2), "{first}");
    }
}

#[tokio::test]
async fn three_list_appends() {
    let texts = [3, 1, 2].map(|n| format!("UPDATE t SET l = l + [{n}] WHERE k = ? AND c = 1"));
    let bed = fire_in_turn(&texts.each_ref().map(String::as_str)).await;
    assert_eq!(bed.stored::<(Vec<i32>,)>("l").await, [(vec![3, 1, 2],)]);
    assert_eq!(bed.sent(), singles(3));
}

#[tokio::test]
async fn a_collection_overwritten_twice() {
    let texts = [9, 1].map(|n| format!("UPDATE t SET tags = {{{n}}} WHERE k = ? AND c = 1"));
    let bed = fire_in_turn(&texts.each_ref().map(String::as_str)).await;
    assert_eq!(bed.stored::<(Vec<i32>,)>("tags").await, [(vec![1],)]);
    assert_eq!(bed.sent(), singles(2));
}

#[tokio::test]
async fn a_queue_goes_in_the_longest_runs_that_keep_its_order() {
    let bed = Bed::new(&[SET, INCREMENT]).await;
    bed.tap.fail_next(1, LATE);
    for (c, a) in [(1, 9), (2, 9), (3, 9), (1, 1), (2, 1), (2, 0)] {
        bed.fire_set(c, a).await;
    }
    bed.db.wait_fired().await.unwrap();
    assert_eq!(
        bed.sent(),
        [(UnloggedBatch, 3), (UnloggedBatch, 2), (Execute, 1)]
    );
    assert_eq!(bed.stored::<(i32,)>("a").await, [(1,), (0,), (9,)]);

    for _ in 0..5 {
        bed.db
            .fire(INCREMENT, (Counter(1), bed.k, 0))
            .await
            .unwrap();
    }
    bed.db.wait_fired().await.unwrap();
    assert_eq!(bed.sent(), [(CounterBatch, 1)]);
}

#[tokio::test]
async fn rows_keyed_by_now_keep_their_order_beside_another_table() {
    const EVENT: &str = "INSERT INTO events (k, at, a) VALUES (?, now(), ?)";
    let bed = Bed::new(&[SET, EVENT]).await;
    let (event, set) = (bed.prepare(EVENT).await, bed.prepare(SET).await);
    bed.tap.fail_next(1, LATE);
    (0..10).for_each(|c| bed.db.try_fire(&set, (1, bed.k, c)).unwrap());
    (0..600).for_each(|a| bed.db.try_fire(&event, (bed.k, a)).unwrap());
    bed.db.wait_fired().await.unwrap();
    let events = select::<(i32,)>(&bed.plain, "SELECT a FROM events WHERE k = ?", (bed.k,)).await;
    assert_eq!(events, Vec::from_iter((0..600).map(|a| (a,))));
    assert_eq!(bed.sent().len(), 4);
}

#[tokio::test]
async fn a_fired_write_precedes_an_awaited_one_a_conditional_one_a_batch_and_a_read() {
    const SWAP: &str = "UPDATE t SET a = ? WHERE k = ? AND c = ? IF a = ?";
    let bed = Bed::new(&[SET, GET, SWAP]).await;
    let fire_late = async |c| {
        bed.tap.fail_next(1, LATE);
        bed.fire_set(c, 9).await;
    };
    fire_late(1).await;
    bed.db.query(SET, (1, bed.k, 1)).await.unwrap();
    fire_late(2).await;
    let swapped = bed.db.query(SWAP, (2, bed.k, 2, 9)).await.unwrap();
    assert_eq!(swapped.single_row::<(bool,)>().unwrap(), (true,));
    fire_late(3).await;
    let mut batch = Batch::default();
    batch.append_statement(SET);
    bed.db.batch(&batch, ((3, bed.k, 3),)).await.unwrap();
    fire_late(4).await;
    assert_eq!(bed.get(4).await, Some(9));
    assert_eq!(bed.stored::<(i32,)>("a").await, [(1,), (2,), (3,), (9,)]);
    assert_eq!(bed.sent().len(), 8);
}

#[tokio::test]
async fn queries_on_other_partitions_and_tables_do_not_wait() {
    let bed = Bed::new(&[SET, GET]).await;
    bed.tap.fail_next(1, Fault::LoseRequest);
    bed.fire_set(1, 1).await;
    until(|| !bed.sent().is_empty()).await;
    let mut behind = Box::pin(bed.get(1));
    assert!((&mut behind).now_or_never().is_none());

    bed.db.fire(SET, (1, bed.k + 1, 1)).await.unwrap();
    bed.db.query(SET, (2, bed.k + 1, 2)).await.unwrap();
    assert_eq!(
        bed.db.query(GET, (bed.k + 1, 1)).await.unwrap().rows_num(),
        1
    );
    bed.db
        .query("SELECT a FROM base WHERE k IN (?, 0)", (bed.k,))
        .await
        .unwrap();
    assert_eq!((bed.sent(), bed.db.stats().fired_pending), (singles(4), 1));
}

#[tokio::test]
async fn a_read_of_an_unknown_partition_waits_on_the_table() {
    let reads = [
        "SELECT a FROM t WHERE k IN (?, -2)",
        "SELECT a FROM t WHERE token(k) = token(?)",
        "SELECT a FROM t WHERE k = (int) ?",
    ];
    let bed = Bed::new(&reads).await;
    for (text, a) in reads.into_iter().zip(1..) {
        bed.tap.fail_next(1, LATE);
        bed.fire_set(1, a).await;
        let rows = bed.db.query(text, (bed.k,)).await.unwrap();
        assert_eq!(rows.single_row::<(i32,)>().unwrap(), (a,), "{text}");
    }
}

#[tokio::test]
async fn a_write_to_an_unknown_partition_keeps_its_place() {
    const JSON: &str = "INSERT INTO t JSON ?";
    let bed = Bed::new(&[SET, GET, JSON]).await;
    let json = |a: i32| (format!(r#"{{"k": {}, "c": 1, "a": {a}}}"#, bed.k),);
    bed.tap.fail_next(2, LATE);
    bed.fire_set(1, 9).await;
    bed.db.fire(JSON, json(5)).await.unwrap();
    assert_eq!(bed.get(1).await, Some(5));
    assert_eq!(bed.sent(), singles(3));
}

#[tokio::test]
async fn a_literal_key_and_a_bound_one_are_the_same_partition() {
    let bed = Bed::new(&[GET]).await;
    bed.tap.fail_next(1, LATE);
    let text = format!("UPDATE t SET a = 3 WHERE k = {} AND c = 1", bed.k);
    bed.db.fire(text, ()).await.unwrap();
    assert_eq!(bed.get(1).await, Some(3));
}

#[tokio::test]
async fn a_batch_of_plain_text_waits_however_the_keyspace_was_typed() {
    let bed = Bed::new(&[]).await;
    let typed = keyspace().await.name().to_uppercase();
    bed.db.session().use_keyspace(typed, false).await.unwrap();
    bed.db.explain(SET).await.unwrap();
    bed.tap.take();
    bed.tap.fail_next(1, LATE);
    bed.fire_set(1, 9).await;
    until(|| !bed.sent().is_empty()).await;
    let mut batch = Batch::default();
    batch.append_statement(&*format!(
        "UPDATE t SET a = 1 WHERE k = {} AND c = 1",
        bed.k
    ));
    bed.db.batch(&batch, ((),)).await.unwrap();
    bed.db.wait_fired().await.unwrap();
    assert_eq!(bed.stored::<(i32,)>("a").await, [(1,)]);
}

#[tokio::test]
async fn a_read_of_a_view_waits_on_its_base() {
    const BY_A: &str = "SELECT k FROM by_a WHERE a = ?";
    let bed = Bed::new(&[BY_A]).await;
    bed.tap.fail_next(1, LATE);
    bed.db
        .fire("INSERT INTO base (k, a) VALUES (?, ?)", (bed.k, bed.k + 1))
        .await
        .unwrap();
    let rows = bed.db.query(BY_A, (bed.k + 1,)).await.unwrap();
    assert_eq!(rows.single_row::<(i32,)>().unwrap(), (bed.k,));
    assert_eq!(bed.sent(), singles(2));
}

#[tokio::test]
async fn so_does_one_that_the_driver_does_not_know_to_be_a_view() {
    let bed = Bed::new(&[]).await;
    let session = testkit::connect(bed.tap.builder().fetch_schema_metadata(false)).await;
    let db = query_group::Client::new(session);
    let read = db
        .session()
        .prepare("SELECT k FROM by_a WHERE a = ?")
        .await
        .unwrap();
    db.explain(&read).await.unwrap();
    bed.tap.set_faults(|sent| {
        (sent.kind == Execute && sent.text().starts_with("INSERT")).then_some(LATE)
    });
    db.fire("INSERT INTO base (k, a) VALUES (?, ?)", (bed.k, bed.k + 1))
        .await
        .unwrap();
    let rows = db.query(&read, (bed.k + 1,)).await.unwrap();
    assert_eq!(rows.single_row::<(i32,)>().unwrap(), (bed.k,));
    assert_eq!(bed.sent(), singles(2));
}

#[tokio::test]
async fn a_retried_write_stays_ahead_of_writes_but_reads_stop_waiting_for_it() {
    let bed = Bed::new(&[SET, GET]).await;
    let refusal = Fault::Refuse(db_errors::unavailable());
    bed.tap
        .set_faults(move |sent| (sent.text() == SET).then(|| refusal.clone()));
    bed.fire_set(1, 9).await;
    bed.fire_set(1, 5).await;
    assert_eq!(bed.get(1).await, None);
    let scan = bed
        .db
        .query("SELECT a FROM t WHERE k IN (?, -2)", (bed.k,))
        .await;
    assert_eq!(scan.unwrap().rows_num(), 0);

    bed.tap.clear_faults();
    bed.db.query(SET, (1, bed.k, 1)).await.unwrap();
    let sent = bed.tap.take_requests();
    let writes = sent.iter().filter(|sent| sent.text() == SET);
    let mut values: Vec<_> = writes.map(|sent| sent.values()[0].int()).collect();
    assert!(values.len() > 3);
    values.dedup();
    assert_eq!(values, [9, 5, 1]);
    assert_eq!(bed.stored::<(i32,)>("a").await, [(1,)]);
}

#[tokio::test]
async fn a_read_waits_for_the_write_after_one_that_was_given_up() {
    let bed = Bed::new(&[SET, GET]).await;
    bed.tap
        .fail_next(1, Fault::Refuse(db_errors::write_timeout()));
    bed.fire_set(1, 9).await;
    bed.fire_set(1, 1).await;
    assert_eq!(bed.get(1).await, Some(1));
    assert_eq!((bed.sent(), bed.outcomes().len()), (singles(3), 1));
}

#[tokio::test]
#[ignore = "slow: starts two nodes"]
async fn a_queue_drains_through_one_coordinator() {
    let cluster = Cluster::nodes(2).start().await;
    let keyspace = cluster
        .keyspace(
            2,
            &["CREATE TABLE t (k int, c int, l list<int>, PRIMARY KEY (k, c))"],
        )
        .await;
    let tap = keyspace.tap().await;
    let (db, _) = recording(query_group::Client::builder(tap.session().await));
    let append = db.session().prepare(APPEND).await.unwrap();
    (0..50).for_each(|n| db.try_fire(&append, (vec![n], 1, 1)).unwrap());
    db.wait_fired().await.unwrap();
    let sent = tap.take_requests();
    assert_eq!(
        Vec::from_iter(sent.iter().map(|sent| sent.node)),
        [sent[0].node; 50]
    );
    let stored = select::<(Vec<i32>,)>(db.session(), "SELECT l FROM t", ()).await;
    assert_eq!(stored, [(Vec::from_iter(0..50),)]);
}

/// Or a busy partition would fall further and further behind.
#[tokio::test]
async fn fired_writes_share_a_batch_though_other_calls_come_between_them() {
    let bed = &Bed::new(&[SET, GET]).await;
    bed.tap.fail_next(1, Fault::HoldReply);
    bed.fire_set(0, 0).await;
    until(|| !bed.sent().is_empty()).await;
    let handler = async |c| {
        bed.fire_set(c, c).await;
        let (own, written) = tokio::join!(bed.get(c), bed.db.query(SET, (0, bed.k, -c)));
        assert_eq!((own, written.is_ok()), (Some(c), true));
    };
    let mut handlers = std::pin::pin!(futures::future::join_all((1..=20).map(handler)));
    assert!(futures::poll!(&mut handlers).is_pending());
    bed.tap.release();
    handlers.await;
    let sent = bed.sent();
    assert_eq!((sent[0], sent.len()), ((UnloggedBatch, 20), 3), "{sent:?}");
}

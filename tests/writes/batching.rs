//! Awaited writes in one flush.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use query_group::{Client, Outcome, grouped};
use scylla::policies::timestamp_generator::MonotonicTimestampGenerator;
use scylla::statement::Consistency;
use scylla::statement::unprepared::Statement;
use scylla::value::{Counter, CqlValue, MaybeUnset, Unset};
use scylla::{DeserializeValue, SerializeValue};
use testkit::Kind::{CounterBatch, Execute, UnloggedBatch};
use testkit::{Fault, Value, connect, db_errors};
use tokio::try_join;

use crate::bed::{APPEND, Bed, INCREMENT, SET, select, singles};

#[derive(Clone, Debug, PartialEq, SerializeValue, DeserializeValue)]
pub(crate) struct Point {
    pub(crate) x: i32,
    pub(crate) y: i32,
    pub(crate) z: i32,
    pub(crate) name: String,
}

pub(crate) async fn all<F: Future<Output = Result<T, query_group::Error>>, T>(
    writes: impl IntoIterator<Item = F>,
) -> Vec<T> {
    grouped(try_join_all(writes)).await.unwrap()
}

#[tokio::test]
async fn a_lone_write_goes_bare() {
    let bed = Bed::new(&[SET]).await;
    let rows = grouped(bed.db.query(SET, (7, bed.k, 1))).await.unwrap();
    assert_eq!((rows.rows_num(), bed.sent()), (0, singles(1)));
    assert_eq!(bed.stored::<(i32,)>("a").await, [(7,)]);
}

#[tokio::test]
async fn inserts_updates_and_deletes_share_a_batch_with_ttl_unset_collections_and_udts() {
    const INSERT: &str = "INSERT INTO t (k, c, a, b) VALUES (?, ?, ?, ?) USING TTL ?";
    const RICH: &str = "UPDATE t SET l = ?, tags = tags + ?, m[?] = ?, p = ? WHERE k = ? AND c = ?";
    const DELETE: &str = "delete from T /* one row */ where K = ? and C = ?;";
    let bed = Bed::new(&[INSERT, RICH, DELETE]).await;
    let (db, k) = (&bed.db, bed.k);
    all((1..=3).map(|c| db.query(INSERT, (k, c, 1, 1, Unset)))).await;
    let point = Point {
        x: 1,
        y: 2,
        z: 3,
        name: "p".into(),
    };
    bed.tap.take();
    grouped(async {
        try_join!(
            db.query(INSERT, (k, 1, 2, MaybeUnset::<i32>::Unset, 5000)),
            db.query(RICH, (vec![2, 1], vec![4], 5i64, 6i64, &point, k, 2)),
            db.query(DELETE, (k, 3)),
        )
    })
    .await
    .unwrap();

    let [batch] = &bed.tap.take()[..] else {
        panic!("one request")
    };
    assert_eq!(
        (batch.kind, batch.statements.len(), batch.timestamp),
        (UnloggedBatch, 3, None)
    );
    assert_eq!(batch.values()[3], Value::Unset);
    let rows = bed
        .stored::<(i32, i32, Option<i32>, Option<i32>)>("a, b, ttl(a), ttl(b)")
        .await;
    assert!(
        matches!(
            rows[..],
            [(2, 1, Some(4900..=5000), None), (1, 1, None, None)]
        ),
        "{rows:?}"
    );
    let rich = bed
        .stored::<(Vec<i32>, Vec<i32>, BTreeMap<i64, i64>, Option<Point>)>("l, tags, m, p")
        .await;
    assert_eq!(rich[1], (vec![2, 1], vec![4], [(5, 6)].into(), Some(point)));
}

#[tokio::test]
async fn increments_go_as_a_counter_batch_for_each_partition() {
    let bed = Bed::new(&[INCREMENT]).await;
    all((0..64).map(|i| bed.db.query(INCREMENT, (Counter(2), bed.k + i % 4, 0)))).await;
    assert_eq!(bed.sent(), [(CounterBatch, 1); 4]);
    let total = "SELECT cast(n AS bigint) FROM counts WHERE k IN ?";
    let keys = Vec::from_iter(bed.k..bed.k + 4);
    assert_eq!(
        select::<(i64,)>(&bed.plain, total, (keys,)).await,
        [(32,); 4]
    );
}

#[tokio::test]
async fn only_small_bound_increments_of_one_counter_are_added_up() {
    const LOWER: &str = "UPDATE counts SET n -= ? WHERE k = ? AND c = ?";
    const FIXED: &str = "UPDATE counts SET n = n + 1 WHERE k = ? AND c = ?";
    const LARGE: i64 = 1 << 40;
    let bed = Bed::new(&[INCREMENT, LOWER, FIXED]).await;
    let change = |(text, amount, c)| bed.db.query(text, (Counter(amount), bed.k, c));
    let changes = [
        (INCREMENT, 5, 0),
        (INCREMENT, -2, 0),
        (INCREMENT, LARGE, 0),
        (INCREMENT, 7, 1),
        (LOWER, 1, 1),
        (LOWER, 2, 1),
    ];
    let fixed = [1, 1].map(|c| bed.db.query(FIXED, (bed.k, c)));
    grouped(futures::future::join(
        all(changes.into_iter().map(change)),
        all(fixed.into_iter()),
    ))
    .await;
    assert_eq!(bed.sent(), [(CounterBatch, 6)]);
    let totals = "SELECT cast(n AS bigint) FROM counts WHERE k = ?";
    let totals = select::<(i64,)>(&bed.plain, totals, (bed.k,)).await;
    assert_eq!(totals, [(LARGE + 3,), (6,)]);
}

#[tokio::test]
async fn increments_of_counters_keyed_by_now_are_not_added_up() {
    const TALLY: &str = "UPDATE tallies SET n = n + ? WHERE k = ? AND at = now()";
    let bed = Bed::new(&[TALLY]).await;
    all([1, 2, 3].map(|n| bed.db.query(TALLY, (Counter(n), bed.k)))).await;
    let tallies = "SELECT cast(n AS bigint) FROM tallies WHERE k = ?";
    let tallies = select::<(i64,)>(&bed.plain, tallies, (bed.k,)).await;
    assert_eq!(tallies, [(1,), (2,), (3,)]);
    assert_eq!(bed.sent(), [(CounterBatch, 3)]);
}

#[tokio::test]
async fn tables_with_one_partition_key_share_a_batch_but_counters_do_not() {
    const EVENT: &str = "INSERT INTO events (k, at, a) VALUES (?, now(), ?)";
    let bed = Bed::new(&[APPEND, EVENT, INCREMENT]).await;
    let (db, k) = (&bed.db, bed.k);
    grouped(async {
        try_join!(
            db.query(APPEND, (vec![1], k, 1)),
            db.query(EVENT, (k, 1)),
            db.query(EVENT, (k, 2)),
            db.query(INCREMENT, (Counter(1), k, 1)),
        )
    })
    .await
    .unwrap();
    let mut sent = bed.sent();
    sent.sort_by_key(|&(_, count)| count);
    assert_eq!(sent, [(Execute, 1), (UnloggedBatch, 3)]);
    assert_eq!(bed.stored::<(Vec<i32>,)>("l").await, [(vec![1],)]);
    let events = select::<(i32,)>(&bed.plain, "SELECT a FROM events WHERE k = ?", (k,)).await;
    assert_eq!(events, [(1,), (2,)]);
}

#[tokio::test]
async fn partitions_share_batches_of_ten_only_if_the_writes_are_safe_to_repeat() {
    const TIMED: &str = "UPDATE t SET v = toJson(now()) WHERE k = ? AND c = 0";
    const RANDOM: &str = "UPDATE t SET v = toJson(uuid()) WHERE k = ? AND c = 0";
    // Before 5.0 only a selector may call `toJson`.
    const DATED: &str =
        "UPDATE t SET tags = {blobAsInt(dateAsBlob(toDate(now())))} WHERE k = ? AND c = 0";
    let [timed, random] = if testkit::is_before_5() {
        [DATED; 2]
    } else {
        [TIMED, RANDOM]
    };
    let bed = Bed::new(&[SET, APPEND, timed, random]).await;
    let keys = bed.k..bed.k + 30;
    all(keys.clone().map(|k| bed.db.query(SET, (1, k, 0)))).await;
    assert_eq!(bed.sent(), [(UnloggedBatch, 10); 3]);
    all(keys.clone().map(|k| bed.db.query(APPEND, (vec![1], k, 0)))).await;
    for text in [timed, random] {
        all(keys.clone().map(|k| bed.db.query(text, (k,)))).await;
    }
    assert_eq!(bed.sent(), singles(90));
    let rows = select::<(i32, Vec<i32>)>(
        &bed.plain,
        "SELECT a, l FROM t WHERE k IN ?",
        (Vec::from_iter(keys),),
    );
    assert_eq!(rows.await, vec![(1, vec![1]); 30]);
}

#[tokio::test]
async fn batches_are_capped_in_statements_and_in_bytes() {
    const TEXT: &str = "UPDATE t SET v = ? WHERE k = ? AND c = ?";
    let bed = Bed::new(&[SET, TEXT]).await;
    all((0..600).map(|c| bed.db.query(SET, (1, bed.k, c)))).await;
    assert_eq!(bed.sent(), [(UnloggedBatch, 200); 3]);

    let sizes = [20_000, 20_000, 20_000, 300_000, 20_000, 20_000];
    all(sizes
        .iter()
        .zip(0..)
        .map(|(&size, c)| bed.db.query(TEXT, ("x".repeat(size), bed.k, c))))
    .await;
    let sent = bed.tap.take_requests();
    assert_eq!(sent.len(), 3);
    assert!(
        sent.iter()
            .all(|sent| sent.bytes <= 64 << 10 || !sent.is_batch())
    );
    assert_eq!(
        bed.stored::<(i64, i64)>("count(a), count(v)").await,
        [(600, 6)]
    );
}

#[tokio::test]
async fn one_invalid_write_among_fifty_leaves_forty_nine_stored() {
    let cases = [
        (
            "UPDATE t USING TTL ? SET a = 1 WHERE k = ? AND c = ?",
            CqlValue::Int(1000),
            CqlValue::Int(-1),
        ),
        (
            "UPDATE t SET a = fromJson(?) WHERE k = ? AND c = ?",
            CqlValue::Text("1".into()),
            CqlValue::Text("{".into()),
        ),
    ];
    for (text, good, bad) in cases {
        let bed = Bed::new(&[text]).await;
        let values = |c| (if c == 17 { &bad } else { &good }, bed.k, c);
        let results = grouped(join_all((0..50).map(|c| bed.db.query(text, values(c))))).await;
        let failed: Vec<_> = (0..50).filter(|&c| results[c].is_err()).collect();
        assert_eq!(failed, [17], "{text}");
        let error = results[17].as_ref().unwrap_err();
        let plain = bed.plain.query_unpaged(text, values(17)).await.unwrap_err();
        assert_eq!(
            (error.to_string(), error.outcome()),
            (plain.to_string(), Outcome::NotApplied)
        );
        assert_eq!(
            bed.sent(),
            [vec![(UnloggedBatch, 50)], singles(50)].concat()
        );
        assert_eq!(bed.stored::<(i32,)>("a").await, [(1,); 49]);
    }
}

#[tokio::test]
async fn a_write_with_a_null_key_fails_alone_and_splits_nothing() {
    let bed = Bed::new(&[SET]).await;
    let keys = [
        (Some(bed.k), Some(1)),
        (None, Some(2)),
        (Some(bed.k), None),
        (Some(bed.k), Some(4)),
    ];
    let results = grouped(join_all(keys.map(|(k, c)| bed.db.query(SET, (1, k, c))))).await;
    assert_eq!(
        Vec::from_iter(results.iter().map(Result::is_ok)),
        [true, false, false, true]
    );
    assert_eq!(bed.sent().len(), 3);
    assert_eq!(bed.stored::<(i32,)>("c").await, [(1,), (4,)]);
}

#[tokio::test]
async fn concurrent_writes_to_one_row_never_blend() {
    const INSERT: &str = "INSERT INTO t (k, c, a, b, tags) VALUES (?, ?, ?, ?, ?)";
    let bed = Bed::new(&[INSERT]).await;
    let writes = (0..40).flat_map(|c| [(bed.k, c, 1, 9, vec![1]), (bed.k, c, 9, 1, vec![2])]);
    all(writes.map(|values| bed.db.query(INSERT, values))).await;
    assert_eq!(bed.sent(), [(UnloggedBatch, 40); 2]);
    let rows = BTreeSet::from_iter(bed.stored::<(i32, i32, Vec<i32>)>("a, b, tags").await);
    assert!(
        rows == [(1, 9, vec![1])].into() || rows == [(9, 1, vec![2])].into(),
        "{rows:?}"
    );
}

#[tokio::test]
async fn shared_statics_covering_deletes_and_conditions_keep_writes_apart() {
    for text in [
        "INSERT INTO t (k, c, s) VALUES (?, ?, 1)",
        "DELETE FROM t WHERE k = ? AND c > ?",
        "INSERT INTO t (k, c) VALUES (?, ?) IF NOT EXISTS",
    ] {
        let bed = Bed::new(&[text]).await;
        all((0..2).map(|c| bed.db.query(text, (bed.k, c)))).await;
        assert_eq!(bed.sent(), singles(2), "{text}");
    }
}

#[tokio::test]
async fn timestamps_and_settings_stay_the_users() {
    let bed = Bed::new(&[]).await;
    let generator = Arc::new(MonotonicTimestampGenerator::new());
    let db = Client::new(connect(bed.tap.builder().timestamp_generator(generator)).await);
    let (mut stamped, mut weak) = (Statement::new(SET), Statement::new(SET));
    stamped.set_timestamp(Some(42));
    weak.set_consistency(Consistency::One);
    all((0..4).map(|c| db.query([&stamped, &weak][c as usize % 2], (1, bed.k, c)))).await;

    let mut sent = bed.tap.take_requests();
    sent.sort_by_key(|sent| sent.timestamp);
    let levels = sent.iter().map(|sent| sent.consistency.unwrap());
    assert_eq!(
        Vec::from_iter(levels),
        [Consistency::LocalQuorum, Consistency::One]
    );
    let generated = sent[1].timestamp.unwrap();
    assert_eq!(
        bed.stored::<(i64,)>("writetime(a)").await,
        [(42,), (generated,), (42,), (generated,)]
    );
}

#[tokio::test]
async fn a_lost_batch_is_unknown_to_each_write_and_is_not_repeated() {
    let bed = Bed::new(&[APPEND]).await;
    bed.tap
        .fail_next(1, Fault::FailApplied(db_errors::write_timeout()));
    let results = grouped(join_all(
        (0..3).map(|c| bed.db.query(APPEND, (vec![1], bed.k, c))),
    ))
    .await;
    for result in results {
        assert_eq!(result.unwrap_err().outcome(), Outcome::Unknown);
    }
    assert_eq!(bed.sent(), [(UnloggedBatch, 3)]);
}

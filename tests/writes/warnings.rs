//! Under default settings the server never warns of a batch that the client made.

use std::collections::{BTreeMap, BTreeSet};

use scylla::serialize::row::SerializeRow;
use scylla::statement::batch::{Batch, BatchType};
use scylla::value::Counter;

use crate::batching::{Point, all};
use crate::bed::{Bed, INCREMENT};
use crate::logs;

/// Writes ever larger values to 12 partitions, awaited and fired, until none share a batch.
async fn assert_quiet<V: SerializeRow>(write: impl Fn(i32, i32, usize) -> (String, V)) {
    let bed = Bed::new(&[]).await;
    logs::take();
    let mut spread = 0;
    for size in [1, 3, 7, 12, 20, 33, 55, 90, 150, 400] {
        // Small writes need many rows to fill a batch.
        let rows = 1 + 12 / size as i32;
        let writes = || (0..12 * rows).map(|i| write(bed.k + i % 12, i / 12, size));
        all(writes().map(|(text, values)| bed.db.query(text, values))).await;
        for (text, values) in writes() {
            bed.db.fire(text, values).await.unwrap();
        }
        bed.db.wait_fired().await.unwrap();
        // The driver logs each warning that the server sends.
        assert_eq!(logs::take(), "", "size {size}");
        let sent = bed.tap.take_requests();
        spread += sent
            .iter()
            .filter(|sent| sent.statements.len() > rows as usize)
            .count();
    }
    assert!(spread > 0, "no batch crossed partitions");
}

fn update(assignments: &str) -> String {
    format!("UPDATE t SET {assignments} WHERE k = ? AND c = ?")
}

fn listed(size: usize, element: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..size).map(element)).join(",")
}

#[tokio::test]
async fn the_check_sees_a_warning() {
    let bed = Bed::new(&[]).await;
    logs::take();
    let statement = bed.prepare(&update("v = ?")).await;
    let batch = Batch::new_with_statements(BatchType::Unlogged, vec![statement.into(); 2]);
    let values = [0, 1].map(|i| ("x".repeat(3000), bed.k + i, 0));
    let rows = bed.db.batch(&batch, &values[..]).await.unwrap();
    assert_eq!(rows.warnings().count(), 1);
    assert!(logs::take().contains("exceeding specified threshold"));
}

#[tokio::test]
async fn large_values() {
    assert_quiet(|k, c, size| (update("v = ?"), ("x".repeat(size * 25), k, c))).await;
}

#[tokio::test]
async fn sets_and_maps() {
    assert_quiet(|k, c, size| {
        (
            update("tags = ?"),
            (BTreeSet::from_iter(0..size as i32), k, c),
        )
    })
    .await;
    let map = |size| BTreeMap::from_iter((0..size as i64).zip(0i64..));
    assert_quiet(|k, c, size| (update("m = m + ?"), (map(size), k, c))).await;
    assert_quiet(|k, c, size| (update("m = m - ?"), (Vec::from_iter(0..size as i64), k, c))).await;
}

#[tokio::test]
async fn user_defined_types() {
    let point = |size| Point {
        x: 1,
        y: 2,
        z: 3,
        name: "x".repeat(size),
    };
    assert_quiet(|k, c, size| (update("p = ?"), (point(size), k, c))).await;
    assert_quiet(|k, c, _| {
        (
            update("p={x:1,y:1,z:1,name:''},tags={},m={},s=1"),
            (k + 12 * c, c),
        )
    })
    .await;
}

#[tokio::test]
async fn frozen_values() {
    let text = "UPDATE cold SET p = ?, l = ? WHERE k = ? AND c = ?";
    let point = || Point {
        x: 1,
        y: 2,
        z: 3,
        name: String::new(),
    };
    assert_quiet(|k, c, size| (text.into(), (point(), vec![0; size], k, c))).await;
}

#[tokio::test]
async fn literals() {
    assert_quiet(|k, c, size| (update(&format!("v = '{}'", "é".repeat(size * 12))), (k, c))).await;
    assert_quiet(|k, c, size| {
        (
            update(&format!("m={{{}}}", listed(size, |i| format!("{i}:1")))),
            (k, c),
        )
    })
    .await;
    assert_quiet(|k, c, size| (update(&listed(size, |i| format!("m[{i}]=1"))), (k, c))).await;
}

#[tokio::test]
async fn deletes() {
    assert_quiet(|k, c, _| {
        (
            "DELETE a,b,v,tags,m,p FROM t WHERE k=? AND c=?".into(),
            (k, c),
        )
    })
    .await;
}

#[tokio::test]
async fn many_small_cells_that_expire() {
    let text = "INSERT INTO t (k, c, a, b, v, tags) VALUES (?, ?, ?, ?, ?, ?) USING TTL 600";
    assert_quiet(|k, c, size| {
        (
            text.into(),
            (k, c, 1, 2, "x".repeat(size), Vec::<i32>::new()),
        )
    })
    .await;
}

#[tokio::test]
async fn counters_and_large_partitions() {
    let bed = Bed::new(&[]).await;
    logs::take();
    all((0..200).map(|i| bed.db.query(INCREMENT, (Counter(1), bed.k + i % 20, 0)))).await;
    all((0..200).map(|c| bed.db.query(update("v = ?"), ("x".repeat(1000), bed.k, c)))).await;
    assert!(
        bed.tap
            .take_requests()
            .iter()
            .any(|sent| sent.bytes > 50 << 10)
    );
    assert_eq!(logs::take(), "");
}

//! Every shape that fuses, with its request count.

use std::collections::HashMap;

use query_group::Reason;
use scylla::SerializeRow;

use crate::fixture::{Rig, SIZES, each, is_fused, listed};

#[tokio::test]
async fn any_list_of_selectors() {
    let rig = Rig::new().await;
    for selectors in [
        "*",
        "id, name",
        "name, id",
        "name",
        "id",
        "power",
        "name, name",
        "name AS alias, id AS n",
        "name AS id",
        "writetime(name), ttl(name)",
        "token(id), cast(power AS text), toJson(name)",
    ] {
        let text = format!("SELECT {selectors} FROM heroes WHERE id = ?");
        let run = rig
            .fuses(&text, each([9, 1, -1, 19, 2]), r#""id" IN ?"#)
            .await;
        assert_eq!(run.rows(), [1, 1, 0, 1, 1]);
    }
}

#[tokio::test]
async fn static_columns() {
    let rig = Rig::new().await;
    for selectors in ["*", "s", "s, v", "k, s"] {
        let text = format!("SELECT {selectors} FROM events WHERE k = ?");
        rig.fuses(&text, each([10, 1, 11, 2]), r#""k" IN ?"#).await;
    }
    rig.fuses(
        "SELECT s, v FROM events WHERE k = 1 AND c = 1 AND d = ?",
        each(0..5),
        r#""d" IN ?"#,
    )
    .await;
}

#[tokio::test]
async fn a_materialized_view_by_its_own_key() {
    let rig = Rig::new().await;
    let run = rig
        .fuses(
            "SELECT * FROM events_by_d WHERE d = ?",
            each(0..4),
            r#""d" IN ?"#,
        )
        .await;
    assert_eq!(run.rows(), [30, 30, 30, 0]);
    rig.fuses(
        "SELECT v FROM events_by_d WHERE d = 1 AND c = 1 AND k = ?",
        each(0..4),
        r#""k" IN ?"#,
    )
    .await;
}

#[tokio::test]
async fn each_component_of_a_composite_key() {
    let rig = Rig::new().await;
    let text = "SELECT v FROM state WHERE account = ? AND data_key = ? AND height = ?";
    rig.fuses(
        text,
        ["ann", "bob", "cy"].map(|account| (account, "key 1", 0i64)),
        r#""account" IN ? AND data_key = ?"#,
    )
    .await;
    rig.fuses(
        text,
        ["key 1", "key 2"].map(|key| ("ann", key, 0i64)),
        r#"account = ? AND "data_key" IN ? AND height = ?"#,
    )
    .await;
    rig.fuses(
        text,
        [0i64, 10, 15].map(|height| ("ann", "key 1", height)),
        r#"data_key = ? AND "height" IN ?"#,
    )
    .await;
}

#[tokio::test]
async fn scattered_clustering_keys_are_listed_as_tuples() {
    let (rig, text) = (
        Rig::new().await,
        "SELECT v FROM events WHERE k = ? AND c = ? AND d = ?",
    );
    let run = rig
        .fuses(
            text,
            [(1, 0, 2), (1, 1, 1), (1, 2, 0)],
            r#"("c", "d") IN ?"#,
        )
        .await;
    assert_eq!(run.sent[0].values()[1].list().len(), 3);
}

#[tokio::test]
async fn several_varying_components_take_the_fewest_requests_and_no_other_row() {
    let (rig, text) = (
        Rig::new().await,
        "SELECT v FROM state WHERE account = ? AND data_key = ? AND height = ?",
    );
    let all = |accounts: &[&'static str], keys: &[i32], heights: &[i64]| -> Vec<_> {
        let of_key = |account, key| {
            heights
                .iter()
                .map(move |&height| (account, format!("key {key}"), height))
        };
        accounts
            .iter()
            .flat_map(|&account| keys.iter().flat_map(move |key| of_key(account, key)))
            .collect()
    };
    let cases = [
        (all(&["ann", "bob"], &[1, 2, 3], &[0, 10]), 1),
        (
            [
                all(&["ann"], &[1, 2, 3], &[0]),
                all(&["bob"], &[4, 5], &[0]),
            ]
            .concat(),
            2,
        ),
        (
            [
                all(&["ann", "bob"], &[1], &[0, 10]),
                all(&["ann"], &[2, 3, 4], &[20]),
            ]
            .concat(),
            2,
        ),
        (
            [all(&["ann"], &[1], &[0]), all(&["bob"], &[2], &[10])].concat(),
            2,
        ),
    ];
    for (calls, requests) in cases {
        let run = rig.run(text, calls.clone()).await;
        let keys_read = |sent: &testkit::Sent| -> usize {
            let relations = sent.text().split(" AND ").zip(sent.values());
            relations
                .map(|(text, value)| {
                    if text.contains(" IN ") {
                        value.list().len()
                    } else {
                        1
                    }
                })
                .product()
        };
        assert_eq!(
            (run.sent.len(), run.sent.iter().map(keys_read).sum()),
            (requests, calls.len()),
            "{calls:?}"
        );
    }
}

#[tokio::test]
async fn whole_partitions_and_clustering_prefixes() {
    let rig = Rig::new().await;
    assert_eq!(
        rig.fuses(
            "SELECT v FROM events WHERE k = ?",
            each([3, 99, 1]),
            r#""k" IN ?"#
        )
        .await
        .rows(),
        [9, 0, 9]
    );
    let prefix = "SELECT v FROM events WHERE k = ? AND c = ?";
    assert_eq!(
        rig.fuses(prefix, [(1, 1), (2, 1)], r#""k" IN ? AND c = ?"#)
            .await
            .rows(),
        [3, 3]
    );
    assert_eq!(
        rig.fuses(prefix, [(1, 2), (1, 7), (1, 1)], r#"k = ? AND "c" IN ?"#)
            .await
            .rows(),
        [3, 0, 3]
    );
    rig.fuses(
        prefix,
        [(1, 1), (1, 2), (2, 1), (2, 2)],
        r#""k" IN ? AND "c" IN ?"#,
    )
    .await;
}

#[tokio::test]
async fn slices_fuse_with_those_that_share_their_bounds() {
    let rig = Rig::new().await;
    for slice in [
        "c >= ? AND c < ?",
        "(c, d) > (?, ?)",
        "c = ? AND d <= ?",
        "c IN (?, ?)",
    ] {
        let text = format!("SELECT c, d, v FROM events WHERE k = ? AND {slice}");
        rig.fuses(&text, (0..4).map(|k| (k, 0, 2)), r#""k" IN ?"#)
            .await;
    }
    let run = rig
        .run(
            "SELECT v FROM events WHERE k = ? AND c > ?",
            [(1, 0), (2, 1), (3, 0), (4, 1), (5, -1)],
        )
        .await;
    assert_eq!(run.fused_and_single(), (2, 1));
}

#[tokio::test]
async fn the_latest_rows_of_each_partition() {
    let rig = Rig::new().await;
    for order in [
        "",
        "ORDER BY c DESC",
        "ORDER BY c ASC, d ASC",
        "ORDER BY c DESC, d DESC",
    ] {
        let text = format!("SELECT v FROM events WHERE k = ? {order} LIMIT");
        let run = rig
            .fuses(
                &format!("{text} 4"),
                each([5, 99, 10, 1]),
                "PER PARTITION LIMIT ?",
            )
            .await;
        assert_eq!(run.rows(), [4, 0, 1, 4]);
        let run = rig
            .fuses(
                &format!("{text} ?"),
                (1..4).map(|k| (k, 2)),
                "PER PARTITION LIMIT ?",
            )
            .await;
        assert_eq!(run.rows(), [2; 3]);
    }
    let run = rig
        .run(
            "SELECT v FROM events WHERE k = ? LIMIT ?",
            [(1, 1), (2, 5), (3, 1), (4, 5)],
        )
        .await;
    assert_eq!(
        (run.rows(), run.fused_and_single()),
        (vec![1, 5, 1, 5], (2, 0))
    );
}

#[tokio::test]
async fn a_thousand_of_the_indexers_reads() {
    let text = "SELECT v FROM state WHERE account = ? AND data_key = ? AND height <= ? LIMIT 1";
    let calls = (0..1000).map(|n| ("ann", format!("key {}", n % 10 * 100 + n / 10), 15i64));
    let run = Rig::new().await.run(text, calls).await;
    assert_eq!(
        (run.fused_and_single(), run.rows().iter().sum()),
        ((10, 0), 100)
    );
}

#[tokio::test]
async fn markers_in_any_order_and_literals_beside_them() {
    #[derive(Debug, SerializeRow)]
    struct Named {
        most: i32,
        part: i32,
        from: i32,
    }
    let rig = Rig::new().await;
    rig.fuses(
        "SELECT v FROM events WHERE d = ? AND k = ? AND c = ?",
        (0..3).map(|k| (2, k, 1)),
        r#"d = ? AND "k" IN ? AND c = ?"#,
    )
    .await;
    let text = r#"SELECT v FROM events WHERE c >= :"from" AND k = :part LIMIT :Most"#;
    rig.fuses(
        text,
        (0..3).map(|part| Named {
            most: 2,
            part,
            from: 1,
        }),
        r#"c >= ? AND "k" IN ?"#,
    )
    .await;
    let by_name = |k| HashMap::from([("k", k), ("n", 1)]);
    rig.fuses(
        "SELECT v FROM events WHERE k = :k AND c = :n AND d >= :n",
        (0..3).map(by_name),
        r#""k" IN ?"#,
    )
    .await;
    let text = "SELECT v FROM state WHERE account = 'ann' AND data_key = ? AND height = 10";
    rig.fuses(
        text,
        each(["key 1", "key 2"]),
        r#"account = 'ann' AND "data_key" IN ? AND height = 10"#,
    )
    .await;
}

#[tokio::test]
async fn statements_as_people_type_them() {
    let (rig, keyspace) = (Rig::new().await, crate::fixture::keyspace().await.name());
    for text in [
        "select NAME from HEROES where ID=?",
        "\n  SELECT name\r\n\tFROM heroes\n WHERE id = ?\n",
        "-- who? \nSELECT /* 'all' ? */ name // LIMIT :n\n FROM heroes WHERE/**/id = ? -- AND\n",
        "SELECT name FROM heroes WHERE id = ?;",
        "SELECT name FROM heroes WHERE id = ? ; /* done */ ",
        r#"SELECT"name"FROM"heroes"WHERE"id"=?"#,
        r#"SELECT "from", "a ""b"" ?" FROM "Odd" WHERE "Id" = ?"#,
        &format!("SELECT name FROM {keyspace}.heroes WHERE id = ?"),
        &format!(r#"SELECT name FROM "{keyspace}" . heroes WHERE id = ?"#),
    ] {
        assert_eq!(rig.fuses(text, each(1..4), keyspace).await.rows(), [1; 3]);
    }
}

#[tokio::test]
async fn partitions_of_very_different_sizes_come_whole_from_a_bounded_reply() {
    let run = Rig::new()
        .await
        .run("SELECT c FROM sizes WHERE k = ?", each(0..8))
        .await;
    assert_eq!(run.rows(), SIZES);
    let (fused, again): (Vec<_>, Vec<_>) = run.sent.into_iter().partition(is_fused);
    let [keys, per_partition, total] = fused[0].values() else {
        panic!("{fused:?}")
    };
    assert_eq!(
        (
            fused.len(),
            listed(keys).len(),
            per_partition.int(),
            total.int()
        ),
        (1, 8, 625, 5001)
    );
    let mut again: Vec<_> = again.iter().map(|sent| sent.values()[0].int()).collect();
    again.sort_unstable();
    assert_eq!(again, [2, 5]);
}

#[tokio::test]
async fn a_statement_with_an_oversized_reply_stops_fusing() {
    let (rig, text) = (
        Rig::new().await,
        "SELECT v FROM sizes WHERE k = ? AND c = 0",
    );
    rig.fuses(text, each(100..104), "IN ?").await;
    rig.passes(text, each(100..104), Reason::Resting).await;
}

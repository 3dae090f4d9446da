//! Statements whose meaning an `IN` would change, and how the server pages one.

use query_group::{Explanation, Reason};
use scylla::statement::Consistency;
use scylla::statement::unprepared::Statement;
use scylla::value::MaybeUnset::{Set, Unset};

use crate::fixture::{NAME_OF, Rig, each};

#[tokio::test]
async fn a_fused_read_has_a_limit_within_its_page_so_the_server_skips_its_pager() {
    let rig = Rig::new().await;
    for text in [
        NAME_OF,
        "SELECT v FROM events WHERE k = ?",
        "SELECT v FROM events WHERE k = 1 AND c = ?",
    ] {
        let sent = &rig.fuses(text, each(0..3), "LIMIT ?").await.sent[0];
        assert!(
            sent.values().last().unwrap().int() <= sent.page_size.unwrap(),
            "{sent:?}"
        );
    }
}

#[tokio::test]
async fn rows_come_back_in_value_order_and_still_reach_their_callers() {
    let run = Rig::new()
        .await
        .fuses(NAME_OF, each([200, -5, 3, 100, 0]), "IN ?")
        .await;
    assert_eq!(run.rows(), [1, 0, 1, 1, 1]);
}

#[tokio::test]
async fn the_smaller_of_two_limits_holds_for_each_caller() {
    let rig = Rig::new().await;
    for (limits, rows) in [
        ("PER PARTITION LIMIT 2 LIMIT 5", 2),
        ("PER PARTITION LIMIT 5 LIMIT 3", 3),
        ("PER PARTITION LIMIT 4", 4),
    ] {
        let text = format!("SELECT v FROM events WHERE k = ? {limits}");
        assert_eq!(rig.fuses(&text, each(0..3), "IN ?").await.rows(), [rows; 3]);
    }
}

#[tokio::test]
async fn a_limit_on_a_whole_key_is_not_shared_between_clustering_keys() {
    let rig = Rig::new().await;
    for limit in ["LIMIT 1", "PER PARTITION LIMIT 1"] {
        let text = format!("SELECT v FROM events WHERE k = 1 AND c = 1 AND d = ? {limit}");
        assert_eq!(
            rig.fuses(&text, each(0..3), r#""d" IN ?"#).await.rows(),
            [1; 3]
        );
    }
}

#[tokio::test]
async fn a_limit_on_a_clustering_prefix_fuses_only_across_partitions() {
    let rig = Rig::new().await;
    rig.passes(
        "SELECT v FROM events WHERE k = 1 AND c = ? LIMIT 2",
        each(0..3),
        Reason::Limit,
    )
    .await;
    let run = rig
        .run(
            "SELECT v FROM events WHERE k = ? AND c = ? LIMIT 2",
            [(1, 0), (1, 1), (2, 0)],
        )
        .await;
    assert_eq!((run.rows(), run.fused_and_single()), (vec![2; 3], (1, 1)));
}

#[tokio::test]
async fn a_null_or_zero_limit_fails_and_an_unset_one_is_no_limit() {
    let rig = Rig::new().await;
    let limits = [Set(None), Set(Some(0)), Set(Some(-1)), Unset];
    let calls = limits
        .into_iter()
        .flat_map(|limit| [(1, limit), (2, limit)]);
    let run = rig
        .run("SELECT v FROM events WHERE k = ? LIMIT ?", calls)
        .await;
    assert_eq!(
        (run.failed(), run.fused_and_single()),
        (Vec::from_iter(0..6), (1, 6))
    );
    assert_eq!(run.answers[7].as_ref().unwrap().rows.len(), 9);
}

#[tokio::test]
async fn order_by_across_partitions_is_unpaged_and_bounded() {
    let run = Rig::new()
        .await
        .fuses(
            "SELECT v FROM events WHERE k = ? ORDER BY c DESC",
            each(0..4),
            "ORDER BY",
        )
        .await;
    assert_eq!(
        (
            run.rows(),
            run.sent[0].page_size,
            run.sent[0].values()[1].int()
        ),
        (vec![9; 4], None, 1250)
    );
}

#[tokio::test]
async fn order_by_within_a_partition_is_paged() {
    let text = "SELECT v FROM events WHERE k = 1 AND c = ? ORDER BY c DESC, d DESC";
    let run = Rig::new()
        .await
        .fuses(text, each(0..3), r#""c" IN ? ORDER BY"#)
        .await;
    assert!(run.sent[0].page_size.is_some());
}

#[tokio::test]
async fn a_form_that_the_server_refuses_to_prepare_is_not_used() {
    // An ordering may skip a column under `=`, but not under `IN`.
    let (rig, order) = (Rig::new().await, "AND c = ? ORDER BY d DESC");
    rig.passes(
        format!("SELECT v FROM events WHERE k = 1 {order}"),
        each(0..3),
        Reason::NotPrepared,
    )
    .await;
    rig.fuses(
        &format!("SELECT v FROM events WHERE k = ? {order}"),
        [(1, 1), (2, 1)],
        r#""k" IN ?"#,
    )
    .await;
}

#[tokio::test]
async fn the_users_own_in_with_order_by_works_as_it_does_unpaged() {
    let text = "SELECT v FROM events WHERE k IN ? ORDER BY c DESC";
    let run = Rig::new()
        .await
        .passes(text, each([vec![1, 2], vec![3]]), Reason::NoPartition)
        .await;
    assert_eq!(run.rows(), [18, 9]);
}

#[tokio::test]
async fn aggregates_keep_their_row_for_an_absent_key() {
    let rig = Rig::new().await;
    for selectors in ["count(*)", "COUNT(1)", "max(d)", "cast(sum(d) AS text)"] {
        let text = format!("SELECT {selectors} FROM events WHERE k = ?");
        assert_eq!(
            rig.passes(text, each([1, 99]), Reason::Aggregate)
                .await
                .rows(),
            [1, 1]
        );
    }
    rig.passes(
        "SELECT system.count(d) FROM events WHERE k = ?",
        each([1, 99]),
        Reason::Function,
    )
    .await;
}

#[tokio::test]
async fn group_by_is_sent_as_written() {
    Rig::new()
        .await
        .passes(
            "SELECT c, v FROM events WHERE k = ? GROUP BY k, c",
            each(1..3),
            Reason::Aggregate,
        )
        .await;
}

#[tokio::test]
async fn json_and_distinct_get_no_added_key() {
    let rig = Rig::new().await;
    for selectors in ["JSON v", "JSON *", "DISTINCT s"] {
        rig.passes(
            format!("SELECT {selectors} FROM events WHERE k = ?"),
            each(1..3),
            Reason::JsonOrDistinct,
        )
        .await;
    }
}

#[tokio::test]
async fn a_partition_with_only_statics_has_a_row_unless_clustering_is_restricted() {
    let rig = Rig::new().await;
    assert_eq!(
        rig.fuses("SELECT s, c FROM events WHERE k = ?", each([10, 1]), "IN ?")
            .await
            .rows(),
        [1, 9]
    );
    assert_eq!(
        rig.fuses(
            "SELECT s, c FROM events WHERE k = ? AND c >= 0",
            each([10, 1]),
            "IN ?"
        )
        .await
        .rows(),
        [0, 9]
    );
    let run = rig
        .run("SELECT s, v FROM events WHERE k = 10 AND c = ?", each(0..2))
        .await;
    assert_eq!((run.rows(), run.fused_and_single()), (vec![0, 0], (1, 0)));
}

#[tokio::test]
async fn an_added_key_does_not_make_a_static_only_selection_valid() {
    let run = Rig::new()
        .await
        .run("SELECT s FROM events WHERE k = 1 AND c = ?", each(0..2))
        .await;
    assert_eq!((run.failed(), run.sent.len()), (vec![0, 1], 0));
}

#[tokio::test]
async fn a_reply_that_stops_within_a_clustering_prefix_is_finished_singly() {
    let rig = Rig::new().await;
    // A hundred rows are set aside for two keys, and the second has 625.
    let text = Statement::new("SELECT c FROM sizes WHERE k = ?").with_page_size(100);
    let run = rig.run(text, each([3, 5])).await;
    assert_eq!((run.rows(), run.fused_and_single()), (vec![3, 625], (1, 7)));

    let keyspace =
        testkit::Keyspace::new(&["CREATE TABLE t (k int, c int, d int, PRIMARY KEY (k, c, d))"])
            .await;
    let rig = Rig::on(&keyspace).await;
    let rows: String = (0..204)
        .map(|d| {
            format!(
                "INSERT INTO t (k, c, d) VALUES (0, {}, {d});",
                d.clamp(0, 2) + d / 203
            )
        })
        .collect();
    rig.plain
        .query_unpaged(format!("BEGIN UNLOGGED BATCH {rows} APPLY BATCH"), ())
        .await
        .unwrap();
    let text = Statement::new("SELECT d FROM t WHERE k = 0 AND c = ?").with_page_size(200);
    let run = rig.run(text, each(0..4)).await;
    assert_eq!(
        (run.rows(), run.fused_and_single()),
        (vec![1, 1, 201, 1], (1, 3))
    );
}

#[tokio::test]
async fn an_index_is_not_combined_with_in() {
    let rig = Rig::new().await;
    rig.passes(
        "SELECT id FROM heroes WHERE power = ?",
        each(1..3),
        Reason::Filtering,
    )
    .await;
    rig.passes(
        "SELECT name FROM heroes WHERE id = ? AND power = 1",
        each([1, 101]),
        Reason::Filtering,
    )
    .await;
}

#[tokio::test]
async fn filtering_and_token_ranges_are_sent_as_written() {
    let rig = Rig::new().await;
    for text in [
        "SELECT v FROM events WHERE k = ? AND d = 1 ALLOW FILTERING",
        "SELECT v FROM events WHERE token(k) > token(?)",
    ] {
        rig.passes(text, each(1..3), Reason::Filtering).await;
    }
    rig.passes(
        "SELECT v FROM state WHERE account = ? ALLOW FILTERING",
        each(["ann", "bob"]),
        Reason::Filtering,
    )
    .await;
}

#[tokio::test]
async fn tables_that_differ_from_node_to_node_are_sent_as_written() {
    let mut rig = Rig::new().await;
    let everything = rig.tap.builder().keyspaces_to_fetch(["system"]);
    rig.db = query_group::Client::new(testkit::connect(everything).await);
    rig.passes(
        "SELECT cluster_name FROM system.local WHERE key = ?",
        each(["local", "none"]),
        Reason::NodeLocal,
    )
    .await;
    rig.passes(
        "SELECT value FROM system_views.settings WHERE name = ?",
        each(["cluster_name", "num_tokens"]),
        Reason::NodeLocal,
    )
    .await;
}

#[tokio::test]
async fn serial_reads_are_neither_fused_nor_merged() {
    let rig = Rig::new().await;
    for level in [Consistency::Serial, Consistency::LocalSerial] {
        let mut statement = Statement::new(NAME_OF);
        statement.set_consistency(level);
        let run = rig
            .passes(statement, each([251, 252, 251]), Reason::Consistency)
            .await;
        assert!(run.sent.iter().all(|sent| sent.consistency == Some(level)));
    }
}

#[tokio::test]
async fn a_key_that_the_server_computes_is_not_fused() {
    let rig = Rig::new().await;
    rig.passes(
        "SELECT v FROM notes WHERE id = now()",
        [(), ()],
        Reason::Function,
    )
    .await;
    rig.passes(
        "SELECT name FROM heroes WHERE id = blobAsInt(?)",
        each([[0u8, 0, 0, 1], [0, 0, 0, 2]]),
        Reason::Function,
    )
    .await;
    rig.passes(
        "SELECT name FROM heroes WHERE id = (int)? + 1",
        each(1..3),
        Reason::NoKeyMarker,
    )
    .await;
}

#[tokio::test]
async fn a_marker_among_the_selectors_is_each_callers_own() {
    let text = "SELECT power + (int)? FROM heroes WHERE id = ?";
    Rig::new()
        .await
        .passes(text, [(100, 1), (200, 2)], Reason::Unrecognised)
        .await;
}

#[tokio::test]
async fn text_past_the_size_limit_is_passed_through() {
    let rig = Rig::new().await;
    let padded = |bytes: usize| format!("{NAME_OF}{}", " ".repeat(bytes - NAME_OF.len()));
    assert!(matches!(
        rig.db.explain(padded(64 << 10)).await.unwrap(),
        Explanation::Fused { .. }
    ));
    rig.passes(padded((64 << 10) + 1), each(1..3), Reason::TooLong)
        .await;
}

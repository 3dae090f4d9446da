//! The cache of statements.

use futures::future::try_join_all;
use query_group::grouped;
use testkit::Kind;

use crate::fixture::{NAME_OF, Rig, each};

fn prepares(rig: &Rig) -> usize {
    rig.tap
        .take()
        .iter()
        .filter(|sent| sent.kind == Kind::Prepare && sent.node == 0)
        .count()
}

#[tokio::test]
async fn text_is_prepared_once_for_a_client_and_its_clones() {
    let rig = Rig::new().await;
    let task = |id| {
        let db = rig.db.clone();
        tokio::spawn(async move { db.query(NAME_OF, (id,)).await.unwrap() })
    };
    try_join_all((0..20).map(task)).await.unwrap();
    assert_eq!(prepares(&rig), 2, "the statement and its form");
    try_join_all((0..20).map(task)).await.unwrap();
    assert_eq!(prepares(&rig), 0);
}

#[tokio::test]
async fn a_prepared_statement_has_only_its_form_prepared() {
    let rig = Rig::new().await;
    let prepared = rig.plain.prepare(NAME_OF).await.unwrap();
    for expected in [1, 0] {
        grouped(try_join_all(
            (0..9).map(|id| rig.db.query(&prepared, (id,))),
        ))
        .await
        .unwrap();
        assert_eq!(prepares(&rig), expected);
    }
    assert_eq!(rig.db.stats().requests, 2);
}

#[tokio::test]
#[ignore = "slow: prepares 20 MB of statements on a private node"]
async fn the_cache_is_bounded_and_keeps_what_is_in_use() {
    let cluster = testkit::Cluster::nodes(1).start().await;
    let keyspace = cluster
        .keyspace(1, &["CREATE TABLE heroes (id int PRIMARY KEY, name text)"])
        .await;
    let rig = Rig::on(&keyspace).await;
    // Each weighs twice its text, and the cache holds 32 MiB.
    let texts: Vec<_> = (0..250)
        .map(|n| format!("{NAME_OF} /* {n}{} */", " ".repeat(80_000)))
        .collect();
    let mut long_prepares = 0;
    for text in texts.iter().chain(&texts) {
        rig.db.explain(text).await.unwrap();
        long_prepares += prepares(&rig);
        rig.db.explain(NAME_OF).await.unwrap();
        assert!(prepares(&rig) == 0 || long_prepares == 1);
    }
    assert!(long_prepares >= 250 + 40, "{long_prepares}");
    assert_eq!(rig.run(NAME_OF, each(0..2)).await.fused_and_single().1, 0);
}

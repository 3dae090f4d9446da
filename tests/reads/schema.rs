//! Keyspaces that are switched, and tables that change under a cached statement.

use query_group::{Client, Reason};
use testkit::{Keyspace, Kind};

use crate::fixture::{NAME_OF, Rig, each, keyspace};

#[tokio::test]
async fn unqualified_text_follows_the_sessions_keyspace() {
    let first = keyspace().await.name();
    let other = Keyspace::new(&[
        "CREATE TABLE heroes (id int PRIMARY KEY, name text)",
        "INSERT INTO heroes (id, name) VALUES (1, 'another')",
        "INSERT INTO heroes (id, name) VALUES (2, 'and another')",
    ])
    .await;
    let mut rig = Rig::new().await;
    rig.db = Client::new(
        testkit::connect(rig.tap.builder().keyspaces_to_fetch([first, other.name()])).await,
    );
    let before = rig.fuses(NAME_OF, each(1..3), first).await;

    rig.db
        .query(format!("USE {}", other.name()), ())
        .await
        .unwrap();
    rig.plain.use_keyspace(other.name(), false).await.unwrap();
    assert_ne!(
        rig.fuses(NAME_OF, each(1..3), other.name()).await.answers,
        before.answers
    );
    assert_eq!(rig.run(NAME_OF, [(1,)]).await.rows(), [1]);

    for session in [rig.db.session(), &rig.plain] {
        session.use_keyspace(first, false).await.unwrap();
    }
    assert_eq!(
        rig.fuses(NAME_OF, each(1..3), first).await.answers,
        before.answers
    );
}

#[tokio::test]
async fn a_session_without_the_schema_sends_reads_as_written() {
    let mut rig = Rig::new().await;
    rig.db = Client::new(testkit::connect(rig.tap.builder().fetch_schema_metadata(false)).await);
    rig.passes(NAME_OF, each(1..3), Reason::NoSchema).await;
}

#[tokio::test]
async fn a_table_that_another_client_makes_and_alters_fuses_throughout() {
    let keyspace = Keyspace::new(&[]).await;
    let (rig, text) = (Rig::on(&keyspace).await, "SELECT * FROM t WHERE k = ?");
    assert_eq!(rig.run(text, each(1..3)).await.failed(), [0, 1]);
    keyspace
        .run(&[
            "CREATE TABLE t (k int PRIMARY KEY, v text)",
            "INSERT INTO t (k, v) VALUES (1, 'a')",
            "INSERT INTO t (k) VALUES (2)",
        ])
        .await;
    // A refresh of the driver's schema is waited for only so long.
    rig.db.explain(text).await.unwrap();
    rig.db.session().refresh_metadata().await.unwrap();
    rig.run(text, each(1..3)).await;
    rig.fuses(text, each(1..3), "IN ?").await;
    for (change, columns) in [("ALTER TABLE t ADD a int", 3), ("ALTER TABLE t DROP v", 2)] {
        keyspace.run(&[change]).await;
        let run = rig.run(text, each(1..3)).await;
        assert_eq!(
            (
                run.answers[0].as_ref().unwrap().columns.len(),
                run.fused_and_single().1
            ),
            (columns, 0)
        );
    }
    keyspace.run(&["ALTER TABLE t RENAME k TO id"]).await;
    assert_eq!(rig.run(text, each(1..3)).await.failed(), [0, 1]);
}

#[tokio::test]
async fn ddl_is_sent_as_text() {
    let keyspace = Keyspace::new(&[]).await;
    let rig = Rig::on(&keyspace).await;
    rig.db
        .query("CREATE TABLE t (k int PRIMARY KEY)", ())
        .await
        .unwrap();
    assert_eq!(
        rig.tap
            .take()
            .iter()
            .map(|sent| sent.kind)
            .collect::<Vec<_>>(),
        [Kind::Query]
    );
    assert_eq!(
        rig.run("SELECT k FROM t WHERE k = ?", each(1..3))
            .await
            .fused_and_single(),
        (1, 0)
    );
}

/// A table of eight rows, as another client would make it.
async fn make_anew(keyspace: &Keyspace, key: &str) {
    let rows: String = (0..8)
        .map(|n| {
            format!(
                "INSERT INTO t (a, b, c) VALUES ({}, {}, {});",
                1 + n / 4,
                1 + n / 2 % 2,
                1 + n % 2
            )
        })
        .collect();
    let create = format!("CREATE TABLE t (a int, b int, c int, PRIMARY KEY ({key}))");
    keyspace
        .run(&[
            "DROP TABLE IF EXISTS t",
            &create,
            &format!("BEGIN BATCH {rows} APPLY BATCH"),
        ])
        .await;
}

#[tokio::test]
async fn a_table_made_anew_with_another_primary_key_gives_no_wrong_row() {
    let keyspace = Keyspace::new(&[]).await;
    make_anew(&keyspace, "(a, b)").await;
    let (rig, text) = (
        Rig::on(&keyspace).await,
        "SELECT c FROM t WHERE a = ? AND b = ? LIMIT 1",
    );
    let calls = [(1, 1), (1, 2)];
    rig.fuses(text, calls, r#""b" IN ? LIMIT"#).await;
    // The form would give a caller two rows, and the next form would give one caller none.
    for (key, form) in [("(a, b), c", "PER PARTITION LIMIT"), ("a, b, c", "")] {
        make_anew(&keyspace, key).await;
        let run = rig.run(text, calls).await;
        assert_eq!(
            (run.rows(), run.fused_and_single().1),
            (vec![1, 1], 2),
            "{key}"
        );
        rig.db.session().refresh_metadata().await.unwrap();
        rig.db.explain(text).await.unwrap();
        let run = rig.run(text, calls).await;
        assert!(
            run.texts().iter().all(|text| text.contains(form)),
            "{:?}",
            run.texts()
        );
        assert_eq!(
            run.fused_and_single(),
            if form.is_empty() { (0, 2) } else { (1, 0) }
        );
    }
}

#[tokio::test]
async fn a_reply_that_could_be_anothers_is_checked_against_the_servers_schema() {
    let (rig, text) = (
        Rig::new().await,
        "SELECT v FROM state WHERE account = ? AND data_key = ? LIMIT 1",
    );
    let questions = async |keys: [&str; 2]| {
        let calls = keys.map(|key| ("ann", key));
        crate::generated::answer::through_group(&rig.db, &text.into(), &calls).await;
        let sent = rig.tap.take_requests();
        assert_eq!(
            sent.iter()
                .filter(|sent| sent.kind == Kind::Execute)
                .count(),
            1
        );
        sent.len() - 1
    };
    assert_eq!(questions(["none", "nor this"]).await, 0);
    assert_eq!(questions(["key 1", "none"]).await, 2);
    assert_eq!(questions(["key 1", "key 2"]).await, 0);
}

//! What needs a node with other settings.

use std::time::Duration;

use query_group::Client;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use testkit::{Cluster, ClusterBuilder, Tap, connect};

use crate::fixture::{Rig, each};

async fn run_all(admin: &Session, statements: &[&str]) {
    for text in statements {
        admin.query_unpaged(*text, ()).await.expect(text);
    }
}

/// A node with this table in the keyspace `m`, its superuser, and a rig for an ordinary user.
/// Guardrails and masks hold only for those, and without logins there are none.
async fn with_logins(settings: ClusterBuilder, table: &str) -> (Cluster, Session, Rig) {
    let settings = settings
        .set("authenticator", "PasswordAuthenticator")
        .set("authorizer", "CassandraAuthorizer");
    let cluster = settings.start().await;
    let admin = loop {
        // The first role is made just after the node starts.
        match cluster
            .server()
            .builder()
            .user("cassandra", "cassandra")
            .build()
            .await
        {
            Ok(session) => break session,
            Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    };
    let statements = [
        "CREATE KEYSPACE m WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}",
        "CREATE ROLE clerk WITH LOGIN = true AND PASSWORD = 'clerk'",
        "GRANT SELECT ON KEYSPACE m TO clerk",
        "GRANT SELECT_MASKED ON KEYSPACE m TO clerk",
        "USE m",
        table,
    ];
    run_all(&admin, &statements).await;
    let as_clerk =
        |builder: SessionBuilder| builder.user("clerk", "clerk").use_keyspace("m", false);
    let tap = Tap::start(cluster.server(), as_clerk).await;
    let plain = connect(as_clerk(cluster.server().builder())).await;
    let db = Client::new(tap.session().await);
    (cluster, admin, Rig { db, tap, plain })
}

#[tokio::test]
#[ignore = "slow: starts a node with guardrails"]
async fn guardrails_and_tombstone_limits_fail_no_caller_that_they_would_not_fail_alone() {
    let settings = Cluster::nodes(1)
        .set("partition_keys_in_select_fail_threshold", 5)
        .set("in_select_cartesian_product_fail_threshold", 8)
        .set("page_size_fail_threshold", 5000)
        .set("tombstone_warn_threshold", 10)
        .set("tombstone_failure_threshold", 10);
    let table = "CREATE TABLE t (k int, c int, d int, PRIMARY KEY (k, c, d))";
    let (_cluster, admin, rig) = with_logins(settings, table).await;
    for n in 0..20 {
        for text in [
            "INSERT INTO t (k, c, d) VALUES (?, 0, 0)",
            "INSERT INTO t (k, c, d) VALUES (0, ?, 0)",
        ] {
            admin.query_unpaged(text, (n,)).await.unwrap();
        }
        admin
            .query_unpaged(
                "DELETE FROM t WHERE k = 1 AND c = ? AND d = ?",
                (n % 4, n + 1),
            )
            .await
            .unwrap();
    }
    // Each list is over one of the guardrails, and its halves are not.
    for (text, keys) in [
        ("SELECT d FROM t WHERE k = ? AND c = 0 AND d = 0", 8),
        ("SELECT d FROM t WHERE k = 0 AND c = ? AND d = 0", 16),
    ] {
        for requests in [(1, keys as usize), (2, 0)] {
            assert_eq!(
                rig.run(text, each(0..keys)).await.fused_and_single(),
                requests,
                "{text}"
            );
        }
    }
    assert_eq!(
        rig.run("SELECT d FROM t WHERE k = ?", each(2..6))
            .await
            .fused_and_single(),
        (1, 0)
    );
    // Each prefix has five tombstones, and a fused read adds them up.
    let run = rig
        .run("SELECT d FROM t WHERE k = 1 AND c = ?", each(0..4))
        .await;
    assert_eq!(
        (run.rows(), run.fused_and_single()),
        (vec![1, 0, 0, 0], (1, 4))
    );
}

#[tokio::test]
#[ignore = "slow: starts a node with logins and masking"]
async fn a_masked_key_gives_no_caller_anothers_rows() {
    let settings = Cluster::nodes(1).set("dynamic_data_masking_enabled", true);
    let table = "CREATE TABLE t (k int, c text, v int, PRIMARY KEY (k, c))";
    let (_cluster, admin, mut rig) = with_logins(settings, table).await;
    let run = async |statements: &[&str]| run_all(&admin, statements).await;
    run(&[
        "INSERT INTO m.t (k, c, v) VALUES (1, 'abc', 1)",
        "INSERT INTO m.t (k, c, v) VALUES (1, 'xyz', 2)",
        "INSERT INTO m.t (k, c, v) VALUES (2, 'abc', 3)",
    ])
    .await;
    let (by_partition, by_row) = (
        "SELECT k, v FROM m.t WHERE k = ?",
        "SELECT v FROM m.t WHERE k = 1 AND c = ?",
    );
    rig.fuses(by_partition, each(0..3), "IN ?").await;

    // Every row now comes back as that of key 0, under a statement that has fused before.
    run(&["ALTER TABLE m.t ALTER k MASKED WITH mask_default()"]).await;
    let masked = rig.run(by_partition, each(0..3)).await;
    assert_eq!(
        (masked.rows(), masked.fused_and_single().1),
        (vec![0, 2, 1], 3)
    );

    for (mask, keys) in [
        ("mask_null()", &["abc", "xyz"][..]),
        ("mask_default()", &["abc", "xyz"]),
        ("mask_replace('none')", &["abc", "none"]),
        ("mask_inner(1, 1)", &["abc", "a*c", "xyz", "x*z"]),
    ] {
        run(&[&format!("ALTER TABLE m.t ALTER c MASKED WITH {mask}")]).await;
        rig.db = Client::new(rig.db.session().clone());
        let masked = rig.run(by_row, each(keys)).await;
        assert_eq!(
            (masked.rows()[0], masked.fused_and_single()),
            (1, (1, keys.len())),
            "{mask}"
        );
    }

    // A mask on another column is no obstacle.
    run(&[
        "ALTER TABLE m.t ALTER c DROP MASKED",
        "ALTER TABLE m.t ALTER v MASKED WITH mask_default()",
    ])
    .await;
    rig.db = Client::new(rig.db.session().clone());
    rig.fuses(by_row, each(["abc", "none"]), "IN ?").await;
}

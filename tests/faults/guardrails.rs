//! A server whose limits are set low.

use query_group::{QueryGroup, Rows};
use scylla::errors::DbError;
use testkit::{Cluster, Tap, connect};

use crate::rig::*;

#[tokio::test]
async fn callers_succeed_and_each_limit_is_remembered() {
    let cluster = Cluster::nodes(1)
        // Guardrails spare superusers, and without authentication everyone is one.
        .set("authenticator", "PasswordAuthenticator")
        .set("partition_keys_in_select_fail_threshold", 7)
        .set("in_select_cartesian_product_warn_threshold", 9)
        .set("in_select_cartesian_product_fail_threshold", 20)
        .set("batch_size_warn_threshold", "1KiB")
        .set("batch_size_fail_threshold", "2KiB")
        .set("unlogged_batch_across_partitions_warn_threshold", 5)
        .set("tombstone_warn_threshold", 10)
        .set("tombstone_failure_threshold", 20)
        // A cold server on a busy machine.
        .set("write_request_timeout", "10s")
        .start()
        .await;
    let admin = cluster.server().builder().user("cassandra", "cassandra");
    eventually("the superuser exists", async || admin.build().await.is_ok()).await;
    let admin = connect(admin.fetch_schema_metadata(false)).await;
    for statement in [
        "CREATE ROLE app WITH PASSWORD = 'app' AND LOGIN = true",
        "CREATE KEYSPACE low WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}",
        "USE low",
        ITEMS,
        EVENTS,
    ] {
        admin.query_unpaged(statement, ()).await.unwrap();
    }
    fill(&admin).await;
    let rig = async || {
        let tap = Tap::start(cluster.server(), |builder| {
            builder
                .user("app", "app")
                .use_keyspace("low", false)
                .keyspaces_to_fetch(["low"])
        });
        Rig::behind(tap.await).await
    };

    partitions_in_a_read(&rig().await).await;
    rows_in_a_read(&rig().await).await;
    a_callers_own_list(&rig().await).await;
    bytes_in_a_batch(&rig().await).await;
    partitions_in_a_batch(&rig().await).await;
    tombstones_in_one_partition(&rig().await).await;
}

async fn partitions_in_a_read(rig: &Rig) {
    let read = rig.prepare(READ, LONG).await;
    let first = sizes(&rig.read_well(&read, 0..14).await);
    assert_eq!((first[0], first.len()), (14, 15));
    assert_eq!(sizes(&rig.read_well(&read, 0..14).await), [7, 7]);
    let other = "SELECT v AS w FROM items WHERE k = ?";
    assert_eq!(sizes(&rig.read_well(other, 0..14).await), [7, 7]);
}

/// Past the threshold for a refusal, and then past that for a warning.
async fn rows_in_a_read(rig: &Rig) {
    let write = |c| {
        rig.db.query(
            "INSERT INTO events (k, c, v) VALUES (-1, ?, ?)",
            (c, value(c)),
        )
    };
    QueryGroup::from_iter((0..36).map(write))
        .try_run()
        .await
        .unwrap();
    let read = rig
        .prepare("SELECT v FROM events WHERE k = -1 AND c = ?", LONG)
        .await;
    let first = sizes(&rig.read_well(&read, 0..36).await);
    assert_eq!((first[0], first.len()), (36, 37));

    assert_eq!(sizes(&rig.read_well(&read, 0..36).await), [18; 2]);
    let answers = read_all(&rig.db, &read, 0..36).await;
    assert_no_warning(&answers);
    assert_values(0..36, answers);
    assert_eq!(sizes(&rig.tap.take_requests()), [9; 4]);
}

/// Its warning says nothing of the lists that the client writes.
async fn a_callers_own_list(rig: &Rig) {
    let own = "SELECT v FROM events WHERE k = ? AND c IN (0, 1, 2, 3, 4, 5, 6, 7, 8, 9)";
    let own = rig.prepare(own, LONG).await;
    for answer in read_all(&rig.db, &own, [-1, -2]).await {
        assert!(
            answer
                .unwrap()
                .warnings()
                .any(|it| it.contains("cartesian"))
        );
    }
    assert_eq!(keys_of(&rig.tap.take_requests()[0]), [-1, -2]);
    let read = "SELECT v FROM events WHERE k = -1 AND c = ?";
    assert_eq!(sizes(&rig.read_well(read, 0..8).await), [8]);
}

async fn bytes_in_a_batch(rig: &Rig) {
    let write = rig.prepare(WRITE, LONG).await;
    let text = "x".repeat(300);
    let mut requests = Vec::new();
    for _ in 0..2 {
        let keys = fresh_keys(10);
        let writes = keys.clone().map(|key| rig.db.query(&write, (key, &text)));
        assert_no_warning(&QueryGroup::from_iter(writes).run().await);
        requests.push(sizes(&rig.tap.take_requests()));
        for answer in read_all(&rig.db, READ, keys).await {
            assert_eq!(answer.unwrap().single_row::<(&str,)>().unwrap().0, text);
        }
        rig.tap.take();
    }
    assert_eq!((requests[0][0], requests[0].len()), (10, 11));
    assert_eq!(requests[1].iter().sum::<usize>(), 10);
    assert!(requests[1].len() <= 5, "{requests:?}");
}

async fn partitions_in_a_batch(rig: &Rig) {
    let write = rig.prepare(WRITE, LONG).await;
    assert_eq!(sizes(&rig.write_well(&write, fresh_keys(10)).await), [10]);
    assert_no_warning(&write_all(&rig.db, &write, fresh_keys(10)).await);
    assert_eq!(sizes(&rig.tap.take_requests()), [5, 5]);
}

async fn tombstones_in_one_partition(rig: &Rig) {
    const RIDDEN: i32 = 17;
    let insert = |key| {
        rig.db.query(
            "INSERT INTO events (k, c, v) VALUES (?, 100, ?)",
            (key, value(key)),
        )
    };
    let delete = |c| {
        rig.db
            .query("DELETE FROM events WHERE k = ? AND c = ?", (RIDDEN, c))
    };
    QueryGroup::from_iter((0..50).map(insert))
        .try_run()
        .await
        .unwrap();
    QueryGroup::from_iter((0..40).map(delete))
        .try_run()
        .await
        .unwrap();
    // Or the read below would be refused for its size, and never meet the tombstones fused.
    rig.read_well(READ, 0..14).await;

    let read = rig.prepare("SELECT v FROM events WHERE k = ?", LONG).await;
    let mut answers = read_all(&rig.db, &read, 0..50).await;
    let ridden = answers.remove(RIDDEN as usize);
    assert!(
        matches!(server_error(&ridden), Some(DbError::ReadFailure { .. })),
        "{ridden:?}"
    );
    assert_values((0..50).filter(|&key| key != RIDDEN), answers);
    let sent = rig.tap.take_requests();
    let with_it = sent.iter().filter(|sent| keys_of(sent).contains(&RIDDEN));
    assert_eq!(Vec::from_iter(with_it.map(is_fused)), [true, false]);
}

#[track_caller]
fn assert_no_warning(answers: &[Answer]) {
    for answer in answers {
        let rows: &Rows = answer.as_ref().unwrap();
        assert_eq!(rows.warnings().next(), None);
    }
}

//! Tables that change under traffic.

use std::cell::Cell;

use query_group::{Client, Rows};
use scylla::value::Row;
use testkit::Keyspace;

use crate::rig::*;

const ALL: &str = "SELECT * FROM items WHERE k = ?";
const KEYS: std::ops::Range<i32> = 0..12;

/// Each changes the table, and leaves `v` of every row as [`value`] of its `k`.
const CHANGES: &[&[&str]] = &[
    &[
        "ALTER TABLE items ADD a int",
        "UPDATE items SET a = 5 WHERE k IN (1, 2)",
    ],
    &["ALTER TABLE items DROP a"],
    // The same again.
    &[
        "DROP TABLE items",
        ITEMS,
        "INSERT INTO items (k, v) VALUES (3, 'v3')",
    ],
    // A key now has several rows.
    &[
        "DROP TABLE items",
        "CREATE TABLE items (k int, c int, v text, PRIMARY KEY (k, c))",
        "BEGIN BATCH INSERT INTO items (k, c, v) VALUES (1, 1, 'v1') INSERT INTO items (k, c, v) VALUES (1, 2, 'v1') \
         INSERT INTO items (k, c, v) VALUES (2, 1, 'v2') APPLY BATCH",
    ],
    // It no longer names a partition, so the read is refused.
    &[
        "DROP TABLE items",
        "CREATE TABLE items (c int, k int, v text, PRIMARY KEY (c, k))",
    ],
    &[
        "DROP TABLE items",
        ITEMS,
        "INSERT INTO items (k, v) VALUES (4, 'v4')",
    ],
];

fn table(rows: &Rows) -> (Vec<String>, Vec<Row>) {
    let names = rows
        .column_specs()
        .iter()
        .map(|spec| spec.name().to_owned())
        .collect();
    (names, rows.rows().unwrap().map(Result::unwrap).collect())
}

/// Reads until `stop`. An answer may be from before or after a change, but must be of its own key.
async fn traffic(db: &Client, stop: &Cell<bool>) {
    while !stop.get() {
        for (key, answer) in KEYS.zip(read_all(db, ALL, KEYS).await) {
            let Ok(rows) = &answer else {
                assert!(server_error(&answer).is_some(), "{answer:?}");
                continue;
            };
            let (names, rows) = table(rows);
            for row in rows {
                let cell = |name| {
                    row.columns[names.iter().position(|it| it == name).unwrap()]
                        .clone()
                        .unwrap()
                };
                assert_eq!(
                    (cell("k").as_int(), cell("v").into_string()),
                    (Some(key), Some(value(key)))
                );
            }
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
}

async fn change_under_traffic(by_this_client: bool) {
    let keyspace = Keyspace::new(&[ITEMS]).await;
    let (rig, plain) = (Rig::on(&keyspace).await, keyspace.session().await);
    fill(&plain).await;
    read_all(&rig.db, ALL, KEYS).await;
    assert_eq!(sizes(&rig.tap.take_requests()), [KEYS.len()]);

    for change in CHANGES {
        let stop = Cell::new(false);
        let changing = async {
            if by_this_client {
                for statement in *change {
                    rig.db.query(*statement, ()).await.unwrap();
                }
            } else {
                keyspace.run(change).await;
            }
            stop.set(true);
        };
        tokio::join!(traffic(&rig.db, &stop), changing);

        let mut is_readable = true;
        for (key, ours) in KEYS.zip(read_all(&rig.db, ALL, KEYS).await) {
            match plain.query_unpaged(ALL, (key,)).await {
                Ok(result) => {
                    let result = result.into_rows_result().unwrap();
                    let names = result
                        .column_specs()
                        .iter()
                        .map(|spec| spec.name().to_owned())
                        .collect();
                    let rows = result.rows().unwrap().map(Result::unwrap).collect();
                    assert_eq!(table(&ours.unwrap()), (names, rows), "{change:?}");
                }
                Err(error) => {
                    is_readable = false;
                    assert_eq!(
                        ours.unwrap_err().to_string(),
                        error.to_string(),
                        "{change:?}"
                    );
                }
            }
        }
        if is_readable {
            // A read that met the change may have made its statement rest.
            tokio::time::pause();
            tokio::time::advance(std::time::Duration::from_secs(11)).await;
            tokio::time::resume();
            read_all(&rig.db, ALL, KEYS).await;
            rig.tap.take();
            read_all(&rig.db, ALL, KEYS).await;
            assert!(is_fused(&rig.tap.take_requests()[0]), "{change:?}");
        }
    }
}

#[tokio::test]
async fn reads_follow_changes_that_this_client_makes() {
    change_under_traffic(true).await;
}

#[tokio::test]
async fn reads_follow_changes_that_another_client_makes() {
    change_under_traffic(false).await;
}

#[tokio::test]
async fn writes_follow_a_table_that_another_client_makes_anew() {
    const BIG: &str = "CREATE TABLE items (k bigint PRIMARY KEY, v text)";
    let keyspace = Keyspace::new(&[ITEMS]).await;
    let rig = Rig::on(&keyspace).await;
    let write = rig.prepare(WRITE, LONG).await;
    assert_eq!(sizes(&rig.write_well(&write, 0..8).await), [8]);

    keyspace.run(&["DROP TABLE items"]).await;
    let plain = rig.db.session().execute_unpaged(&write, (0, "v")).await;
    let plain = plain.unwrap_err().to_string();
    for answer in write_all(&rig.db, &write, 0..8).await {
        let error = answer.unwrap_err();
        assert_eq!(
            (error.outcome(), error.to_string()),
            (query_group::Outcome::NotApplied, plain.clone())
        );
    }

    keyspace.run(&[ITEMS]).await;
    rig.write_well(&write, 0..8).await;
    assert_eq!(sizes(&rig.write_well(&write, 8..16).await), [8]);

    rig.db.query(WRITE, (1, "narrow")).await.unwrap();
    keyspace.run(&["DROP TABLE items", BIG]).await;
    tokio::time::sleep(SHORT).await;
    rig.db.query(WRITE, (1_i64 << 40, "wide")).await.unwrap();
    let rows = rig.db.query(READ, (1_i64 << 40,)).await.unwrap();
    assert_eq!(rows.single_row::<(&str,)>().unwrap(), ("wide",));
}

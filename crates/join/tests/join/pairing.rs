//! Which rows pair with which.

use futures::TryStreamExt;
use query_group::Client;
use query_group_join::{Error, Join, Table};
use scylla::DeserializeRow;
use testkit::{Keyspace, connect};

use crate::{ORDERS, load_orders, orders, pairs, scans, sorted, tapped, whole_ring, write};

#[tokio::test]
async fn inner_drops_childless_parents_left_keeps_them_and_both_drop_orphans() {
    let keyspace = Keyspace::new(&ORDERS).await;
    let db = Client::new(keyspace.session().await);
    let left = Join::left(
        Table::<(i32,)>::new("orders", ["id"]),
        Table::<(i32,)>::new("details", ["line"]),
    );
    let left = left.min_segments(2).prepare(&db).await.unwrap();
    let inner = orders().min_segments(2).prepare(&db).await.unwrap();
    assert_eq!((pairs(&inner).await, pairs(&left).await), (vec![], vec![]));

    write(
        db.session(),
        "INSERT INTO orders (id) VALUES (?)",
        [(1,), (2,)],
    )
    .await;
    assert_eq!(pairs(&inner).await, []);
    assert_eq!(sorted(pairs(&left).await), [((1,), None), ((2,), None)]);

    let details = (2..50).flat_map(|id| [(id, 10), (id, 20)]);
    write(
        db.session(),
        "INSERT INTO details (order_id, line) VALUES (?, ?)",
        details,
    )
    .await;
    assert_eq!(pairs(&inner).await, [((2,), (10,)), ((2,), (20,))]);
    assert_eq!(
        sorted(pairs(&left).await),
        [((1,), None), ((2,), Some((10,))), ((2,), Some((20,)))]
    );
}

#[tokio::test]
async fn every_parent_row_pairs_with_every_child_row_each_in_its_clustering_order() {
    let keyspace = Keyspace::new(&[
        "CREATE TABLE versions (id int, version int, PRIMARY KEY (id, version)) \
         WITH CLUSTERING ORDER BY (version DESC)",
        ORDERS[1],
    ])
    .await;
    let (tap, db) = tapped(&keyspace).await;
    write(
        db.session(),
        "INSERT INTO versions (id, version) VALUES (1, ?)",
        (0..3).map(|v| (v,)),
    )
    .await;
    write(
        db.session(),
        "INSERT INTO details (order_id, line) VALUES (1, ?)",
        (0..11).map(|l| (l,)),
    )
    .await;
    let expected = [2, 1, 0].map(|version| (0..11).map(move |line| ((version,), (line,))));
    let expected: Vec<_> = expected.into_iter().flatten().collect();

    // Three pages of children are kept for the next parent row. Six are read again, but for the first.
    for (page_size, child_pages) in [(100, 1), (4, 3), (2, 6 + 5 + 5)] {
        let join = Join::inner(
            Table::new("versions", ["version"]),
            Table::new("details", ["line"]),
        );
        let join = whole_ring(join.page_size(page_size).prepare(&db).await.unwrap());
        tap.take();
        assert_eq!(pairs::<(i32,), (i32,)>(&join).await, expected);
        assert_eq!(
            tap.take()
                .iter()
                .filter(|sent| scans(sent, "details"))
                .count(),
            child_pages
        );
        let keys = join.fold(
            || 0,
            |keys, pair| *keys += u32::from(pair.starts_key),
            |a, b| *a += b,
        );
        assert_eq!(keys.await.unwrap(), 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_stay_together_when_parallel_segments_stream_large_partitions() {
    let keyspace = Keyspace::new(&ORDERS).await;
    let db = Client::new(keyspace.session().await);
    let mut expected = load_orders(db.session(), 0..6, 0..2500).await;
    expected.extend(load_orders(db.session(), 6..1000, 0..2).await);
    let join = orders()
        .page_size(300)
        .min_segments(8)
        .parallelism(8)
        .prepare(&db)
        .await
        .unwrap();

    let all: Vec<_> = join.pairs().try_collect().await.unwrap();
    let keys: Vec<_> = all.chunk_by(|a, b| a.parent == b.parent).collect();
    assert_eq!(keys.len(), 1000);
    for key in keys {
        for (line, pair) in (0..).zip(key) {
            assert_eq!((pair.child.0, pair.starts_key), (line, line == 0));
        }
    }
    assert_eq!(
        sorted(all.iter().map(|pair| (*pair.parent, pair.child)).collect()),
        expected
    );
}

#[tokio::test]
async fn a_static_only_partition_is_one_row_of_nulls_unless_it_is_skipped() {
    let keyspace = Keyspace::new(&[
        ORDERS[0],
        "CREATE TABLE details (order_id int, line int, note text STATIC, PRIMARY KEY (order_id, line))",
    ])
    .await;
    let db = Client::new(keyspace.session().await);
    let with_lines = load_orders(db.session(), 0..3, 0..2).await;
    write(db.session(), "INSERT INTO orders (id) VALUES (?)", [(3,)]).await;
    write(
        db.session(),
        "INSERT INTO details (order_id, note) VALUES (?, 'gift')",
        (2..60).map(|id| (id,)),
    )
    .await;
    let parent = Table::<(i32,)>::new("orders", ["id"]);

    let notes = Table::<(Option<i32>, Option<String>)>::new("details", ["line", "note"]);
    let join = Join::inner(parent.clone(), notes)
        .min_segments(1)
        .prepare(&db)
        .await
        .unwrap();
    let gift = || Some("gift".to_owned());
    assert_eq!(
        sorted(pairs(&join).await)[3..],
        [
            ((1,), (Some(1), None)),
            ((2,), (Some(0), gift())),
            ((2,), (Some(1), gift())),
            ((3,), (None, gift()))
        ]
    );

    let strict = orders().min_segments(1).prepare(&db).await.unwrap();
    let error = strict.pairs().try_collect::<Vec<_>>().await.unwrap_err();
    assert!(
        matches!(&error, Error::Decode { table, .. } if table.ends_with(".details")),
        "{error}"
    );

    // Skipping leaves most of these small pages empty, several in a row, with more to come.
    let lines = Table::<(i32,)>::new("details", ["line"]).skip_static_only();
    let mut expected: Vec<_> = with_lines
        .iter()
        .map(|&(id, line)| (id, Some(line)))
        .collect();
    expected.push(((3,), None));
    let join = Join::left(parent.clone(), lines.clone())
        .page_size(1)
        .prepare(&db)
        .await
        .unwrap();
    assert_eq!(sorted(pairs(&whole_ring(join)).await), expected);
    let join = Join::inner(lines, parent)
        .page_size(1)
        .prepare(&db)
        .await
        .unwrap();
    let swapped = pairs(&whole_ring(join))
        .await
        .into_iter()
        .map(|(line, id)| (id, line));
    assert_eq!(sorted(swapped.collect()), with_lines);
}

#[tokio::test]
async fn names_are_read_as_in_cql_and_key_columns_match_by_position() {
    #[derive(Clone, Debug, PartialEq, DeserializeRow)]
    struct Order {
        number: i32,
        #[scylla(rename = "Placed \"by\"")]
        customer: Option<String>,
    }
    let keyspace = Keyspace::new(&[
        r#"CREATE TABLE "Orders" (shop text, number int, "Placed ""by""" text, PRIMARY KEY ((shop, number)))"#,
        r#"CREATE TABLE details (z text, a int, "select" int, PRIMARY KEY ((z, a), "select"))"#,
        r#"INSERT INTO "Orders" (shop, number) VALUES ('', 5)"#,
        r#"INSERT INTO details (z, a, "select") VALUES ('', 5, 1)"#,
        r#"INSERT INTO details (z, a, "select") VALUES ('x', 5, 2)"#,
    ])
    .await;
    let tap = keyspace.tap().await;
    let (name, shouted) = (keyspace.name(), keyspace.name().to_uppercase());
    let session = tap
        .builder()
        .use_keyspace(&shouted, false)
        .fetch_schema_metadata(false);
    let db = Client::new(connect(session).await);

    let parent = Table::<Order>::new(r#""Orders""#, [r#""Placed ""by""""#, " Number\n"]);
    let child = Table::<(i32,)>::new(format!(" {shouted} . Details "), ["SELECT"]);
    let join = whole_ring(Join::inner(parent, child).prepare(&db).await.unwrap());
    tap.take();
    assert_eq!(
        pairs(&join).await,
        [(
            Order {
                number: 5,
                customer: None
            },
            (1,)
        )]
    );
    let sent = tap.take();
    let select = |columns, table, key| {
        format!(
            r#"SELECT {columns} FROM "{name}"."{table}" WHERE token({key}) > ? AND token({key}) <= ?"#
        )
    };
    assert_eq!(
        sorted(sent.iter().map(|sent| sent.text()).collect()),
        [
            select(
                r#""Placed ""by""", "number", "shop""#,
                "Orders",
                r#""shop", "number""#
            ),
            select(r#""select", "z", "a""#, "details", r#""z", "a""#),
        ]
    );
}

#[tokio::test]
async fn keys_of_any_type_match_by_their_bytes_as_partitions_do() {
    let keyspace = Keyspace::new(&[
        "CREATE TABLE t (d decimal, m frozen<map<text, int>>, u tuple<inet, varint>, v int, \
         PRIMARY KEY ((d, m, u)))",
        "INSERT INTO t (d, m, u, v) VALUES (1.0, {'é': 1, 'a': 2}, ('::1', -129), 1)",
        "INSERT INTO t (d, m, u, v) VALUES (1.00, {'é': 1, 'a': 2}, ('::1', -129), 2)",
        "INSERT INTO t (d, m, u, v) VALUES (1.0, {}, (null, null), 3)",
    ])
    .await;
    let db = Client::new(keyspace.session().await);
    let table = Table::<(i32,)>::new("t", ["v"]);
    let join = Join::inner(table.clone(), table)
        .prepare(&db)
        .await
        .unwrap();
    assert_eq!(sorted(pairs(&join).await), [1, 2, 3].map(|v| ((v,), (v,))));
}

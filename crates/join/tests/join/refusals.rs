//! Joins that cannot be right are refused, with the cause.

use std::time::Duration;

use futures::TryStreamExt;
use query_group::Client;
use query_group_join::{Error, Join, Table};
use testkit::{Cluster, Keyspace, Kind};

use crate::{ORDERS, load_orders, orders, tapped};

#[tokio::test]
async fn bad_tables_columns_and_settings_are_named_before_any_row_is_read() {
    let keyspace = Keyspace::new(&[
        ORDERS[0],
        "CREATE TABLE wide (id bigint PRIMARY KEY)",
        "CREATE TABLE ab (id int, b int, PRIMARY KEY ((id, b)))",
        "CREATE TABLE ba (id int, b int, PRIMARY KEY ((b, id)))",
    ])
    .await;
    let (tap, db) = tapped(&keyspace).await;
    let keys_of = |table: &str| Table::<()>::new(table, [""; 0]);
    let join = |parent, child| Join::inner(keys_of(parent), keys_of(child));
    let column = |name| Join::inner(Table::new("orders", [name]), keys_of("orders"));

    for (join, message) in [
        (
            join("orders", "wide"),
            "the partition keys of ks.orders (id int) and ks.wide (id bigint) differ in type",
        ),
        (
            join("orders", "ab"),
            "ks.orders (id int) and ks.ab (id int, b int) have different numbers of columns",
        ),
        (
            join("ab", "ba"),
            "ks.ba (b int, id int) have the same columns in a different order",
        ),
        (join("orders", "Detail"), "cannot find the table detail: "),
        (
            join("nowhere.orders", "orders"),
            "cannot find the table nowhere.orders: ",
        ),
        (
            join("system_views.clients", "orders"),
            "system_views.clients: it is not a stored table",
        ),
        (
            join("orders WHERE id = 1", "orders"),
            r#""orders WHERE id = 1" is not a table name"#,
        ),
        (
            column("\"Id\""),
            r#"ks.orders has no column "Id"; its columns are customer, id"#,
        ),
        (
            column("id, customer"),
            r#""id, customer" is not the name of one column"#,
        ),
        (
            column("id"),
            "the row type does not fit the columns named for ks.orders",
        ),
        (
            join("ab", "ab").page_size(0),
            "page_size must be at least 1",
        ),
        (
            join("ab", "ab").parallelism(0),
            "parallelism must be at least 1",
        ),
        (
            join("ab", "ab").page_timeout(Duration::ZERO),
            "page_timeout must be more than zero",
        ),
        (
            join("ab", "ab").min_segments(0),
            "min_segments must be from 1 to 1048576",
        ),
        (
            join("ab", "ab").min_segments(usize::MAX),
            "min_segments must be from 1 to 1048576",
        ),
    ] {
        let error = join.prepare(&db).await.unwrap_err().to_string();
        assert!(
            error.replace(keyspace.name(), "ks").contains(message),
            "{error}"
        );
    }
    for sent in tap.take() {
        assert!(
            sent.kind == Kind::Prepare || sent.text().contains(" FROM system"),
            "{sent:?}"
        );
    }

    let no_keyspace = Client::new(
        testkit::connect(keyspace.server().builder().fetch_schema_metadata(false)).await,
    );
    let error = orders().prepare(&no_keyspace).await.unwrap_err();
    assert!(
        error.to_string().contains("No keyspace has been specified"),
        "{error}"
    );
}

#[tokio::test]
async fn a_table_made_anew_with_other_types_is_not_misread() {
    let keyspace = Keyspace::new(&ORDERS).await;
    let db = Client::new(keyspace.session().await);
    load_orders(db.session(), 0..1, 0..0).await;
    let join = orders().min_segments(1).prepare(&db).await.unwrap();
    keyspace
        .run(&[
            "DROP TABLE details",
            "CREATE TABLE details (order_id int, line float, PRIMARY KEY (order_id, line))",
            "INSERT INTO details (order_id, line) VALUES (0, 1.5)",
        ])
        .await;
    let error = join.pairs().try_collect::<Vec<_>>().await.unwrap_err();
    assert!(matches!(error, Error::RowType { .. }), "{error:?}");
}

#[tokio::test]
#[ignore = "slow: starts a node"]
async fn another_partitioner_is_named() {
    let partitioner = "org.apache.cassandra.dht.RandomPartitioner";
    let cluster = Cluster::nodes(1)
        .tokens(2)
        .set("partitioner", partitioner)
        .start()
        .await;
    let keyspace = cluster.keyspace(1, &ORDERS).await;
    let error = orders()
        .prepare(&Client::new(keyspace.session().await))
        .await
        .unwrap_err();
    let table = format!("{}.orders", keyspace.name());
    assert_eq!(
        error.to_string(),
        format!("{table} uses the partitioner {partitioner}; a join needs Murmur3Partitioner")
    );
}

//! Three nodes. They take long to start, so the checks share them.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use query_group::Client;
use query_group_join::{Join, Table};
use scylla::routing::Token;
use testkit::{Cluster, cases};

use crate::property::{TABLES, compare_with_lookups};
use crate::{ORDERS, bounds, load_orders, orders, pairs, sorted, tapped};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: starts three nodes and kills one"]
async fn on_three_nodes() {
    let cluster = Cluster::nodes(3).tokens(4).start().await;
    for replication in [1, 3] {
        compare_with_lookups(&cluster.keyspace(replication, &TABLES).await, cases(6)).await;
    }
    each_segment_goes_to_its_own_replica(&cluster).await;
    a_view_joins_as_a_table_does(&cluster).await;
    a_join_outlives_a_node(&cluster).await;
}

async fn each_segment_goes_to_its_own_replica(cluster: &Cluster) {
    let keyspace = cluster.keyspace(1, &ORDERS).await;
    let (tap, db) = tapped(&keyspace).await;
    let expected = load_orders(db.session(), 0..300, 0..3).await;
    let join = orders()
        .min_segments(4)
        .page_size(20)
        .prepare(&db)
        .await
        .unwrap();
    assert_eq!(join.segments().len(), 4 + 3 * 4);
    tap.take();
    assert_eq!(sorted(pairs(&join).await), expected);

    let state = db.session().get_cluster_state();
    let owner = |token| {
        let replicas = state.get_token_endpoints(keyspace.name(), "orders", Token::new(token));
        cluster.server().index_of(&replicas[0].0)
    };
    let sent = tap.take();
    assert!(sent.iter().any(|sent| sent.has_paging_state));
    for sent in sent {
        let (start, end) = bounds(&sent);
        assert_eq!([owner(start + 1), owner(end)], [sent.node; 2]);
    }
}

async fn a_view_joins_as_a_table_does(cluster: &Cluster) {
    let view = "CREATE MATERIALIZED VIEW newest_first AS SELECT * FROM details \
                WHERE order_id IS NOT NULL AND line IS NOT NULL PRIMARY KEY (order_id, line) \
                WITH CLUSTERING ORDER BY (line DESC)";
    let keyspace = cluster.keyspace(1, &[ORDERS[0], ORDERS[1], view]).await;
    let db = Client::new(keyspace.session().await);
    let mut expected = load_orders(db.session(), 0..1, 0..3).await;
    expected.reverse();
    let join = Join::inner(
        Table::new("orders", ["id"]),
        Table::new("newest_first", ["line"]),
    );
    assert_eq!(pairs(&join.prepare(&db).await.unwrap()).await, expected);
}

async fn a_join_outlives_a_node(cluster: &Cluster) {
    let keyspace = cluster.keyspace(3, &ORDERS).await;
    let db = Client::new(keyspace.session().await);
    let expected = load_orders(db.session(), 0..2000, 0..5).await;
    let join = orders()
        .min_segments(1)
        .page_size(100)
        .page_timeout(Duration::from_secs(3))
        .retries(12);
    let join = join.prepare(&db).await.unwrap();

    let mut stream = join.pairs().map_ok(|pair| (*pair.parent, pair.child));
    let mut found: Vec<_> = stream.by_ref().take(100).try_collect().await.unwrap();
    cluster.kill(1).await;
    found.extend(stream.try_collect::<Vec<_>>().await.unwrap());
    assert_eq!(sorted(found), expected);
}

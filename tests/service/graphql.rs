//! The GraphQL example.

use query_group::{Counts, counted, grouped};

use crate::expected::{graphql_data, graphql_query};
use crate::fixture::{assert_feed_was_fused, tapped};
use crate::schema::schema;

#[tokio::test]
async fn resolvers_wait_once_for_each_level_even_on_a_new_client() {
    let (db, tap) = tapped().await;
    let schema = schema(db);
    for feed in [3, 4] {
        let (response, counts) = counted(grouped(schema.execute(graphql_query(feed)))).await;
        assert_eq!(response.errors, []);
        assert_eq!(response.data.into_json().unwrap(), graphql_data(feed));
        let Counts { flushes, queries } = counts;
        assert_eq!((flushes, queries), (3, 61));
        assert_feed_was_fused(&tap.take_requests(), feed);
    }
}

#[tokio::test]
async fn sibling_fields_share_flushes_and_unselected_ones_cost_nothing() {
    let (db, tap) = tapped().await;
    let query = "{ a: feed(id: 1) { id } b: feed(id: 2) { id } none: feed(id: -1) { id } }";
    let (response, counts) = counted(grouped(schema(db).execute(query))).await;
    let data = response.data.into_json().unwrap();
    assert_eq!(data["a"][0]["id"], 20);
    assert_eq!(data["b"][19]["id"], 59);
    assert_eq!(data["none"], serde_json::json!([]));
    assert_eq!((counts.flushes, counts.queries), (2, 43));
    let posts = crate::fixture::fused_keys(&tap.take_requests(), "posts");
    assert_eq!(posts, Vec::from_iter(20..60));
}

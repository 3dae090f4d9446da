//! The feed example, over HTTP.

use axum::http::StatusCode;
use futures::future::join_all;
use query_group::Client;
use serde_json::Value;
use testkit::{Fault, Tap, db_errors};

use crate::fixture::{assert_feed_was_fused, reads, tapped};
use crate::http::Site;
use crate::{app, data, expected};

/// Each test views feeds of its own, as they share the counters. This one views feed 0.
async fn warm_site() -> (Site, Client, Tap) {
    let (db, tap) = tapped().await;
    let site = Site::serve(app::router(db.clone())).await;
    assert_serves_feed(&site, 0).await;
    db.wait_fired().await.unwrap();
    tap.take();
    (site, db, tap)
}

async fn json(site: &Site, path: &str) -> Value {
    let (status, body) = site.get(path).await;
    assert_eq!(status, StatusCode::OK);
    serde_json::from_slice(&body).unwrap()
}

async fn assert_serves_feed(site: &Site, feed: i32) {
    let posts = Value::from_iter(data::posts_of(feed).map(expected::post));
    assert_eq!(json(site, &format!("/feeds/{feed}")).await, posts);
}

async fn views(db: &Client, feed: i32) -> i64 {
    let select = "SELECT views FROM views WHERE feed = ?";
    let rows = db.query(select, (feed,)).await.unwrap();
    let row = rows.maybe_first_row::<(scylla::value::Counter,)>();
    row.unwrap().map_or(0, |(views,)| views.0)
}

#[tokio::test]
async fn a_page_of_61_queries_waits_three_times() {
    let (site, db, tap) = warm_site().await;
    let before = db.stats();
    assert_serves_feed(&site, 1).await;
    let after = db.stats();
    assert_eq!(after.queries - before.queries, 61);
    assert_eq!(after.flushes - before.flushes, 3);
    assert_feed_was_fused(&tap.take_requests(), 1);
    assert_eq!(views(&db, 1).await, 1);
}

#[tokio::test]
async fn the_layer_groups_a_handler_that_makes_no_group() {
    let (site, db, _tap) = warm_site().await;
    let before = db.stats().flushes;
    assert_eq!(json(&site, "/posts/33").await, expected::post(33));
    assert_eq!(db.stats().flushes - before, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_visitors_get_their_own_pages_and_every_view_counts() {
    let (site, db, _tap) = warm_site().await;
    join_all((0..64).map(|visitor| assert_serves_feed(&site, 2 + visitor % 4))).await;
    db.close(std::time::Duration::from_secs(30)).await.unwrap();
    assert_eq!(join_all((2..6).map(|feed| views(&db, feed))).await, [16; 4]);
}

#[tokio::test]
async fn bad_requests_and_failures_get_their_status_and_harm_no_later_page() {
    let (site, db, tap) = warm_site().await;
    assert_eq!(site.get("/posts/-1").await.0, StatusCode::NOT_FOUND);
    assert_eq!(site.get("/feeds/six").await.0, StatusCode::BAD_REQUEST);

    let refusal = || Fault::Refuse(db_errors::overloaded());
    tap.set_faults(move |sent| reads(sent, "users").then(refusal));
    let (status, _) = site.get("/feeds/6").await;
    assert_eq!(status, StatusCode::INTERNAL_SERVER_ERROR);

    tap.clear_faults();
    assert_serves_feed(&site, 6).await;
    assert_eq!(views(&db, 6).await, 1);
}

//! `Stats`, and the metrics that mirror it.

use std::sync::Arc;
use std::time::Duration;

use query_group::{Client, QueryGroup, Stats};
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::errors::DbError;
use scylla::policies::retry::FallthroughRetryPolicy;
use testkit::{Fault, Tap};

use crate::fixture::{keyspace, name_of};

/// No test reads the rows of negative posts.
const LIKE: &str = "INSERT INTO likes (post, likes) VALUES (?, 1)";

/// Makes every number move, and returns what each should be by name.
async fn exercise(db: &Client, tap: &Tap) -> [(&'static str, u64, u64); 11] {
    let read = |users: [i32; 4]| QueryGroup::from_iter(users.map(|user| name_of(db, user))).run();
    read([1, 2, 3, 3]).await;
    tap.fail_next(1, Fault::Refuse(DbError::Invalid));
    read([4, 5, 6, 7]).await;

    let like = db.session().prepare(LIKE).await.unwrap();
    tap.fail_next(1, Fault::Refuse(DbError::IsBootstrapping));
    db.fire(&like, (-1,)).await.unwrap();
    db.wait_fired().await.unwrap();
    tap.fail_next(1, Fault::Refuse(DbError::Unauthorized));
    db.fire(&like, (-2,)).await.unwrap();
    db.wait_fired().await.unwrap_err();

    let stats = db.stats();
    [
        ("queries", stats.queries, 8),
        ("flushes", stats.flushes, 2),
        ("requests", stats.requests, 1 + (1 + 4) + 2 + 1),
        ("reads_merged", stats.reads_merged, 1),
        ("fallbacks", stats.fallbacks, 4),
        ("in_flight", stats.in_flight, 0),
        ("fired_queued", stats.fired_queued, 2),
        ("fired_stored", stats.fired_stored, 1),
        ("fired_retried", stats.fired_retried, 1),
        ("fired_failed", stats.fired_failed, 1),
        ("fired_pending", stats.fired_pending, 0),
    ]
}

/// Its session never retries, so each request is one frame.
async fn tap_and_session() -> (Tap, Arc<Session>) {
    let tap = keyspace().await.tap().await;
    let profile = ExecutionProfile::builder().retry_policy(Arc::new(FallthroughRetryPolicy));
    let profile = profile.build().into_handle();
    let session = testkit::connect(tap.builder().default_execution_profile_handle(profile)).await;
    (tap, session)
}

#[tokio::test]
async fn each_number_counts_what_happened() {
    let (tap, session) = tap_and_session().await;
    let db = Client::new(session);
    assert_eq!(db.stats(), Stats::default());
    for (name, found, expected) in exercise(&db, &tap).await {
        assert_eq!(found, expected, "{name}");
    }
    assert_eq!(tap.take_requests().len() as u64, db.stats().requests);
}

#[tokio::test]
async fn gauges_show_what_is_under_way() {
    let relay = keyspace().await.relay(Duration::ZERO);
    let db = Client::new(relay.session().await);
    db.explain(LIKE).await.unwrap();
    relay.stall();
    db.fire(LIKE, (-3,)).await.unwrap();
    let sent = async {
        while db.stats().requests == 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    let patience = Duration::from_secs(20);
    tokio::time::timeout(patience, sent).await.unwrap();
    assert_eq!((db.stats().in_flight, db.stats().fired_pending), (1, 1));
    relay.resume();
    db.wait_fired().await.unwrap();
    assert_eq!((db.stats().in_flight, db.stats().fired_pending), (0, 0));
}

#[cfg(feature = "metrics")]
#[tokio::test]
async fn every_number_is_published_with_a_description() {
    use metrics_util::debugging::{DebugValue, DebuggingRecorder};
    use std::collections::BTreeMap;

    let (tap, session) = tap_and_session().await;
    let recorder = DebuggingRecorder::new();
    let db = metrics::with_local_recorder(&recorder, || Client::new(session));
    let expected = exercise(&db, &tap).await;

    let mut published = BTreeMap::new();
    for (key, _, description, value) in recorder.snapshotter().snapshot().into_vec() {
        assert!(description.is_some_and(|text| !text.is_empty()), "{key:?}");
        let value = match value {
            DebugValue::Counter(count) => count,
            DebugValue::Gauge(level) => level.0 as u64,
            DebugValue::Histogram(_) => panic!("{key:?} is a histogram"),
        };
        published.insert(key.key().name().to_owned(), value);
    }
    let expected = expected.map(|(name, _, value)| (format!("query_group.{name}"), value));
    assert_eq!(published, BTreeMap::from(expected));
}

//! Other tests trust the tap and the private clusters, so these are tested themselves.

mod cluster;
mod script;
mod tap;

use std::time::Duration;

use scylla::client::session::Session;

const TABLE: &str = "CREATE TABLE t (k int PRIMARY KEY, v text)";
const INSERT: &str = "INSERT INTO t (k, v) VALUES (?, ?)";

async fn is_stored(session: &Session, key: i32) -> bool {
    let reply = session.query_unpaged(format!("SELECT k FROM t WHERE k = {key}"), ());
    reply.await.unwrap().into_rows_result().unwrap().rows_num() == 1
}

/// Waits for something that happens in its own time, such as the driver reconnecting.
async fn eventually(what: &str, mut has_happened: impl AsyncFnMut() -> bool) {
    for _ in 0..1200 {
        if has_happened().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("never happened: {what}");
}

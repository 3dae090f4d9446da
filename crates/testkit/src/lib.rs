//! Servers, wire taps and the benchmark harness for this workspace's tests.
//!
//! Everything here panics on failure, with a message that says what was being done.
//!
//! ```no_run
//! # async fn test() {
//! let keyspace = testkit::Keyspace::new(&["CREATE TABLE t (k int PRIMARY KEY)"]).await;
//! let tap = keyspace.tap().await;
//! let session = tap.session().await;
//! session.query_unpaged("SELECT k FROM t", ()).await.unwrap();
//! assert_eq!(tap.take_requests()[0].text(), "SELECT k FROM t");
//! # }
//! ```

pub mod bench;
mod clock;
mod cluster;
mod keyspace;
mod relay;
mod seed;
mod server;
mod tap;

pub use clock::stop_clock;
pub use cluster::{Cluster, ClusterBuilder};
pub use keyspace::Keyspace;
pub use relay::Relay;
pub use scylla_proxy::example_db_errors as db_errors;
pub use seed::{Seed, cases};
pub use server::{Server, connect, session, uri};
pub use tap::{Fault, Kind, Sent, SentStatement, Tap, Value};

/// Whether `scripts/with-cassandra` was asked for Cassandra 4.1, which lacks vectors and masks.
pub fn is_before_5() -> bool {
    std::env::var("WITH_CASSANDRA_VERSION").is_ok_and(|version| version == "4.1")
}

//! The crate inside a service: the examples, tracing, metrics, the guard and the row stream.

#[cfg(feature = "tower")]
#[path = "../../examples/feed/app.rs"]
mod app;
#[path = "../../examples/redis/backend.rs"]
mod backend;
#[path = "../../examples/social/data.rs"]
mod data;
#[path = "../../examples/graphql/schema.rs"]
mod schema;

mod auto_traits;
mod expected;
#[cfg(feature = "tower")]
mod feed;
mod fixture;
mod graphql;
mod guard;
#[cfg(feature = "tower")]
mod http;
mod manual;
mod other_stores;
mod recorder;
mod redis_server;
mod spans;
mod stats;
mod stream;

//! The `service/` rows: the examples and the row stream, against the same work done without them.

#[path = "../../examples/feed/app.rs"]
mod app;
#[path = "../../examples/redis/backend.rs"]
mod backend;
#[path = "../../examples/social/data.rs"]
mod data;
#[path = "../../tests/service/expected.rs"]
mod expected;
#[path = "../../tests/service/http.rs"]
mod http;
#[path = "../../tests/service/redis_server.rs"]
mod redis_server;
#[path = "../../examples/graphql/schema.rs"]
mod schema;

mod feed;
mod graphql;
mod layer;
mod loaders;
mod observed;
mod other_stores;
mod social;
mod stream;

use testkit::bench::Bench;

#[tokio::main]
async fn main() {
    let bench = Bench::from_args();
    feed::run(&bench).await;
    graphql::run(&bench).await;
    layer::run(&bench).await;
    other_stores::run(&bench).await;
    stream::run(&bench).await;
    // Last, as a subscriber leaves every later span a little slower.
    observed::run(&bench).await;
}

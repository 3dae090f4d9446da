//! async-graphql resolvers that call `db.query` directly, and still make no N+1 queries.
//!
//! ```sh
//! scripts/with-cassandra cargo run --example graphql
//! ```

mod schema;
#[path = "../social/mod.rs"]
mod social;

use query_group::{counted, grouped};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let db = social::connect().await?;
    let schema = schema::schema(db.clone());
    let before = db.stats().requests;

    // In an HTTP service, `GroupLayer` does what `grouped` does here.
    let query = "{ feed(id: 7) { id likes author { name } } }";
    let (response, counts) = counted(grouped(schema.execute(query))).await;

    println!("{}", serde_json::to_string(&response)?);
    let (queries, flushes) = (counts.queries, counts.flushes);
    let requests = db.stats().requests - before;
    println!("{queries} queries, {flushes} flushes, {requests} requests");
    Ok(())
}

//! An axum service: a feed of posts, with their authors, their likes and a view counter.
//!
//! ```sh
//! scripts/with-cassandra cargo run --features tower --example feed
//! curl http://127.0.0.1:3000/feeds/7
//! ```
//!
//! `LISTEN` sets another address. Ctrl-C stores the pending view counts and prints the totals.

mod app;
#[path = "../social/mod.rs"]
mod social;

use std::time::Duration;

use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt::init();
    let db = social::connect().await?;

    let address = std::env::var("LISTEN").unwrap_or("127.0.0.1:3000".into());
    let listener = TcpListener::bind(address).await?;
    println!("try http://{}/feeds/7", listener.local_addr()?);
    axum::serve(listener, app::router(db.clone()))
        .with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await })
        .await?;

    db.close(Duration::from_secs(5)).await?;
    println!("{:#?}", db.stats());
    Ok(())
}

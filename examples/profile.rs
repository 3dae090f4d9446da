//! Profiles a checkout that is slower than it need be. Prints the report, and draws the chart in
//! the file that is named, or else in `target/profile.svg`.
//!
//! ```sh
//! scripts/with-cassandra cargo run --release --features profile --example profile
//! ```

use std::time::Duration;

use futures::future::try_join_all;
use query_group::{Client, Error, Flow, Profile};
use testkit::Keyspace;
use tracing_subscriber::prelude::*;

const ITEMS: [i32; 6] = [1, 2, 3, 4, 5, 6];

async fn load_cart(db: &Client) -> Result<(), Error> {
    db.query("SELECT item FROM carts WHERE id = ?", (1,))
        .await?;
    Ok(())
}

/// An N+1 loop: it waits once for each item.
async fn price_items(db: &Client) -> Result<(), Error> {
    for item in ITEMS {
        db.query("SELECT price FROM items WHERE id = ?", (item,))
            .await?;
    }
    Ok(())
}

/// One wait and one request for all the items.
async fn check_stock(db: &Client) -> Result<(), Error> {
    let select = "SELECT stock FROM items WHERE id = ?";
    try_join_all(ITEMS.map(|item| db.query(select, (item,)))).await?;
    Ok(())
}

/// One wait, but a request for each item, as an aggregate cannot fuse.
async fn count_reviews(db: &Client) -> Result<(), Error> {
    let select = "SELECT count(*) FROM reviews WHERE item = ?";
    try_join_all(ITEMS.map(|item| db.query(select, (item,)))).await?;
    Ok(())
}

async fn save_order(db: &Client) -> Result<(), Error> {
    db.query("INSERT INTO orders (id) VALUES (?)", (1,)).await?;
    Ok(())
}

async fn checkout(db: &Client) -> Result<Vec<()>, Error> {
    let mut flow = Flow::new(4).with_name("checkout");
    let cart = flow.add(load_cart(db)).name("load cart").id();
    let prices = flow
        .add(price_items(db))
        .name("price items")
        .after(cart)
        .id();
    let stock = flow
        .add(check_stock(db))
        .name("check stock")
        .after(cart)
        .id();
    flow.add(count_reviews(db))
        .name("count reviews")
        .after(stock);
    flow.add(save_order(db))
        .name("save order")
        .after(prices)
        .after(stock);
    flow.try_run().await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::registry().with(Profile::layer()).init();

    let keyspace = Keyspace::new(&[
        "CREATE TABLE carts (id int, item int, PRIMARY KEY (id, item))",
        "CREATE TABLE items (id int PRIMARY KEY, price int, stock int)",
        "CREATE TABLE reviews (item int, id int, PRIMARY KEY (item, id))",
        "CREATE TABLE orders (id int PRIMARY KEY)",
    ])
    .await;
    // The server is on this machine, so a relay adds a network's round trip.
    let network = keyspace.relay(Duration::from_millis(2));
    let db = Client::new(network.session().await);
    // The first runs prepare the statements and warm the server.
    for _ in 0..20 {
        checkout(&db).await?;
    }

    let (outcome, profile) = Profile::record(checkout(&db)).await;
    outcome?;
    let path = std::env::args()
        .nth(1)
        .unwrap_or("target/profile.svg".into());
    std::fs::write(&path, profile.svg())
        .map_err(|error| format!("cannot write {path}: {error}"))?;
    println!("{profile}\nThe chart is in {path}");
    Ok(())
}

//! Loads orders and their details, and answers three questions about them with a merge join.
//! Each answer is checked against a plain computation in memory.
//!
//! ```sh
//! scripts/with-cassandra cargo run --release -p query-group-join --example sales -- [ORDERS]
//! ```

mod data;
mod questions;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Instant;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use query_group::Client;
use scylla::client::session_builder::SessionBuilder;

use crate::data::Shop;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Result<()> {
    let orders = match std::env::args().nth(1) {
        Some(count) => count
            .trim()
            .parse()
            .map_err(|_| format!("{count:?} is not a number of orders"))?,
        None => 50_000,
    };
    run(orders).await
}

/// Works in a keyspace of its own, which it drops at the end.
async fn run(orders: u32) -> Result<()> {
    let uri = std::env::var("CASSANDRA_URI").unwrap_or_else(|_| "127.0.0.1:9042".to_owned());
    let session = SessionBuilder::new().known_node(uri).build().await?;
    let keyspace = format!("join_example_{:08x}", rand::random::<u32>());
    let replication = "{'class': 'SimpleStrategy', 'replication_factor': 1}";
    session
        .query_unpaged(
            format!("CREATE KEYSPACE {keyspace} WITH replication = {replication}"),
            (),
        )
        .await?;
    session.use_keyspace(&keyspace, false).await?;

    let db = Client::new(session);
    let outcome = report(&db, &Shop::invent(orders.try_into()?)).await;
    let dropped = db
        .session()
        .query_unpaged(format!("DROP KEYSPACE {keyspace}"), ())
        .await;
    outcome?;
    dropped?;
    Ok(())
}

async fn report(db: &Client, shop: &Shop) -> Result<()> {
    shop.store(db).await?;

    let (days, customers, left_out) = (10..20, [3, 7], [0, 1]);
    check(
        "1. Amount per customer, for days 10 to 19",
        questions::amount_per_customer(db, days.clone()),
        shop.amount_per_customer(days),
    )
    .await?;
    check(
        "2. Amount per product, for customers 3 and 7",
        questions::amount_per_product(db, customers),
        shop.amount_per_product(customers),
    )
    .await?;
    check(
        "2. The same, looking up only those customers' orders",
        questions::amount_per_product_by_lookups(db, customers),
        shop.amount_per_product(customers),
    )
    .await?;
    check(
        "3. Amount per order for each day, without products 0 and 1",
        questions::amount_per_order_by_day(db, left_out),
        shop.amount_per_order_by_day(left_out),
    )
    .await
}

async fn check<V: PartialEq + Debug>(
    question: &str,
    answer: impl Future<Output = Result<BTreeMap<i32, V>>>,
    expected: BTreeMap<i32, V>,
) -> Result<()> {
    println!("{question}");
    let start = Instant::now();
    let answer = answer.await?;
    if answer != expected {
        return Err(format!("the answer is {answer:?}, but should be {expected:?}").into());
    }
    for (key, value) in answer.iter().take(3) {
        println!("   {key:>4}: {value:.2?}");
    }
    println!(
        "   {} rows in {:.2?}, the same as in memory\n",
        answer.len(),
        start.elapsed()
    );
    Ok(())
}

fn progress_bar(length: usize, unit: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("   {bar:40} {pos}/{len} {msg}")
        .expect("the template is valid");
    ProgressBar::new(length as u64)
        .with_style(style)
        .with_message(unit)
        .with_finish(ProgressFinish::AndClear)
}

#[tokio::test]
async fn every_answer_equals_the_one_in_memory() {
    testkit::uri();
    run(2000).await.unwrap();
}

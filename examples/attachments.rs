//! Orders with very uneven numbers of attachments, the largest last, read eight at a time.
//!
//! ```sh
//! scripts/with-cassandra cargo run --release --example attachments
//! ```

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use query_group::{Client, Error, Flow, History, QueryGroup, counted};
use testkit::Keyspace;

const SLOTS: usize = 8;
const ORDERS: i32 = 200;

/// One or two, but 50 for one order in twenty, and 110 for the last.
fn attachments(order: i32) -> i32 {
    match order {
        _ if order == ORDERS - 1 => 110,
        _ if order % 20 == 7 => 50,
        _ => 1 + order % 2,
    }
}

/// Each attachment names the next, so an order's are read in turn.
async fn total_size(db: &Client, order: i32) -> Result<i32, Error> {
    let select = "SELECT size, next FROM attachments WHERE order_id = ? AND number = ?";
    let (mut total, mut next) = (0, Some(0));
    while let Some(number) = next {
        let size: i32;
        (size, next) = db.query(select, (order, number)).await?.single_row()?;
        total += size;
    }
    Ok(total)
}

/// Each batch waits for its largest order.
async fn in_fixed_batches(db: &Client) -> Result<Vec<i32>, Error> {
    let mut totals = Vec::new();
    for batch in Vec::from_iter(0..ORDERS).chunks(SLOTS) {
        let group = QueryGroup::from_iter(batch.iter().map(|&order| total_size(db, order)));
        totals.extend(group.try_run().await?);
    }
    Ok(totals)
}

/// No costs are given: the first run teaches them to `history`.
async fn in_a_flow(db: &Client, history: &History) -> Result<Vec<i32>, Error> {
    let mut flow = Flow::new(SLOTS).with_history(history);
    for order in 0..ORDERS {
        flow.add(total_size(db, order))
            .name(format!("order {order}"));
    }
    flow.try_run().await
}

async fn show(way: &str, run: impl Future<Output = Result<Vec<i32>, Error>>) -> Result<(), Error> {
    let start = Instant::now();
    let (totals, counts) = counted(run).await;
    assert!(
        totals?
            .into_iter()
            .eq((0..ORDERS).map(|order| order * attachments(order)))
    );
    let millis = start.elapsed().as_millis();
    println!("{way:<28} {:>7} {millis:>5} ms", counts.flushes);
    Ok(())
}

async fn fill(db: &Client) -> Result<(), Error> {
    let insert = "INSERT INTO attachments (order_id, number, size, next) VALUES (?, ?, ?, ?)";
    let rows = (0..ORDERS).flat_map(|order| {
        let last = attachments(order) - 1;
        (0..=last).map(move |number| (order, number, order, (number < last).then_some(number + 1)))
    });
    try_join_all(rows.map(|row| db.query(insert, row))).await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let table = "CREATE TABLE attachments (order_id int, number int, size int, next int, \
                 PRIMARY KEY (order_id, number))";
    let keyspace = Keyspace::new(&[table]).await;
    // The server is on this machine, so a relay adds a network's round trip.
    let network = keyspace.relay(Duration::from_millis(2));
    let (db, history) = (Client::new(network.session().await), History::new());
    fill(&db).await?;

    println!("{:<28} {:>7} {:>8}", "way", "flushes", "time");
    show("fixed batches", in_fixed_batches(&db)).await?;
    show("flow, in the order added", in_a_flow(&db, &history)).await?;
    show("flow again, longest first", in_a_flow(&db, &history)).await?;
    Ok(())
}

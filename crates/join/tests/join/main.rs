//! The join against a real Cassandra.

mod cluster;
mod memory;
mod pairing;
mod property;
mod refusals;
mod retries;
mod ring;
mod segments;

use std::ops::Range;

use futures::{StreamExt, TryStreamExt, stream};
use query_group::Client;
use query_group_join::{Join, JoinBuilder, OwnedRow, Table};
use scylla::client::session::Session;
use scylla::serialize::row::SerializeRow;
use scylla::statement::batch::{Batch, BatchType};
use testkit::{Keyspace, Sent, Tap};

const ORDERS: [&str; 2] = [
    "CREATE TABLE orders (id int PRIMARY KEY, customer int)",
    "CREATE TABLE details (order_id int, line int, PRIMARY KEY (order_id, line))",
];

/// An order's id and a detail's line.
type OrderJoin = Join<(i32,), (i32,)>;

fn orders() -> JoinBuilder<(i32,), (i32,)> {
    Join::inner(
        Table::new("orders", ["id"]),
        Table::new("details", ["line"]),
    )
}

/// Stores orders with these lines each, and returns their pairs, sorted.
async fn load_orders(
    session: &Session,
    ids: Range<i32>,
    lines: Range<i32>,
) -> Vec<((i32,), (i32,))> {
    let details = ids
        .clone()
        .flat_map(|id| lines.clone().map(move |line| (id, line)));
    write(
        session,
        "INSERT INTO orders (id, customer) VALUES (?, 7)",
        ids.map(|id| (id,)),
    )
    .await;
    write(
        session,
        "INSERT INTO details (order_id, line) VALUES (?, ?)",
        details.clone(),
    )
    .await;
    details.map(|(id, line)| ((id,), (line,))).collect()
}

/// Runs a statement for each of `rows`, in no order.
async fn write<V: SerializeRow>(session: &Session, text: &str, rows: impl IntoIterator<Item = V>) {
    let statement = &session.prepare(text).await.unwrap();
    let send = |rows: Vec<V>| async move {
        let members = vec![statement.clone().into(); rows.len()];
        let batch = Batch::new_with_statements(BatchType::Unlogged, members);
        session.batch(&batch, rows).await.unwrap();
    };
    stream::iter(rows)
        .chunks(100)
        .for_each_concurrent(4, send)
        .await;
}

/// A client whose requests are recorded.
async fn tapped(keyspace: &Keyspace) -> (Tap, Client) {
    let tap = keyspace.tap().await;
    let db = Client::new(tap.session().await);
    (tap, db)
}

/// The join's pairs, in the stream's order.
async fn pairs<P: OwnedRow + Clone, C: Send + 'static>(join: &Join<P, C>) -> Vec<(P, C)> {
    let pairs = join
        .pairs()
        .map_ok(|pair| (P::clone(&pair.parent), pair.child));
    pairs.try_collect().await.unwrap()
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

/// Whether this asks for a page of `table`.
fn scans(sent: &Sent, table: &str) -> bool {
    sent.kind == testkit::Kind::Execute
        && sent.text().contains(&format!(r#"."{table}" WHERE token("#))
}

/// The token bounds of a page's request.
fn bounds(sent: &Sent) -> (i64, i64) {
    (sent.values()[0].bigint(), sent.values()[1].bigint())
}

fn whole_ring<P, C>(join: Join<P, C>) -> Join<P, C> {
    let ring = query_group_join::Segment::new(i64::MIN, i64::MAX).unwrap();
    join.over([ring]).unwrap()
}

//! A flow of real queries.

use std::time::Duration;

use query_group::{Client, DEFAULT_PATIENCE, Error, Flow, counted};
use testkit::Keyspace;

const SELECT: &str = "SELECT size FROM attachments WHERE id = ?";

#[tokio::test]
async fn the_largest_order_starts_first_and_the_window_slides_past_it() {
    let keyspace =
        Keyspace::new(&["CREATE TABLE attachments (id int PRIMARY KEY, size int)"]).await;
    let session = keyspace.session().await;
    // 28 orders of one or two attachments, 42 in all, and last an order of 50.
    let mut orders = Vec::from_iter((0..28).map(|order| 2 * order..2 * order + 1 + order % 2));
    orders.push(100..150);
    for id in orders.iter().cloned().flatten() {
        let insert = "INSERT INTO attachments (id, size) VALUES (?, ?)";
        session.query_unpaged(insert, (id, id)).await.unwrap();
    }
    let expected = Vec::from_iter(orders.iter().map(|ids| ids.clone().sum::<i32>()));

    for patience in [Duration::MAX, DEFAULT_PATIENCE] {
        let db = &Client::builder(session.clone()).patience(patience).build();
        let ended = &parking_lot::Mutex::new(Vec::new());
        let mut flow = Flow::<_, Error>::new(8);
        for (order, ids) in orders.iter().enumerate() {
            let read = async move {
                let mut total = 0;
                for id in ids.clone() {
                    total += db.query(SELECT, (id,)).await?.single_row::<(i32,)>()?.0;
                }
                ended.lock().push(order);
                Ok(total)
            };
            flow.add(read).cost(Duration::from_millis(ids.len() as u64));
        }
        let (totals, counts) = counted(flow.try_run()).await;
        assert_eq!(totals.unwrap(), expected);

        assert_eq!(counts.queries, 92);
        if patience == Duration::MAX {
            // The largest started first, and in fixed batches would have ended within the first eight.
            assert_eq!(ended.lock().last(), Some(&28));
            assert_eq!(counts.flushes, 50);
            assert!(db.stats().requests < 92, "{:?}", db.stats());
        }
    }
}

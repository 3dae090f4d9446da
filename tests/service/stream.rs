//! The typed row stream.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use query_group::{Client, ErrorKind, RowStream, counted, grouped};
use scylla::DeserializeRow;
use scylla::errors::DbError;
use scylla::statement::{Consistency, Statement};
use testkit::{Fault, Tap};

use crate::fixture::{NAME, keyspace, name_of, tapped};

const POSTS: &str = "SELECT post FROM feeds WHERE id = ?";
/// Time for a request that should not be sent to show itself.
const SETTLE: Duration = Duration::from_millis(150);

/// The posts 20 to 39.
async fn posts(db: &Client, page_size: i32) -> RowStream<(i32,)> {
    let select = Statement::new(POSTS).with_page_size(page_size);
    db.query_stream(select, (1,)).await.unwrap()
}

async fn expect_requests(tap: &Tap, count: usize) {
    let (mut seen, start) = (0, std::time::Instant::now());
    while seen < count && start.elapsed() < Duration::from_secs(20) {
        tokio::time::sleep(Duration::from_millis(5)).await;
        seen += tap.take_requests().len();
    }
    tokio::time::sleep(SETTLE).await;
    assert_eq!(seen + tap.take_requests().len(), count);
}

#[tokio::test]
async fn it_gives_the_drivers_rows_in_the_drivers_pages() {
    #[derive(Debug, PartialEq, DeserializeRow)]
    struct Entry {
        id: i32,
        body: String,
    }
    let (db, tap) = tapped().await;
    // The filter leaves most of the table out, and its value is borrowed.
    let text = "SELECT id, body FROM posts WHERE body < ? ALLOW FILTERING";
    for (below, page_size) in [("Post 2", 7), ("Post 2", 5000), ("Post 10", 1), ("A", 3)] {
        let mut statement = Statement::new(text).with_page_size(page_size);
        statement.set_consistency(Consistency::One);
        let prepared = db.session().prepare(statement.clone()).await.unwrap();
        let sent = || {
            let sent = tap.take_requests().into_iter();
            Vec::from_iter(sent.map(|it| (it.page_size, it.consistency, it.has_paging_state)))
        };
        let pager = db.session().execute_iter(prepared.clone(), (below,)).await;
        let plain = pager.unwrap().rows_stream::<Entry>().unwrap();
        let expected = (plain.try_collect::<Vec<_>>().await.unwrap(), sent());
        assert_eq!(expected.0.is_empty(), below == "A");

        let below = below.to_owned();
        let rows = db.query_stream(&prepared, (&below,)).await.unwrap();
        assert_eq!((rows.try_collect().await.unwrap(), sent()), expected);
        let rows = db.query_stream(&statement, (&below,)).await.unwrap();
        drop(below);
        assert_eq!((rows.try_collect().await.unwrap(), sent()), expected);
    }
}

#[tokio::test]
async fn it_fetches_two_pages_ahead_and_stops_when_dropped() {
    let (db, tap) = tapped().await;
    // In a group, which must not hold the later pages back.
    grouped(async {
        let mut rows = posts(&db, 2).await;
        expect_requests(&tap, 3).await;
        for post in 20..23 {
            assert_eq!(rows.try_next().await.unwrap(), Some((post,)));
        }
        expect_requests(&tap, 1).await;
        drop(rows);
        expect_requests(&tap, 0).await;
    })
    .await;
}

#[tokio::test]
async fn its_first_page_shares_the_flush() {
    let (db, _tap) = tapped().await;
    tokio::try_join!(db.explain(POSTS), db.explain(NAME)).unwrap();
    let both = async { tokio::join!(posts(&db, 100), name_of(&db, 1)) };
    let ((rows, _), counts) = counted(grouped(both)).await;
    assert_eq!((counts.flushes, counts.queries), (1, 2));
    assert_eq!(rows.count().await, 20);
}

#[tokio::test]
async fn a_failed_page_is_an_error_after_the_rows_before_it() {
    let (db, tap) = tapped().await;
    let refusal = || Fault::Refuse(DbError::Unauthorized);
    tap.set_faults(move |sent| sent.has_paging_state.then(refusal));
    let rows = posts(&db, 2).await.map_err(|error| error.kind());
    let expected = [Ok((20,)), Ok((21,)), Err(ErrorKind::Driver)];
    assert_eq!(rows.collect::<Vec<_>>().await, expected);
    expect_requests(&tap, 2).await;
}

#[tokio::test]
async fn bad_values_and_types_fail_the_call_and_a_bad_row_only_itself() {
    let (db, _tap) = tapped().await;
    let error = db.query_stream::<(i32,)>(POSTS, ("one",)).await;
    assert_eq!(error.unwrap_err().kind(), ErrorKind::BadValues);
    let error = db.query_stream::<(String,)>(POSTS, (1,)).await;
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Decode);

    let insert = "INSERT INTO feeds (id, place, post) VALUES (-5, ?, ?)";
    for row in [(0, Some(7)), (1, None), (2, Some(9))] {
        db.query(insert, row).await.unwrap();
    }
    let rows = db.query_stream::<(i32,)>(POSTS, (-5,)).await.unwrap();
    let rows: Vec<_> = rows.map_err(|error| error.kind()).collect().await;
    assert_eq!(rows, [Ok((7,)), Err(ErrorKind::Decode), Ok((9,))]);
}

#[test]
fn rows_cut_short_by_the_end_of_their_runtime_end_in_an_error() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let rows = runtime.block_on(async {
        let db = Client::new(keyspace().await.session().await);
        posts(&db, 2).await
    });
    drop(runtime);
    let mut rows: Vec<_> = futures::executor::block_on(rows.collect());
    assert!(rows.pop().unwrap().is_err());
    assert!(rows.len() <= 4 && rows.iter().all(Result::is_ok));
}

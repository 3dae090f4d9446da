//! Pages that fail.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use query_group_join::Error;
use scylla::client::execution_profile::ExecutionProfile;
use scylla::errors::DbError;
use scylla::policies::retry::FallthroughRetryPolicy;
use testkit::{Fault, Keyspace, Tap, db_errors};

use crate::{ORDERS, load_orders, orders, pairs, scans, sorted, tapped, whole_ring, write};

/// Gives `fault` to `times` requests for details in a row, after letting `after` through.
fn fail_details(tap: &Tap, after: usize, times: usize, fault: Fault) {
    let mut faults =
        std::iter::repeat_n(None, after).chain(std::iter::repeat_n(Some(fault), times));
    tap.take();
    tap.set_faults(move |sent| scans(sent, "details").then(|| faults.next()?)?);
}

fn page_sizes(tap: &Tap) -> Vec<i32> {
    let pages = tap.take().into_iter().filter(|sent| scans(sent, "details"));
    pages.map(|sent| sent.page_size.unwrap()).collect()
}

#[tokio::test]
async fn failed_pages_are_retried_within_limits_and_no_row_is_lost_or_repeated() {
    let keyspace = Keyspace::new(&ORDERS).await;
    let (tap, db) = tapped(&keyspace).await;
    // Pages of 20 end inside partitions of 7.
    let expected = load_orders(db.session(), 0..10, 0..7).await;
    // With the driver's retries off, those on the wire are the join's.
    let profile =
        ExecutionProfile::builder().retry_policy(std::sync::Arc::new(FallthroughRetryPolicy));
    db.session()
        .get_default_execution_profile_handle()
        .clone()
        .map_to_another_profile(profile.build());
    let join = || orders().page_size(20);
    let patient = whole_ring(join().retries(20).prepare(&db).await.unwrap());

    fail_details(&tap, 1, 2, Fault::Refuse(db_errors::read_timeout()));
    assert_eq!(sorted(pairs(&patient).await), expected);
    assert_eq!(
        page_sizes(&tap),
        [20, 20, 10, 5, 6, 7, 8, 10, 12, 14],
        "a timeout halves the page, and later ones grow back"
    );

    for refusal in [db_errors::overloaded(), db_errors::unavailable()] {
        fail_details(&tap, 2, 1, Fault::Refuse(refusal));
        assert_eq!(sorted(pairs(&patient).await), expected);
        assert_eq!(page_sizes(&tap), [20; 5]);
    }

    let hasty = whole_ring(
        join()
            .page_timeout(Duration::from_secs(4))
            .prepare(&db)
            .await
            .unwrap(),
    );
    fail_details(&tap, 1, 1, Fault::LoseReply);
    assert_eq!(sorted(pairs(&hasty).await), expected);
    assert_eq!(page_sizes(&tap)[..3], [20, 20, 10]);

    let twice = whole_ring(join().retries(2).prepare(&db).await.unwrap());
    for (refusal, attempts) in [(db_errors::overloaded(), 3), (DbError::Unauthorized, 1)] {
        fail_details(&tap, 1, 100, Fault::Refuse(refusal));
        let mut items: Vec<_> = twice.pairs().collect().await;
        let error = items.pop().unwrap().unwrap_err();
        assert!(
            items.iter().all(Result::is_ok),
            "the stream ends at its first error"
        );
        assert!(
            matches!(&error, Error::Read { table, .. } if table.ends_with(".details")),
            "{error}"
        );
        assert_eq!(page_sizes(&tap).len(), 1 + attempts);
    }

    fail_details(&tap, 1, 1, Fault::DisconnectApplied);
    assert_eq!(sorted(pairs(&patient).await), expected);
    assert!(page_sizes(&tap).len() >= 5);
}

/// Each null that is written is a tombstone, and the server fails a read that meets 100,000.
#[tokio::test]
async fn a_page_with_too_many_tombstones_is_read_in_smaller_ones() {
    let nulls: Vec<_> = (0..50).map(|n| format!("c{n}")).collect();
    let details = format!(
        "CREATE TABLE details (order_id int, line int, {} int, PRIMARY KEY (order_id, line))",
        nulls.join(" int, ")
    );
    let keyspace = Keyspace::new(&[ORDERS[0], &details]).await;
    let (tap, db) = tapped(&keyspace).await;
    let expected = load_orders(db.session(), 0..1, 0..2600).await;
    let insert = format!(
        "INSERT INTO details (order_id, line, {}) VALUES (0, ?{})",
        nulls.join(", "),
        ", null".repeat(nulls.len())
    );
    write(db.session(), &insert, (0..2600).map(|line| (line,))).await;

    let once = whole_ring(orders().retries(0).prepare(&db).await.unwrap());
    let error = once.pairs().try_collect::<Vec<_>>().await.unwrap_err();
    assert!(format!("{error:?}").contains("ReadFailure"), "{error:?}");

    let join = whole_ring(orders().prepare(&db).await.unwrap());
    tap.take();
    assert_eq!(pairs(&join).await, expected);
    assert_eq!(page_sizes(&tap), [5000, 2500, 1250, 1407]);
}

#[tokio::test]
async fn the_largest_settings_mean_no_limit() {
    let keyspace = Keyspace::new(&ORDERS).await;
    let (tap, db) = tapped(&keyspace).await;
    let expected = load_orders(db.session(), 0..10, 0..2).await;
    let join = orders()
        .page_timeout(Duration::MAX)
        .page_size(i32::MAX)
        .retries(u32::MAX)
        .parallelism(usize::MAX);
    let join = whole_ring(join.prepare(&db).await.unwrap());
    fail_details(&tap, 0, 1, Fault::Refuse(db_errors::overloaded()));
    assert_eq!(sorted(pairs(&join).await), expected);
    assert_eq!(page_sizes(&tap), [i32::MAX; 2]);
}

use std::time::Duration;

use query_group::{DEFAULT_PATIENCE, QueryGroup, grouped};
use tokio::join;
use tokio::time::Instant;

use crate::echo::{Db, ask, chain, delayed, ms, sent};

const SLOW: u32 = 999;

fn one_slow_reply() -> Db {
    delayed(|query| if query == SLOW { 500 } else { 1 })
}

/// Runs a slow member beside a chain of 100 steps, and gives the time at which the chain ends.
async fn race(db: &Db) -> Duration {
    let start = Instant::now();
    let quick = async {
        chain(db, 0..100).await;
        start.elapsed()
    };
    grouped(async { join!(biased; chain(db, [SLOW, 1000]), quick) })
        .await
        .1
}

#[tokio::test(start_paused = true)]
async fn a_slow_reply_costs_the_others_their_patience_once() {
    let db = one_slow_reply();
    assert_eq!(race(&db).await, DEFAULT_PATIENCE + ms(99));
    let mut expected = vec![vec![SLOW, 0]];
    expected.extend((1..100).chain([1000]).map(|query| vec![query]));
    assert_eq!(sent(&db), expected);

    assert_eq!(race(&db.clone().with_patience(ms(200))).await, ms(299));
    assert_eq!(race(&db.with_patience(Duration::ZERO)).await, ms(100));
}

#[tokio::test(start_paused = true)]
async fn endless_patience_is_strict_rounds() {
    let db = one_slow_reply().with_patience(Duration::MAX);
    assert_eq!(race(&db).await, ms(599));
    let mut expected = vec![vec![SLOW, 0], vec![1, 1000]];
    expected.extend((2..100).map(|query| vec![query]));
    assert_eq!(sent(&db), expected);
}

#[tokio::test(start_paused = true)]
async fn replies_within_the_patience_share_the_next_flush() {
    let db = &delayed(|query| u64::from(query / 10)).with_patience(ms(5));
    let start = Instant::now();
    let member = async |first| {
        ask(db, first).await;
        let resumed = start.elapsed();
        ask(db, first + 1).await;
        resumed
    };
    let resumed = QueryGroup::from_iter([10, 30, 90].map(member)).run().await;
    assert_eq!(resumed, [ms(1), ms(3), ms(9)]);
    assert_eq!(sent(db), [&[10, 30, 90][..], &[11, 31], &[91]]);
}

#[tokio::test(start_paused = true)]
async fn patience_counts_for_its_own_backend() {
    for (slow_patience, quick_patience, chain_ends) in [
        (Duration::ZERO, Duration::MAX, 2),
        (Duration::MAX, Duration::ZERO, 501),
    ] {
        let slow = one_slow_reply().with_patience(slow_patience);
        let quick = one_slow_reply().with_patience(quick_patience);
        let start = Instant::now();
        let timed = async {
            chain(&quick, [1, 2]).await;
            start.elapsed()
        };
        assert_eq!(
            grouped(async { join!(ask(&slow, SLOW), timed) }).await.1,
            ms(chain_ends)
        );
    }
}

//! A wrong guess about when to flush may cost batch size, but never a hang.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{StreamExt, poll};
use query_group::grouped;
use tokio::runtime::Handle;
use tokio::task::{block_in_place, yield_now};
use tokio::time::{Instant, sleep, timeout};
use tokio::{join, select};

use crate::echo::{ask, chain, delayed, instant, ms, sent};

#[tokio::test(start_paused = true)]
async fn a_sleeping_member_holds_nobody_up() {
    let (db, start) = (instant(), Instant::now());
    let sleeper = async {
        sleep(ms(100)).await;
        ask(&db, 9).await
    };
    let worker = async {
        chain(&db, [1, 2]).await;
        start.elapsed()
    };
    assert_eq!(
        grouped(async { join!(sleeper, worker) }).await,
        (9, Duration::ZERO)
    );
    assert_eq!(sent(&db), [[1], [2], [9]]);
}

#[tokio::test(start_paused = true)]
async fn a_task_spawned_by_a_member_queries_on_its_own() {
    let db = instant();
    let theirs = db.clone();
    let spawner = async {
        tokio::spawn(async move { ask(&theirs, 2).await })
            .await
            .unwrap()
    };
    assert_eq!(grouped(async { join!(ask(&db, 1), spawner) }).await, (1, 2));
    assert_eq!(sent(&db), [[2], [1]]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_member_can_block_on_queries() {
    let case = async || {
        let db = delayed(|_| 1).with_patience(Duration::MAX);
        let blocker =
            async { block_in_place(|| Handle::current().block_on(grouped(chain(&db, [2, 3])))) };
        assert_eq!(grouped(async { join!(ask(&db, 1), blocker) }).await, (1, 3));
        assert_eq!(sent(&db), [&[1, 2][..], &[3]]);
    };
    case().await;
    tokio::spawn(case()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_group_that_is_no_longer_polled_still_sends() {
    let db = instant();
    let mut parked = pin!(grouped(async { join!(ask(&db, 1), ask(&db, 2)) }));
    assert!(poll!(&mut parked).is_pending());
    sleep(ms(30)).await;
    assert_eq!(sent(&db), [[1, 2]]);
    assert_eq!(parked.await, (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_group_parked_behind_endless_patience_sends_after_the_slow_reply() {
    let db = delayed(|query| if query == 9 { 500 } else { 1 }).with_patience(Duration::MAX);
    let mut parked = pin!(grouped(async { join!(ask(&db, 9), chain(&db, [1, 2])) }));
    assert!(timeout(ms(10), &mut parked).await.is_err());
    sleep(ms(480)).await;
    assert_eq!(sent(&db), [[9, 1]]);
    sleep(ms(100)).await;
    assert_eq!(sent(&db), [[2]]);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_always_wakes_itself_cannot_hold_a_query() {
    let db = instant();
    let spinner = poll_fn(|cx| {
        cx.waker().wake_by_ref();
        Poll::Pending
    });
    let answer = grouped(async {
        select! { answer = ask(&db, 1) => answer, never = spinner => never }
    });
    assert_eq!(answer.await, 1);
    assert_eq!(sent(&db), [[1]]);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_never_stops_adding_queries_gets_answers() {
    let db = instant();
    let first_answer = grouped(async {
        let mut calls = FuturesUnordered::new();
        for query in 0.. {
            calls.push(ask(&db, query));
            if let Poll::Ready(answer) = poll!(calls.next()) {
                return answer;
            }
            yield_now().await;
        }
        None
    });
    assert_eq!(first_answer.await, Some(0));
    let first_batch = sent(&db).remove(0);
    assert!(first_batch.len() < 2000);
    assert!(
        first_batch
            .iter()
            .zip(0..)
            .all(|(&query, index)| query == index)
    );
}

#[test]
fn a_group_can_outlive_its_runtime() {
    let db = delayed(|_| 1);
    let mut group = Box::pin(grouped(db.call(1)));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    assert!(runtime.block_on(async { poll!(&mut group) }).is_pending());
    drop(runtime);
    drop(group);
    assert!(sent(&db).is_empty());
}

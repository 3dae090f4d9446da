//! The ways in which Tokio and `futures` return `Pending` though there is more to run.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use futures::future::{FutureExt, join_all};
use futures::poll;
use query_group::{QueryGroup, grouped};
use tokio::runtime::Builder;
use tokio::sync::{Mutex, Semaphore};
use tokio::task::yield_now;
use tokio::{join, select};

use crate::echo::{Db, ask, instant, sent};

/// Either side of where `join_all` changes method and where Tokio's budget runs out, and many.
const SIZES: [u32; 4] = [1, 31, 129, 100_000];

/// Runs a case at each size on a current-thread runtime, in a spawned task, and as the root of a
/// multi-thread runtime: each treats deferred wakes differently.
fn everywhere<F: Future<Output = ()> + Send + 'static>(case: impl Fn(Db, u32) -> F) {
    let single = Builder::new_current_thread()
        .enable_all()
        .start_paused(true)
        .build()
        .unwrap();
    let multi = Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .unwrap();
    for size in SIZES {
        println!("{size} members on one thread");
        single.block_on(case(instant(), size));
        println!("{size} members in a task");
        on_a_real_clock(|| multi.block_on(multi.spawn(case(instant(), size))).unwrap());
        println!("{size} members at the root");
        on_a_real_clock(|| multi.block_on(case(instant(), size)));
    }
}

/// A thread that loses its core for 25 ms looks stuck, and its flush leaves early. So there are three tries.
fn on_a_real_clock(case: impl Fn()) {
    if (0..2).all(|_| catch_unwind(AssertUnwindSafe(&case)).is_err()) {
        case();
    }
}

/// Runs `size` members, and checks that the polls they take grow no faster than their number.
async fn run<F: Future<Output = u32> + Send>(size: u32, member: impl Fn(u32) -> F + Sync) {
    let polls = AtomicU32::new(0);
    let counting = |index| {
        let (mut member, polls) = (Box::pin(member(index)), &polls);
        poll_fn(move |cx| {
            polls.fetch_add(1, Relaxed);
            member.as_mut().poll(cx)
        })
    };
    let outputs = QueryGroup::from_iter((0..size).map(counting)).run().await;
    assert!(outputs.into_iter().eq(0..size));
    let polls = polls.into_inner();
    assert!(polls <= 5 * size + 100, "{polls} polls");
}

#[track_caller]
fn assert_one_flush(db: &Db, queries: impl Iterator<Item = u32>) {
    let mut batches = sent(db);
    assert_eq!(batches.len(), 1);
    batches[0].sort_unstable();
    assert!(batches[0].iter().copied().eq(queries));
}

#[test]
fn nested_join_alls_flush_once() {
    everywhere(async |db, size| {
        let all = Vec::from_iter(0..size);
        let sets = all
            .chunks(100)
            .map(|set| join_all(set.iter().map(|&query| ask(&db, query))));
        let answers = grouped(join_all(Vec::from_iter(sets))).await;
        assert_eq!(answers.concat(), all);
        assert_one_flush(&db, 0..size);
    });
}

#[test]
fn members_that_take_a_free_semaphore_first_flush_once() {
    everywhere(async |db, size| {
        let permits = Semaphore::new(size as usize);
        run(size, async |index| {
            let _permit = permits.acquire().await;
            ask(&db, index).await
        })
        .await;
        assert_one_flush(&db, 0..size);
    });
}

#[test]
fn members_that_yield_first_flush_once() {
    everywhere(async |db, size| {
        run(size, async |index| {
            for _ in 0..[0, 1, 0, 3][index as usize % 4] {
                yield_now().await;
            }
            ask(&db, index).await
        })
        .await;
        assert_one_flush(&db, 0..size);
    });
}

#[test]
fn members_that_hold_one_mutex_across_their_query_flush_in_turn() {
    everywhere(async |db, size| {
        let lock = Mutex::new(());
        run(size, async |index| {
            let _guard = lock.lock().await;
            ask(&db, index).await
        })
        .await;
        let mut batches = sent(&db);
        batches.sort_unstable();
        assert!(batches.into_iter().eq((0..size).map(|index| [index])));
    });
}

#[test]
fn a_member_that_spins_until_the_others_are_answered_gets_one_flush() {
    everywhere(async |db, size| {
        let answered = AtomicBool::new(false);
        run(size + 1, async |index| {
            if index < size {
                ask(&db, index).await;
                answered.store(true, Relaxed);
            }
            while !answered.load(Relaxed) {
                yield_now().await;
            }
            index
        })
        .await;
        assert_one_flush(&db, 0..size);
    });
}

#[test]
fn queries_that_lose_a_select_are_never_sent() {
    everywhere(async |db, size| {
        run(size, async |index| {
            select! {
                biased;
                _ = db.call(u32::MAX) => panic!("a held query was answered"),
                () = async {} => ask(&db, index).await,
            }
        })
        .await;
        assert_one_flush(&db, 0..size);
    });
}

#[test]
fn shared_queries_leave_when_the_group_that_first_polled_them_ends() {
    everywhere(async |db, size| {
        let queries = Vec::from_iter((0..size).map(|index| ask(&db, index).shared()));
        grouped(async {
            for query in &queries {
                assert!(poll!(query.clone()).is_pending());
            }
        })
        .await;
        run(size, |index| queries[index as usize].clone()).await;
        assert_one_flush(&db, 0..size);
    });
}

#[tokio::test(start_paused = true)]
async fn a_join_all_that_outruns_the_budget_flushes_once() {
    let (db, permits) = (instant(), Semaphore::new(1000));
    let member = async |index| {
        let _permit = permits.acquire().await;
        ask(&db, index).await
    };
    grouped(join_all((0..1000).map(member))).await;
    assert_one_flush(&db, 0..1000);
}

#[tokio::test(start_paused = true)]
async fn a_shared_query_of_a_parked_group_is_answered_in_another() {
    let db = instant();
    let query = ask(&db, 1).shared();
    let mut parked = pin!(grouped(query.clone()));
    assert!(poll!(&mut parked).is_pending());
    assert_eq!(grouped(async { join!(query, ask(&db, 2)) }).await, (1, 2));
    assert_eq!(parked.await, 1);
    assert_eq!(sent(&db), [[2], [1]]);
}

#[tokio::test(start_paused = true)]
async fn a_running_group_can_move_into_another_and_out_again() {
    let db = instant();
    let mut moving = pin!(grouped(crate::echo::chain(&db, [1, 2, 3])));
    assert!(poll!(&mut moving).is_pending());
    grouped(async {
        select! { biased; _ = ask(&db, 9) => {}, _ = &mut moving => {} }
    })
    .await;
    assert_eq!(moving.await, 3);
    assert_eq!(sent(&db), [&[1][..], &[9, 2], &[3]]);
}

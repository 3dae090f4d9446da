use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt};
use futures::poll;
use query_group::{Backend, Batcher, QueryGroup, Reply, async_trait, grouped};
use tokio::join;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::backends::manual;
use crate::echo::{Db, ask, chain, delayed, instant, ms, sent};

/// A query, a member and an inner group, each of which begins with query 9.
fn victims(db: &Db) -> [BoxFuture<'_, ()>; 3] {
    [
        db.call(9).map(drop).boxed(),
        chain(db, [9, 8]).map(drop).boxed(),
        QueryGroup::from_iter([chain(db, [9, 8])])
            .run()
            .map(drop)
            .boxed(),
    ]
}

#[tokio::test(start_paused = true)]
async fn what_is_dropped_before_the_send_is_not_sent() {
    let db = instant();
    for mut victim in victims(&db) {
        let dropper = async move { assert!(poll!(&mut victim).is_pending()) };
        grouped(async { join!(chain(&db, [1, 2]), dropper, ask(&db, 3)) }).await;
        assert_eq!(sent(&db), [&[1, 3][..], &[2]]);
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_dropped_after_the_send_does_not_hold_the_next_flush() {
    let db = delayed(|query| if query == 9 { 500 } else { 1 }).with_patience(Duration::MAX);
    for victim in victims(&db) {
        let start = Instant::now();
        let (dropped, _) =
            grouped(async { join!(timeout(ms(5), victim), chain(&db, [1, 2])) }).await;
        assert!(dropped.is_err());
        assert_eq!(start.elapsed(), ms(6));
        assert_eq!(sent(&db), [&[9, 1][..], &[2]]);
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_outer_group_leaves_other_groups_running() {
    let db = &delayed(|_| 10);
    let group =
        |first| QueryGroup::from_iter([first, first + 10].map(|n| chain(db, [n, n + 1]))).run();

    let before_the_send = async { assert!(poll!(Box::pin(group(50))).is_pending()) };
    assert_eq!(join!(before_the_send, group(10)).1, [11, 21]);
    assert_eq!(sent(db), [[10, 20], [11, 21]]);

    let later = async {
        sleep(ms(1)).await;
        group(10).await
    };
    assert_eq!(join!(timeout(ms(5), group(50)), later).1, [11, 21]);
    assert_eq!(sent(db), [[50, 60], [10, 20], [11, 21]]);
}

#[tokio::test(start_paused = true)]
async fn a_held_query_is_dropped_with_its_call() {
    let (db, flushes) = manual();
    let query = Arc::new(());
    grouped(async {
        let mut call = db.call(Arc::clone(&query));
        assert!(poll!(&mut call).is_pending());
        assert_eq!(Arc::strong_count(&query), 2);
        drop(call);
        assert_eq!(Arc::strong_count(&query), 1);
        sleep(ms(100)).await;
    })
    .await;
    assert!(flushes.try_recv().is_err());
}

#[tokio::test(start_paused = true)]
async fn a_reply_knows_that_its_caller_is_gone() {
    let (db, flushes) = manual();
    let mut group = Box::pin(grouped(db.call(1)));
    assert!(timeout(ms(1), &mut group).await.is_err());
    let (_, reply) = flushes.try_recv().unwrap().remove(0);
    assert!(!reply.is_abandoned());
    drop(group);
    assert!(reply.is_abandoned());
    reply.send(1);
}

#[tokio::test(start_paused = true)]
async fn a_finished_group_keeps_nothing_alive() {
    let (db, flushes) = manual();
    assert!(timeout(ms(100), grouped(db.call(1))).await.is_err());
    drop((db, flushes.try_recv().unwrap()));
    let backend_dropped = flushes.try_recv().unwrap_err();
    assert_eq!(backend_dropped, std::sync::mpsc::TryRecvError::Disconnected);
}

#[tokio::test(start_paused = true)]
async fn a_panic_reaches_the_caller_and_leaves_the_thread_usable() {
    let db = instant();
    let mut inner = QueryGroup::<()>::new();
    inner.add(async { panic!("this member is meant to") });
    let outer = grouped(async { join!(ask(&db, 9), inner.run()) });
    let panic = AssertUnwindSafe(outer).catch_unwind().await.unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"this member is meant to"));

    assert_eq!(ask(&db, 1).now_or_never(), Some(1));
    grouped(async { join!(ask(&db, 2), ask(&db, 3)) }).await;
    assert_eq!(sent(&db), [&[1][..], &[2, 3]]);
}

/// A client hands a dropped write on, and it must precede the dropper's next call.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn dropping_a_call_that_the_backstop_is_sending_waits_until_the_backend_has_it() {
    #[derive(Default)]
    struct SlowToTake {
        begun: Notify,
        taken: AtomicBool,
    }

    #[async_trait]
    impl Backend for SlowToTake {
        type Query = ();
        type Answer = ();

        async fn flush(&self, _queries: Vec<((), Reply<()>)>) {
            self.begun.notify_one();
            std::thread::sleep(ms(50));
            self.taken.store(true, SeqCst);
        }
    }

    let db = Batcher::new(SlowToTake::default());
    let mut call = db.call(());
    let mut parked = Box::pin(grouped(async {
        assert!(poll!(&mut call).is_pending());
        db.backend().begun.notified().await;
        drop(call);
        assert!(db.backend().taken.load(SeqCst));
    }));
    assert!(poll!(&mut parked).is_pending());
    // Not Tokio's sleep: the only worker is about to block.
    std::thread::sleep(ms(40));
    parked.await;
}

//! What a backend may do with its replies.

use std::sync::mpsc;
use std::time::Duration;

use futures::future::join_all;
use futures::poll;
use query_group::{Backend, Batcher, QueryGroup, Reply, Unanswered, async_trait, grouped};
use tokio::join;
use tokio::task::yield_now;

use crate::echo::{Db, ask, instant, ms, sent};

/// Leaves query 0 unanswered, and panics on 1 at once and on 2 after a wait.
struct Faulty;

#[async_trait]
impl Backend for Faulty {
    type Query = u32;
    type Answer = u32;

    async fn flush(&self, queries: Vec<(u32, Reply<u32>)>) {
        for (query, reply) in queries {
            if query == 2 {
                yield_now().await;
            }
            match query {
                0 => drop(reply),
                1 | 2 => panic!("this backend is meant to"),
                _ => reply.send(query),
            }
        }
    }
}

/// Hands its flushes to the test.
pub(crate) struct Manual<Q>(mpsc::Sender<Vec<(Q, Reply<u32>)>>);

pub(crate) type Flushes<Q> = mpsc::Receiver<Vec<(Q, Reply<u32>)>>;

pub(crate) fn manual<Q: Send + 'static>() -> (Batcher<Manual<Q>>, Flushes<Q>) {
    let (sender, flushes) = mpsc::channel();
    (Batcher::new(Manual(sender)), flushes)
}

#[async_trait]
impl<Q: Send + 'static> Backend for Manual<Q> {
    type Query = Q;
    type Answer = u32;

    async fn flush(&self, queries: Vec<(Q, Reply<u32>)>) {
        self.0.send(queries).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_query_left_unanswered_fails_alone() {
    let db = Batcher::new(Faulty);
    let answers = grouped(join_all([5, 0, 6].map(|query| db.call(query)))).await;
    assert_eq!(answers, [Ok(5), Err(Unanswered), Ok(6)]);
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_panics_fails_only_those_it_had_not_answered() {
    let (faulty, other) = (Batcher::new(Faulty), instant());
    for bad in [1, 2] {
        let calls = join_all([5, bad, 6].map(|query| faulty.call(query)));
        let (answers, _) = grouped(async { join!(calls, ask(&other, 7)) }).await;
        assert_eq!(answers, [Ok(5), Err(Unanswered), Err(Unanswered)]);
        assert_eq!(faulty.call(bad).await, Err(Unanswered));
        assert_eq!(faulty.call(8).await, Ok(8));
    }
    assert_eq!(sent(&other), [[7], [7]]);
}

#[tokio::test]
async fn outside_a_group_the_first_poll_sends() {
    let (db, flushes) = manual();
    let mut call = db.call(1);
    assert!(flushes.try_recv().is_err());
    assert!(poll!(&mut call).is_pending());
    let (query, reply) = flushes.try_recv().unwrap().remove(0);
    reply.send(query + 1);
    assert_eq!(call.await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn a_backend_can_call_another() {
    struct Proxy(Db);

    #[async_trait]
    impl Backend for Proxy {
        type Query = u32;
        type Answer = u32;

        async fn flush(&self, queries: Vec<(u32, Reply<u32>)>) {
            let forward =
                async |(query, reply): (u32, Reply<u32>)| reply.send(ask(&self.0, query).await);
            QueryGroup::from_iter(queries.into_iter().map(forward))
                .run()
                .await;
        }
    }

    let db = Batcher::new(Proxy(instant())).with_patience(Duration::MAX);
    assert_eq!(
        grouped(async { join!(db.call(1), db.call(2)) }).await,
        (Ok(1), Ok(2))
    );
    assert_eq!(sent(&db.backend().0), [[1, 2]]);
}

#[tokio::test]
async fn send_all_from_another_thread_keeps_the_next_flush_whole_without_patience() {
    let (db, flushes) = manual();
    let db = db.with_patience(Duration::ZERO);
    let server = std::thread::spawn(move || {
        let serve = |flush: Vec<(u32, Reply<u32>)>| {
            let queries = Vec::from_iter(flush.iter().map(|(query, _)| *query));
            let slowly = flush.into_iter().inspect(|_| std::thread::sleep(ms(1)));
            Reply::send_all(slowly.map(|(query, reply)| (reply, query + 1)));
            queries
        };
        Vec::from_iter(flushes.iter().take(2).map(serve))
    });
    let member = async |first| db.call(db.call(first).await?).await;
    let answers = QueryGroup::from_iter([10, 20, 30].map(member))
        .try_run()
        .await;
    assert_eq!(answers, Ok(vec![12, 22, 32]));
    assert_eq!(server.join().unwrap(), [[10, 20, 30], [11, 21, 31]]);
}

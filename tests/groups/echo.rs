//! A backend that records its batches, and answers each query with itself.

use std::time::Duration;

use parking_lot::Mutex;
use query_group::{Backend, Batcher, Reply, async_trait};
use tokio::time::sleep;

pub(crate) type Db = Batcher<Echo>;

pub(crate) struct Echo {
    batches: Mutex<Vec<Vec<u32>>>,
    delay_ms: fn(u32) -> u64,
}

#[async_trait]
impl Backend for Echo {
    type Query = u32;
    type Answer = u32;

    async fn flush(&self, mut queries: Vec<(u32, Reply<u32>)>) {
        self.batches
            .lock()
            .push(queries.iter().map(|(query, _)| *query).collect());
        queries.sort_by_key(|(query, _)| (self.delay_ms)(*query));
        let mut waited = 0;
        while let Some((first, _)) = queries.first() {
            let delay = (self.delay_ms)(*first);
            if delay > waited {
                sleep(ms(delay - waited)).await;
                waited = delay;
            }
            let due = queries.partition_point(|(query, _)| (self.delay_ms)(*query) == delay);
            Reply::send_all(queries.drain(..due).map(|(query, reply)| (reply, query)));
        }
    }
}

/// Answers within the flush.
pub(crate) fn instant() -> Db {
    delayed(|_| 0)
}

/// Answers each query after its own number of milliseconds.
pub(crate) fn delayed(delay_ms: fn(u32) -> u64) -> Db {
    Batcher::new(Echo {
        batches: Mutex::default(),
        delay_ms,
    })
}

/// The batches since this was last asked.
pub(crate) fn sent(db: &Db) -> Vec<Vec<u32>> {
    std::mem::take(&mut db.backend().batches.lock())
}

/// Makes one query, and checks its answer.
pub(crate) async fn ask(db: &Db, query: u32) -> u32 {
    assert_eq!(db.call(query).await, Ok(query));
    query
}

/// Makes queries one after another, and gives the last answer.
pub(crate) async fn chain(db: &Db, queries: impl IntoIterator<Item = u32>) -> u32 {
    let mut last = 0;
    for query in queries {
        last = ask(db, query).await;
    }
    last
}

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

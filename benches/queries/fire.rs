//! Writes that nobody waits for.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use batch_aint_one::{Batcher, BatchingPolicy, Limits, Processor};
use futures::{StreamExt, stream};
use query_group::Client;
use rand::Rng;
use scylla::statement::prepared::PreparedStatement;
use testkit::Keyspace;
use testkit::bench::{Bench, Contest, Round, Sample, Side, leak};
use tokio::sync::Semaphore;

use crate::data::payload;
use crate::reader::prepare;
use crate::writes::{INSERT, ROWS, send_batch};

const EVENTS: u64 = 1_000_000;
const PARTITIONS: i32 = 1_000;

/// Writes in flight on the plain driver: the fastest of 256, 1,024 and 4,096.
const PLAIN_WINDOW: u32 = 1_024;

/// Events waiting in the peer: the fastest size tried. No policy with a timer beat `Immediate`.
const PEER_WINDOW: u32 = 32_768;

/// Calls timed together. So few fit any buffer, so `try_fire` refuses none.
const BURST: usize = 1_000;

/// The partition, the row within it and the payload.
type Event = (i32, i32, [u8; 100]);

pub(crate) async fn run(bench: &Bench) {
    if let Some(row) = bench.row("fire/events", 4.0) {
        let (_keyspace, log) = EventLog::open().await;
        let tasks = log.job("a task per write", move |round| {
            task_each(round, PLAIN_WINDOW, move |event| log.write(event))
        });
        row.run(Contest::new(log.fired(), [tasks]).rounds(5)).await;
    }
    if let Some(row) = bench.row("fire/peer", 1.0) {
        let (_keyspace, log) = EventLog::open().await;
        row.run(Contest::new(log.fired(), [peer(log)]).rounds(5))
            .await;
    }
    if let Some(row) = bench.row("fire/call", 1.0) {
        let (_keyspace, log) = EventLog::open().await;
        let ours = calls(
            "try_fire",
            move |event| log.client.try_fire(&log.insert, event).unwrap(),
            move |_| async move { log.client.wait_fired().await.unwrap() },
        );
        let spawn = calls(
            "tokio::spawn",
            move |event| tokio::spawn(log.write(event)),
            |tasks| stream::iter(tasks).for_each(async |task| task.await.unwrap()),
        );
        row.run(Contest::new(ours, [spawn])).await;
    }
}

/// Events in the order that they happen, each a new row of some partition.
fn events(round: Round) -> impl Iterator<Item = Event> {
    let mut rng = round.rng(0);
    (0..).map(move |id| (rng.random_range(0..PARTITIONS), id, payload(id)))
}

fn whole_job(round: Round) -> impl Iterator<Item = Event> {
    events(round).take(round.size(EVENTS) as usize)
}

struct EventLog {
    client: Client,
    insert: PreparedStatement,
    count: PreparedStatement,
}

impl EventLog {
    async fn open() -> (Keyspace, &'static Self) {
        let keyspace = Keyspace::new(&[ROWS]).await;
        let session = keyspace.session().await;
        let log = Self {
            insert: prepare(&session, INSERT).await,
            count: prepare(&session, "SELECT count(*) FROM t WHERE p = ?").await,
            client: Client::new(session),
        };
        (keyspace, leak(log))
    }

    async fn write(&self, event: Event) {
        let session = self.client.session();
        session.execute_unpaged(&self.insert, event).await.unwrap();
    }

    fn fired(&'static self) -> Side {
        self.job("ours", move |round| async move {
            for event in whole_job(round) {
                self.client.fire(&self.insert, event).await.unwrap();
            }
            self.client.wait_fired().await.unwrap();
        })
    }

    /// Times `store_all` on an empty table. Then counts the rows, and empties it for the next.
    fn job<F>(
        &'static self,
        name: &'static str,
        store_all: impl Fn(Round) -> F + Copy + Send + Sync + 'static,
    ) -> Side
    where
        F: Future<Output = ()> + Send,
    {
        Side::new(name, move |round| async move {
            let sample = Sample::of(async {
                store_all(round).await;
                round.size(EVENTS)
            });
            let sample = sample.await;
            assert_eq!(
                self.stored().await,
                sample.queries,
                "{name} stores every event"
            );
            self.client
                .session()
                .query_unpaged("TRUNCATE t", ())
                .await
                .unwrap();
            sample
        })
    }

    async fn stored(&'static self) -> u64 {
        let count = |partition: i32| async move {
            let reply = self
                .client
                .session()
                .execute_unpaged(&self.count, (partition,));
            let rows = reply.await.unwrap().into_rows_result().unwrap();
            rows.single_row::<(i64,)>().unwrap().0 as u64
        };
        let counts = stream::iter(0..PARTITIONS).map(count).buffer_unordered(8);
        counts.collect::<Vec<_>>().await.iter().sum()
    }
}

/// Spawns `store` for each event, at most `window` at once, and waits for them all.
async fn task_each<F>(round: Round, window: u32, store: impl Fn(Event) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let slots = Arc::new(Semaphore::new(window as usize));
    for event in whole_job(round) {
        let (slot, store) = (slots.clone().acquire_owned().await, store(event));
        tokio::spawn(async move {
            store.await;
            drop(slot);
        });
    }
    drop(slots.acquire_many(window).await);
}

fn peer(log: &'static EventLog) -> Side {
    // One batch at a time for each partition keeps its events in order, as ours are.
    let limits = Limits::builder()
        .max_batch_size(100)
        .max_key_concurrency(1)
        .max_key_queued_items(PEER_WINDOW as usize);
    let batcher = Batcher::builder().name("events").processor(Batches(log));
    let batcher = batcher
        .limits(limits.build())
        .batching_policy(BatchingPolicy::Immediate);
    let batcher = leak(batcher.build());
    log.job("batch-aint-one", move |round| {
        task_each(round, PEER_WINDOW, move |event| async move {
            batcher.add(event.0, event).await.unwrap();
        })
    })
}

/// Writes one partition's events as one batch.
#[derive(Clone)]
struct Batches(&'static EventLog);

impl Processor for Batches {
    type Key = i32;
    type Input = Event;
    type Output = ();
    type Error = Infallible;
    type Resources = ();

    async fn acquire_resources(&self, _: i32) -> Result<(), Infallible> {
        Ok(())
    }

    async fn process(
        &self,
        _: i32,
        events: impl Iterator<Item = Event> + Send,
        (): (),
    ) -> Result<Vec<()>, Infallible> {
        let events: Vec<_> = events.collect();
        let done = vec![(); events.len()];
        send_batch(&self.0.client, &self.0.insert, events).await;
        Ok(done)
    }
}

/// Times bursts of `call`. Between bursts, `settle` waits for their writes, untimed.
fn calls<T: Send, F>(
    name: &'static str,
    call: impl Fn(Event) -> T + Copy + Send + Sync + 'static,
    settle: impl Fn(Vec<T>) -> F + Copy + Send + Sync + 'static,
) -> Side
where
    F: Future<Output = ()> + Send,
{
    Side::new(name, move |round| async move {
        let (mut events, mut bursts) = (events(round), Vec::new());
        let end = Instant::now() + round.slice;
        let sample = Sample::of(async {
            while Instant::now() < end {
                let burst: Vec<_> = events.by_ref().take(BURST).collect();
                let start = Instant::now();
                let started = burst.into_iter().map(call).collect();
                bursts.push(start.elapsed());
                settle(started).await;
            }
            (bursts.len() * BURST) as u64
        });
        let sample = sample.await;
        let each = bursts.iter().sum::<Duration>().as_secs_f64() / sample.queries as f64;
        let cost = Some((each * 1e9, "ns a call"));
        Sample {
            latencies: bursts,
            cost,
            ..sample
        }
    })
}

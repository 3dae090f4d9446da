//! Random work, random faults and random cancellation, with every answer checked.

use std::alloc::System;
use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use query_group::{Client, Error, ErrorKind, FailedWrite, Outcome, grouped};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use scylla::client::execution_profile::ExecutionProfile;
use scylla::statement::Statement;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use testkit::{Fault, Keyspace, Kind, Seed, connect, db_errors};
use tokio::time::{sleep, timeout};

use crate::rig::*;
use crate::writes::Tally;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const CALLERS: usize = 12;
const TICK: Duration = Duration::from_secs(1);
/// Longer than a fired write is retried.
const MOST_TICKS_WAITED: usize = 90;
/// A statement rests after a fault, so there are enough for some to be fusing at any time.
const STATEMENTS: usize = 24;

struct World {
    db: Client,
    /// What the failure handler was told, by the bytes of the write's values.
    given_up: Arc<Mutex<HashMap<Vec<u8>, Outcome>>>,
    is_over: AtomicBool,
    checked: AtomicU64,
    failed: AtomicU64,
    cancelled: AtomicU64,
}

impl World {
    async fn caller(self: Arc<Self>, mut rng: StdRng) {
        while !self.is_over.load(Relaxed) {
            let tally = *[Tally::Counter, Tally::List].choose(&mut rng).unwrap();
            let mut step = pin!(async {
                match rng.random_range(0..5) {
                    0 => self.write(tally, &mut rng).await,
                    1 => self.fire(tally, &mut rng).await,
                    2 => self.store(&mut rng).await,
                    _ => self.read(&mut rng).await,
                }
                sleep(Duration::from_millis(rng.random_range(0..200))).await;
            });
            let mut ticks = 0;
            while timeout(TICK, &mut step).await.is_err() {
                ticks += 1;
                assert!(
                    ticks < MOST_TICKS_WAITED,
                    "a caller is left waiting: {:?}",
                    self.db.stats()
                );
            }
        }
    }

    /// Runs `work` in a group or outside one, and now and then drops it early.
    async fn run(&self, work: impl Future, rng: &mut StdRng) {
        let in_group = rng.random_bool(0.8);
        let work = async {
            _ = if in_group {
                grouped(work).await
            } else {
                work.await
            }
        };
        let allowed = match rng.random_range(0..10) {
            0 => Duration::ZERO,
            1 => Duration::from_micros(rng.random_range(0..5_000)),
            _ => Duration::MAX,
        };
        let was_cancelled = timeout(allowed, work).await.is_err();
        self.cancelled.fetch_add(was_cancelled.into(), Relaxed);
    }

    fn note_failure(&self, error: &Error) {
        assert!(
            matches!(error.kind(), ErrorKind::Driver | ErrorKind::Timeout),
            "{error:?}"
        );
        self.failed.fetch_add(1, Relaxed);
    }

    async fn read(&self, rng: &mut StdRng) {
        let text = format!(
            "SELECT v AS v{} FROM items WHERE k = ?",
            rng.random_range(0..STATEMENTS)
        );
        let keys: Vec<i32> = (0..rng.random_range(1..20))
            .map(|_| rng.random_range(-20..STORED.end))
            .collect();
        let read = async |key| match self.db.query(&text, (key,)).await {
            Ok(rows) => {
                let found: Vec<(String,)> = rows.rows().unwrap().map(Result::unwrap).collect();
                assert_eq!(
                    found,
                    Vec::from_iter(STORED.contains(&key).then(|| (value(key),)))
                );
                self.checked.fetch_add(1, Relaxed);
            }
            Err(error) => self.note_failure(&error),
        };
        self.run(join_all(keys.into_iter().map(read)), rng).await;
    }

    async fn write(&self, tally: Tally, rng: &mut StdRng) {
        let (key, count) = (fresh_keys(1).start, rng.random_range(1..Tally::MOST));
        let fates = Mutex::new(vec![Some(Outcome::Unknown); count as usize]);
        let write = async |number: i32| {
            let result = self.db.query(tally.text(), tally.values(key, number)).await;
            let error = result.err().inspect(|error| self.note_failure(error));
            fates.lock()[number as usize] = error.map(|error| error.outcome());
        };
        self.run(join_all((0..count).map(write)), rng).await;
        self.check(tally, key, &fates.into_inner()).await;
    }

    async fn fire(&self, tally: Tally, rng: &mut StdRng) {
        let (key, count) = (fresh_keys(1).start, rng.random_range(1..Tally::MOST));
        let mut fates = Vec::new();
        for number in 0..count {
            let result = self.db.fire(tally.text(), tally.values(key, number)).await;
            fates.push(result.err().map(|error| error.outcome()));
        }
        _ = self.db.wait_fired().await;
        for (number, fate) in (0..).zip(&mut fates) {
            *fate = fate.or(self.given_up.lock().remove(&name_of(tally, key, number)));
        }
        let mut applied = self.check(tally, key, &fates).await;
        applied.retain(|&number| fates[number as usize].is_none());
        assert!(
            applied.is_sorted(),
            "fired writes were stored as {applied:?}"
        );
    }

    /// Writes that may be repeated, and so share batches across partitions.
    async fn store(&self, rng: &mut StdRng) {
        let mut write = Statement::new(WRITE);
        write.set_is_idempotent(true);
        let (keys, fires) = (fresh_keys(rng.random_range(1..25)), rng.random());
        let fates = Mutex::new(HashMap::new());
        let store = async |key| {
            let result = match fires {
                true => self.db.fire(&write, (key, value(key))).await,
                false => self.db.query(&write, (key, value(key))).await.map(drop),
            };
            fates
                .lock()
                .insert(key, result.err().map(|error| error.outcome()));
        };
        self.run(join_all(keys.clone().map(store)), rng).await;
        _ = self.db.wait_fired().await;
        let check = async |key: i32| {
            let text = value(key);
            let name = [
                [4, key, text.len() as i32]
                    .map(i32::to_be_bytes)
                    .as_flattened(),
                text.as_bytes(),
            ]
            .concat();
            let given_up = self.given_up.lock().remove(&name);
            let fate = fates.lock().get(&key).map(|fate| fate.or(given_up));
            match (self.db.query(READ, (key,)).await, fate) {
                (Err(error), _) => return self.note_failure(&error),
                (Ok(rows), None | Some(Some(Outcome::Unknown))) => assert!(rows.rows_num() <= 1),
                (Ok(rows), Some(Some(Outcome::NotApplied))) => assert_eq!(rows.rows_num(), 0),
                (rows, Some(None)) => assert_values([key], vec![rows]),
            }
            self.checked.fetch_add(1, Relaxed);
        };
        join_all(keys.map(check)).await;
    }

    /// `fates` has `None` for each write that succeeded.
    async fn check(&self, tally: Tally, key: i32, fates: &[Option<Outcome>]) -> Vec<i32> {
        let applied = loop {
            match tally.applied(&self.db, key).await {
                Ok(applied) => break applied,
                Err(error) => self.note_failure(&error),
            }
            sleep(Duration::from_millis(50)).await;
        };
        for (number, fate) in (0..).zip(fates) {
            let allowed = match fate {
                None => 1..=1,
                Some(Outcome::NotApplied) => 0..=0,
                Some(Outcome::Unknown) => 0..=1,
            };
            let times = applied.iter().filter(|&&it| it == number).count();
            assert!(
                allowed.contains(&times),
                "{tally:?} {key}: {fates:?}, but {applied:?}"
            );
        }
        self.checked.fetch_add(fates.len() as u64, Relaxed);
        applied
    }
}

/// The values of a write, as they are serialised.
fn name_of(tally: Tally, key: i32, number: i32) -> Vec<u8> {
    let ints = match tally {
        Tally::Counter => {
            let operand = 1_i64 << (4 * number);
            vec![8, (operand >> 32) as i32, operand as i32, 4, key]
        }
        Tally::List => vec![12, 1, 4, number, 4, key],
    };
    ints.into_iter().flat_map(i32::to_be_bytes).collect()
}

fn faults() -> Vec<Fault> {
    vec![
        Fault::Refuse(db_errors::overloaded()),
        Fault::Refuse(db_errors::unavailable()),
        Fault::Refuse(db_errors::is_bootstrapping()),
        Fault::Refuse(db_errors::read_timeout()),
        Fault::Refuse(db_errors::invalid()),
        Fault::Refuse(db_errors::unprepared()),
        Fault::FailApplied(db_errors::write_timeout()),
        Fault::FailApplied(db_errors::server_error()),
        Fault::FailApplied(db_errors::overloaded()),
        Fault::LoseRequest,
        Fault::LoseReply,
        Fault::DelayRequest(Duration::from_millis(30)),
        Fault::DelayReply(Duration::from_millis(400)),
        Fault::Disconnect,
        Fault::DisconnectApplied,
    ]
}

/// The bytes in use on the heap, once the tasks that are ending have ended.
async fn heap_in_use() -> usize {
    sleep(TICK).await;
    let counts = HEAP.stats();
    counts
        .bytes_allocated
        .saturating_sub(counts.bytes_deallocated)
}

/// Gives the client, at rest, and its tap.
pub(crate) async fn soak(keyspace: &Keyspace, seconds: usize) -> Rig {
    let seed = Seed::from_env();
    let mut rng = seed.rng();
    let tap = keyspace.tap().await;
    let hasty = ExecutionProfile::builder()
        .request_timeout(Some(TICK))
        .build();
    let session = connect(
        tap.builder()
            .default_execution_profile_handle(hasty.into_handle()),
    )
    .await;
    let given_up = Arc::<Mutex<HashMap<_, _>>>::default();
    let reports = Arc::clone(&given_up);
    let report = move |write: FailedWrite| {
        _ = reports
            .lock()
            .insert(write.values().as_bytes().to_vec(), write.outcome())
    };
    let world = Arc::new(World {
        db: Client::builder(session).on_fire_failure(report).build(),
        given_up,
        is_over: false.into(),
        checked: 0.into(),
        failed: 0.into(),
        cancelled: 0.into(),
    });
    let spawn = |_| tokio::spawn(Arc::clone(&world).caller(StdRng::from_rng(&mut rng)));
    let callers: Vec<_> = (0..CALLERS).map(spawn).collect();

    let (mut fused, mut batches) = (0, 0);
    for _ in 0..seconds {
        let rate = *[0.005, 0.02, 0.02, 0.2].choose(&mut rng).unwrap();
        let (mut dice, faults) = (StdRng::from_rng(&mut rng), faults());
        tap.set_faults(move |_| {
            faults
                .choose(&mut dice)
                .cloned()
                .filter(|_| dice.random_bool(rate))
        });
        sleep(TICK).await;
        for sent in tap.take() {
            fused += usize::from(sent.kind == Kind::Execute && is_fused(&sent));
            batches += usize::from(sent.is_batch());
        }
        if callers.iter().any(|caller| caller.is_finished()) {
            break;
        }
    }
    tap.clear_faults();
    world.is_over.store(true, Relaxed);
    join_all(callers).await.into_iter().for_each(Result::unwrap);
    eventually("no request is left", async || {
        world.db.stats().in_flight == 0
    })
    .await;

    let stats = world.db.stats();
    let [checked, failed, cancelled] =
        [&world.checked, &world.failed, &world.cancelled].map(|count| count.load(Relaxed));
    println!(
        "{checked} checked, {failed} failed, {cancelled} cancelled, {fused} fused reads, {batches} batches; {stats:?}"
    );
    assert!(checked > 0 && fused > 0 && batches > 0);
    assert_eq!(stats.fired_queued, stats.fired_stored + stats.fired_failed);
    assert_eq!(stats.fired_pending, 0);
    assert_eq!(*world.given_up.lock(), HashMap::new());
    let db = world.db.clone();
    Rig { tap, db }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_short_soak_has_no_wrong_answer_and_leaves_no_caller_waiting() {
    soak(shared_keyspace().await, 8).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: ten minutes"]
async fn a_long_soak_keeps_memory_flat() {
    /// The client's caches and statements. A leak of one byte a query would exceed it.
    const MOST_BYTES: usize = 256 << 10;
    /// While it runs, the proxy keeps about 2 KiB for each time that it cuts the connections.
    const MOST_GROWTH: usize = 1 << 20;
    let median_of_a_minute = async |start: u32| {
        sleep(start * TICK).await;
        let mut readings = Vec::with_capacity(60);
        for _ in 0..60 {
            readings.push(heap_in_use().await);
        }
        readings.sort_unstable();
        readings[30]
    };
    let keyspace = shared_keyspace().await;
    let before = heap_in_use().await;
    let (Rig { tap, db }, early, late) = tokio::join!(
        soak(keyspace, 600),
        median_of_a_minute(60),
        median_of_a_minute(535)
    );
    let session = Arc::clone(db.session());
    let with_client = heap_in_use().await;
    drop(db);
    let held = with_client.saturating_sub(heap_in_use().await);
    drop((session, tap));
    let left = heap_in_use().await.saturating_sub(before);
    println!("{early} bytes early and {late} late; the client held {held}, and {left} were left");
    assert!(late <= early + MOST_GROWTH);
    assert!(held + left <= MOST_BYTES);
}

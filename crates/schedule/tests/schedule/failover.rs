//! Runners that come, go, die and freeze, and a node that stops.

use std::collections::HashSet;
use std::future::pending;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use query_group::Client;
use query_group_schedule::{Batch, Runner, Schedule, Task, When};
use testkit::Cluster;
use tokio::time::sleep;

use crate::support::*;

const TASKS: usize = 2000;
const WINDOW: usize = 128;
const LEASE: Duration = Duration::from_secs(5);
const BATCH: usize = 16;
const CALLS: usize = 4;
/// What the docs allow to be delivered twice when a runner loses its shards.
const AT_RISK: usize = WINDOW + CALLS * BATCH;

/// Set to "KEYSPACE SCHEDULE" in a copy of this program that is to be a runner.
const BE_A_RUNNER: &str = "SCHEDULE_TEST_RUNNER";

fn settings(schedule: &Schedule) -> Runner {
    let runner = schedule.runner().window(WINDOW).lease(LEASE);
    runner.batch_size(BATCH).concurrency(CALLS)
}

/// All due in one instant, and so in one bucket.
fn burst(due: SystemTime) -> impl Iterator<Item = Task> {
    (0..TASKS).map(move |n| task(&n.to_string(), &format!("d{}", n % 8), When::at(due)))
}

/// A runner in another process, which prints the key of each delivery.
struct Other {
    process: Child,
    keys: Arc<Mutex<Vec<String>>>,
}

impl Other {
    /// Runs the calling test again, which must start with [`Other::take_over_if_asked`].
    fn start(site: &Site) -> Self {
        let test = std::thread::current().name().unwrap().to_owned();
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args([&test, "--exact", "--nocapture"])
            .env(
                BE_A_RUNNER,
                format!("{} {}", site.keyspace.name(), site.name),
            )
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let keys = Arc::<Mutex<Vec<_>>>::default();
        let printed = keys.clone();
        std::thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                let key = line.split_once("key ").map(|(_, key)| key.to_owned());
                printed.lock().extend(key);
            }
        });
        Self { process, keys }
    }

    async fn take_over_if_asked() {
        let Ok(asked) = std::env::var(BE_A_RUNNER) else {
            return;
        };
        let (keyspace, name) = asked.split_once(' ').unwrap();
        let db = Client::new(testkit::session().await);
        let schedule = Schedule::builder(&db, keyspace).name(name).open().await;
        let print = async |batch: Batch| {
            for delivery in batch.deliveries {
                println!("key {}", delivery.key());
            }
            // Slow enough to be in mid-bucket when its signal comes.
            sleep(Duration::from_millis(200)).await;
            Ok::<_, String>(())
        };
        let runner = settings(&schedule.unwrap());
        runner.run(print, pending::<()>()).await.unwrap();
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.id() as i32), signal).unwrap();
    }

    /// The deliveries of both runners: how many were different, and how many were repeats.
    fn tally(&self, ours: &Log) -> (usize, usize) {
        let mut keys = self.keys.lock().clone();
        keys.extend(ours.all().iter().map(|seen| seen.delivery.key()));
        let distinct = keys.iter().collect::<HashSet<_>>().len();
        (distinct, keys.len() - distinct)
    }
}

impl Drop for Other {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Two runners, of which the other gets `signal` in mid-bucket. Returns when all is delivered.
async fn interrupted(signal: Signal) -> (Site, Running, Log, Other) {
    Other::take_over_if_asked().await;
    let site = Site::with(|new| new.shards(4)).await;
    let other = Other::start(&site);
    until(async || site.rows_in("schedule_runners").await == 1).await;
    let (running, log) = Running::logged(settings(&site.schedule));
    until(async || running.stats().shards == 2).await;
    let interrupt = async {
        until(async || other.keys.lock().len() >= 2 * WINDOW).await;
        other.signal(signal);
        assert!(other.keys.lock().len() < TASKS / 3, "it was in mid-bucket");
    };
    let due = SystemTime::now() + SECOND;
    tokio::join!(add_all(&site.schedule, burst(due)), interrupt);
    until(async || other.tally(&log).0 == TASKS && running.stats().shards == 4).await;
    (site, running, log, other)
}

#[tokio::test]
async fn when_one_of_two_runners_is_killed_the_other_finishes_its_bucket() {
    let (_, running, log, other) = interrupted(Signal::SIGKILL).await;
    running.stop().await;
    let (delivered, duplicates) = other.tally(&log);
    println!("killed: {delivered} delivered, {duplicates} twice, window {WINDOW}");
    assert!(duplicates <= AT_RISK, "{duplicates} duplicates");
}

#[tokio::test]
async fn a_runner_frozen_past_its_lease_does_no_harm_when_it_wakes() {
    let (site, running, log, other) = interrupted(Signal::SIGSTOP).await;
    other.signal(Signal::SIGCONT);
    until(async || running.stats().shards == 2).await;
    running.stop().await;
    // The woken runner carries on from the other's marks, not from its own.
    let more = (0..20).map(|n| task(&format!("more{n}"), "a", now()));
    add_all(&site.schedule, more).await;
    until(async || other.tally(&log).0 == TASKS + 20).await;
    let (delivered, duplicates) = other.tally(&log);
    println!("frozen: {delivered} delivered, {duplicates} twice, window {WINDOW}");
    assert!(duplicates <= AT_RISK, "{duplicates} duplicates");
}

#[tokio::test]
async fn runners_that_come_and_go_in_good_order_deliver_nothing_twice() {
    let site = Site::with(|new| new.shards(6)).await;
    let spread = |n| task(&format!("{n}"), "a", When::after(n * SECOND / 100));
    add_all(&site.schedule, (0..400).map(spread)).await;
    let log = Log::default();
    // With a lease this long, only a hand-over can move a shard.
    let start = || Running::start(site.schedule.runner().lease(HOUR), log.handler(|_| false));
    let first = start();
    until(async || first.stats().shards == 6).await;
    let rest = [start(), start()];
    until(async || rest.iter().chain([&first]).all(|r| r.stats().shards == 2)).await;
    assert_eq!(first.stop().await.shards, 0);
    until(async || rest.iter().all(|running| running.stats().shards == 3)).await;
    until(async || log.distinct() == 400).await;
    for running in rest {
        assert_eq!(running.stop().await.leases_lost, 0);
    }
    assert_eq!(log.len(), 400);
}

#[tokio::test]
#[ignore = "slow: starts three nodes"]
async fn when_a_node_stops_every_task_is_delivered() {
    let cluster = Cluster::nodes(3).start().await;
    let keyspace = cluster.keyspace(3, &[]).await;
    let db = Client::new(keyspace.session().await);
    let schedule = Schedule::builder(&db, keyspace.name()).shards(4).create();
    let schedule = schedule.await.unwrap();
    let log = Log::default();
    let start = || {
        let log = log.clone();
        let slowly = move |batch: Batch| {
            log.record(&batch);
            futures::FutureExt::map(sleep(Duration::from_millis(50)), Ok)
        };
        Running::start(settings(&schedule).lease(5 * LEASE), slowly)
    };
    let later = SystemTime::now() + 30 * SECOND;
    let gone = (0..20).map(|n| task(&format!("gone{n}"), "a", When::at(later)));
    add_all(&schedule, burst(SystemTime::now()).chain(gone.clone())).await;
    let runners = [start(), start()];
    until(async || log.len() >= 3 * WINDOW).await;
    cluster.kill(1).await;
    assert!(log.distinct() < TASKS, "it was in mid-bucket");

    for task in gone {
        until(async || schedule.cancel(&task.id).await.is_ok()).await;
    }
    assert!(SystemTime::now() < later);
    let more = (0..200).map(|n| task(&format!("more{n}"), "a", now()));
    let mut tries = 0;
    for task in more {
        until(async || {
            tries += 1;
            schedule.add(task.clone()).await.is_ok()
        })
        .await;
    }
    let skipped = || {
        runners
            .iter()
            .map(|running| running.stats().skipped)
            .sum::<u64>()
    };
    until(async || SystemTime::now() > later + 2 * SECOND && skipped() >= 20).await;
    until(async || log.distinct() == TASKS + 200).await;
    assert!(!log.ids().iter().any(|id| id.starts_with("gone")));
    let mut leases_lost = 0;
    for running in runners {
        leases_lost += running.stop().await.leases_lost as usize;
    }
    let duplicates = log.len() - log.distinct();
    println!("node stopped: {duplicates} twice, {leases_lost} leases lost, window {WINDOW}");
    assert!(duplicates <= WINDOW * leases_lost + (tries - 200));
}

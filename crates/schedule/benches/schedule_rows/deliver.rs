//! Delivering and removing tasks that all fell due in one minute, which has just passed.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures::stream::{self, StreamExt};
use query_group::Client;
use query_group_schedule::{Batch, Schedule};
use scylla::value::CqlTimestamp;
use testkit::Keyspace;
use testkit::bench::{Bench, Contest, Sample, Side};
use uuid::Uuid;

use crate::{MINUTE, PAYLOAD, Record, SHARDS, add_in_groups, prepare, task, timestamp};

const AT_ONCE: usize = 128;

struct Backlog {
    keyspace: Keyspace,
    db: Client,
    schedule: Schedule,
    bucket: CqlTimestamp,
    tasks: u64,
}

impl Backlog {
    async fn load(tasks: u64) -> Self {
        let keyspace = Keyspace::new(&[]).await;
        let db = Client::new(keyspace.session().await);
        Schedule::create(&db, keyspace.name()).await.unwrap();
        // Tasks added overdue are indexed no earlier than the schedule's origin.
        let minutes = UNIX_EPOCH.elapsed().unwrap().as_secs() as u32 / 60;
        let start: SystemTime = UNIX_EPOCH + (minutes - 1) * MINUTE;
        let backdate = "UPDATE schedule_catalog SET origin = ? \
                        WHERE catalog = 0 AND schedule = 'default' IF EXISTS";
        let origin = timestamp(start - MINUTE);
        db.query(backdate, (origin,)).await.unwrap();
        let schedule = Schedule::open(&db, keyspace.name()).await.unwrap();
        add_in_groups(&schedule, 0..tasks, |n| task(n, start, MINUTE)).await;
        Self {
            keyspace,
            db,
            schedule,
            bucket: timestamp(start),
            tasks,
        }
    }

    /// Default settings, but for a retention that puts the clean-up in the measured time.
    async fn by_runner(&self) -> u64 {
        let runner = self.schedule.runner().retention(Duration::ZERO);
        let received = Arc::new(AtomicU64::new(0));
        let (count, start) = (received.clone(), Instant::now());
        let handler = move |batch: Batch| {
            assert!(batch.deliveries.iter().all(|task| task.payload == PAYLOAD));
            count.fetch_add(batch.deliveries.len() as u64, Relaxed);
            ready(Ok::<_, String>(()))
        };
        let removed = async {
            let mut delivered = None;
            while runner.stats().removed < self.tasks {
                if received.load(Relaxed) >= self.tasks {
                    delivered.get_or_insert(start.elapsed());
                }
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            let (all, stats) = (start.elapsed(), runner.stats());
            let delivered = delivered.unwrap_or(all);
            eprintln!("    delivered after {delivered:.2?}, removed after {all:.2?}: {stats:?}");
        };
        runner.run(handler, removed).await.unwrap();
        received.load(Relaxed)
    }

    /// Pages through the index, and reads and deletes each task by itself. Its index row goes
    /// by itself too, or else with its bucket.
    async fn by_driver(&self, deletes_index_rows: bool) -> u64 {
        const BUCKET: &str =
            "schedule_index WHERE schedule = 'default' AND shard = ? AND bucket = ?";
        const TASK: &str = "schedule_tasks WHERE schedule = 'default' AND id = ?";
        let session = self.db.session();
        let list = &prepare(session, &format!("SELECT at, tag, id FROM {BUCKET}")).await;
        let read = &prepare(session, &format!("SELECT task FROM {TASK}")).await;
        let delete = &prepare(session, &format!("DELETE FROM {TASK}")).await;
        let unlist = format!("DELETE FROM {BUCKET} AND at = ? AND tag = ?");
        let unlist = &prepare(session, &unlist).await;
        let unlist_all = &prepare(session, &format!("DELETE FROM {BUCKET}")).await;

        let rows_of = |shard| async move {
            let pager = session.execute_iter(list.clone(), (shard, self.bucket));
            let rows = pager.await.unwrap().rows_stream().unwrap();
            rows.map(move |row| (shard, row.unwrap())).boxed()
        };
        let deliver = |(shard, (at, tag, id)): (i32, (CqlTimestamp, Uuid, String))| async move {
            let rows = session.execute_unpaged(read, (&id,)).await.unwrap();
            let (task,): (Record,) = rows.into_rows_result().unwrap().single_row().unwrap();
            assert!(task.version == tag && task.payload == PAYLOAD);
            session.execute_unpaged(delete, (&id,)).await.unwrap();
            if deletes_index_rows {
                let row = (shard, self.bucket, at, tag);
                session.execute_unpaged(unlist, row).await.unwrap();
            }
        };
        let rows = stream::iter(0..SHARDS).then(rows_of).flatten().boxed();
        let delivered = rows.map(deliver).buffer_unordered(AT_ONCE).count().await;
        for shard in 0..SHARDS {
            let deleted = session.execute_unpaged(unlist_all, (shard, self.bucket));
            deleted.await.unwrap();
        }
        delivered as u64
    }
}

#[derive(Clone, Copy)]
enum Way {
    Runner,
    Driver { deletes_index_rows: bool },
}

async fn measure(way: Way, tasks: u64) -> Sample {
    let backlog = Backlog::load(tasks).await;
    let sample = match way {
        Way::Runner => Sample::of(backlog.by_runner()).await,
        Way::Driver { deletes_index_rows } => {
            Sample::of(backlog.by_driver(deletes_index_rows)).await
        }
    };
    assert_eq!(sample.queries, tasks, "in {}", backlog.keyspace.name());
    sample
}

pub(crate) async fn rows(bench: &Bench, tasks: u64) {
    let side = |name, way| Side::new(name, move |round| measure(way, round.size(tasks)));
    for (name, target, deletes_index_rows) in [
        ("schedule/deliver", Some(3.0), false),
        ("schedule/row-deletes", None, true),
    ] {
        if let Some(row) = bench.row(name, target) {
            let plain = side("task by task", Way::Driver { deletes_index_rows });
            let contest = Contest::new(side("ours", Way::Runner), [plain]).rounds(5);
            row.run(contest.label(format!("{tasks} tasks"))).await;
        }
    }
    if bench.row("schedule/million", None).is_some() {
        let Sample { elapsed, cpu, .. } = measure(Way::Runner, 1_000_000).await;
        println!("schedule/million       delivered and removed in {elapsed:.2?}, cpu {cpu:.2?}");
    }
}

//! Adding tasks that are all due in one minute.

use std::sync::Arc;
use std::time::SystemTime;

use query_group::Client;
use query_group_schedule::{Schedule, Task, When};
use scylla::client::session::Session;
use scylla::statement::prepared::PreparedStatement;
use scylla::value::CqlTimestamp;
use testkit::Keyspace;
use testkit::bench::{BUSY, Bench, Contest, Plain, Sample, Side};

use crate::{MINUTE, Record, SHARDS, add_in_groups, in_requests, prepare, task, timestamp};

/// The six statements of an `add`.
struct ByDriver {
    session: Arc<Session>,
    hint: PreparedStatement,
    stamp: PreparedStatement,
    task: PreparedStatement,
    marks: PreparedStatement,
    listed: PreparedStatement,
    copy: PreparedStatement,
}

/// The type `schedule_copy`.
#[derive(scylla::SerializeValue)]
#[scylla(flavor = "enforce_order")]
struct TaskCopy {
    due: CqlTimestamp,
    written: i64,
    destination: String,
    payload: bytes::Bytes,
}

impl ByDriver {
    async fn new(session: Arc<Session>) -> Self {
        let hint = "INSERT INTO schedule_index (schedule, shard, bucket, at, tag, id) \
                    VALUES (?, ?, ?, ?, ?, ?)";
        let task = "UPDATE schedule_tasks USING TIMESTAMP ? SET task = ?, copies = copies + ? \
                    WHERE schedule = ? AND id = ?";
        let stamp = "SELECT writetime(task) FROM schedule_tasks WHERE schedule = ? AND id = ?";
        let listed =
            "SELECT task.version, copies FROM schedule_tasks WHERE schedule = ? AND id = ?";
        let copy = "UPDATE schedule_index USING TIMESTAMP ? SET copy = ? \
                    WHERE schedule = ? AND shard = ? AND bucket = ? AND at = ? AND tag = ?";
        let marks = "SELECT closed, done, swept, reviewed FROM schedule_shards \
                     WHERE schedule = ? AND shard = ?";
        Self {
            hint: prepare(&session, hint).await,
            stamp: prepare(&session, stamp).await,
            task: prepare(&session, task).await,
            marks: prepare(&session, marks).await,
            listed: prepare(&session, listed).await,
            copy: prepare(&session, copy).await,
            session,
        }
    }

    async fn add(self: Arc<Self>, task: Task) {
        let When::At(due) = task.when else { panic!() };
        let version = uuid::Builder::from_random_bytes(rand::random()).into_uuid();
        let (at, shard) = (timestamp(due), rand::random_range(0..SHARDS));
        let bucket = CqlTimestamp(at.0 - at.0 % MINUTE.as_millis() as i64);
        let (session, name) = (&self.session, "default");
        let hint = (name, shard, bucket, at, version, &task.id);
        let (hinted, stamp) = tokio::join!(
            session.execute_unpaged(&self.hint, hint),
            session.execute_unpaged(&self.stamp, (name, &task.id))
        );
        hinted.unwrap();
        assert_eq!(stamp.unwrap().into_rows_result().unwrap().rows_num(), 0);
        let record = Record {
            due: at,
            at,
            version,
            destination: task.destination,
            payload: task.payload,
            cron: None,
            zone: None,
        };
        let written = timestamp(SystemTime::now()).0 * 1_000;
        let row = (written, &record, vec![(at, version)], name, &task.id);
        session.execute_unpaged(&self.task, row).await.unwrap();
        let (marks, listed) = tokio::join!(
            session.execute_unpaged(&self.marks, (name, shard)),
            session.execute_unpaged(&self.listed, (name, &task.id))
        );
        assert_eq!(marks.unwrap().into_rows_result().unwrap().rows_num(), 0);
        let listed = listed.unwrap().into_rows_result().unwrap().single_row();
        assert_eq!(listed.ok(), Some((version, vec![(at, version)])));
        let copy = TaskCopy {
            due: at,
            written,
            destination: record.destination,
            payload: record.payload,
        };
        let copy = (1_i64, copy, name, shard, bucket, at, version);
        session.execute_unpaged(&self.copy, copy).await.unwrap();
    }
}

/// Each round starts with empty tables.
fn side(way: Option<Plain>, tasks: u64) -> Side {
    Side::new(way.map_or("ours", Plain::name), move |round| async move {
        let keyspace = Keyspace::new(&[]).await;
        let db = Client::new(keyspace.session().await);
        let schedule = Schedule::create(&db, keyspace.name()).await.unwrap();
        let driver = Arc::new(ByDriver::new(db.session().clone()).await);
        let (tasks, start) = (round.size(tasks), SystemTime::now() + 60 * MINUTE);
        let nth = move |n| task(n, start, MINUTE);
        Sample::of(async {
            let Some(way) = way else {
                add_in_groups(&schedule, 0..tasks, nth).await;
                return tasks;
            };
            let request = |numbers: std::ops::Range<u64>| {
                let driver = driver.clone();
                way.run(numbers.map(nth).collect(), move |task| {
                    driver.clone().add(task)
                })
            };
            in_requests((BUSY, 64), 0..tasks, request).await;
            tasks
        })
        .await
    })
}

pub(crate) async fn row(bench: &Bench, tasks: u64) {
    if let Some(row) = bench.row("schedule/add", 1.8) {
        let plain = Plain::ALL.map(|way| side(Some(way), tasks));
        let contest = Contest::new(side(None, tasks), plain).rounds(5);
        row.run(contest.label(format!("{tasks} tasks"))).await;
    }
}

//! Schedules, runners and a handler that remembers.

use std::collections::HashSet;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures::TryStreamExt;
use parking_lot::Mutex;
use query_group::{Client, QueryGroup};
use query_group_schedule::{
    Batch, Delivery, Parked, Runner, RunnerStats, Schedule, ScheduleBuilder, Status, Task, When,
};
use scylla::value::CqlTimestamp;
use testkit::{Fault, Keyspace, Kind, Tap};
use tokio::sync::{Notify, OnceCell, oneshot};
use tokio::task::JoinHandle;

pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

/// Far longer than anything takes, even on a crowded machine.
const GIVE_UP: Duration = Duration::from_secs(90);

/// A schedule of its own, in tables that all tests share.
pub(crate) struct Site {
    pub(crate) keyspace: &'static Keyspace,
    pub(crate) name: String,
    pub(crate) db: Client,
    pub(crate) schedule: Schedule,
}

impl Site {
    /// Two shards and buckets of a second.
    pub(crate) async fn new() -> Self {
        Self::with(|builder| builder.shards(2).bucket(SECOND)).await
    }

    pub(crate) async fn with(layout: impl FnOnce(ScheduleBuilder) -> ScheduleBuilder) -> Self {
        static KEYSPACE: OnceCell<Keyspace> = OnceCell::const_new();
        let create = || async {
            let keyspace = Keyspace::new(&[]).await;
            let db = Client::new(keyspace.session().await);
            Schedule::create(&db, keyspace.name()).await.unwrap();
            keyspace
        };
        let keyspace = KEYSPACE.get_or_init(create).await;
        let db = Client::new(keyspace.session().await);
        let name = format!("{:016x}", rand::random::<u64>());
        let builder = Schedule::builder(&db, keyspace.name()).name(&name);
        let schedule = layout(builder).create().await.unwrap();
        Self {
            keyspace,
            name,
            db,
            schedule,
        }
    }

    /// The same schedule through a tap.
    pub(crate) async fn tapped(&self) -> (Tap, Schedule) {
        let tap = self.keyspace.tap().await;
        let schedule = self.open(&Client::new(tap.session().await)).await;
        tap.take();
        (tap, schedule)
    }

    async fn open(&self, db: &Client) -> Schedule {
        let builder = Schedule::builder(db, self.keyspace.name());
        builder.name(&self.name).open().await.unwrap()
    }

    /// As if it had been created `age` ago, and no runner had run since.
    pub(crate) async fn aged(mut self, age: Duration) -> Self {
        let origin = (SystemTime::now() - age).duration_since(UNIX_EPOCH);
        let origin = CqlTimestamp(origin.unwrap().as_millis() as i64);
        let set = "UPDATE schedule_catalog SET origin = ? WHERE catalog = 0 AND schedule = ? \
                   IF EXISTS";
        self.db.query(set, (origin, &self.name)).await.unwrap();
        self.schedule = self.open(&self.db).await;
        self
    }

    pub(crate) async fn add(&self, id: &str, destination: &str, when: When) {
        let added = self.schedule.add(task(id, destination, when));
        added.await.unwrap();
    }

    pub(crate) async fn status(&self, id: &str) -> Option<Status> {
        let stored = self.schedule.get(id).await.unwrap();
        stored.map(|stored| stored.status)
    }

    pub(crate) async fn until_delivered(&self, id: &str) {
        until(async || self.status(id).await == Some(Status::Delivered)).await;
    }

    pub(crate) async fn parked(&self) -> Vec<Parked> {
        self.schedule.parked().try_collect().await.unwrap()
    }

    /// Waits until every shard has been dealt with up to `time`.
    pub(crate) async fn until_done(&self, time: SystemTime) {
        let time = time.duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
        let layout = "SELECT shards FROM schedule_catalog WHERE catalog = 0 AND schedule = ?";
        let layout = self.db.query(layout, (&self.name,)).await.unwrap();
        let (shards,): (i32,) = layout.single_row().unwrap();
        let read = "SELECT done FROM schedule_shards WHERE schedule = ? ALLOW FILTERING";
        until(async || {
            let rows = self.db.query(read, (&self.name,)).await.unwrap();
            let marks = rows.rows::<(Option<(CqlTimestamp, uuid::Uuid)>,)>();
            let mut marks = marks.unwrap().map(|mark| mark.unwrap().0);
            rows.rows_num() == shards as usize
                && marks.all(|mark| mark.is_some_and(|(at, _)| at.0 > time))
        })
        .await;
    }

    /// The id and destination of each delivery, once a runner has caught up.
    pub(crate) async fn delivered(&self) -> Vec<(String, String)> {
        let (running, log) = Running::logged(self.schedule.runner());
        self.until_done(SystemTime::now() + SECOND).await;
        running.stop().await;
        let all = log.all().into_iter();
        let mut all = Vec::from_iter(all.map(|seen| (seen.delivery.id, seen.destination)));
        all.sort();
        all
    }

    /// How many rows of `table` are this schedule's.
    pub(crate) async fn rows_in(&self, table: &str) -> usize {
        let read = format!("SELECT schedule FROM {table} WHERE schedule = ? ALLOW FILTERING");
        let rows = self.db.query(read.as_str(), (&self.name,)).await;
        rows.unwrap().rows_num()
    }
}

/// A task whose payload is its id.
pub(crate) fn task(id: &str, destination: &str, when: When) -> Task {
    Task::new(id, destination, id.to_owned(), when)
}

pub(crate) fn now() -> When {
    When::at(SystemTime::now())
}

pub(crate) fn every_second() -> When {
    When::cron("* * * * * *", "UTC")
}

pub(crate) async fn add_all(schedule: &Schedule, tasks: impl IntoIterator<Item = Task>) {
    let mut tasks = tasks.into_iter().peekable();
    while tasks.peek().is_some() {
        let adds = tasks.by_ref().take(500).map(|task| schedule.add(task));
        adds.collect::<QueryGroup<_>>().try_run().await.unwrap();
    }
}

#[track_caller]
pub(crate) fn until(mut condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let (caller, start) = (std::panic::Location::caller(), Instant::now());
    async move {
        while !condition().await {
            assert!(start.elapsed() < GIVE_UP, "never came true: {caller}");
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    }
}

/// Holds back the next request that starts with `verb` and names `table`, and says when.
pub(crate) fn hold(
    tap: &Tap,
    verb: &'static str,
    table: &'static str,
    time: Duration,
) -> Arc<Notify> {
    let held = Arc::new(Notify::new());
    let mut once = Some(held.clone());
    tap.set_faults(move |sent| {
        let matches = sent.text().starts_with(verb) && sent.text().contains(table);
        once.take_if(|_| matches && sent.kind != Kind::Prepare)?
            .notify_one();
        Some(Fault::DelayRequest(time))
    });
    held
}

/// One task in one call of the handler.
#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub(crate) destination: String,
    pub(crate) delivery: Delivery,
    pub(crate) at: SystemTime,
}

/// What handlers were called with.
#[derive(Clone, Debug, Default)]
pub(crate) struct Log(Arc<Mutex<Vec<Seen>>>);

impl Log {
    pub(crate) fn record(&self, batch: &Batch) {
        let seen = batch.deliveries.iter().map(|delivery| Seen {
            destination: batch.destination.clone(),
            delivery: delivery.clone(),
            at: SystemTime::now(),
        });
        self.0.lock().extend(seen);
    }

    /// A handler that records, and fails for the destinations that `fails` picks.
    pub(crate) fn handler<P: Fn(&str) -> bool>(
        &self,
        fails: P,
    ) -> impl Fn(Batch) -> Ready<Result<(), &'static str>> + use<P> {
        let log = self.clone();
        move |batch| {
            log.record(&batch);
            ready((!fails(&batch.destination)).then_some(()).ok_or("refused"))
        }
    }

    pub(crate) fn all(&self) -> Vec<Seen> {
        self.0.lock().clone()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.lock().len()
    }

    pub(crate) fn of(&self, id: &str) -> Vec<Seen> {
        let all = self.all().into_iter();
        all.filter(|seen| seen.delivery.id == id).collect()
    }

    /// Sorted, with repeats.
    pub(crate) fn ids(&self) -> Vec<String> {
        let mut ids: Vec<_> = self.all().into_iter().map(|s| s.delivery.id).collect();
        ids.sort();
        ids
    }

    /// How many different occurrences were seen.
    pub(crate) fn distinct(&self) -> usize {
        let keys = self.all().into_iter().map(|seen| seen.delivery.key());
        keys.collect::<HashSet<_>>().len()
    }
}

/// A runner in a task of its own.
pub(crate) struct Running {
    runner: Runner,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Running {
    pub(crate) fn start<H, F>(runner: Runner, handler: H) -> Self
    where
        H: Fn(Batch) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), &'static str>> + Send + 'static,
    {
        let ((stop, stopped), running) = (oneshot::channel(), runner.clone());
        let task = tokio::spawn(async move { running.run(handler, stopped).await.unwrap() });
        Self { runner, stop, task }
    }

    /// With a handler that always succeeds.
    pub(crate) fn logged(runner: Runner) -> (Self, Log) {
        let log = Log::default();
        (Self::start(runner, log.handler(|_| false)), log)
    }

    pub(crate) fn stats(&self) -> RunnerStats {
        self.runner.stats()
    }

    pub(crate) async fn stop(self) -> RunnerStats {
        drop(self.stop);
        self.task.await.unwrap();
        self.runner.stats()
    }

    pub(crate) fn crash(self) {
        self.task.abort();
    }
}

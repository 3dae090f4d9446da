//! A tapped client on tables that all tests share, each under partition keys of its own.

use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use query_group::{Client, ClientBuilder, FailedWrite, Outcome};
use scylla::client::session::Session;
use scylla::deserialize::row::DeserializeRow;
use scylla::serialize::row::SerializeRow;
use scylla::statement::prepared::PreparedStatement;
use testkit::{Fault, Keyspace, Kind, Tap};
use tokio::sync::OnceCell;

pub(crate) const SET: &str = "UPDATE t SET a = ? WHERE k = ? AND c = ?";
pub(crate) const GET: &str = "SELECT a FROM t WHERE k = ? AND c = ?";
pub(crate) const APPEND: &str = "UPDATE t SET l = l + ? WHERE k = ? AND c = ?";
pub(crate) const INCREMENT: &str = "UPDATE counts SET n = n + ? WHERE k = ? AND c = ?";

/// Long enough for whatever does not wait for a request to overtake it.
pub(crate) const LATE: Fault = Fault::DelayRequest(Duration::from_millis(150));

pub(crate) const TABLES: &[&str] = &[
    "CREATE TYPE point (x int, y int, z int, name text)",
    "CREATE TABLE t (k int, c int, a int, b int, s int static, v text, l list<int>, \
         tags set<int>, m map<bigint, bigint>, p point, PRIMARY KEY (k, c))",
    "CREATE TABLE cold (k int, c int, p frozen<point>, l frozen<list<int>>, PRIMARY KEY (k, c))",
    "CREATE TABLE counts (k int, c int, n counter, PRIMARY KEY (k, c))",
    "CREATE TABLE tallies (k int, at timeuuid, n counter, PRIMARY KEY (k, at))",
    "CREATE TABLE events (k int, at timeuuid, a int, PRIMARY KEY (k, at))",
    "CREATE TABLE base (k int PRIMARY KEY, a int)",
    "CREATE MATERIALIZED VIEW by_a AS SELECT a, k FROM base \
         WHERE a IS NOT NULL AND k IS NOT NULL PRIMARY KEY (a, k)",
];

pub(crate) async fn keyspace() -> &'static Keyspace {
    static KEYSPACE: OnceCell<Keyspace> = OnceCell::const_new();
    KEYSPACE.get_or_init(|| Keyspace::new(TABLES)).await
}

/// The first of a million partition keys that nobody else uses.
pub(crate) fn fresh_keys() -> i32 {
    reserve_keys(1_000_000)
}

pub(crate) fn reserve_keys(count: i32) -> i32 {
    static NEXT: AtomicI32 = AtomicI32::new(0);
    NEXT.fetch_add(count, Relaxed)
}

pub(crate) type Failures = Arc<Mutex<Vec<FailedWrite>>>;

/// A client whose handler keeps what it is given.
pub(crate) fn recording(builder: ClientBuilder) -> (Client, Failures) {
    let failures = Failures::default();
    let kept = Arc::clone(&failures);
    let builder = builder.on_fire_failure(move |write| kept.lock().push(write));
    (builder.build(), failures)
}

pub(crate) async fn select<R>(session: &Session, text: &str, values: impl SerializeRow) -> Vec<R>
where
    R: for<'a> DeserializeRow<'a, 'a>,
{
    let result = session.query_unpaged(text, values).await.unwrap();
    let rows = result.into_rows_result().unwrap();
    rows.rows().unwrap().map(Result::unwrap).collect()
}

pub(crate) async fn until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(
            started.elapsed() < Duration::from_secs(20),
            "it never happened"
        );
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

pub(crate) struct Bed {
    pub(crate) db: Client,
    pub(crate) tap: Tap,
    /// A session that the tap does not see.
    pub(crate) plain: Arc<Session>,
    pub(crate) failures: Failures,
    pub(crate) k: i32,
}

impl Bed {
    /// The client has prepared `texts`, and the tap is empty.
    pub(crate) async fn new(texts: &[&str]) -> Self {
        Self::on(keyspace().await, texts).await
    }

    /// The keyspace has the [`TABLES`].
    pub(crate) async fn on(keyspace: &Keyspace, texts: &[&str]) -> Self {
        let tap = keyspace.tap().await;
        let (session, plain) = tokio::join!(tap.session(), keyspace.session());
        let (db, failures) = recording(Client::builder(session));
        for text in texts {
            db.explain(text).await.unwrap();
        }
        tap.take();
        Self {
            db,
            tap,
            plain,
            failures,
            k: fresh_keys(),
        }
    }

    pub(crate) async fn prepare(&self, text: &str) -> PreparedStatement {
        self.db.session().prepare(text).await.unwrap()
    }

    /// The kind of each request since the last call, and how many statements it held.
    pub(crate) fn sent(&self) -> Vec<(Kind, usize)> {
        let requests = self.tap.take_requests().into_iter();
        requests
            .map(|sent| (sent.kind, sent.statements.len()))
            .collect()
    }

    /// These columns of the rows stored in partition `k` of `t`.
    pub(crate) async fn stored<R>(&self, columns: &str) -> Vec<R>
    where
        R: for<'a> DeserializeRow<'a, 'a>,
    {
        select(
            &self.plain,
            &format!("SELECT {columns} FROM t WHERE k = ?"),
            (self.k,),
        )
        .await
    }

    /// Column `a` of a row of partition `k`, read through the client.
    pub(crate) async fn get(&self, c: i32) -> Option<i32> {
        let rows = self.db.query(GET, (self.k, c)).await.unwrap();
        rows.maybe_first_row().unwrap().map(|(a,)| a)
    }

    pub(crate) async fn fire_set(&self, c: i32, a: i32) {
        self.db.fire(SET, (a, self.k, c)).await.unwrap();
    }

    pub(crate) fn outcomes(&self) -> Vec<Outcome> {
        self.failures
            .lock()
            .iter()
            .map(FailedWrite::outcome)
            .collect()
    }
}

/// `count` requests of one statement each.
pub(crate) fn singles(count: usize) -> Vec<(Kind, usize)> {
    vec![(Kind::Execute, 1); count]
}

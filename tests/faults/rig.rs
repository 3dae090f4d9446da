//! A client behind a tap, and the tables that these tests share.

use std::ops::Range;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use query_group::{Client, Error, IntoStatement, QueryGroup, Rows};
use scylla::client::session::Session;
use scylla::errors::{DbError, ExecutionError, RequestAttemptError};
use scylla::statement::Consistency;
use scylla::statement::prepared::PreparedStatement;
use testkit::{Keyspace, Sent, Tap};
use tokio::sync::OnceCell;

/// A coordinator soon asks another replica in place of a frozen one.
pub(crate) const ITEMS: &str =
    "CREATE TABLE items (k int PRIMARY KEY, v text) WITH speculative_retry = '50ms'";
pub(crate) const EVENTS: &str = "CREATE TABLE events (k int, c int, v text, PRIMARY KEY (k, c))";
pub(crate) const COUNTS: &str = "CREATE TABLE counts (k int PRIMARY KEY, n counter)";
pub(crate) const LISTS: &str = "CREATE TABLE lists (k int PRIMARY KEY, l list<int>)";
pub(crate) const READ: &str = "SELECT v FROM items WHERE k = ?";
pub(crate) const WRITE: &str = "INSERT INTO items (k, v) VALUES (?, ?)";

/// The keys that [`fill`] stores.
pub(crate) const STORED: Range<i32> = 0..200;
/// A timeout that a test waits out, and one that it never should.
pub(crate) const SHORT: Duration = Duration::from_millis(300);
pub(crate) const LONG: Duration = Duration::from_secs(30);

pub(crate) type Answer = Result<Rows, Error>;

pub(crate) fn value(key: i32) -> String {
    format!("v{key}")
}

/// Keys that no other test has.
pub(crate) fn fresh_keys(count: i32) -> Range<i32> {
    static NEXT: AtomicI32 = AtomicI32::new(1_000_000);
    let start = NEXT.fetch_add(count, Relaxed);
    start..start + count
}

pub(crate) async fn fill(session: &Session) {
    let mut write = session.prepare(WRITE).await.unwrap();
    write.set_consistency(Consistency::All);
    let store = |key| session.execute_unpaged(&write, (key, value(key)));
    try_join_all(STORED.map(store)).await.unwrap();
}

pub(crate) async fn shared_keyspace() -> &'static Keyspace {
    static SHARED: OnceCell<Keyspace> = OnceCell::const_new();
    let create = async || {
        let keyspace = Keyspace::new(&[ITEMS, EVENTS, COUNTS, LISTS]).await;
        fill(&*keyspace.session().await).await;
        keyspace
    };
    SHARED.get_or_init(create).await
}

pub(crate) struct Rig {
    pub(crate) tap: Tap,
    pub(crate) db: Client,
}

impl Rig {
    pub(crate) async fn new() -> Self {
        Self::on(shared_keyspace().await).await
    }

    pub(crate) async fn on(keyspace: &Keyspace) -> Self {
        Self::behind(keyspace.tap().await).await
    }

    pub(crate) async fn behind(tap: Tap) -> Self {
        let db = Client::new(tap.session().await);
        Self { tap, db }
    }

    /// A statement that the client has met, with the tap emptied.
    pub(crate) async fn prepare(&self, text: &str, timeout: Duration) -> PreparedStatement {
        let statement = prepare(&self.db, text, timeout).await;
        self.tap.take();
        statement
    }

    /// Reads `keys` in one group, checks every answer, and gives what was sent.
    pub(crate) async fn read_well(
        &self,
        read: impl IntoStatement + Sync,
        keys: impl Keys,
    ) -> Vec<Sent> {
        assert_values(keys.clone(), read_all(&self.db, read, keys).await);
        self.tap.take_requests()
    }

    /// Writes `keys` in one group, checks that each is stored, and gives the writes that were sent.
    pub(crate) async fn write_well(
        &self,
        write: &PreparedStatement,
        keys: Range<i32>,
    ) -> Vec<Sent> {
        for answer in write_all(&self.db, write, keys.clone()).await {
            answer.unwrap();
        }
        let sent = self.tap.take_requests();
        let mut read = self.prepare(READ, LONG).await;
        read.set_consistency(Consistency::All);
        self.read_well(read, keys).await;
        sent
    }
}

pub(crate) trait Keys: IntoIterator<Item = i32> + Clone {}

impl<T: IntoIterator<Item = i32> + Clone> Keys for T {}

pub(crate) async fn prepare(db: &Client, text: &str, timeout: Duration) -> PreparedStatement {
    let mut statement = db.session().prepare(text).await.unwrap();
    db.explain(&statement).await.unwrap();
    statement.set_request_timeout(Some(timeout));
    statement
}

pub(crate) async fn read_all(
    db: &Client,
    read: impl IntoStatement + Sync,
    keys: impl Keys,
) -> Vec<Answer> {
    let reads = keys.into_iter().map(|key| db.query(&read, (key,)));
    reads.collect::<QueryGroup<_>>().run().await
}

pub(crate) async fn write_all(
    db: &Client,
    write: &PreparedStatement,
    keys: impl Keys,
) -> Vec<Answer> {
    let write = |key| db.query(write, (key, value(key)));
    QueryGroup::from_iter(keys.into_iter().map(write))
        .run()
        .await
}

#[track_caller]
pub(crate) fn assert_values(keys: impl Keys, answers: Vec<Answer>) {
    assert_eq!(keys.clone().into_iter().count(), answers.len());
    for (key, answer) in keys.into_iter().zip(answers) {
        assert_eq!(
            answer.unwrap().single_row::<(String,)>().unwrap().0,
            value(key)
        );
    }
}

pub(crate) fn is_fused(sent: &Sent) -> bool {
    sent.text().contains(" IN ")
}

/// The partitions that a request names. Every statement here binds its partition key first.
pub(crate) fn keys_of(sent: &Sent) -> Vec<i32> {
    match is_fused(sent) {
        true => sent.values()[0]
            .list()
            .iter()
            .map(|key| key.int())
            .collect(),
        false => sent
            .statements
            .iter()
            .map(|it| it.values[0].int())
            .collect(),
    }
}

/// How many keys each request named.
pub(crate) fn sizes(sent: &[Sent]) -> Vec<usize> {
    sent.iter().map(|sent| keys_of(sent).len()).collect()
}

pub(crate) fn server_error(answer: &Answer) -> Option<&DbError> {
    match answer.as_ref().err()?.driver()? {
        ExecutionError::LastAttemptError(RequestAttemptError::DbError(error, _)) => Some(error),
        _ => None,
    }
}

pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + 4 * LONG;
    while !holds().await {
        assert!(Instant::now() < deadline, "still waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Waits until the driver has a working connection again.
pub(crate) async fn reconnected(db: &Client) {
    let ping = "SELECT key FROM system.local";
    let answers = async || db.session().query_unpaged(ping, ()).await.is_ok();
    eventually("the driver has reconnected", answers).await;
}

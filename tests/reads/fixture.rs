//! The tables that these tests share, and a tapped client beside a plain session.

use std::fmt::Debug;
use std::sync::Arc;

use futures::future::try_join_all;
use query_group::{Client, Explanation, Reason};
use scylla::client::session::Session;
use scylla::serialize::row::SerializeRow;
use scylla::statement::unprepared::Statement;
use testkit::{Keyspace, Kind, Sent, Tap, Value};
use tokio::sync::OnceCell;

use crate::generated::answer::{Answer, through_driver, through_group};

pub(crate) const NAME_OF: &str = "SELECT name FROM heroes WHERE id = ?";

/// The rows of each partition of `sizes`.
pub(crate) const SIZES: [usize; 8] = [0, 1, 700, 3, 624, 625, 2, 40];

/// Each type whose values have one encoding, with two of them.
pub(crate) static TYPES: std::sync::LazyLock<Vec<(&str, [&str; 2])>> =
    std::sync::LazyLock::new(|| {
        let exists =
            |(name, _): &(&str, _)| !(testkit::is_before_5() && name.starts_with("vector"));
        ALL_TYPES.iter().copied().filter(exists).collect()
    });

const ALL_TYPES: &[(&str, [&str; 2])] = &[
    ("ascii", ["'a'", "'b'"]),
    ("bigint", ["1", "-1"]),
    ("blob", ["0x01", "0xff00"]),
    ("boolean", ["true", "false"]),
    ("date", ["'2020-01-01'", "'1960-01-01'"]),
    ("double", ["1.5", "-1e-9"]),
    ("float", ["1.5", "Infinity"]),
    ("inet", ["'127.0.0.1'", "'::1'"]),
    ("int", ["1", "-1"]),
    ("smallint", ["1", "-1"]),
    ("text", ["'é'", "'it''s'"]),
    ("time", ["'01:00:00'", "'23:59:59.999999999'"]),
    ("timestamp", ["1", "'1960-01-01'"]),
    (
        "timeuuid",
        [
            "50554d6e-29bb-11e5-b345-feff819cdc9f",
            "50554d6e-29bb-11e5-0000-feff819cdc9f",
        ],
    ),
    ("tinyint", ["1", "-1"]),
    (
        "uuid",
        [
            "123e4567-e89b-42d3-a456-426614174000",
            "50554d6e-29bb-11e5-b345-feff819cdc9f",
        ],
    ),
    ("varint", ["128", "-100000000000000000000"]),
    ("tuple<int, text>", ["(1, 'a')", "(1, 'b')"]),
    ("frozen<pair>", ["{n: 1, s: 'a'}", "{n: 2, s: 'a'}"]),
    ("frozen<list<int>>", ["[2, 1]", "[]"]),
    ("vector<float, 2>", ["[1.0, 2.0]", "[2.0, 1.0]"]),
];

const SCHEMA: &[&str] = &[
    "CREATE TABLE heroes (id int PRIMARY KEY, name text, power int)",
    "CREATE INDEX ON heroes (power)",
    "CREATE TABLE events (k int, c int, d int, s text STATIC, v text, PRIMARY KEY (k, c, d))",
    "CREATE TABLE state (account text, data_key text, height bigint, v int, \
     PRIMARY KEY ((account, data_key), height)) WITH CLUSTERING ORDER BY (height DESC)",
    "CREATE MATERIALIZED VIEW events_by_d AS SELECT k, c, d, v FROM events \
     WHERE k IS NOT NULL AND c IS NOT NULL AND d IS NOT NULL PRIMARY KEY (d, c, k)",
    r#"CREATE TABLE "Odd" ("Id" int PRIMARY KEY, "from" text, "a ""b"" ?" text)"#,
    "CREATE TABLE sizes (k int, c int, v blob, PRIMARY KEY (k, c))",
    "CREATE TABLE decimals (k decimal, c decimal, v text, PRIMARY KEY (k, c))",
    "CREATE TABLE varints (k varint, c varint, v text, PRIMARY KEY (k, c))",
    "CREATE TABLE texts (k text, c text, v text, PRIMARY KEY (k, c))",
    "CREATE TABLE notes (id uuid PRIMARY KEY, v text)",
    "CREATE TYPE pair (n int, s text)",
];

async fn insert(session: &Session, text: &str, rows: impl Iterator<Item = impl SerializeRow>) {
    let statement = session.prepare(text).await.unwrap();
    for rows in rows.collect::<Vec<_>>().chunks(128) {
        try_join_all(
            rows.iter()
                .map(|row| session.execute_unpaged(&statement, row)),
        )
        .await
        .unwrap();
    }
}

fn typed_columns() -> String {
    (0..TYPES.len())
        .map(|at| format!("t{at}"))
        .collect::<Vec<_>>()
        .join(", ")
}

async fn load(session: Arc<Session>) {
    let heroes = (0..300).map(|id| (id, format!("hero {id}"), (id % 10 != 9).then_some(id % 100)));
    insert(
        &session,
        "INSERT INTO heroes (id, name, power) VALUES (?, ?, ?)",
        heroes,
    )
    .await;
    let events = (0..90).map(|n| (n / 9, n / 3 % 3, n % 3, format!("v{n}")));
    insert(
        &session,
        "INSERT INTO events (k, c, d, v) VALUES (?, ?, ?, ?) USING TTL 0",
        events,
    )
    .await;
    // Partition 10 has nothing else.
    insert(
        &session,
        "INSERT INTO events (k, s) VALUES (?, ?)",
        (0..11).map(|k| (k, format!("s{k}"))),
    )
    .await;
    let state = (0..600).map(|n| {
        (
            ["ann", "bob"][n as usize % 2],
            format!("key {}", n / 6),
            i64::from(n / 2 % 3 * 10),
            n,
        )
    });
    insert(
        &session,
        "INSERT INTO state (account, data_key, height, v) VALUES (?, ?, ?, ?)",
        state,
    )
    .await;
    let odd = (0..4).map(|id| (id, id.to_string()));
    insert(
        &session,
        r#"INSERT INTO "Odd" ("Id", "from", "a ""b"" ?") VALUES (?, ?, 'x')"#,
        odd,
    )
    .await;
    let small = SIZES
        .iter()
        .zip(0..)
        .flat_map(|(&rows, k)| (0..rows as i32).map(move |c| (k, c, vec![1u8])));
    let large = (100..104).map(|k| (k, 0, vec![0; 400 << 10]));
    insert(
        &session,
        "INSERT INTO sizes (k, c, v) VALUES (?, ?, ?)",
        small.chain(large),
    )
    .await;

    let mut rows = ["decimals", "varints", "texts"]
        .into_iter()
        .zip([
            ["1.0, 1.0, 'short'", "1.00, 1.00, 'long'", "2, 2, 'two'"],
            [
                "1, 1, 'short'",
                "blobAsVarint(0x0001), 1, 'padded'",
                "2, blobAsVarint(0x0001), 'padded row'",
            ],
            ["'a', '', 'empty'", "'a', 'x', 'ax'", "'b', 'x', 'bx'"],
        ])
        .flat_map(|(table, rows)| {
            rows.map(|row| format!("INSERT INTO {table} (k, c, v) VALUES ({row})"))
        })
        .collect::<Vec<_>>();
    rows.push("INSERT INTO texts (k, c, v) VALUES ('a', 'y', 'ay')".into());
    rows.extend((0..=TYPES.len()).map(|other| {
        let values = TYPES
            .iter()
            .enumerate()
            .map(|(at, (_, values))| values[usize::from(at == other)]);
        format!(
            "INSERT INTO typed ({}) VALUES ({})",
            typed_columns(),
            values.collect::<Vec<_>>().join(", ")
        )
    }));
    for row in rows {
        session.query_unpaged(&*row, ()).await.expect(&row);
    }
}

/// Tests write only to its table `notes`.
pub(crate) async fn keyspace() -> &'static Keyspace {
    static KEYSPACE: OnceCell<Keyspace> = OnceCell::const_new();
    let make = async || {
        let columns: String = TYPES
            .iter()
            .enumerate()
            .map(|(at, (name, _))| format!("t{at} {name}, "))
            .collect();
        let typed = format!(
            "CREATE TABLE typed ({columns}PRIMARY KEY (({})))",
            typed_columns()
        );
        Keyspace::kept("reads", 1, &[SCHEMA, &[&typed]].concat(), load).await
    };
    KEYSPACE.get_or_init(make).await
}

pub(crate) struct Rig {
    pub(crate) db: Client,
    pub(crate) tap: Tap,
    pub(crate) plain: Arc<Session>,
}

/// What a flush gave its callers, and what it sent.
pub(crate) struct Run {
    pub(crate) answers: Vec<Answer>,
    /// Without its prepares, and what it asked of `system_schema`.
    pub(crate) sent: Vec<Sent>,
}

impl Rig {
    pub(crate) async fn new() -> Self {
        Self::on(keyspace().await).await
    }

    pub(crate) async fn on(keyspace: &Keyspace) -> Self {
        let tap = keyspace.tap().await;
        let (session, plain) = tokio::join!(tap.session(), keyspace.session());
        Self {
            db: Client::new(session),
            tap,
            plain,
        }
    }

    /// Runs the calls in a group, and asserts that each gets what the plain driver gives it.
    pub(crate) async fn run<V: SerializeRow + Debug>(
        &self,
        statement: impl Into<Statement>,
        calls: impl IntoIterator<Item = V>,
    ) -> Run {
        let (statement, calls) = (statement.into(), Vec::from_iter(calls));
        self.tap.take();
        let answers = through_group(&self.db, &statement, &calls).await;
        let sent = executed(self.tap.take());
        let expected = through_driver(&self.plain, &statement, &calls).await;
        for ((ours, expected), values) in answers.iter().zip(&expected).zip(&calls) {
            assert_eq!(ours, expected, "{} with {values:?}", statement.contents);
        }
        Run { answers, sent }
    }

    /// Asserts that the calls find rows through one request, whose text has `part`.
    pub(crate) async fn fuses<V: SerializeRow + Debug>(
        &self,
        text: &str,
        calls: impl IntoIterator<Item = V>,
        part: &str,
    ) -> Run {
        let run = self.run(text, calls).await;
        assert!(
            matches!(run.texts()[..], [only] if only.contains(part)),
            "{text}: {:#?} {:?}",
            run.texts(),
            run.answers[0]
        );
        assert!(
            run.rows().iter().any(|&rows| rows > 0),
            "{text} found nothing"
        );
        run
    }

    /// Asserts that each call is sent as written, and that `explain` says why.
    pub(crate) async fn passes<V: SerializeRow + Debug>(
        &self,
        statement: impl Into<Statement>,
        calls: impl IntoIterator<Item = V>,
        reason: Reason,
    ) -> Run {
        let statement = statement.into();
        let run = self.run(statement.clone(), calls).await;
        assert_eq!(run.texts(), vec![&statement.contents; run.rows().len()]);
        assert_eq!(
            self.db.explain(&statement).await.unwrap(),
            Explanation::AsWritten(reason),
            "{}",
            statement.contents
        );
        run
    }
}

impl Run {
    pub(crate) fn texts(&self) -> Vec<&str> {
        self.sent.iter().map(Sent::text).collect()
    }

    /// How many rows each caller got. Panics on an error.
    pub(crate) fn rows(&self) -> Vec<usize> {
        self.answers
            .iter()
            .map(|answer| answer.as_ref().unwrap().rows.len())
            .collect()
    }

    pub(crate) fn failed(&self) -> Vec<usize> {
        (0..self.answers.len())
            .filter(|&call| self.answers[call].is_err())
            .collect()
    }

    /// How many requests were fused, and how many were not.
    pub(crate) fn fused_and_single(&self) -> (usize, usize) {
        let fused = self.sent.iter().filter(|sent| is_fused(sent)).count();
        (fused, self.sent.len() - fused)
    }
}

/// The `EXECUTE`s, but for those that the driver repeated because the server had forgotten their statement.
fn executed(frames: Vec<Sent>) -> Vec<Sent> {
    let is_repeated = |at: usize| {
        let is_prepare =
            |later: &Sent| later.kind == Kind::Prepare && later.text() == frames[at].text();
        let mut afterwards = frames[at..].iter().skip_while(|later| !is_prepare(later));
        afterwards
            .any(|later| later.kind == Kind::Execute && later.statements == frames[at].statements)
    };
    let kept = (0..frames.len()).filter(|&at| frames[at].kind == Kind::Execute && !is_repeated(at));
    kept.map(|at| frames[at].clone()).collect()
}

pub(crate) fn is_fused(sent: &Sent) -> bool {
    sent.text().contains(" IN ?") && sent.text().ends_with("LIMIT ?")
}

/// The `int`s of an `IN` list, sorted.
pub(crate) fn listed(list: &Value) -> Vec<i32> {
    let mut keys: Vec<_> = list.list().iter().map(Value::int).collect();
    keys.sort_unstable();
    keys
}

/// Calls of one value each.
pub(crate) fn each<T>(values: impl IntoIterator<Item = T>) -> Vec<(T,)> {
    values.into_iter().map(|value| (value,)).collect()
}

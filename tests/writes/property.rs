//! Random calls, fired, awaited and dropped, against the same calls awaited in turn on the plain
//! driver. Each side has partitions of its own, and the tap delays requests at random.

use std::time::Duration;

use futures::{StreamExt, stream};
use query_group::{Client, Rows, grouped};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use scylla::response::query_result::QueryResult;
use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;
use scylla::value::{CqlValue, Row};
use testkit::{Cluster, Fault, Seed, cases};

use crate::bed::{Bed, TABLES, recording, reserve_keys};
use crate::dropping::abandon;

const PARTITIONS: i32 = 3;

/// Each text has a letter for each marker: a key, a row, a value, a list or an increment.
const STATEMENTS: [(&str, &str); 32] = [
    ("INSERT INTO t (k, c, a, b) VALUES (?, ?, ?, ?)", "kcvv"),
    ("UPDATE t SET a = ? WHERE k = ? AND c = ?", "vkc"),
    ("DELETE FROM t WHERE k = ? AND c = ?", "kc"),
    ("UPDATE t SET a = ? WHERE k IN (?, ?) AND c = ?", "vkkc"),
    ("INSERT INTO base (k, a) VALUES (?, ?)", "kk"),
    // The ones above go in the user's batches too.
    (
        "UPDATE t USING TTL 9999 SET b = ? WHERE k = ? AND c = ?",
        "vkc",
    ),
    ("UPDATE t SET a = ? WHERE k = ? AND c = 1", "vk"),
    ("UPDATE t SET b = ? WHERE k = ? AND c IN (?, ?)", "vkcc"),
    ("INSERT INTO t (k, c, s) VALUES (?, ?, ?)", "kcv"),
    ("UPDATE t SET s = ? WHERE k = ?", "vk"),
    ("UPDATE t SET l = l + ? WHERE k = ? AND c = ?", "lkc"),
    ("UPDATE t SET l = ? + l WHERE k = ? AND c = ?", "lkc"),
    ("UPDATE t SET l = l - ? WHERE k = ? AND c = ?", "lkc"),
    ("UPDATE t SET l[0] = ? WHERE k = ? AND c = ?", "vkc"),
    ("UPDATE t SET tags = ? WHERE k = ? AND c = ?", "lkc"),
    ("UPDATE t SET tags = tags - ? WHERE k = ? AND c = ?", "lkc"),
    ("DELETE a, s FROM t WHERE k = ? AND c = ?", "kc"),
    ("DELETE FROM t WHERE k = ? AND c >= ?", "kc"),
    ("DELETE FROM t WHERE k = ?", "k"),
    ("UPDATE counts SET n = n + ? WHERE k = ? AND c = ?", "nkc"),
    ("INSERT INTO events (k, at, a) VALUES (?, now(), ?)", "kv"),
    ("DELETE FROM events WHERE k = ?", "k"),
    ("DELETE FROM base WHERE k = ?", "k"),
    // Conditional writes.
    ("UPDATE t SET b = ? WHERE k = ? AND c = ? IF a > ?", "vkcv"),
    ("DELETE FROM t WHERE k = ? AND c = ? IF EXISTS", "kc"),
    // Reads. Those with one key show everything.
    ("SELECT a, b FROM t WHERE k = ? AND c = ?", "kc"),
    ("SELECT c, a FROM t WHERE k IN (?, ?)", "kk"),
    ("SELECT c, a, b, s, l, tags FROM t WHERE k = ?", "k"),
    ("SELECT c, n FROM counts WHERE k = ?", "k"),
    ("SELECT a FROM events WHERE k = ?", "k"),
    ("SELECT count(*) FROM base WHERE k = ?", "k"),
    ("SELECT count(*) FROM by_a WHERE a = ?", "k"),
];
const BATCHABLE: usize = 5;
const FIREABLE: usize = 23;
const WRITES: usize = 25;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Fired,
    Awaited,
    DroppedBeforeFlush,
    DroppedAfterFlush,
}

/// A statement, and a small number for each of its markers.
type Call = (usize, Vec<i32>);

/// One call, or a batch of several.
#[derive(Debug)]
struct Step(Mode, Vec<Call>);

fn steps(rng: &mut StdRng) -> Vec<Step> {
    let call = |rng: &mut StdRng, statement: usize| {
        let numbers = STATEMENTS[statement].1.chars().map(|letter| match letter {
            'k' => rng.random_range(0..PARTITIONS),
            _ => rng.random_range(0..4),
        });
        (statement, numbers.collect())
    };
    let fired = *[0.3, 0.7, 0.95].choose(rng).unwrap();
    let mut step = || {
        let unfired = [
            Mode::Awaited,
            Mode::DroppedBeforeFlush,
            Mode::DroppedAfterFlush,
        ];
        let (mode, statements, count) = match rng.random_range(0..10) {
            _ if rng.random_bool(fired) => (Mode::Fired, 0..FIREABLE, 1),
            0..4 => (Mode::Awaited, FIREABLE..STATEMENTS.len(), 1),
            4 => (*unfired.choose(rng).unwrap(), 0..BATCHABLE, 2),
            _ => (*unfired.choose(rng).unwrap(), 0..WRITES, 1),
        };
        let pick = |_| {
            let statement = rng.random_range(statements.clone());
            call(rng, statement)
        };
        Step(mode, (0..count).map(pick).collect())
    };
    let mut steps: Vec<_> = (0..40).map(|_| step()).collect();
    for statement in (WRITES..STATEMENTS.len()).filter(|&read| STATEMENTS[read].1 == "k") {
        steps.extend((0..PARTITIONS).map(|k| Step(Mode::Awaited, vec![(statement, vec![k])])));
    }
    steps
}

fn values(calls: &[Call], first_key: i32) -> Vec<Vec<CqlValue>> {
    let value = |(letter, &number): (char, &i32)| match letter {
        'k' => CqlValue::Int(first_key + number),
        'l' => CqlValue::List(vec![CqlValue::Int(number)]),
        'n' => CqlValue::Counter(scylla::value::Counter(number.into())),
        _ => CqlValue::Int(number),
    };
    let of_call = |(statement, numbers): &Call| {
        STATEMENTS[*statement]
            .1
            .chars()
            .zip(numbers)
            .map(value)
            .collect()
    };
    calls.iter().map(of_call).collect()
}

fn ours(rows: Rows) -> Vec<Row> {
    rows.rows().unwrap().map(Result::unwrap).collect()
}

fn plain(result: QueryResult) -> Vec<Row> {
    let rows = result.into_rows_result();
    rows.map_or(Vec::new(), |rows| {
        rows.rows().unwrap().map(Result::unwrap).collect()
    })
}

async fn compare(bed: &Bed, prepared: &[PreparedStatement], steps: Vec<Step>, gap: Duration) {
    let batch = |calls: &[Call]| {
        let statements = calls
            .iter()
            .map(|&(statement, _)| prepared[statement].clone().into());
        Batch::new_with_statements(BatchType::Unlogged, statements.collect())
    };
    let (mut expected, first_key) = (Vec::new(), reserve_keys(PARTITIONS));
    for Step(_, calls) in &steps {
        tokio::time::sleep(gap).await;
        let values = values(calls, first_key);
        let result = match calls[..] {
            [(statement, _)] => {
                bed.plain
                    .execute_unpaged(&prepared[statement], &values[0])
                    .await
            }
            _ => bed.plain.batch(&batch(calls), values).await,
        };
        expected.push(result.map(plain).map_err(|error| error.to_string()));
    }

    let (db, failures) = recording(Client::builder(bed.db.session().clone()));
    let (mut refused, first_key) = (0, reserve_keys(PARTITIONS));
    for (index, (Step(mode, calls), expected)) in steps.iter().zip(expected).enumerate() {
        let (statement, values) = (&prepared[calls[0].0], values(calls, first_key));
        let call = async {
            match calls.len() {
                1 => db.query(statement, &values[0]).await,
                _ => db.batch(&batch(calls), &values).await,
            }
        };
        match mode {
            Mode::Fired => {
                db.fire(statement, &values[0]).await.unwrap();
                refused += usize::from(expected.is_err());
            }
            Mode::Awaited => {
                let answer = grouped(call)
                    .await
                    .map(ours)
                    .map_err(|error| error.to_string());
                assert_eq!(answer, expected, "the last of {:?}", &steps[..=index]);
            }
            _ => {
                // A statement's first use waits for its schema, and would be dropped there.
                db.explain(statement).await.unwrap();
                abandon(call, *mode == Mode::DroppedBeforeFlush).await;
            }
        }
    }
    assert_eq!(db.wait_fired().await.is_err(), refused > 0);
    assert_eq!(failures.lock().len(), refused);
}

/// Every request of either side is held up for at least `gap`.
async fn compare_all(bed: Bed, gap: Duration, is_compared: fn(&Step) -> bool) {
    let seed = Seed::from_env();
    let mut rng = seed.rng();
    let mut prepared = Vec::new();
    for (text, _) in STATEMENTS {
        prepared.push(bed.prepare(text).await);
    }
    let mut delays = StdRng::from_rng(&mut rng);
    bed.tap.set_faults(move |_| {
        let delay = if delays.random_bool(0.2) {
            Duration::from_millis(15)
        } else {
            gap
        };
        (!delay.is_zero()).then_some(Fault::DelayRequest(delay))
    });
    stream::iter(0..cases(40))
        .for_each_concurrent(8, |_| {
            let steps = steps(&mut rng).into_iter().filter(is_compared);
            compare(&bed, &prepared, steps.collect(), gap)
        })
        .await;
    let sent = bed.tap.take_requests();
    assert!(
        sent.iter().any(|sent| sent.statements.len() > 2),
        "nothing was batched"
    );
    assert!(sent.iter().all(|sent| sent.timestamp.is_none()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn any_sequence_stores_and_reads_what_the_plain_driver_does() {
    compare_all(Bed::new(&[]).await, Duration::ZERO, |_| true).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "slow: starts three nodes"]
async fn so_it_does_on_three_nodes() {
    // Coordinators count milliseconds, so on either side two calls within one can change places.
    const GAP: Duration = Duration::from_millis(2);
    // A view on another node is written after the reply.
    let reads_no_view = |Step(_, calls): &Step| !STATEMENTS[calls[0].0].0.contains("by_a");
    let settings = Cluster::nodes(3)
        .tokens(16)
        .set("read_request_timeout", "10s")
        .set("write_request_timeout", "10s");
    let cluster = settings.start().await;
    for replication in [1, 3] {
        let keyspace = cluster.keyspace(replication, TABLES).await;
        compare_all(Bed::on(&keyspace, &[]).await, GAP, reads_no_view).await;
    }
}

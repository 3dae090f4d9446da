//! `service/stream`: the row stream, against the driver's.

use std::fmt::Debug;

use futures::{Stream, StreamExt};
use query_group::{Client, QueryGroup};
use testkit::Keyspace;
use testkit::bench::{Bench, Contest, LONE, Side, leak};

use crate::data::body_of;
use crate::social::PlainStatement;

const PARTITIONS: i32 = 1_000;
const ROWS_EACH: i32 = 1_000;
const TABLE: &str = "CREATE TABLE log (day int, at int, line text, PRIMARY KEY (day, at))";

type Row = (i32, String);

async fn fill(db: Client) {
    for day in 0..PARTITIONS {
        let insert = "INSERT INTO log (day, at, line) VALUES (?, ?, ?)";
        let rows = (0..ROWS_EACH).map(|at| db.query(insert, (day, at, body_of(at))));
        QueryGroup::from_iter(rows).try_run().await.unwrap();
    }
}

pub(crate) async fn run(bench: &Bench) {
    let all = (PARTITIONS * ROWS_EACH) as u64;
    for (name, target, rows, select) in [
        (
            "service/stream",
            Some(0.95),
            all,
            "SELECT at, line FROM log LIMIT ?",
        ),
        (
            "service/stream-short",
            None,
            10,
            "SELECT at, line FROM log WHERE day = 0 LIMIT ?",
        ),
    ] {
        let Some(row) = bench.row(name, target) else {
            continue;
        };
        let load = async |session| fill(Client::new(session)).await;
        let session = Keyspace::kept("log", 1, &[TABLE], load)
            .await
            .session()
            .await;
        let PlainStatement { session, prepared } =
            leak(PlainStatement::new(&session, select).await);
        let db = leak(Client::new(session.clone()));
        let lines = leak(Vec::from_iter((0..ROWS_EACH).map(body_of)));

        let ours = move |limit: u64| async move {
            let stream = db.query_stream(prepared, (limit as i32,)).await;
            check(stream.unwrap(), lines, limit).await
        };
        let plain = move |limit: u64| async move {
            let pager = session
                .execute_iter(prepared.clone(), (limit as i32,))
                .await;
            check(pager.unwrap().rows_stream().unwrap(), lines, limit).await
        };
        let (ours, plain) = (side("ours", rows, ours), side("rows_stream", rows, plain));
        row.run(Contest::new(ours, [plain]).label("counted in rows"))
            .await;
    }
}

/// One stream a round if it is long, and one after another if it is short.
fn side<F: Future<Output = u64> + Send + 'static>(
    name: &'static str,
    rows: u64,
    read: impl Fn(u64) -> F + Copy + Send + Sync + 'static,
) -> Side {
    if rows > ROWS_EACH as u64 {
        Side::job(name, move |round| read(round.size(rows)))
    } else {
        Side::requests(
            name,
            LONE,
            move |_| async move { read(rows).await as usize },
        )
    }
}

async fn check<E: Debug>(
    mut rows: impl Stream<Item = Result<Row, E>> + Unpin,
    lines: &[String],
    limit: u64,
) -> u64 {
    let mut count = 0;
    while let Some(row) = rows.next().await {
        let (at, line) = row.unwrap();
        assert_eq!(at as usize, count % lines.len());
        assert_eq!(line, lines[at as usize]);
        count += 1;
    }
    assert_eq!(count as u64, limit);
    limit
}

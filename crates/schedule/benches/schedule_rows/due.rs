//! Finding the 100,000 tasks of one minute.

use std::future::ready;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use futures::stream::{self, StreamExt, TryStreamExt};
use query_group::{Client, QueryGroup};
use query_group_schedule::Schedule;
use scylla::client::session::Session;
use testkit::Keyspace;
use testkit::bench::{Bench, Contest, Side, leak};

use crate::{MINUTE, add_in_groups, prepare, task, timestamp};

const DUE: u64 = 100_000;
const SEGMENTS: u64 = 200;
const SEGMENTS_AT_ONCE: usize = 8;

/// In 2096, so that the loaded tasks stay pending.
fn the_minute() -> SystemTime {
    UNIX_EPOCH + 66_666_667 * MINUTE
}

struct Loaded {
    session: Arc<Session>,
    schedule: Schedule,
    keyspace: Keyspace,
}

/// The other tasks fill the twelve hours before the minute and the twelve after it.
async fn load(total: u64) -> &'static Loaded {
    let half_day = 720 * MINUTE;
    let nth = move |n| match n {
        _ if n * DUE % total < DUE => task(n, the_minute(), MINUTE),
        _ if n % 2 == 0 => task(n, the_minute() - half_day, half_day),
        _ => task(n, the_minute() + MINUTE, half_day),
    };
    let fill = async |session: Arc<Session>| {
        let keyspace = session.get_keyspace().unwrap();
        let schedule = Schedule::create(&Client::new(session), &keyspace).await;
        add_in_groups(&schedule.unwrap(), 0..total, nth).await;
    };
    let keyspace = Keyspace::kept(&format!("schedule_{total}"), 1, &[], fill).await;
    let session = keyspace.session().await;
    let schedule = Schedule::open(&Client::new(session.clone()), keyspace.name()).await;
    leak(Loaded {
        session,
        schedule: schedule.unwrap(),
        keyspace,
    })
}

fn indexed(name: &'static str, loaded: &'static Loaded) -> Side {
    Side::job(name, move |_| async move {
        let entries = loaded.schedule.due(the_minute()..the_minute() + MINUTE);
        let found = entries.map(Result::unwrap).count().await as u64;
        // An `add` that had to be repeated has left a second entry.
        let expected = DUE..DUE + DUE / 100;
        assert!(expected.contains(&found), "in {}", loaded.keyspace.name());
        DUE
    })
}

/// The index, and then each task's own row.
fn with_tasks(Loaded { schedule, .. }: &'static Loaded) -> Side {
    Side::job("ours", move |round| async move {
        let entries = schedule.due(the_minute()..the_minute() + MINUTE);
        let entries = entries.map(Result::unwrap).take(round.size(DUE) as usize);
        let read = |entries: Vec<_>| async move {
            let reads = entries.iter().map(|entry| schedule.task_of(entry));
            let tasks = reads.collect::<QueryGroup<_>>().try_run().await.unwrap();
            tasks.into_iter().flatten().count() as u64
        };
        let counts = entries.chunks(256).map(read).buffer_unordered(16);
        counts.fold(0, |sum, count| ready(sum + count)).await
    })
}

async fn scan(Loaded { session, .. }: &'static Loaded) -> Side {
    // A task sorts by its first field, which is its due time.
    let scan = "SELECT id FROM schedule_tasks \
                WHERE token(schedule, id) > ? AND token(schedule, id) <= ? \
                AND task >= {due: ?} AND task < {due: ?} ALLOW FILTERING";
    let scan = leak(prepare(session, scan).await);
    let edge = |n: u64| (i64::MIN as i128 + u64::MAX as i128 * n as i128 / SEGMENTS as i128) as i64;
    let segment = move |n| async move {
        let (from, to) = (timestamp(the_minute()), timestamp(the_minute() + MINUTE));
        let pager = session.execute_iter(scan.clone(), (edge(n), edge(n + 1), from, to));
        let ids = pager.await.unwrap().rows_stream::<(String,)>().unwrap();
        ids.try_collect::<Vec<_>>().await.unwrap().len() as u64
    };
    Side::job("scan", move |round| async move {
        let segments = round.size(SEGMENTS);
        let counts = stream::iter(0..segments).map(segment);
        let counts = counts.buffer_unordered(SEGMENTS_AT_ONCE);
        let found = counts.fold(0, |sum, count| ready(sum + count)).await;
        assert!(found == DUE || segments < SEGMENTS);
        found
    })
}

pub(crate) async fn rows(bench: &Bench) {
    if let Some(row) = bench.row("schedule/due", 30.0) {
        let large = load(3_500_000).await;
        let contest = Contest::new(indexed("ours", large), [scan(large).await]);
        row.run(contest.rounds(5)).await;
    }
    if let Some(row) = bench.row("schedule/flat", 0.9) {
        let large = indexed("among 3,500,000", load(3_500_000).await);
        let small = indexed("among 350,000", load(350_000).await);
        row.run(Contest::new(large, [small]).rounds(21)).await;
    }
    if let Some(row) = bench.row("schedule/payloads", None) {
        let large = load(3_500_000).await;
        let contest = Contest::new(with_tasks(large), [indexed("index alone", large)]);
        row.run(contest.rounds(5)).await;
    }
}

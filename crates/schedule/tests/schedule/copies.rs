//! The copies of tasks in the index: they save reads, and never outlive their task.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use futures::future::join_all;
use query_group_schedule::{Schedule, Task, When};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use scylla::value::CqlTimestamp;
use testkit::{Fault, Seed, cases, db_errors};
use tokio::time::sleep;
use uuid::Uuid;

use crate::support::*;

/// Too large to be copied.
const LARGE: usize = 1025;

#[tokio::test]
async fn only_a_large_task_is_read_from_its_row() {
    let site = Site::new().await;
    let small = (0..20).map(|n| Task::new(n.to_string(), "a", vec![n; LARGE - 1], now()));
    let large = Task::new("large", "a", vec![20; LARGE], now());
    let tasks = Vec::from_iter(small.chain([large]));
    add_all(&site.schedule, tasks.clone()).await;

    let (tap, schedule) = site.tapped().await;
    let (running, log) = Running::logged(schedule.runner());
    until(async || log.len() == tasks.len()).await;
    running.stop().await;
    for task in tasks {
        assert_eq!(log.of(&task.id)[0].delivery.payload, task.payload);
    }
    let sent = tap.take_requests();
    let reads = sent.iter().filter(|s| s.text().contains("schedule_tasks"));
    assert_eq!(
        Vec::from_iter(reads.map(|read| read.values()[1].text())),
        ["large"]
    );
}

#[tokio::test]
async fn an_add_that_is_overtaken_at_any_step_is_not_delivered() {
    let site = Site::new().await;
    let steps = [
        ("SELECT task.version", "schedule_tasks"),
        ("UPDATE", "schedule_tasks"),
        ("UPDATE", "schedule_index"),
    ];
    let race = async |id: String, (verb, table), is_cancelled| {
        let (tap, schedule) = site.tapped().await;
        let held = hold(&tap, verb, table, SECOND);
        let meanwhile = async {
            held.notified().await;
            match is_cancelled {
                true => site.schedule.cancel(&id).await.unwrap(),
                false => site.add(&id, "second", now()).await,
            }
        };
        tokio::join!(schedule.add(task(&id, "first", now())), meanwhile)
            .0
            .unwrap();
    };
    let replaced = (0..)
        .zip(steps)
        .map(|(n, step)| race(format!("r{n}"), step, false));
    let cancelled = (0..)
        .zip(steps)
        .map(|(n, step)| race(format!("c{n}"), step, true));
    join_all(replaced.chain(cancelled)).await;
    let expected = ["r0", "r1", "r2"].map(|id| (id.to_owned(), "second".to_owned()));
    assert_eq!(site.delivered().await, expected);
}

#[tokio::test]
async fn a_call_that_fails_before_it_withdraws_a_copy_can_be_repeated() {
    let site = Site::new().await;
    let (tap, schedule) = site.tapped().await;
    add_all(&schedule, ["a", "b"].map(|id| task(id, "old", now()))).await;
    let calls = async || {
        let replaced = schedule.add(task("a", "new", now())).await;
        (replaced.is_ok(), schedule.cancel("b").await.is_ok())
    };
    let refusal = Fault::Refuse(db_errors::invalid());
    tap.set_faults(move |sent| sent.text().contains("SET copy").then(|| refusal.clone()));
    assert_eq!(calls().await, (false, false));
    assert_eq!(site.status("b").await, None);
    tap.clear_faults();
    assert_eq!(calls().await, (true, true));
    assert_eq!(site.delivered().await, [("a".into(), "new".into())]);
    // All that is left of the cancelled one is a mark that expires.
    let left = "SELECT ttl(task), copies FROM schedule_tasks WHERE schedule = ? AND id = 'b'";
    let left = site.db.query(left, (&site.name,)).await.unwrap();
    let (ttl, copies): (i32, Vec<(CqlTimestamp, Uuid)>) = left.single_row().unwrap();
    assert!(
        (1..=600).contains(&ttl) && copies.is_empty(),
        "{ttl} {copies:?}"
    );
}

#[tokio::test]
async fn a_runner_withdraws_the_copy_that_a_failed_call_left() {
    let site = Site::new().await;
    let (tap, schedule) = site.tapped().await;
    let later = When::after(10 * SECOND);
    add_all(
        &schedule,
        ["a", "b", "c"].map(|id| task(id, "old", later.clone())),
    )
    .await;
    let refusal = Fault::Refuse(db_errors::invalid());
    tap.set_faults(move |sent| sent.text().contains("SET copy").then(|| refusal.clone()));
    let edit = |changed: &mut Task| *changed = task("b", "new", now());
    assert!(schedule.change("b", edit).await.is_err());
    assert!(schedule.add(task("a", "new", now())).await.is_err());
    assert!(
        schedule
            .add(task("c", "new", every_second()))
            .await
            .is_err()
    );

    let (running, log) = Running::logged(site.schedule.runner().retention(Duration::ZERO));
    site.until_done(SystemTime::now() + 10 * SECOND).await;
    running.stop().await;
    assert_eq!((log.of("a").len(), log.of("b").len()), (1, 1));
    assert!(log.all().iter().all(|seen| seen.destination == "new"));
}

#[tokio::test]
async fn a_series_and_a_single_task_replace_each_other() {
    let site = Site::new().await;
    site.add("a", "single", now()).await;
    site.add("a", "series", When::cron("0 0 29 2 *", "UTC"))
        .await;
    site.add("b", "series", every_second()).await;
    site.add("b", "single", now()).await;
    assert_eq!(site.delivered().await, [("b".into(), "single".into())]);
}

#[tokio::test]
async fn a_task_that_is_replaced_again_and_again_lists_one_copy() {
    let site = Site::new().await;
    let (tap, schedule) = site.tapped().await;
    for replaced in 0..20 {
        schedule
            .add(task("a", "b", When::after(HOUR)))
            .await
            .unwrap();
        let sent = tap.take_requests();
        let writes = sent.iter().filter(|s| !s.text().starts_with("SELECT"));
        assert_eq!(writes.count(), if replaced == 0 { 3 } else { 5 });
    }
    let read = "SELECT copies FROM schedule_tasks WHERE schedule = ? AND id = 'a'";
    let rows = site.db.query(read, (&site.name,)).await.unwrap();
    let (listed,): (Vec<(CqlTimestamp, Uuid)>,) = rows.single_row().unwrap();
    assert_eq!(listed.len(), 1);
}

async fn any_call(schedule: &Schedule, id: &str, destination: String, mut rng: StdRng) {
    sleep(Duration::from_millis(rng.random_range(0..60))).await;
    let payload = vec![0; if rng.random_bool(0.2) { LARGE } else { 1 }];
    match rng.random_range(0..5) {
        0 => schedule.cancel(id).await,
        1 | 2 => {
            schedule
                .add(Task::new(id, destination, payload, now()))
                .await
        }
        _ => {
            let edit =
                |task: &mut Task| (task.destination, task.payload) = (destination, payload.into());
            schedule.change(id, edit).await.map(drop)
        }
    }
    .unwrap();
}

#[tokio::test]
async fn after_any_concurrent_calls_exactly_what_is_stored_is_delivered() {
    let site = Site::new().await;
    let seed = Seed::from_env();
    let mut rng = seed.rng();
    let ids = Vec::from_iter((0..cases(150)).map(|n| n.to_string()));
    let present = ids.iter().step_by(2).map(|id| task(id, "old", now()));
    add_all(&site.schedule, present).await;

    // Each client has its own delays, so that calls on one id do not share a request.
    let mut clients = Vec::new();
    for _ in 0..4 {
        let ((tap, schedule), mut delays) = (site.tapped().await, StdRng::from_rng(&mut rng));
        tap.set_faults(move |_| {
            let delay = Duration::from_millis(delays.random_range(0..60));
            delays
                .random_bool(0.5)
                .then_some(Fault::DelayRequest(delay))
        });
        clients.push((tap, schedule));
    }
    for ids in ids.chunks(25) {
        let mut calls = Vec::new();
        for id in ids {
            for (n, (_, schedule)) in clients.iter().enumerate() {
                calls.push(any_call(
                    schedule,
                    id,
                    n.to_string(),
                    StdRng::from_rng(&mut rng),
                ));
            }
        }
        join_all(calls).await;
    }

    let mut stored = BTreeMap::new();
    for id in &ids {
        let task = site.schedule.get(id).await.unwrap();
        stored.extend(task.map(|stored| (stored.task.id, stored.task.destination)));
    }
    assert!((ids.len() / 4..ids.len()).contains(&stored.len()));
    assert_eq!(site.delivered().await, Vec::from_iter(stored));
}

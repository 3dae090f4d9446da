//! Adding, reading, changing and cancelling, with no runner.

use std::time::{Duration, UNIX_EPOCH};

use futures::TryStreamExt;
use futures::future::try_join_all;
use query_group::grouped;
use query_group_schedule::{Error, MAX_NAME, MAX_PAYLOAD, Status, Task, When};
use testkit::Tap;

use crate::support::*;

/// The year 2096.
fn far(seconds: u64) -> std::time::SystemTime {
    UNIX_EPOCH + Duration::from_secs(4_000_000_000 + seconds)
}

fn writes(tap: &Tap) -> usize {
    let statements = tap.take_requests().into_iter().flat_map(|s| s.statements);
    statements.filter(|s| !s.text.starts_with("SELECT")).count()
}

#[tokio::test]
async fn a_task_is_added_replaced_changed_and_cancelled() {
    let (site, elsewhere) = (Site::new().await, Site::new().await);
    let (schedule, id) = (&site.schedule, "it's \"a\"; -- ✓");
    let get = async || schedule.get(id).await.unwrap().map(|s| (s.task, s.status));
    assert_eq!(get().await, None);

    for (payload, due) in [("first", far(0)), ("", far(9))] {
        let task = Task::new(id, "mail", payload, When::at(due));
        schedule.add(task.clone()).await.unwrap();
        assert_eq!(get().await, Some((task, Status::Pending { due })));
    }
    assert_eq!(elsewhere.status(id).await, None);

    let rule = When::cron("0 9 * * mon", "Europe/Berlin");
    let changed = schedule.change(id, |task| task.when = rule.clone());
    assert!(changed.await.unwrap());
    assert_eq!(get().await.unwrap().0, Task::new(id, "mail", "", rule));

    schedule.cancel(id).await.unwrap();
    assert!(!schedule.change(id, |_| {}).await.unwrap());
    assert_eq!(get().await, None);
    schedule.cancel(id).await.unwrap();
}

#[tokio::test]
async fn bad_tasks_are_refused_and_nothing_is_written() {
    let site = Site::new().await;
    let (tap, schedule) = site.tapped().await;
    let good = Task::new("a", "b", vec![7; MAX_PAYLOAD], When::at(far(0)));
    schedule.add(good.clone()).await.unwrap();
    tap.take();

    let when = |when| task("a", "b", when);
    let long = "x".repeat(MAX_NAME + 1);
    let huge = vec![0; MAX_PAYLOAD + 1];
    for (bad, says) in [
        (Task::new("a", "b", huge, now()), "65537 bytes is over"),
        (task("", "b", now()), "id must be 1 to 256 bytes"),
        (task(&long, "b", now()), "id must be 1 to 256 bytes"),
        (task("a", "", now()), "destination must be"),
        (when(When::at(UNIX_EPOCH - SECOND)), "1970 to 9999"),
        (when(When::after(Duration::MAX)), "1970 to 9999"),
        (when(When::cron("", "UTC")), "bad repeating rule"),
        (when(When::cron("61 * * * *", "UTC")), "\"61 * * * *\""),
        (when(When::cron("*/0 * * * *", "UTC")), "bad repeating rule"),
        (when(When::cron("0 0 0 1 1 * 2099", "UTC")), "5 or 6 fields"),
        (when(When::cron("0 0 30 2 *", "UTC")), "never occurs"),
        (when(When::cron("@daily", "Mars/Base")), "not an IANA time"),
        (when(When::cron(long.repeat(9), "UTC")), "longer than"),
    ] {
        let error = schedule.add(bad).await.unwrap_err().to_string();
        assert!(error.contains(says), "{error}");
    }
    let renamed = schedule.change("a", |task| task.id.push('!')).await;
    assert!(matches!(renamed, Err(Error::Invalid { .. })));
    assert_eq!(writes(&tap), 0);
    assert_eq!(schedule.get("a").await.unwrap().unwrap().task, good);
}

#[tokio::test]
async fn a_repeating_task_costs_as_few_writes_as_any() {
    let site = Site::new().await;
    let (tap, schedule) = site.tapped().await;
    schedule.add(task("a", "b", every_second())).await.unwrap();
    assert_eq!(writes(&tap), 2);
    let slower = |task: &mut Task| task.when = When::cron("*/2 * * * * *", "UTC");
    schedule.change("a", slower).await.unwrap();
    assert_eq!(writes(&tap), 2);
    schedule.cancel("a").await.unwrap();
    assert_eq!(writes(&tap), 2);
}

#[tokio::test]
async fn calls_fuse_in_a_group() {
    let site = Site::new().await;
    let (tap, schedule) = site.tapped().await;
    let ids: Vec<_> = (0..100).map(|n| n.to_string()).collect();
    let each = || ids.iter().map(String::as_str);
    let add = |id| schedule.add(task(id, "b", When::at(far(0))));
    let change = |id| schedule.change(id, |task| task.payload.clear());
    let requests = || tap.take_requests().len();

    grouped(try_join_all(each().map(add))).await.unwrap();
    assert!(requests() <= 30, "in place of 500");
    let found = grouped(try_join_all(each().map(|id| schedule.get(id)))).await;
    let payloads = found.unwrap().into_iter().map(|s| s.unwrap().task.payload);
    assert_eq!(payloads.collect::<Vec<_>>(), ids);
    assert!(requests() <= 10, "in place of 100");
    grouped(try_join_all(each().map(change))).await.unwrap();
    assert!(requests() <= 60, "in place of 900");
    let cancels = each().map(|id| schedule.cancel(id));
    grouped(try_join_all(cancels)).await.unwrap();
    assert!(requests() <= 40, "in place of 400");
}

#[tokio::test]
async fn calls_on_one_id_in_one_group_take_effect_in_their_order() {
    let site = Site::new().await;
    let add = |id| site.schedule.add(task(id, "b", When::at(far(0))));
    let cancel = |id| site.schedule.cancel(id);
    let calls =
        async { futures::try_join!(add("gone"), cancel("gone"), cancel("kept"), add("kept")) };
    grouped(calls).await.unwrap();
    assert_eq!(site.status("gone").await, None);
    assert!(site.status("kept").await.is_some());
}

#[tokio::test]
async fn finding_what_is_due_reads_only_its_buckets() {
    let site = Site::new().await;
    let at_second = |n: u64| task(&format!("{n:03}"), "b", When::at(far(n)));
    add_all(&site.schedule, (0..300).map(at_second)).await;
    site.schedule.cancel("101").await.unwrap();
    let (tap, schedule) = site.tapped().await;

    let due = schedule.due(far(100)..far(103)).try_collect::<Vec<_>>();
    let mut due = due.await.unwrap();
    due.sort_by_key(|entry| entry.at);
    let sent = tap.take_requests();
    assert!(sent.iter().all(|s| s.text().contains("schedule_index")));
    assert!(sent.len() <= 2 * 3 * 2, "{} requests", sent.len());

    let tasks = try_join_all(due.iter().map(|entry| schedule.task_of(entry)));
    let expected = [Some(at_second(100)), None, Some(at_second(102))];
    assert_eq!(tasks.await.unwrap(), expected);
}

#[tokio::test]
async fn every_call_can_be_spawned() {
    let schedule = Site::new().await.schedule;
    let calls = async move {
        schedule.add(task("a", "b", When::at(far(0)))).await?;
        schedule.change("a", |task| task.payload.clear()).await?;
        let entry = schedule.due(far(0)..far(1)).try_next().await?.unwrap();
        schedule.task_of(&entry).await?;
        if let Some(parked) = schedule.parked().try_next().await? {
            schedule.requeue(&parked).await?;
        }
        schedule.cancel("a").await?;
        schedule.get("a").await
    };
    assert_eq!(tokio::spawn(calls).await.unwrap().unwrap(), None);
}

#[tokio::test]
async fn calls_in_turn_are_ordered_by_no_servers_clock() {
    let site = Site::new().await;
    let (tap, schedule) = site.tapped().await;
    tap.take();
    schedule.cancel("x").await.unwrap();
    schedule
        .add(task("x", "a", When::at(far(0))))
        .await
        .unwrap();
    for _ in 0..2 {
        assert!(schedule.change("x", |_| {}).await.unwrap());
    }
    let sent = tap.take_requests();
    let timestamps: Vec<_> = (sent.iter())
        .filter(|sent| sent.text().contains("SET task") || sent.text().starts_with("DELETE task"))
        .map(|sent| sent.values()[0].bigint())
        .collect();
    let [cancelled, added, first, second] = timestamps[..] else {
        panic!("{timestamps:?}")
    };
    assert!(cancelled < added && added % 2 == 0);
    assert_eq!([first, second], [added + 1, added + 3]);
}

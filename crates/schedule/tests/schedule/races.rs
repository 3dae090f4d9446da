//! Calls that cross a runner's work, with the tap holding one side back.

use std::time::{Duration, SystemTime};

use query_group_schedule::{Status, Task, When};
use testkit::Fault;
use tokio::time::sleep;

use crate::support::*;

/// Long enough for a runner to finish a bucket of one second, and to remove it.
const HELD: Duration = Duration::from_secs(6);

#[tokio::test]
async fn an_add_that_lands_after_its_bucket_is_finished_is_delivered_once() {
    let site = Site::new().await;
    let (running, log) = Running::logged(site.schedule.runner());
    until(async || running.stats().shards == 2).await;
    let late = async |id, verb, table| {
        let (tap, schedule) = site.tapped().await;
        let due = SystemTime::now() + SECOND;
        hold(&tap, verb, table, HELD);
        schedule.add(task(id, "a", When::at(due))).await.unwrap();
        let sent = tap.take_requests();
        let hints = sent.iter().filter(|s| s.text().starts_with("INSERT"));
        assert!(hints.count() >= 2, "{id} saw that it was late");
        site.until_delivered(id).await;
    };
    tokio::join!(
        late("hint", "INSERT", "schedule_index"),
        late("row", "UPDATE", "schedule_tasks"),
        // This one was in time, but cannot know it.
        late("check", "SELECT", "schedule_shards"),
    );
    site.until_done(SystemTime::now() + SECOND).await;
    running.stop().await;
    assert_eq!(log.ids(), ["check", "hint", "row"]);
}

#[tokio::test]
async fn a_late_add_starts_its_series_and_leaves_nothing_in_a_removed_bucket() {
    let site = Site::new().await;
    let (running, log) = Running::logged(site.schedule.runner().retention(Duration::ZERO));
    until(async || running.stats().shards == 2).await;
    let (tap, schedule) = site.tapped().await;
    hold(&tap, "INSERT", "schedule_index", HELD);
    schedule.add(task("a", "b", every_second())).await.unwrap();
    until(async || log.len() > 0).await;
    schedule.cancel("a").await.unwrap();
    until(async || site.rows_in("schedule_index").await == 0).await;
    running.stop().await;
}

#[tokio::test]
async fn an_add_that_fails_half_way_leaves_the_old_task_standing() {
    let site = Site::new().await;
    let (tap, schedule) = site.tapped().await;
    site.add("a", "old", now()).await;
    for table in ["schedule_index", "schedule_tasks"] {
        let refusal = Fault::Refuse(testkit::db_errors::invalid());
        tap.set_faults(move |sent| sent.text().contains(table).then(|| refusal.clone()));
        assert!(schedule.add(task("a", "new", now())).await.is_err());
    }
    let (running, log) = Running::logged(site.schedule.runner());
    until(async || running.stats().skipped == 1 && log.len() == 1).await;
    running.stop().await;
    assert_eq!(log.all()[0].destination, "old");
}

#[tokio::test]
async fn a_cancel_during_dispatch_is_not_undone_by_the_next_occurrence() {
    let site = Site::new().await;
    site.add("tick", "a", every_second()).await;
    let (tap, schedule) = site.tapped().await;
    let held = hold(&tap, "INSERT", "schedule_index", SECOND / 2);
    let (running, log) = Running::logged(schedule.runner());

    held.notified().await;
    site.schedule.cancel("tick").await.unwrap();
    let cancelled = SystemTime::now();
    until(async || running.stats().skipped > 0).await;
    site.until_done(SystemTime::now() + SECOND).await;
    running.stop().await;

    assert!(log.all().iter().all(|seen| seen.delivery.due < cancelled));
    assert_eq!(site.status("tick").await, None);
    for sent in tap.take_requests() {
        let touches_tasks = sent.text().contains("schedule_tasks");
        assert!(!touches_tasks || sent.text().starts_with("SELECT"));
    }
}

#[tokio::test]
async fn a_change_undoes_no_cancel_or_add_made_meanwhile() {
    let site = Site::new().await;
    let (tap, schedule) = site.tapped().await;
    let when = When::after(HOUR);
    for replaced in [false, true] {
        site.add("a", "first", when.clone()).await;
        let held = hold(&tap, "UPDATE", "schedule_tasks", SECOND / 2);
        let change = schedule.change("a", |task: &mut Task| task.destination = "changed".into());
        let meanwhile = async {
            held.notified().await;
            match replaced {
                true => site.add("a", "added", when.clone()).await,
                false => site.schedule.cancel("a").await.unwrap(),
            }
        };
        assert!(tokio::join!(change, meanwhile).0.unwrap());
        let stored = site.schedule.get("a").await.unwrap();
        let destination = stored.map(|stored| stored.task.destination);
        assert_eq!(destination.as_deref(), replaced.then_some("added"));
    }
}

#[tokio::test]
async fn a_task_that_no_runner_saw_is_not_shown_as_delivered() {
    let site = Site::with(|new| new.shards(1).bucket(SECOND)).await;
    let (running, log) = Running::logged(site.schedule.runner());
    let (tap, schedule) = site.tapped().await;
    let due = When::after(SECOND);
    site.add("neighbour", "a", due.clone()).await;
    // The row lands late, and its `add` is dropped before it can notice.
    let held = hold(&tap, "UPDATE", "schedule_tasks", HELD);
    tokio::select! {
        _ = schedule.add(task("dropped", "a", due)) => unreachable!(),
        () = held.notified() => sleep(HELD).await,
    }
    site.until_delivered("neighbour").await;
    until(async || site.status("dropped").await.is_some()).await;
    running.stop().await;
    let shown = site.status("dropped").await == Some(Status::Delivered);
    assert_eq!(shown, !log.of("dropped").is_empty());
}

//! What is removed after the retention, and what is not.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use query_group_schedule::{Status, When};
use uuid::Uuid;

use crate::support::*;

async fn version_of(site: &Site, id: &str) -> Uuid {
    let read = "SELECT task.version FROM schedule_tasks WHERE schedule = ? AND id = ?";
    let rows = site.db.query(read, (&site.name, id)).await.unwrap();
    rows.first_row::<(Uuid,)>().unwrap().0
}

async fn has_detour(site: &Site, version: Uuid) -> bool {
    let read = "SELECT step FROM schedule_detours WHERE version = ? ALLOW FILTERING";
    site.db.query(read, (version,)).await.unwrap().rows_num() > 0
}

#[tokio::test]
async fn delivered_tasks_are_kept_for_the_retention_and_then_leave_no_row() {
    let site = Site::new().await;
    let (log, fail_next) = (Log::default(), AtomicBool::new(true));
    let handler = log.handler(move |to| to == "flaky" && fail_next.swap(false, SeqCst));
    let retention = 2 * SECOND;
    let runner = site.schedule.runner().retention(retention);
    let running = Running::start(runner.backoff(Duration::ZERO, SECOND), handler);
    for (id, destination) in [("plain", "a"), ("again", "a"), ("retried", "flaky")] {
        site.add(id, destination, now()).await;
    }
    let retried = version_of(&site, "retried").await;
    site.until_delivered("again").await;
    site.add("again", "a", When::after(HOUR)).await;

    for id in ["plain", "retried"] {
        until(async || site.status(id).await.is_none()).await;
        assert!(SystemTime::now() >= log.of(id).last().unwrap().at + retention);
    }
    until(async || site.rows_in("schedule_index").await == 1).await;
    running.stop().await;
    assert_eq!(site.rows_in("schedule_receipts").await, 0);
    assert!(!has_detour(&site, retried).await);
    let again = site.status("again").await;
    assert!(matches!(again, Some(Status::Pending { .. })), "{again:?}");
}

#[tokio::test]
async fn a_parked_task_outlives_the_retention_until_it_is_cancelled() {
    let site = Site::new().await;
    let runner = site.schedule.runner().retention(Duration::ZERO).attempts(1);
    let running = Running::start(runner, Log::default().handler(|_| true));
    site.add("kept", "a", now()).await;
    site.add("cancelled", "a", now()).await;
    let cancelled = version_of(&site, "cancelled").await;
    until(async || site.parked().await.len() == 2).await;
    site.schedule.cancel("cancelled").await.unwrap();

    // Once both entries have been reviewed, only a copy of one is left.
    until(async || {
        let parked = site.parked().await;
        assert_eq!((parked.len(), &*parked[0].task.id), (1, "kept"));
        site.rows_in("schedule_parked").await == 1
    })
    .await;
    site.until_done(SystemTime::now() + SECOND).await;
    running.stop().await;
    assert!(!has_detour(&site, cancelled).await);
    assert_eq!(site.rows_in("schedule_index").await, 0);
    let [parked] = &site.parked().await[..] else {
        panic!("one task is parked");
    };
    assert!(site.schedule.requeue(parked).await.unwrap());
}

#[tokio::test]
async fn no_index_row_is_a_tombstone_or_deleted_by_itself() {
    let site = Site::new().await;
    let (tap, schedule) = site.tapped().await;
    let runner = schedule.runner().retention(Duration::ZERO).attempts(2);
    let handler = Log::default().handler(|destination| destination == "bad");
    let running = Running::start(runner.backoff(Duration::ZERO, SECOND), handler);
    let tasks = ["good", "bad", "gone"].map(|id| task(id, id, now()));
    add_all(&schedule, tasks).await;
    schedule.cancel("gone").await.unwrap();
    until(async || running.stats().parked == 1 && running.stats().removed >= 1).await;
    until(async || site.rows_in("schedule_index").await == 0).await;
    running.stop().await;

    let mut deletes = 0;
    for sent in tap.take_requests().into_iter().flat_map(|s| s.statements) {
        assert!(!sent.values.contains(&testkit::Value::Null), "{sent:?}");
        if sent.text.starts_with("DELETE") && sent.text.contains("bucket") {
            assert!(sent.text.ends_with("bucket = ?"), "{sent:?}");
            deletes += 1;
        }
    }
    assert!(deletes > 0);
}

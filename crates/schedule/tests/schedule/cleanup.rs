//! What is removed after the retention, and what is not.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use futures::TryStreamExt;
use query_group_schedule::{Status, When};
use scylla::value::CqlTimestamp;
use testkit::{Fault, db_errors};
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

    for (id, destination) in [("plain", "a"), ("again", "a"), ("retried", "flaky")] {
        site.add(id, destination, now()).await;
    }
    let retried = version_of(&site, "retried").await;
    let running = Running::start(runner.backoff(Duration::ZERO, SECOND), handler);
    until(async || !log.of("again").is_empty()).await;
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
async fn parked_entries_of_many_buckets_do_not_pile_up_in_one_partition() {
    const TASKS: usize = 2_000;
    /// A full part, and the rest of the page that filled it.
    const MOST: i64 = 1024 + 255;
    let site = Site::with(|new| new.shards(1).bucket(HOUR)).await;
    let site = site.aged(12 * HOUR).await;
    add_all(
        &site.schedule,
        (0..TASKS).map(|n| task(&n.to_string(), "a", now())),
    )
    .await;
    let runner = site.schedule.runner().attempts(1);
    let running = Running::start(runner, Log::default().handler(|_| true));
    until(async || running.stats().parked == TASKS as u64).await;
    running.stop().await;

    // As if they had been parked hours ago, in a bucket of two parts and a bucket of one.
    let read = "SELECT bucket, version, due, step, id FROM schedule_parked WHERE schedule = ? ALLOW FILTERING";
    let write = "INSERT INTO schedule_parked (schedule, shard, bucket, version, due, step, id) \
                 VALUES (?, 0, ?, ?, ?, ?, ?)";
    let delete = "DELETE FROM schedule_parked WHERE schedule = ? AND shard = 0 AND bucket = ?";
    let rows = site.db.query(read, (&site.name,)).await.unwrap();
    type Entry<'a> = (CqlTimestamp, Uuid, CqlTimestamp, i32, &'a str);
    let entries = Vec::from_iter(rows.rows::<Entry>().unwrap().map(Result::unwrap));
    let (hour, parked_in) = (HOUR.as_millis() as i64, entries[0].0.0);
    let buckets = BTreeSet::from_iter(entries.iter().map(|entry| entry.0.0));
    for (n, (_, version, due, step, id)) in (0..).zip(entries) {
        let old = CqlTimestamp(match n {
            0..1500 => parked_in - 8 * hour + n / 1024,
            _ => parked_in - 9 * hour,
        });
        site.db
            .fire(write, (&site.name, old, version, due, step, id))
            .await
            .unwrap();
    }
    for bucket in buckets {
        site.db
            .fire(delete, (&site.name, CqlTimestamp(bucket)))
            .await
            .unwrap();
    }
    site.db.wait_fired().await.unwrap();
    assert_eq!(site.parked().await.len(), TASKS);

    // The first runner carries a part, and stops before it can remove it.
    let (tap, schedule) = site.tapped().await;
    let refusal = Fault::Refuse(db_errors::overloaded());
    tap.set_faults(move |sent| {
        let is_removal =
            sent.text().starts_with("DELETE") && sent.text().contains("schedule_parked");
        is_removal.then(|| refusal.clone())
    });
    let (interrupted, _) = Running::logged(schedule.runner().retention(Duration::ZERO));
    until(async || interrupted.stats().errors > 0).await;
    interrupted.stop().await;
    assert_eq!(site.parked().await.len(), TASKS);

    let (running, _) = Running::logged(site.schedule.runner().retention(Duration::ZERO));
    let parts = async || {
        let count = "SELECT schedule, bucket, count(*) FROM schedule_parked WHERE schedule = ? \
                     GROUP BY schedule, shard, bucket ALLOW FILTERING";
        let rows = site.db.query(count, (&site.name,)).await.unwrap();
        let parts = rows.rows::<(&str, CqlTimestamp, i64)>().unwrap();
        Vec::from_iter(
            parts
                .map(Result::unwrap)
                .map(|(_, key, size)| (key.0, size)),
        )
    };
    until(async || {
        parts()
            .await
            .iter()
            .all(|&(key, _)| key > parked_in - 2 * hour)
    })
    .await;
    running.stop().await;
    let parts = parts().await;
    assert!(parts.iter().all(|&(_, size)| size <= MOST), "{parts:?}");
    assert_eq!(site.parked().await.len(), TASKS);
}

#[tokio::test]
async fn the_clean_up_spares_a_change_that_tied_with_the_delivered_one() {
    let site = Site::new().await;
    site.add("a", "first", When::after(HOUR)).await;
    site.schedule
        .change("a", |task| task.when = now())
        .await
        .unwrap();
    let (running, _) = Running::logged(site.schedule.runner());
    site.until_delivered("a").await;
    running.stop().await;

    // A change that read the same version has the same timestamp, and its later time wins the tie.
    let read =
        "SELECT toJson(task), writetime(task) FROM schedule_tasks WHERE schedule = ? AND id = ?";
    let stored = async |id| {
        let rows = site.db.query(read, (&site.name, id)).await.unwrap();
        rows.single_row::<(String, i64)>().unwrap()
    };
    site.add("b", "rival", When::after(HOUR)).await;
    let ((_, tie), (rival, _)) = (stored("a").await, stored("b").await);
    let write = "UPDATE schedule_tasks USING TIMESTAMP ? SET task = fromJson(?) \
                 WHERE schedule = ? AND id = 'a'";
    site.db
        .query(write, (tie, rival, &site.name))
        .await
        .unwrap();

    let (running, _) = Running::logged(site.schedule.runner().retention(Duration::ZERO));
    until(async || running.stats().removed == 1).await;
    running.stop().await;
    let kept = site.schedule.get("a").await.unwrap().unwrap();
    assert_eq!(kept.task.destination, "rival");
}

#[tokio::test]
async fn overdue_tasks_do_not_pile_up_in_the_bucket_where_the_last_runner_stopped() {
    let site = Site::new().await.aged(HOUR).await;
    let started = SystemTime::now();
    site.add("a", "b", When::at(started - 2 * HOUR)).await;
    let index = site.schedule.due(started - 2 * HOUR..started + HOUR);
    let entries: Vec<_> = index.try_collect().await.unwrap();
    assert_eq!(entries.len(), 1);
    assert!(entries[0].at >= started - 2 * SECOND, "{entries:?}");

    let (running, log) = Running::logged(site.schedule.runner());
    site.until_delivered("a").await;
    running.stop().await;
    assert!(log.of("a")[0].delivery.due < started - HOUR);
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

//! Destinations that fail, hang or are slow, and queries that fail.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use query_group_schedule::{Batch, Status, When};
use rand::Rng;
use testkit::{Fault, Kind, Seed, db_errors};
use tokio::sync::watch;

use crate::support::*;

#[tokio::test]
async fn a_failing_destination_is_retried_parked_and_requeued() {
    let site = Site::new().await;
    let (log, down) = (Log::default(), Arc::new(AtomicBool::new(true)));
    let is_down = down.clone();
    let handler = log.handler(move |destination| destination == "bad" && is_down.load(SeqCst));
    let runner = site.schedule.runner().attempts(3);
    let first_wait = Duration::from_secs(2);

    for (id, destination) in [("a", "bad"), ("b", "bad"), ("c", "good")] {
        site.add(id, destination, now()).await;
    }

    let running = Running::start(runner.backoff(first_wait, HOUR), handler);
    until(async || matches!(site.status("a").await, Some(Status::Retrying { .. }))).await;
    until(async || site.parked().await.len() == 2).await;
    let (failures, error) = (3, "refused".to_owned());
    let status = site.status("a").await;
    assert_eq!(status, Some(Status::Parked { failures, error }));
    let tries = log.of("a");
    let counts: Vec<_> = tries.iter().map(|seen| seen.delivery.failures).collect();
    assert_eq!(counts, [0, 1, 2]);
    let slack = Duration::from_millis(1);
    assert!(tries[1].at + slack >= tries[0].at + first_wait);
    assert!(tries[2].at + slack >= tries[1].at + 2 * first_wait);
    assert!(log.of("c")[0].at < tries[2].at);

    let mut parked = site.parked().await;
    parked.sort_by_key(|parked| parked.task.id.clone());
    assert_eq!((parked[0].failures, &*parked[0].error), (3, "refused"));
    down.store(false, SeqCst);
    site.schedule.cancel("b").await.unwrap();
    assert!(!site.schedule.requeue(&parked[1]).await.unwrap());
    assert!(site.schedule.requeue(&parked[0]).await.unwrap());
    assert!(!site.schedule.requeue(&parked[0]).await.unwrap());
    assert_eq!(site.parked().await, []);
    site.until_delivered("a").await;

    let stats = running.stop().await;
    assert_eq!((stats.delivered, stats.failed, stats.parked), (2, 6, 2));
    assert_eq!(log.distinct(), 3, "every attempt has the same key");
}

#[tokio::test]
async fn a_panic_and_a_timeout_are_failures_and_a_series_outlives_them() {
    let site = Site::new().await;
    let handler = async |batch: Batch| {
        assert_ne!(batch.destination, "panics", "as the test intends");
        pending().await
    };
    let runner = site.schedule.runner().attempts(1).timeout(SECOND / 10);
    let running = Running::start(runner, handler);
    site.add("a", "panics", now()).await;
    site.add("b", "hangs", every_second()).await;
    until(async || running.stats().parked >= 3).await;
    running.stop().await;
    for parked in site.parked().await {
        let says = match &*parked.task.id {
            "a" => "the handler panicked",
            _ => "the handler took more than 100ms",
        };
        assert_eq!(parked.error, says);
    }
    assert!(site.parked().await.len() >= 3);
}

#[tokio::test]
async fn a_rule_that_this_build_cannot_read_is_parked_and_resumes_when_it_can() {
    let site = Site::new().await;
    site.add("a", "b", every_second()).await;
    let read = "SELECT JSON * FROM schedule_tasks WHERE schedule = ? AND id = 'a'";
    let rows = site.db.query(read, (&site.name,)).await.unwrap();
    let (row,): (&str,) = rows.first_row().unwrap();
    let store = async |row: &str| {
        let write = site.db.query("INSERT INTO schedule_tasks JSON ?", (row,));
        write.await.unwrap();
    };
    store(&row.replace("UTC", "Mars/Base")).await;

    let (running, log) = Running::logged(site.schedule.runner().attempts(1));
    until(async || running.stats().parked == 1).await;
    let parked = site.parked().await.remove(0);
    assert!(parked.error.contains("Mars/Base"), "{parked:?}");
    store(row).await;
    site.schedule.requeue(&parked).await.unwrap();
    until(async || log.distinct() >= 2).await;
    running.stop().await;
}

#[tokio::test]
async fn a_destination_that_hangs_holds_up_no_other() {
    let site = Site::new().await.aged(10 * SECOND).await;
    // The stuck tasks come first, and are more than the window holds.
    let ago = |seconds| When::at(SystemTime::now() - seconds * SECOND);
    let stuck = (0..150).map(|n| task(&format!("s{n}"), "stuck", ago(2)));
    let others = (0..100).map(|n| task(&format!("o{n}"), "fine", ago(1)));
    add_all(&site.schedule, stuck.chain(others)).await;

    let (log, (release, released)) = (Log::default(), watch::channel(false));
    let seen = log.clone();
    let handler = move |batch: Batch| {
        let (log, mut released) = (seen.clone(), released.clone());
        async move {
            if batch.destination == "stuck" {
                released.wait_for(|free| *free).await.unwrap();
            }
            log.record(&batch);
            Ok(())
        }
    };
    let runner = site.schedule.runner().timeout(HOUR).window(100);
    let running = Running::start(runner.concurrency(4).batch_size(10), handler);
    until(async || log.len() == 100).await;
    site.until_delivered("o99").await;
    let status = site.status("s0").await;
    assert!(matches!(status, Some(Status::Pending { .. })), "{status:?}");

    release.send_replace(true);
    until(async || log.distinct() == 250).await;
    let stats = running.stop().await;
    assert_eq!((stats.delivered, stats.failed), (250, 0));
    for n in 0..150 {
        assert_eq!(site.status(&format!("s{n}")).await, Some(Status::Delivered));
    }
}

#[tokio::test]
async fn a_slow_call_that_the_checkpoint_has_passed_survives_a_crash() {
    let site = Site::new().await;
    let runner = site.schedule.runner().window(1).lease(2 * SECOND);
    let hanging = Running::start(runner.timeout(2 * SECOND), |_| pending());
    let due = now();
    let pair = ["a", "b", "c"].map(|id| task(id, id, due.clone()));
    add_all(&site.schedule, pair).await;
    until(async || hanging.stats().postponed >= 2).await;
    hanging.crash();

    let (running, log) = Running::logged(site.schedule.runner());
    until(async || log.distinct() == 3).await;
    running.stop().await;
}

#[tokio::test]
async fn failing_queries_lose_nothing_and_leave_nothing() {
    let site = Site::new().await;
    let (tap, schedule) = site.tapped().await;
    let seed = Seed::from_env();
    let mut rng = seed.rng();
    tap.set_faults(move |sent| match rng.random_range(0..16) {
        _ if sent.kind == Kind::Prepare => None,
        0 => Some(Fault::Refuse(db_errors::overloaded())),
        1 => Some(Fault::FailApplied(db_errors::write_timeout())),
        _ => None,
    });
    let (log, fail_next) = (Log::default(), AtomicBool::new(true));
    let handler = log.handler(move |_| fail_next.swap(false, SeqCst));
    let runner = schedule.runner().retention(Duration::ZERO).window(16);
    let running = Running::start(runner.backoff(Duration::ZERO, SECOND), handler);
    let tasks = (0..60).map(|n| task(&n.to_string(), "a", When::after(n * SECOND / 60)));
    add_all(&site.schedule, tasks).await;

    until(async || log.distinct() == 60).await;
    until(async || site.rows_in("schedule_tasks").await == 0).await;
    let stats = running.stop().await;
    assert!(stats.delivered >= 60 && stats.errors > 0, "{stats:?}");
}

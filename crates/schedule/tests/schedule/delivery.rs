//! What a healthy runner delivers, and when.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use query_group_schedule::{Batch, MAX_PAYLOAD, Status, Task, When};
use tokio::time::sleep;

use crate::support::*;

#[tokio::test]
async fn tasks_arrive_once_and_never_early_unless_cancelled_or_moved() {
    let site = Site::new().await;

    let start = SystemTime::now() + 2 * SECOND;
    for id in ["cancelled", "moved", "replaced"] {
        site.add(id, "a", When::at(start)).await;
    }
    site.schedule.cancel("cancelled").await.unwrap();
    let later = |task: &mut Task| task.when = When::at(start + SECOND);
    site.schedule.change("moved", later).await.unwrap();
    site.add("replaced", "b", When::at(start)).await;
    let (running, log) = Running::logged(site.schedule.runner());
    site.add("overdue", "a", When::at(UNIX_EPOCH)).await;
    let spread = |n| task(&format!("t{n}"), "a", When::at(start + n * SECOND / 111));
    add_all(&site.schedule, (0..100).map(spread)).await;

    until(async || log.distinct() == 103).await;
    assert_eq!(running.stop().await.delivered, 103);
    for seen in log.all() {
        assert!(seen.at >= seen.delivery.due, "{seen:?}");
        assert_eq!(seen.delivery.payload, seen.delivery.id);
        let status = site.status(&seen.delivery.id).await;
        assert_eq!(status, Some(Status::Delivered));
    }
    assert!(log.of("cancelled").is_empty());
    assert!(log.of("moved")[0].at >= start + SECOND);
    assert_eq!(log.of("replaced")[0].destination, "b");
    assert!(!site.schedule.change("moved", |_| {}).await.unwrap());
}

#[tokio::test]
async fn batches_are_full_and_within_the_limits() {
    let site = Site::with(|new| new.shards(1)).await.aged(HOUR).await;
    // More than a page of the index, all in one millisecond.
    let due = When::at(SystemTime::now() - SECOND);
    let nth = |n: usize| task(&n.to_string(), &format!("d{}", n % 5), due.clone());
    add_all(&site.schedule, (0..4500).map(nth)).await;

    let (log, calls) = (Log::default(), Arc::new([0, 0].map(AtomicUsize::new)));
    let (seen, counted) = (log.clone(), calls.clone());
    let handler = move |batch: Batch| {
        let (log, calls) = (seen.clone(), counted.clone());
        async move {
            assert!(batch.deliveries.len() <= 50);
            let [now, most] = &*calls;
            most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
            sleep(Duration::from_millis(10)).await;
            now.fetch_sub(1, SeqCst);
            log.record(&batch);
            Ok(())
        }
    };
    let runner = site.schedule.runner().batch_size(50).concurrency(3);
    let running = Running::start(runner.per_destination(3), handler);
    until(async || log.len() >= 4500).await;

    let stats = running.stop().await;
    assert_eq!((stats.delivered, stats.failed), (4500, 0));
    assert_eq!((log.distinct(), calls[1].load(SeqCst)), (4500, 3));
    assert!(stats.batches <= 120, "{stats:?}");
    for seen in log.all() {
        let number = seen.delivery.id.parse().unwrap();
        assert_eq!(seen.destination, nth(number).destination);
    }
}

#[tokio::test]
async fn a_runner_catches_up_on_a_month() {
    let site = Site::with(|new| new.shards(2).bucket(HOUR / 6)).await;
    let site = site.aged(31 * 24 * HOUR).await;
    let daily = |n: u32| When::at(SystemTime::now() - n * 24 * HOUR);
    let tasks = (1..=30).map(|n| task(&n.to_string(), "a", daily(n)));
    add_all(&site.schedule, tasks).await;
    let (running, log) = Running::logged(site.schedule.runner());
    until(async || log.distinct() == 30).await;
    // The retention runs from the delivery, not from the due time.
    site.until_delivered("30").await;
    sleep(SECOND / 2).await;
    let stats = running.stop().await;
    assert_eq!((stats.delivered, stats.removed), (30, 0));
}

#[tokio::test]
async fn missed_repeats_are_delivered_as_one_and_the_series_goes_on() {
    let site = Site::new().await;
    site.add("tick", "a", every_second()).await;
    let added = SystemTime::now();
    sleep(3 * SECOND).await;
    // An edit that keeps the rule keeps the occurrence that is owed.
    let edit = |task: &mut Task| task.payload = "new".into();
    site.schedule.change("tick", edit).await.unwrap();
    let (running, log) = Running::logged(site.schedule.runner());
    until(async || log.len() >= 3).await;
    running.stop().await;

    let mut dues: Vec<_> = log.all().iter().map(|seen| seen.delivery.due).collect();
    dues.sort();
    assert!(dues[0] <= added + SECOND && dues[1] > added + 3 * SECOND);
    assert_eq!(log.distinct(), log.len());
    assert!(log.all().iter().all(|seen| seen.delivery.payload == "new"));
    let status = site.status("tick").await;
    assert!(matches!(status, Some(Status::Pending { due }) if due > dues[2]));
}

#[tokio::test]
async fn the_key_survives_a_repeated_add_and_tells_payloads_apart() {
    let site = Site::new().await;
    let (running, log) = Running::logged(site.schedule.runner());
    for (before, payload) in ["same", "same", "other"].into_iter().enumerate() {
        let task = Task::new("a", "b", payload, When::at(UNIX_EPOCH));
        site.schedule.add(task).await.unwrap();
        until(async || log.len() > before).await;
    }
    running.stop().await;
    let keys: Vec<_> = log.all().iter().map(|seen| seen.delivery.key()).collect();
    assert!(keys[0] == keys[1] && keys[1] != keys[2], "{keys:?}");
}

#[tokio::test]
async fn the_largest_payloads_pass_through_the_smallest_window() {
    let site = Site::new().await.aged(10 * SECOND).await;
    let due = When::at(SystemTime::now() - SECOND);
    let large = |n: u8| Task::new(n.to_string(), "a", vec![n; MAX_PAYLOAD], due.clone());
    add_all(&site.schedule, (0..10).map(large)).await;
    let (running, log) = Running::logged(site.schedule.runner().window(1));
    until(async || log.distinct() == 10).await;
    assert_eq!(running.stop().await.batches, 10);
    for seen in log.all() {
        let expected = large(seen.delivery.id.parse().unwrap());
        assert_eq!(seen.delivery.payload, expected.payload);
    }
}

#[tokio::test]
async fn bad_settings_are_refused() {
    let site = Site::new().await;
    let runner = || site.schedule.runner();
    for (bad, says) in [
        (runner().batch_size(0), "`batch_size` must be"),
        (runner().concurrency(0), "`concurrency` must be"),
        (runner().per_destination(0), "`per_destination` must be"),
        (runner().window(usize::MAX), "`window` must be"),
        (runner().attempts(0), "`attempts` must be"),
        (runner().timeout(Duration::MAX), "`timeout` must be"),
        (runner().poll(Duration::ZERO), "`poll` must be"),
        (runner().lease(SECOND / 2), "`lease` must be"),
        (runner().backoff(HOUR, SECOND), "first backoff must be"),
    ] {
        let run = bad.run(Log::default().handler(|_| false), pending::<()>());
        let error = run.await.unwrap_err().to_string();
        assert!(error.contains(says), "{error}");
    }
}

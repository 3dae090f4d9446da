//! Calls that follow those of a process whose clock is ahead.

use std::time::UNIX_EPOCH;

use query_group_schedule::{Error, When};

use crate::support::*;

fn an_hour_ahead() -> i64 {
    (UNIX_EPOCH.elapsed().unwrap() + HOUR).as_micros() as i64 & !1
}

/// Adds a task, and stamps its row an hour ahead.
async fn add_ahead(site: &Site, id: &str, when: When) {
    site.add(id, "old", when).await;
    let read = "SELECT JSON * FROM schedule_tasks WHERE schedule = ? AND id = ?";
    let rows = site.db.query(read, (&site.name, id)).await.unwrap();
    let (row,): (&str,) = rows.first_row().unwrap();

    let write = "INSERT INTO schedule_tasks JSON ? USING TIMESTAMP ?";
    site.db.query(write, (row, an_hour_ahead())).await.unwrap();
}

#[tokio::test]
async fn a_later_call_wins_whatever_the_earlier_ones_clock_said() {
    let site = Site::new().await;
    add_ahead(&site, "cancelled", now()).await;
    site.schedule.cancel("cancelled").await.unwrap();
    add_ahead(&site, "series", every_second()).await;
    site.schedule.cancel("series").await.unwrap();
    add_ahead(&site, "replaced", now()).await;
    site.add("replaced", "new", now()).await;
    // This cancel is stamped above its task, and so an hour ahead too.
    add_ahead(&site, "added", now()).await;
    site.schedule.cancel("added").await.unwrap();
    site.add("added", "new", now()).await;

    let both = ["added", "replaced"].map(|id| (id.to_owned(), "new".to_owned()));
    assert_eq!(site.delivered().await, both);
}

#[tokio::test]
async fn an_add_that_is_slow_to_return_undoes_no_change_of_its_task() {
    let site = Site::new().await;
    let (tap, schedule) = site.tapped().await;
    let held = hold(&tap, "SELECT task.version", "schedule_tasks", SECOND);
    let change = async {
        held.notified().await;
        site.schedule
            .change("a", |task| task.destination = "new".into())
            .await
    };
    let (added, changed) = tokio::join!(schedule.add(task("a", "old", now())), change);
    assert!(added.is_ok() && changed.unwrap());
    assert_eq!(site.delivered().await, [("a".into(), "new".into())]);
}

#[tokio::test]
async fn an_add_that_a_removal_from_far_ahead_hides_is_refused() {
    let site = Site::new().await;
    let delete = "DELETE FROM schedule_tasks USING TIMESTAMP ? WHERE schedule = ? AND id = 'a'";
    site.db
        .query(delete, (an_hour_ahead(), &site.name))
        .await
        .unwrap();
    let refusal = site.schedule.add(task("a", "b", When::after(HOUR))).await;
    assert!(matches!(refusal, Err(Error::ClockBehind)), "{refusal:?}");
    assert_eq!(site.status("a").await, None);
}

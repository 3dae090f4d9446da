//! Calls that follow those of a process whose clock is ahead.

use std::time::{Duration, UNIX_EPOCH};

use query_group_schedule::{Error, When};

use crate::support::*;

fn ahead_by(lead: Duration) -> i64 {
    (UNIX_EPOCH.elapsed().unwrap() + lead).as_micros() as i64 & !1
}

/// Adds a task, and stamps its row an hour ahead.
async fn add_ahead(site: &Site, id: &str, when: When) {
    site.add(id, "old", when).await;
    let read = "SELECT JSON * FROM schedule_tasks WHERE schedule = ? AND id = ?";
    let rows = site.db.query(read, (&site.name, id)).await.unwrap();
    let (row,): (&str,) = rows.first_row().unwrap();
    let write = "INSERT INTO schedule_tasks JSON ? USING TIMESTAMP ?";
    site.db.query(write, (row, ahead_by(HOUR))).await.unwrap();
}

async fn cancel_ahead(site: &Site, id: &str, lead: Duration) {
    let delete = "DELETE FROM schedule_tasks USING TIMESTAMP ? WHERE schedule = ? AND id = ?";
    site.db
        .query(delete, (ahead_by(lead), &site.name, id))
        .await
        .unwrap();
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
    cancel_ahead(&site, "added", 30 * SECOND).await;
    site.add("added", "new", now()).await;

    let both = ["added", "replaced"].map(|id| (id.to_owned(), "new".to_owned()));
    assert_eq!(site.delivered().await, both);
}

#[tokio::test]
async fn an_add_behind_a_cancel_from_far_ahead_is_refused() {
    let site = Site::new().await;
    cancel_ahead(&site, "a", HOUR).await;
    let refusal = site.schedule.add(task("a", "b", now())).await;
    assert!(matches!(refusal, Err(Error::ClockBehind)), "{refusal:?}");
    assert_eq!(
        (site.status("a").await, site.delivered().await),
        (None, vec![])
    );
}

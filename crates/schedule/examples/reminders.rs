//! Schedules 10,000 reminders and a repeating report, and delivers them in batches.
//!
//!     scripts/with-cassandra cargo run -p query-group-schedule --example reminders

use std::time::Duration;

use futures::TryStreamExt;
use query_group::{Client, QueryGroup};
use query_group_schedule::{Batch, Schedule, Task, When};
use scylla::client::session_builder::SessionBuilder;

const KEYSPACE: &str = "reminders_example";
const REMINDERS: u64 = 10_000;

async fn send(batch: Batch) -> Result<(), String> {
    match &*batch.destination {
        "fax" => return Err("no answer".to_owned()),
        "reports" => println!("report {}", batch.deliveries[0].key()),
        _ => {}
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let uri = std::env::var("CASSANDRA_URI").unwrap_or("127.0.0.1:9042".to_owned());
    let db = Client::new(SessionBuilder::new().known_node(uri).build().await?);
    let keyspace = format!(
        "CREATE KEYSPACE IF NOT EXISTS {KEYSPACE} \
         WITH replication = {{'class': 'SimpleStrategy', 'replication_factor': 1}}"
    );
    db.session().query_unpaged(keyspace, ()).await?;
    let schedule = Schedule::create(&db, KEYSPACE).await?;

    let soon = When::after(Duration::from_secs(2));
    for first in (0..REMINDERS).step_by(500) {
        let mut adds = QueryGroup::new();
        for user in first..first + 500 {
            let channel = ["email", "sms", "push"][user as usize % 3];
            let id = format!("reminder/{user}");
            adds.add(schedule.add(Task::new(id, channel, "Time to stretch", soon.clone())));
        }
        adds.try_run().await?;
    }
    schedule.cancel("reminder/0").await?;
    let by_fax = |task: &mut Task| task.destination = "fax".to_owned();
    schedule.change("reminder/1", by_fax).await?;
    let often = When::cron("*/2 * * * * *", "Europe/Berlin");
    schedule
        .add(Task::new("report", "reports", "", often))
        .await?;

    let runner = schedule.runner().batch_size(500).attempts(2);
    runner
        .run(send, tokio::time::sleep(Duration::from_secs(6)))
        .await?;
    schedule.cancel("report").await?;

    let stats = runner.stats();
    println!("{} delivered in {} batches", stats.delivered, stats.batches);
    for id in ["reminder/0", "reminder/1", "reminder/2"] {
        let status = schedule.get(id).await?.map(|stored| stored.status);
        println!("{id}: {status:?}");
    }
    let mut parked = schedule.parked();
    while let Some(stuck) = parked.try_next().await? {
        println!("requeuing {}: {}", stuck.task.id, stuck.error);
        schedule.requeue(&stuck).await?;
    }
    Ok(())
}

//! A service that fires a write for each event, and drains them when it is told to stop.
//!
//! ```sh
//! scripts/with-cassandra cargo run --example shutdown    # then `kill` the id it prints, or Ctrl-C
//! ```

use std::time::Duration;

use query_group::{Client, Error};
use scylla::client::session_builder::SessionBuilder;
use tokio::signal::unix::{SignalKind, signal};

type Failure = Box<dyn std::error::Error>;

/// Well within the 30 seconds that Kubernetes leaves between SIGTERM and SIGKILL.
const DRAIN: Duration = Duration::from_secs(10);

/// Stands for the service's handlers.
async fn serve(db: &Client) -> Result<(), Error> {
    for number in 0i64.. {
        let insert = "INSERT INTO sightings (district, number) VALUES (?, ?)";
        db.fire(insert, (number % 10, number)).await?;
        if number % 20 == 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
    Ok(())
}

async fn serve_until_stopped(db: &Client) -> Result<(), Failure> {
    // Until this is in place, SIGTERM ends the process and its buffer at once.
    let mut terminate = signal(SignalKind::terminate())?;
    println!("Firing writes. Stop me with: kill {}", std::process::id());
    let served = tokio::select! {
        served = serve(db) => served,
        _ = terminate.recv() => Ok(()),
        _ = tokio::signal::ctrl_c() => Ok(()),
    };
    // The handlers stop first, as a closed client refuses their writes.
    println!("Draining {} writes", db.stats().fired_pending);
    db.close(DRAIN).await?;
    Ok(served?)
}

async fn demonstrate(db: &Client, keyspace: &str) -> Result<(), Failure> {
    db.session().use_keyspace(keyspace, false).await?;
    let table =
        "CREATE TABLE sightings (district bigint, number bigint, PRIMARY KEY (district, number))";
    db.query(table, ()).await?;
    serve_until_stopped(db).await?;

    let mut stored = 0;
    for district in 0..10i64 {
        let count = "SELECT count(*) FROM sightings WHERE district = ?";
        stored += db
            .query(count, (district,))
            .await?
            .single_row::<(i64,)>()?
            .0;
    }
    println!(
        "{} writes were fired, and {stored} are stored",
        db.stats().fired_queued
    );
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let uri = std::env::var("CASSANDRA_URI").map_err(
        |_| "CASSANDRA_URI is not set. Run: scripts/with-cassandra cargo run --example shutdown",
    )?;
    let db = Client::builder(SessionBuilder::new().known_node(uri).build().await?)
        .on_fire_failure(|write| eprintln!("Given up ({:?}): {}", write.outcome(), write.error()))
        .build();

    let keyspace = format!("shutdown_{:08x}", rand::random::<u32>());
    let replication = "{'class': 'SimpleStrategy', 'replication_factor': 1}";
    db.query(
        format!("CREATE KEYSPACE {keyspace} WITH replication = {replication}"),
        (),
    )
    .await?;
    let outcome = demonstrate(&db, &keyspace).await;
    let dropped = db.query(format!("DROP KEYSPACE {keyspace}"), ()).await;
    outcome?;
    dropped?;
    Ok(())
}

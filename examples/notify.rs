//! Two handlers of two queries each, run in turn, in a group, and in nested groups.
//!
//! ```sh
//! scripts/with-cassandra cargo run --release --example notify
//! ```

use std::time::{Duration, Instant};

use futures::try_join;
use query_group::{Client, Error, QueryGroup, grouped};
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;

type Failure = Box<dyn std::error::Error>;

/// Each way is run this often, so that its median time means something.
const RUNS: usize = 501;

const HEROES: [(i32, &str, &str); 2] = [
    (1, "Nightjar", "the clock tower"),
    (2, "Undertow", "the old harbour"),
];

async fn name_of(db: &Client, hero: i32) -> Result<String, Error> {
    let rows = db
        .query("SELECT name FROM heroes WHERE id = ?", (hero,))
        .await?;
    let (name,) = rows.single_row()?;
    Ok(name)
}

async fn lair_of(db: &Client, hero: i32) -> Result<String, Error> {
    let rows = db
        .query("SELECT place FROM lairs WHERE hero = ?", (hero,))
        .await?;
    let (place,) = rows.single_row()?;
    Ok(place)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    InTurn,
    Grouped,
    Nested,
}

/// A handler. It never needs to know whether its caller is in a group.
async fn notify(db: &Client, hero: i32, way: Way) -> Result<String, Error> {
    let (name, lair) = if way == Way::Nested {
        grouped(async { try_join!(name_of(db, hero), lair_of(db, hero)) }).await?
    } else {
        (name_of(db, hero).await?, lair_of(db, hero).await?)
    };
    Ok(format!("Signal {name} at {lair}"))
}

async fn notify_both(db: &Client, way: Way) -> Result<Vec<String>, Error> {
    if way == Way::InTurn {
        return Ok(vec![notify(db, 1, way).await?, notify(db, 2, way).await?]);
    }
    let mut group = QueryGroup::new();
    group.add(notify(db, 1, way));
    group.add(notify(db, 2, way));
    group.try_run().await
}

/// What one way usually takes.
struct Cost {
    waits: u64,
    requests: u64,
    time: Duration,
}

/// Runs each way in rotation, checks that all give the same answers, and prints their costs.
async fn compare(db: &Client) -> Result<[Cost; 3], Error> {
    let answers = notify_both(db, Way::InTurn).await?;
    println!("{}\n", answers.join("\n"));

    let mut ways = [Way::InTurn, Way::Grouped, Way::Nested].map(|way| (way, Vec::new()));
    for _ in 0..RUNS {
        for (way, costs) in &mut ways {
            let (before, start) = (db.stats(), Instant::now());
            assert_eq!(notify_both(db, *way).await?, answers);
            costs.push(Cost {
                time: start.elapsed(),
                waits: db.stats().flushes - before.flushes,
                requests: db.stats().requests - before.requests,
            });
        }
    }

    println!("way      waits  requests  median time");
    let medians = ways.map(|(way, mut costs)| {
        costs.sort_by_key(|cost| cost.time);
        let cost = costs.swap_remove(RUNS / 2);
        let Cost {
            waits,
            requests,
            time,
        } = cost;
        println!(
            "{:<8} {waits:>5} {requests:>9} {time:>12.2?}",
            format!("{way:?}")
        );
        cost
    });
    println!("\nAll three gave the same answers. Over a network, each wait is a round trip.");
    Ok(medians)
}

async fn fill(session: &Session, keyspace: &str) -> Result<(), Failure> {
    session.use_keyspace(keyspace, false).await?;
    for table in [
        "CREATE TABLE heroes (id int PRIMARY KEY, name text)",
        "CREATE TABLE lairs (hero int PRIMARY KEY, place text)",
    ] {
        session.query_unpaged(table, ()).await?;
    }
    for (id, name, place) in HEROES {
        let hero = "INSERT INTO heroes (id, name) VALUES (?, ?)";
        session.query_unpaged(hero, (id, name)).await?;
        let lair = "INSERT INTO lairs (hero, place) VALUES (?, ?)";
        session.query_unpaged(lair, (id, place)).await?;
    }
    Ok(())
}

/// Does it all in a new keyspace, which it drops at the end.
async fn run() -> Result<[Cost; 3], Failure> {
    let uri = std::env::var("CASSANDRA_URI").map_err(|_| {
        "CASSANDRA_URI is not set. Run: scripts/with-cassandra cargo run --release --example notify"
    })?;
    let db = Client::new(SessionBuilder::new().known_node(uri).build().await?);

    let keyspace = format!("notify_{:08x}", rand::random::<u32>());
    let replication = "{'class': 'SimpleStrategy', 'replication_factor': 1}";
    let create = format!("CREATE KEYSPACE {keyspace} WITH replication = {replication}");
    db.session().query_unpaged(create, ()).await?;
    let costs = async {
        fill(db.session(), &keyspace).await?;
        Ok(compare(&db).await?)
    };
    let costs = costs.await;
    db.session()
        .query_unpaged(format!("DROP KEYSPACE {keyspace}"), ())
        .await?;
    costs
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    run().await.map(drop)
}

#[tokio::test]
async fn four_waits_become_two_and_then_one() {
    let costs = run().await.unwrap();
    assert_eq!(costs.map(|cost| cost.waits), [4, 2, 1]);
}

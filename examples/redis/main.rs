//! Names from Cassandra and statuses from Redis, in one flush.
//!
//! ```sh
//! redis-server --bind 127.0.0.1 --save '' &
//! scripts/with-cassandra cargo run --example redis
//! ```
//!
//! `REDIS_URL` names another server.

mod backend;
#[path = "../social/mod.rs"]
mod social;

use query_group::{Batcher, Client, QueryGroup, counted};
use redis::AsyncTypedCommands;

use self::backend::Redis;

type Error = Box<dyn std::error::Error + Send + Sync>;

fn status_key(user: i32) -> String {
    format!("query_group_social:status:{user}")
}

async fn describe(db: &Client, cache: &Batcher<Redis>, user: i32) -> Result<String, Error> {
    let name = db.query("SELECT name FROM users WHERE id = ?", (user,));
    let (name, status) = tokio::join!(name, cache.call(status_key(user)));
    let (name,): (String,) = name?.single_row()?;
    let status = status??.map_or(Ok("away".into()), String::from_utf8)?;
    Ok(format!("{name} is {status}"))
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let db = social::connect().await?;
    let url = std::env::var("REDIS_URL").unwrap_or("redis://127.0.0.1:6379".into());
    let redis = redis::Client::open(url)?;
    let mut connection = redis.get_multiplexed_async_connection().await?;
    connection.set_ex(status_key(2), "online", 60).await?;
    let cache = Batcher::new(Redis(connection));

    // Text is prepared on first use, and the other store's queries do not wait for that.
    describe(&db, &cache, 0).await?;

    let group = QueryGroup::from_iter((1..=4).map(|user| describe(&db, &cache, user)));
    let (lines, counts) = counted(group.try_run()).await;
    println!("{}\n{counts:?}", lines?.join("\n"));
    Ok(())
}

//! Connects an example to `CASSANDRA_URI`, and gives it data.

mod data;

use query_group::{Client, Error};
use scylla::client::session_builder::SessionBuilder;

/// A client in the keyspace `query_group_social`, which holds the feeds 0 to 9.
pub(crate) async fn connect() -> Result<Client, Error> {
    let node = std::env::var("CASSANDRA_URI").unwrap_or("127.0.0.1:9042".into());
    let session = SessionBuilder::new().known_node(node).build().await?;
    let keyspace = "CREATE KEYSPACE IF NOT EXISTS query_group_social \
                    WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}";
    session.query_unpaged(keyspace, ()).await?;
    session.use_keyspace("query_group_social", false).await?;

    let db = Client::new(session);
    for table in data::TABLES {
        db.query(table, ()).await?;
    }
    data::fill(&db, 10).await?;
    Ok(db)
}

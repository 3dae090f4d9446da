//! The examples' tables, with 50,000 posts and as many users.

use std::sync::Arc;

use query_group::Client;
use rand::Rng;
use rand::rngs::StdRng;
use scylla::client::session::Session;
use scylla::deserialize::row::DeserializeRow;
use scylla::serialize::row::SerializeRow;
use scylla::statement::prepared::PreparedStatement;
use testkit::Keyspace;

use crate::data;

pub(crate) const FEEDS: i32 = 2_500;
pub(crate) const KEYS: usize = (FEEDS * data::PAGE) as usize;

/// The examples' reads, as hand-written `IN`s.
pub(crate) const POSTS_IN: &str = "SELECT id, author, body FROM posts WHERE id IN ?";
pub(crate) const USERS_IN: &str = "SELECT id, name FROM users WHERE id IN ?";
pub(crate) const LIKES_IN: &str = "SELECT post, likes FROM likes WHERE post IN ?";

pub(crate) async fn session() -> Arc<Session> {
    let fill = async |session: Arc<Session>| {
        // Keeps the rows in the memtable, as for the other reads. Dropping any table flushes every
        // table that the commit log holds writes of.
        let name = session.get_keyspace().unwrap();
        let alter = format!("ALTER KEYSPACE {name} WITH durable_writes = false");
        session.query_unpaged(alter, ()).await.unwrap();
        data::fill(&Client::new(session), FEEDS).await.unwrap();
    };
    let keyspace = Keyspace::kept("feeds", 1, data::TABLES, fill).await;
    keyspace.session().await
}

pub(crate) fn any_feed(rng: &mut StdRng) -> i32 {
    rng.random_range(0..FEEDS)
}

/// A statement for the plain driver at its best: prepared, with its result metadata cached.
pub(crate) struct PlainStatement {
    pub(crate) session: Arc<Session>,
    pub(crate) prepared: PreparedStatement,
}

impl PlainStatement {
    pub(crate) async fn new(session: &Arc<Session>, text: &str) -> Self {
        let mut prepared = session.prepare(text).await.unwrap();
        prepared.set_use_cached_result_metadata(true);
        let session = Arc::clone(session);
        Self { session, prepared }
    }

    /// Unpaged, which is what makes an `IN` fast on Cassandra.
    pub(crate) async fn read<R>(&self, values: impl SerializeRow) -> Vec<R>
    where
        R: for<'a> DeserializeRow<'a, 'a>,
    {
        let result = self.session.execute_unpaged(&self.prepared, values).await;
        let rows = result.unwrap().into_rows_result().unwrap();
        rows.rows().unwrap().map(Result::unwrap).collect()
    }
}

//! One kind of read, done our way, the plain way and by hand, with every answer checked.

use futures::future::join_all;
use query_group::{Client, Explanation, IntoStatement, QueryGroup};
use scylla::client::session::Session;
use scylla::errors::DeserializationError;
use scylla::response::query_result::QueryRowsResult;
use scylla::serialize::row::SerializeRow;
use scylla::statement::prepared::PreparedStatement;
use testkit::bench::{Contest, Side, leak};

use crate::data::{RowId, Table};
use crate::keys::Keys;

/// Bound values. Boxed on both sides, or this program would take minutes to compile.
pub(crate) type Values = Box<dyn SerializeRow + Send + Sync>;

/// Prepares a statement as a careful user of the plain driver does.
pub(crate) async fn prepare(session: &Session, text: &str) -> PreparedStatement {
    let mut statement = session.prepare(text).await.unwrap();
    statement.set_use_cached_result_metadata(true);
    statement
}

/// Runs `members` as one group, and returns their number.
pub(crate) async fn in_group<F>(members: impl Iterator<Item = F>) -> usize
where
    F: Future<Output = ()> + Send + 'static,
{
    members.collect::<QueryGroup<_>>().run().await.len()
}

/// A statement, and what it reads for a key.
#[derive(Clone, Copy)]
pub(crate) struct Read {
    pub(crate) table: Table,
    pub(crate) text: &'static str,
    pub(crate) values: fn(i32) -> Values,
    /// Which of the key's rows come back, in order.
    pub(crate) rows: &'static [i32],
}

impl Read {
    /// The same read on another copy of the table.
    pub(crate) fn on(self, copy: fn(Table) -> Table) -> Self {
        let table = copy(self.table);
        Self { table, ..self }
    }

    pub(crate) async fn open(self) -> &'static Reader {
        let session = self.table.keyspace().await.session().await;
        self.open_on(Client::new(session)).await
    }

    pub(crate) async fn open_on(self, client: Client) -> &'static Reader {
        leak(Reader {
            statement: prepare(client.session(), self.text).await,
            client,
            read: self,
        })
    }
}

/// A read that is ready to run. Both sides use its one session.
pub(crate) struct Reader {
    pub(crate) read: Read,
    pub(crate) client: Client,
    statement: PreparedStatement,
}

impl Reader {
    /// Whether the client says that it fuses this read.
    pub(crate) async fn fuses(&self) -> bool {
        let explanation = self.client.explain(&self.statement).await.unwrap();
        matches!(explanation, Explanation::Fused { .. })
    }

    pub(crate) async fn ours(&self, key: i32) {
        self.ours_as(&self.statement, key).await;
    }

    pub(crate) async fn ours_as(&self, statement: impl IntoStatement, key: i32) {
        let rows = self.client.query(statement, (self.read.values)(key)).await;
        self.check(key, rows.unwrap().rows().unwrap());
    }

    pub(crate) async fn plain(&self, key: i32) {
        let rows = self.execute(&self.statement, (self.read.values)(key)).await;
        self.check(key, rows.rows().unwrap());
    }

    async fn execute(&self, statement: &PreparedStatement, values: Values) -> QueryRowsResult {
        let reply = self
            .client
            .session()
            .execute_unpaged(statement, values)
            .await;
        reply.unwrap().into_rows_result().unwrap()
    }

    fn expected(&self, key: i32) -> impl Iterator<Item = i32> {
        let first = key * self.read.table.rows_per_key;
        self.read.rows.iter().map(move |row| first + row)
    }

    fn check(&self, key: i32, rows: impl Iterator<Item = Result<RowId, DeserializationError>>) {
        let right = rows.map(|row| row.unwrap().0).eq(self.expected(key));
        assert!(right, "wrong rows for key {key}: {}", self.read.text);
    }

    /// Each request is a group with a member for each key.
    pub(crate) fn grouped(&'static self, callers: usize, keys: Keys) -> Side {
        Side::requests("ours", callers, move |rng| {
            in_group(keys.draw(rng).into_iter().map(|key| self.ours(key)))
        })
    }

    pub(crate) fn plain_sides(&'static self, callers: usize, keys: Keys) -> Vec<Side> {
        Side::plain(
            callers,
            move |rng| keys.draw(rng),
            move |key| self.plain(key),
        )
    }

    pub(crate) fn against_plain(&'static self, callers: usize, keys: Keys) -> Contest {
        Contest::new(self.grouped(callers, keys), self.plain_sides(callers, keys))
    }

    /// Each request sends `fused` for every `fused.keys` of its keys, and hands no rows out.
    pub(crate) async fn by_hand(
        &'static self,
        callers: usize,
        keys: Keys,
        fused: HandFused,
    ) -> Side {
        let statement = leak(prepare(self.client.session(), fused.text).await);
        let HandFused {
            values, keys: size, ..
        } = fused;
        let name = format!("IN of {size}").leak();
        Side::requests(name, callers, move |rng| {
            let keys = keys.draw(rng);
            async move {
                let read = async |keys: &[i32]| {
                    let rows = self.execute(statement, values(keys)).await;
                    let found = rows.rows::<RowId>().unwrap().map(|row| row.unwrap().0);
                    let expected = keys.iter().flat_map(|&key| self.expected(key));
                    assert_eq!(tally(found), tally(expected));
                };
                join_all(keys.chunks(size).map(read)).await;
                keys.len()
            }
        })
    }
}

/// A hand-written `IN`. It is sent unpaged, which is the server's fastest path.
pub(crate) struct HandFused {
    pub(crate) text: &'static str,
    pub(crate) values: fn(&[i32]) -> Values,
    /// The most keys in one.
    pub(crate) keys: usize,
}

/// Compares sets of rows at less cost than sorting them.
fn tally(ids: impl Iterator<Item = i32>) -> (usize, i64) {
    ids.fold((0, 0), |(count, sum), id| (count + 1, sum + i64::from(id)))
}

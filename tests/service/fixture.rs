//! The examples' data, behind a tap of each test's own.

use query_group::Client;
use testkit::{Keyspace, Sent, Tap};
use tokio::sync::OnceCell;

use crate::data;

pub(crate) const FEEDS: i32 = 10;
pub(crate) const NAME: &str = "SELECT name FROM users WHERE id = ?";

pub(crate) async fn keyspace() -> &'static Keyspace {
    static SHARED: OnceCell<Keyspace> = OnceCell::const_new();
    let create = async || {
        let keyspace = Keyspace::new(data::TABLES).await;
        let db = Client::new(keyspace.session().await);
        data::fill(&db, FEEDS).await.unwrap();
        keyspace
    };
    SHARED.get_or_init(create).await
}

/// A client with strict rounds, so that a slow machine cannot split a flush, and its tap.
pub(crate) async fn tapped() -> (Client, Tap) {
    let tap = keyspace().await.tap().await;
    let builder = Client::builder(tap.session().await);
    (builder.patience(std::time::Duration::MAX).build(), tap)
}

pub(crate) async fn name_of(db: &Client, user: i32) -> String {
    let rows = db.query(NAME, (user,)).await.unwrap();
    rows.single_row::<(String,)>().unwrap().0
}

/// Whether it reads `table`, as written or fused.
pub(crate) fn reads(sent: &Sent, table: &str) -> bool {
    let from = sent.text().split_once(" FROM ").map(|(_, rest)| rest);
    let name = from.and_then(|rest| rest.split(' ').next());
    name.is_some_and(|name| name.trim_end_matches('"').ends_with(table))
}

/// The keys that `table` was asked for, sorted. Each request to it must be an `IN`.
pub(crate) fn fused_keys(sent: &[Sent], table: &str) -> Vec<i32> {
    let reads = sent.iter().filter(|sent| reads(sent, table));
    let keys = reads.flat_map(|read| {
        assert!(read.text().contains(" IN "), "{}", read.text());
        read.values()[0].list()
    });
    let mut keys: Vec<_> = keys.map(|key| key.int()).collect();
    keys.sort_unstable();
    keys
}

/// Asserts that these requests read a whole feed: its list, and at most two `IN`s for each table.
pub(crate) fn assert_feed_was_fused(sent: &[Sent], feed: i32) {
    for table in ["posts", "likes", "users"] {
        let posts = Vec::from_iter(data::posts_of(feed));
        assert_eq!(fused_keys(sent, table), posts, "{table}");
    }
    let reads = sent.iter().filter(|sent| sent.text().starts_with("SELECT"));
    assert!(reads.count() <= 7, "{sent:#?}");
}

//! Random tables and settings, against one lookup for each parent row.

use futures::future::join_all;
use query_group::Client;
use query_group_join::{Join, OwnedRow, Pair, Table};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use scylla::client::session::Session;
use testkit::{Keyspace, Seed, cases};

use crate::{pairs, sorted, write};

pub(crate) const TABLES: [&str; 2] = [
    "CREATE TABLE parents (a blob, b int, n int, v int, s int STATIC, PRIMARY KEY ((a, b), n))",
    "CREATE TABLE children (y blob, x int, n int, v int, s int STATIC, PRIMARY KEY ((y, x), n)) \
     WITH CLUSTERING ORDER BY (n DESC)",
];

type Key = (Vec<u8>, i32);
type Parent = (Vec<u8>, i32, Option<i32>, Option<i32>);
/// It starts with a column that may be null, and leaves out the key and the static column.
type Child = (Option<i32>, Option<i32>);

#[tokio::test(flavor = "multi_thread")]
async fn the_join_equals_nested_lookups() {
    compare_with_lookups(&Keyspace::new(&TABLES).await, cases(12)).await;
}

pub(crate) async fn compare_with_lookups(keyspace: &Keyspace, cases: usize) {
    let seed = Seed::from_env();
    let rng = &mut seed.rng();
    let db = Client::new(keyspace.session().await);
    let session = db.session();
    // Every length of the hash's last block occurs, with bytes of either sign.
    let keys: Vec<Key> = (0..40)
        .map(|n| ((0..n % 20).map(|_| rng.random()).collect(), rng.random()))
        .collect();

    for _ in 0..cases {
        refill(session, "parents", ["a", "b"], &keys, 3, rng).await;
        refill(session, "children", ["y", "x"], &keys, 12, rng).await;
        let expected = nested_lookups(session).await;

        let parent = Table::<Parent>::new("parents", ["a", "b", "n", "s"]);
        let child = Table::<Child>::new("children", ["v", "n"]);
        let page_size = *[1, 2, 3, 7, 50].choose(rng).unwrap();
        let (segments, parallelism) = (rng.random_range(1..9), rng.random_range(1..5));
        let left = Join::left(parent.clone(), child.clone());
        let left = left
            .page_size(page_size)
            .min_segments(segments)
            .parallelism(parallelism);
        check(&left.prepare(&db).await.unwrap(), expected.clone()).await;
        let inner = Join::inner(parent, child);
        let inner = inner
            .page_size(page_size)
            .min_segments(segments)
            .parallelism(parallelism);
        let expected = expected
            .into_iter()
            .filter_map(|(parent, child)| Some((parent, child?)));
        check(&inner.prepare(&db).await.unwrap(), expected.collect()).await;
    }
}

/// Gives each key no partition, a static value alone, or up to `most` rows.
async fn refill(
    session: &Session,
    table: &str,
    [a, b]: [&str; 2],
    keys: &[Key],
    most: i32,
    rng: &mut StdRng,
) {
    let (mut rows, mut statics) = (Vec::new(), Vec::new());
    let density = *[0.1, 0.6, 1.0].choose(rng).unwrap();
    for (a, b) in keys {
        if rng.random_bool(0.2) {
            statics.push((a, b, rng.random::<i32>()));
        }
        if rng.random_bool(density) {
            for n in 0..rng.random_range(1..=most) {
                rows.push((a, b, n, rng.random_bool(0.7).then(|| rng.random::<i32>())));
            }
        }
    }
    // Timestamps only rise on one coordinator, so they are given: a delete must not cover the refill.
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_micros();
    let delete = format!("DELETE FROM {table} USING TIMESTAMP {now} WHERE {a} = ? AND {b} = ?");
    write(session, &delete, keys).await;
    let insert = |columns, markers| {
        format!(
            "INSERT INTO {table} ({a}, {b}, {columns}) VALUES (?, ?, {markers}) USING TIMESTAMP {}",
            now + 1
        )
    };
    write(session, &insert("n, v", "?, ?"), rows).await;
    write(session, &insert("s", "?"), statics).await;
}

async fn nested_lookups(session: &Session) -> Vec<(Parent, Option<Child>)> {
    let parents = session
        .query_unpaged("SELECT a, b, n, s FROM parents", ())
        .await
        .unwrap();
    let parents = parents.into_rows_result().unwrap();
    let lookup = &session
        .prepare("SELECT v, n FROM children WHERE y = ? AND x = ?")
        .await
        .unwrap();
    let lookups = parents.rows::<Parent>().unwrap().map(|parent| async move {
        let parent = parent.unwrap();
        let children = session
            .execute_unpaged(lookup, (&parent.0, parent.1))
            .await
            .unwrap();
        let children = children.into_rows_result().unwrap();
        let mut children: Vec<_> = children
            .rows::<Child>()
            .unwrap()
            .map(|row| Some(row.unwrap()))
            .collect();
        if children.is_empty() {
            children.push(None);
        }
        children
            .into_iter()
            .map(move |child| (parent.clone(), child))
    });
    join_all(lookups).await.into_iter().flatten().collect()
}

/// Keys may come in any order, but each comes once, with its pairs in order.
async fn check<C: Clone + Ord + std::fmt::Debug + Send + 'static>(
    join: &Join<Parent, C>,
    expected: Vec<(Parent, C)>,
) {
    let by_key = |pairs: &[(Parent, C)]| {
        let keys = pairs.chunk_by(|(one, _), (next, _)| (&one.0, one.1) == (&next.0, next.1));
        sorted(keys.map(<[_]>::to_vec).collect())
    };
    let expected = by_key(&expected);
    assert_eq!(by_key(&pairs(join).await), expected);
    assert_eq!(
        sorted(
            join.fold(Vec::new, push_to_key, Extend::extend)
                .await
                .unwrap()
        ),
        expected
    );
}

fn push_to_key<P: OwnedRow + Clone, C>(keys: &mut Vec<Vec<(P, C)>>, pair: Pair<P, C>) {
    if pair.starts_key {
        keys.push(Vec::new());
    }
    keys.last_mut()
        .unwrap()
        .push((P::clone(&pair.parent), pair.child));
}

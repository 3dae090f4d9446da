//! The ways that people run many queries at once on the plain driver.

use futures::future::join_all;
use futures::stream::{self, StreamExt};

/// One way of overlapping queries without a group.
#[derive(Clone, Copy, Debug)]
pub enum Plain {
    /// `join_all`.
    Joined,
    /// `buffer_unordered(128)`.
    Buffered,
    /// A task for each query.
    Spawned,
}

impl Plain {
    /// Every way. A baseline is the best of them.
    pub const ALL: [Self; 3] = [Self::Joined, Self::Buffered, Self::Spawned];

    /// Its name in a row's line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Joined => "join_all",
            Self::Buffered => "buffer_unordered",
            Self::Spawned => "spawned",
        }
    }

    /// Runs `query` on each key, and returns their number. Dropping it leaves spawned tasks running.
    pub async fn run<K, F>(self, keys: Vec<K>, query: impl Fn(K) -> F) -> usize
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let count = keys.len();
        let queries = keys.into_iter().map(query);
        match self {
            Self::Joined => drop(join_all(queries).await),
            Self::Buffered => stream::iter(queries).buffer_unordered(128).collect().await,
            Self::Spawned => {
                for task in queries.map(tokio::spawn).collect::<Vec<_>>() {
                    task.await.unwrap();
                }
            }
        }
        count
    }
}

//! What grouping saves in waits, and what it costs.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use async_graphql::dataloader::{DataLoader, Loader};
use futures::future::join_all;
use futures::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use query_group::{Backend, Batcher, Client, Reply, async_trait};
use testkit::bench::{Bench, Contest, LONE, Side, leak};
use tokio::sync::oneshot;
use tokio::task::unconstrained;

use crate::keys::{KEYS, Keys};
use crate::reader::in_group;
use crate::reads::{PARTITION, one_by_one};

const HANDLERS: usize = 100;

pub(crate) async fn run(bench: &Bench) {
    if let Some(row) = bench.row("groups/waits", 3.6) {
        let relay = PARTITION
            .table
            .keyspace()
            .await
            .relay(Duration::from_millis(2));
        let reader = PARTITION.open_on(Client::new(relay.session().await)).await;
        let keys = Keys::Scattered(4);
        let nested = Side::requests("nested", LONE, move |rng| {
            let keys = keys.draw(rng);
            let handler = |keys: [i32; 2]| async move {
                in_group(keys.into_iter().map(|key| reader.ours(key))).await;
            };
            let handlers = [handler([keys[0], keys[1]]), handler([keys[2], keys[3]])];
            async move { 2 * in_group(handlers.into_iter()).await }
        });
        let in_turn = Side::requests("in turn", LONE, move |rng| {
            one_by_one(keys.draw(rng), move |key| reader.ours(key))
        });
        let plain = Side::requests("plain in turn", LONE, move |rng| {
            one_by_one(keys.draw(rng), move |key| reader.plain(key))
        });
        row.run(Contest::new(nested, [in_turn, plain])).await;
    }
    if let Some(row) = bench.row("groups/overhead", 1.75) {
        let bare = Side::requests("a bare flush loop", LONE, |rng| {
            bare_loop(Keys::Scattered(HANDLERS).draw(rng))
        });
        row.run(Contest::new(batched(), [data_loader()]).by_hand(bare))
            .await;
    }
}

/// A store that answers at once, with the key to load next.
struct Links;

fn link(key: i32) -> i32 {
    key + KEYS
}

async fn handler<F: Future<Output = i32>>(key: i32, load: impl Fn(i32) -> F) {
    assert_eq!(load(load(key).await).await, link(link(key)));
}

#[async_trait]
impl Backend for Links {
    type Query = i32;
    type Answer = i32;

    async fn flush(&self, queries: Vec<(i32, Reply<i32>)>) {
        Reply::send_all(queries.into_iter().map(|(key, reply)| (reply, link(key))));
    }
}

fn batched() -> Side {
    let links = leak(Batcher::new(Links));
    let load = move |key| async move { links.call(key).await.unwrap() };
    Side::requests("ours", LONE, move |rng| {
        let handlers = Keys::Scattered(HANDLERS)
            .draw(rng)
            .into_iter()
            .map(move |key| handler(key, load));
        async move { 2 * in_group(handlers).await }
    })
}

impl Loader<i32> for Links {
    type Value = i32;
    type Error = Infallible;

    async fn load(&self, keys: &[i32]) -> Result<HashMap<i32, i32>, Infallible> {
        Ok(keys.iter().map(|&key| (key, link(key))).collect())
    }
}

fn data_loader() -> Side {
    let links = DataLoader::new(Links, tokio::spawn).delay(Duration::ZERO);
    let links = leak(links.max_batch_size(HANDLERS));
    let load = move |key| async move { links.load_one(key).await.unwrap().unwrap() };
    Side::requests("DataLoader", LONE, move |rng| {
        let handlers = Keys::Scattered(HANDLERS)
            .draw(rng)
            .into_iter()
            .map(move |key| handler(key, load));
        async move { 2 * join_all(handlers).await.len() }
    })
}

/// Polls the handlers, answers what they asked, and repeats. It could serve no real backend.
async fn bare_loop(keys: Vec<i32>) -> usize {
    let asked = Mutex::new(Vec::new());
    let load = |key| {
        let (reply, answer) = oneshot::channel();
        asked.lock().push((key, reply));
        async { answer.await.unwrap() }
    };
    let mut handlers: FuturesUnordered<_> = keys.iter().map(|&key| handler(key, load)).collect();
    let all = poll_fn(|context| {
        while !handlers.is_empty() {
            if handlers.poll_next_unpin(context).is_pending() {
                for (key, reply) in asked.lock().drain(..) {
                    reply.send(link(key)).unwrap();
                }
            }
        }
        Poll::Ready(2 * keys.len())
    });
    unconstrained(all).await
}

//! `service/redis`: the example backend, against a `GET` for each key.

use futures::future::join_all;
use query_group::{Batcher, QueryGroup};
use rand::rngs::StdRng;
use rand::seq::index::sample;
use redis::{AsyncCommands, Pipeline};
use testkit::bench::{BUSY, Bench, Contest, Side, leak};

use crate::backend::Redis;
use crate::data::body_of;
use crate::redis_server::RedisServer;
use crate::social::KEYS;

pub(crate) async fn run(bench: &Bench) {
    for (name, target, count) in [
        ("service/redis", Some(1.5), 64),
        ("service/redis-one", None, 1),
    ] {
        let Some(row) = bench.row(name, target) else {
            continue;
        };
        let server = RedisServer::start();
        let connection = leak(server.connect().await);
        let values = leak(Vec::from_iter((0..KEYS as i32).map(body_of)));
        let mut fill = Pipeline::new();
        for (key, value) in values.iter().enumerate() {
            fill.set(key, value);
        }
        fill.exec_async(&mut connection.clone()).await.unwrap();

        let keys = move |rng: &mut StdRng| sample(rng, KEYS, count).into_vec();
        let check = move |key: usize, value: Option<Vec<u8>>| {
            assert_eq!(value.unwrap(), values[key].as_bytes());
        };
        let cache = leak(Batcher::new(Redis(connection.clone())));
        let ours = Side::requests("ours", BUSY, move |rng| {
            let get = move |key: usize| async move {
                check(key, cache.call(key.to_string()).await.unwrap().unwrap());
            };
            let group = QueryGroup::from_iter(keys(rng).into_iter().map(get));
            async { group.run().await.len() }
        });
        let plain = Side::requests("join_all", BUSY, move |rng| {
            let get = move |key: usize| async move {
                check(key, connection.clone().get(key.to_string()).await.unwrap());
            };
            let all = join_all(keys(rng).into_iter().map(get));
            async { all.await.len() }
        });
        row.run(Contest::new(ours, [plain])).await;
    }
}

//! The Redis example's backend, beside Cassandra.

use query_group::{Batcher, Client, QueryGroup, counted};
use redis::{AsyncTypedCommands, RedisResult};

use crate::backend::Redis;
use crate::data;
use crate::fixture::{fused_keys, name_of, tapped};
use crate::redis_server::RedisServer;

type Described = (String, RedisResult<Option<Vec<u8>>>);

fn users<'a>(db: &'a Client, cache: &'a Batcher<Redis>) -> QueryGroup<'a, Described> {
    let describe = move |user: i32| async move {
        let (name, status) = tokio::join!(name_of(db, user), cache.call(user.to_string()));
        (name, status.unwrap())
    };
    (0..10).map(describe).collect()
}

#[tokio::test]
async fn redis_and_cassandra_share_one_flush() {
    let ((db, tap), server) = (tapped().await, RedisServer::start());
    let mut admin = server.connect().await;
    let status = |user| (user % 2 == 0).then(|| vec![0xff, user as u8]);
    for user in (0..10).step_by(2) {
        admin.set(user, status(user).unwrap()).await.unwrap();
    }
    let cache = Batcher::new(Redis(server.connect().await));
    db.explain(crate::fixture::NAME).await.unwrap();

    let (answers, counts) = counted(users(&db, &cache).run()).await;
    for (user, (name, found)) in (0..).zip(answers) {
        assert_eq!((name, found.unwrap()), (data::name_of(user), status(user)));
    }
    assert_eq!((counts.flushes, counts.queries), (1, 20));
    let sent = tap.take_requests();
    assert_eq!(sent.len(), 1);
    assert_eq!(fused_keys(&sent, "users"), Vec::from_iter(0..10));
    let mut info = redis::cmd("INFO");
    let calls = info.arg("commandstats").query_async::<String>(&mut admin);
    let calls = calls.await.unwrap();
    assert!(calls.contains("cmdstat_mget:calls=1,"), "{calls}");

    assert_eq!(cache.call("0".into()).await, Ok(Ok(status(0))));
    assert_eq!(cache.call("1".into()).await, Ok(Ok(None)));
}

#[tokio::test]
async fn a_store_that_is_down_fails_only_its_own_callers() {
    let ((db, _tap), server) = (tapped().await, RedisServer::start());
    let cache = Batcher::new(Redis(server.connect().await));
    drop(server);
    for (user, (name, status)) in (0..).zip(users(&db, &cache).run().await) {
        assert_eq!(name, data::name_of(user));
        assert!(status.unwrap_err().is_io_error());
    }
}

//! A backend that answers a flush of `GET`s with one `MGET`.

use query_group::{Backend, Reply, async_trait};
use redis::RedisResult;
use redis::aio::MultiplexedConnection;

pub(crate) struct Redis(pub(crate) MultiplexedConnection);

#[async_trait]
impl Backend for Redis {
    type Query = String;
    /// `None` if the key is missing or, as always with `MGET`, holds something other than a string.
    type Answer = RedisResult<Option<Vec<u8>>>;

    async fn flush(&self, queries: Vec<(String, Reply<Self::Answer>)>) {
        let (keys, replies): (Vec<_>, Vec<_>) = queries.into_iter().unzip();
        let mut mget = redis::cmd("MGET");
        let values: RedisResult<Vec<_>> = mget.arg(keys).query_async(&mut self.0.clone()).await;
        let replies = replies.into_iter();
        match values {
            Ok(values) => Reply::send_all(replies.zip(values.into_iter().map(Ok))),
            Err(error) => Reply::send_all(replies.map(|reply| (reply, Err(error.clone())))),
        }
    }
}

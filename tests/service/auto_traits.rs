//! Pins which public types and futures are `Send` and `Sync`. Compiling is the test.

use std::cell::Cell;
use std::future::ready;
use std::rc::Rc;
use std::time::Duration;

use query_group::*;
use scylla::response::PagingState;
use scylla::routing::Token;
use scylla::statement::batch::Batch;
use scylla::statement::prepared::PreparedStatement;

use crate::backend::Redis;

fn send(_: impl Send) {}
fn send_sync(_: impl Send + Sync) {}
fn shareable<T: Send + Sync + Unpin + 'static>() {}

/// A member that is `Send` and not `Sync`.
async fn unshared() -> Result<u8, Error> {
    let cell = Cell::new(0);
    tokio::task::yield_now().await;
    Ok(cell.get())
}

#[test]
fn types_can_be_shared_between_threads() {
    shareable::<(Client, ClientBuilder, Rows, RowStream<(String,)>, Stats)>();
    shareable::<(Error, FailedWrite, BoundValues, Explanation, Reason)>();
    shareable::<(Batcher<Redis>, Reply<u8>, Counts, QueryGroup<'_, u8>)>();
}

#[test]
fn groups_are_send_and_sync_though_their_members_are_only_send() {
    send_sync(QueryGroup::from_iter([unshared()]).run());
    send_sync(QueryGroup::from_iter([unshared()]).try_run());
    let flow = || {
        let mut flow = Flow::new(1);
        flow.add(unshared());
        flow
    };
    send_sync(flow().run());
    send_sync(flow().try_run());
}

#[tokio::test]
async fn wrappers_are_whatever_their_future_is() {
    send_sync(grouped(ready(())));
    send_sync(counted(ready(())));
    send(counted(grouped(unshared())));
    assert_eq!(*counted(grouped(ready(Rc::new(7)))).await.0, 7);
}

#[test]
fn calls_are_send_and_sync() {
    let _ = |db: &Client, prepared: &PreparedStatement, batch: &Batch, cache: &Batcher<Redis>| {
        let (start, values) = (PagingState::start, (1, "borrowed"));
        send_sync(db.query("", values));
        send_sync(db.query(prepared, &values));
        send_sync(db.query_page("", values, start()));
        send_sync(db.query_page_near(Token::new(0), "", values, start()));
        send_sync(db.query_stream::<(String,)>("", values));
        send_sync(db.batch(batch, (values,)));
        send_sync(db.fire("", values));
        send_sync(db.wait_fired());
        send_sync(db.close(Duration::ZERO));
        send_sync(db.explain(""));
        send_sync(cache.call(String::new()));
    };
}

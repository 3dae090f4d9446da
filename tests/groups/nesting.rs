use std::cell::Cell;
use std::rc::Rc;

use futures::future::{BoxFuture, FutureExt};
use futures::stream::{self, StreamExt};
use query_group::{QueryGroup, grouped};
use tokio::join;

use crate::echo::{Db, ask, chain, delayed, instant, sent};

#[tokio::test(start_paused = true)]
async fn two_handlers_wait_four_times_in_turn_twice_grouped_and_once_nested() {
    let db = &delayed(|_| 1);
    let handlers = [[1, 2], [3, 4]];

    for queries in handlers {
        chain(db, queries).await;
    }
    assert_eq!(sent(db), [[1], [2], [3], [4]]);

    let group = QueryGroup::from_iter(handlers.map(|queries| chain(db, queries)));
    assert_eq!(group.run().await, [2, 4]);
    assert_eq!(sent(db), [[1, 3], [2, 4]]);

    let nested =
        |queries: [u32; 2]| QueryGroup::from_iter(queries.map(|query| ask(db, query))).run();
    assert_eq!(
        QueryGroup::from_iter(handlers.map(nested)).run().await,
        handlers
    );
    assert_eq!(sent(db), [[1, 2, 3, 4]]);
}

#[tokio::test(start_paused = true)]
async fn the_deepest_chain_sets_the_number_of_flushes() {
    let db = &delayed(|_| 1);
    let group = QueryGroup::from_iter([10..11, 20..22, 30..35].map(|queries| chain(db, queries)));
    assert_eq!(group.run().await, [10, 21, 34]);
    assert_eq!(
        sent(db),
        [&[10, 20, 30][..], &[21, 31], &[32], &[33], &[34]]
    );
}

#[tokio::test(start_paused = true)]
async fn groups_nested_a_hundred_deep_flush_once() {
    fn level(db: &Db, depth: u32) -> BoxFuture<'_, u32> {
        let mut group = QueryGroup::named(format!("level {depth}"));
        group.add(ask(db, depth));
        if depth < 100 {
            group.add(level(db, depth + 1));
        }
        group.run().map(|sums| sums.iter().sum()).boxed()
    }
    let db = instant();
    assert_eq!(level(&db, 1).await, 5050);
    assert_eq!(sent(&db), [Vec::from_iter(1..=100)]);
}

#[tokio::test(start_paused = true)]
async fn a_group_belongs_to_where_it_runs_not_where_it_was_built() {
    let db = &instant();
    let build = |first| QueryGroup::from_iter([ask(db, first), ask(db, first + 1)]);
    let (built_inside, _) = grouped(async { (build(1).run(), ask(db, 9).await) }).await;
    let built_outside = build(3);
    assert_eq!(sent(db), [[9]]);

    built_inside.await;
    grouped(async { join!(built_outside.run(), ask(db, 5)) }).await;
    assert_eq!(sent(db), [&[1, 2][..], &[3, 4, 5]]);
}

#[tokio::test(start_paused = true)]
async fn groups_in_turn_flush_in_turn() {
    let db = &instant();
    let both = async || {
        for queries in [[1, 2], [3, 4]] {
            QueryGroup::from_iter(queries.map(|query| ask(db, query)))
                .run()
                .await;
        }
    };
    both().await;
    grouped(both()).await;
    assert_eq!(sent(db), [[1, 2], [3, 4], [1, 2], [3, 4]]);
}

#[test]
fn a_group_with_no_query_is_ready_at_once() {
    assert_eq!(QueryGroup::<u8>::new().run().now_or_never(), Some(vec![]));
    assert_eq!(
        QueryGroup::from_iter([async { 7 }]).run().now_or_never(),
        Some(vec![7])
    );
}

#[tokio::test(start_paused = true)]
async fn a_member_with_no_query_keeps_its_place() {
    let db = instant();
    let mut group = QueryGroup::new();
    group.add(ask(&db, 1));
    group.add(async { 2 });
    group.extend([ask(&db, 3)]);
    assert_eq!(group.run().await, [1, 2, 3]);
    assert_eq!(sent(&db), [[1, 3]]);
}

#[tokio::test(start_paused = true)]
async fn try_run_stops_at_the_first_error() {
    let db = &instant();
    let member = async |first| {
        if ask(db, first).await == 20 {
            Err("twenty")
        } else {
            Ok(ask(db, first + 1).await)
        }
    };
    assert_eq!(
        QueryGroup::from_iter([10, 30].map(member)).try_run().await,
        Ok(vec![11, 31])
    );
    assert_eq!(sent(db), [[10, 30], [11, 31]]);
    assert_eq!(
        QueryGroup::from_iter([10, 20, 30].map(member))
            .try_run()
            .await,
        Err("twenty")
    );
    assert_eq!(sent(db), [[10, 20, 30]]);
}

#[tokio::test(start_paused = true)]
async fn grouped_takes_streams_and_futures_that_are_not_send() {
    let (db, total) = (&instant(), Rc::new(Cell::new(0)));
    let answers = stream::iter(0..5)
        .map(|query| ask(db, query))
        .buffer_unordered(3);
    grouped(answers.for_each(async |answer| total.set(total.get() + answer))).await;
    assert_eq!(total.get(), 10);
    assert_eq!(sent(db), [&[0, 1, 2][..], &[3, 4]]);
}

#[test]
fn futures_are_send_and_sync_though_members_are_only_send() {
    fn check(_: impl Send + Sync) {}
    let group = || QueryGroup::from_iter([async { Ok::<_, Cell<u8>>(Cell::new(1)) }]);
    check(group());
    check(group().run());
    check(group().try_run());
    check(instant().call(1));
}

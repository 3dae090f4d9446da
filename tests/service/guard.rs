//! `counted`, as a user's test would use it.

use query_group::{QueryGroup, counted, grouped};

use crate::data;
use crate::fixture::{name_of, tapped};

#[tokio::test]
async fn it_tells_a_loop_from_a_group() {
    let (db, tap) = tapped().await;
    let group = QueryGroup::from_iter((0..8).map(|user| name_of(&db, user)));
    let (names, counts) = counted(group.run()).await;
    assert_eq!(names, Vec::from_iter((0..8).map(data::name_of)));
    assert_eq!((counts.flushes, counts.queries), (1, 8));
    assert_eq!(tap.take_requests().len(), 1);

    let in_turn = async {
        for user in 0..8 {
            name_of(&db, user).await;
        }
    };
    let ((), counts) = counted(grouped(in_turn)).await;
    assert_eq!((counts.flushes, counts.queries), (8, 8));
    assert_eq!(tap.take_requests().len(), 8);
}

#[tokio::test]
async fn it_counts_only_its_own_future() {
    let (db, _tap) = tapped().await;
    let two_deep = async {
        name_of(&db, 1).await;
        name_of(&db, 2).await;
    };
    let others = QueryGroup::from_iter((10..20).map(|user| name_of(&db, user))).run();
    let (((), counts), _) = grouped(async { tokio::join!(counted(two_deep), others) }).await;
    assert_eq!((counts.flushes, counts.queries), (2, 2));
    assert_eq!((db.stats().flushes, db.stats().queries), (2, 12));
}

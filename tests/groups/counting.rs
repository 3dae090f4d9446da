use query_group::{Counts, counted, grouped};
use tokio::join;

use crate::echo::{ask, chain, instant, sent};

fn counts(flushes: u64, queries: u64) -> Counts {
    Counts { flushes, queries }
}

#[tokio::test(start_paused = true)]
async fn counting_makes_no_group() {
    let db = instant();
    let both = async || join!(ask(&db, 1), ask(&db, 2));
    assert_eq!(counted(both()).await, ((1, 2), counts(2, 2)));
    assert_eq!(counted(grouped(both())).await.1, counts(1, 2));
    assert_eq!(sent(&db), [&[1][..], &[2], &[1, 2]]);
}

#[tokio::test(start_paused = true)]
async fn a_member_is_counted_apart_without_leaving_its_group() {
    let db = instant();
    let members = async { join!(biased; counted(chain(&db, [1, 2])), chain(&db, [3, 4, 5])) };
    let (((_, member), _), whole) = counted(grouped(members)).await;
    assert_eq!((member, whole), (counts(2, 2), counts(3, 5)));
    assert_eq!(sent(&db), [&[1, 3][..], &[2, 4], &[5]]);
}

#[tokio::test(start_paused = true)]
async fn two_backends_share_one_flush() {
    let (left, right) = (instant(), instant());
    let members = async { join!(ask(&left, 1), ask(&right, 2), ask(&left, 3), ask(&right, 4)) };
    assert_eq!(counted(grouped(members)).await.1, counts(1, 4));
    assert_eq!(sent(&left), [[1, 3]]);
    assert_eq!(sent(&right), [[2, 4]]);
}

#[tokio::test(start_paused = true)]
async fn uncounted_and_unsent_calls_are_left_out() {
    let (db, housekeeping) = (instant(), instant().uncounted());
    let work = async {
        ask(&housekeeping, 1).await;
        assert!(futures::poll!(db.call(2)).is_pending());
        ask(&db, 3).await
    };
    assert_eq!(counted(grouped(work)).await, (3, counts(1, 1)));
    assert_eq!(sent(&housekeeping), [[1]]);
    assert_eq!(sent(&db), [[3]]);
}

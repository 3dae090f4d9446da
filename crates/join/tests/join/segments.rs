//! How segments are run, saved and resumed, and how far reading runs ahead.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use query_group::Client;
use query_group_join::{Error, Pair, Segment};
use scylla::errors::DbError;
use scylla::statement::Consistency;
use testkit::{Fault, Keyspace, Sent, Tap};

use crate::{
    ORDERS, OrderJoin, bounds, load_orders, orders, pairs, scans, sorted, tapped, whole_ring,
};

fn keep(pairs: &mut Vec<((i32,), (i32,))>, pair: Pair<(i32,), (i32,)>) {
    pairs.push((*pair.parent, pair.child));
}

/// What is sent from now until there are `at_least` requests and a moment more has passed.
async fn settle(tap: &Tap, at_least: usize) -> Vec<Sent> {
    let mut sent = Vec::new();
    let enough = async {
        while sent.len() < at_least {
            tokio::time::sleep(Duration::from_millis(5)).await;
            sent.extend(tap.take());
        }
    };
    tokio::time::timeout(Duration::from_secs(20), enough)
        .await
        .expect("the requests are sent");
    tokio::time::sleep(Duration::from_millis(200)).await;
    sent.extend(tap.take());
    sent
}

#[tokio::test]
async fn a_failed_job_is_finished_from_saved_segments_by_other_clients() {
    let keyspace = Keyspace::new(&ORDERS).await;
    let (tap, db) = tapped(&keyspace).await;
    let expected = load_orders(db.session(), 0..200, 0..2).await;
    let join = orders().min_segments(8).prepare(&db).await.unwrap();
    let broken = [join.segments()[2], join.segments()[5]];
    let is_broken = move |sent: &Sent| broken.iter().any(|segment| segment.end() == bounds(sent).1);
    tap.set_faults(move |sent| {
        (scans(sent, "details") && is_broken(sent)).then_some(Fault::Refuse(DbError::Unauthorized))
    });
    let error = join.fold(Vec::new, keep, Extend::extend).await.unwrap_err();
    assert!(matches!(error, Error::Read { segment, .. } if broken.contains(&segment)));

    let mut to_do: BTreeSet<String> = join.segments().iter().map(Segment::to_string).collect();
    let mut found = Vec::new();
    let results: Vec<_> = join.fold_segments(Vec::new, keep).collect().await;
    for (segment, pairs) in results.into_iter().flatten() {
        assert!(to_do.remove(&segment.to_string()));
        found.extend(pairs);
    }
    assert_eq!(to_do, broken.map(|segment| segment.to_string()).into());

    for saved in to_do {
        let segment: Segment = saved.parse().unwrap();
        let (tap, db) = tapped(&keyspace).await;
        let join = orders()
            .prepare(&db)
            .await
            .unwrap()
            .over([segment])
            .unwrap();
        tap.take();
        found.extend(pairs(&join).await);
        let sent: Vec<_> = tap.take().iter().map(bounds).collect();
        assert_eq!(sent, [(segment.start(), segment.end()); 2]);
    }
    assert_eq!(sorted(found), expected);

    assert_eq!(pairs(&join.over([]).unwrap()).await, []);
    let error = join.over([broken[0], broken[1], broken[0]]).unwrap_err();
    assert_eq!(
        error.to_string(),
        format!("segments {0} and {0} overlap", broken[0])
    );
}

#[tokio::test]
async fn reading_runs_ahead_by_one_page_and_no_more_segments_than_the_limit() {
    let keyspace = Keyspace::new(&ORDERS).await;
    let (tap, db) = tapped(&keyspace).await;
    load_orders(db.session(), 0..100, 0..200).await;
    let start = |join: OrderJoin| {
        tap.take();
        tokio::spawn(async move { join.fold(Vec::new, keep, Extend::extend).await })
    };

    // While nothing is answered, three segments far apart have asked for both first pages.
    let join = orders()
        .parallelism(3)
        .consistency(Consistency::One)
        .prepare(&db)
        .await
        .unwrap();
    tap.fail_next(100, Fault::LoseRequest);
    let job = start(join.clone());
    let sent = settle(&tap, 6).await;
    let first = join
        .segments()
        .iter()
        .step_by(join.segments().len().div_ceil(3))
        .flat_map(|segment| [(segment.start(), segment.end()); 2]);
    assert_eq!(
        sorted(sent.iter().map(bounds).collect()),
        first.collect::<Vec<_>>()
    );
    assert!(
        sent.iter()
            .all(|sent| sent.consistency == Some(Consistency::One))
    );
    job.abort();

    // The merge waits for details, and the second page of orders is fetched meanwhile.
    tap.clear_faults();
    let join = whole_ring(orders().page_size(10).prepare(&db).await.unwrap());
    tap.set_faults(|sent| scans(sent, "details").then_some(Fault::LoseRequest));
    let job = start(join);
    let sent = settle(&tap, 3).await;
    assert_eq!(sent.iter().filter(|sent| scans(sent, "orders")).count(), 2);
    job.abort();

    // Of 40 pages, a consumer that stops causes only a few to be read, and dropping it no more.
    tap.clear_faults();
    let join = whole_ring(orders().page_size(500).prepare(&db).await.unwrap());
    tap.take();
    let mut stream = join.pairs();
    stream.try_next().await.unwrap().unwrap();
    assert!(settle(&tap, 3).await.len() <= 8);
    drop(stream);
    assert!(settle(&tap, 0).await.len() <= 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn folds_run_on_several_threads_at_once_and_pass_on_a_panic() {
    let keyspace = Keyspace::new(&ORDERS).await;
    let db = Client::new(keyspace.session().await);
    load_orders(db.session(), 0..50, 0..1).await;
    let halves = [
        Segment::new(i64::MIN, 0).unwrap(),
        Segment::new(0, i64::MAX).unwrap(),
    ];
    let join = orders()
        .parallelism(2)
        .prepare(&db)
        .await
        .unwrap()
        .over(halves)
        .unwrap();

    // Each half blocks at its first pair until the other is there too.
    let (arrived, changed) = (std::sync::Mutex::new(0), std::sync::Condvar::new());
    let meet = move || {
        *arrived.lock().unwrap() += 1;
        changed.notify_all();
        let wait =
            changed
                .wait_timeout_while(arrived.lock().unwrap(), Duration::from_secs(20), |n| *n < 2);
        !wait.unwrap().1.timed_out()
    };
    let step = move |met: &mut Vec<bool>, _| {
        if met.is_empty() {
            met.push(tokio::task::block_in_place(&meet));
        }
    };
    assert_eq!(
        join.fold(Vec::new, step, Extend::extend).await.unwrap(),
        [true, true]
    );

    let job = tokio::spawn(async move {
        join.fold(|| (), |(), _| panic!("in a step"), |(), ()| ())
            .await
    });
    assert_eq!(
        job.await.unwrap_err().into_panic().downcast_ref(),
        Some(&"in a step")
    );
}

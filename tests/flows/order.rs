//! The window, and which member gets a slot.

use futures::future::join_all;
use query_group::{Flow, QueryGroup, grouped};
use rand::Rng;
use rand::rngs::StdRng;
use testkit::{Seed, cases};

use crate::echo::{ask, chain, delayed, instant, sent};
use crate::log::{Log, minutes};

/// The minutes that independent jobs take, with their costs given.
async fn total(slots: usize, lengths: &[u64]) -> u64 {
    let log = Log::new();
    let mut flow = Flow::new(slots);
    for (index, &length) in lengths.iter().enumerate() {
        flow.add(log.job(index, length)).cost(minutes(length));
    }
    assert_eq!(flow.try_run().await, Ok(Vec::from_iter(0..lengths.len())));
    log.now()
}

/// How many times faster a flow is than fixed batches, on 8 slots and 8,000 jobs.
async fn gain_over_batches(length: fn(&mut StdRng) -> u64) -> f64 {
    let mut rng = Seed::from_env().rng();
    let lengths = Vec::from_iter((0..8000).map(|_| length(&mut rng)));
    let log = Log::new();
    for batch in lengths.chunks(8) {
        join_all(batch.iter().map(|&length| log.job((), length))).await;
    }
    log.now() as f64 / total(8, &lengths).await as f64
}

#[tokio::test(start_paused = true)]
async fn the_longest_jobs_start_first() {
    assert_eq!(total(2, &[1, 1, 1, 2, 2, 3]).await, 5);
}

#[tokio::test(start_paused = true)]
async fn with_no_costs_the_window_slides_in_the_order_added() {
    let log = Log::new();
    let mut flow = Flow::new(2);
    flow.extend(
        [("a", 3), ("b", 1), ("c", 1), ("d", 2), ("e", 1)]
            .map(|(name, length)| log.job(name, length)),
    );
    flow.try_run().await.unwrap();
    assert_eq!(
        log.starts(),
        [("a", 0), ("b", 0), ("c", 1), ("d", 2), ("e", 3)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_short_job_that_leads_to_long_ones_starts_first() {
    let log = Log::new();
    let mut flow = Flow::new(2);
    let mut add = |name, length, after: Option<_>| {
        let member = flow.add(log.job(name, length)).cost(minutes(length));
        after
            .into_iter()
            .fold(member, |member, other| member.after(other))
            .id()
    };
    add("x", 3, None);
    add("y", 3, None);
    let head = add("head", 1, None);
    let middle = add("middle", 2, Some(head));
    add("tail", 4, Some(middle));
    flow.try_run().await.unwrap();
    assert_eq!(
        log.starts(),
        [("head", 0), ("x", 0), ("middle", 1), ("tail", 3), ("y", 3)]
    );
    assert_eq!(log.now(), 7);
}

#[tokio::test(start_paused = true)]
async fn the_total_is_never_above_the_mean_load_plus_the_longest() {
    let mut rng = Seed::from_env().rng();
    for _ in 0..cases(200) {
        let (slots, most) = (rng.random_range(1..12), rng.random_range(1..100));
        let lengths =
            Vec::from_iter((0..rng.random_range(1..60)).map(|_| rng.random_range(0..=most)));
        let (sum, longest) = (lengths.iter().sum::<u64>(), *lengths.iter().max().unwrap());
        let took = total(slots as usize, &lengths).await;
        assert!(
            took <= sum / slots + longest,
            "{took} for {lengths:?} on {slots}"
        );
        assert!(
            took * slots >= sum,
            "the limit of {slots} was passed by {lengths:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn evenly_spread_sizes_beat_fixed_batches() {
    // The longest of 8 is on average 1.8 times the mean, over four deviations above this bound.
    let gain = gain_over_batches(|rng| rng.random_range(0..=40)).await;
    assert!(gain >= 1.75, "{gain}");
}

#[tokio::test(start_paused = true)]
async fn a_few_large_jobs_beat_fixed_batches_by_more() {
    let gain = gain_over_batches(|rng| {
        if rng.random_ratio(1, 20) {
            50
        } else {
            rng.random_range(1..=2)
        }
    })
    .await;
    assert!(gain >= 4.0, "{gain}");
}

#[tokio::test(start_paused = true)]
async fn a_new_member_joins_the_next_flush_whatever_the_patience() {
    for patience in [query_group::DEFAULT_PATIENCE, std::time::Duration::MAX] {
        let db = &delayed(|_| 1).with_patience(patience);
        let mut flow = Flow::<_, ()>::new(2);
        flow.extend(
            [10..14, 20..21, 30..32, 40..41].map(async |queries| Ok(chain(db, queries).await)),
        );
        assert_eq!(flow.try_run().await, Ok(vec![13, 20, 31, 40]));
        assert_eq!(sent(db), [[10, 20], [11, 30], [12, 31], [13, 40]]);
    }
}

#[tokio::test(start_paused = true)]
async fn flows_nest_at_a_limit_of_one_and_share_the_flush_of_their_group() {
    let db = &instant();
    let inner = |first: u32| {
        let mut flow = Flow::<_, ()>::new(1);
        for query in [first, first + 1] {
            flow.add(async move { Ok(ask(db, query).await) })
                .exclusive("same name");
        }
        flow.try_run()
    };
    let outer = |first: u32| {
        let mut flow = Flow::new(1);
        flow.add(inner(first)).exclusive("same name");
        flow.add(inner(first + 2));
        flow.try_run()
    };
    let flows = QueryGroup::from_iter([outer(10), outer(20)]).try_run();
    let (outputs, _) = grouped(async { tokio::join!(flows, ask(db, 9)) }).await;
    assert_eq!(
        outputs.unwrap(),
        [[[10, 11], [12, 13]], [[20, 21], [22, 23]]]
    );
    assert_eq!(
        sent(db),
        [&[10, 20, 9][..], &[11, 21], &[12, 22], &[13, 23]]
    );
}

#[test]
fn the_futures_are_send_and_sync() {
    fn check(_: impl Send + Sync) {}
    let flow = || Flow::<std::cell::Cell<u8>, std::cell::Cell<u8>>::new(1);
    check(flow().run());
    check(flow().try_run());
}

#[tokio::test]
async fn an_empty_flow_is_done() {
    assert_eq!(Flow::<u8, u8>::new(usize::MAX).run().await, []);
}

#[test]
#[should_panic = "a flow's limit must be at least 1"]
fn a_limit_of_zero_is_refused() {
    let _ = Flow::<(), ()>::new(0);
}

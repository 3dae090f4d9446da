//! The order in which waiting work is served.

use crate::plan::Turns;

type Pairs = Turns<u32, Vec<u32>>;

fn push(turns: &mut Pairs, queries: impl IntoIterator<Item = u32>) {
    queries.into_iter().for_each(|query| turns.push(query));
}

/// The next requests, each of two queries.
fn serve(turns: &mut Pairs, count: usize) -> Vec<Vec<u32>> {
    let next = || turns.next(|queries| queries.chunks(2).map(Vec::from).collect());
    std::iter::from_fn(next).take(count).collect()
}

#[test]
fn queries_that_wait_are_planned_together() {
    let mut turns = Pairs::default();
    push(&mut turns, [1]);
    push(&mut turns, [2]);
    assert_eq!(serve(&mut turns, 9), [[1, 2]]);
    assert!(turns.is_empty());
}

#[test]
fn a_small_plan_takes_turns_with_a_huge_one() {
    let mut turns = Pairs::default();
    push(&mut turns, 100..10_000);
    serve(&mut turns, 1);
    push(&mut turns, 0..4);
    assert_eq!(
        serve(&mut turns, 5),
        [[102, 103], [0, 1], [104, 105], [2, 3], [106, 107]]
    );
}

#[test]
fn a_stream_of_small_plans_does_not_starve_a_huge_one() {
    let mut turns = Pairs::default();
    push(&mut turns, 100..120);
    let mut served = Vec::new();
    for small in 0..20 {
        served.extend(serve(&mut turns, 1).concat());
        push(&mut turns, [small]);
    }
    assert!(served.contains(&119), "{served:?}");
}

#[test]
fn pruning_reaches_the_pool_and_the_plans_and_leaves_no_empty_turn() {
    let mut turns = Pairs::default();
    push(&mut turns, 0..6);
    serve(&mut turns, 1);
    push(&mut turns, [6, 7]);
    turns.prune(
        |request| request,
        |queries| queries.retain(|&query| query == 5),
    );
    push(&mut turns, [8]);
    assert_eq!(serve(&mut turns, 9), [[5], [8]]);
    assert!(turns.is_empty());
}

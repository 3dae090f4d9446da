use std::time::Duration;

use query_group::{Flow, History};

use crate::log::{Log, minutes};

/// The minutes that the jobs take on two slots, with no costs given.
async fn run(history: &History) -> u64 {
    let log = Log::new();
    let mut flow = Flow::new(2).with_history(history);
    for (name, length) in [("a", 1), ("b", 1), ("c", 1), ("d", 2), ("e", 2), ("f", 3)] {
        flow.add(log.job(name, length)).name(name);
    }
    flow.try_run().await.unwrap();
    log.now()
}

#[tokio::test(start_paused = true)]
async fn a_second_run_uses_the_costs_of_the_first_and_so_does_a_saved_copy() {
    let history = History::new();
    assert_eq!(run(&history).await, 6);
    let saved = serde_json::to_string(&history.entries()).unwrap();
    assert_eq!(run(&history).await, 5);

    let entries: Vec<(String, Duration)> = serde_json::from_str(&saved).unwrap();
    assert_eq!(run(&History::from_iter(entries)).await, 5);
}

#[tokio::test(start_paused = true)]
async fn a_given_cost_beats_a_learned_one_and_an_unknown_one_is_the_mean() {
    let history = History::from_iter([("given", minutes(100)), ("learned", minutes(9))]);
    let log = Log::new();
    let mut flow = Flow::new(1).with_history(&history);
    flow.add(log.job("given", 1)).name("given").cost(minutes(1));
    flow.add(log.job("unknown", 1));
    flow.add(log.job("learned", 1)).name("learned");
    flow.try_run().await.unwrap();
    assert_eq!(log.starts(), [("learned", 0), ("unknown", 1), ("given", 2)]);
}

#[tokio::test(start_paused = true)]
async fn a_cost_follows_successful_runs_only_and_leaves_out_the_wait_for_a_slot() {
    let history = History::from_iter([("good", minutes(10)), ("bad", minutes(20))]);
    let log = Log::new();
    let mut flow = Flow::new(1).with_history(&history);
    flow.add(log.job("good", 2)).name("good");
    flow.add(log.failing("bad", 2)).name("bad");
    flow.run().await;
    assert_eq!(
        history.entries(),
        [("bad".into(), minutes(20)), ("good".into(), minutes(6))]
    );
}

#[tokio::test(start_paused = true)]
async fn the_longest_possible_costs_do_not_overflow() {
    let log = Log::new();
    let mut flow = Flow::new(1);
    let first = flow.add(log.job("first", 1)).cost(Duration::MAX).id();
    flow.add(log.job("second", 1))
        .cost(Duration::MAX)
        .after(first);
    flow.add(log.job("unknown", 1));
    assert_eq!(flow.try_run().await, Ok(vec!["first", "second", "unknown"]));
}

#[test]
fn a_history_holds_as_many_names_as_it_was_told_and_no_more() {
    for capacity in [0, 1, 6, 100] {
        let mut history = History::with_capacity(capacity);
        history.extend((0..capacity).map(|name| (name.to_string(), minutes(1))));
        assert_eq!(history.entries().len(), capacity);
        history.extend((0..1000).map(|name| (format!("new {name}"), minutes(1))));
        assert_eq!(history.entries().len(), capacity);
    }
}

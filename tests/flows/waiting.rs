//! Dependencies, events, resources and failures.

use std::future::pending;

use query_group::{Flow, MemberError, MemberId};
use rand::Rng;
use testkit::{Seed, cases};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::log::{Log, minutes};

#[tokio::test(start_paused = true)]
async fn a_member_waits_for_all_its_dependencies() {
    let log = Log::new();
    let mut flow = Flow::new(8);
    let (a, b) = (
        flow.add(log.job("a", 1)).id(),
        flow.add(log.job("b", 3)).id(),
    );
    flow.add(log.job("c", 1)).after(a).after(b).after(a);
    assert_eq!(flow.try_run().await, Ok(vec!["a", "b", "c"]));
    assert_eq!(log.starts(), [("a", 0), ("b", 0), ("c", 3)]);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_an_event_holds_no_slot_or_resource() {
    let (log, (ring, bell)) = (Log::new(), oneshot::channel());
    let mut flow = Flow::new(1);
    flow.add(log.job("timed", 1))
        .wait_for(sleep(minutes(10)))
        .exclusive("desk");
    flow.add(log.job("rung", 1))
        .wait_for(bell)
        .wait_for(async {});
    flow.add(async {
        let done = log.job("ringer", 2).await;
        ring.send(()).unwrap();
        done
    })
    .exclusive("desk");
    flow.try_run().await.unwrap();
    assert_eq!(log.starts(), [("ringer", 0), ("rung", 2), ("timed", 10)]);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_resource_holds_no_slot() {
    let log = Log::new();
    let mut flow = Flow::new(2);
    flow.add(log.job("a", 2))
        .exclusive("left")
        .exclusive("right");
    flow.add(log.job("b", 2))
        .exclusive("right")
        .exclusive("left");
    flow.add(log.job("c", 1))
        .exclusive("left")
        .exclusive("left");
    flow.add(log.job("free", 1));
    flow.try_run().await.unwrap();
    assert_eq!(log.starts(), [("a", 0), ("free", 0), ("b", 2), ("c", 4)]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_members_dependants_never_start_and_the_rest_carry_on() {
    let log = Log::new();
    let mut flow = Flow::new(2);
    let failed = flow.add(log.failing("bad", 1)).exclusive("desk").id();
    let child = flow
        .add(log.job("child", 1))
        .after(failed)
        .wait_for(pending::<()>())
        .id();
    let other = flow.add(log.job("other", 2)).exclusive("desk").id();
    flow.add(log.job("grandchild", 1))
        .after(child)
        .after(other)
        .after(failed);
    let skipped = Err(MemberError::Skipped { failed });
    assert_eq!(
        flow.run().await,
        [
            Err(MemberError::Failed("bad")),
            skipped.clone(),
            Ok("other"),
            skipped
        ]
    );
    assert_eq!(log.starts(), [("bad", 0), ("other", 1)]);
}

#[tokio::test(start_paused = true)]
async fn an_event_that_a_skipped_member_would_have_sent_does_not_hang_the_flow() {
    let (log, (ring, bell)) = (Log::new(), oneshot::channel::<()>());
    let mut flow = Flow::new(1);
    let failed = flow.add(log.failing("bad", 1)).id();
    flow.add(async { ring.send(()).map(|()| "ringer").map_err(|()| "unheard") })
        .after(failed);
    flow.add(log.job("listener", 1)).wait_for(bell);
    assert_eq!(flow.run().await[2], Ok("listener"));
}

#[tokio::test(start_paused = true)]
async fn try_run_stops_at_the_first_error() {
    let log = Log::new();
    let mut flow = Flow::new(2);
    flow.extend([
        log.failing("late", 5),
        log.failing("early", 1),
        log.failing("never", 1),
    ]);
    assert_eq!(flow.try_run().await, Err("early"));
    assert_eq!(
        (log.starts(), log.now()),
        (vec![("late", 0), ("early", 0)], 1)
    );
}

#[tokio::test(start_paused = true)]
async fn dropping_a_flow_drops_its_members() {
    let (log, token) = (&Log::new(), std::sync::Arc::new(()));
    let mut flow = Flow::new(1);
    for token in vec![token.clone(); 3] {
        flow.add(async move { log.job("job", 2).await.map(|_| token) });
    }
    assert!(timeout(minutes(3), flow.run()).await.is_err());
    assert_eq!(
        (log.starts().len(), std::sync::Arc::strong_count(&token)),
        (2, 1)
    );
}

#[test]
#[should_panic = "a member can only wait for members of its own flow"]
fn a_member_of_another_flow_is_refused() {
    let done = async || Ok::<(), ()>(());
    let foreign = Flow::new(1).add(done()).id();
    Flow::new(1).add(done()).after(foreign);
}

#[tokio::test]
async fn a_failure_skips_a_chain_of_a_hundred_thousand() {
    let mut flow = Flow::new(4);
    let failed = flow.add(async { Err(()) }).id();
    (0..100_000).fold(failed, |last, _| {
        flow.add(async { Ok(()) }).after(last).id()
    });
    assert!(
        flow.run().await[1..]
            .iter()
            .all(|result| *result == Err(MemberError::Skipped { failed }))
    );
}

struct Job {
    length: u64,
    after: Vec<usize>,
    not_before: u64,
    resources: Vec<u8>,
}

#[tokio::test(start_paused = true)]
async fn random_flows_keep_every_rule_and_leave_no_slot_idle() {
    let mut rng = Seed::from_env().rng();
    for _ in 0..cases(200) {
        let slots = rng.random_range(1..5);
        let jobs = Vec::from_iter((0..rng.random_range(1..25)).map(|index| Job {
            length: rng.random_range(1..6),
            after: (0..index).filter(|_| rng.random_ratio(1, 10)).collect(),
            not_before: if rng.random_ratio(1, 5) {
                rng.random_range(0..20)
            } else {
                0
            },
            resources: (0..4).filter(|_| rng.random_ratio(1, 4)).collect(),
        }));
        let starts = starts_of(slots, &jobs).await;
        let end = |index: usize| starts[index] + jobs[index].length;

        for minute in 0..(0..jobs.len()).map(end).max().unwrap() {
            let running = Vec::from_iter(
                (0..jobs.len()).filter(|&index| (starts[index]..end(index)).contains(&minute)),
            );
            for (index, job) in jobs
                .iter()
                .enumerate()
                .filter(|&(index, _)| minute <= starts[index])
            {
                let others = Vec::from_iter(running.iter().filter(|&&other| other != index));
                let can_run = others.len() < slots
                    && minute >= job.not_before
                    && job.after.iter().all(|&other| end(other) <= minute)
                    && others.iter().all(|&&other| {
                        !jobs[other]
                            .resources
                            .iter()
                            .any(|held| job.resources.contains(held))
                    });
                assert_eq!(
                    can_run,
                    minute == starts[index],
                    "job {index} at minute {minute}"
                );
            }
        }
    }
}

async fn starts_of(slots: usize, jobs: &[Job]) -> Vec<u64> {
    let (log, mut ids) = (Log::new(), Vec::<MemberId>::new());
    let mut flow = Flow::new(slots);
    for (index, job) in jobs.iter().enumerate() {
        let member = flow
            .add(log.job(index, job.length))
            .cost(minutes(job.length));
        let member = job
            .after
            .iter()
            .fold(member, |member, &other| member.after(ids[other]));
        let member = job.resources.iter().fold(member, |member, resource| {
            member.exclusive(resource.to_string())
        });
        ids.push(member.wait_for(sleep(minutes(job.not_before))).id());
    }
    flow.try_run().await.unwrap();
    let mut starts = log.starts();
    starts.sort_unstable();
    starts.into_iter().map(|(_, minute)| minute).collect()
}

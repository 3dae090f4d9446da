//! The advice about members. That about statements is tested on a server, in `statements`.

use query_group::{Finding, Flow, Profile, QueryGroup};
use tokio::join;

use crate::recording::{checkout, record, work};

/// Each finding in short, with its saving in milliseconds.
fn advice(profile: &Profile) -> Vec<(String, u64)> {
    let short = profile.advice().into_iter().map(|advice| {
        let subject = match advice.finding {
            Finding::CriticalMember { member } => member,
            Finding::Dependency { member, after } => format!("{member} after {after}"),
            other => panic!("unexpected {other:?}"),
        };
        (subject, (advice.saving.as_secs_f64() * 1e3).round() as u64)
    });
    short.collect()
}

#[track_caller]
fn assert_advice(profile: &Profile, expected: &[(&str, u64)]) {
    let mut advice = advice(profile);
    assert!(
        advice.is_sorted_by_key(|(_, saving)| std::cmp::Reverse(*saving)),
        "{advice:?}"
    );
    advice.sort();
    assert_eq!(
        Vec::from_iter(advice.iter().map(|(subject, saving)| (&**subject, *saving))),
        expected
    );
}

#[tokio::test(start_paused = true)]
async fn a_saving_ends_where_another_path_becomes_the_longest() {
    let profile = record(checkout().run()).await;
    assert_advice(
        &profile,
        &[
            ("bill", 10),
            ("bill after price", 10),
            ("load", 10),
            ("price", 15),
            ("price after load", 10),
        ],
    );
    assert!(
        profile
            .to_string()
            .contains("  1. Up to 15 ms: speed up \"price\", on the critical path\n")
    );
}

#[tokio::test(start_paused = true)]
async fn a_dependency_is_not_blamed_when_the_limit_or_a_resource_would_keep_the_order() {
    for (limit, second_needs) in [(1, "chair"), (2, "desk")] {
        let mut flow = Flow::new(limit);
        let first = flow.add(work(10)).name("first").exclusive("desk").id();
        flow.add(work(20))
            .name("second")
            .exclusive(second_needs)
            .after(first);
        assert_advice(&record(flow.run()).await, &[("first", 10), ("second", 20)]);
    }
}

#[tokio::test(start_paused = true)]
async fn savings_are_those_of_the_whole_run() {
    let run = async {
        work(100).await.unwrap();
        let _ = join!(checkout().run(), QueryGroup::from_iter([work(57)]).run());
    };
    let profile = record(run).await;
    assert_advice(
        &profile,
        &[
            ("bill", 3),
            ("bill after price", 3),
            ("load", 3),
            ("price", 3),
            ("price after load", 3),
        ],
    );
}

#[tokio::test(start_paused = true)]
async fn effort_divides_the_saving() {
    let mut flow = Flow::new(1);
    flow.add(work(40)).name("hard").effort(8.0);
    flow.add(work(10)).name("usual");
    flow.add(work(3)).name("easy").effort(0.1);
    let profile = record(flow.run()).await;
    assert_eq!(
        advice(&profile),
        [
            ("easy".into(), 3),
            ("usual".into(), 10),
            ("hard".into(), 40)
        ]
    );
    assert!(
        profile
            .to_string()
            .contains("\"hard\", on the critical path (effort 8)")
    );
}

#[test]
#[should_panic = "an effort must be finite and above zero, not NaN"]
fn an_effort_that_is_no_number_is_refused() {
    Flow::new(1).add(work(1)).effort(f64::NAN);
}

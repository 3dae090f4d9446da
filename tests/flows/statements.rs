//! The advice about statements, on a real server.

use futures::future::try_join_all;
use query_group::{Client, Finding, Profile, QueryGroup, grouped};
use testkit::Keyspace;

use crate::recording::record;

const SECRET: &str = "correct horse";
const POINT: &str = "SELECT v FROM t WHERE k = ?";
const COUNT: &str = "SELECT count(*)\n  FROM t WHERE k = ? /* <b>&</b> */";

fn findings(profile: &Profile) -> Vec<Finding> {
    let findings = profile.advice().into_iter().map(|advice| advice.finding);
    findings
        .filter(|finding| !matches!(finding, Finding::CriticalMember { .. }))
        .collect()
}

#[tokio::test]
async fn loops_and_unfused_statements_are_found_and_values_stay_out() {
    let keyspace = Keyspace::new(&["CREATE TABLE t (k text PRIMARY KEY, v int)"]).await;
    let db = &Client::new(keyspace.session().await);
    let read = async |statement, key: u32| db.query(statement, (format!("{SECRET} {key}"),)).await;
    let in_turn = async |first: u32| {
        for key in first..first + 6 {
            grouped(read(POINT, key)).await.unwrap();
        }
    };

    let together = record(grouped(try_join_all((0..6).map(|key| read(POINT, key))))).await;
    assert_eq!(findings(&together), []);
    assert!(
        together.to_string().contains(&format!("6 × {POINT}")),
        "{together}"
    );

    // Neither member's loop alone is worth fixing, but both run the same code.
    let looping = record(QueryGroup::from_iter([in_turn(0), in_turn(10)]).run()).await;
    assert_eq!(
        findings(&looping),
        [Finding::Loop {
            statement: POINT.into(),
            waits: 6
        }]
    );
    let best = &looping.advice()[0];
    assert!(matches!(best.finding, Finding::Loop { .. }), "{looping}");
    assert!(best.saving <= looping.duration());

    let counting = record(grouped(try_join_all((0..3).map(|key| read(COUNT, key))))).await;
    let [
        Finding::Unfused {
            statement,
            reason,
            queries: 3,
        },
    ] = &findings(&counting)[..]
    else {
        panic!("{counting}");
    };
    assert_eq!(statement, COUNT);
    assert!(
        db.explain(COUNT)
            .await
            .unwrap()
            .to_string()
            .contains(reason),
        "{reason}"
    );
    assert!(
        counting
            .svg()
            .contains("count(*) FROM t WHERE k = ? /* &lt;b&gt;&amp;&lt;/b&gt; */")
    );

    for profile in [together, looping, counting] {
        assert!(!format!("{profile} {profile:?} {}", profile.svg()).contains(SECRET));
    }
}

#[tokio::test]
async fn a_fired_write_is_not_on_the_critical_path() {
    let keyspace = Keyspace::new(&["CREATE TABLE t (k int PRIMARY KEY)"]).await;
    let db = &Client::new(keyspace.session().await);
    let insert = "INSERT INTO t (k) VALUES (?)";
    let profile = record(async {
        QueryGroup::from_iter([db.fire(insert, (1,))])
            .try_run()
            .await
            .unwrap();
        db.wait_fired().await.unwrap();
    })
    .await;
    let report = profile.to_string();
    let row = report.lines().find(|line| line.contains(insert)).unwrap();
    assert!(!row.contains('*'), "{report}");
}

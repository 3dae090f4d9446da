//! Queries keep their own settings, fused or not.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use query_group::{Client, ErrorKind, Reason, grouped};
use scylla::client::execution_profile::ExecutionProfile;
use scylla::errors::{DbError, ExecutionError};
use scylla::observability::history::HistoryCollector;
use scylla::policies::retry::FallthroughRetryPolicy;
use scylla::statement::Consistency;
use scylla::statement::unprepared::Statement;
use testkit::{Fault, Kind, Sent};

use crate::fixture::{NAME_OF, Rig, each, listed};

fn with(set: impl FnOnce(&mut Statement)) -> Statement {
    let mut statement = Statement::new(NAME_OF);
    set(&mut statement);
    statement
}

fn profile(consistency: Consistency) -> ExecutionProfile {
    ExecutionProfile::builder().consistency(consistency).build()
}

/// Reads two keys with each statement in one flush, and gives each one's request.
async fn requests_of(
    rig: &Rig,
    statements: &[impl query_group::IntoStatement + Clone],
) -> Vec<Sent> {
    let calls =
        (0..2 * statements.len()).map(|id| rig.db.query(statements[id / 2].clone(), (id as i32,)));
    grouped(join_all(calls))
        .await
        .into_iter()
        .for_each(|rows| assert_eq!(rows.unwrap().rows_num(), 1));
    let mut sent = rig.tap.take_requests();
    sent.sort_by_key(|sent| listed(&sent.values()[0]));
    let lists: Vec<_> = sent.iter().map(|sent| listed(&sent.values()[0])).collect();
    assert_eq!(
        lists,
        (0..statements.len() as i32)
            .map(|n| [2 * n, 2 * n + 1])
            .collect::<Vec<_>>()
    );
    sent
}

#[tokio::test]
async fn each_setting_has_a_fused_read_of_its_own() {
    let rig = Rig::new().await;
    let statements = [
        with(|_| {}),
        with(|it| it.set_consistency(Consistency::One)),
        with(|it| it.set_execution_profile_handle(Some(profile(Consistency::All).into_handle()))),
        with(|it| it.set_request_timeout(Some(Duration::from_secs(60)))),
        with(|it| it.set_retry_policy(Some(Arc::new(FallthroughRetryPolicy)))),
        with(|it| it.set_is_idempotent(true)),
        with(|it| it.set_page_size(10)),
        with(|it| it.set_timestamp(Some(5))),
    ];
    let prepared = statements
        .iter()
        .map(async |statement| rig.db.session().prepare(statement.clone()).await.unwrap());
    let prepared = join_all(prepared).await;
    for sent in [
        requests_of(&rig, &prepared).await,
        requests_of(&rig, &statements).await,
    ] {
        let levels: Vec<_> = sent[..4]
            .iter()
            .map(|sent| sent.consistency.unwrap())
            .collect();
        assert_eq!(
            levels,
            [
                Consistency::LocalQuorum,
                Consistency::One,
                Consistency::All,
                Consistency::LocalQuorum
            ]
        );
        assert_eq!((sent[0].timestamp, sent[7].timestamp), (None, Some(5)));
    }
}

#[tokio::test]
async fn text_does_not_inherit_the_settings_of_an_earlier_caller() {
    let rig = Rig::new().await;
    let prepared = rig
        .db
        .session()
        .prepare(with(|it| it.set_consistency(Consistency::One)))
        .await
        .unwrap();
    assert_eq!(
        requests_of(&rig, &[prepared]).await[0].consistency,
        Some(Consistency::One)
    );
    assert_eq!(
        requests_of(&rig, &[NAME_OF]).await[0].consistency,
        Some(Consistency::LocalQuorum)
    );
    assert_eq!(
        rig.run(NAME_OF, [(1,)]).await.sent[0].consistency,
        Some(Consistency::LocalQuorum)
    );
}

#[tokio::test]
async fn the_sessions_profile_holds_and_may_be_remapped() {
    let (mut rig, mut handle) = (Rig::new().await, profile(Consistency::One).into_handle());
    rig.db = Client::new(
        testkit::connect(
            rig.tap
                .builder()
                .default_execution_profile_handle(handle.clone()),
        )
        .await,
    );
    assert_eq!(
        requests_of(&rig, &[NAME_OF]).await[0].consistency,
        Some(Consistency::One)
    );
    handle.map_to_another_profile(profile(Consistency::All));
    assert_eq!(
        requests_of(&rig, &[NAME_OF]).await[0].consistency,
        Some(Consistency::All)
    );
}

#[tokio::test]
async fn a_short_timeout_ends_only_its_own_callers() {
    let Rig { db, tap, .. } = &Rig::new().await;
    let timeout = Duration::from_millis(150);
    let statements = [
        with(|it| it.set_request_timeout(Some(timeout))),
        with(|_| {}),
    ];
    db.explain(NAME_OF).await.unwrap();
    tap.set_faults(move |_| Some(Fault::DelayReply(timeout * 4)));
    let answers = grouped(join_all(
        (0..4).map(|id| db.query(&statements[id / 2], (id as i32,))),
    ))
    .await;
    for answer in &answers[..2] {
        let error = answer.as_ref().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout);
        assert!(
            matches!(error.driver(), Some(ExecutionError::RequestTimeout(whole)) if *whole == timeout)
        );
    }
    assert!(answers[2..].iter().all(Result::is_ok));
}

#[tokio::test]
async fn a_retry_policy_decides_only_for_its_own_callers() {
    let Rig { db, tap, .. } = &Rig::new().await;
    let statements = [
        with(|it| it.set_retry_policy(Some(Arc::new(FallthroughRetryPolicy)))),
        with(|_| {}),
    ];
    // The default policy tries such a read again on the same node.
    let slow = DbError::ReadTimeout {
        consistency: Consistency::One,
        received: 1,
        required: 1,
        data_present: false,
    };
    let mut is_first = true;
    tap.set_faults(move |sent| {
        let is_hit = sent.kind == Kind::Execute && {
            let key = &sent.values()[0];
            let key = if key.bytes().len() == 4 {
                key.int()
            } else {
                listed(key)[0]
            };
            key < 2 || std::mem::take(&mut is_first)
        };
        is_hit.then(|| Fault::Refuse(slow.clone()))
    });
    let answers = grouped(join_all(
        (0..4).map(|id| db.query(&statements[id / 2], (id as i32,))),
    ))
    .await;
    assert_eq!(
        answers.iter().map(Result::is_ok).collect::<Vec<_>>(),
        [false, false, true, true]
    );
    // One fused read and its two single ones; one fused read and its retry.
    assert_eq!((tap.take_requests().len(), db.stats().fallbacks), (5, 2));
}

#[tokio::test]
async fn an_observed_statement_has_a_request_for_each_call() {
    let rig = Rig::new().await;
    rig.passes(
        with(|it| it.set_tracing(true)),
        each([1, 2, 1]),
        Reason::Observed,
    )
    .await;
    let history = Arc::new(HistoryCollector::new());
    let statement = with(|it| it.set_history_listener(history.clone()));
    grouped(join_all(
        [1, 2, 1].map(|id| rig.db.query(&statement, (id,))),
    ))
    .await;
    assert_eq!(history.take_structured_history().requests.len(), 3);
}

#[tokio::test]
async fn fusing_across_partitions_can_be_turned_off() {
    let mut rig = Rig::new().await;
    rig.db = Client::builder(rig.db.session().clone())
        .fuse_across_partitions(false)
        .build();
    rig.passes(NAME_OF, each(1..4), Reason::AcrossPartitionsOff)
        .await;
    let run = rig
        .run(
            "SELECT v FROM sizes WHERE k = ? AND c = ?",
            [(2, 0), (2, 1), (3, 0), (3, 1)],
        )
        .await;
    assert_eq!(run.fused_and_single(), (2, 0));
}

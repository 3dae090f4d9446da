//! Whose failure a failure is.

use std::time::Duration;

use futures::future::join_all;
use query_group::{Error, ErrorKind, Outcome, Reason, grouped};
use scylla::errors::{DbError, ExecutionError, RequestAttemptError};
use scylla::statement::unprepared::Statement;
use testkit::{Fault, Kind, db_errors};

use crate::fixture::{NAME_OF, Rig, each, is_fused, listed};

fn from_server(error: &Error) -> &DbError {
    match error.driver() {
        Some(ExecutionError::LastAttemptError(RequestAttemptError::DbError(error, _))) => error,
        _ => panic!("{error:?}"),
    }
}

#[tokio::test]
async fn bad_cql_a_wrong_type_and_a_null_key_each_fail_alone_with_the_drivers_error() {
    let Rig { db, tap, plain } = &Rig::new().await;
    let (misspelt, unknown) = (
        "SELEC name FROM heroes WHERE id = ?",
        "SELECT age FROM heroes WHERE id = ?",
    );
    let (one, syntax, column, wrong_type, too_many, null, two) = grouped(async {
        futures::join!(
            db.query(NAME_OF, (1,)),
            db.query(misspelt, (1,)),
            db.query(unknown, (1,)),
            db.query(NAME_OF, ("one",)),
            db.query(NAME_OF, (1, 2)),
            db.query(NAME_OF, (None::<i32>,)),
            db.query(NAME_OF, (2,)),
        )
    })
    .await;
    assert_eq!((one.unwrap().rows_num(), two.unwrap().rows_num()), (1, 1));
    let prepared = plain.prepare(NAME_OF).await.unwrap();
    for (ours, kind, expected) in [
        (
            syntax,
            ErrorKind::Driver,
            plain.query_unpaged(misspelt, (1,)).await,
        ),
        (
            column,
            ErrorKind::Driver,
            plain.query_unpaged(unknown, (1,)).await,
        ),
        (
            wrong_type,
            ErrorKind::BadValues,
            plain.execute_unpaged(&prepared, ("one",)).await,
        ),
        (
            too_many,
            ErrorKind::BadValues,
            plain.execute_unpaged(&prepared, (1, 2)).await,
        ),
        (
            null,
            ErrorKind::Driver,
            plain.execute_unpaged(&prepared, (None::<i32>,)).await,
        ),
    ] {
        let (ours, expected) = (ours.unwrap_err(), expected.unwrap_err());
        assert_eq!(
            format!("{:?}", ours.driver().unwrap()),
            format!("{expected:?}")
        );
        assert_eq!(
            (ours.kind(), ours.outcome(), ours.clone().to_string()),
            (kind, Outcome::NotApplied, expected.to_string())
        );
    }
    let (fused, single): (Vec<_>, Vec<_>) = tap.take_requests().into_iter().partition(is_fused);
    assert_eq!(
        (listed(&fused[0].values()[0]), fused.len(), single.len()),
        (vec![1, 2], 1, 1)
    );
}

#[tokio::test]
async fn one_partition_that_fails_a_fused_read_fails_only_its_own_caller() {
    let Rig { db, tap, .. } = &Rig::new().await;
    // As too many tombstones in partition 2 would.
    tap.set_faults(|sent| {
        let is_hit = sent.kind == Kind::Execute && (is_fused(sent) || sent.values()[0].int() == 2);
        is_hit.then(|| Fault::Refuse(db_errors::read_failure()))
    });
    let answers = grouped(join_all((1..4).map(|id| db.query(NAME_OF, (id,))))).await;
    assert_eq!(
        answers.iter().map(Result::is_ok).collect::<Vec<_>>(),
        [true, false, true]
    );
    assert_eq!(
        from_server(answers[1].as_ref().unwrap_err()),
        &db_errors::read_failure()
    );
    assert_eq!((tap.take_requests().len(), db.stats().fallbacks), (4, 3));
}

#[tokio::test]
async fn a_slow_fused_read_is_split_once_within_its_callers_time_and_then_rests() {
    let rig = Rig::new().await;
    let mut statement = Statement::new(NAME_OF);
    rig.db.explain(&statement).await.unwrap();
    statement.set_request_timeout(Some(Duration::from_secs(6)));
    rig.tap.fail_next(1, Fault::LoseRequest);
    let run = rig.run(statement.clone(), each(1..4)).await;
    assert_eq!((run.rows(), run.fused_and_single()), (vec![1; 3], (1, 3)));
    rig.passes(statement, each(1..4), Reason::Resting).await;
}

#[tokio::test]
async fn overload_is_not_answered_with_more_requests() {
    let rig = Rig::new().await;
    rig.tap.fail_next(1, Fault::Refuse(db_errors::overloaded()));
    for answer in grouped(join_all((1..4).map(|id| rig.db.query(NAME_OF, (id,))))).await {
        assert_eq!(from_server(&answer.unwrap_err()), &DbError::Overloaded);
    }
    assert_eq!(rig.tap.take_requests().len(), 1);
    rig.fuses(NAME_OF, each(1..4), "IN ?").await;
}

#[tokio::test]
async fn a_read_does_not_join_one_in_flight_and_so_sees_its_callers_write() {
    let Rig { db, tap, plain } = &Rig::new().await;
    let (id, read) = (
        uuid::Uuid::from_u128(rand::random()),
        "SELECT v FROM notes WHERE id = ?",
    );
    db.explain(read).await.unwrap();
    tap.fail_next(1, Fault::LoseReply);
    let write_then_read = async {
        while tap.take_requests().is_empty() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        plain
            .query_unpaged("INSERT INTO notes (id, v) VALUES (?, 'new')", (id,))
            .await
            .unwrap();
        db.query(read, (id,)).await.unwrap()
    };
    tokio::select! {
        early = db.query(read, (id,)) => panic!("{early:?}"),
        late = write_then_read => assert_eq!(late.single_row::<(&str,)>().unwrap(), ("new",)),
    }
    assert_eq!(tap.take_requests().len(), 1);
}

#[tokio::test]
async fn a_prepare_that_failed_is_tried_again_by_the_next_caller() {
    let rig = Rig::new().await;
    rig.tap
        .set_faults(|_| Some(Fault::Refuse(db_errors::overloaded())));
    assert_eq!(
        from_server(&rig.db.query(NAME_OF, (1,)).await.unwrap_err()),
        &DbError::Overloaded
    );
    rig.tap.clear_faults();
    rig.fuses(NAME_OF, each(1..3), "IN ?").await;
}

#[tokio::test]
async fn a_form_that_the_server_has_forgotten_is_prepared_again() {
    let rig = Rig::new().await;
    let form = rig.fuses(NAME_OF, each(1..3), "IN ?").await.texts()[0].to_owned();
    let statement_id = rig.plain.prepare(&*form).await.unwrap().get_id().clone();
    rig.tap
        .fail_next(1, Fault::Refuse(DbError::Unprepared { statement_id }));
    assert_eq!(rig.run(NAME_OF, each(1..3)).await.texts(), [&form]);
    assert_eq!(rig.db.stats().fallbacks, 0);
}

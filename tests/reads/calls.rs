//! `query_page`, `batch`, and statements that are not prepared.

use futures::future::try_join_all;
use query_group::{ErrorKind, grouped};
use scylla::response::{PagingState, PagingStateResponse};
use scylla::routing::Token;
use scylla::statement::Consistency;
use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::unprepared::Statement;
use testkit::{Kind, Sent};
use uuid::Uuid;

use crate::fixture::{NAME_OF, Rig};

const INSERT: &str = "INSERT INTO notes (id, v) VALUES (?, ?)";

fn new_id() -> Uuid {
    Uuid::from_u128(rand::random())
}

#[tokio::test]
async fn query_returns_every_page() {
    let statement = Statement::new("SELECT c FROM sizes WHERE k = ?").with_page_size(16);
    let run = Rig::new().await.run(statement, [(7,)]).await;
    assert_eq!(run.rows(), [40]);
    let pages: Vec<_> = run
        .sent
        .iter()
        .map(|sent| (sent.page_size, sent.has_paging_state))
        .collect();
    assert_eq!(
        pages,
        [(Some(16), false), (Some(16), true), (Some(16), true)]
    );
}

#[tokio::test]
async fn a_cursor_passes_between_query_page_and_the_driver() {
    let Rig { db, tap, plain } = &Rig::new().await;
    let statement = Statement::new("SELECT c FROM sizes WHERE k = ?").with_page_size(16);
    let more = |response| match response {
        PagingStateResponse::HasMorePages { state } => state,
        PagingStateResponse::NoMorePages => panic!("no more pages"),
    };
    let (first, next) = db
        .query_page(&statement, (7,), PagingState::start())
        .await
        .unwrap();
    let (_, next) = plain
        .query_single_page(statement.clone(), (7,), more(next))
        .await
        .unwrap();
    let (last, next) = db.query_page(&statement, (7,), more(next)).await.unwrap();
    assert_eq!(
        (first.rows_num(), last.rows_num(), next.finished()),
        (16, 8, true)
    );
    assert_eq!(last.first_row::<(i32,)>().unwrap(), (32,));
    assert_eq!(tap.take_requests().len(), 2);
}

#[tokio::test]
async fn pages_share_a_flush_but_never_a_request() {
    let Rig { db, tap, .. } = &Rig::new().await;
    let pages = [1, 2, 2].map(|id| db.query_page(NAME_OF, (id,), PagingState::start()));
    let pages = grouped(try_join_all(pages)).await.unwrap();
    assert!(
        pages
            .iter()
            .all(|(rows, next)| rows.rows_num() == 1 && next.finished())
    );
    assert_eq!(
        tap.take_requests()
            .iter()
            .map(Sent::text)
            .collect::<Vec<_>>(),
        [NAME_OF; 3]
    );
    assert_eq!(db.stats().flushes, 1);
}

#[tokio::test]
async fn a_page_near_a_token_is_the_same_page() {
    let Rig { db, tap, .. } = &Rig::new().await;
    let scan = "SELECT id FROM heroes WHERE token(id) > ?";
    let (rows, _) = db
        .query_page_near(Token::new(0), scan, (i64::MIN,), PagingState::start())
        .await
        .unwrap();
    assert_eq!((rows.rows_num(), tap.take_requests().len()), (300, 1));
}

#[tokio::test]
async fn a_batch_goes_whole_with_its_settings_in_the_same_flush() {
    let Rig { db, tap, plain } = &Rig::new().await;
    let ids = [new_id(), new_id(), new_id()];
    let mut batch = Batch::new(BatchType::Logged);
    batch.append_statement(INSERT);
    batch.append_statement(db.session().prepare(INSERT).await.unwrap());
    batch.append_statement(&*format!(
        "INSERT INTO notes (id, v) VALUES ({}, 'c')",
        ids[2]
    ));
    batch.set_consistency(Consistency::All);
    batch.set_timestamp(Some(77));
    let both = async {
        futures::try_join!(
            db.batch(&batch, ((ids[0], "a"), (ids[1], "b"), ())),
            db.query(NAME_OF, (1,))
        )
    };
    let (written, _) = grouped(both).await.unwrap();
    assert_eq!(
        (written.rows_num(), db.stats().flushes, db.stats().requests),
        (0, 1, 2)
    );
    let sent = tap
        .take_requests()
        .into_iter()
        .find(Sent::is_batch)
        .unwrap();
    assert_eq!(
        (
            sent.kind,
            sent.statements.len(),
            sent.consistency,
            sent.timestamp
        ),
        (Kind::LoggedBatch, 3, Some(Consistency::All), Some(77))
    );
    for (id, value) in ids.into_iter().zip(["a", "b", "c"]) {
        let stored = plain
            .query_unpaged("SELECT v, writetime(v) FROM notes WHERE id = ?", (id,))
            .await
            .unwrap();
        assert_eq!(
            stored
                .into_rows_result()
                .unwrap()
                .single_row::<(&str, i64)>()
                .unwrap(),
            (value, 77)
        );
    }

    db.batch(&batch, ((ids[0], "a"), (ids[1], "b"), ()))
        .await
        .unwrap();
    assert_eq!(tap.take().len(), 1, "its text is prepared once");
}

#[tokio::test]
async fn a_conditional_batch_returns_its_verdict() {
    let (rig, id) = (Rig::new().await, new_id());
    let mut batch = Batch::default();
    batch.append_statement("INSERT INTO notes (id, v) VALUES (?, 'a') IF NOT EXISTS");
    assert_eq!(
        rig.db
            .batch(&batch, ((id,),))
            .await
            .unwrap()
            .single_row::<(bool,)>()
            .unwrap(),
        (true,)
    );
    let again = rig.db.batch(&batch, ((id,),)).await.unwrap();
    assert_eq!(
        again.single_row::<(bool, Uuid, &str)>().unwrap(),
        (false, id, "a")
    );
}

#[tokio::test]
async fn a_batch_with_the_wrong_values_is_not_sent() {
    let Rig { db, tap, plain } = &Rig::new().await;
    let mut batch = Batch::default();
    (0..2).for_each(|_| batch.append_statement(INSERT));
    for count in [0, 1, 3] {
        let values = vec![(new_id(), "a"); count];
        let ours = db.batch(&batch, &values).await.unwrap_err();
        assert_eq!(
            ours.to_string(),
            plain.batch(&batch, &values).await.unwrap_err().to_string()
        );
        assert_eq!(ours.outcome(), query_group::Outcome::NotApplied);
    }
    let error = db
        .batch(&batch, ((new_id(), "a"), (new_id(), 1)))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BadValues);
    assert!(tap.take_requests().is_empty());
}

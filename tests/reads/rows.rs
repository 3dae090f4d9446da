//! `Rows`, against the driver's `QueryRowsResult`.

use bytes::Bytes;
use futures::future::try_join_all;
use query_group::{Error, ErrorKind, Rows, grouped};
use scylla::DeserializeRow;
use scylla::statement::unprepared::Statement;
use scylla::value::Row;

use crate::fixture::{NAME_OF, Rig};

async fn fused(rig: &Rig, text: &str, keys: &[i32]) -> Vec<Rows> {
    let before = rig.db.stats().requests;
    let answers = grouped(try_join_all(
        keys.iter().map(|key| rig.db.query(text, (key,))),
    ))
    .await;
    assert_eq!(rig.db.stats().requests - before, 1);
    answers.unwrap()
}

#[derive(Debug, DeserializeRow)]
#[expect(dead_code, reason = "it is compared by its `Debug`")]
struct ByName<'a> {
    v: Option<&'a str>,
    d: i32,
}

#[derive(Debug, DeserializeRow)]
#[scylla(flavor = "enforce_order")]
#[expect(dead_code, reason = "it is compared by its `Debug`")]
struct InOrder {
    d: Option<i32>,
    v: Option<String>,
}

#[tokio::test]
async fn every_method_gives_what_the_drivers_gives_for_every_row_type() {
    let rig = Rig::new().await;
    // Many rows, none, and one of nulls. The sorted reply interleaves them.
    let keys = [1, 99, 10, 2];
    for text in [
        "SELECT d, v FROM events WHERE k = ?",
        "SELECT d, v FROM events WHERE k = ? ORDER BY c DESC",
    ] {
        let mut all: Vec<_> = fused(&rig, text, &keys)
            .await
            .into_iter()
            .zip(keys)
            .collect();
        for key in keys {
            all.push((
                rig.db
                    .query(Statement::new(text).with_page_size(2), (key,))
                    .await
                    .unwrap(),
                key,
            ));
        }
        for (ours, key) in all {
            let theirs = rig
                .plain
                .query_unpaged(text, (key,))
                .await
                .unwrap()
                .into_rows_result()
                .unwrap();
            macro_rules! results {
                ($rows:ident, $row:ty) => {
                    format!(
                        "{:?}",
                        (
                            $rows
                                .rows::<$row>()
                                .map(|rows| (rows.rows_remaining(), rows.collect::<Vec<_>>())),
                            $rows.first_row::<$row>(),
                            $rows.maybe_first_row::<$row>(),
                            $rows.single_row::<$row>(),
                        )
                    )
                };
            }
            macro_rules! compare {
                ($($row:ty),*) => {$(assert_eq!(results!(ours, $row), results!(theirs, $row), "{key}");)*};
            }
            compare!(
                (Option<i32>, Option<String>),
                (i32, &str),
                ByName,
                InOrder,
                Row,
                (i32,),
                (i32, i32),
                (i32, &str, i32)
            );
            assert_eq!(ours.rows_num(), theirs.rows_num());
            assert_eq!(
                ours.column_specs().as_slice(),
                theirs.column_specs().as_slice()
            );
            assert_eq!((ours.tracing_id(), ours.warnings().count()), (None, 0));
        }
    }
}

#[tokio::test]
async fn callers_borrow_from_one_shared_reply() {
    let rig = Rig::new().await;
    let names = fused(&rig, NAME_OF, &[1, 2]).await;
    let address = |rows: &Rows| rows.single_row::<(&str,)>().unwrap().0.as_ptr().addr();
    // Between two names lie the first one, the added key and two lengths.
    assert_eq!(
        address(&names[1]) - address(&names[0]),
        "hero 1".len() + 4 + 2 * 4
    );
    assert_eq!(address(&names[0].clone()), address(&names[0]));

    let blobs = fused(&rig, "SELECT v FROM sizes WHERE k = ? AND c = 0", &[1, 3]).await;
    let (owned,) = blobs[1].single_row::<(Bytes,)>().unwrap();
    assert_eq!(
        owned.as_ptr(),
        blobs[1].single_row::<(&[u8],)>().unwrap().0.as_ptr()
    );
    drop(blobs);
    assert_eq!(owned, [1].as_slice());
}

#[tokio::test]
async fn a_plain_write_has_no_rows_and_a_conditional_one_has_its_verdict() {
    let (rig, id) = (Rig::new().await, uuid::Uuid::from_u128(rand::random()));
    let rows = rig
        .db
        .query("INSERT INTO notes (id, v) VALUES (?, 'a')", (id,))
        .await
        .unwrap();
    assert_eq!((rows.rows_num(), rows.column_specs().len()), (0, 0));
    assert_eq!(rows.maybe_first_row::<(i32,)>().unwrap(), None);
    let rows = rig
        .db
        .query("UPDATE notes SET v = 'c' WHERE id = ? IF v = 'b'", (id,))
        .await
        .unwrap();
    assert_eq!(rows.single_row::<(bool, &str)>().unwrap(), (false, "a"));
}

#[tokio::test]
async fn warnings_and_the_tracing_id_reach_the_caller() {
    let rig = Rig::new().await;
    let mut statement = Statement::new("SELECT count(*) FROM heroes");
    statement.set_tracing(true);
    let ours = rig.db.query(&statement, ()).await.unwrap();
    let theirs = rig.plain.query_unpaged(statement, ()).await.unwrap();
    assert_eq!(
        Vec::from_iter(ours.warnings()),
        Vec::from_iter(theirs.warnings())
    );
    assert!(ours.warnings().count() > 0 && ours.tracing_id().is_some());
}

#[tokio::test]
async fn the_errors_of_rows_convert_with_their_kind() {
    let [many, none] = &fused(
        &Rig::new().await,
        "SELECT d FROM events WHERE k = ?",
        &[1, 99],
    )
    .await[..] else {
        unreachable!()
    };
    fn kind<T>(result: Result<T, impl Into<Error>>) -> Option<ErrorKind> {
        result.err().map(|error| error.into().kind())
    }
    assert_eq!(kind(none.single_row::<(i32,)>()), Some(ErrorKind::NoRow));
    assert_eq!(kind(none.first_row::<(i32,)>()), Some(ErrorKind::NoRow));
    assert_eq!(
        kind(many.single_row::<(i32,)>()),
        Some(ErrorKind::TooManyRows)
    );
    assert_eq!(kind(many.rows::<(String,)>()), Some(ErrorKind::Decode));
    assert_eq!(
        kind(many.maybe_first_row::<(String,)>()),
        Some(ErrorKind::Decode)
    );
}

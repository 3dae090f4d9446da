//! Batches that meet a fault.

use std::time::Duration;

use query_group::{Client, Error, Outcome, QueryGroup};
use scylla::errors::DbError;
use scylla::statement::prepared::PreparedStatement;
use scylla::value::Counter;
use testkit::{Fault, Kind, db_errors};

use crate::rig::*;

/// A kind of write whose every application can be counted. Each has a number below [`Self::MOST`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tally {
    /// Write `i` adds one to the `i`th hexadecimal digit.
    Counter,
    List,
}

impl Tally {
    pub(crate) const MOST: i32 = 12;

    pub(crate) fn text(self) -> &'static str {
        match self {
            Self::Counter => "UPDATE counts SET n = n + ? WHERE k = ?",
            Self::List => "UPDATE lists SET l = l + ? WHERE k = ?",
        }
    }

    pub(crate) fn values(self, key: i32, number: i32) -> (scylla::value::CqlValue, i32) {
        use scylla::value::CqlValue;
        let operand = match self {
            Self::Counter => CqlValue::Counter(Counter(1 << (4 * number))),
            Self::List => CqlValue::List(vec![CqlValue::Int(number)]),
        };
        (operand, key)
    }

    /// The number of each write that was applied to `key`, as often as it was.
    pub(crate) async fn applied(self, db: &Client, key: i32) -> Result<Vec<i32>, Error> {
        Ok(match self {
            Self::Counter => {
                let rows = db.query("SELECT n FROM counts WHERE k = ?", (key,)).await?;
                let sum = rows.maybe_first_row::<(Counter,)>()?.map_or(0, |(n,)| n.0);
                let digit = |number| vec![number; (sum >> (4 * number)) as usize % 16];
                (0..Self::MOST).flat_map(digit).collect()
            }
            Self::List => {
                let rows = db.query("SELECT l FROM lists WHERE k = ?", (key,)).await?;
                rows.maybe_first_row::<(Vec<i32>,)>()?.unwrap_or_default().0
            }
        })
    }
}

/// Makes four writes to a new key, and gives the key and what became of each.
async fn four_writes(
    db: &Client,
    tally: Tally,
    write: &PreparedStatement,
    fires: bool,
) -> (i32, Vec<Result<(), Error>>) {
    let key = fresh_keys(1).start;
    if fires {
        (0..4).for_each(|number| db.try_fire(write, tally.values(key, number)).unwrap());
        return (key, vec![db.wait_fired().await]);
    }
    let write = async |number| db.query(write, tally.values(key, number)).await.map(drop);
    (key, QueryGroup::from_iter((0..4).map(write)).run().await)
}

#[tokio::test]
async fn a_counter_or_list_append_is_never_applied_twice() {
    let check = async |tally: Tally, fires| {
        let rig = Rig::new().await;
        let witness = Client::new(shared_keyspace().await.session().await);
        let write = rig.prepare(tally.text(), Duration::from_secs(1)).await;
        for fault in [
            Fault::LoseReply,
            Fault::FailApplied(db_errors::write_timeout()),
            Fault::FailApplied(db_errors::write_failure()),
            Fault::FailApplied(db_errors::overloaded()),
            Fault::FailApplied(db_errors::server_error()),
            Fault::DisconnectApplied,
        ] {
            let case = format!("{tally:?}, {fault:?}, fired: {fires}");
            rig.tap.fail_next(1, fault);
            let (key, results) = four_writes(&rig.db, tally, &write, fires).await;
            let errors: Vec<_> = results.into_iter().filter_map(Result::err).collect();
            assert!(
                errors.iter().any(|it| it.outcome() == Outcome::Unknown),
                "{case}"
            );

            let sent = rig.tap.take_requests();
            let mut operands: Vec<_> = sent
                .iter()
                .flat_map(|sent| &sent.statements)
                .map(|it| &it.values[0])
                .collect();
            let count = operands.len();
            operands.sort();
            operands.dedup();
            assert_eq!(operands.len(), count, "{case}");
            assert!(tally == Tally::List || sent.len() == 1, "{case}");

            let mut applied = Vec::new();
            eventually("the faulted write is stored", async || {
                applied = tally.applied(&witness, key).await.unwrap();
                !applied.is_empty()
            })
            .await;
            applied.sort_unstable();
            assert!(applied.is_sorted_by(|a, b| a < b), "{case}: {applied:?}");
        }
    };
    tokio::join!(
        check(Tally::Counter, false),
        check(Tally::Counter, true),
        check(Tally::List, false),
        check(Tally::List, true),
    );
}

#[tokio::test]
async fn a_fired_counter_that_was_surely_not_applied_is_sent_again() {
    let rig = Rig::new().await;
    let write = rig.prepare(Tally::Counter.text(), LONG).await;
    rig.tap
        .fail_next(1, Fault::Refuse(db_errors::unavailable()));
    let (key, results) = four_writes(&rig.db, Tally::Counter, &write, true).await;
    assert!(results[0].is_ok());
    let sent = rig.tap.take_requests();
    // The four increments are added up into one statement.
    assert_eq!(
        Vec::from_iter(sent.iter().map(|sent| sent.statements.len())),
        [1, 1]
    );
    assert_eq!(
        Tally::Counter.applied(&rig.db, key).await.unwrap(),
        [0, 1, 2, 3]
    );
}

#[tokio::test]
async fn a_batch_that_meets_overload_or_a_timeout_is_not_split() {
    let rig = Rig::new().await;
    let write = rig.prepare(WRITE, LONG).await;
    for error in [
        db_errors::overloaded(),
        db_errors::write_timeout(),
        db_errors::unavailable(),
    ] {
        rig.tap.fail_next(1, Fault::Refuse(error.clone()));
        for answer in write_all(&rig.db, &write, fresh_keys(8)).await {
            assert_eq!(server_error(&answer), Some(&error));
            assert_eq!(answer.unwrap_err().outcome(), Outcome::Unknown);
        }
        assert_eq!(sizes(&rig.tap.take_requests()), [8]);
    }
}

#[tokio::test]
async fn a_batch_whose_statement_the_server_has_forgotten_is_sent_again_whole() {
    let rig = Rig::new().await;
    let write = rig.prepare(WRITE, LONG).await;
    let statement_id = write.get_id().clone();
    rig.tap
        .fail_next(1, Fault::Refuse(DbError::Unprepared { statement_id }));
    let sent = rig.write_well(&write, fresh_keys(8)).await;
    assert_eq!(sizes(&sent), [8, 8]);
    assert_eq!(sent[1].kind, Kind::UnloggedBatch);
}

#[tokio::test]
async fn retries_of_fired_writes_back_off() {
    let rig = Rig::new().await;
    let mut write = rig.prepare(WRITE, LONG).await;
    write.set_is_idempotent(true);
    rig.tap.fail_next(4, Fault::Refuse(db_errors::overloaded()));
    let keys = fresh_keys(8);
    for key in keys.clone() {
        rig.db.try_fire(&write, (key, value(key))).unwrap();
    }
    rig.db.wait_fired().await.unwrap();

    let sent = rig.tap.take_requests();
    assert_eq!(sizes(&sent), [8; 5]);
    for (retry, pair) in sent.windows(2).enumerate() {
        let pause = pair[1].at - pair[0].at;
        assert!(
            pause >= Duration::from_millis(50 << retry),
            "retry {retry} after {pause:?}"
        );
    }
    rig.read_well(READ, keys).await;
}

#[tokio::test]
async fn a_dropped_write_that_goes_as_text_still_precedes_later_calls() {
    let rig = Rig::new().await;
    let read = rig.prepare(READ, LONG).await;
    let (key, mut is_first) = (fresh_keys(1).start, true);
    // The prepare that waits for every node never ends, as if one were frozen.
    rig.tap.set_faults(move |sent| match sent.kind {
        Kind::Prepare => std::mem::take(&mut is_first).then_some(Fault::LoseRequest),
        _ => (sent.text() == WRITE).then_some(Fault::DelayRequest(SHORT)),
    });
    tokio::select! {
        biased;
        () = eventually("it is sent", async || rig.db.stats().requests > 0) => {}
        _ = rig.db.query(WRITE, (key, value(key))) => panic!("it is held up"),
    }
    let sent = rig.read_well(&read, [key]).await;
    assert_eq!(
        Vec::from_iter(sent.iter().map(|it| it.text())),
        [WRITE, READ]
    );
}

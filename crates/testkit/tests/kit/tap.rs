use std::time::{Duration, Instant};

use scylla::statement::Consistency;
use scylla::statement::batch::{Batch, BatchType};
use scylla::value::Unset;
use testkit::{Fault, Keyspace, Kind, Value, db_errors};

use crate::{INSERT, TABLE, eventually, is_stored};

#[tokio::test]
async fn frames_are_decoded_and_the_keyspace_is_dropped() {
    let keyspace = Keyspace::new(&[TABLE]).await;
    let tap = keyspace.tap().await;
    let session = tap.session().await;
    let insert = session.prepare(INSERT).await.unwrap();
    assert!(tap.take().iter().all(|sent| sent.kind == Kind::Prepare));

    let mut batch = Batch::new(BatchType::Unlogged);
    batch.append_statement(insert.clone());
    batch.append_statement(insert);
    batch.set_timestamp(Some(7));
    let values = ((1, "one"), (2, Unset));
    session.batch(&batch, values).await.unwrap();
    let text = "SELECT v FROM t WHERE k IN ?";
    let mut select = session.prepare(text).await.unwrap();
    select.set_consistency(Consistency::One);
    let keys = (vec![1, 2],);
    session.execute_unpaged(&select, keys).await.unwrap();
    assert!(is_stored(&session, 2).await);

    let [batch, select, query] = &tap.take_requests()[..] else {
        panic!("three requests were sent");
    };
    assert_eq!((batch.kind, batch.text()), (Kind::UnloggedBatch, INSERT));
    assert_eq!(
        (batch.values()[1].text(), batch.timestamp),
        ("one", Some(7))
    );
    assert_eq!(batch.statements[1].values[1], Value::Unset);
    assert_eq!((select.kind, select.text()), (Kind::Execute, text));
    assert_eq!(select.consistency, Some(Consistency::One));
    let keys: Vec<_> = select.values()[0].list().iter().map(Value::int).collect();
    assert_eq!(keys, [1, 2]);
    assert_eq!(query.kind, Kind::Query);

    let name = keyspace.name().to_owned();
    drop(keyspace);
    let state = testkit::session().await.get_cluster_state();
    assert!(state.get_keyspace(name).is_none());
}

#[tokio::test]
async fn each_fault_is_applied_or_not_as_it_says() {
    let keyspace = Keyspace::new(&[TABLE]).await;
    let (tap, direct) = (keyspace.tap().await, keyspace.session().await);
    let session = tap.session().await;
    let insert = session.prepare(INSERT).await.unwrap();
    let delay = Duration::from_millis(500);
    let cases = [
        (Fault::Refuse(db_errors::overloaded()), false, false),
        (Fault::LoseRequest, false, false),
        (Fault::Disconnect, false, false),
        (Fault::DelayRequest(delay), true, true),
        (Fault::FailApplied(db_errors::write_timeout()), false, true),
        (Fault::LoseReply, false, true),
        (Fault::DisconnectApplied, false, true),
        (Fault::DelayReply(delay), true, true),
    ];
    for (key, (fault, succeeds, applied)) in (1..).zip(cases) {
        let mut faulty = insert.clone();
        if matches!(fault, Fault::LoseRequest | Fault::LoseReply) {
            faulty.set_request_timeout(Some(delay));
        }
        tap.fail_next(1, fault.clone());
        let start = Instant::now();
        let outcome = session.execute_unpaged(&faulty, (key, "v")).await;
        assert_eq!(outcome.is_ok(), succeeds, "{fault:?}: {outcome:?}");
        assert!(!succeeds || start.elapsed() >= delay);
        let write = async || session.execute_unpaged(&insert, (0, "v")).await.is_ok();
        eventually("a later write succeeds", write).await;
        let as_said = async || is_stored(&direct, key).await == applied;
        eventually(&format!("{fault:?} stores: {applied}"), as_said).await;
    }
}

#[tokio::test]
async fn a_stalled_relay_holds_a_query_until_it_resumes() {
    let keyspace = Keyspace::new(&[TABLE]).await;
    let relay = keyspace.relay(Duration::from_millis(2));
    let session = relay.session().await;
    relay.stall();
    let mut read = Box::pin(is_stored(&session, 1));
    let held = tokio::time::timeout(Duration::from_millis(100), &mut read).await;
    assert!(held.is_err());
    relay.resume();
    assert!(!read.await);
}

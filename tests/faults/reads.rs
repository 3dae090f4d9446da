//! Fused reads that meet a fault.

use std::time::{Duration, Instant};

use query_group::{ErrorKind, QueryGroup};
use scylla::statement::unprepared::Statement;
use testkit::{Fault, Kind, db_errors};

use crate::rig::*;

#[tokio::test]
async fn trouble_with_a_node_gives_the_plain_drivers_error_and_no_more_requests() {
    let rig = Rig::new().await;
    let read = rig.prepare(READ, LONG).await;
    for error in [
        db_errors::overloaded(),
        db_errors::unavailable(),
        db_errors::is_bootstrapping(),
    ] {
        let fault = Fault::Refuse(error);
        rig.tap.set_faults(move |_| Some(fault.clone()));
        let plain = rig.db.session().execute_unpaged(&read, (0,)).await;
        let plain = plain.unwrap_err().to_string();
        rig.tap.take();
        for answer in read_all(&rig.db, &read, 0..10).await {
            assert_eq!(answer.unwrap_err().driver().unwrap().to_string(), plain);
        }
        assert_eq!(sizes(&rig.tap.take_requests()), [10]);

        rig.tap.clear_faults();
        assert_eq!(sizes(&rig.read_well(&read, 0..10).await), [10]);
    }
}

#[tokio::test]
async fn overload_while_a_reply_is_checked_is_not_answered_by_splitting() {
    let rig = Rig::new().await;
    let read = rig.prepare(READ, LONG).await;
    let refusal = Fault::Refuse(db_errors::overloaded());
    rig.tap.set_faults(move |sent| {
        sent.text()
            .contains("system_schema")
            .then(|| refusal.clone())
    });
    // One row does not show that its key is unmasked, so the server is asked.
    for answer in read_all(&rig.db, &read, [-2, -1, 1]).await {
        assert_eq!(server_error(&answer), Some(&db_errors::overloaded()));
    }
    assert_eq!(rig.tap.take_requests().len(), 2);
    assert_eq!(sizes(&rig.read_well(&read, 0..10).await), [10]);
}

#[tokio::test]
async fn a_lost_connection_fails_its_reads_and_the_next_ones_fuse() {
    use scylla::errors::ExecutionError::LastAttemptError;
    use scylla::errors::RequestAttemptError::BrokenConnectionError;

    let rig = Rig::new().await;
    let read = rig.prepare(READ, LONG).await;
    rig.tap.fail_next(1, Fault::DisconnectApplied);
    for answer in read_all(&rig.db, &read, 0..10).await {
        let error = answer.unwrap_err();
        assert!(
            matches!(
                error.driver(),
                Some(LastAttemptError(BrokenConnectionError(_)))
            ),
            "{error}"
        );
    }
    assert_eq!(sizes(&rig.tap.take_requests()), [10]);

    reconnected(&rig.db).await;
    rig.tap.take();
    assert_eq!(sizes(&rig.read_well(&read, 0..10).await), [10]);
}

#[tokio::test]
async fn a_fused_read_that_fails_is_split_once_and_its_statement_rests() {
    for fault in [
        Fault::LoseReply,
        Fault::Refuse(db_errors::read_timeout()),
        Fault::Refuse(db_errors::read_failure()),
        Fault::Refuse(db_errors::server_error()),
    ] {
        let rig = Rig::new().await;
        let other = rig
            .prepare("SELECT v AS w FROM items WHERE k = ?", LONG)
            .await;
        let read = rig.prepare(READ, Duration::from_secs(3)).await;
        let chosen = fault.clone();
        rig.tap
            .set_faults(move |sent| is_fused(sent).then(|| chosen.clone()));
        let sent = rig.read_well(&read, 0..4).await;
        assert_eq!(sizes(&sent), [4, 1, 1, 1, 1], "{fault:?}");
        assert_eq!(rig.db.stats().fallbacks, 4);

        rig.tap.clear_faults();
        assert_eq!(sizes(&rig.read_well(&read, 0..4).await), [1; 4]);
        assert_eq!(sizes(&rig.read_well(&other, 0..4).await), [4]);
    }
}

#[tokio::test]
async fn a_rested_statement_fuses_again() {
    let rig = Rig::new().await;
    let read = rig.prepare(READ, LONG).await;
    rig.tap
        .fail_next(1, Fault::Refuse(db_errors::read_failure()));
    assert_eq!(sizes(&rig.read_well(&read, 0..2).await), [2, 1, 1]);
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(11)).await;
    tokio::time::resume();
    assert_eq!(sizes(&rig.read_well(&read, 0..2).await), [2]);
}

#[tokio::test]
async fn while_timeouts_last_about_as_many_requests_go_as_with_the_plain_driver() {
    let rig = Rig::new().await;
    let read = rig.prepare(READ, 2 * SHORT).await;
    rig.tap.set_faults(|_| Some(Fault::LoseRequest));
    for _ in 0..3 {
        for answer in read_all(&rig.db, &read, 0..10).await {
            assert_eq!(answer.unwrap_err().kind(), ErrorKind::Timeout);
        }
    }
    let sizes = sizes(&rig.tap.take_requests());
    assert_eq!(sizes[0], 10);
    assert!(
        sizes.len() <= 31 && sizes[1..].iter().all(|&size| size == 1),
        "{sizes:?}"
    );
}

#[tokio::test]
async fn one_slow_partition_among_fifty_leaves_49_answers_within_their_timeout() {
    const SLOW: i32 = 17;
    let timeout = Duration::from_secs(9);
    let rig = Rig::new().await;
    let read = rig.prepare(READ, timeout).await;
    rig.tap
        .set_faults(|sent| keys_of(sent).contains(&SLOW).then_some(Fault::LoseReply));

    let start = Instant::now();
    let timed = async |key| (key, rig.db.query(&read, (key,)).await, start.elapsed());
    for (key, answer, took) in QueryGroup::from_iter((0..50).map(timed)).run().await {
        assert_eq!(took >= timeout, key == SLOW, "{key} took {took:?}");
        match key {
            SLOW => assert_eq!(answer.unwrap_err().kind(), ErrorKind::Timeout),
            _ => assert_values([key], vec![answer]),
        }
    }
    let (fused, single): (Vec<_>, Vec<_>) = rig.tap.take_requests().into_iter().partition(is_fused);
    let slow = fused.iter().map(keys_of).find(|keys| keys.contains(&SLOW));
    assert_eq!(single.len(), slow.unwrap().len());
}

#[tokio::test]
async fn a_slow_server_answers_within_the_timeout_as_it_does_for_the_plain_driver() {
    let rig = Rig::new().await;
    let read = rig.prepare(READ, Duration::from_secs(12)).await;
    // Too slow for the single reads, which leave after a third of the time.
    let delay = Fault::DelayReply(Duration::from_secs(9));
    rig.tap.set_faults(move |_| Some(delay.clone()));
    let (plain, answers) = tokio::join!(
        rig.db.session().execute_unpaged(&read, (0,)),
        read_all(&rig.db, &read, [0, 1, 2, 2])
    );
    plain.unwrap();
    assert_values([0, 1, 2, 2], answers);
    let mut sizes = sizes(&rig.tap.take_requests());
    sizes.sort();
    assert_eq!(sizes, [1, 1, 1, 1, 3]);
}

#[tokio::test]
async fn single_reads_that_are_turned_away_wait_for_their_slow_fused_read() {
    let check = async |fault: Fault, is_answered: bool| {
        let rig = Rig::new().await;
        let read = rig.prepare(READ, Duration::from_secs(6)).await;
        let refusal = Fault::Refuse(db_errors::overloaded());
        rig.tap
            .set_faults(move |sent| Some(if is_fused(sent) { &fault } else { &refusal }.clone()));
        let release = async {
            let are_refused = async || {
                let stats = rig.db.stats();
                (stats.requests, stats.in_flight) == (4, 0)
            };
            eventually("the single reads have ended", are_refused).await;
            rig.tap.release();
        };
        let (answers, ()) = tokio::join!(read_all(&rig.db, &read, 0..3), release);
        assert_eq!(sizes(&rig.tap.take_requests()), [3, 1, 1, 1]);
        if is_answered {
            return assert_values(0..3, answers);
        }
        for answer in answers {
            assert_eq!(server_error(&answer), Some(&db_errors::overloaded()));
        }
    };
    tokio::join!(
        check(Fault::HoldReply, true),
        check(Fault::LoseReply, false)
    );
}

#[tokio::test]
async fn a_form_that_the_server_has_forgotten_is_prepared_again() {
    let rig = Rig::new().await;
    let read = rig.prepare(READ, LONG).await;
    rig.tap.fail_next(1, Fault::Refuse(db_errors::unprepared()));
    assert_values(0..10, read_all(&rig.db, &read, 0..10).await);
    let sent = rig.tap.take();
    assert!(sent.iter().all(is_fused));
    let kinds: Vec<_> = sent.iter().map(|sent| sent.kind).collect();
    assert_eq!(kinds, [Kind::Execute, Kind::Prepare, Kind::Execute]);
}

#[tokio::test]
async fn a_dropped_read_asks_for_no_more_pages() {
    let rig = Rig::new().await;
    let mut scan = rig.prepare("SELECT v FROM items", LONG).await;
    scan.set_page_size(1);
    rig.tap.fail_next(1, Fault::DelayReply(SHORT));
    tokio::select! {
        _ = rig.db.query(&scan, ()) => panic!("the first page is held up"),
        () = eventually("it is sent", async || rig.db.stats().requests > 0) => {}
    }
    eventually("it has ended", async || rig.db.stats().in_flight == 0).await;
    assert_eq!(rig.tap.take_requests().len(), 1);
}

#[tokio::test]
async fn new_text_waits_for_its_fused_form_for_a_quarter_of_its_time() {
    let rig = Rig::new().await;
    let mut read = Statement::new(READ);
    read.set_request_timeout(Some(Duration::from_secs(2)));
    rig.tap
        .set_faults(|sent| is_fused(sent).then_some(Fault::HoldReply));
    let _clock = testkit::stop_clock();
    let start = tokio::time::Instant::now();
    let time_passes = async {
        let began = Instant::now();
        while !rig.tap.take().iter().any(is_fused) {
            assert!(began.elapsed() < LONG, "no form was prepared");
            tokio::task::yield_now().await;
        }
        tokio::time::advance(Duration::from_millis(510)).await;
    };
    let (sent, ()) = tokio::join!(rig.read_well(&read, 0..2), time_passes);
    assert_eq!(
        (sizes(&sent), start.elapsed().as_millis()),
        (vec![1, 1], 510)
    );
}

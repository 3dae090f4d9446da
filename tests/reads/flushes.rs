//! What one flush sends.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{join_all, try_join_all};
use query_group::{Client, Error, Explanation, QueryGroup, grouped};
use scylla::statement::unprepared::Statement;
use testkit::{Fault, Kind, Sent};

use crate::fixture::{NAME_OF, Rig, each, is_fused, listed};

async fn name_of(db: &Client, id: i32) -> Result<String, Error> {
    Ok(db.query(NAME_OF, (id,)).await?.single_row::<(String,)>()?.0)
}

#[tokio::test]
async fn a_group_of_point_reads_is_one_flush_and_one_in() {
    let Rig { db, tap, .. } = &Rig::new().await;
    let group: QueryGroup<_> = [7, 3, 5].map(|id| name_of(db, id)).into_iter().collect();
    assert_eq!(
        group.try_run().await.unwrap(),
        ["hero 7", "hero 3", "hero 5"]
    );
    let [sent] = &tap.take_requests()[..] else {
        panic!("not one request")
    };
    assert_eq!(listed(&sent.values()[0]), [3, 5, 7]);
    let stats = db.stats();
    assert_eq!(
        (
            stats.queries,
            stats.flushes,
            stats.requests,
            stats.in_flight
        ),
        (3, 1, 1, 0)
    );
}

#[tokio::test]
async fn a_query_outside_a_group_is_sent_as_written() {
    let Rig { db, tap, .. } = &Rig::new().await;
    assert_eq!(name_of(db, 1).await.unwrap(), "hero 1");
    assert_eq!(
        tap.take_requests()
            .iter()
            .map(Sent::text)
            .collect::<Vec<_>>(),
        [NAME_OF]
    );
}

#[tokio::test]
async fn identical_reads_are_one_read() {
    let rig = Rig::new().await;
    assert_eq!(rig.run(NAME_OF, each([4; 5])).await.texts(), [NAME_OF]);
    assert_eq!(rig.db.stats().reads_merged, 4);
    let run = rig.fuses(NAME_OF, each([4, 2, 4, 2, 4]), "IN ?").await;
    assert_eq!(listed(&run.sent[0].values()[0]), [2, 4]);
    assert_eq!(rig.db.stats().reads_merged, 4 + 3);
    let unfusable = "SELECT count(*) FROM events WHERE k = ?";
    assert_eq!(
        rig.run(unfusable, each([1, 2, 1, 1])).await.texts(),
        [unfusable; 2]
    );
}

#[tokio::test]
async fn reads_that_differ_each_time_are_not_merged() {
    let Rig { db, tap, .. } = &Rig::new().await;
    let read = async |_| {
        let rows = db
            .query("SELECT uuid() FROM heroes WHERE id = ?", (1,))
            .await
            .unwrap();
        rows.single_row::<(uuid::Uuid,)>().unwrap()
    };
    let ids = grouped(join_all((0..2).map(read))).await;
    assert_ne!(ids[0], ids[1]);
    assert_eq!(tap.take_requests().len(), 2);
}

#[tokio::test]
async fn what_cannot_fuse_goes_in_the_same_flush() {
    let Rig { db, tap, .. } = &Rig::new().await;
    let others = [
        "SELECT count(*) FROM events WHERE k = ?",
        "SELECT id FROM heroes WHERE power = ?",
    ];
    let texts = [NAME_OF, others[0], NAME_OF, others[1]];
    for text in texts {
        db.explain(text).await.unwrap();
    }
    let queries = texts
        .into_iter()
        .zip(1..)
        .map(|(text, key)| db.query(text, (key,)));
    let answers = grouped(try_join_all(queries)).await.unwrap();
    assert_eq!(
        answers
            .iter()
            .map(|rows| rows.rows_num())
            .collect::<Vec<_>>(),
        [1, 1, 1, 3]
    );
    let (fused, single): (Vec<_>, Vec<_>) = tap.take_requests().into_iter().partition(is_fused);
    let mut single: Vec<_> = single.iter().map(Sent::text).collect();
    single.sort_unstable();
    assert_eq!(
        (fused.len(), &single[..], db.stats().flushes),
        (1, &others[..], 1)
    );
}

#[tokio::test]
async fn a_hundred_callers_of_a_new_statement_prepare_each_form_once() {
    let Rig { db, tap, .. } = &Rig::new().await;
    let text = "SELECT v FROM sizes WHERE k = ? AND c = ?";
    let answers = grouped(try_join_all((0..100).map(|c| db.query(text, (2, c)))))
        .await
        .unwrap();
    assert!(answers.iter().all(|rows| rows.rows_num() == 1));
    let (prepares, requests): (Vec<_>, Vec<_>) = tap
        .take()
        .into_iter()
        .partition(|sent| sent.kind == Kind::Prepare);
    let Explanation::Fused { mut forms } = db.explain(text).await.unwrap() else {
        panic!("not fused")
    };
    forms.push(text.to_owned());
    forms.sort_unstable();
    let mut prepared: Vec<_> = prepares
        .iter()
        .filter(|sent| sent.node == 0)
        .map(Sent::text)
        .collect();
    prepared.sort_unstable();
    assert_eq!(prepared, forms);
    assert_eq!((requests.len(), db.stats().flushes), (1, 1));
    assert_eq!(listed(&requests[0].values()[1]), Vec::from_iter(0..100));
}

#[tokio::test]
async fn text_and_the_drivers_statements_fuse_with_each_other() {
    let Rig { db, tap, .. } = &Rig::new().await;
    let prepared = db.session().prepare(NAME_OF).await.unwrap();
    let statement = scylla::statement::unprepared::Statement::new(NAME_OF);
    db.explain(NAME_OF).await.unwrap();
    let answers = grouped(async {
        futures::try_join!(
            db.query(NAME_OF, (0,)),
            db.query(NAME_OF.to_owned(), (1,)),
            db.query(&statement, [2].as_slice()),
            db.query(statement.clone(), vec![3]),
            db.query(&prepared, &(4,)),
            db.query(prepared.clone(), (5,)),
        )
    });
    assert_eq!(
        answers.await.unwrap().5.single_row::<(&str,)>().unwrap(),
        ("hero 5",)
    );
    let [sent] = &tap.take_requests()[..] else {
        panic!("not one request")
    };
    assert_eq!(listed(&sent.values()[0]), [0, 1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn a_large_flush_is_cut_into_requests_of_at_most_a_hundred_partitions() {
    let run = Rig::new().await.run(NAME_OF, each(0..1000)).await;
    let lists: Vec<_> = run
        .sent
        .iter()
        .map(|sent| listed(&sent.values()[0]))
        .collect();
    assert_eq!(lists.iter().map(Vec::len).collect::<Vec<_>>(), [100; 10]);
    let mut keys = lists.concat();
    keys.sort_unstable();
    assert_eq!(keys, Vec::from_iter(0..1000));
}

#[tokio::test]
async fn the_client_outlives_a_members_panic() {
    let Rig { db, tap, .. } = &Rig::new().await;
    db.explain(NAME_OF).await.unwrap();
    let mut group = QueryGroup::new();
    group.add(name_of(db, 1));
    group.add(async { panic!("a member's own fault") });
    assert!(AssertUnwindSafe(group.run()).catch_unwind().await.is_err());

    let names = grouped(try_join_all([2, 3].map(|id| name_of(db, id)))).await;
    assert_eq!(names.unwrap(), ["hero 2", "hero 3"]);
    let [sent] = &tap.take_requests()[..] else {
        panic!("not one request")
    };
    assert_eq!(listed(&sent.values()[0]), [2, 3]);
}

#[tokio::test]
async fn a_slow_prepare_does_not_use_up_another_members_time() {
    const SLOW: &str = "SELECT count(*) FROM heroes WHERE id = ?";
    const TIMEOUT: Duration = Duration::from_secs(3);
    let Rig { db, tap, .. } = &Rig::new().await;
    tap.set_faults(|sent| {
        (sent.kind == Kind::Prepare && sent.text() == SLOW)
            .then_some(Fault::DelayReply(TIMEOUT * 2))
    });
    let mut hurried = Statement::new(NAME_OF);
    hurried.set_request_timeout(Some(TIMEOUT));
    let (quick, slow) =
        grouped(async { futures::join!(db.query(hurried, (1,)), db.query(SLOW, (1,))) }).await;
    assert_eq!(quick.unwrap().single_row::<(&str,)>().unwrap(), ("hero 1",));
    assert_eq!(slow.unwrap().single_row::<(i64,)>().unwrap(), (1,));
    assert_eq!(db.stats().flushes, 2);
}

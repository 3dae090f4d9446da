//! Creating the tables, and the versions of their format.

use std::future::pending;
use std::time::Duration;

use futures::TryStreamExt;
use query_group::Client;
use query_group_schedule::{Error, Schedule, Status};
use testkit::Keyspace;

use crate::support::*;

#[tokio::test]
async fn creating_again_keeps_the_tasks_and_the_layout() {
    let site = Site::new().await;
    site.add("a", "b", now()).await;
    let typed = format!(" {} ", site.keyspace.name().to_uppercase());
    let builder = || Schedule::builder(&site.db, &typed).name(&site.name);
    let again = builder().one_datacenter().create().await.unwrap();
    assert!(again.get("a").await.unwrap().is_some());

    for (bad, says) in [
        (builder().shards(3), "`shards` must be 2, as at creation"),
        (
            builder().bucket(HOUR),
            "`bucket` must be 1s, as at creation",
        ),
        (builder().shards(0), "`shards` must be in"),
        (builder().bucket(SECOND / 2), "`bucket` must be whole"),
        (builder().name(""), "name must be"),
        (Schedule::builder(&site.db, "a.b; --"), "letters, digits"),
        (Schedule::builder(&site.db, "no_such"), "no_such"),
    ] {
        let error = bad.create().await.unwrap_err().to_string();
        assert!(error.contains(says), "{error}");
    }
    for missing in [builder().name("?"), Schedule::builder(&site.db, "no_such")] {
        let opened = missing.open().await;
        assert!(matches!(opened, Err(Error::NotCreated { .. })));
    }
}

#[tokio::test]
async fn format_1_is_read_and_a_newer_format_is_refused() {
    let fixture = include_str!("../fixtures/format-1.cql").split_terminator(";\n");
    let keyspace = Keyspace::new(&fixture.collect::<Vec<_>>()).await;
    let db = Client::new(keyspace.session().await);
    let schedule = Schedule::open(&db, keyspace.name()).await.unwrap();
    let status = async |id| schedule.get(id).await.unwrap().map(|stored| stored.status);

    assert_eq!(status("cancelled").await, None);
    assert_eq!(status("delivered").await, Some(Status::Delivered));
    let (failures, error) = (1, "refused".to_owned());
    let retrying = Status::Retrying {
        failures,
        error: error.clone(),
    };
    assert_eq!(status("retrying").await, Some(retrying));
    let parked = Status::Parked { failures, error };
    assert_eq!(status("parked").await, Some(parked));
    let parked: Vec<_> = schedule.parked().try_collect().await.unwrap();
    assert_eq!((parked.len(), &*parked[0].task.id), (1, "parked"));
    assert!(schedule.requeue(&parked[0]).await.unwrap());

    let (log, runner) = (Log::default(), schedule.runner());
    let runner = runner.retention(Duration::ZERO).lease(2 * SECOND);
    let upgrade = async {
        until(async || log.distinct() >= 4 && status("delivered").await.is_none()).await;
        assert!(matches!(status("far").await, Some(Status::Pending { .. })));
        let upgrade = "UPDATE schedule_catalog SET format = 2 WHERE catalog = 0";
        db.query(upgrade, ()).await.unwrap();
    };
    let (ran, ()) = tokio::join!(runner.run(log.handler(|_| false), pending::<()>()), upgrade);
    // The daily task may come round again.
    let mut ids = log.ids();
    ids.dedup();
    assert_eq!(ids, ["daily", "moved", "parked", "retrying"]);
    assert!(
        log.all()
            .iter()
            .all(|s| s.delivery.payload == s.delivery.id)
    );
    assert_eq!(
        log.of("retrying")[0].delivery.key(),
        "retrying@1799076404446#ab8857ba386c326d"
    );

    let opened = Schedule::open(&db, keyspace.name()).await.map(drop);
    let created = Schedule::create(&db, keyspace.name()).await.map(drop);
    for refused in [ran, opened, created] {
        let error = refused.unwrap_err().to_string();
        assert!(error.contains("have format 2") && error.contains("upgrade"));
    }
}

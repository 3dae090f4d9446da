//! What a profile records, and its text report.

use std::sync::Once;

use query_group::{Flow, Profile, QueryGroup, grouped};
use tokio::time::{sleep, timeout};
use tracing::Instrument;
use tracing::instrument::WithSubscriber;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

use crate::echo::{chain, delayed, ms};

/// Records under a subscriber like a service's, which also logs at `INFO`.
pub(crate) async fn record(future: impl Future) -> Profile {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let logs = tracing_subscriber::fmt::layer()
            .with_writer(std::io::sink)
            .with_filter(LevelFilter::INFO);
        tracing_subscriber::registry()
            .with(logs)
            .with(Profile::layer())
            .init();
    });
    Profile::record(future).await.1
}

pub(crate) async fn work(millis: u64) -> Result<(), ()> {
    sleep(ms(millis)).await;
    Ok(())
}

/// `load` (10 ms), then `price` (40) and `stock` (20), then `bill` (10); `audit` (45) beside them.
pub(crate) fn checkout() -> Flow<'static, (), ()> {
    let mut flow = Flow::new(8).with_name("checkout");
    let load = flow.add(work(10)).name("load").id();
    let price = flow.add(work(40)).name("price").after(load).id();
    let stock = flow.add(work(20)).name("stock").after(load).id();
    flow.add(work(10)).name("bill").after(price).after(stock);
    flow.add(work(45)).name("audit");
    flow
}

#[tokio::test(start_paused = true)]
async fn the_report_shows_members_their_waits_and_the_critical_path() {
    let profile = record(checkout().run()).await;
    assert_eq!(profile.duration().as_millis(), 60);
    assert_eq!(profile.critical_path(), ["load", "price", "bill"]);
    let report = profile.to_string();
    let expected = r#"60 ms: 5 members, 0 queries, 0 flushes

    start      time  (* is on the critical path)
     0 µs     60 ms  * checkout
     0 µs     10 ms  *   load
     0 µs     45 ms      audit
    10 ms     40 ms  *   price  (after "load")
    10 ms     20 ms      stock  (after "load")
    50 ms     10 ms  *   bill  (after "price")
"#;
    assert!(report.starts_with(expected), "{report}");
}

#[tokio::test(start_paused = true)]
async fn the_critical_path_follows_slots_resources_and_events() {
    let mut flow = Flow::new(2);
    flow.add(work(20))
        .name("late")
        .wait_for(sleep(ms(5)))
        .exclusive("desk");
    flow.add(work(30))
        .name("desk")
        .wait_for(sleep(ms(6)))
        .exclusive("desk");
    flow.add(work(40)).name("long").wait_for(sleep(ms(26)));
    flow.add(work(30)).name("queued").wait_for(sleep(ms(27)));
    let profile = record(flow.run()).await;
    assert_eq!(profile.critical_path(), ["late", "desk", "queued"]);
    let report = profile.to_string();
    for wait in [
        "late  (waited for an event)",
        "the resource of \"late\"",
        "the slot of \"desk\"",
    ] {
        assert!(report.contains(wait), "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn nested_groups_and_flushes_are_recorded_through_the_users_own_spans() {
    let db = &delayed(|_| 1);
    let inner = |name, queries| {
        let mut group = QueryGroup::named(name);
        group.add(chain(db, queries));
        group.run().instrument(tracing::info_span!("handler"))
    };
    let report = record(QueryGroup::from_iter([inner("short", 0..1), inner("long", 0..3)]).run())
        .await
        .to_string();
    let expected = "3 ms: 4 members, 0 queries, 3 flushes

    start      time  (* is on the critical path)
     0 µs      3 ms  * group
     0 µs      1 ms      member 0
     0 µs      1 ms        short
     0 µs      1 ms          member 0
     0 µs      3 ms  *   member 1
     0 µs      3 ms  *     long
     0 µs      3 ms  *       member 0
";
    assert!(report.starts_with(expected), "{report}");
}

#[tokio::test(start_paused = true)]
async fn concurrent_runs_are_kept_apart() {
    let alone = QueryGroup::from_iter([work(5)]).run();
    let (first, second, _) =
        grouped(async { tokio::join!(record(checkout().run()), record(alone), checkout().run()) })
            .await;
    assert!(first.to_string().starts_with("60 ms: 5 members"));
    assert!(second.to_string().starts_with("5 ms: 1 member,"));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_member_lasts_until_it_is_dropped() {
    let report = record(timeout(ms(25), checkout().run())).await.to_string();
    assert!(report.contains("0 µs     25 ms  * checkout"), "{report}");
    assert!(report.contains("10 ms     15 ms      price"), "{report}");
}

#[tokio::test(start_paused = true)]
async fn without_the_layer_the_report_says_what_to_do() {
    record(async {}).await;
    let (output, profile) = Profile::record(async { 7 })
        .with_subscriber(tracing_subscriber::registry())
        .await;
    assert_eq!(
        (output, profile.advice(), profile.critical_path()),
        (7, vec![], vec![])
    );
    assert!(profile.to_string().contains("add Profile::layer()"));
    assert!(profile.svg().contains("add Profile::layer()"));
}

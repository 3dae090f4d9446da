//! What a subscriber sees.

use futures::TryStreamExt;
use query_group::{Client, QueryGroup, Reason};
use scylla::statement::Statement;
use tracing::{Instrument, info_span};

use crate::fixture::{NAME, keyspace, name_of, tapped};
use crate::recorder::{Recorder, Seen};

fn indexes(spans: &[Seen]) -> Vec<usize> {
    spans.iter().map(|span| span.index).collect()
}

#[tokio::test]
async fn each_query_is_under_its_caller_and_linked_to_its_request() {
    let (db, tap) = tapped().await;
    db.explain(NAME).await.unwrap();
    let (seen, _guard) = Recorder::start();
    let mut group = QueryGroup::named("users");
    for user in 0..3 {
        let db = &db;
        group.add(async move {
            name_of(db, user)
                .instrument(info_span!("caller", user))
                .await
        });
    }
    group.run().instrument(info_span!("page")).await;

    let [group] = &seen.named("group")[..] else {
        panic!("{:#?}", seen.all())
    };
    assert_eq!(group.fields["name"], "users");
    assert_eq!(group.parent, Some(seen.named("page")[0].index));
    let flushes = seen.named("flush");
    assert_eq!(flushes.len(), 1);
    assert_eq!(flushes[0].parent, Some(group.index));
    assert_eq!(flushes[0].fields["queries"], "3");

    let queries = seen.named("query");
    let parents = Vec::from_iter(queries.iter().filter_map(|query| query.parent));
    assert_eq!(parents, indexes(&seen.named("caller")));
    for query in &queries {
        let fields = [("db.query.text", NAME), ("db.system.name", "cassandra")];
        assert_eq!(query.fields, fields.map(|(k, v)| (k, v.into())).into());
    }

    let [request] = &seen.named("request")[..] else {
        panic!("{:#?}", seen.all())
    };
    assert_eq!(request.follows, indexes(&queries));
    assert_eq!(request.parent, None);
    let sent = tap.take_requests();
    let fields = [
        ("cassandra.consistency.level", "local_quorum"),
        ("db.collection.name", "users"),
        ("db.namespace", keyspace().await.name()),
        ("db.query.text", sent[0].text()),
        ("db.system.name", "cassandra"),
        ("otel.kind", "client"),
        ("queries", "3"),
    ];
    assert_eq!(request.fields, fields.map(|(k, v)| (k, v.into())).into());
}

#[tokio::test]
async fn a_batch_gives_its_size_and_an_unfused_query_its_reason() {
    let (db, _tap) = tapped().await;
    let (seen, _guard) = Recorder::start();
    let insert = "INSERT INTO feeds (id, place, post) VALUES (-7, ?, 0)";
    let writes = (0..4).map(|place| db.query(insert, (place,)));
    QueryGroup::from_iter(writes).try_run().await.unwrap();
    let count = "SELECT count(*) FROM feeds WHERE id = ?";
    db.query(count, (-7,)).await.unwrap();

    let (queries, requests) = (seen.named("query"), seen.named("request"));
    assert_eq!(requests[0].fields["db.operation.batch.size"], "4");
    assert_eq!(requests[0].follows, indexes(&queries[..4]));
    assert_eq!(queries[4].fields["unfused"], Reason::Aggregate.to_string());
    assert_eq!(requests[1].follows, [queries[4].index]);
}

#[tokio::test]
async fn fired_writes_and_later_pages_stay_under_their_caller() {
    let (db, _tap) = tapped().await;
    let (seen, _guard) = Recorder::start();
    let work = async {
        let insert = "INSERT INTO likes (post, likes) VALUES (?, 1)";
        db.fire(insert, (-8,)).await?;
        let select = Statement::new("SELECT post FROM feeds WHERE id = 1").with_page_size(8);
        let posts = db.query_stream::<(i32,)>(select, ()).await?;
        assert_eq!(posts.try_collect::<Vec<_>>().await?.len(), 20);
        db.wait_fired().await
    };
    work.instrument(info_span!("caller")).await.unwrap();

    let queries = seen.named("query");
    assert_eq!(queries.len(), 4);
    assert!(queries.iter().all(|it| seen.above(it, "caller").is_some()));
    let requests = seen.named("request").into_iter();
    let mut carried = Vec::from_iter(requests.flat_map(|request| request.follows));
    carried.sort_unstable();
    assert_eq!(carried, indexes(&queries));
}

#[tokio::test]
async fn failures_are_marked_and_bound_values_never_recorded() {
    const SECRET: &str = "hunter2";
    let keyspace = keyspace().await;
    let db = Client::new(keyspace.session().await);
    let (seen, _guard) = Recorder::start();
    let insert = "INSERT INTO users (id, name) VALUES (?, ?)";
    db.query(insert, (-9, SECRET)).await.unwrap();
    db.fire(insert, (-9, SECRET)).await.unwrap();
    // The server quotes this value in its refusal.
    let refused = "INSERT INTO users JSON ?";
    let json = format!("{{\"{SECRET}\": 1}}");
    let error = db.query(refused, (&json,)).await.unwrap_err();
    assert!(error.to_string().contains(SECRET), "{error}");
    db.query(insert, (SECRET, SECRET)).await.unwrap_err();
    db.query("SELECT id FROM nowhere", ()).await.unwrap_err();
    db.fire(refused, (&json,)).await.unwrap();
    db.wait_fired().await.unwrap_err();

    let failed = |name| {
        let is_marked = |span: &Seen| {
            span.fields.contains_key("error.type") && span.fields["otel.status_code"] == "error"
        };
        Vec::from_iter(seen.named(name).iter().map(is_marked))
    };
    assert_eq!(failed("request"), [false, false, true, true]);
    assert_eq!(failed("query"), [false, false, true, true, true, true]);
    assert_eq!(seen.named("event").len(), 1, "the lost write is logged");
    let everything = format!("{:#?}", seen.all());
    assert!(!everything.contains(SECRET), "{everything}");
}

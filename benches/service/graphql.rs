//! `service/graphql` and `service/graphql-lone`: resolvers with no loader, against DataLoader.

use std::sync::LazyLock;
use std::time::Duration;

use async_graphql::{Response, Value};
use query_group::{Client, grouped};
use testkit::bench::{BUSY, Bench, Contest, LONE, Side, leak};

use crate::expected::{graphql_data, graphql_query};
use crate::loaders::{self, Tuning};
use crate::schema::schema;
use crate::social::{self, FEEDS, any_feed};

/// Each is a name, a delay in microseconds, a batch size, and whether feeds are loaded too.
const TUNINGS: [(&str, u64, usize, bool); 6] = [
    ("DataLoader(0ms, 20)", 0, 20, false),
    ("DataLoader(0ms, 100)", 0, 100, false),
    ("DataLoader(0ms, 1000, feeds)", 0, 1000, true),
    ("DataLoader(0.2ms, 100, feeds)", 200, 100, true),
    ("DataLoader(1ms, 100)", 1000, 100, false),
    ("DataLoader(1ms, 1000, feeds)", 1000, 1000, true),
];

/// Made ahead, so that checking an answer costs little beside getting it.
static ANSWERS: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let answer = |feed| Value::from_json(graphql_data(feed)).unwrap();
    (0..FEEDS).map(answer).collect()
});

pub(crate) async fn run(bench: &Bench) {
    for (name, target, callers) in [
        ("service/graphql-lone", 2.0, LONE),
        ("service/graphql", 1.0, BUSY),
    ] {
        let Some(row) = bench.row(name, target) else {
            continue;
        };
        let session = social::session().await;
        let direct = leak(schema(Client::new(session.clone())));
        let ours = side("ours", callers, |query| grouped(direct.execute(query)));

        let loaded = async |name, tuning| {
            let schema = leak(loaders::schema(&session, tuning).await);
            side(name, callers, |query| schema.execute(query))
        };
        let mut tuned = Vec::new();
        for (name, micros, batch_size, loads_feeds) in TUNINGS {
            let tuning = Tuning {
                delay: Duration::from_micros(micros),
                batch_size,
                loads_feeds,
            };
            tuned.push(loaded(name, Some(tuning)).await);
        }
        let contest = match callers {
            LONE => {
                let contest = Contest::new(ours, [loaded("DataLoader", None).await]);
                tuned.into_iter().take(2).fold(contest, Contest::by_hand)
            }
            _ => Contest::new(ours, tuned),
        };
        row.run(contest.label("counted in GraphQL queries")).await;
    }
}

fn side<F: Future<Output = Response> + Send + 'static>(
    name: &'static str,
    callers: usize,
    execute: impl Fn(String) -> F + Copy + Send + Sync + 'static,
) -> Side {
    let answers = &*ANSWERS;
    Side::requests(name, callers, move |rng| {
        let feed = any_feed(rng);
        async move {
            let response = execute(graphql_query(feed)).await;
            assert_eq!(
                response.data, answers[feed as usize],
                "{:?}",
                response.errors
            );
            1
        }
    })
}

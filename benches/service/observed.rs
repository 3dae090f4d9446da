//! What it costs to watch grouped reads: spans with and without a subscriber, metrics, the guard.

use std::hint::black_box;
use std::time::Instant;

use metrics_util::debugging::DebuggingRecorder;
use query_group::{Client, QueryGroup, counted};
use rand::rngs::StdRng;
use rand::seq::index::sample;
use testkit::bench::{BUSY, Bench, Contest, Side, leak};
use tracing::field::Empty;
use tracing::instrument::WithSubscriber;
use tracing::{Dispatch, debug_span};
use tracing_subscriber::Registry;

use crate::social::{self, KEYS};
use crate::{app, data};

/// The differences are smaller than one round's noise.
const ROUNDS: usize = 11;

pub(crate) async fn run(bench: &Bench) {
    for name in [
        "service/spans-off",
        "service/guard",
        "service/metrics",
        "service/spans-on",
    ] {
        let Some(row) = bench.row(name, None) else {
            continue;
        };
        let session = social::session().await;
        let db = leak(Client::new(session.clone()));
        let contest = |count: usize| {
            let ours = match name {
                // Spans cannot be taken out of a build, so they are put in a second time.
                "service/spans-off" => reads("spans twice", count, move |keys| {
                    keys.iter().for_each(|_| spans_of_a_query());
                    names(db, keys)
                }),
                "service/guard" => reads("counted", count, move |keys| async move {
                    counted(names(db, keys)).await.1.queries as usize
                }),
                "service/metrics" => {
                    let (recorder, new) =
                        (DebuggingRecorder::new(), || Client::new(session.clone()));
                    let db = leak(metrics::with_local_recorder(&recorder, new));
                    reads("a recorder", count, move |keys| names(db, keys))
                }
                _ => {
                    let registry = leak(Dispatch::new(Registry::default()));
                    reads("a bare registry", count, move |keys| {
                        names(db, keys).with_subscriber(registry.clone())
                    })
                }
            };
            let unwatched = reads("without", count, move |keys| names(db, keys));
            Contest::new(ours, [unwatched])
                .label(format!("{count} keys"))
                .rounds(ROUNDS)
        };
        row.run_variants([1, 64].map(contest)).await;
        if name == "service/spans-off" {
            const TIMES: u32 = 10_000_000;
            let start = Instant::now();
            (0..TIMES).for_each(|_| spans_of_a_query());
            eprintln!(
                "    the spans of one query, alone: {:?}",
                start.elapsed() / TIMES
            );
        }
    }
}

/// As many spans as a query has when it is alone in its group, which is the most that it can have.
fn spans_of_a_query() {
    let text = black_box(app::USER);
    let spans = [
        debug_span!("group", name = text),
        debug_span!("member", index = 0),
        debug_span!("query", text, unfused = Empty),
        debug_span!("flush", queries = 1),
        debug_span!("request", text),
    ];
    for span in black_box(&spans) {
        drop(span.enter());
        drop(span.enter());
    }
}

fn reads<F: Future<Output = usize> + Send + 'static>(
    name: &'static str,
    count: usize,
    read: impl Fn(Vec<usize>) -> F + Copy + Send + Sync + 'static,
) -> Side {
    Side::requests(name, BUSY, move |rng: &mut StdRng| {
        read(sample(rng, KEYS, count).into_vec())
    })
}

async fn names(db: &Client, keys: Vec<usize>) -> usize {
    let name = |key: usize| async move {
        let rows = db.query(app::USER, (key as i32,)).await.unwrap();
        assert_eq!(
            rows.single_row::<(&str,)>().unwrap().0,
            data::name_of(key as i32)
        );
    };
    QueryGroup::from_iter(keys.into_iter().map(name))
        .run()
        .await
        .len()
}

//! What spans say of reads.

use std::io;
use std::sync::{Arc, Mutex};

use futures::future::join_all;
use query_group::grouped;
use tracing::Level;
use tracing::instrument::WithSubscriber;
use tracing_subscriber::fmt::format::FmtSpan;

use crate::fixture::{NAME_OF, Rig};

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn each_query_and_each_request_has_a_span_and_none_has_a_value() {
    let (Rig { db, .. }, log) = (&Rig::new().await, Log::default());
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(Level::DEBUG)
        .with_span_events(FmtSpan::CLOSE)
        .with_ansi(false)
        .with_writer(move || writer.clone());
    let (fusable, counting) = (
        "SELECT v FROM texts WHERE k = ?",
        "SELECT count(*) FROM texts WHERE k = ?",
    );
    let calls = [
        (fusable, "secret"),
        (fusable, "secret too"),
        (counting, "secret"),
        (NAME_OF, "secret"),
        ("SELEC ?", "secret"),
    ];
    // With only one subscriber, another test's thread could decide for all that a span is unwanted.
    let _second = tracing::Dispatch::new(tracing_subscriber::Registry::default());
    let queries = calls.map(|(text, key)| db.query(text, (key,)));
    grouped(join_all(queries))
        .with_subscriber(subscriber.finish())
        .await;

    let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    let count = |words: &[&str]| {
        log.lines()
            .filter(|line| {
                line.contains("query_group: close") && words.iter().all(|word| line.contains(word))
            })
            .count()
    };
    assert_eq!((count(&["query{"]), count(&["request{"])), (5, 2), "{log}");
    assert_eq!(count(&["request{", "IN ?", "queries=2"]), 1, "{log}");
    assert_eq!(
        (count(&["unfused="]), count(&["unfused=an aggregate"])),
        (1, 1),
        "{log}"
    );
    assert_eq!(count(&["query{", "error.type="]), 2, "{log}");
    assert!(!log.contains("secret"), "{log}");
}

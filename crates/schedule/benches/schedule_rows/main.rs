//! The `schedule/` rows. `SCHEDULE_TASKS` sets the size of `add` and `deliver`: by default a million.

mod add;
mod deliver;
mod due;

use std::ops::Range;
use std::time::{Duration, SystemTime};

use futures::stream::{self, StreamExt};
use query_group::QueryGroup;
use query_group_schedule::{Schedule, Task, When};
use scylla::client::session::Session;
use scylla::statement::Consistency;
use scylla::statement::prepared::PreparedStatement;
use testkit::bench::Bench;

const MINUTE: Duration = Duration::from_secs(60);
const SHARDS: i32 = 16;
const DESTINATIONS: u64 = 1000;
const PAYLOAD: &[u8] = &[7; 100];
/// Callers at once, and adds for each at a time. A group gains by being large, as in the manual.
const GROUPS: (usize, usize) = (4, 500);
const TRIES: usize = 5;

#[tokio::main]
async fn main() {
    let bench = Bench::from_args();
    let tasks = std::env::var("SCHEDULE_TASKS").map(|tasks| tasks.parse().unwrap());
    let tasks = tasks.unwrap_or(1_000_000);
    due::rows(&bench).await;
    add::row(&bench, tasks).await;
    deliver::rows(&bench, tasks).await;
}

/// Task `n`, due at some point of the `span` after `start` that has nothing to do with its id.
fn task(n: u64, start: SystemTime, span: Duration) -> Task {
    let scattered = n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16;
    let due = start + Duration::from_millis(scattered % span.as_millis() as u64);
    let destination = format!("destination-{}", n % DESTINATIONS);
    Task::new(format!("task-{n}"), destination, PAYLOAD, When::at(due))
}

async fn in_requests<F>(
    (callers, size): (usize, usize),
    numbers: Range<u64>,
    request: impl Fn(Range<u64>) -> F,
) where
    F: Future<Output: Send> + Send + 'static,
{
    let end = numbers.end;
    let starts = stream::iter(numbers.step_by(size));
    let requests = starts.map(|start| request(start..end.min(start + size as u64)));
    let finished = requests.map(tokio::spawn).buffer_unordered(callers);
    finished.for_each(async |done| drop(done.unwrap())).await;
}

async fn add_in_groups(schedule: &Schedule, numbers: Range<u64>, task: impl Fn(u64) -> Task) {
    let request = |numbers: Range<u64>| {
        let (schedule, tasks): (_, Vec<_>) = (schedule.clone(), numbers.map(&task).collect());
        async move {
            // A long pause of the server's garbage collector must not undo minutes of loading.
            for tries_left in (0..TRIES).rev() {
                let adds = tasks.iter().map(|task| schedule.add(task.clone()));
                match adds.collect::<QueryGroup<_>>().try_run().await {
                    Ok(_) => break,
                    Err(error) => assert!(tries_left > 0, "{error}"),
                }
            }
        }
    };
    in_requests(GROUPS, numbers, request).await;
}

/// With the settings that the schedule gives its own statements.
async fn prepare(session: &Session, text: &str) -> PreparedStatement {
    let mut prepared = session.prepare(text).await.unwrap();
    prepared.set_consistency(Consistency::Quorum);
    prepared.set_use_cached_result_metadata(true);
    prepared
}

fn timestamp(time: SystemTime) -> scylla::value::CqlTimestamp {
    let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).unwrap();
    scylla::value::CqlTimestamp(since_1970.as_millis() as i64)
}

/// The type `schedule_task`, for the baselines.
#[derive(scylla::SerializeValue, scylla::DeserializeValue)]
#[scylla(flavor = "enforce_order")]
struct Record {
    due: scylla::value::CqlTimestamp,
    at: scylla::value::CqlTimestamp,
    version: uuid::Uuid,
    destination: String,
    payload: bytes::Bytes,
    cron: Option<String>,
    zone: Option<String>,
}

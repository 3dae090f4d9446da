//! One call of the handler, and what follows from it.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use query_group::grouped;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio::{join, select};

use super::job::{Batch, Job};
use super::run::Run;

/// A job that found its destination busy waits for up to as long again as it is late already, so
/// that a long backlog is not written back over and over; but within these bounds.
const SHORTEST_POSTPONEMENT: Duration = Duration::from_secs(1);
const LONGEST_POSTPONEMENT: Duration = Duration::from_secs(300);

/// Time for the outcome of a call that ran to its timeout to be written.
const TIME_TO_RECORD: Duration = Duration::from_secs(2);

pub(super) async fn call(
    run: &Run,
    destination: &str,
    mut jobs: Vec<Job>,
    mut overdue: watch::Receiver<Option<Instant>>,
) {
    jobs.retain(|job| job.tenure.is_current());
    if jobs.is_empty() {
        return;
    }
    let started = Instant::now();
    let batch = Batch {
        destination: destination.to_owned(),
        deliveries: jobs.iter().map(Job::delivery).collect(),
    };
    let mut handled = pin!(handle(run, batch));
    let too_slow = overdue.wait_for(|cutoff| Some(started) <= *cutoff);
    let outcome = select! {
        biased;
        outcome = &mut handled => outcome,
        true = too_slow.map(|waited| waited.is_ok()) => {
            // The call goes on, with a hint behind it in case this runner dies meanwhile.
            let wait = run.settings.timeout.saturating_sub(started.elapsed()) + TIME_TO_RECORD;
            let postponed = jobs.iter_mut().map(|job| job.postpone(run, wait));
            join!(handled, grouped(join_all(postponed))).0
        }
    };

    run.counters.batches.add(1);
    match outcome {
        Ok(()) => {
            run.counters.delivered.add(jobs.len());
            let detoured = Vec::from_iter(jobs.extract_if(.., |job| job.is_detoured()));
            jobs.into_iter().for_each(Job::settle_as_delivered);
            grouped(join_all(detoured.into_iter().map(|job| job.succeed(run)))).await;
        }
        Err(error) => {
            run.counters.failed.add(jobs.len());
            tracing::warn!(
                ?destination,
                tasks = jobs.len(),
                ?error,
                "a delivery failed"
            );
            grouped(join_all(jobs.into_iter().map(|job| job.fail(run, &error)))).await;
        }
    }
}

async fn handle(run: &Run, batch: Batch) -> Result<(), String> {
    let limit = run.settings.timeout;
    let handled = AssertUnwindSafe(async { (run.handler)(batch).await }).catch_unwind();
    match timeout(limit, handled).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(_panic)) => Err("the handler panicked".to_owned()),
        Err(_elapsed) => Err(format!("the handler took more than {limit:?}")),
    }
}

/// Writes back jobs that have waited too long for their destination.
pub(super) async fn postpone(run: &Run, mut jobs: Vec<Job>) {
    jobs.retain(|job| job.tenure.is_current());
    let now = run.clock.now();
    let postponed = jobs.iter_mut().map(|job| {
        let late = now.since(job.attempt.due).min(LONGEST_POSTPONEMENT);
        job.postpone(run, late.mul_f64(rand::random()).max(SHORTEST_POSTPONEMENT))
    });
    grouped(join_all(postponed)).await;
}

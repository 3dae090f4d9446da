//! One run of a runner: what its tasks share, and how they start and end.

use std::fmt::Display;
use std::iter::successors;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use query_group::QueryGroup;
use tokio::select;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::{JoinError, JoinSet};
use tokio::time::sleep;
use uuid::Uuid;

use super::clock::Clock;
use super::dispatch::{Event, dispatch};
use super::lease::{self, Share};
use super::stats::Counters;
use super::{Batch, Runner, Settings};
use crate::Error;
use crate::store::{Store, random_uuid};

/// The pauses between tries of a failed query: soon for a lost connection, rarely in an outage.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(super) type Handler =
    Box<dyn Fn(Batch) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

pub(super) struct Run {
    pub(super) id: Uuid,
    pub(super) store: Arc<Store>,
    pub(super) settings: Settings,
    pub(super) counters: Arc<Counters>,
    pub(super) handler: Handler,
    pub(super) clock: Clock,
    pub(super) window: Arc<Semaphore>,
    pub(super) share: watch::Sender<Share>,
    pub(super) events: mpsc::UnboundedSender<Event>,
}

impl Run {
    /// Tries `step` until it succeeds. Whoever calls this is dropped when its lease ends.
    pub(super) async fn persist<T, E: Display, F>(&self, step: impl Fn() -> F) -> T
    where
        F: Future<Output = Result<T, E>>,
    {
        for pause in pauses() {
            match step().await {
                Ok(value) => return value,
                Err(error) => self.report(error),
            }
            sleep(pause).await;
        }
        unreachable!("the pauses never end")
    }

    /// Runs `step` on all `items` in one group, then again on those for which it failed.
    pub(super) async fn persist_each<'a, I: Sync, T: Send, E: Display + Send, F>(
        &self,
        items: &'a [I],
        step: impl Fn(&'a I) -> F,
    ) -> Vec<T>
    where
        F: Future<Output = Result<T, E>> + Send,
    {
        let mut values: Vec<_> = items.iter().map(|_| None).collect();
        for pause in pauses() {
            let missing = items
                .iter()
                .zip(&values)
                .filter(|(_, value)| value.is_none());
            let group: QueryGroup<_> = missing.map(|(item, _)| step(item)).collect();
            let (outcomes, mut failure) = (group.run().await, None);
            for (value, outcome) in values.iter_mut().filter(|v| v.is_none()).zip(outcomes) {
                *value = outcome.map_err(|error| failure = Some(error)).ok();
            }
            let Some(error) = failure else { break };
            self.report(error);
            sleep(pause).await;
        }
        values.into_iter().flatten().collect()
    }

    pub(super) fn report(&self, error: impl Display) {
        self.counters.errors.add(1);
        tracing::warn!(%error, "a query of the schedule's runner failed");
    }

    pub(super) fn send(&self, event: Event) {
        // The dispatcher is gone only if the run is being dropped.
        let _ = self.events.send(event);
    }
}

fn pauses() -> impl Iterator<Item = Duration> {
    successors(Some(FIRST_PAUSE), |pause| {
        Some(LONGEST_PAUSE.min(*pause * 2))
    })
}

pub(super) async fn run(runner: &Runner, handler: Handler, stop: impl Future) -> Result<(), Error> {
    let (events, inbox) = mpsc::unbounded_channel();
    let run = Arc::new(Run {
        id: random_uuid(),
        store: runner.store.clone(),
        settings: runner.settings,
        counters: runner.counters.clone(),
        handler,
        clock: Clock::default(),
        window: Arc::new(Semaphore::new(runner.settings.window)),
        share: watch::Sender::new(Share::Unknown),
        events,
    });
    let mut dispatcher = JoinSet::new();
    dispatcher.spawn(dispatch(run.clone(), inbox));
    let shards = run.store.layout.all_shards();
    let mut shards: JoinSet<_> = shards.map(|s| lease::tend(run.clone(), s)).collect();

    select! {
        _ = stop => {}
        newer_format = lease::attend(&run) => return Err(newer_format),
        Some(ended) = shards.join_next() => pass_on_panic(ended),
        Some(ended) = dispatcher.join_next() => pass_on_panic(ended),
    }

    run.share.send_replace(Share::Stopping);
    lease::briefly(&run, run.store.leave(run.id)).await;
    while let Some(ended) = shards.join_next().await {
        pass_on_panic(ended);
    }
    run.send(Event::Stop);
    dispatcher.join_all().await;
    Ok(())
}

/// The handler's panics are caught where it is called, so this would be a bug of ours.
pub(super) fn pass_on_panic<T: Default>(ended: Result<T, JoinError>) -> T {
    match ended.map_err(JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down.
        Err(Err(_)) => T::default(),
    }
}

//! Gathering every shard's jobs into batches, and starting the calls.

use std::sync::Arc;
use std::time::Duration;

use tokio::select;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::call::{call, postpone};
use super::job::Job;
use super::queues::{Limits, Queues};
use super::run::{Run, pass_on_panic};

/// The longest that a batch waits to fill, which it does only while more is being read.
const LINGER: Duration = Duration::from_millis(500);

/// How long a slow destination may keep the checkpoints waiting, and how long when that stops
/// shards from being read. Then its jobs are written back to the index.
const PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE_WHEN_BLOCKED: Duration = Duration::from_millis(500);

/// How often those waits are checked.
const CHECK: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(super) enum Event {
    Jobs(Vec<Job>),
    /// Changes in how many readers are reading, and how many wait for room in the window.
    Readers {
        reading: isize,
        blocked: isize,
    },
    Stop,
}

/// Tells the dispatcher that a reader has more to come, for as long as this lives.
pub(super) struct Activity<'a> {
    run: &'a Run,
    counted: (bool, bool),
}

impl<'a> Activity<'a> {
    pub(super) fn reading(run: &'a Run) -> Self {
        let counted = (false, false);
        let mut activity = Self { run, counted };
        activity.set_blocked(false);
        activity
    }

    pub(super) fn set_blocked(&mut self, blocked: bool) {
        self.count_as(!blocked, blocked);
    }

    fn count_as(&mut self, reading: bool, blocked: bool) {
        let before = std::mem::replace(&mut self.counted, (reading, blocked));
        self.run.send(Event::Readers {
            reading: isize::from(reading) - isize::from(before.0),
            blocked: isize::from(blocked) - isize::from(before.1),
        });
    }
}

impl Drop for Activity<'_> {
    fn drop(&mut self) {
        self.count_as(false, false);
    }
}

pub(super) async fn dispatch(run: Arc<Run>, mut events: mpsc::UnboundedReceiver<Event>) {
    let mut queues = Queues::new(Limits {
        batch_size: run.settings.batch_size,
        concurrency: run.settings.concurrency,
        per_destination: run.settings.per_destination(),
    });
    // Each ends with the destination whose call it was, if any.
    let mut tasks = JoinSet::<Option<Arc<str>>>::new();
    // What started before this instant has had its time.
    let overdue = watch::Sender::new(None);
    let (mut readers, mut blocked_readers, mut lingering_since) = (0, 0, None);
    let mut checks = interval(CHECK);
    checks.set_missed_tick_behavior(MissedTickBehavior::Delay);

    loop {
        select! {
            event = events.recv() => match event {
                Some(Event::Jobs(jobs)) => {
                    let now = Instant::now();
                    lingering_since.get_or_insert(now);
                    for job in jobs {
                        queues.push(job.destination().into(), job, now);
                    }
                }
                Some(Event::Readers { reading, blocked }) => {
                    readers += reading;
                    blocked_readers += blocked;
                }
                Some(Event::Stop) | None => break,
            },
            Some(ended) = tasks.join_next() => {
                if let Some(destination) = pass_on_panic(ended) {
                    queues.finish(&destination);
                }
            }
            _ = checks.tick(), if !queues.is_idle() => {
                let patience = if blocked_readers > 0 { PATIENCE_WHEN_BLOCKED } else { PATIENCE };
                let cutoff = Instant::now().checked_sub(patience);
                overdue.send_replace(cutoff);
                let shed = cutoff.map_or_else(Vec::new, |cutoff| queues.shed(cutoff));
                if !shed.is_empty() {
                    let run = run.clone();
                    tasks.spawn(async move {
                        postpone(&run, shed).await;
                        None
                    });
                }
            }
        }

        let had_its_time = |since: &mut Instant| readers == 0 || since.elapsed() >= LINGER;
        if lingering_since.take_if(had_its_time).is_some() {
            queues.flush();
        }
        while let Some((destination, jobs)) = queues.start() {
            let (run, overdue) = (run.clone(), overdue.subscribe());
            tasks.spawn(async move {
                call(&run, &destination, jobs, overdue).await;
                Some(destination)
            });
        }
    }
    tasks.join_all().await;
}

//! The tracing layer, which turns the spans under `Profile::record` into records.

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::level_filters::LevelFilter;
use tracing::span::{self, Attributes, Id};
use tracing::subscriber::Interest;
use tracing::{Metadata, Span, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::DynFilterFn;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::record::{Fields, Kind, Record, Recording};
use crate::group::TARGET;

/// About 100 MB: a run that never ends must not take all the memory.
const MAX_RECORDS: usize = 1_000_000;

pub(super) fn root_span() -> Span {
    tracing::debug_span!(target: TARGET, "profile")
}

pub(super) fn new<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> + Send + Sync {
    // A filter sees only the spans that it let through, so any current span is part of a run.
    let in_a_run = |span: &Metadata<'_>, cx: &Context<'_, S>| match kind_of(span) {
        Some(Kind::Run) => true,
        Some(_) => cx.lookup_current().is_some(),
        None => false,
    };
    let filter = DynFilterFn::new(in_a_run)
        .with_callsite_filter(|span| {
            kind_of(span).map_or(Interest::never(), |_| Interest::sometimes())
        })
        .with_max_level_hint(LevelFilter::DEBUG);
    Recorder::default().with_filter(filter)
}

/// Ends the run under `root`. What is still going on ends with it.
pub(super) fn take(root: &Span) -> Recording {
    let run = root.with_subscriber(|(id, subscriber)| {
        subscriber
            .downcast_ref::<Recorder>()?
            .state
            .lock()
            .runs
            .remove(id)
    });
    let Some(mut run) = run.flatten() else {
        return Recording::default();
    };
    let now = run.now();
    for record in &mut run.recording.records {
        if record.end == record.start {
            record.end = now;
        }
    }
    run.recording
}

fn kind_of(span: &Metadata<'_>) -> Option<Kind> {
    (span.is_span() && span.target() == TARGET).then(|| Kind::of_span(span.name()))?
}

#[derive(Default)]
struct Recorder {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By the id of the root span.
    runs: HashMap<Id, Run>,
    /// Each open span's run, and its place in that run's records.
    open: HashMap<Id, (Id, usize)>,
}

struct Run {
    began: Instant,
    latest: Duration,
    recording: Recording,
    texts: HashSet<Arc<str>>,
}

impl Run {
    fn now(&mut self) -> Duration {
        self.latest = self
            .began
            .elapsed()
            .max(self.latest + Duration::from_nanos(1));
        self.latest
    }

    fn fields(&mut self, place: usize) -> Fields<'_> {
        Fields {
            record: &mut self.recording.records[place],
            texts: &mut self.texts,
        }
    }

    fn end_if(&mut self, place: usize, ends: impl FnOnce(&Record) -> bool) {
        if ends(&self.recording.records[place]) {
            self.recording.records[place].end = self.now();
        }
    }
}

impl State {
    fn find(&mut self, span: &Id) -> Option<(&mut Run, usize)> {
        let (root, place) = self.open.get(span)?;
        Some((self.runs.get_mut(root)?, *place))
    }

    fn begin_run(&mut self, root: &Id) {
        let recording = Recording {
            records: vec![Record::new(Kind::Run, 0, Duration::ZERO)],
            left_out: 0,
        };
        let run = Run {
            began: Instant::now(),
            latest: Duration::ZERO,
            recording,
            texts: HashSet::default(),
        };
        self.runs.insert(root.clone(), run);
        self.open.insert(root.clone(), (root.clone(), 0));
    }

    fn add(
        &mut self,
        kind: Kind,
        span: &Id,
        parent: &Id,
        attributes: &Attributes<'_>,
    ) -> Option<()> {
        let (root, parent) = self.open.get(parent)?.clone();
        let run = self.runs.get_mut(&root)?;
        let place = run.recording.records.len();
        if place == MAX_RECORDS {
            run.recording.left_out += 1;
            return None;
        }
        let record = Record::new(kind, parent, run.now());
        run.recording.records.push(record);
        attributes.record(&mut run.fields(place));
        self.open.insert(span.clone(), (root, place));
        Some(())
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Recorder {
    fn on_new_span(&self, attributes: &Attributes<'_>, span: &Id, cx: Context<'_, S>) {
        match kind_of(attributes.metadata()) {
            Some(Kind::Run) => self.state.lock().begin_run(span),
            Some(kind) => {
                // By what is being polled, as a user's span in between may have any parent.
                if let Some(parent) = cx.lookup_current() {
                    self.state.lock().add(kind, span, &parent.id(), attributes);
                }
            }
            None => {}
        }
    }

    fn on_record(&self, span: &Id, values: &span::Record<'_>, _: Context<'_, S>) {
        if let Some((run, place)) = self.state.lock().find(span) {
            values.record(&mut run.fields(place));
        }
    }

    /// A future ends at its last poll. Its span may close later, if a request still refers to it.
    fn on_exit(&self, span: &Id, _: Context<'_, S>) {
        if let Some((run, place)) = self.state.lock().find(span) {
            run.end_if(place, |record| record.kind != Kind::Flush);
        }
    }

    fn on_close(&self, span: Id, _: Context<'_, S>) {
        let mut state = self.state.lock();
        if let Some((run, place)) = state.find(&span) {
            run.end_if(place, |record| record.end == record.start);
        }
        if let Some((_, 0)) = state.open.remove(&span) {
            state.runs.remove(&span);
        }
    }
}

//! A subscriber that keeps every span and event, for tests to look through.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::DefaultGuard;
use tracing::{Dispatch, Event, Level};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry};

/// A span, or an event. `parent` and `follows` are indexes of others.
#[derive(Clone, Debug, Default)]
pub(crate) struct Seen {
    pub(crate) index: usize,
    pub(crate) name: &'static str,
    pub(crate) parent: Option<usize>,
    pub(crate) follows: Vec<usize>,
    pub(crate) fields: BTreeMap<&'static str, String>,
}

impl Visit for Seen {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.fields.insert(field.name(), value.to_owned());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

#[derive(Clone, Default)]
pub(crate) struct Recorder(Arc<Mutex<Vec<Seen>>>);

impl Recorder {
    /// Records this thread's spans and events, of this crate and of the test, until the guard goes.
    pub(crate) fn start() -> (Self, DefaultGuard) {
        // While there is only one subscriber, `tracing` lets whichever thread first reaches a span
        // decide for all whether it is wanted. That may be another test's, which has none.
        static SECOND: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(Registry::default()));
        LazyLock::force(&SECOND);

        let recorder = Self::default();
        let targets = [("query_group", Level::TRACE), ("service", Level::TRACE)];
        let layers = Registry::default().with(recorder.clone());
        let guard = tracing::subscriber::set_default(layers.with(Targets::from_iter(targets)));
        (recorder, guard)
    }

    pub(crate) fn all(&self) -> Vec<Seen> {
        self.0.lock().clone()
    }

    pub(crate) fn named(&self, name: &str) -> Vec<Seen> {
        let all = self.all().into_iter();
        all.filter(|seen| seen.name == name).collect()
    }

    /// The nearest ancestor of that name.
    pub(crate) fn above(&self, seen: &Seen, name: &str) -> Option<Seen> {
        let all = self.all();
        std::iter::successors(seen.parent, |&index| all[index].parent)
            .map(|index| all[index].clone())
            .find(|seen| seen.name == name)
    }

    fn add(&self, name: &'static str, parent: Option<usize>, fill: impl Fn(&mut Seen)) -> usize {
        let mut all = self.0.lock();
        let index = all.len();
        all.push(Seen {
            index,
            name,
            parent,
            ..Seen::default()
        });
        fill(&mut all[index]);
        index
    }
}

fn index_of(id: &Id, context: &Context<'_, Registry>) -> usize {
    *context.span(id).unwrap().extensions().get().unwrap()
}

impl Layer<Registry> for Recorder {
    fn on_new_span(&self, fields: &Attributes<'_>, id: &Id, context: Context<'_, Registry>) {
        let span = context.span(id).unwrap();
        let parent = span.parent().map(|parent| index_of(&parent.id(), &context));
        let index = self.add(span.name(), parent, |seen| fields.record(seen));
        span.extensions_mut().insert(index);
    }

    fn on_record(&self, id: &Id, fields: &Record<'_>, context: Context<'_, Registry>) {
        fields.record(&mut self.0.lock()[index_of(id, &context)]);
    }

    fn on_follows_from(&self, id: &Id, cause: &Id, context: Context<'_, Registry>) {
        let (index, cause) = (index_of(id, &context), index_of(cause, &context));
        self.0.lock()[index].follows.push(cause);
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, Registry>) {
        self.add("event", None, |seen| event.record(seen));
    }
}

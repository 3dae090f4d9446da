//! What is kept of each span.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use tracing::field::{Field, Visit};

/// A run's spans in the order they began. The first is the run itself.
#[derive(Clone, Default)]
pub(super) struct Recording {
    pub(super) records: Vec<Record>,
    /// Spans that came after the recording was full.
    pub(super) left_out: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Run,
    Group,
    Member,
    Query,
    Flush,
}

impl Kind {
    pub(super) fn of_span(name: &str) -> Option<Self> {
        Some(match name {
            "profile" => Self::Run,
            "group" => Self::Group,
            "member" => Self::Member,
            "query" => Self::Query,
            "flush" => Self::Flush,
            _ => return None,
        })
    }
}

#[derive(Clone)]
pub(super) struct Record {
    pub(super) kind: Kind,
    pub(super) parent: usize,
    /// From the start of the run. No two times in a recording are equal, so they give the order of
    /// events even on a paused clock.
    pub(super) start: Duration,
    /// Equal to `start` until an end is seen.
    pub(super) end: Duration,
    /// A name, or a query's statement.
    pub(super) text: Option<Arc<str>>,
    /// Why a query was sent as written.
    pub(super) unfused: Option<Arc<str>>,
    /// A write that nobody waits for.
    pub(super) fired: bool,
    /// A member's position in its group.
    pub(super) index: usize,
    /// Present for a flow's members.
    pub(super) scheduled: Option<Box<Scheduled>>,
}

/// How a flow scheduled a member. Other members are named by their `index`.
#[derive(Clone, Default)]
pub(super) struct Scheduled {
    pub(super) slots: usize,
    pub(super) cost_ns: u64,
    pub(super) after: Vec<usize>,
    pub(super) resources: Vec<usize>,
    pub(super) effort: Option<f64>,
    /// From the start of the flow to the last event that it waited for.
    pub(super) events_took: Option<Duration>,
    /// What it waited for last: `dependency`, `resource`, `slot` or `event`.
    pub(super) waited_for: Option<Arc<str>>,
    /// The member whose end let it start.
    pub(super) behind: Option<usize>,
}

impl Record {
    pub(super) fn new(kind: Kind, parent: usize, start: Duration) -> Self {
        Self {
            kind,
            parent,
            start,
            end: start,
            text: None,
            unfused: None,
            fired: false,
            index: 0,
            scheduled: None,
        }
    }

    pub(super) fn duration(&self) -> Duration {
        self.end.saturating_sub(self.start)
    }

    pub(super) fn effort(&self) -> f64 {
        self.scheduled
            .as_ref()
            .and_then(|scheduled| scheduled.effort)
            .unwrap_or(1.0)
    }

    pub(super) fn label(&self) -> Cow<'_, str> {
        match (&self.text, self.kind) {
            (Some(text), _) => Cow::Borrowed(text),
            (None, Kind::Member) => format!("member {}", self.index).into(),
            (None, Kind::Run) => "whole run".into(),
            (None, Kind::Group) => "group".into(),
            (None, Kind::Query) => "query".into(),
            (None, Kind::Flush) => "flush".into(),
        }
    }
}

/// Copies the fields that a profile knows into a record, and ignores any other.
pub(super) struct Fields<'a> {
    pub(super) record: &'a mut Record,
    /// One copy of each text, however many queries share it.
    pub(super) texts: &'a mut HashSet<Arc<str>>,
}

impl Fields<'_> {
    fn scheduled(&mut self) -> &mut Scheduled {
        self.record.scheduled.get_or_insert_default()
    }

    fn shared(&mut self, text: &str) -> Option<Arc<str>> {
        if let Some(known) = self.texts.get(text) {
            return Some(Arc::clone(known));
        }
        let text = Arc::from(text);
        self.texts.insert(Arc::clone(&text));
        Some(text)
    }
}

impl Visit for Fields<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        let numbers = || {
            Vec::from_iter(
                value
                    .split(|c: char| !c.is_ascii_digit())
                    .flat_map(str::parse),
            )
        };
        match field.name() {
            "name" | "db.query.text" => self.record.text = self.shared(value),
            "unfused" => self.record.unfused = self.shared(value),
            "waited_for" => self.scheduled().waited_for = self.shared(value),
            "after" => self.scheduled().after = numbers(),
            "resources" => self.scheduled().resources = numbers(),
            _ => {}
        }
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        let number = usize::try_from(value).unwrap_or(usize::MAX);
        match field.name() {
            "index" => self.record.index = number,
            "slots" => self.scheduled().slots = number,
            "behind" => self.scheduled().behind = Some(number),
            "cost_ns" => self.scheduled().cost_ns = value,
            "events_ns" => self.scheduled().events_took = Some(Duration::from_nanos(value)),
            _ => {}
        }
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        if field.name() == "fired" {
            self.record.fired = value;
        }
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        if field.name() == "effort" {
            self.scheduled().effort = Some(value);
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

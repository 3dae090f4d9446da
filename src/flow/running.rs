//! A flow at work: polls the members that the schedule starts, and the events that others wait for.

use std::mem;
use std::ops::Range;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::Instant;
use tracing::Span;

use super::member::{Member, MemberError, MemberId};
use super::schedule::{Schedule, Wait};
use super::{Flow, History};
use crate::group::TARGET;
use crate::group::members::Members;

/// Every member's cost when none is known. Any value will do: the longest path is then the one with
/// the most members.
const COST_IF_NONE_KNOWN: Duration = Duration::from_millis(1);

pub(super) struct Running<'a, T, E> {
    id: u64,
    limit: usize,
    history: Option<History>,
    began: Instant,
    schedule: Schedule,
    states: Vec<State<'a, T, E>>,
    unresolved: usize,
    started: Members<'a, Result<T, E>>,
    /// Which member each of `started` is.
    start_order: Vec<usize>,
    events: Members<'a, ()>,
    /// Which member waits for each of `events`.
    event_owners: Vec<usize>,
}

enum State<'a, T, E> {
    Waiting(Waiting<'a, T, E>),
    /// With its name and start, if its cost is to be learned.
    Started(Option<(Box<str>, Instant)>),
    Resolved(Result<T, MemberError<E>>),
}

struct Waiting<'a, T, E> {
    future: BoxFuture<'a, Result<T, E>>,
    name: Option<Box<str>>,
    effort: Option<f64>,
    events: Range<usize>,
    /// From the start of the flow to its latest event.
    events_took: Option<Duration>,
}

impl<'a, T, E> Running<'a, T, E> {
    pub(super) fn new(flow: Flow<'a, T, E>) -> Self {
        let mut members = flow.members.into_inner();
        fill_in_costs(&mut members, flow.history.as_ref());
        let schedule = Schedule::new(
            flow.limit,
            members
                .iter_mut()
                .map(|member| mem::take(&mut member.needs)),
        );
        let (mut events, mut event_owners) = (Members::with_capacity(0), Vec::new());
        let states = Vec::from_iter(members.into_iter().enumerate().map(|(index, member)| {
            let first_event = event_owners.len();
            for event in member.events {
                events.start(event, Span::none());
                event_owners.push(index);
            }
            State::Waiting(Waiting {
                future: member.future,
                name: member.name,
                effort: member.effort,
                events: first_event..event_owners.len(),
                events_took: None,
            })
        }));
        Self {
            id: flow.id,
            limit: flow.limit,
            history: flow.history,
            began: Instant::now(),
            schedule,
            unresolved: states.len(),
            started: Members::with_capacity(flow.limit.min(states.len())),
            start_order: Vec::with_capacity(states.len()),
            states,
            events,
            event_owners,
        }
    }

    /// Ready when every member is resolved, or `stop` has been true of a result.
    pub(super) fn poll(&mut self, cx: &Context<'_>, stop: fn(&Result<T, E>) -> bool) -> Poll<()> {
        self.poll_events(cx);
        self.started.begin_pass(cx);
        loop {
            // All that have ended do so before any slot is given out, so that the members they
            // unblock compete for it.
            while let Some((position, result)) = self.started.next_finished(cx) {
                let stops = stop(&result);
                self.resolve(self.start_order[position], result);
                if stops {
                    return Poll::Ready(());
                }
            }
            let started_before = self.start_order.len();
            while let Some((index, wait)) = self.schedule.start_next() {
                self.start(index, wait);
            }
            if self.start_order.len() == started_before {
                return if self.unresolved == 0 {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                };
            }
        }
    }

    fn poll_events(&mut self, cx: &Context<'_>) {
        if self.events.is_empty() {
            return;
        }
        self.events.begin_pass(cx);
        while let Some((event, ())) = self.events.next_finished(cx) {
            let index = self.event_owners[event];
            if let State::Waiting(member) = &mut self.states[index] {
                member.events_took = Some(self.began.elapsed());
            }
            self.schedule.event_happened(index);
        }
    }

    fn start(&mut self, index: usize, wait: Wait) {
        let State::Waiting(member) = mem::replace(&mut self.states[index], State::Started(None))
        else {
            unreachable!("the schedule starts a member once, and never a skipped one")
        };
        let span = self.span(index, &member, wait);
        if self.history.is_some() {
            self.states[index] = State::Started(member.name.map(|name| (name, Instant::now())));
        }
        self.started.start(member.future, span);
        self.start_order.push(index);
    }

    /// Carries all that a profile needs to replay the schedule.
    fn span(&self, index: usize, member: &Waiting<'a, T, E>, wait: Wait) -> Span {
        let needs = self.schedule.needs(index);
        let nanos = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        let list = |numbers: &'_ [usize]| (!numbers.is_empty()).then(|| format!("{numbers:?}"));
        let (waited_for, behind) = match wait {
            Wait::Nothing => (None, None),
            Wait::Event => (Some("event"), None),
            Wait::Dependency(other) => (Some("dependency"), Some(other)),
            Wait::Resource(other) => (Some("resource"), Some(other)),
            Wait::Slot(other) => (Some("slot"), Some(other)),
        };
        tracing::debug_span!(
            target: TARGET,
            "member",
            index,
            name = member.name.as_deref(),
            effort = member.effort,
            slots = self.limit,
            cost_ns = nanos(needs.cost),
            after = list(&needs.after),
            resources = list(&needs.resources),
            events_ns = member.events_took.map(nanos),
            waited_for,
            behind,
        )
    }

    fn resolve(&mut self, index: usize, result: Result<T, E>) {
        let succeeded = result.is_ok();
        let started = mem::replace(
            &mut self.states[index],
            State::Resolved(result.map_err(MemberError::Failed)),
        );
        self.unresolved -= 1;
        if succeeded {
            self.schedule.succeeded(index);
            if let (State::Started(Some((name, start))), Some(history)) = (started, &self.history) {
                history.learn(name, start.elapsed());
            }
            return;
        }
        let failed = MemberId {
            flow: self.id,
            index,
        };
        self.schedule.failed(index, |dependant| {
            let State::Waiting(member) = &self.states[dependant] else {
                return false;
            };
            member
                .events
                .clone()
                .for_each(|event| self.events.cancel(event));
            self.states[dependant] = State::Resolved(Err(MemberError::Skipped { failed }));
            self.unresolved -= 1;
            true
        });
    }

    /// The results of the members that are resolved.
    pub(super) fn take_results(&mut self) -> Vec<Result<T, MemberError<E>>> {
        let states = mem::take(&mut self.states).into_iter();
        states
            .filter_map(|state| {
                if let State::Resolved(result) = state {
                    Some(result)
                } else {
                    None
                }
            })
            .collect()
    }

    pub(super) fn take_outputs_or_error(&mut self) -> Result<Vec<T>, E> {
        let ran = self
            .take_results()
            .into_iter()
            .filter_map(|result| match result {
                Ok(output) => Some(Ok(output)),
                Err(MemberError::Failed(error)) => Some(Err(error)),
                Err(MemberError::Skipped { .. }) => None,
            });
        ran.collect()
    }
}

/// Gives each member its stated cost, or its learned one, or the mean of those.
fn fill_in_costs<T, E>(members: &mut [Member<'_, T, E>], history: Option<&History>) {
    let (mut total, mut known) = (0.0, 0.0);
    for member in &mut *members {
        member.cost = member
            .cost
            .or_else(|| history?.cost(member.name.as_deref()?));
        if let Some(cost) = member.cost {
            total += cost.as_secs_f64();
            known += 1.0;
        }
    }
    let mean = Duration::try_from_secs_f64(total / known).unwrap_or(COST_IF_NONE_KNOWN);
    for member in members {
        member.needs.cost = member.cost.unwrap_or(mean);
    }
}

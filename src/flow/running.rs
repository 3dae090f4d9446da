//! A flow at work: polls the members that the schedule starts, and the events that others wait for.

use std::mem;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Instant;
use tracing::Span;

use super::member::{Member, MemberError, MemberId};
use super::plan::{Lists, nanos};
use super::schedule::{Schedule, Wait};
use super::{Flow, History};
use crate::group::TARGET;
use crate::members::Members;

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
    started: Members<'a, Result<T, E>, Started>,
    /// Each is tagged with the member that waits for it.
    events: Members<'a, (), usize>,
}

enum State<'a, T, E> {
    Waiting(Member<'a, T, E>),
    Started,
    Resolved(Result<T, MemberError<E>>),
}

struct Started {
    index: usize,
    /// Its name and start, if its cost is to be learned.
    timed: Option<(Box<str>, Instant)>,
}

impl<'a, T, E> Running<'a, T, E> {
    pub(super) fn new(flow: Flow<'a, T, E>) -> Self {
        let (mut members, mut plan) = (flow.members.into_inner(), flow.plan);
        let mean = mean_of_known_costs(&mut members, flow.history.as_ref());
        let mut events = Members::with_capacity(0);
        for (index, member) in members.iter_mut().enumerate() {
            plan.costs[index] = nanos(member.cost.unwrap_or(mean));
            let Some(details) = &mut member.details else {
                continue;
            };
            for event in details.events.drain(..) {
                details
                    .event_places
                    .push(events.start(index, event, Span::none()));
                plan.events[index] += 1;
            }
        }
        Self {
            id: flow.id,
            limit: flow.limit,
            history: flow.history,
            began: Instant::now(),
            schedule: Schedule::new(flow.limit, plan),
            unresolved: members.len(),
            started: Members::with_capacity(flow.limit.min(members.len())),
            states: members.into_iter().map(State::Waiting).collect(),
            events,
        }
    }

    /// Ready when every member is resolved, or `stop` has been true of a result.
    pub(super) fn poll(&mut self, cx: &Context<'_>, stop: fn(&Result<T, E>) -> bool) -> Poll<()> {
        self.poll_events(cx);
        self.started.begin_pass(cx);
        loop {
            // All that have ended do so before any slot is given out, so that the members they
            // unblock compete for it.
            while let Some((member, result)) = self.started.next_finished(cx) {
                let stops = stop(&result);
                self.resolve(member, result);
                if stops {
                    return Poll::Ready(());
                }
            }
            let mut started_any = false;
            while let Some((index, wait)) = self.schedule.start_next() {
                self.start(index, wait);
                started_any = true;
            }
            if !started_any {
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
        while let Some((index, ())) = self.events.next_finished(cx) {
            if let State::Waiting(member) = &mut self.states[index] {
                member.details().events_took = Some(self.began.elapsed());
            }
            self.schedule.event_happened(index);
        }
    }

    fn start(&mut self, index: usize, wait: Wait) {
        let State::Waiting(member) = mem::replace(&mut self.states[index], State::Started) else {
            unreachable!("the schedule starts a member once, and never a skipped one")
        };
        let span = self.span(index, &member, wait);
        let name = self.history.as_ref().and_then(|_| member.details?.name);
        let timed = name.map(|name| (name, Instant::now()));
        self.started
            .start(Started { index, timed }, member.future, span);
    }

    /// Carries all that a profile needs to replay the schedule.
    fn span(&self, index: usize, member: &Member<'a, T, E>, wait: Wait) -> Span {
        let (plan, details) = (self.schedule.plan(), member.details.as_deref());
        let list = |lists: &Lists| {
            let numbers = Vec::from_iter(lists.of(index));
            (!numbers.is_empty()).then(|| format!("{numbers:?}"))
        };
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
            name = member.name(),
            effort = details.and_then(|details| details.effort),
            slots = self.limit,
            cost_ns = plan.costs[index],
            after = list(&plan.after),
            resources = list(&plan.resources),
            events_ns = details.and_then(|details| details.events_took).map(nanos),
            waited_for,
            behind,
        )
    }

    fn resolve(&mut self, Started { index, timed }: Started, result: Result<T, E>) {
        let succeeded = result.is_ok();
        self.states[index] = State::Resolved(result.map_err(MemberError::Failed));
        self.unresolved -= 1;
        if succeeded {
            self.schedule.succeeded(index);
            if let (Some((name, start)), Some(history)) = (timed, &self.history) {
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
            // No event starts after the flow has, so these places have not been given to others.
            for &place in member
                .details
                .iter()
                .flat_map(|details| &details.event_places)
            {
                self.events.remove(place);
            }
            self.states[dependant] = State::Resolved(Err(MemberError::Skipped { failed }));
            self.unresolved -= 1;
            true
        });
    }

    /// The results of the members that are resolved.
    fn results(&mut self) -> impl Iterator<Item = Result<T, MemberError<E>>> {
        mem::take(&mut self.states)
            .into_iter()
            .filter_map(|state| match state {
                State::Resolved(result) => Some(result),
                State::Waiting(_) | State::Started => None,
            })
    }

    pub(super) fn take_results(&mut self) -> Vec<Result<T, MemberError<E>>> {
        self.results().collect()
    }

    pub(super) fn take_outputs_or_error(&mut self) -> Result<Vec<T>, E> {
        let ran = self.results().filter_map(|result| match result {
            Ok(output) => Some(Ok(output)),
            Err(MemberError::Failed(error)) => Some(Err(error)),
            Err(MemberError::Skipped { .. }) => None,
        });
        ran.collect()
    }
}

/// Fills in the costs that `history` knows, and gives the mean of those and the stated ones.
fn mean_of_known_costs<T, E>(
    members: &mut [Member<'_, T, E>],
    history: Option<&History>,
) -> Duration {
    let (mut total, mut known) = (0.0, 0.0);
    for member in members {
        member.cost = member.cost.or_else(|| history?.cost(member.name()?));
        if let Some(cost) = member.cost {
            total += cost.as_secs_f64();
            known += 1.0;
        }
    }
    Duration::try_from_secs_f64(total / known).unwrap_or(COST_IF_NONE_KNOWN)
}

//! What can be said about one member of a flow.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::Flow;

pub(super) struct Member<'a, T, E> {
    pub(super) future: BoxFuture<'a, Result<T, E>>,
    pub(super) cost: Option<Duration>,
    /// Boxed, as most members of a large flow have none.
    pub(super) details: Option<Box<Details<'a>>>,
}

#[derive(Default)]
pub(super) struct Details<'a> {
    pub(super) name: Option<Box<str>>,
    pub(super) effort: Option<f64>,
    /// Until the flow runs.
    pub(super) events: Vec<BoxFuture<'a, ()>>,
    /// Once it runs, where those events are being polled.
    pub(super) event_places: Vec<usize>,
    /// From the start of the flow to the latest of them.
    pub(super) events_took: Option<Duration>,
}

impl<'a, T, E> Member<'a, T, E> {
    pub(super) fn details(&mut self) -> &mut Details<'a> {
        self.details.get_or_insert_default()
    }

    pub(super) fn name(&self) -> Option<&str> {
        self.details.as_ref()?.name.as_deref()
    }
}

/// The member that [`Flow::add`] has just added.
#[derive(Debug)]
pub struct FlowMember<'f, 'a, T, E> {
    flow: &'f mut Flow<'a, T, E>,
    index: usize,
}

impl<'f, 'a, T, E> FlowMember<'f, 'a, T, E> {
    pub(super) fn add_to(
        flow: &'f mut Flow<'a, T, E>,
        future: BoxFuture<'a, Result<T, E>>,
    ) -> Self {
        let members = flow.members.get_mut();
        let index = members.len();
        members.push(Member {
            future,
            cost: None,
            details: None,
        });
        flow.plan.add_member();
        Self { flow, index }
    }

    fn edit(self, edit: impl FnOnce(&mut Member<'a, T, E>)) -> Self {
        edit(&mut self.flow.members.get_mut()[self.index]);
        self
    }

    /// Names the member, for the [`History`](super::History) and for profiles. Members that share a
    /// name share a learned cost.
    pub fn name(self, name: impl Into<String>) -> Self {
        self.edit(|member| member.details().name = Some(name.into().into()))
    }

    /// How long the member is expected to take. Only the proportions between members matter,
    /// unless others' costs come from a history: those are real times.
    ///
    /// Without it, the cost is what the flow's history has for the member's name, or else the mean
    /// of the costs that are known.
    pub fn cost(self, cost: Duration) -> Self {
        self.edit(|member| member.cost = Some(cost))
    }

    /// How hard the member would be to speed up, where 1 is usual. A profile divides the time that
    /// it could save by this when it ranks its advice. Scheduling ignores it.
    ///
    /// # Panics
    ///
    /// Unless `effort` is finite and above zero.
    #[track_caller]
    pub fn effort(self, effort: f64) -> Self {
        assert!(
            effort.is_finite() && effort > 0.0,
            "an effort must be finite and above zero, not {effort}"
        );
        self.edit(|member| member.details().effort = Some(effort))
    }

    /// Starts this member only once `other` has succeeded, and never if it fails.
    ///
    /// # Panics
    ///
    /// If `other` belongs to another flow.
    #[track_caller]
    pub fn after(self, other: MemberId) -> Self {
        assert!(
            other.flow == self.flow.id,
            "a member can only wait for members of its own flow"
        );
        self.flow.plan.after.push(other.index);
        self
    }

    /// Starts this member only once `event` is ready, whatever its output. It holds no slot or
    /// resource meanwhile. The event is polled from the start of the flow.
    pub fn wait_for(self, event: impl Future + Send + 'a) -> Self {
        self.edit(|member| member.details().events.push(Box::pin(event.map(drop))))
    }

    /// Never runs this member while another of this flow that names `resource` is running.
    ///
    /// A member takes all its resources and its slot at one moment, so they cannot deadlock.
    pub fn exclusive(self, resource: impl Into<String>) -> Self {
        let unused = self.flow.resources.len();
        let resource = *self.flow.resources.entry(resource.into()).or_insert(unused);
        self.flow.plan.resources.push(resource);
        self
    }

    /// The id by which later members can wait for this one. Taking it ends the member's
    /// description, which is why a cycle cannot be written:
    ///
    /// ```compile_fail,E0382
    /// let mut flow = query_group::Flow::new(1);
    /// let member = flow.add(async { Ok::<(), ()>(()) });
    /// let id = member.id();
    /// member.after(id);
    /// ```
    pub fn id(self) -> MemberId {
        MemberId {
            flow: self.flow.id,
            index: self.index,
        }
    }
}

/// Identifies a member of one [`Flow`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct MemberId {
    pub(super) flow: u64,
    pub(super) index: usize,
}

impl MemberId {
    /// The member's position in the flow's results.
    pub fn index(self) -> usize {
        self.index
    }
}

/// Why a member of a [`Flow`] has no output.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum MemberError<E> {
    /// It ran, and returned this error.
    #[error(transparent)]
    Failed(E),
    /// It never started.
    #[error("not started, because member {} failed", failed.index)]
    Skipped {
        /// The failed member that it waited for, directly or through others.
        failed: MemberId,
    },
}

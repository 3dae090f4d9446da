//! Members with a limit, dependencies and priorities.

mod history;
mod member;
pub(crate) mod plan;
mod running;
pub(crate) mod schedule;

use std::fmt;
use std::future::poll_fn;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use parking_lot::Mutex;

pub use history::History;
pub use member::{FlowMember, MemberError, MemberId};

use crate::group::Grouped;
use member::Member;
use plan::Plan;
use running::Running;

/// Runs fallible futures as one group, a limited number at a time, longest work first.
///
/// The limit is a sliding window: a member starts as soon as another ends. The queries of those
/// that are running travel together, as in a [`QueryGroup`](crate::QueryGroup), and a flow nests in
/// any group or flow. Each flow has its own slots and resources, so nested limits cannot deadlock.
///
/// When slots are scarce, the member with the longest remaining path starts first: its own
/// [cost](FlowMember::cost), plus the costliest chain of members that wait for it.
///
/// ```
/// use std::time::Duration;
/// use query_group::Flow;
///
/// # async fn step(name: &str) -> Result<&str, ()> { Ok(name) }
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), ()> {
/// let mut flow = Flow::new(8);
/// let orders = flow.add(step("orders")).cost(Duration::from_secs(3)).id();
/// let prices = flow.add(step("prices")).id();
/// flow.add(step("invoices")).after(orders).after(prices);
/// assert_eq!(flow.try_run().await?, ["orders", "prices", "invoices"]);
/// # Ok(()) }
/// ```
#[must_use = "a flow does nothing until it is run"]
pub struct Flow<'a, T, E> {
    /// Tells this flow's member ids from another's.
    id: u64,
    name: Option<Box<str>>,
    limit: usize,
    history: Option<History>,
    /// Each resource's number, by name.
    resources: HashMap<String, usize>,
    plan: Plan,
    /// The mutex makes the flow `Sync` though its members are not.
    members: Mutex<Vec<Member<'a, T, E>>>,
}

impl<'a, T: Send, E: Send> Flow<'a, T, E> {
    /// An empty flow that runs at most `limit` members at once. `usize::MAX` is no limit.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub fn new(limit: usize) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        assert!(limit > 0, "a flow's limit must be at least 1");
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            name: None,
            limit,
            history: None,
            resources: HashMap::default(),
            plan: Plan::default(),
            members: Mutex::default(),
        }
    }

    /// Names the flow, for traces and profiles.
    pub fn with_name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into().into());
        self
    }

    /// Takes the costs that were not given from `history`, and records there how long each named
    /// member takes to succeed.
    pub fn with_history(mut self, history: &History) -> Self {
        self.history = Some(history.clone());
        self
    }

    /// Adds a member, and returns a handle to say more about it. It is not polled until it has a slot.
    pub fn add(
        &mut self,
        member: impl Future<Output = Result<T, E>> + Send + 'a,
    ) -> FlowMember<'_, 'a, T, E> {
        FlowMember::add_to(self, Box::pin(member))
    }

    /// Runs every member that can run, and gives the results in the order the members were added.
    /// When a member fails, those that wait for it never start, and the rest carry on.
    ///
    /// Dropping the future drops the unfinished members. A member's panic reaches the caller.
    pub fn run(self) -> impl Future<Output = Vec<Result<T, MemberError<E>>>> + Send + Sync {
        self.run_until(|_| false, Running::take_results)
    }

    /// Like [`run`](Self::run), but stops at the first error to occur, and drops the other members.
    pub fn try_run(self) -> impl Future<Output = Result<Vec<T>, E>> + Send + Sync {
        self.run_until(Result::is_err, Running::take_outputs_or_error)
    }

    fn run_until<R>(
        mut self,
        stop: fn(&Result<T, E>) -> bool,
        finish: fn(&mut Running<'a, T, E>) -> R,
    ) -> impl Future<Output = R> + Send + Sync {
        let name = self.name.take();
        // The schedule is made by the first poll, so that it sees the history as it is by then.
        let mut state = Mutex::new((Some(self), None));
        let future = poll_fn(move |cx| {
            let (flow, running) = state.get_mut();
            let running =
                running.get_or_insert_with(|| Running::new(flow.take().expect("started once")));
            running.poll(cx, stop).map(|()| finish(running))
        });
        Grouped::named(name, future)
    }
}

impl<'a, T: Send, E: Send, F: Future<Output = Result<T, E>> + Send + 'a> Extend<F>
    for Flow<'a, T, E>
{
    fn extend<I: IntoIterator<Item = F>>(&mut self, members: I) {
        for member in members {
            self.add(member);
        }
    }
}

impl<T, E> fmt::Debug for Flow<'_, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Flow")
            .field("name", &self.name)
            .field("limit", &self.limit)
            .field("members", &self.members.lock().len())
            .finish_non_exhaustive()
    }
}

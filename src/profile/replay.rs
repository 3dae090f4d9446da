//! How much shorter a run would be after a change, found by playing it again with its recorded times.
//!
//! Time saved in one place shortens the run only until another path becomes the longest.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::time::Duration;

use foldhash::HashMap;

use super::record::Kind;
use super::tree::Tree;
use crate::flow::plan::Plan;
use crate::flow::schedule::Schedule;

pub(super) enum Change {
    /// These records take these times instead.
    Durations(Vec<(usize, Duration)>),
    /// A flow's `member` no longer waits for `dependency`.
    Unlink { dependency: usize, member: usize },
}

pub(super) fn saving(tree: &Tree<'_>, change: Change) -> Duration {
    let unchanged = Replay {
        tree,
        durations: HashMap::default(),
        unlinked: None,
    };
    let mut changed = Replay {
        durations: HashMap::default(),
        ..unchanged
    };
    let mut stale = BTreeSet::new();
    match change {
        Change::Durations(durations) => {
            stale.extend(durations.iter().map(|&(node, _)| tree[node].parent));
            changed.durations.extend(durations);
        }
        Change::Unlink { dependency, member } => {
            stale.insert(tree[member].parent);
            changed.unlinked = Some((dependency, member));
        }
    }
    // Children before parents. Comparing two replays cancels what a replay does not model.
    while let Some(node) = stale.pop_last() {
        let saved = unchanged
            .children_end(node)
            .saturating_sub(changed.children_end(node));
        if node == 0 {
            return saved;
        }
        changed
            .durations
            .entry(node)
            .or_insert(tree[node].duration().saturating_sub(saved));
        stale.insert(tree[node].parent);
    }
    Duration::ZERO
}

struct Replay<'a> {
    tree: &'a Tree<'a>,
    durations: HashMap<usize, Duration>,
    unlinked: Option<(usize, usize)>,
}

impl Replay<'_> {
    fn duration(&self, node: usize) -> Duration {
        self.durations
            .get(&node)
            .copied()
            .unwrap_or_else(|| self.tree[node].duration())
    }

    /// When the last child of `node` ends, from the start of `node`.
    fn children_end(&self, node: usize) -> Duration {
        let mut members = self.tree.children(node).to_vec();
        members.retain(|&child| self.tree[child].scheduled.is_some());
        if members.is_empty() {
            self.sequence_end(node)
        } else {
            self.flow_end(members)
        }
    }

    /// Each child is taken to need all that ended before it began, and keeps its distance from them.
    fn sequence_end(&self, node: usize) -> Duration {
        let (tree, origin) = (self.tree, self.tree[node].start);
        let mut by_end = tree.children_by_end(node).into_iter().peekable();
        let mut ends = HashMap::default();
        let (mut was_free, mut now_free) = (origin, origin);
        for &child in tree.children(node) {
            // A group's members all begin with it, and need no other.
            let needs = |&earlier: &usize| {
                tree[child].kind != Kind::Member && tree[earlier].end < tree[child].start
            };
            while let Some(earlier) = by_end.next_if(needs) {
                was_free = tree[earlier].end;
                now_free = now_free.max(ends[&earlier]);
            }
            ends.insert(
                child,
                now_free + tree[child].start.saturating_sub(was_free) + self.duration(child),
            );
        }
        ends.into_values().max().unwrap_or(origin) - origin
    }

    /// Runs the flow's own scheduler on a simulated clock.
    fn flow_end(&self, mut members: Vec<usize>) -> Duration {
        let tree = self.tree;
        members.sort_unstable_by_key(|&member| tree[member].index);
        let position =
            |node: usize| members.partition_point(|&other| tree[other].index < tree[node].index);
        let (mut slots, mut plan, mut agenda) = (1, Plan::default(), BinaryHeap::new());
        for (index, &member) in members.iter().enumerate() {
            let scheduled = tree[member]
                .scheduled
                .as_ref()
                .expect("these are a flow's members");
            let kept = tree
                .dependencies(member)
                .filter(|&other| self.unlinked != Some((other, member)));
            slots = scheduled.slots;
            agenda.extend(
                scheduled
                    .events_took
                    .map(|at| Reverse((at, Happening::Event(index)))),
            );
            plan.add_member();
            plan.costs[index] = scheduled.cost_ns;
            plan.events[index] = scheduled.events_took.is_some().into();
            kept.for_each(|other| plan.after.push(position(other)));
            scheduled
                .resources
                .iter()
                .for_each(|&resource| plan.resources.push(resource));
        }

        let mut schedule = Schedule::new(slots, plan);
        let mut now = Duration::ZERO;
        loop {
            while let Some((index, _)) = schedule.start_next() {
                agenda.push(Reverse((
                    now + self.duration(members[index]),
                    Happening::End(index),
                )));
            }
            let Some(Reverse((at, happening))) = agenda.pop() else {
                return now;
            };
            now = at;
            match happening {
                Happening::Event(index) => schedule.event_happened(index),
                Happening::End(index) => schedule.succeeded(index),
            }
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Happening {
    Event(usize),
    End(usize),
}

//! A recording's records linked to one another, and its critical path.

use std::ops::Index;

use foldhash::HashMap;

use super::record::{Kind, Record, Recording};

/// Records are named by their place in the recording. A parent comes before its children.
pub(super) struct Tree<'a> {
    pub(super) recording: &'a Recording,
    /// In the order they began. Only what was awaited is anybody's child.
    children: Vec<Vec<usize>>,
    /// A flow's members, by the flow and their position in it.
    members: HashMap<(usize, usize), usize>,
    /// For each record, the sibling that ended last before it began.
    previous: Vec<Option<usize>>,
    critical: Vec<bool>,
}

impl<'a> Tree<'a> {
    pub(super) fn new(recording: &'a Recording) -> Self {
        let count = recording.records.len();
        let mut tree = Self {
            recording,
            children: vec![Vec::new(); count],
            members: HashMap::default(),
            previous: vec![None; count],
            critical: vec![false; count],
        };
        for (node, record) in recording.records.iter().enumerate().skip(1) {
            if tree.was_awaited(node) {
                tree.children[record.parent].push(node);
            }
            if record.scheduled.is_some() {
                tree.members.insert((record.parent, record.index), node);
            }
        }
        for node in 0..count {
            tree.trace_children(node);
        }
        tree
    }

    /// If `node` is on the critical path, walks back from its last child to end, through what each
    /// one waited for.
    fn trace_children(&mut self, node: usize) {
        let by_end = self.children_by_end(node);
        for &child in &self.children[node] {
            let ended = by_end.partition_point(|&other| self[other].end < self[child].start);
            self.previous[child] = by_end[..ended].last().copied();
        }
        self.critical[node] |= node == 0;
        let mut next = by_end.last().copied().filter(|_| self.critical[node]);
        while let Some(child) = next {
            self.critical[child] = true;
            next = self.waited_for(child);
        }
    }

    /// Not so of a fired write, or of a query that was dropped and outlived its caller. Nor of a
    /// flush, whose queries stand for it.
    pub(super) fn was_awaited(&self, node: usize) -> bool {
        let record = &self[node];
        match record.kind {
            Kind::Flush => false,
            Kind::Query => !record.fired && record.end < self[record.parent].end,
            Kind::Run | Kind::Group | Kind::Member => true,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.recording.records.len()
    }

    pub(super) fn all(&self, kind: Kind) -> impl Iterator<Item = usize> {
        (0..self.len()).filter(move |&node| self[node].kind == kind)
    }

    pub(super) fn children(&self, node: usize) -> &[usize] {
        &self.children[node]
    }

    pub(super) fn children_by_end(&self, node: usize) -> Vec<usize> {
        let mut children = self.children[node].clone();
        children.sort_unstable_by_key(|&child| self[child].end);
        children
    }

    pub(super) fn is_critical(&self, node: usize) -> bool {
        self.critical[node]
    }

    /// The sibling whose end let `node` begin. A flow says which. Elsewhere it is taken to be the
    /// one that ended last, unless `node` is a member, which begins with its group.
    pub(super) fn waited_for(&self, node: usize) -> Option<usize> {
        match (&self[node].scheduled, self[node].kind) {
            (Some(scheduled), _) => self.sibling(node, scheduled.behind?),
            (None, Kind::Member) => None,
            (None, _) => self.previous[node],
        }
    }

    /// The members that a flow's member was told to run after.
    pub(super) fn dependencies(&self, node: usize) -> impl Iterator<Item = usize> {
        let after = self[node]
            .scheduled
            .iter()
            .flat_map(|scheduled| &scheduled.after);
        after.filter_map(move |&index| self.sibling(node, index))
    }

    fn sibling(&self, node: usize, index: usize) -> Option<usize> {
        self.members
            .get(&(self[node].parent, index))
            .copied()
            .filter(|&other| other < node)
    }
}

impl Index<usize> for Tree<'_> {
    type Output = Record;

    fn index(&self, node: usize) -> &Record {
        &self.recording.records[node]
    }
}

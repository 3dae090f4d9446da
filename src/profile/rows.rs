//! Chooses the rows of a report or chart, so that both stay short however large the run.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::time::Duration;

use super::advice::queries_by;
use super::record::Kind;
use super::tree::Tree;

/// A run that needs no more rows than this is shown whole: about a screen.
const MAX_ROWS: usize = 48;
/// Of a larger run, this many groups and members are shown, the longest first.
const MAX_CHOSEN: usize = 20;
/// In that choice the critical ones count as this many times longer: preferred, but not so far that
/// a path of tiny members hides every long one.
const CRITICAL_WEIGHT: u32 = 4;
/// Of a larger run, this many statements are shown, each on one row for the whole run.
const MAX_STATEMENTS: usize = 8;

/// One group or member, or the queries of one statement.
pub(super) struct Row<'a> {
    pub(super) depth: usize,
    pub(super) label: Cow<'a, str>,
    /// At least one, in the order they began.
    pub(super) records: Vec<usize>,
}

impl Row<'_> {
    pub(super) fn start(&self, tree: &Tree<'_>) -> Duration {
        tree[self.records[0]].start
    }

    /// The time during which at least one of its records was running.
    pub(super) fn busy(&self, tree: &Tree<'_>) -> Duration {
        let (mut busy, mut covered) = (Duration::ZERO, Duration::ZERO);
        for record in self.records.iter().map(|&record| &tree[record]) {
            busy += record.end.saturating_sub(record.start.max(covered));
            covered = covered.max(record.end);
        }
        busy
    }

    pub(super) fn is_critical(&self, tree: &Tree<'_>) -> bool {
        self.records.iter().any(|&record| tree.is_critical(record))
    }
}

pub(super) struct Rows<'a> {
    pub(super) rows: Vec<Row<'a>>,
    /// The members that have no row, in the order they began.
    pub(super) other_members: Vec<usize>,
}

impl<'a> Rows<'a> {
    pub(super) fn choose(tree: &'a Tree<'a>) -> Self {
        let is_part = |&node: &usize| matches!(tree[node].kind, Kind::Group | Kind::Member);
        let mut parts = Vec::from_iter((0..tree.len()).filter(is_part));
        let by_owner = queries_by(tree, |query| {
            Some((tree[query].parent, tree[query].label()))
        });
        let alone = |node: usize| (tree[node].parent, tree[node].label(), vec![node]);
        if parts.len() + by_owner.len() <= MAX_ROWS {
            let statements = by_owner
                .into_iter()
                .map(|((owner, statement), queries)| (owner, statement, queries));
            return Self {
                rows: outline(parts.into_iter().map(alone).chain(statements)),
                other_members: Vec::new(),
            };
        }

        // A parent is as critical and as long as its children, so it is chosen before them.
        let weight = |node| {
            if tree.is_critical(node) {
                CRITICAL_WEIGHT
            } else {
                1
            }
        };
        parts.sort_by_key(|&node| Reverse(tree[node].duration() * weight(node)));
        let mut other_members = parts.split_off(MAX_CHOSEN.min(parts.len()));
        other_members.retain(|&node| tree[node].kind == Kind::Member);
        other_members.sort_unstable();
        let mut rows = outline(parts.into_iter().map(alone));

        let statements = queries_by(tree, |query| Some(tree[query].label())).into_iter();
        let mut statements = Vec::from_iter(statements.map(|(label, records)| Row {
            depth: 0,
            label,
            records,
        }));
        statements.sort_by_cached_key(|row| Reverse(row.busy(tree)));
        rows.extend(statements.into_iter().take(MAX_STATEMENTS));
        Self {
            rows,
            other_members,
        }
    }
}

/// Puts each row, given with its parent, under that parent's row, in the order they began.
fn outline<'a>(rows: impl Iterator<Item = (usize, Cow<'a, str>, Vec<usize>)>) -> Vec<Row<'a>> {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|(_, _, records)| records[0]);
    let mut outline = Vec::<Row<'a>>::new();
    for (parent, label, records) in rows {
        let parent = outline
            .iter()
            .position(|row| row.records.binary_search(&parent).is_ok());
        let (depth, first_child) =
            parent.map_or((0, 0), |parent| (outline[parent].depth + 1, parent + 1));
        let earlier = outline[first_child..]
            .iter()
            .take_while(|row| row.depth >= depth)
            .count();
        outline.insert(
            first_child + earlier,
            Row {
                depth,
                label,
                records,
            },
        );
    }
    outline
}

//! Finds what might make a run shorter, and ranks it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::record::Kind;
use super::replay::{Change, saving};
use super::text::{Count, Line, Time};
use super::tree::Tree;

/// Of each kind of finding, only this many are replayed, as each replay costs as much as the
/// recording is long. They are the ones that could save the most.
const MAX_PER_KIND: usize = 16;
/// Fewer waits in a row are more often distinct steps than a loop.
const MIN_LOOP_WAITS: usize = 4;
/// A saving of less than this part of the run is within the noise of timing.
const NOISE_DIVISOR: u32 = 200;

/// One thing that might make a run shorter. `Display` writes it as a sentence.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Advice {
    /// What was found.
    pub finding: Finding,
    /// The most that acting on it alone could take off the run.
    pub saving: Duration,
    /// The member's [effort](crate::FlowMember::effort), or 1. Advice is ranked by saving over effort.
    pub effort: f64,
}

/// What a piece of [`Advice`] is about.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finding {
    /// A member is on the critical path. The saving is for its taking no time.
    CriticalMember {
        /// Its name.
        member: String,
    },
    /// The run would be shorter without a dependency.
    Dependency {
        /// The member that waits.
        member: String,
        /// The member that it waits for.
        after: String,
    },
    /// A statement is awaited many times in a row: an N+1 loop. The saving is for one wait.
    Loop {
        /// Its text.
        statement: String,
        /// The most times in a row, in any one member.
        waits: usize,
    },
    /// A statement was sent as written. The saving is for each query being as quick as the quickest.
    Unfused {
        /// Its text.
        statement: String,
        /// Why it did not fuse.
        reason: String,
        /// How many queries that applies to.
        queries: usize,
    },
}

struct Candidate {
    finding: Finding,
    change: Change,
    /// A quick bound on the saving, to choose which candidates are replayed.
    at_most: Duration,
    effort: f64,
}

pub(super) fn advise(tree: &Tree<'_>) -> Vec<Advice> {
    let mut advice = Vec::new();
    for mut candidates in [
        loops(tree),
        unfused(tree),
        dependencies(tree),
        critical_members(tree),
    ] {
        candidates
            .sort_by(|a, b| worth(b.at_most, b.effort).total_cmp(&worth(a.at_most, a.effort)));
        for Candidate {
            finding,
            change,
            effort,
            ..
        } in candidates.into_iter().take(MAX_PER_KIND)
        {
            let saving = saving(tree, change);
            if !matches!(finding, Finding::Dependency { .. }) || !is_noise(tree, saving) {
                advice.push(Advice {
                    finding,
                    saving,
                    effort,
                });
            }
        }
    }
    advice.sort_by(|a, b| worth(b.saving, b.effort).total_cmp(&worth(a.saving, a.effort)));
    advice
}

pub(super) fn is_noise(tree: &Tree<'_>, saving: Duration) -> bool {
    saving <= tree[0].duration() / NOISE_DIVISOR
}

fn worth(saving: Duration, effort: f64) -> f64 {
    saving.as_secs_f64() / effort
}

fn critical_members(tree: &Tree<'_>) -> Vec<Candidate> {
    let members = tree
        .all(Kind::Member)
        .filter(|&member| tree.is_critical(member));
    let candidates = members.map(|member| Candidate {
        finding: Finding::CriticalMember {
            member: tree[member].label().into(),
        },
        change: Change::Durations(vec![(member, Duration::ZERO)]),
        at_most: tree[member].duration(),
        effort: tree[member].effort(),
    });
    candidates.collect()
}

/// A dependency that ended before its member's others did cannot be what held it up.
fn dependencies(tree: &Tree<'_>) -> Vec<Candidate> {
    let candidates = tree
        .all(Kind::Member)
        .filter(|&member| tree.is_critical(member))
        .filter_map(|member| {
            let dependency = tree
                .dependencies(member)
                .max_by_key(|&other| tree[other].end)?;
            let flow = &tree[tree[member].parent];
            let (before, after) = (
                tree[dependency].end.saturating_sub(flow.start),
                flow.end.saturating_sub(tree[member].start),
            );
            Some(Candidate {
                finding: Finding::Dependency {
                    member: tree[member].label().into(),
                    after: tree[dependency].label().into(),
                },
                change: Change::Unlink { dependency, member },
                at_most: before.min(after),
                effort: 1.0,
            })
        });
    candidates.collect()
}

/// One finding for each statement, since the members that loop over it usually run the same code.
fn loops(tree: &Tree<'_>) -> Vec<Candidate> {
    // A loop's body may wrap its query in a group, so queries count towards the nearest member.
    let mut owners = vec![0; tree.len()];
    for node in 1..tree.len() {
        owners[node] = if tree[node].kind == Kind::Member {
            node
        } else {
            owners[tree[node].parent]
        };
    }
    let mut by_statement = BTreeMap::<_, (usize, Vec<_>)>::new();
    for ((statement, _), queries) in queries_by(tree, |query| {
        tree.was_awaited(query)
            .then(|| (tree[query].label(), owners[query]))
    }) {
        let (mut waits, mut wait_ends, mut repeats) = (0, Duration::ZERO, Vec::new());
        for query in queries {
            if tree[query].start > wait_ends {
                waits += 1;
                wait_ends = tree[query].end;
            }
            repeats.extend((waits > 1).then_some((query, Duration::ZERO)));
        }
        if waits >= MIN_LOOP_WAITS {
            let (most_waits, all_repeats) = by_statement.entry(statement).or_default();
            *most_waits = waits.max(*most_waits);
            all_repeats.append(&mut repeats);
        }
    }
    let candidates = by_statement
        .into_iter()
        .map(|(statement, (waits, repeats))| {
            quicker_queries(
                tree,
                Finding::Loop {
                    statement: statement.into(),
                    waits,
                },
                repeats,
            )
        });
    candidates.collect()
}

fn unfused(tree: &Tree<'_>) -> Vec<Candidate> {
    let by_reason = queries_by(tree, |query| {
        Some((tree[query].label(), tree[query].unfused.as_deref()?))
    });
    let mut by_reason = Vec::from_iter(by_reason);
    by_reason.sort_by_key(|(_, queries)| Reverse(queries.len()));
    let candidates = by_reason.into_iter().map(|((statement, reason), queries)| {
        let quickest = queries
            .iter()
            .map(|&query| tree[query].duration())
            .min()
            .unwrap_or_default();
        let finding = Finding::Unfused {
            statement: statement.into(),
            reason: reason.into(),
            queries: queries.len(),
        };
        quicker_queries(
            tree,
            finding,
            queries.into_iter().map(|query| (query, quickest)).collect(),
        )
    });
    candidates.collect()
}

fn quicker_queries(
    tree: &Tree<'_>,
    finding: Finding,
    durations: Vec<(usize, Duration)>,
) -> Candidate {
    let at_most = durations
        .iter()
        .map(|&(query, quicker)| tree[query].duration() - quicker)
        .sum();
    Candidate {
        finding,
        change: Change::Durations(durations),
        at_most,
        effort: 1.0,
    }
}

/// The queries that have a key, in the order they began.
pub(super) fn queries_by<K: Ord>(
    tree: &Tree<'_>,
    key: impl Fn(usize) -> Option<K>,
) -> BTreeMap<K, Vec<usize>> {
    let mut queries = BTreeMap::<K, Vec<usize>>::new();
    for query in tree.all(Kind::Query) {
        if let Some(key) = key(query) {
            queries.entry(key).or_default().push(query);
        }
    }
    queries
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Up to {}: ", Time(self.saving))?;
        match &self.finding {
            Finding::CriticalMember { member } => {
                write!(f, "speed up \"{}\", on the critical path", Line(member))?
            }
            Finding::Dependency { member, after } => {
                write!(
                    f,
                    "start \"{}\" without waiting for \"{}\"",
                    Line(member),
                    Line(after)
                )?;
            }
            Finding::Loop { statement, waits } => {
                write!(
                    f,
                    "group the loop that waits {waits} times in a row for {}",
                    Line(statement)
                )?;
            }
            Finding::Unfused {
                statement,
                reason,
                queries,
            } => {
                let queries = Count(*queries, "query", "queries");
                write!(
                    f,
                    "{queries} did not fuse ({}): {}",
                    Line(reason),
                    Line(statement)
                )?;
            }
        }
        if self.effort != 1.0 {
            write!(f, " (effort {})", self.effort)?;
        }
        Ok(())
    }
}

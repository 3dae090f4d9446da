//! The text report.

use std::fmt;

use super::advice::{Finding, advise, is_noise};
use super::record::Kind;
use super::rows::Rows;
use super::text::{Count, Line, Time};
use super::tree::Tree;

/// The report shows the best advice only. `Profile::advice` has the rest.
const MAX_ADVICE: usize = 10;

/// The run in one line.
pub(super) fn summary(tree: &Tree<'_>) -> String {
    if tree.len() == 0 {
        return "Nothing was recorded: add Profile::layer() to the tracing subscriber, with no level filter over it.".into();
    }
    let count = |kind, one, many| Count(tree.all(kind).count(), one, many);
    let mut summary = format!(
        "{}: {}, {}, {}",
        Time(tree[0].duration()),
        count(Kind::Member, "member", "members"),
        count(Kind::Query, "query", "queries"),
        count(Kind::Flush, "flush", "flushes"),
    );
    if tree.recording.left_out > 0 {
        summary += &format!(
            ". The recording is full, and lacks at least {} later spans",
            tree.recording.left_out
        );
    }
    summary
}

pub(super) fn write(f: &mut fmt::Formatter<'_>, tree: &Tree<'_>) -> fmt::Result {
    writeln!(f, "{}", summary(tree))?;
    let Rows {
        rows,
        other_members,
    } = Rows::choose(tree);
    if !rows.is_empty() {
        writeln!(
            f,
            "\n{:>9} {:>9}  (* is on the critical path)",
            "start", "time"
        )?;
    }
    for row in rows {
        let mark = if row.is_critical(tree) { '*' } else { ' ' };
        let (start, busy, indent) = (Time(row.start(tree)), Time(row.busy(tree)), 2 * row.depth);
        write!(f, "{start:>9} {busy:>9}  {mark} {:indent$}", "")?;
        if row.records.len() > 1 {
            write!(f, "{} × ", row.records.len())?;
        }
        write!(f, "{}", Line(&row.label))?;
        write_wait(f, tree, row.records[0])?;
        writeln!(f)?;
    }
    if !other_members.is_empty() {
        writeln!(
            f,
            "{:23}and {}",
            "",
            Count(other_members.len(), "other member", "other members")
        )?;
    }

    let mut advice = advise(tree);
    // The rows have marked the critical members already.
    advice.retain(|advice| {
        !(matches!(advice.finding, Finding::CriticalMember { .. }) && is_noise(tree, advice.saving))
    });
    if !advice.is_empty() {
        writeln!(f, "\nAdvice")?;
    }
    for (rank, advice) in (1..=MAX_ADVICE).zip(advice) {
        writeln!(f, "{rank:>3}. {advice}")?;
    }
    Ok(())
}

/// Says why a flow's member did not start earlier.
fn write_wait(f: &mut fmt::Formatter<'_>, tree: &Tree<'_>, member: usize) -> fmt::Result {
    let Some(cause) = tree[member]
        .scheduled
        .as_ref()
        .and_then(|scheduled| scheduled.waited_for.as_deref())
    else {
        return Ok(());
    };
    match (
        cause,
        tree.waited_for(member).map(|other| tree[other].label()),
    ) {
        ("dependency", Some(other)) => write!(f, "  (after \"{}\")", Line(&other)),
        (_, Some(other)) => write!(f, "  (waited for the {cause} of \"{}\")", Line(&other)),
        (_, None) => write!(f, "  (waited for an event)"),
    }
}

//! A statement's text and its table's schema, taken together.

use super::relation::{Term, Test};
use super::{KeyColumn, Outline, ReadShape, Reason, Table, ValueType, Verb, WriteShape, cells};

/// What the server said of a statement's bind markers.
#[derive(Debug)]
pub(crate) struct Markers {
    pub(crate) types: Vec<ValueType>,
    /// The markers that it takes for the partition key, in key order. Empty if some part has none.
    pub(crate) partition_key: Vec<usize>,
}

/// Where the value of one key column comes from.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum KeyPart {
    Marker(usize),
    Constant(Vec<u8>),
}

impl KeyPart {
    pub(super) fn of(term: &Term, column: &KeyColumn) -> Option<Self> {
        match term {
            Term::Marker(index) => Some(Self::Marker(*index)),
            Term::Other(literal) => column.value_type.encode(literal).map(Self::Constant),
            Term::Fresh => None,
        }
    }

    /// `None` if it is bound to null, or unset.
    pub(crate) fn bytes<'a>(&'a self, values: &'a [u8]) -> Option<&'a [u8]> {
        match self {
            Self::Marker(index) => cells::nth(values, *index),
            Self::Constant(bytes) => Some(bytes),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Partition {
    Key(Vec<KeyPart>),
    /// One that the server makes up, which no other statement names.
    Fresh,
    /// Any number of the table's partitions.
    Unknown,
}

/// How calls of a statement can share a request.
#[derive(Debug)]
pub(crate) enum Sharing {
    Fused(ReadShape),
    Batched(WriteShape),
    None(Reason),
}

#[derive(Debug)]
pub(crate) struct Shape {
    pub(crate) verb: Verb,
    pub(crate) is_conditional: bool,
    /// Whether it is a read whose calls with equal values may share one answer.
    pub(crate) merges: bool,
    /// Whether it is a read that Cassandra's pager would only slow down, or would refuse.
    pub(crate) is_unpaged: bool,
    /// Whether a newer schema might tell more.
    pub(crate) lacks_schema: bool,
    pub(crate) partition: Partition,
    pub(crate) sharing: Sharing,
}

impl Shape {
    /// `table` is an error where there is no schema to go by.
    pub(crate) fn of(outline: &Outline, markers: &Markers, table: Result<&Table, Reason>) -> Self {
        // ScyllaDB may count a repeated name once.
        let markers_agree = outline.markers == markers.types.len();
        let table = table
            .and_then(|table| markers_agree.then_some(table).ok_or(Reason::Unrecognised))
            .and_then(|table| {
                fits(outline, markers, table)
                    .then_some(table)
                    .ok_or(Reason::NoSchema)
            });
        let partition = match table {
            Ok(table) => partition_by_schema(outline, table),
            Err(_) if markers_agree => partition_by_markers(outline, markers),
            Err(_) => None,
        }
        .unwrap_or(Partition::Unknown);
        let sharing = outline
            .obstacle
            .map_or(table, Err)
            .and_then(|table| match outline.verb {
                Verb::Select => ReadShape::of(outline, table).map(Sharing::Fused),
                _ if !matches!(partition, Partition::Key(_)) => Err(Reason::NoPartition),
                _ => WriteShape::of(outline, markers, table).map(Sharing::Batched),
            });
        Self {
            verb: outline.verb,
            is_conditional: outline.is_conditional,
            merges: outline.verb == Verb::Select && !outline.is_volatile,
            is_unpaged: matches!(&sharing, Ok(Sharing::Fused(read)) if read.is_point)
                || is_unpaged(outline, table.ok()),
            lacks_schema: matches!(table, Err(Reason::NoSchema)),
            partition,
            sharing: sharing.unwrap_or_else(Sharing::None),
        }
    }

    /// Whether it is one unconditional `INSERT`, `UPDATE` or `DELETE`.
    pub(crate) fn is_plain_write(&self) -> bool {
        matches!(self.verb, Verb::Insert | Verb::Update | Verb::Delete) && !self.is_conditional
    }

    pub(crate) fn reason(&self) -> Option<Reason> {
        match self.sharing {
            Sharing::None(reason) => Some(reason),
            _ => None,
        }
    }
}

/// The pager refuses to sort several partitions, and reads them one at a time. It is not needed
/// where the values bound the rows.
fn is_unpaged(outline: &Outline, table: Option<&Table>) -> bool {
    let is_listed = |column: &KeyColumn, is_wanted: fn(&Test) -> bool| {
        outline
            .relations
            .iter()
            .any(|relation| relation.columns.contains(&column.name) && is_wanted(&relation.test))
    };
    let Some(table) = table else {
        return outline.sorts_a_list();
    };
    table
        .partition_key
        .iter()
        .any(|column| is_listed(column, |test| *test == Test::Among))
        && (outline.order_by.is_some()
            || table
                .primary_key()
                .all(|column| is_listed(column, |test| *test != Test::Range)))
}

/// Whether the schema could be the one that the statement was prepared against.
fn fits(outline: &Outline, markers: &Markers, table: &Table) -> bool {
    let marker_of = |column: &KeyColumn| match outline.equality(&column.name) {
        Some(Term::Marker(index)) => Some(*index),
        _ => None,
    };
    let key_markers: Option<Vec<_>> = table.partition_key.iter().map(marker_of).collect();
    let same_key = match key_markers {
        Some(key) => markers.partition_key.is_empty() || key == markers.partition_key,
        None => partition_by_markers(outline, markers).is_none(),
    };
    let same_types = table.primary_key().all(|column| {
        marker_of(column).is_none_or(|index| markers.types[index] == column.value_type)
    });
    let restricted = outline
        .relations
        .iter()
        .flat_map(|relation| &relation.columns);
    let written = outline
        .items
        .iter()
        .filter(|_| outline.verb != Verb::Select);
    let mut named = restricted.chain(written.filter_map(|item| item.column.as_ref()));
    same_key && same_types && named.all(|column| table.columns.contains_key(column))
}

fn partition_by_schema(outline: &Outline, table: &Table) -> Option<Partition> {
    let key = &table.partition_key;
    if key
        .iter()
        .any(|column| outline.equality(&column.name) == Some(&Term::Fresh))
    {
        return Some(Partition::Fresh);
    }
    let part = |column: &KeyColumn| {
        let term = outline.equality(&column.name)?;
        KeyPart::of(term, column).filter(|_| column.value_type.keeps_its_bytes())
    };
    key.iter()
        .map(part)
        .collect::<Option<_>>()
        .map(Partition::Key)
}

/// The server also lists a marker within `IN (?, ?)` or after `>`, so its word is not enough.
fn partition_by_markers(outline: &Outline, markers: &Markers) -> Option<Partition> {
    let part = |&index: &usize| {
        let test = Test::Equals(Term::Marker(index));
        let is_equality = outline
            .relations
            .iter()
            .any(|relation| relation.test == test);
        (is_equality && markers.types.get(index)?.keeps_its_bytes())
            .then_some(KeyPart::Marker(index))
    };
    let parts: Vec<_> = markers
        .partition_key
        .iter()
        .map(part)
        .collect::<Option<_>>()?;
    (!parts.is_empty()).then_some(Partition::Key(parts))
}

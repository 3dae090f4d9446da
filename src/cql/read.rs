//! Which key columns of a `SELECT` may become an `IN`.

use super::relation::{Term, Test};
use super::{Form, KeyColumn, Outline, Reason, Table, ValueType, cells};

/// Each axis costs one more prepared form, and few partition keys have more columns.
const MAX_PARTITION_AXES: usize = 4;
pub(crate) const MAX_AXES: usize = MAX_PARTITION_AXES + 1;
/// Reads with more bytes of values go alone, so that no key can be too long for the server.
const MAX_VALUES_BYTES: usize = 16 << 10;

/// What one `IN` ranges over: a partition key column, or neighbouring clustering columns.
#[derive(Debug)]
pub(crate) struct Axis {
    pub(crate) crosses_partitions: bool,
    pub(crate) columns: Vec<AxisColumn>,
}

#[derive(Debug)]
pub(crate) struct AxisColumn {
    pub(crate) name: String,
    pub(crate) marker: usize,
    pub(crate) value_type: ValueType,
}

#[derive(Debug)]
pub(crate) struct ReadShape {
    /// Partition axes first.
    pub(crate) axes: Vec<Axis>,
    /// One form for each axis, in their order, and maybe one more for all of them at once.
    pub(crate) forms: Vec<Form>,
    /// Whether the whole primary key is given.
    pub(super) is_point: bool,
    /// Whether it could still be valid if the table had another partition key.
    pub(crate) names_several_columns: bool,
    /// Whether it has an `IN` of its own.
    pub(crate) has_list: bool,
    fixed_limit: Option<usize>,
    limit_markers: Vec<usize>,
    markers: usize,
}

impl ReadShape {
    pub(super) fn of(outline: &Outline, table: &Table) -> Result<Self, Reason> {
        if outline.is_volatile {
            return Err(Reason::Function);
        }
        let is_given = |column: &KeyColumn| outline.equality(&column.name).is_some();
        if !restricts_key_in_order(outline, table) {
            return Err(Reason::Filtering);
        }
        if !table.partition_key.iter().all(is_given) {
            return Err(Reason::NoPartition);
        }
        let given = table
            .clustering_key
            .iter()
            .take_while(|column| is_given(column))
            .count();
        let mut shape = Self {
            axes: Vec::new(),
            forms: Vec::new(),
            is_point: given == table.clustering_key.len(),
            names_several_columns: outline
                .relations
                .iter()
                .filter(|relation| relation.test != Test::Range)
                .count()
                > 1,
            has_list: outline.has_list(),
            fixed_limit: None,
            limit_markers: Vec::new(),
            markers: outline.markers,
        };
        for limit in &outline.limits {
            shape.add_limit(limit).ok_or(Reason::Unrecognised)?;
        }
        shape.find_axes(outline, table, &table.clustering_key[..given])?;
        shape.forms = Form::all(&shape, outline, table);
        Ok(shape)
    }

    /// The most rows that a call with these values can get, if the statement says.
    pub(crate) fn row_limit(&self, values: &[u8]) -> Option<usize> {
        let bound = self
            .limit_markers
            .iter()
            .filter_map(|&marker| positive(cells::nth(values, marker)?));
        bound
            .chain(self.fixed_limit)
            .chain(self.is_point.then_some(1))
            .min()
    }

    /// Whether a call with these cells is sure to read the same within an `IN`, and to fail nobody else.
    pub(crate) fn accepts(&self, cells: &[&[u8]]) -> bool {
        let is_usable = |(marker, cell): (usize, &&[u8])| match self.limit_markers.contains(&marker)
        {
            true => **cell == cells::UNSET || cells::content(cell).and_then(positive).is_some(),
            false => cells::content(cell).is_some(),
        };
        let is_canonical = |key: &AxisColumn| key.value_type.is_canonical(&cells[key.marker][4..]);
        cells.len() == self.markers
            && cells.iter().map(|cell| cell.len()).sum::<usize>() <= MAX_VALUES_BYTES
            && cells.iter().enumerate().all(is_usable)
            && self
                .axes
                .iter()
                .flat_map(|axis| &axis.columns)
                .all(is_canonical)
    }

    fn add_limit(&mut self, limit: &Term) -> Option<()> {
        match limit {
            Term::Marker(marker) => self.limit_markers.push(*marker),
            Term::Other(literal) => {
                let limit = positive(&literal.parse::<i32>().ok()?.to_be_bytes())?;
                self.fixed_limit = Some(self.fixed_limit.map_or(limit, |other| other.min(limit)));
            }
            Term::Fresh => return None,
        }
        Some(())
    }

    fn find_axes(
        &mut self,
        outline: &Outline,
        table: &Table,
        given: &[KeyColumn],
    ) -> Result<(), Reason> {
        let marker_of = |column: &KeyColumn| match outline.equality(&column.name) {
            Some(Term::Marker(marker)) => Some(*marker),
            _ => None,
        };
        let as_axis = |column: &KeyColumn| {
            let marker = marker_of(column).filter(|_| column.value_type.has_canonical_form())?;
            Some(AxisColumn {
                name: column.name.clone(),
                marker,
                value_type: column.value_type.clone(),
            })
        };
        let sorts = self.is_point || outline.order_by.is_none() || table.orders_across_partitions;
        let partition_axes = table
            .partition_key
            .iter()
            .filter_map(as_axis)
            .take(MAX_PARTITION_AXES);
        let partition_axes: Vec<_> = partition_axes
            .map(|column| Axis {
                crosses_partitions: true,
                columns: vec![column],
            })
            .collect();
        let has_partition_axis = !partition_axes.is_empty();
        self.axes
            .extend(partition_axes.into_iter().filter(|_| sorts));

        // `(a, b) IN ?` takes neighbours only; the last run is the likeliest to vary.
        let run = given
            .rsplit(|column| as_axis(column).is_none())
            .find(|run| !run.is_empty());
        // No clause limits the rows of each clustering prefix.
        if let Some(run) = run.filter(|_| self.is_point || outline.limits.is_empty()) {
            let columns = run.iter().filter_map(as_axis).collect();
            self.axes.push(Axis {
                crosses_partitions: false,
                columns,
            });
        }
        match self.axes.is_empty() {
            false => Ok(()),
            true if has_partition_axis => Err(Reason::AcrossPartitionsOff),
            true if run.is_some() => Err(Reason::Limit),
            true if table
                .primary_key()
                .any(|column| marker_of(column).is_some()) =>
            {
                Err(Reason::KeyType)
            }
            true => Err(Reason::NoKeyMarker),
        }
    }
}

fn positive(int: &[u8]) -> Option<usize> {
    usize::try_from(i32::from_be_bytes(int.try_into().ok()?))
        .ok()
        .filter(|&limit| limit > 0)
}

/// Whether only key columns are restricted, with no gap among the clustering columns and
/// nothing after a range. Anything else needs an index, which rules out `IN`.
fn restricts_key_in_order(outline: &Outline, table: &Table) -> bool {
    let position = |name: &String| {
        table
            .clustering_key
            .iter()
            .position(|column| column.name == *name)
    };
    let mut spans = Vec::new();
    for relation in &outline.relations {
        let first = &relation.columns[0];
        match position(first) {
            Some(start) => {
                spans.push((start, relation.columns.len(), relation.test == Test::Range))
            }
            None if table
                .partition_key
                .iter()
                .any(|column| column.name == *first) => {}
            None => return false,
        }
    }
    spans.sort_unstable();
    let mut next = 0;
    spans.into_iter().all(|(start, length, is_range)| {
        let follows = start == next;
        next += if is_range { 0 } else { length };
        follows
    })
}

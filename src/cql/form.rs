//! The text of a fused read, and how to bind it and find its keys.

use super::{Axis, Outline, ReadShape, Table};

/// What one marker of a fused form is bound to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bind {
    /// The value that all callers gave to this marker of the original.
    Shared(usize),
    /// The list of keys on this axis of the form.
    Keys(usize),
    RowsPerPartition,
    Rows,
}

#[derive(Debug)]
pub(crate) struct Form {
    pub(crate) text: String,
    /// The axes of the shape that became an `IN`.
    pub(crate) axes: Vec<usize>,
    /// For each of those, where its columns are in a row of the result.
    pub(crate) key_positions: Vec<Vec<usize>>,
    /// How many columns at the end of a row were added for their keys alone.
    pub(crate) added_columns: usize,
    pub(crate) binds: Vec<Bind>,
    /// Cassandra sorts several partitions only when it need not page.
    pub(crate) is_unpaged: bool,
}

impl Form {
    pub(super) fn all(shape: &ReadShape, outline: &Outline, table: &Table) -> Vec<Self> {
        let count = shape.axes.len();
        let mut choices: Vec<Vec<usize>> = (0..count).map(|axis| vec![axis]).collect();
        // A sorted read of several partitions can be bounded only for each partition.
        let is_sorted = outline.order_by.is_some() && !shape.is_point;
        if count > 1 && (!is_sorted || shape.axes.iter().all(|axis| axis.crosses_partitions)) {
            choices.push((0..count).collect());
        }
        choices
            .into_iter()
            .map(|axes| Self::write(axes, shape, outline, table))
            .collect()
    }

    fn write(indexes: Vec<usize>, shape: &ReadShape, outline: &Outline, table: &Table) -> Self {
        let axes: Vec<&Axis> = indexes.iter().map(|&axis| &shape.axes[axis]).collect();
        let mut selectors: Vec<String> =
            outline.items.iter().map(|item| item.text.clone()).collect();
        let mut locate = |name: &String| {
            let selected = match selectors[..] == ["*"] {
                true => table.primary_key().position(|column| column.name == *name),
                false => (outline.items.iter())
                    .position(|item| item.is_bare && item.column.as_ref() == Some(name)),
            };
            selected.unwrap_or_else(|| {
                selectors.push(quote(name));
                selectors.len() - 1
            })
        };
        let key_positions = (axes.iter())
            .map(|axis| {
                axis.columns
                    .iter()
                    .map(|column| locate(&column.name))
                    .collect()
            })
            .collect();

        let (relations, mut binds) = restrictions(&axes, outline);
        let mut text = format!(
            "SELECT {} FROM {}.{} WHERE {}",
            selectors.join(", "),
            quote(&table.keyspace),
            quote(&table.name),
            relations.join(" AND "),
        );
        let is_by_partition = !shape.is_point && axes.iter().all(|axis| axis.crosses_partitions);
        let order_by = outline.order_by.as_ref().filter(|_| !shape.is_point);
        if let Some(order_by) = order_by {
            text += &format!(" ORDER BY {order_by}");
        }
        if is_by_partition {
            text += " PER PARTITION LIMIT ?";
            binds.push(Bind::RowsPerPartition);
        }
        // With a limit within the page size, Cassandra reads the partitions without its slow pager.
        text += " LIMIT ?";
        binds.push(Bind::Rows);
        Self {
            text,
            axes: indexes,
            key_positions,
            added_columns: selectors.len() - outline.items.len(),
            binds,
            is_unpaged: is_by_partition && order_by.is_some(),
        }
    }
}

/// The original's relations in their order, with an `IN` for each axis.
fn restrictions(axes: &[&Axis], outline: &Outline) -> (Vec<String>, Vec<Bind>) {
    let (mut relations, mut binds) = (Vec::new(), Vec::new());
    for relation in &outline.relations {
        let name = &relation.columns[0];
        let on_axis = axes
            .iter()
            .position(|axis| axis.columns.iter().any(|column| column.name == *name));
        match on_axis {
            None => {
                relations.push(relation.text.clone());
                binds.extend(relation.markers.iter().copied().map(Bind::Shared));
            }
            Some(axis) if axes[axis].columns[0].name == *name => {
                let names: Vec<_> = axes[axis]
                    .columns
                    .iter()
                    .map(|column| quote(&column.name))
                    .collect();
                relations.push(match &names[..] {
                    [name] => format!("{name} IN ?"),
                    _ => format!("({}) IN ?", names.join(", ")),
                });
                binds.push(Bind::Keys(axis));
            }
            Some(_) => {}
        }
    }
    (relations, binds)
}

/// Names are always quoted, as any of them may be a keyword of some server.
fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

//! Turns the driver's metadata into what the recogniser goes by.

use scylla::cluster::ClusterState;
use scylla::cluster::metadata::{self, ColumnKind, Strategy};
use scylla::frame::response::result::{CollectionType, ColumnType, NativeType, TableSpec};
use scylla::statement::prepared::PreparedStatement;

use crate::cql::{Column, KeyColumn, Markers, Reason, Table, ValueType};

/// A table or a view, with the name of the table that its writes go to.
pub(super) fn look_up<'a>(
    state: &'a ClusterState,
    spec: &'a TableSpec,
) -> Result<(&'a metadata::Table, &'a str), Reason> {
    let (keyspace, name) = (spec.ks_name(), spec.table_name());
    if matches!(
        keyspace,
        "system_views" | "system_virtual_schema" | "system_metrics"
    ) {
        return Err(Reason::NodeLocal);
    }
    let keyspace = state.get_keyspace(keyspace).ok_or(Reason::NoSchema)?;
    if keyspace.strategy == Strategy::LocalStrategy {
        return Err(Reason::NodeLocal);
    }
    let view = keyspace
        .views
        .get(name)
        .map(|view| (&view.view_metadata, view.base_table_name.as_str()));
    view.or_else(|| Some((keyspace.tables.get(name)?, name)))
        .ok_or(Reason::NoSchema)
}

/// Whether all that was proved of a statement on `old` holds on `new`.
pub(super) fn is_compatible(old: &metadata::Table, new: &metadata::Table) -> bool {
    old.partition_key == new.partition_key
        && old.clustering_key == new.clustering_key
        && old
            .columns
            .iter()
            .all(|(name, column)| new.columns.get(name).is_none_or(|now| now == column))
}

pub(super) fn table_of(spec: &TableSpec, table: &metadata::Table, is_scylla: bool) -> Table {
    let key = |names: &[String]| {
        let column = |name: &String| KeyColumn {
            name: name.clone(),
            value_type: table
                .columns
                .get(name)
                .map_or(ValueType::Ambiguous, |column| value_type(&column.typ)),
        };
        names.iter().map(column).collect()
    };
    let column = |column: &metadata::Column| Column {
        is_static: column.kind == ColumnKind::Static,
        is_counter: column.typ == ColumnType::Native(NativeType::Counter),
        is_frozen: matches!(
            column.typ,
            ColumnType::Collection { frozen: true, .. }
                | ColumnType::UserDefinedType { frozen: true, .. }
        ),
        is_list: matches!(
            column.typ,
            ColumnType::Collection {
                frozen: false,
                typ: CollectionType::List(_)
            }
        ),
    };
    Table {
        keyspace: spec.ks_name().to_owned(),
        name: spec.table_name().to_owned(),
        partition_key: key(&table.partition_key),
        clustering_key: key(&table.clustering_key),
        columns: table
            .columns
            .iter()
            .map(|(name, found)| (name.clone(), column(found)))
            .collect(),
        orders_across_partitions: !is_scylla,
    }
}

pub(super) fn markers_of(statement: &PreparedStatement) -> Markers {
    let mut key = statement.get_variable_pk_indexes().to_vec();
    key.sort_by_key(|part| part.sequence);
    Markers {
        types: statement
            .get_variable_col_specs()
            .iter()
            .map(|spec| value_type(spec.typ()))
            .collect(),
        partition_key: key.iter().map(|part| part.index.into()).collect(),
    }
}

fn value_type(column_type: &ColumnType) -> ValueType {
    use NativeType as Native;
    match column_type {
        ColumnType::Native(native) => match native {
            Native::TinyInt => ValueType::Integer(1),
            Native::SmallInt => ValueType::Integer(2),
            Native::Int => ValueType::Integer(4),
            Native::BigInt | Native::Timestamp => ValueType::Integer(8),
            Native::Date => ValueType::Fixed(4),
            Native::Time => ValueType::Fixed(8),
            Native::Float => ValueType::Float(4),
            Native::Double => ValueType::Float(8),
            Native::Ascii | Native::Text => ValueType::Text,
            Native::Blob => ValueType::Blob,
            Native::Uuid | Native::Timeuuid => ValueType::Uuid,
            Native::Boolean => ValueType::Boolean,
            Native::Varint => ValueType::Varint,
            Native::Inet => ValueType::Inet,
            _ => ValueType::Ambiguous,
        },
        ColumnType::Collection {
            typ: CollectionType::List(element),
            ..
        } => ValueType::List(Box::new(value_type(element))),
        ColumnType::Collection { .. } => ValueType::Sorted,
        ColumnType::Tuple(parts) => ValueType::Tuple(parts.iter().map(value_type).collect()),
        ColumnType::UserDefinedType { definition, .. } => ValueType::Fields(
            definition
                .field_types
                .iter()
                .map(|(_, field)| value_type(field))
                .collect(),
        ),
        ColumnType::Vector { typ, dimensions } => match value_type(typ) {
            // Smaller integers each come with a length.
            number @ (ValueType::Integer(4 | 8) | ValueType::Float(_)) => {
                ValueType::Vector(Box::new(number), usize::from(*dimensions))
            }
            _ => ValueType::Ambiguous,
        },
        _ => ValueType::Ambiguous,
    }
}

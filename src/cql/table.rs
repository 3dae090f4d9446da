//! What fusing needs to know of a table or a view.

use std::collections::HashMap;

use super::ValueType;

#[derive(Debug)]
pub(crate) struct Table {
    pub(crate) keyspace: String,
    pub(crate) name: String,
    pub(crate) partition_key: Vec<KeyColumn>,
    pub(crate) clustering_key: Vec<KeyColumn>,
    /// Every column, keys included.
    pub(crate) columns: HashMap<String, Column>,
    /// Whether the server sorts a read of several partitions reliably. ScyllaDB does not.
    pub(crate) orders_across_partitions: bool,
}

#[derive(Debug)]
pub(crate) struct KeyColumn {
    pub(crate) name: String,
    pub(crate) value_type: ValueType,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Column {
    pub(crate) is_static: bool,
    pub(crate) is_counter: bool,
    /// A list that is not frozen.
    pub(crate) is_list: bool,
    /// A collection or user-defined type that is frozen, and so stored as one cell.
    pub(crate) is_frozen: bool,
}

impl Table {
    pub(super) fn primary_key(&self) -> impl Iterator<Item = &KeyColumn> {
        self.partition_key.iter().chain(&self.clustering_key)
    }
}

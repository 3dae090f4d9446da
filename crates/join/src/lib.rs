//! Merge join of a parent table and its child table.

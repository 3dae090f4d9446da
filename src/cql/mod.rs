//! Recognises a statement's shape, and writes its fused forms.
//!
//! Only text that a server has prepared is analysed, so nothing here reports syntax errors.
//! Whatever is not on an allow-list gets a [`Reason`] and is sent as written.

pub(crate) mod cells;
mod form;
mod lex;
mod outline;
mod read;
mod reason;
mod relation;
mod shape;
mod table;
#[cfg(test)]
pub(crate) mod tests;
mod value;
mod write;

pub(crate) use form::{Bind, Form};
pub(crate) use outline::{Outline, Verb};
pub(crate) use read::{Axis, AxisColumn, MAX_AXES, ReadShape};
pub use reason::Reason;
pub(crate) use shape::{Markers, Partition, Shape, Sharing};
pub(crate) use table::{Column, KeyColumn, Table};
pub(crate) use value::ValueType;
pub(crate) use write::{Rows as WrittenRows, WriteShape, written_tables};

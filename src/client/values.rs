//! Values, serialised once at the call.

use std::cell::Cell;
use std::fmt;

use scylla::errors::SerializationError;
use scylla::frame::response::result::ColumnSpec;
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;
use smallvec::SmallVec;

use crate::cql::cells;

/// A thread keeps its scratch buffer only while it is this small.
const SCRATCH_BYTES: usize = 4 << 10;

/// The values of a [`FailedWrite`](crate::FailedWrite), as they go on the wire.
///
/// Pass them as the values of the same statement to run it again. `Debug` does not show them.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct BoundValues(SmallVec<[u8; 32]>);

impl BoundValues {
    /// The values in the order of their markers. Each is a big-endian `i32` length and that many
    /// bytes; a length of -1 is null and -2 is unset.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Restores values from [`Self::as_bytes`]. `None` if the bytes are not whole values.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        (cells::split(bytes).map(<[u8]>::len).sum::<usize>() == bytes.len())
            .then(|| Self(SmallVec::from_slice(bytes)))
    }

    pub(crate) fn from_cells(cells: Vec<u8>) -> Self {
        Self(cells.into())
    }

    /// The values that `write` writes for these markers.
    pub(super) fn written<T>(
        markers: &[ColumnSpec],
        write: impl FnOnce(&RowSerializationContext, &mut RowWriter) -> T,
    ) -> (Self, T) {
        thread_local!(static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        // `try_fire` may be called as a thread's locals are dropped.
        let mut scratch = SCRATCH.try_with(Cell::take).unwrap_or_default();
        scratch.clear();
        let result = write(
            &RowSerializationContext::from_specs(markers),
            &mut RowWriter::new(&mut scratch),
        );
        let values = Self(SmallVec::from_slice(&scratch));
        if scratch.capacity() <= SCRATCH_BYTES {
            let _ = SCRATCH.try_with(|kept| kept.set(scratch));
        }
        (values, result)
    }

    pub(super) fn of(
        markers: &[ColumnSpec],
        values: &impl SerializeRow,
    ) -> Result<Self, SerializationError> {
        let (bound, result) =
            Self::written(markers, |context, writer| values.serialize(context, writer));
        result.map(|()| bound)
    }

    /// As [`Self::of`], for a caller who will not hear the server's refusal of too few or too many.
    pub(super) fn exactly(
        markers: &[ColumnSpec],
        values: &impl SerializeRow,
    ) -> Result<Self, SerializationError> {
        let (bound, count) = Self::written(markers, |context, writer| {
            values
                .serialize(context, writer)
                .map(|()| writer.value_count())
        });
        match (markers.len(), count?) {
            (markers, values) if markers == values => Ok(bound),
            (markers, values) => Err(SerializationError::new(WrongCount { markers, values })),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the statement has {markers} bind markers, but {values} values were given")]
struct WrongCount {
    markers: usize,
    values: usize,
}

impl SerializeRow for BoundValues {
    fn serialize(
        &self,
        _: &RowSerializationContext<'_>,
        writer: &mut RowWriter,
    ) -> Result<(), SerializationError> {
        for cell in cells::split(&self.0) {
            let writer = writer.make_cell_writer();
            match cells::content(cell) {
                Some(content) => writer.set_value(content).map_err(SerializationError::new)?,
                None if cell == cells::UNSET => writer.set_unset(),
                None => writer.set_null(),
            };
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Debug for BoundValues {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoundValues")
            .field("count", &cells::split(&self.0).count())
            .finish_non_exhaustive()
    }
}

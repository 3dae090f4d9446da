//! One reply of the server, with its rows laid open.

use bytes::Bytes;
use scylla::deserialize::row::ColumnIterator;
use scylla::errors::IntoRowsResultError;
use scylla::frame::response::result::ColumnSpec;
use scylla::response::PagingStateResponse;
use scylla::response::query_result::{QueryResult, QueryRowsResult};
use uuid::Uuid;

use crate::Error;
use crate::cql::cells;

pub(crate) struct Page {
    /// A write's result is not rows.
    result: Result<QueryRowsResult, QueryResult>,
    rows: Bytes,
    added_columns: usize,
    pub(super) next: PagingStateResponse,
}

impl Page {
    pub(super) fn new(
        result: QueryResult,
        next: PagingStateResponse,
        added_columns: usize,
    ) -> Result<Self, Error> {
        let (rows, result) = match result.into_rows_result() {
            Ok(result) => (row_bytes(&result)?, Ok(result)),
            Err(IntoRowsResultError::ResultNotRows(result)) => (Bytes::new(), Err(result)),
            Err(error) => return Err(error.into()),
        };
        Ok(Self {
            result,
            rows,
            added_columns,
            next,
        })
    }

    /// The cells of every row, one after another.
    pub(crate) fn rows(&self) -> &Bytes {
        &self.rows
    }

    pub(super) fn rows_num(&self) -> usize {
        self.result.as_ref().map_or(0, QueryRowsResult::rows_num)
    }

    pub(crate) fn all_columns(&self) -> &[ColumnSpec<'_>] {
        self.result
            .as_ref()
            .map_or(&[], |result| result.column_specs().as_slice())
    }

    /// The columns that callers selected.
    pub(super) fn columns(&self) -> &[ColumnSpec<'_>] {
        let all = self.all_columns();
        &all[..all.len().saturating_sub(self.added_columns)]
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = &str> {
        let of_rows = self.result.iter().flat_map(QueryRowsResult::warnings);
        of_rows.chain(
            self.result
                .as_ref()
                .err()
                .into_iter()
                .flat_map(QueryResult::warnings),
        )
    }

    pub(super) fn tracing_id(&self) -> Option<Uuid> {
        self.result
            .as_ref()
            .map_or_else(QueryResult::tracing_id, QueryRowsResult::tracing_id)
    }
}

/// The driver shows its frame only through cells, so the rows are found by counting back from the
/// first that is not null.
fn row_bytes(result: &QueryRowsResult) -> Result<Bytes, Error> {
    let mut nulls = 0;
    for row in result.rows::<ColumnIterator>()? {
        for column in row? {
            let Some(cell) = column?.slice else {
                nulls += 1;
                continue;
            };
            let frame = cell.as_original_frame_bytes();
            let offset = cell.as_slice().as_ptr().addr() - frame.as_ptr().addr();
            return Ok(frame.slice(offset - cells::NULL.len() * (nulls + 1)..));
        }
    }
    Ok(cells::NULL.repeat(nulls).into())
}

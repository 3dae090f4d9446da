//! A caller's rows, read in place from replies that other callers may share.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use scylla::deserialize::FrameSlice;
use scylla::deserialize::row::{ColumnIterator, DeserializeRow};
use scylla::errors::{
    DeserializationError, FirstRowError, MaybeFirstRowError, RowsError, SingleRowError,
    TypeCheckError,
};
use scylla::frame::response::result::ColumnSpec;
use scylla::response::PagingStateResponse;
use scylla::response::query_result::{ColumnSpecs, QueryResult};
use uuid::Uuid;

use super::page::Page;
use crate::Error;
use crate::cql::cells;

/// The answer to a query, with the methods of the driver's `QueryRowsResult`.
///
/// A plain write answers with no rows and no columns. Rows are not copied out of their reply, so
/// keeping them keeps all of a fused reply in memory.
#[derive(Clone)]
pub struct Rows {
    first: Run,
    rest: Vec<Run>,
}

/// Rows that lie together in one page.
#[derive(Clone)]
struct Run {
    page: Arc<Page>,
    /// Counted from the page's first row.
    bytes: Range<usize>,
    rows: usize,
}

impl Rows {
    /// Each row as an `R`: a tuple, a type that derives `DeserializeRow`, or any other.
    pub fn rows<'a, R: DeserializeRow<'a, 'a>>(&'a self) -> Result<RowIter<'a, R>, RowsError> {
        self.iter().map_err(RowsError::TypeCheckFailed)
    }

    /// The first row, if there is one.
    pub fn maybe_first_row<'a, R: DeserializeRow<'a, 'a>>(
        &'a self,
    ) -> Result<Option<R>, MaybeFirstRowError> {
        Ok(self.iter()?.next().transpose()?)
    }

    /// The first row. It is an error if there is none.
    pub fn first_row<'a, R: DeserializeRow<'a, 'a>>(&'a self) -> Result<R, FirstRowError> {
        Ok(self.iter()?.next().ok_or(FirstRowError::RowsEmpty)??)
    }

    /// The only row. It is an error if there is none, or more than one.
    pub fn single_row<'a, R: DeserializeRow<'a, 'a>>(&'a self) -> Result<R, SingleRowError> {
        let mut rows = self.iter()?;
        let count = rows.len();
        Ok(rows
            .next()
            .filter(|_| count == 1)
            .ok_or(SingleRowError::UnexpectedRowCount(count))??)
    }

    /// How many rows there are.
    pub fn rows_num(&self) -> usize {
        self.runs().map(|run| run.rows).sum()
    }

    /// The names and types of the columns that the statement selects.
    pub fn column_specs(&self) -> ColumnSpecs<'_, '_> {
        ColumnSpecs::new(self.first.page.columns())
    }

    /// The server's warnings. Those of a shared request go to each of its callers.
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.pages().flat_map(Page::warnings)
    }

    /// The id of the server's trace of the first page, if the statement asked for one.
    pub fn tracing_id(&self) -> Option<Uuid> {
        self.first.page.tracing_id()
    }

    fn runs(&self) -> impl Iterator<Item = &Run> {
        std::iter::once(&self.first).chain(&self.rest)
    }

    fn pages(&self) -> impl Iterator<Item = &Page> {
        let later = self
            .rest
            .iter()
            .filter(|run| !Arc::ptr_eq(&run.page, &self.first.page));
        std::iter::once(&self.first)
            .chain(later)
            .map(|run| &*run.page)
    }

    fn iter<'a, R: DeserializeRow<'a, 'a>>(&'a self) -> Result<RowIter<'a, R>, TypeCheckError> {
        // A table can be altered between two pages.
        let mut columns = self
            .pages()
            .map(Page::columns)
            .filter(|columns| !columns.is_empty());
        columns.try_for_each(R::type_check)?;
        Ok(RowIter {
            run: Cursor::of(&self.first),
            later: self.rest.iter(),
            remaining: self.rows_num(),
            row: PhantomData,
        })
    }

    /// All the rows of a reply, without its last `added_columns`.
    pub(crate) fn of_page(
        result: QueryResult,
        next: PagingStateResponse,
        added_columns: usize,
    ) -> Result<Self, Error> {
        let page = Page::new(result, next, added_columns)?;
        let first = Run {
            bytes: 0..page.rows().len(),
            rows: page.rows_num(),
            page: Arc::new(page),
        };
        Ok(Self {
            first,
            rest: Vec::new(),
        })
    }

    pub(crate) fn followed_by(mut self, page: Self) -> Self {
        self.rest.push(page.first);
        self
    }

    pub(crate) fn first_page(&self) -> &Page {
        &self.first.page
    }

    /// No rows of the same page, for [`Self::push_row`] to add to.
    pub(crate) fn none_of_them(&self) -> Self {
        Self {
            first: Run {
                page: Arc::clone(&self.first.page),
                bytes: 0..0,
                rows: 0,
            },
            rest: Vec::new(),
        }
    }

    pub(crate) fn push_row(&mut self, bytes: Range<usize>) {
        let last = self.rest.last_mut().unwrap_or(&mut self.first);
        if last.rows == 0 {
            last.bytes = bytes;
        } else if last.bytes.end == bytes.start {
            last.bytes.end = bytes.end;
        } else {
            let page = Arc::clone(&last.page);
            return self.rest.push(Run {
                page,
                bytes,
                rows: 1,
            });
        }
        last.rows += 1;
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<_> = self
            .first
            .page
            .columns()
            .iter()
            .map(ColumnSpec::name)
            .collect();
        f.debug_struct("Rows")
            .field("columns", &columns)
            .field("rows_num", &self.rows_num())
            .finish_non_exhaustive()
    }
}

/// The rows of [`Rows::rows`], each decoded as it is reached.
pub struct RowIter<'a, R> {
    run: Cursor<'a>,
    later: std::slice::Iter<'a, Run>,
    remaining: usize,
    row: PhantomData<fn() -> R>,
}

struct Cursor<'a> {
    frame: &'a Bytes,
    bytes: &'a [u8],
    columns: &'a [ColumnSpec<'a>],
    /// Cells in a row, with those added for fusing.
    width: usize,
    rows: usize,
}

impl<'a> Cursor<'a> {
    fn of(Run { page, bytes, rows }: &'a Run) -> Self {
        let frame = page.rows();
        Self {
            frame,
            bytes: &frame[bytes.clone()],
            columns: page.columns(),
            width: page.all_columns().len(),
            rows: *rows,
        }
    }
}

impl<R> RowIter<'_, R> {
    /// How many rows are left.
    pub fn rows_remaining(&self) -> usize {
        self.remaining
    }
}

impl<'a, R: DeserializeRow<'a, 'a>> Iterator for RowIter<'a, R> {
    type Item = Result<R, DeserializationError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        while self.run.rows == 0 {
            self.run = Cursor::of(self.later.next()?);
        }
        let run = &mut self.run;
        let mut row = FrameSlice::new(run.frame);
        *row.as_slice_mut() = run.bytes;
        run.rows -= 1;
        self.remaining -= 1;
        if run.rows > 0 {
            run.bytes = &run.bytes[cells::split(run.bytes)
                .take(run.width)
                .map(<[u8]>::len)
                .sum()..];
        }
        Some(R::deserialize(ColumnIterator::new(run.columns, row)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl<'a, R: DeserializeRow<'a, 'a>> ExactSizeIterator for RowIter<'a, R> {}

impl<R> fmt::Debug for RowIter<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RowIter")
            .field("remaining", &self.remaining)
            .finish_non_exhaustive()
    }
}

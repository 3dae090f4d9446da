//! One page of a scan, indexed by partition key. Rows stay raw until they are paired.

use std::ops::Range;

use bytes::Bytes;
use scylla::deserialize::FrameSlice;
use scylla::deserialize::row::ColumnIterator;
use scylla::errors::DeserializationError;
use scylla::frame::response::result::ColumnSpec;
use scylla::response::PagingState;
use scylla::routing::partitioner::{Murmur3Partitioner, Partitioner};

use crate::Segment;

/// Which of a scan's columns are which.
#[derive(Debug)]
pub(crate) struct Layout {
    /// This many columns, from the first, are the user's.
    pub(crate) wanted: usize,
    /// The columns of the partition key, in its order.
    pub(crate) key: Vec<usize>,
    /// A clustering column, if static-only partitions are to be left out: it is null in those alone.
    pub(crate) row_marker: Option<usize>,
}

/// A partition's place in a table. Tokens can collide; the server then orders by the key's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key<'a> {
    pub(crate) token: i64,
    pub(crate) bytes: &'a [u8],
}

/// The rows of one partition that lie in one page.
#[derive(Debug)]
struct Run {
    token: i64,
    key: Range<usize>,
    rows: Range<usize>,
}

/// Where a page starts, and how many rows to ask for.
#[derive(Clone, Debug)]
pub(crate) struct Position {
    pub(crate) state: PagingState,
    pub(crate) page_size: i32,
}

#[derive(Debug)]
pub(crate) enum BadPage {
    Malformed(DeserializationError),
    KeyOrder,
}

#[derive(Debug, Default)]
pub(crate) struct Page {
    frame: Bytes,
    /// Where each row starts in `frame`.
    row_starts: Vec<usize>,
    keys: Vec<u8>,
    runs: Vec<Run>,
    /// Where the scan continues. Only its absence ends a scan: a page may be empty.
    pub(crate) next: Option<Position>,
}

impl Page {
    /// Tokens are computed here, once for each partition, which spares the server a function call
    /// for each row. The result is checked against the order in which the rows came.
    pub(crate) fn index<'a>(
        rows: impl Iterator<Item = Result<ColumnIterator<'a, 'a>, DeserializationError>>,
        layout: &Layout,
        segment: Segment,
        next: Option<Position>,
    ) -> Result<Self, BadPage> {
        let mut page = Self {
            row_starts: Vec::with_capacity(rows.size_hint().0),
            next,
            ..Self::default()
        };
        let (mut cells, mut composite) = (Vec::new(), Vec::new());
        for row in rows {
            cells.clear();
            for column in row.map_err(BadPage::Malformed)? {
                cells.push(column.map_err(BadPage::Malformed)?.slice);
            }
            if layout
                .row_marker
                .is_some_and(|marker| cells[marker].is_none())
            {
                continue;
            }
            let key = stored_key(&cells, &layout.key, &mut composite).ok_or(BadPage::KeyOrder)?;
            let (frame, start) = locate(&cells).ok_or(BadPage::KeyOrder)?;
            if page.row_starts.is_empty() {
                page.frame = frame.clone();
            }
            page.push(key, start, segment)?;
        }
        Ok(page)
    }

    fn push(&mut self, bytes: &[u8], start: usize, segment: Segment) -> Result<(), BadPage> {
        let row = self.row_starts.len();
        self.row_starts.push(start);
        if let Some(run) = self
            .runs
            .last_mut()
            .filter(|run| self.keys[run.key.clone()] == *bytes)
        {
            run.rows.end += 1;
            return Ok(());
        }
        let token = Murmur3Partitioner.hash_one(bytes).value();
        let previous = self.runs.len().checked_sub(1).and_then(|run| self.key(run));
        if !segment.contains(token) || previous > Some(Key { token, bytes }) {
            return Err(BadPage::KeyOrder);
        }
        let key = self.keys.len()..self.keys.len() + bytes.len();
        self.keys.extend_from_slice(bytes);
        self.runs.push(Run {
            token,
            key,
            rows: row..row + 1,
        });
        Ok(())
    }

    /// The key of a run, or `None` past the last one.
    #[inline]
    pub(crate) fn key(&self, run: usize) -> Option<Key<'_>> {
        let run = self.runs.get(run)?;
        Some(Key {
            token: run.token,
            bytes: &self.keys[run.key.clone()],
        })
    }

    /// The rows of a run, cut down to the columns of `specs`.
    #[inline]
    pub(crate) fn rows<'a>(
        &'a self,
        run: usize,
        specs: &'a [ColumnSpec<'a>],
    ) -> impl Iterator<Item = ColumnIterator<'a, 'a>> {
        self.row_starts[self.runs[run].rows.clone()]
            .iter()
            .map(move |&start| {
                let mut cells = FrameSlice::new(&self.frame);
                *cells.as_slice_mut() = &self.frame[start..];
                ColumnIterator::new(specs, cells)
            })
    }
}

/// The bytes that the server hashes and sorts by. Each part of a composite key is its length, its bytes and a zero.
fn stored_key<'a>(
    cells: &[Option<FrameSlice<'a>>],
    columns: &[usize],
    composite: &'a mut Vec<u8>,
) -> Option<&'a [u8]> {
    if let &[only] = columns {
        return Some(cells[only]?.as_slice());
    }
    composite.clear();
    for &column in columns {
        let part = cells[column]?.as_slice();
        composite.extend(u16::try_from(part.len()).ok()?.to_be_bytes());
        composite.extend(part);
        composite.push(0);
    }
    Some(composite)
}

/// The frame that holds a row, and the row's offset in it. The driver gives only the places of
/// values; up to the first of them, a row is a four-byte length for each cell.
fn locate<'a>(cells: &[Option<FrameSlice<'a>>]) -> Option<(&'a Bytes, usize)> {
    let (nulls, value) = cells
        .iter()
        .enumerate()
        .find_map(|(at, cell)| Some((at, (*cell)?)))?;
    let frame = value.as_original_frame_bytes();
    let offset = value.as_slice().as_ptr().addr() - frame.as_ptr().addr();
    Some((frame, offset - 4 * (nulls + 1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_outside_the_segment_or_out_of_order_are_refused() {
        let token = |key: &[u8]| Murmur3Partitioner.hash_one(key).value();
        let mut keys = [b"a", b"b", b"c"];
        keys.sort_by_key(|key| token(*key));
        let [before, first, second] = keys;
        let segment = Segment::new(token(before), token(second)).unwrap();
        let accepts = |keys: &[&[u8; 1]]| {
            let mut page = Page::default();
            keys.iter().all(|key| page.push(*key, 0, segment).is_ok())
        };
        assert!(accepts(&[first, first, second]));
        assert!(!accepts(&[before]));
        assert!(!accepts(&[second, first]));
    }
}

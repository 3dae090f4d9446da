//! The keys of one fused read: how they are bound, and whose each returned row is.

use super::call::Call;
use crate::cql::{Bind, Form, ReadShape, cells};
use crate::plan::Numbering;
use crate::{BoundValues, Rows};

/// The values asked for on one axis.
struct Side<'a> {
    numbers: Numbering<'a>,
    length: usize,
    /// What a step along it adds to the number of a key.
    stride: usize,
    /// The elements of its `IN` list.
    elements: Vec<u8>,
}

pub(super) struct Keys<'a> {
    form: &'a Form,
    sides: Vec<Side<'a>>,
    /// The number of each call's key.
    pub(super) of_calls: Vec<usize>,
    pub(super) count: usize,
    pub(super) partitions: usize,
}

/// A reply's rows, by the number of their key.
pub(super) struct Shares {
    pub(super) rows: Vec<Rows>,
    /// The key of the last row.
    pub(super) last: Option<usize>,
}

impl<'a> Keys<'a> {
    pub(super) fn new(calls: &'a [Call], shape: &ReadShape, form: &'a Form) -> Self {
        let mut keys = Self {
            form,
            sides: Vec::new(),
            of_calls: vec![0; calls.len()],
            count: 1,
            partitions: 1,
        };
        for axis in form.axes.iter().map(|&axis| &shape.axes[axis]) {
            let mut side = Side {
                numbers: Numbering::new(calls.len()),
                length: 0,
                stride: keys.count,
                elements: Vec::with_capacity(calls.len() * calls[0].ask.values.as_bytes().len()),
            };
            for (call, number) in calls.iter().zip(&mut keys.of_calls) {
                let cell = |marker| cells::split(call.ask.values.as_bytes()).nth(marker);
                let key = axis.columns.iter().filter_map(|column| cell(column.marker));
                let step = side.numbers.number(key.clone());
                if step == side.length {
                    side.length += 1;
                    // Several cells in a row are a tuple already, but for its length.
                    if axis.columns.len() > 1 {
                        side.elements
                            .extend(int(key.clone().map(<[u8]>::len).sum()));
                    }
                    key.for_each(|cell| side.elements.extend_from_slice(cell));
                }
                *number += step * side.stride;
            }
            keys.count *= side.length;
            keys.partitions *= if axis.crosses_partitions {
                side.length
            } else {
                1
            };
            keys.sides.push(side);
        }
        keys
    }

    /// The form's values. `shared` are those of any of its calls.
    pub(super) fn bind(
        &self,
        shared: &BoundValues,
        rows_per_partition: usize,
        rows: usize,
    ) -> BoundValues {
        let lists: usize = self.sides.iter().map(|side| side.elements.len() + 8).sum();
        let mut bytes = Vec::with_capacity(lists + shared.as_bytes().len() + 16);
        for bind in &self.form.binds {
            match *bind {
                Bind::Shared(marker) => bytes.extend_from_slice(
                    cells::split(shared.as_bytes())
                        .nth(marker)
                        .unwrap_or_default(),
                ),
                Bind::Keys(side) => {
                    let Side {
                        length, elements, ..
                    } = &self.sides[side];
                    bytes.extend_from_slice([int(4 + elements.len()), int(*length)].as_flattened());
                    bytes.extend_from_slice(elements);
                }
                Bind::RowsPerPartition => {
                    bytes.extend_from_slice([int(4), int(rows_per_partition)].as_flattened())
                }
                Bind::Rows => bytes.extend_from_slice([int(4), int(rows)].as_flattened()),
            }
        }
        BoundValues::from_cells(bytes)
    }

    /// Whether each axis has a line of keys, differing on it alone, with more than `rows` in all.
    pub(super) fn each_axis_has_more_rows_than(&self, rows: usize, shares: &Shares) -> bool {
        self.sides.iter().all(|side| {
            let (length, stride) = (side.length, side.stride);
            let rows_from = |start: usize| -> usize {
                let line = shares.rows[start..].iter().step_by(stride).take(length);
                line.map(Rows::rows_num).sum()
            };
            let mut starts = (0..self.count).filter(|key| key / stride % length == 0);
            length == 1 || starts.any(|start| rows_from(start) > rows)
        })
    }

    /// `None` if a row has a key that nobody asked for, as a masked or re-encoded one would be.
    pub(super) fn share_out(&self, reply: &Rows) -> Option<Shares> {
        let mut shares = Shares {
            rows: vec![reply.none_of_them(); self.count],
            last: None,
        };
        let mut cells = Vec::new();
        let (mut rest, width) = (
            &reply.first_page().rows()[..],
            reply.first_page().all_columns().len(),
        );
        let mut offset = 0;
        for _ in 0..reply.rows_num() {
            cells.clear();
            cells.extend(cells::split(rest).take(width));
            if cells.len() < width {
                return None;
            }
            let mut number = 0;
            for (side, positions) in self.sides.iter().zip(&self.form.key_positions) {
                number += side
                    .numbers
                    .find(positions.iter().map(|&position| cells[position]))?
                    * side.stride;
            }
            let length = cells.iter().map(|cell| cell.len()).sum();
            shares.rows[number].push_row(offset..offset + length);
            shares.last = Some(number);
            (rest, offset) = (&rest[length..], offset + length);
        }
        Some(shares)
    }
}

fn int(number: usize) -> [u8; 4] {
    (number as i32).to_be_bytes()
}

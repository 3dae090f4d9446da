//! The keys of one fused read: how they are bound, and whose each returned row is.

use foldhash::{HashMap, HashMapExt};

use super::call::Call;
use crate::cql::{Bind, Form, ReadShape, cells};
use crate::plan::Key;
use crate::{BoundValues, Rows};

/// The values asked for on one axis.
struct Side {
    numbers: HashMap<Key, usize>,
    /// What a step along it adds to the number of a key.
    stride: usize,
    /// The elements of its `IN` list.
    elements: Vec<u8>,
}

pub(super) struct Keys<'a> {
    form: &'a Form,
    sides: Vec<Side>,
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
    pub(super) fn new(calls: &[Call], shape: &ReadShape, form: &'a Form) -> Self {
        let mut keys = Self {
            form,
            sides: Vec::new(),
            of_calls: vec![0; calls.len()],
            count: 1,
            partitions: 1,
        };
        for axis in form.axes.iter().map(|&axis| &shape.axes[axis]) {
            let mut side = Side {
                numbers: HashMap::with_capacity(calls.len()),
                stride: keys.count,
                elements: Vec::new(),
            };
            for (call, number) in calls.iter().zip(&mut keys.of_calls) {
                let mut key = Key::new();
                for column in &axis.columns {
                    key.extend_from_slice(
                        cells::split(call.ask.values.as_bytes())
                            .nth(column.marker)
                            .unwrap_or_default(),
                    );
                }
                let next = side.numbers.len();
                let step = side.numbers.entry(key).or_insert_with_key(|key| {
                    // Several cells in a row are a tuple already, but for its length.
                    if axis.columns.len() > 1 {
                        side.elements.extend_from_slice(&int(key.len()));
                    }
                    side.elements.extend_from_slice(key);
                    next
                });
                *number += *step * side.stride;
            }
            keys.count *= side.numbers.len();
            keys.partitions *= if axis.crosses_partitions {
                side.numbers.len()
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
        let mut bytes = Vec::new();
        for bind in &self.form.binds {
            match *bind {
                Bind::Shared(marker) => bytes.extend_from_slice(
                    cells::split(shared.as_bytes())
                        .nth(marker)
                        .unwrap_or_default(),
                ),
                Bind::Keys(side) => {
                    let Side {
                        numbers, elements, ..
                    } = &self.sides[side];
                    bytes.extend_from_slice(
                        [int(4 + elements.len()), int(numbers.len())].as_flattened(),
                    );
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

    /// `None` if a row has a key that nobody asked for, as a masked or re-encoded one would be.
    pub(super) fn share_out(&self, reply: &Rows) -> Option<Shares> {
        let mut shares = Shares {
            rows: vec![reply.none_of_them(); self.count],
            last: None,
        };
        let (mut cells, mut key) = (Vec::new(), Key::new());
        let (mut rest, width) = (
            &reply.first_page().rows()[..],
            reply.first_page().all_columns().len(),
        );
        let mut offset = 0;
        for _ in 0..reply.rows_num() {
            cells.clear();
            cells.extend(cells::split(rest).take(width));
            let mut number = 0;
            for (side, positions) in self.sides.iter().zip(&self.form.key_positions) {
                key.clear();
                for &position in positions {
                    key.extend_from_slice(cells.get(position)?);
                }
                number += side.numbers.get(&key)? * side.stride;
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

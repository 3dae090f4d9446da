//! Adds up increments of one counter, which spares the server a statement for each.

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::cql::cells;

/// A write of a counter batch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Increment<'a> {
    /// Equal for calls of one statement.
    pub(crate) statement: usize,
    /// The markers of its amounts. Empty if one of them is not a plain marker.
    pub(crate) amounts: &'a [usize],
    pub(crate) values: &'a [u8],
}

/// The statements to send, each as the index of one of its writes, with the values for all of them.
pub(crate) fn sum_increments<'a>(
    writes: impl Iterator<Item = Increment<'a>>,
) -> Vec<(usize, Vec<u8>)> {
    let mut sums: Vec<(usize, Vec<u8>)> = Vec::new();
    let mut by_counter = HashMap::<(usize, Key), usize>::default();
    for (index, write) in writes.enumerate() {
        let sum = write.take_apart().and_then(|(counter, amounts)| {
            let sum = *by_counter
                .entry((write.statement, counter))
                .or_insert(sums.len());
            Some((sums.get_mut(sum)?, amounts))
        });
        let Some(((_, values), amounts)) = sum else {
            sums.push((index, write.values.to_vec()));
            continue;
        };
        for (offset, amount) in amounts {
            let total = values[offset..]
                .first_chunk_mut()
                .expect("they are laid out alike");
            *total = (i64::from_be_bytes(*total) + i64::from(amount)).to_be_bytes();
        }
    }
    sums
}

/// The cells of a write but for its amounts.
type Key = SmallVec<[u8; 24]>;
type Amounts = SmallVec<[(usize, i32); 2]>;

impl Increment<'_> {
    /// Its other cells, and each amount with its offset. `None` unless every amount is small
    /// enough that no batch of them can overflow.
    fn take_apart(&self) -> Option<(Key, Amounts)> {
        let (mut counter, mut amounts, mut offset) = (Key::new(), Amounts::new(), 0);
        for (marker, cell) in cells::split(self.values).enumerate() {
            if self.amounts.contains(&marker) {
                let amount = i64::from_be_bytes(cells::content(cell)?.try_into().ok()?);
                amounts.push((offset + 4, amount.try_into().ok()?));
            } else {
                counter.extend_from_slice(cell);
            }
            offset += cell.len();
        }
        (!amounts.is_empty() && amounts.len() == self.amounts.len()).then_some((counter, amounts))
    }
}

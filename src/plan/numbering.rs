//! Numbers keys of several cells without copying them.

use foldhash::{HashMap, HashMapExt};
use smallvec::SmallVec;

/// Gives the distinct keys that it sees the numbers 0, 1, 2 and so on. All have equally many cells.
#[derive(Debug)]
pub(crate) struct Numbering<'a> {
    levels: SmallVec<[Level<'a>; 1]>,
    expected: usize,
}

/// A prefix of a key: the number of the prefix before its last cell, and that cell.
type Prefix<'a> = (usize, &'a [u8]);

#[derive(Debug)]
struct Level<'a> {
    numbers: HashMap<Prefix<'a>, usize>,
    /// Most cells are the same in key after key, and comparing is cheaper than hashing.
    last: Option<(Prefix<'a>, usize)>,
}

impl<'a> Numbering<'a> {
    /// `expected` is about how many distinct keys there will be.
    pub(crate) fn new(expected: usize) -> Self {
        Self {
            levels: SmallVec::new(),
            expected,
        }
    }

    pub(crate) fn number(&mut self, cells: impl Iterator<Item = &'a [u8]>) -> usize {
        cells.enumerate().fold(0, |before, (depth, cell)| {
            if depth == self.levels.len() {
                self.levels.push(Level {
                    numbers: HashMap::new(),
                    last: None,
                });
            }
            let Level { numbers, last } = &mut self.levels[depth];
            match *last {
                Some((prefix, number)) if prefix == (before, cell) => return number,
                // Only a cell that varies needs the room.
                Some(_) if numbers.len() == 1 => numbers.reserve(self.expected),
                _ => {}
            }
            let next = numbers.len();
            let number = *numbers.entry((before, cell)).or_insert(next);
            *last = Some(((before, cell), number));
            number
        })
    }

    /// The number of a key that has been seen.
    pub(crate) fn find<'b>(&self, cells: impl Iterator<Item = &'b [u8]>) -> Option<usize> {
        let step =
            |before, (level, cell): (&Level, &[u8])| level.numbers.get(&(before, cell)).copied();
        self.levels.iter().zip(cells).try_fold(0, step)
    }
}

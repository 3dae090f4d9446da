//! Values as the protocol lays them out: each cell is a big-endian length, then that many bytes.

/// The length that stands for a null cell.
pub(crate) const NULL: [u8; 4] = (-1i32).to_be_bytes();
/// The length that stands for an unset cell.
pub(crate) const UNSET: [u8; 4] = (-2i32).to_be_bytes();

/// The cells of `bytes`, each with its length. Stops at a cell that is cut short.
pub(crate) fn split(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = i32::from_be_bytes(*bytes.first_chunk()?);
        let (cell, rest) = bytes.split_at_checked(4 + length.max(0) as usize)?;
        bytes = rest;
        Some(cell)
    })
}

/// What a cell holds, unless it is null or unset.
pub(crate) fn content(cell: &[u8]) -> Option<&[u8]> {
    let (length, content) = cell.split_first_chunk()?;
    (i32::from_be_bytes(*length) >= 0).then_some(content)
}

/// What the cell at `index` holds, unless it is null, unset or missing.
pub(crate) fn nth(bytes: &[u8], index: usize) -> Option<&[u8]> {
    split(bytes).nth(index).and_then(content)
}

/// The cells of `bytes`, if it holds exactly `count` whole ones.
pub(crate) fn exactly(bytes: &[u8], count: usize) -> Option<impl Iterator<Item = &[u8]>> {
    let (cells, length) = split(bytes).fold((0, 0), |(n, sum), cell| (n + 1, sum + cell.len()));
    (cells == count && length == bytes.len()).then(|| split(bytes))
}

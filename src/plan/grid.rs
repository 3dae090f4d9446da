//! Covers keys with few grids. A grid is every combination of some values on each axis, which is
//! what one read with an `IN` for each axis returns.

use foldhash::{HashMap, HashMapExt};
use smallvec::{SmallVec, smallvec};

use super::even_piece;
use crate::cql::MAX_AXES;

/// A key, as the number of its value on each axis.
pub(super) type Point = [u32; MAX_AXES];

/// Grids of this many keys on average leave another order of axes too little to save.
const LARGE_GRID: usize = 32;

/// Indexes of points that make up a whole grid.
pub(super) type Grid = SmallVec<[usize; 2]>;

/// The axes on which the points of `members` differ.
pub(super) fn varying<'a>(
    points: &'a [Point],
    members: &'a [usize],
) -> impl Iterator<Item = usize> + 'a {
    let first = &points[members[0]];
    (0..first.len()).filter(move |&axis| {
        members
            .iter()
            .any(|&member| points[member][axis] != first[axis])
    })
}

/// Grids that hold each of `members` once, and nothing else.
///
/// The fewest are NP-hard to find, so this joins along one axis after another, tries each axis
/// first, and keeps the best. With `lines_only`, a grid extends along one axis.
pub(super) fn cover(points: &[Point], members: Vec<usize>, lines_only: bool) -> Vec<Grid> {
    let axes: Vec<usize> = varying(points, &members).collect();
    if axes.len() < 2 {
        return vec![members.into()];
    }
    let attempt = |first: usize| {
        let singles = members
            .iter()
            .map(|&member| (points[member], smallvec![member]))
            .collect();
        let order = axes.iter().cycle().skip(first).take(axes.len());
        order.fold(singles, |grids, &axis| join_along(axis, grids, lines_only))
    };
    let mut best: Vec<_> = attempt(axes.len() - 1);
    for first in 0..axes.len() - 1 {
        if best.len() > 1 && best.len() * LARGE_GRID > members.len() {
            best = std::cmp::min_by_key(best, attempt(first), Vec::len);
        }
    }
    best.into_iter().map(|(_, grid)| grid).collect()
}

/// Joins the grids that differ only on `axis`. Each comes with a number for its side on each axis.
fn join_along(axis: usize, grids: Vec<(Point, Grid)>, lines_only: bool) -> Vec<(Point, Grid)> {
    let mut joined: Vec<(Point, Grid)> = Vec::new();
    let mut new_sides: Vec<SmallVec<[u32; 4]>> = Vec::new();
    let mut by_other_sides = HashMap::with_capacity(grids.len());
    for (mut sides, grid) in grids {
        let side = std::mem::take(&mut sides[axis]);
        let index = match lines_only && grid.len() > 1 {
            true => joined.len(),
            false => *by_other_sides.entry(sides).or_insert(joined.len()),
        };
        if index == joined.len() {
            joined.push((sides, Grid::new()));
            new_sides.push(SmallVec::new());
        }
        joined[index].1.extend(grid);
        new_sides[index].push(side);
    }
    let mut numbers = HashMap::with_capacity(joined.len());
    for ((sides, _), mut side) in joined.iter_mut().zip(new_sides) {
        side.sort_unstable();
        let next = numbers.len() as u32;
        sides[axis] = *numbers.entry(side).or_insert(next);
    }
    joined
}

/// Cuts a grid into even ones of at most `cap` values on `axis`, and gives the most that one has.
pub(super) fn cut(
    points: &[Point],
    grid: &mut [usize],
    axis: usize,
    cap: usize,
) -> (Vec<Grid>, usize) {
    grid.sort_by_key(|&member| points[member][axis]);
    let values = grid
        .chunk_by(|&a, &b| points[a][axis] == points[b][axis])
        .count();
    let side = even_piece(values, cap);
    (
        grid.chunks(side * (grid.len() / values))
            .map(Grid::from_slice)
            .collect(),
        side,
    )
}

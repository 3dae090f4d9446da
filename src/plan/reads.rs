//! Merges the identical reads of one statement, and fuses the rest.

use smallvec::SmallVec;

use super::grid::{self, Grid, Point};
use super::{Limits, Numbering, Plan, Reach};
use crate::cql::{ReadShape, cells};

/// Rows in one fused reply: the driver's default page.
const MAX_ROWS: usize = 5_000;
/// Keys in one fused read, however many axes it has.
const MAX_KEYS: usize = 256;
/// A `LIMIT` up to this is taken to be reached, and its rows are set aside for each key.
const LIKELY_LIMIT: usize = 256;
/// The rows set aside for a key otherwise. A key with more than its share is read again alone.
const ROWS_PER_OPEN_KEY: usize = 50;
/// Cassandra reads the partitions of a request in turn, so an idle one is faster with a few requests.
const IDLE_REQUESTS: usize = 4;
/// A request of fewer partitions costs more than another thread gains.
const IDLE_PARTITIONS: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Read<'a> {
    pub(crate) values: &'a [u8],
    /// False once a fused read has failed it.
    pub(crate) may_fuse: bool,
}

/// How reads of one statement, with equal settings and placement, may fuse.
#[derive(Debug)]
pub(crate) struct Fusing<'a> {
    pub(crate) shape: &'a ReadShape,
    /// For each form, whether it is prepared.
    pub(crate) prepared: &'a [bool],
    pub(crate) reach: Reach,
    pub(crate) limits: Limits,
    pub(crate) page_size: usize,
    /// Whether nothing else is in flight.
    pub(crate) is_idle: bool,
}

/// The most rows that a fused read asks for.
pub(crate) fn row_budget(page_size: usize) -> usize {
    page_size.min(MAX_ROWS)
}

/// Each request is the index of a fused form, or `None` for the statement as written.
pub(crate) fn plan_reads<'a>(reads: &[Read<'a>], fusing: Option<&Fusing>) -> Plan<Option<usize>> {
    let mut distinct: Vec<Read> = Vec::with_capacity(reads.len());
    let mut by_values = Numbering::new(reads.len());
    let merge = |read: &Read<'a>| {
        let index = by_values.number(std::iter::once(read.values));
        match distinct.get_mut(index) {
            Some(first) => first.may_fuse &= read.may_fuse,
            None => distinct.push(*read),
        }
        index
    };
    let merged: Vec<usize> = reads.iter().map(merge).collect();

    let mut plan = Plan::for_queries(distinct.len());
    match fusing.filter(|_| distinct.len() > 1) {
        Some(fusing) => fusing.plan(&distinct, &mut plan),
        None => (0..distinct.len()).for_each(|read| plan.add(None, [read])),
    }
    plan.request_of = merged
        .into_iter()
        .map(|read| plan.request_of[read])
        .collect();
    plan
}

impl Fusing<'_> {
    fn plan(&self, reads: &[Read], plan: &mut Plan<Option<usize>>) {
        let in_reach = |axis: usize| match self.reach {
            Reach::Key => false,
            Reach::Partition => !self.shape.axes[axis].crosses_partitions,
            Reach::Replicas => true,
        };
        let axes: SmallVec<[usize; 4]> = (0..self.shape.axes.len())
            .filter(|&axis| self.prepared[axis] && in_reach(axis))
            .collect();
        let grid_form =
            Some(self.shape.axes.len()).filter(|&form| self.prepared.get(form) == Some(&true));

        let (points, families) = self.locate(reads, &axes, plan);
        for family in families {
            let values = reads[family[0]].values;
            for grid in grid::cover(&points, family, grid_form.is_none()) {
                for piece in self.cut(&points, grid, &axes, values) {
                    let mut varying = grid::varying(&points, &piece);
                    let form = match (varying.next(), varying.next()) {
                        (Some(axis), None) => Some(axes[axis]),
                        (Some(_), Some(_)) => grid_form,
                        (None, _) => None,
                    };
                    plan.add(form, piece.iter().copied());
                }
            }
        }
    }

    /// Each read's point on `axes`, and the families of reads that are equal in every other value.
    /// Reads that cannot fuse go into `plan`.
    fn locate(
        &self,
        reads: &[Read],
        axes: &[usize],
        plan: &mut Plan<Option<usize>>,
    ) -> (Vec<Point>, Vec<Vec<usize>>) {
        let mut points = vec![Point::default(); reads.len()];
        let mut families: Vec<Vec<usize>> = Vec::new();
        let mut by_rest = Numbering::new(0);
        let mut numberings: SmallVec<[_; 2]> =
            axes.iter().map(|_| Numbering::new(reads.len())).collect();
        let mut cells = Vec::new();
        for (index, read) in reads.iter().enumerate() {
            cells.clear();
            cells.extend(cells::split(read.values));
            if axes.is_empty() || !read.may_fuse || !self.shape.accepts(&cells) {
                plan.add(None, [index]);
                continue;
            }
            for ((&axis, numbering), number) in
                axes.iter().zip(&mut numberings).zip(&mut points[index])
            {
                let key = self.shape.axes[axis]
                    .columns
                    .iter()
                    .map(|column| std::mem::take(&mut cells[column.marker]));
                *number = numbering.number(key) as u32;
            }
            let family = by_rest.number(cells.iter().copied().filter(|cell| !cell.is_empty()));
            if family == families.len() {
                families.push(Vec::with_capacity(if family == 0 {
                    reads.len()
                } else {
                    1
                }));
            }
            families[family].push(index);
        }
        (points, families)
    }

    /// Cuts a grid down to the limits on keys and rows.
    fn cut(&self, points: &[Point], grid: Grid, axes: &[usize], values: &[u8]) -> Vec<Grid> {
        if grid.len() == 1 {
            return vec![grid];
        }
        let limit = self
            .shape
            .row_limit(values)
            .filter(|&limit| limit <= LIKELY_LIMIT);
        let mut keys =
            (row_budget(self.page_size) / limit.unwrap_or(ROWS_PER_OPEN_KEY)).min(MAX_KEYS);
        let mut partitions = self.limits.read_partitions;
        if self.is_idle {
            partitions = partitions.min(points.len().div_ceil(IDLE_REQUESTS).max(IDLE_PARTITIONS));
        }
        let mut pieces = vec![grid];
        // The clustering axis is last, and cheapest for the server to extend.
        for (position, &axis) in axes.iter().enumerate().rev() {
            let crosses = self.shape.axes[axis].crosses_partitions;
            let cap = keys.min(if crosses {
                partitions
            } else {
                self.limits.read_clusterings
            });
            let mut side = 1;
            for mut piece in std::mem::take(&mut pieces) {
                let parts;
                (parts, side) = grid::cut(points, &mut piece, position, cap);
                pieces.extend(parts);
            }
            keys /= side;
            partitions /= if crosses { side } else { 1 };
        }
        pieces
    }
}

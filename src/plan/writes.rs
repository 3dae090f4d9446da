//! Packs writes into batches.
//!
//! A batch has one timestamp and ignores order, so its writes must touch different cells.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::HashMap;
use foldhash::quality::FixedState;
use smallvec::SmallVec;

use super::limits::BatchSize;
use super::{Limits, Plan, Reach, Role, TableId, even_piece};
use crate::cql::{Partition, Shape, Sharing, WrittenRows};

/// The server refuses a longer key, and with it the whole batch.
const MAX_KEY_BYTES: usize = 65_000;

#[derive(Clone, Copy, Debug)]
enum Rows {
    /// A hash of the table and the clustering key. A collision only keeps two writes apart.
    One(u64),
    Unshared,
    Any,
}

/// What the planner needs of a write that may share a batch with others of its `class`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Write<C> {
    class: C,
    is_counter: bool,
    /// The token, and a hash of the key for keys whose tokens collide.
    partition: (i64, u64),
    table: TableId,
    rows: Rows,
    touches_statics: bool,
    is_repeatable: bool,
    weight: usize,
}

impl<C> Write<C> {
    /// `None` if the write must go as written.
    pub(crate) fn of(
        class: C,
        table: TableId,
        token: i64,
        shape: &Shape,
        values: &[u8],
    ) -> Option<Self> {
        let (Sharing::Batched(write), Partition::Key(parts)) = (&shape.sharing, &shape.partition)
        else {
            return None;
        };
        let mut key = FixedState::default().build_hasher();
        let mut key_bytes = 0;
        for part in parts {
            let bytes = part.bytes(values)?;
            bytes.hash(&mut key);
            key_bytes += bytes.len();
        }
        let rows = match &write.rows {
            WrittenRows::One(parts) => {
                let mut row = FixedState::with_seed(table).build_hasher();
                let mut is_canonical = true;
                for (part, value_type) in parts {
                    let bytes = part.bytes(values)?;
                    bytes.hash(&mut row);
                    is_canonical &= value_type.is_canonical(bytes);
                }
                if is_canonical {
                    Rows::One(row.finish())
                } else {
                    Rows::Any
                }
            }
            WrittenRows::Unshared => Rows::Unshared,
            WrittenRows::Any => Rows::Any,
        };
        (1..=MAX_KEY_BYTES).contains(&key_bytes).then(|| Self {
            class,
            is_counter: write.is_counter,
            partition: (token, key.finish()),
            table,
            rows,
            touches_statics: write.touches_statics,
            is_repeatable: write.is_repeatable,
            weight: write.weight(values),
        })
    }

    fn partition_and_kind(&self) -> ((i64, u64), bool, &C) {
        (self.partition, self.is_counter, &self.class)
    }
}

/// A batch, or one write as written.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WriteRequest {
    pub(crate) size: BatchSize,
    /// Whether another request of the plan may touch the same cells. Two coordinators can give
    /// such writes one timestamp and so blend them, but one coordinator never does.
    pub(crate) is_contended: bool,
}

/// Sorts the writes of one partition into layers, such that no two in a layer share a cell.
#[derive(Default)]
struct Layers {
    next_for_row: HashMap<u64, usize>,
    tables: SmallVec<[TableLayers; 1]>,
}

#[derive(Default)]
struct TableLayers {
    table: TableId,
    /// Lower layers hold a write that may touch any row.
    floor: usize,
    used: usize,
    next_for_statics: usize,
}

impl Layers {
    fn place<C>(&mut self, write: &Write<C>) -> usize {
        let known = self
            .tables
            .iter()
            .position(|layers| layers.table == write.table);
        let index = known.unwrap_or_else(|| {
            self.tables.push(TableLayers {
                table: write.table,
                ..TableLayers::default()
            });
            self.tables.len() - 1
        });
        let table = &mut self.tables[index];
        let mut layer = table.floor.max(if write.touches_statics {
            table.next_for_statics
        } else {
            0
        });
        match write.rows {
            Rows::One(row) => {
                let next = self.next_for_row.entry(row).or_default();
                layer = layer.max(*next);
                *next = layer + 1;
            }
            Rows::Unshared => {}
            Rows::Any => {
                layer = table.used;
                table.floor = layer + 1;
            }
        }
        if write.touches_statics {
            table.next_for_statics = layer + 1;
        }
        table.used = table.used.max(layer + 1);
        layer
    }
}

impl BatchSize {
    /// Counts in one more write of the partition, unless the batch is full.
    fn grow(&mut self, weight: usize, statements: usize, limits: &Limits) -> bool {
        let fits = self.statements == 0
            || (self.statements < statements && self.bytes + weight <= limits.batch_bytes);
        if fits {
            *self = Self {
                partitions: 1,
                statements: self.statements + 1,
                bytes: self.bytes + weight,
            };
        }
        fits
    }

    /// Counts in the writes of another partition, if the server would not warn of the sum.
    fn spread(&mut self, other: Self, limits: &Limits) -> bool {
        let sum = Self {
            partitions: self.partitions + other.partitions,
            statements: self.statements + other.statements,
            bytes: self.bytes + other.bytes,
        };
        let fits = sum.partitions <= limits.spread_partitions
            && sum.bytes <= limits.spread_bytes
            && sum.statements <= limits.batch_statements;
        if fits {
            *self = sum;
        }
        fits
    }
}

/// How many unattended writes from the front of a partition's queue can go as one request. At least
/// one. They overtake only awaited writes that touch other cells.
pub(crate) fn leading_run<C: PartialEq>(
    mut queue: impl Iterator<Item = Option<(Role, Write<C>)>>,
    limits: &Limits,
) -> usize {
    let Some(Some((_, first))) = queue.next() else {
        return 1;
    };
    let mut layers = Layers::default();
    let mut size = BatchSize::default();
    let mut queue = queue.map_while(|write| write).peekable();
    if queue.peek().is_some() {
        layers.place(&first);
    }
    size.grow(first.weight, limits.batch_statements, limits);
    for (role, write) in queue {
        let is_apart = layers.place(&write) == 0;
        if role != Role::UnattendedWrite {
            continue;
        }
        let joins = is_apart
            && (write.class == first.class && write.partition == first.partition)
            && size.grow(write.weight, limits.batch_statements, limits);
        if !joins {
            break;
        }
    }
    size.statements
}

/// Plans writes that share a placement. `None` stands for one that must go as written.
pub(crate) fn plan_writes<C: Ord + Hash + Copy>(
    writes: &[Option<Write<C>>],
    reach: Reach,
    limits: &Limits,
) -> Plan<WriteRequest> {
    let mut plan = Plan::for_queries(writes.len());
    let mut shared = Vec::with_capacity(writes.len());
    for (index, write) in writes.iter().enumerate() {
        match write {
            Some(write) if reach != Reach::Key => shared.push((index, write, 0)),
            _ => plan.add(WriteRequest::default(), [index]),
        }
    }
    shared.sort_by_key(|&(_, write, _)| write.partition_and_kind());

    // The batch that more partitions may still join, for each class and layer.
    let mut open = HashMap::<(C, usize), usize>::default();
    for partition in
        shared.chunk_by_mut(|a, b| a.1.partition_and_kind() == b.1.partition_and_kind())
    {
        if partition.len() > 1 {
            let mut layers = Layers::default();
            partition
                .iter_mut()
                .for_each(|(_, write, layer)| *layer = layers.place(write));
            partition.sort_by_key(|&(_, write, layer)| (layer, write.table));
        }
        let is_contended = partition.iter().any(|&(.., layer)| layer > 0);
        let layers = partition.chunk_by(|a, b| a.2 == b.2).flat_map(|layer| {
            // Cut between tables first, so that the run of a lane stays one request.
            let fits = layer.len() <= limits.batch_statements
                && layer
                    .iter()
                    .map(|(_, write, _)| write.weight)
                    .sum::<usize>()
                    <= limits.batch_bytes;
            layer.chunk_by(move |a, b| fits || a.1.table == b.1.table)
        });
        for mut layer in layers {
            let statements = even_piece(layer.len(), limits.batch_statements);
            while let Some(&(_, first, number)) = layer.first() {
                let mut size = BatchSize::default();
                let count = layer
                    .iter()
                    .take_while(|(_, write, _)| size.grow(write.weight, statements, limits))
                    .count();
                let batch;
                (batch, layer) = layer.split_at(count);
                // The driver repeats a batch on `Unavailable`, when some partitions may be written.
                let spreads = reach == Reach::Replicas
                    && batch.iter().all(|(_, write, _)| write.is_repeatable);
                let host = open.get(&(first.class, number)).filter(|_| spreads);
                match host.filter(|&&host| plan.requests[host].size.spread(size, limits)) {
                    Some(&host) => {
                        plan.requests[host].is_contended |= is_contended;
                        batch
                            .iter()
                            .for_each(|&(index, ..)| plan.request_of[index] = host);
                    }
                    None => {
                        if spreads && size.bytes < limits.spread_bytes {
                            open.insert((first.class, number), plan.requests.len());
                        }
                        plan.add(
                            WriteRequest { size, is_contended },
                            batch.iter().map(|&(index, ..)| index),
                        );
                    }
                }
            }
        }
    }
    plan
}

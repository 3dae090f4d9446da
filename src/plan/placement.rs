//! Which keys live together closely enough to share a request.

use smallvec::SmallVec;

/// A digest of a node's host id.
pub(crate) type NodeId = u64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cluster {
    /// Whether nodes are split into shards, as ScyllaDB's are.
    pub(crate) is_sharded: bool,
    /// The user's choice, if any.
    pub(crate) across_partitions: Option<bool>,
}

/// How far apart the keys of one request may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reach {
    Key,
    Partition,
    Replicas,
}

/// Only queries with equal placements are planned together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Placement {
    pub(crate) reach: Reach,
    /// Nodes and shards, sorted. Empty where they are not known.
    pub(crate) replicas: SmallVec<[(NodeId, u32); 3]>,
}

impl Cluster {
    pub(crate) fn crosses_partitions(self) -> bool {
        // On ScyllaDB its gain has not been measured.
        self.across_partitions.unwrap_or(!self.is_sharded)
    }

    /// The placement of a key whose token is on these nodes and shards.
    pub(crate) fn place(self, replicas: impl Iterator<Item = (NodeId, u32)>) -> Placement {
        let crosses = self.crosses_partitions();
        let mut replicas: SmallVec<_> = replicas
            .map(|(node, shard)| (node, if crosses { shard } else { 0 }))
            .collect();
        replicas.sort_unstable();
        let reach = match replicas.is_empty() {
            // The driver learns where a tablet is only from a plain statement.
            true => Reach::Key,
            false if crosses => Reach::Replicas,
            false => Reach::Partition,
        };
        Placement { reach, replicas }
    }

    /// The placement of a key without a token, which the driver would send to any node.
    pub(crate) fn place_anywhere(self) -> Placement {
        let crosses = self.crosses_partitions() && !self.is_sharded;
        Placement {
            reach: if crosses {
                Reach::Replicas
            } else {
                Reach::Partition
            },
            replicas: SmallVec::new(),
        }
    }
}

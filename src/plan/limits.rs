//! How large a shared request may be, and what servers' complaints teach about that.

use super::Cluster;

/// ScyllaDB refuses a longer `IN`.
const SCYLLA_LIST: usize = 100;
/// The smallest batch threshold that Cassandra can be given.
const SMALLEST_SERVER_BYTES: usize = 1 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    /// Partitions in one fused read.
    pub(crate) read_partitions: usize,
    /// Clustering keys in one fused read.
    pub(crate) read_clusterings: usize,
    /// Statements and bytes in any batch.
    pub(crate) batch_statements: usize,
    pub(crate) batch_bytes: usize,
    /// Partitions and bytes in a batch over several partitions.
    pub(crate) spread_partitions: usize,
    pub(crate) spread_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            // The `sizes/` benchmarks show no gain from more partitions, but some from more rows.
            read_partitions: 100,
            read_clusterings: 256,
            batch_statements: 256,
            // Half of what ScyllaDB warns at.
            batch_bytes: 64 << 10,
            // Cassandra warns above either.
            spread_partitions: 10,
            spread_bytes: 5 << 10,
        }
    }
}

impl Limits {
    /// Within what the cluster's servers are known to refuse.
    pub(crate) fn on(mut self, cluster: Cluster) -> Self {
        if cluster.is_sharded {
            shrink(&mut self.read_partitions, SCYLLA_LIST);
            shrink(&mut self.read_clusterings, SCYLLA_LIST);
        }
        self
    }

    /// Shrinks fused reads if `message`, a refusal or a warning, is about the size of an `IN`.
    pub(crate) fn learn_from_read(
        &mut self,
        message: &str,
        partitions: usize,
        clusterings: usize,
    ) -> bool {
        let message = message.to_ascii_lowercase();
        let says = |words: &[&str]| words.iter().any(|words| message.contains(words));
        // A warning of tombstones quotes the query, with whatever its values say.
        if says(&[" for query "]) || !says(&["cartesian product", "partition keys in in clause"]) {
            return false;
        }
        let (limit, sent) = match says(&["clustering key", "clustering-key"]) {
            true => (&mut self.read_clusterings, clusterings),
            false => (&mut self.read_partitions, partitions),
        };

        // Servers end these messages with their threshold.
        let mut numbers = message.rsplit(|c: char| !c.is_ascii_digit());
        let threshold = numbers.find_map(|digits| digits.parse::<usize>().ok());
        shrink(
            limit,
            threshold
                .filter(|&threshold| threshold < sent)
                .unwrap_or(sent / 2),
        );
        true
    }

    /// Shrinks batches if `message`, a refusal or a warning, is about the size of one.
    pub(crate) fn learn_from_batch(&mut self, message: &str, sent: BatchSize) {
        let message = message.to_ascii_lowercase();
        let says = |words: &[&str]| words.iter().any(|words| message.contains(words));
        // Only the opening words are surely the server's: later ones may be names or values.
        let is_about_size =
            message.starts_with("batch") && says(&["too large", "too many", "exceed"]);
        if message.starts_with("unlogged batch covering") {
            shrink(&mut self.spread_partitions, sent.partitions / 2);
        } else if is_about_size && sent.partitions > 1 {
            // The refusal does not give the threshold, and should not have to be met twice.
            shrink(
                &mut self.spread_bytes,
                SMALLEST_SERVER_BYTES.min(sent.bytes / 2),
            );
        } else if is_about_size {
            shrink(&mut self.batch_statements, sent.statements / 2);
            shrink(&mut self.batch_bytes, sent.bytes / 2);
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct BatchSize {
    pub(crate) partitions: usize,
    pub(crate) statements: usize,
    pub(crate) bytes: usize,
}

fn shrink(limit: &mut usize, to: usize) {
    *limit = to.clamp(1, *limit);
}

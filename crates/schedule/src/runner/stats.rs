//! What a runner counts.

use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Debug, Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    pub(super) fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Ordering::Relaxed);
    }

    pub(super) fn decrement(&self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What a [`Runner`](crate::Runner) has done so far.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct RunnerStats {
            $($(#[$doc])* pub $name: u64,)*
        }

        #[derive(Debug, Default)]
        pub(super) struct Counters {
            $(pub(super) $name: Counter,)*
        }

        impl Counters {
            pub(super) fn snapshot(&self) -> RunnerStats {
                RunnerStats { $($name: self.$name.0.load(Ordering::Relaxed),)* }
            }
        }
    };
}

counters! {
    /// Calls of the handler.
    batches,
    /// Tasks in calls that succeeded.
    delivered,
    /// Tasks in calls that failed.
    failed,
    /// Occurrences that ran out of attempts.
    parked,
    /// Occurrences that were written back for later, so that their destination held up no other.
    postponed,
    /// Index entries passed over: of cancelled or changed tasks, or already dealt with.
    skipped,
    /// Delivered tasks removed at the end of the retention.
    removed,
    /// Shards held now.
    shards,
    /// Leases that ran out or were taken. Each can cause duplicates.
    leases_lost,
    /// Steps that were tried again because a query failed.
    errors,
}

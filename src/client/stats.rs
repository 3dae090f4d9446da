//! The client's counters.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A number that only grows.
#[derive(Debug)]
pub(crate) struct Counter {
    value: AtomicU64,
    #[cfg(feature = "metrics")]
    published: metrics::Counter,
}

impl Counter {
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    fn new(name: &'static str, description: &'static str) -> Self {
        #[cfg(feature = "metrics")]
        metrics::describe_counter!(name, description.trim());
        Self {
            value: 0.into(),
            #[cfg(feature = "metrics")]
            published: metrics::counter!(name),
        }
    }

    pub(crate) fn add(&self, count: usize) {
        if count > 0 {
            self.value.fetch_add(count as u64, Relaxed);
            #[cfg(feature = "metrics")]
            self.published.increment(count as u64);
        }
    }
}

/// A number that goes up and down.
#[derive(Debug)]
pub(crate) struct Gauge {
    value: AtomicU64,
    #[cfg(feature = "metrics")]
    published: metrics::Gauge,
}

impl Gauge {
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    fn new(name: &'static str, description: &'static str) -> Self {
        #[cfg(feature = "metrics")]
        metrics::describe_gauge!(name, description.trim());
        Self {
            value: 0.into(),
            #[cfg(feature = "metrics")]
            published: metrics::gauge!(name),
        }
    }

    pub(crate) fn get(&self) -> u64 {
        self.value.load(Relaxed)
    }

    pub(crate) fn raise(&self, count: u32) {
        self.value.fetch_add(count.into(), Relaxed);
        #[cfg(feature = "metrics")]
        self.published.increment(count);
    }

    pub(crate) fn lower(&self, count: u32) {
        self.value.fetch_sub(count.into(), Relaxed);
        #[cfg(feature = "metrics")]
        self.published.decrement(count);
    }
}

/// Declares each number once, for [`Stats`], the live counters and the published metrics.
macro_rules! stats {
    ($(#[doc = $doc:literal] $name:ident: $kind:ident,)*) => {
        /// What a [`Client`](crate::Client) has done since it was made.
        ///
        /// With the feature `metrics`, each field is also published as `query_group.FIELD`, to the
        /// recorder that was installed when the client was made.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Stats {
            $(#[doc = $doc] pub $name: u64,)*
        }

        #[derive(Debug)]
        pub(crate) struct Counters {
            $(pub(crate) $name: $kind,)*
        }

        impl Default for Counters {
            fn default() -> Self {
                Self { $($name: $kind::new(concat!("query_group.", stringify!($name)), $doc),)* }
            }
        }

        impl Counters {
            pub(crate) fn snapshot(&self) -> Stats {
                Stats { $($name: self.$name.value.load(Relaxed),)* }
            }
        }
    };
}

stats! {
    /// Awaited queries that were flushed.
    queries: Counter,
    /// Flushes. A query outside any group is a flush of its own.
    flushes: Counter,
    /// Reads, pages and writes handed to the driver. A fused read or a batch is one.
    requests: Counter,
    /// Reads that were answered by an identical one.
    reads_merged: Counter,
    /// Queries sent again alone, after a shared request failed them or cut them off.
    fallbacks: Counter,
    /// Requests in flight now.
    in_flight: Gauge,
    /// Fired writes that were accepted.
    fired_queued: Counter,
    /// Fired writes that were stored.
    fired_stored: Counter,
    /// Times that a fired write was queued again after a failed attempt.
    fired_retried: Counter,
    /// Fired writes that were given up and handed to the failure handler.
    fired_failed: Counter,
    /// Fired writes in the buffer now.
    fired_pending: Gauge,
}

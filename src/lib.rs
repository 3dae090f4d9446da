//! Sends the queries of concurrent futures together.

mod group;

pub use async_trait::async_trait;
pub use group::{
    Backend, Batcher, Call, Counts, DEFAULT_PATIENCE, Grouped, QueryGroup, Reply, Unanswered,
    counted, grouped,
};
#[cfg(feature = "tower")]
pub use group::{GroupLayer, GroupService};

//! Holds the calls of concurrent futures until none of them can run, then flushes the calls together.
//!
//! A [`Call`] joins the open `batch` of the outermost group, which it finds through `scope`. That
//! group's `driver` decides when to flush, and its `backstop` flushes if the driver cannot.

mod backend;
mod backstop;
mod batch;
mod batcher;
mod counts;
mod driver;
mod grouped;
#[cfg(feature = "tower")]
mod layer;
mod query_group;
mod rounds;
mod scope;
mod signal;

pub use backend::{Backend, Reply, Unanswered};
pub use batcher::{Batcher, Call, DEFAULT_PATIENCE};
pub use counts::{Counts, counted};
pub use grouped::{Grouped, grouped};
#[cfg(feature = "tower")]
pub use layer::{GroupLayer, GroupService};
pub use query_group::QueryGroup;

/// The target of every span, so that one filter directive selects them all.
pub(crate) const TARGET: &str = "query_group";

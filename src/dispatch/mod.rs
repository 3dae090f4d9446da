//! The Cassandra backend: it prepares, queues, routes and sends queries, and splits the replies.
//!
//! One dispatcher task orders and plans. Other tasks send the requests, and answer their callers.

mod audit;
mod awaited;
mod backlog;
mod call;
mod catalog;
mod convoy;
mod dispatcher;
mod failure;
mod fused;
mod inbox;
mod intake;
mod keys;
mod ledger;
mod link;
mod load;
mod planner;
mod preparer;
mod pulse;
mod query;
mod race;
mod request;
mod ring;
mod route;
mod schema;
mod scopes;
mod send;
mod settings;
pub(crate) mod spans;
mod statement;
mod text;
mod waiting;

pub(crate) use call::{Ask, UserBatch, Work};
pub(crate) use catalog::Catalog;
pub(crate) use ledger::{FailureHandler, buffer_charge};
pub(crate) use link::{Link, Shared};
pub(crate) use preparer::{Found, GRACE, Preparer, Wanted};
pub(crate) use query::{Pending, Query};
pub(crate) use ring::cluster_of;
pub(crate) use settings::Overrides;
pub(crate) use statement::Prepared;

/// Tokio's clock, which tests can pause.
pub(crate) fn now() -> std::time::Instant {
    tokio::time::Instant::now().into_std()
}

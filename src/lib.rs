//! Sends the queries of concurrent futures together.

mod client;
mod cql;
mod dispatch;
mod flow;
mod group;
mod plan;
#[cfg(feature = "profile")]
mod profile;

pub use async_trait::async_trait;
pub use client::{
    BoundValues, Client, ClientBuilder, Error, ErrorKind, Explanation, FailedWrite, IntoStatement,
    Outcome, RowIter, Rows, Stats,
};
pub use cql::Reason;
pub use flow::{Flow, FlowMember, History, MemberError, MemberId};
pub use group::{
    Backend, Batcher, Call, Counts, DEFAULT_PATIENCE, Grouped, QueryGroup, Reply, Unanswered,
    counted, grouped,
};
#[cfg(feature = "tower")]
pub use group::{GroupLayer, GroupService};
#[cfg(feature = "profile")]
pub use profile::{Advice, Finding, Profile};

//! Sends the Cassandra queries of concurrent futures together, in fewer requests.
//!
//! Write each handler for one item, have it call [`Client::query`], and run the handlers as a group.
//! When none of them can go on, their queries leave in one *flush*.
//!
//! ```no_run
//! use query_group::{Client, Error, QueryGroup};
//!
//! async fn name_of(db: &Client, id: i32) -> Result<String, Error> {
//!     let rows = db.query("SELECT name FROM demo.heroes WHERE id = ?", (id,)).await?;
//!     let (name,) = rows.single_row()?;
//!     Ok(name)
//! }
//!
//! # async fn page(session: scylla::client::session::Session) -> Result<(), Error> {
//! let db = Client::new(session);
//! let mut group = QueryGroup::new();
//! for id in [3, 1, 2] {
//!     group.add(name_of(&db, id));
//! }
//! let names: Vec<String> = group.try_run().await?; // one flush, and one `IN` on the wire
//! # Ok(()) }
//! ```
//!
//! Every caller gets what the plain [`scylla`] driver would have given it. Only calls made through a
//! [`Client`] or a [`Batcher`] are grouped. A flush is one wait, not one frame: reads go as
//! `SELECT ... IN`, and writes as unlogged batches, which are not atomic. A query that cannot be
//! proved safe to fuse is sent as written, in the same flush.
//!
//! | To | Use |
//! |---|---|
//! | run a list of futures together | [`QueryGroup`] |
//! | group `join!`, a stream or a GraphQL executor | [`grouped`] |
//! | run members with a limit, dependencies and priorities | [`Flow`] |
//! | write without waiting | [`Client::fire`], then [`Client::close`] |
//! | read a large result | [`Client::query_stream`], [`Client::query_page`] |
//! | see whether a statement fuses | [`Client::explain`], [`Client::stats`] |
//! | fail a test on an N+1 loop | [`counted`] |
//! | add another store to the flush | [`Backend`], [`Batcher`] |
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `tower` | `GroupLayer`, which runs each request of an axum or tonic service as a group |
//! | `metrics` | publishes [`Stats`] through the `metrics` crate |
//! | `profile` | `Profile`, which records a run, draws it and says where the time went |
//!
//! Spans have the target `query_group` and the level `DEBUG`. The manual is in the `docs` folder of
//! the crate's source.

#![cfg_attr(docsrs, feature(doc_cfg))]

mod client;
mod cql;
mod dispatch;
mod flow;
mod group;
#[cfg(doctest)]
mod manual;
mod members;
mod plan;
#[cfg(feature = "profile")]
mod profile;

pub use async_trait::async_trait;
pub use client::{
    BoundValues, Client, ClientBuilder, Error, ErrorKind, Explanation, FailedWrite, IntoStatement,
    Outcome, RowIter, RowStream, Rows, Stats,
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

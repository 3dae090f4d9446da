//! What users call.

mod batch;
mod builder;
mod error;
mod explain;
mod fire;
mod page;
mod query;
mod rebind;
mod rows;
mod statement;
mod stats;
mod stream;
mod values;

use std::sync::Arc;

use scylla::client::session::Session;

pub use builder::ClientBuilder;
pub use error::{Error, ErrorKind, Outcome};
pub use explain::Explanation;
pub use fire::FailedWrite;
pub use rows::{RowIter, Rows};
pub use statement::IntoStatement;
pub(crate) use stats::Counters;
pub use stats::Stats;
pub use stream::RowStream;
pub use values::BoundValues;

use crate::Batcher;
use crate::dispatch::{Catalog, Link, Preparer, Shared};

/// Runs queries on a `scylla` session, so that those of a group travel together.
///
/// It is cheap to clone, and clones share one statement cache, one queue and one fire buffer, so
/// make one for each session. TLS, authentication, the keyspace, policies and timestamps stay the
/// session's. When the last clone is dropped, fired writes drain in the background.
#[derive(Clone, Debug)]
pub struct Client {
    queries: Batcher<Link>,
    prepares: Batcher<Preparer>,
}

impl Client {
    /// A client with the default settings.
    pub fn new(session: impl Into<Arc<Session>>) -> Self {
        Self::builder(session).build()
    }

    /// Starts a client with other settings.
    pub fn builder(session: impl Into<Arc<Session>>) -> ClientBuilder {
        ClientBuilder::new(session.into())
    }

    /// The session, for what the client does not do. Its calls are not grouped.
    pub fn session(&self) -> &Arc<Session> {
        &self.catalog().session
    }

    /// What this client and its clones have done so far.
    pub fn stats(&self) -> Stats {
        self.shared().counters.snapshot()
    }

    fn link(&self) -> &Link {
        self.queries.backend()
    }

    fn shared(&self) -> &Shared {
        &self.link().shared
    }

    fn catalog(&self) -> &Arc<Catalog> {
        &self.shared().catalog
    }
}

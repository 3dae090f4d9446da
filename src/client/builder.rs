//! The client's settings.

use std::sync::Arc;
use std::time::Duration;

use scylla::client::session::Session;

use super::{Client, FailedWrite};
use crate::dispatch::{Catalog, FailureHandler, Link, Preparer, Shared};
use crate::{Batcher, DEFAULT_PATIENCE};

/// Room for about 40,000 small writes.
const DEFAULT_FIRE_BUFFER: usize = 32 << 20;

/// Settings for a [`Client`], from [`Client::builder`].
#[derive(Debug)]
#[must_use]
pub struct ClientBuilder {
    session: Arc<Session>,
    patience: Duration,
    fire_buffer: usize,
    on_fire_failure: FailureHandler,
    across_partitions: Option<bool>,
}

impl ClientBuilder {
    pub(super) fn new(session: Arc<Session>) -> Self {
        Self {
            session,
            patience: DEFAULT_PATIENCE,
            fire_buffer: DEFAULT_FIRE_BUFFER,
            on_fire_failure: FailureHandler(Box::new(|write| write.log())),
            across_partitions: None,
        }
    }

    /// How long a group's next flush waits for the rest of this client's replies to the last one.
    ///
    /// See [`Batcher::with_patience`]. The default is [`DEFAULT_PATIENCE`].
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// The bound, in bytes, on the fired writes held in memory. The default is 32 MiB.
    ///
    /// A write counts as its text, its values and about 600 bytes more.
    pub fn fire_buffer(mut self, bytes: usize) -> Self {
        self.fire_buffer = bytes.min(tokio::sync::Semaphore::MAX_PERMITS);
        self
    }

    /// Is called once for each fired write that is given up. The default logs it, without its values.
    ///
    /// It runs on the client's dispatcher, so it should not block: pass slow work to a channel.
    /// It may call [`Client::try_fire`]. If it panics, that is logged and nothing stops.
    /// A handler that owns a clone of the client keeps the client alive for ever.
    pub fn on_fire_failure(
        mut self,
        handler: impl Fn(FailedWrite) + Send + Sync + 'static,
    ) -> Self {
        self.on_fire_failure = FailureHandler(Box::new(handler));
        self
    }

    /// Whether one request may cover several partitions that have the same replicas.
    ///
    /// The default is yes on Cassandra. On ScyllaDB it is no, as the gain has not been measured
    /// there; turned on, the partitions must also share their shard.
    pub fn fuse_across_partitions(mut self, fuse: bool) -> Self {
        self.across_partitions = Some(fuse);
        self
    }

    /// Makes the client. Its dispatcher runs on the current tokio runtime, or else on the first
    /// that it is called from.
    pub fn build(self) -> Client {
        let catalog = Arc::new(Catalog::new(self.session));
        let shared = Shared::new(
            Arc::clone(&catalog),
            self.fire_buffer,
            self.across_partitions,
            self.on_fire_failure,
        );
        Client {
            queries: Batcher::new(Link::new(shared)).with_patience(self.patience),
            prepares: Batcher::new(Preparer(catalog))
                .with_patience(self.patience)
                .uncounted(),
        }
    }
}

//! The bounded cache of statements, by text and by prepared id.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use scylla::client::session::Session;
use scylla::statement::prepared::PreparedStatement;

use super::now;
use super::preparer::Flights;
use super::statement::{Known, Origin, Prepared};

/// Each of the two caches holds about 4,000 ordinary statements, and fewer long ones.
const CAPACITY_BYTES: u64 = 32 << 20;
/// About what a statement's metadata, schema and forms take.
const ENTRY_BYTES: u64 = 8 << 10;
/// Values that do not fit a statement older than this may mean that its table has changed.
const TRUSTED_AGE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug)]
struct ByText;

impl<K> Weighter<K, Arc<Prepared>> for ByText {
    fn weight(&self, _: &K, statement: &Arc<Prepared>) -> u64 {
        ENTRY_BYTES + 2 * statement.driver.get_statement().len() as u64
    }
}

#[derive(Debug)]
pub(crate) struct Catalog {
    pub(crate) session: Arc<Session>,
    by_text: Cache<String, Arc<Prepared>, ByText>,
    by_id: Cache<Bytes, Arc<Prepared>, ByText>,
    pub(super) flights: Flights,
    /// Whether a server has hinted that the driver's schema is out of date.
    pub(super) doubts_schema: AtomicBool,
}

impl Catalog {
    pub(crate) fn new(session: Arc<Session>) -> Self {
        let entries = (CAPACITY_BYTES / ENTRY_BYTES) as usize;
        Self {
            session,
            by_text: Cache::with_weighter(entries, CAPACITY_BYTES, ByText),
            by_id: Cache::with_weighter(entries, CAPACITY_BYTES, ByText),
            flights: Flights::default(),
            doubts_schema: false.into(),
        }
    }

    /// The statement that `text` means under the session's current keyspace.
    pub(crate) fn text(&self, text: &str) -> Option<Arc<Prepared>> {
        let statement = self
            .by_text
            .get(text)
            .filter(|statement| !statement.known.is_stale())?;
        let holds = statement.known.is_qualified
            || statement.origin.as_ref()?.keyspace == self.session.get_keyspace();
        holds.then_some(statement)
    }

    /// Takes in a user's statement without waiting for anything, so it may not be settled yet.
    pub(crate) fn adopt(self: &Arc<Self>, statement: &PreparedStatement) -> Arc<Prepared> {
        if let Some(cached) = self.cached(statement) {
            return cached.with_settings_of(statement);
        }
        let adopted = self.insert(Arc::new(Known::new(statement.clone(), &self.session)));
        // A fired write never waits for its schema, so someone else must fetch it.
        if adopted.known.lacks_schema() && tokio::runtime::Handle::try_current().is_ok() {
            self.settle(Arc::clone(&adopted.known));
        }
        adopted
    }

    /// Forgets a text that values did not fit, if preparing it again might help.
    pub(crate) fn forget_if_outdated(&self, statement: &Prepared) -> bool {
        let Some(origin) = &statement.origin else {
            return false;
        };
        statement.known.check(&self.session.get_cluster_state());
        let is_outdated = statement.known.is_stale() || now() > origin.at + TRUSTED_AGE;
        if is_outdated {
            self.by_text.remove(statement.driver.get_statement());
        }
        is_outdated
    }

    /// Has `known` analysed afresh, as the server no longer knows a name in it.
    pub(super) fn doubt(&self, known: &Known) {
        if !known.lacks_schema() {
            known.is_stale.store(true, Relaxed);
            self.doubts_schema.store(true, Relaxed);
        }
    }

    pub(super) fn cached(&self, statement: &PreparedStatement) -> Option<Arc<Prepared>> {
        let cached = self.by_id.get(statement.get_id())?;
        // A table that is made anew keeps its statements' ids, but maybe not their types.
        let ours = cached.driver.get_variable_col_specs().as_slice();
        let theirs = statement.get_variable_col_specs().as_slice();
        (!cached.known.is_stale() && (std::ptr::eq(ours, theirs) || ours == theirs))
            .then_some(cached)
    }

    pub(super) fn insert(&self, known: Arc<Known>) -> Arc<Prepared> {
        let statement = Arc::new(Prepared::new(known.original.clone(), known));
        // The id is a slice of a whole reply, which should not be kept.
        self.by_id.insert(
            Bytes::copy_from_slice(statement.driver.get_id()),
            Arc::clone(&statement),
        );
        statement
    }

    pub(super) fn insert_text(
        &self,
        driver: PreparedStatement,
        known: Arc<Known>,
        keyspace: Option<Arc<String>>,
    ) -> Arc<Prepared> {
        let origin = Some(Origin {
            at: now(),
            keyspace,
        });
        let statement = Arc::new(Prepared {
            origin,
            ..Prepared::new(driver, known)
        });
        self.by_text.insert(
            statement.driver.get_statement().to_owned(),
            Arc::clone(&statement),
        );
        statement
    }
}

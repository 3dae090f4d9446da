//! A prepared statement, with what has been learned of it.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use foldhash::quality::FixedState;
use parking_lot::Mutex;
use scylla::client::session::Session;
use scylla::cluster::{ClusterState, metadata};
use scylla::frame::response::result::TableSpec;
use scylla::routing::partitioner::{Partitioner, PartitionerHasher};
use scylla::statement::prepared::PreparedStatement;

use super::audit::Evidence;
use super::settings::Overrides;
use super::{cluster_of, schema};
use crate::cql::{Outline, Partition, ReadShape, Reason, Shape, Sharing, WriteShape};
use crate::plan::TableId;

/// How long a statement is sent singly after a fused read of it went badly. The doubled work of
/// the next try is then a small share of the whole.
const REST: Duration = Duration::from_secs(10);

/// A statement with one caller's settings.
#[derive(Debug)]
pub(crate) struct Prepared {
    pub(crate) driver: PreparedStatement,
    pub(crate) known: Arc<Known>,
    /// Whether tracing or a history listener follows it.
    pub(crate) is_observed: bool,
    /// Set where the client prepared it from text.
    pub(super) origin: Option<Origin>,
}

#[derive(Clone, Debug)]
pub(super) struct Origin {
    pub(super) at: Instant,
    /// The session's keyspace then.
    pub(super) keyspace: Option<Arc<String>>,
}

impl Prepared {
    pub(crate) fn new(driver: PreparedStatement, known: Arc<Known>) -> Self {
        Self {
            is_observed: is_observed(&driver),
            driver,
            known,
            origin: None,
        }
    }

    /// The same statement with the settings of `driver`.
    pub(crate) fn with_driver(&self, driver: PreparedStatement) -> Self {
        Self {
            origin: self.origin.clone(),
            ..Self::new(driver, Arc::clone(&self.known))
        }
    }

    /// This, if it has all the settings of `statement`; otherwise a copy of `statement`.
    pub(crate) fn with_settings_of(self: Arc<Self>, statement: &PreparedStatement) -> Arc<Self> {
        // The getter of a serial consistency does not tell "none" from "not set".
        let is_same =
            !(is_observed(statement) || self.is_observed || self.known.shape.is_conditional)
                && statement.get_use_cached_result_metadata()
                    == self.driver.get_use_cached_result_metadata()
                && Overrides::from(statement).is_same_as(&Overrides::from(&self.driver));
        if is_same {
            self
        } else {
            Arc::new(self.with_driver(statement.clone()))
        }
    }
}

fn is_observed(statement: &PreparedStatement) -> bool {
    // A listener has no getter.
    statement.get_tracing() || statement.clone().remove_history_listener().is_some()
}

/// What holds for a statement whatever its settings.
#[derive(Debug)]
pub(crate) struct Known {
    pub(super) original: PreparedStatement,
    pub(crate) shape: Shape,
    pub(super) table: Option<TableSpec<'static>>,
    pub(super) is_qualified: bool,
    pub(super) keyspace_id: u64,
    /// The table whose writes it sees, unless it may touch several.
    pub(crate) table_id: Option<TableId>,
    schema: Option<metadata::Table>,
    /// The fused forms, as each is prepared.
    pub(crate) forms: Vec<OnceLock<PreparedStatement>>,
    /// Whether callers need no longer wait for its schema and its forms.
    pub(super) is_settled: AtomicBool,
    pub(super) is_stale: AtomicBool,
    /// Whether the server refused its last fused read.
    pub(super) was_refused: AtomicBool,
    pub(super) evidence: Evidence,
    checked_generation: AtomicU64,
    rests_until: Mutex<Option<Instant>>,
}

impl Known {
    pub(super) fn new(original: PreparedStatement, session: &Session) -> Self {
        let outline = Outline::of(original.get_statement());
        let table = outline.table.clone().and_then(|name| {
            let marked = original.get_keyspace_name().map(str::to_owned);
            let results = original.get_current_result_set_col_specs();
            let selected = results
                .get()
                .get_by_index(0)
                .map(|spec| spec.table_spec().ks_name().to_owned());
            let current = session.get_keyspace().map(|keyspace| keyspace.to_string());
            Some(TableSpec::owned(
                marked
                    .or(outline.keyspace.clone())
                    .or(selected)
                    .or(current)?,
                name,
            ))
        });
        let state = session.get_cluster_state();
        let is_scylla = cluster_of(&state, None).is_sharded;
        let found = table
            .as_ref()
            .ok_or(Reason::Kind)
            .and_then(|spec| Ok((spec, schema::look_up(&state, spec)?)));
        let described = found.map(|(spec, (found, _))| schema::table_of(spec, found, is_scylla));
        let shape = Shape::of(
            &outline,
            &schema::markers_of(&original),
            described.as_ref().map_err(|&reason| reason),
        );
        let forms = match &shape.sharing {
            Sharing::Fused(read) => read.forms.len(),
            _ => 0,
        };
        let hasher = FixedState::default();
        Self {
            shape,
            is_qualified: outline.keyspace.is_some(),
            keyspace_id: hasher.hash_one(table.as_ref().map(TableSpec::ks_name)),
            table_id: table.as_ref().map(|spec| {
                super::scopes::table_id(
                    spec.ks_name(),
                    found.map_or(spec.table_name(), |(_, (_, base))| base),
                )
            }),
            schema: found.ok().map(|(_, (found, _))| found.clone()),
            table,
            original,
            forms: std::iter::repeat_with(OnceLock::new).take(forms).collect(),
            is_settled: false.into(),
            is_stale: false.into(),
            was_refused: false.into(),
            evidence: Evidence::default(),
            checked_generation: 0.into(),
            rests_until: None.into(),
        }
    }

    pub(crate) fn read_shape(&self) -> Option<&ReadShape> {
        match &self.shape.sharing {
            Sharing::Fused(read) => Some(read),
            _ => None,
        }
    }

    pub(super) fn write_shape(&self) -> Option<&WriteShape> {
        match &self.shape.sharing {
            Sharing::Batched(write) => Some(write),
            _ => None,
        }
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.is_settled.load(Relaxed)
    }

    pub(super) fn is_stale(&self) -> bool {
        self.is_stale.load(Relaxed)
    }

    pub(super) fn lacks_schema(&self) -> bool {
        self.shape.lacks_schema
    }

    /// Marks it stale if its table has changed in `state`. Looks once for each `generation`.
    pub(super) fn check_once(&self, state: &ClusterState, generation: u64) {
        if self.checked_generation.swap(generation, Relaxed) != generation {
            self.check(state);
        }
    }

    pub(super) fn check(&self, state: &ClusterState) {
        let current = self
            .table
            .as_ref()
            .and_then(|spec| schema::look_up(state, spec).ok());
        let holds = match (&self.schema, current.map(|(table, _)| table)) {
            (Some(old), Some(new)) if !self.lacks_schema() => schema::is_compatible(old, new),
            (old, new) => old.as_ref() == new,
        };
        self.is_stale.fetch_or(!holds, Relaxed);
    }

    pub(super) fn rest(&self, now: Instant) {
        *self.rests_until.lock() = Some(now + REST);
    }

    pub(crate) fn is_resting(&self, now: Instant) -> bool {
        self.rests_until.lock().is_some_and(|until| now < until)
    }

    /// The token of the partition that a call with these values names.
    pub(crate) fn token(&self, values: &[u8]) -> Option<i64> {
        static FRESH: AtomicI64 = AtomicI64::new(0);
        let mut hasher = self.original.get_partitioner_name().build_hasher();
        match &self.shape.partition {
            Partition::Unknown => return None,
            // Any token that is its own will do to keep it out of other partitions' lanes.
            Partition::Fresh => hasher.write(&FRESH.fetch_add(1, Relaxed).to_le_bytes()),
            Partition::Key(parts) => {
                for part in parts {
                    // A null key fails wherever it is sent.
                    let bytes = part.bytes(values).unwrap_or_default();
                    if parts.len() == 1 {
                        hasher.write(bytes);
                    } else {
                        hasher.write(&(bytes.len() as u16).to_be_bytes());
                        hasher.write(bytes);
                        hasher.write(&[0]);
                    }
                }
            }
        }
        Some(hasher.finish().value())
    }
}

//! Checks that a fused reply means what it seems to.
//!
//! Two things change what a form returns without any error: a mask on a key column, and a table
//! that is made anew with another primary key. Most replies rule out both by what they hold. For
//! the rest, the server is asked.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use scylla::deserialize::row::DeserializeRow;
use scylla::errors::ExecutionError;
use scylla::statement::Consistency;
use scylla::statement::unprepared::Statement;

use super::call::Call;
use super::fused::Fused;
use super::keys::Shares;
use super::{failure, now};
use crate::Rows;
use crate::cql::{AxisColumn, Bind, ValueType, cells};

/// How long the server's word holds. Dropping, making and filling a table takes about this.
const TRUST: Duration = Duration::from_millis(250);
/// What the built-in masks put in place of text.
const PADDING: u8 = b'*';

/// What earlier replies and the server have shown of one statement's table.
#[derive(Debug, Default)]
pub(super) struct Evidence {
    /// The markers, one bit each, whose columns have come back unmasked.
    unmasked: AtomicU64,
    had_no_masks: Mutex<Option<Instant>>,
    had_same_key: Mutex<Option<Instant>>,
}

/// Why a reply cannot be handed out.
#[derive(Debug)]
pub(super) enum Flaw {
    /// The table is not the one that was analysed.
    OtherTable,
    /// Its keys may not say whose each row is.
    OtherKeys,
    /// The server could not be asked, and more requests would not help.
    Nodes(Box<ExecutionError>),
}

impl From<Option<ExecutionError>> for Flaw {
    fn from(unanswered: Option<ExecutionError>) -> Self {
        unanswered
            .filter(failure::is_about_nodes)
            .map_or(Self::OtherKeys, |error| Self::Nodes(Box::new(error)))
    }
}

impl Fused<'_> {
    /// Shares out a reply among its keys.
    pub(super) async fn audit(&self, reply: &Rows) -> Result<Shares, Flaw> {
        if !self.has_keys_in_place(reply) {
            return Err(Flaw::OtherTable);
        }
        let evidence = &self.known.evidence;
        let shares = self.keys.share_out(reply).ok_or(Flaw::OtherKeys)?;
        let has_surplus = (self.wanted)
            .is_some_and(|wanted| shares.rows.iter().any(|rows| rows.rows_num() > wanted));
        if has_surplus || (self.may_be_masked(&shares) && !is_recent(&evidence.had_no_masks)) {
            Box::pin(self.confirm_no_masks()).await?;
        }
        if has_surplus {
            return Err(Flaw::OtherTable);
        }
        if self.may_share_one_limit(&shares, reply.rows_num()) && !is_recent(&evidence.had_same_key)
        {
            Box::pin(self.confirm_same_key()).await?;
        }
        Ok(shares)
    }

    fn key_columns(&self) -> impl Iterator<Item = &AxisColumn> {
        self.form
            .axes
            .iter()
            .flat_map(|&axis| &self.shape.axes[axis].columns)
    }

    fn has_keys_in_place(&self, reply: &Rows) -> bool {
        let markers = self.known.original.get_variable_col_specs().as_slice();
        self.key_columns()
            .zip(self.form.key_positions.iter().flatten())
            .all(|(column, &position)| {
                let found = reply.first_page().all_columns().get(position);
                found.is_some_and(|found| {
                    found.name() == column.name && found.typ() == markers[column.marker].typ()
                })
            })
    }

    /// A mask can turn keys into others that were asked for. Most give all rows the same one.
    fn may_be_masked(&self, shares: &Shares) -> bool {
        let unmasked = &self.known.evidence.unmasked;
        let has_rows = |&(_, &key): &(&Call, &usize)| shares.rows[key].rows_num() > 0;
        self.key_columns().any(|column| {
            let value = |call| value_of(call, column);
            let shown = || {
                self.calls
                    .iter()
                    .zip(&self.keys.of_calls)
                    .filter(has_rows)
                    .map(|(call, _)| value(call))
            };
            let Some(first) = shown().next() else {
                return false;
            };
            if column.value_type == ValueType::Text && shown().any(|text| text.contains(&PADDING)) {
                return true;
            }
            let bit = 1u64.unbounded_shl(column.marker as u32);
            let was_unmasked = unmasked.load(Relaxed) & bit != 0;
            if shown().any(|other| other != first) {
                if !was_unmasked {
                    unmasked.fetch_or(bit, Relaxed);
                }
                return false;
            }
            // Zero is the default mask of a number, and the mask may be a new one.
            let is_suspect = !was_unmasked || first.iter().all(|&byte| byte == 0);
            is_suspect && self.calls.iter().any(|call| value(call) != first)
        })
    }

    /// If an axis has left the partition key, its keys have had one `PER PARTITION LIMIT` between them.
    fn may_share_one_limit(&self, shares: &Shares, rows: usize) -> bool {
        self.shape.names_several_columns
            && rows >= self.per_key
            && self.form.binds.contains(&Bind::RowsPerPartition)
            && !self.keys.each_axis_has_more_rows_than(self.per_key, shares)
    }

    async fn confirm_no_masks(&self) -> Result<(), Flaw> {
        let (evidence, asked) = (&self.known.evidence, now());
        let masked: Vec<(String,)> = match self.ask_schema("column_name", "column_masks").await {
            // A server without that table has no masks.
            Err(Some(error)) if failure::is_about_schema(&error) => Vec::new(),
            masked => masked?,
        };
        let mut columns = self.shape.axes.iter().flat_map(|axis| &axis.columns);
        let is_masked = columns.any(|column| masked.iter().any(|(name,)| *name == column.name));
        evidence
            .unmasked
            .store(if is_masked { 0 } else { u64::MAX }, Relaxed);
        *evidence.had_no_masks.lock() = (!is_masked).then_some(asked);
        (!is_masked).then_some(()).ok_or(Flaw::OtherKeys)
    }

    async fn confirm_same_key(&self) -> Result<(), Flaw> {
        let asked = now();
        let columns: Vec<(String, String)> =
            self.ask_schema("column_name, kind", "columns").await?;
        let is_in_partition_key = |column: &AxisColumn| {
            columns
                .iter()
                .any(|(name, kind)| *name == column.name && kind == "partition_key")
        };
        let mut axes = self
            .shape
            .axes
            .iter()
            .filter(|axis| axis.crosses_partitions);
        if !axes.all(|axis| axis.columns.iter().all(is_in_partition_key)) {
            return Err(Flaw::OtherTable);
        }
        *self.known.evidence.had_same_key.lock() = Some(asked);
        Ok(())
    }

    /// What a table of `system_schema` says of this one, on the node that has just answered.
    async fn ask_schema<R>(
        &self,
        selectors: &str,
        source: &str,
    ) -> Result<Vec<R>, Option<ExecutionError>>
    where
        R: for<'a> DeserializeRow<'a, 'a>,
    {
        let table = self.known.table.as_ref().ok_or(None)?;
        // Bound values would cost a prepare each time.
        let literal = |name: &str| format!("'{}'", name.replace('\'', "''"));
        let mut statement = Statement::new(format!(
            "SELECT {selectors} FROM system_schema.{source} WHERE keyspace_name = {} AND table_name = {}",
            literal(table.ks_name()),
            literal(table.table_name()),
        ));
        statement.set_consistency(Consistency::One);
        statement.set_request_timeout(self.time_allowed());
        statement.set_load_balancing_policy(Some(self.sender.route.clone()));
        let result = self.sender.session().query_unpaged(statement, ()).await?;
        let rows = result.into_rows_result().ok();
        rows.and_then(|rows| rows.rows().ok()?.map(Result::ok).collect())
            .ok_or(None)
    }
}

fn value_of<'a>(call: &'a Call, column: &AxisColumn) -> &'a [u8] {
    cells::nth(call.ask.values.as_bytes(), column.marker).unwrap_or_default()
}

fn is_recent(confirmed: &Mutex<Option<Instant>>) -> bool {
    confirmed.lock().is_some_and(|at| now() < at + TRUST)
}

//! Sends a fused read, and decides which of its callers it has answered.

use std::sync::atomic::Ordering::Relaxed;

use scylla::errors::{DbError, ExecutionError};
use scylla::response::PagingState;
use scylla::statement::unprepared::Statement;

use super::call::Call;
use super::keys::{Keys, Shares};
use super::request::Verdict;
use super::send::Sender;
use super::statement::Known;
use super::{failure, now};
use crate::Rows;
use crate::cql::{Bind, Form, ReadShape};
use crate::plan::row_budget;

/// A fused read gets this fraction of its callers' time, which leaves most for single reads.
const TIME_DIVISOR: u32 = 3;
/// Rows this large gain nothing from sharing a reply. It is also where ScyllaDB cuts a page.
const MAX_REPLY_BYTES: usize = 1 << 20;

struct Fused<'a> {
    sender: &'a Sender,
    known: &'a Known,
    shape: &'a ReadShape,
    form: &'a Form,
    index: usize,
    keys: Keys<'a>,
}

impl Sender {
    pub(super) async fn fused(&self, calls: &[Call], index: usize) -> Verdict {
        let known = &*calls[0]
            .ask
            .prepared()
            .expect("only prepared reads fuse")
            .known;
        let shape = known.read_shape().expect("it has forms");
        let form = &shape.forms[index];
        let fused = Fused {
            sender: self,
            known,
            shape,
            form,
            index,
            keys: Keys::new(calls, shape, form),
        };
        self.shared
            .counters
            .reads_merged
            .add(calls.len().saturating_sub(fused.keys.count));
        fused
            .read(&calls[0])
            .await
            .unwrap_or_else(|error| fused.judge(error))
    }
}

impl Fused<'_> {
    async fn read(&self, first: &Call) -> Result<Verdict, ExecutionError> {
        let wanted = self.shape.row_limit(first.ask.values.as_bytes());
        let share = (row_budget(first.settings.page_size) / self.keys.count).max(1);
        let per_key = wanted.map_or(share, |wanted| wanted.min(share));
        // One more than can be due, so that reaching it shows that something was cut off.
        let limit = self.keys.count * per_key + 1;

        let mut statement = self.known.forms[self.index]
            .get()
            .expect("only prepared forms are planned")
            .clone();
        first.settings.apply_to_form(&mut statement);
        statement.set_page_size(limit as i32);
        let values = self.keys.bind(&first.ask.values, per_key, limit);
        let page = (!self.form.is_unpaged).then(PagingState::start);
        let timeout = self.sender.time_left().map(|left| left / TIME_DIVISOR);
        let (result, next) = self
            .sender
            .execute(statement, &values, page, timeout)
            .await?;
        result
            .warnings()
            .for_each(|warning| _ = self.learn(warning));
        self.known.was_refused.store(false, Relaxed);

        let is_whole = next.finished();
        let reply = Rows::of_page(result, next, self.form.added_columns).ok();
        let Some(reply) = reply.filter(|reply| self.has_keys_in_place(reply)) else {
            self.sender.shared.catalog.doubt(self.known);
            return Ok(Verdict::Split);
        };
        let shares = match self.keys.share_out(&reply) {
            Some(shares) if self.is_unmasked(&shares).await => shares,
            _ => {
                self.known.rest(now());
                return Ok(Verdict::Split);
            }
        };

        // A key's rows come together, so when the reply stops early, only the last key's may be partial.
        let stopped_early = !is_whole || reply.rows_num() >= limit;
        let is_capped =
            self.form.binds.contains(&Bind::RowsPerPartition) && wanted != Some(per_key);
        let answer = |&key: &usize| {
            let rows = &shares.rows[key];
            let is_cut = (stopped_early && (rows.rows_num() == 0 || shares.last == Some(key)))
                || (is_capped && rows.rows_num() >= per_key);
            (!is_cut).then(|| rows.clone())
        };
        let answers: Vec<_> = self.keys.of_calls.iter().map(answer).collect();
        let cut = answers.iter().filter(|rows| rows.is_none()).count();
        if cut * 2 > answers.len() || reply.first_page().rows().len() > MAX_REPLY_BYTES {
            self.known.rest(now());
        }
        Ok(Verdict::Each(answers))
    }

    fn judge(&self, error: ExecutionError) -> Verdict {
        let from_server = failure::from_server(&error);
        // Keys that are not known to share their replicas need not share their absence.
        let is_unavailable = matches!(from_server, Some((DbError::Unavailable { .. }, _)));
        if failure::is_about_nodes(&error)
            && (self.sender.route.slot.place.is_exact || !is_unavailable)
        {
            return Verdict::All(Err(self.sender.error(error)));
        }
        let rests = match from_server {
            Some((_, message)) if self.learn(message) => false,
            _ if failure::is_about_schema(&error) => {
                self.sender.shared.catalog.doubt(self.known);
                false
            }
            // One refusal may be one caller's bad value.
            Some((error, _)) if failure::is_refusal(error) => {
                self.known.was_refused.swap(true, Relaxed)
            }
            _ => true,
        };
        if rests {
            self.known.rest(now());
        }
        Verdict::Split
    }

    fn learn(&self, message: &str) -> bool {
        let Keys {
            count, partitions, ..
        } = self.keys;
        self.sender
            .shared
            .limits
            .lock()
            .learn_from_read(message, partitions, count / partitions)
    }

    /// False if the table has been made anew with other keys.
    fn has_keys_in_place(&self, reply: &Rows) -> bool {
        let markers = self.known.original.get_variable_col_specs().as_slice();
        let columns = self
            .form
            .axes
            .iter()
            .flat_map(|&axis| &self.shape.axes[axis].columns);
        columns
            .zip(self.form.key_positions.iter().flatten())
            .all(|(column, &position)| {
                let found = reply.first_page().all_columns().get(position);
                found.is_some_and(|found| {
                    found.name() == column.name && found.typ() == markers[column.marker].typ()
                })
            })
    }

    /// A mask can turn every key into one that was asked for. Two different keys rule that out;
    /// short of them the server is asked, once.
    async fn is_unmasked(&self, shares: &Shares) -> bool {
        let bit = 1 << self.index;
        if self.known.unmasked.load(Relaxed) & bit != 0 || shares.last.is_none() {
            return true;
        }
        let is_one_column = self.form.key_positions.iter().flatten().count() == 1;
        let shows_two_keys = shares
            .rows
            .iter()
            .filter(|rows| rows.rows_num() > 0)
            .nth(1)
            .is_some();
        let is_unmasked =
            (is_one_column && shows_two_keys) || Box::pin(self.server_lists_no_mask()).await;
        if is_unmasked {
            self.known.unmasked.fetch_or(bit, Relaxed);
        }
        is_unmasked
    }

    async fn server_lists_no_mask(&self) -> bool {
        let Some(table) = &self.known.table else {
            return false;
        };
        let literal = |name: &str| format!("'{}'", name.replace('\'', "''"));
        let columns = self
            .form
            .axes
            .iter()
            .flat_map(|&axis| &self.shape.axes[axis].columns);
        let mut masks = Statement::new(format!(
            "SELECT column_name FROM system_schema.column_masks WHERE keyspace_name = {} AND table_name = {} AND column_name IN ({})",
            literal(table.ks_name()),
            literal(table.table_name()),
            columns
                .map(|column| literal(&column.name))
                .collect::<Vec<_>>()
                .join(", "),
        ));
        masks.set_request_timeout(self.sender.time_left().map(|left| left / TIME_DIVISOR));
        // To the node that has just answered.
        masks.set_load_balancing_policy(Some(self.sender.route.clone()));
        match self.sender.session().query_unpaged(masks, ()).await {
            Ok(result) => result
                .into_rows_result()
                .is_ok_and(|masks| masks.rows_num() == 0),
            // A server without that table has no masks.
            Err(error) => matches!(failure::from_server(&error), Some((DbError::Invalid, _))),
        }
    }
}

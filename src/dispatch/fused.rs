//! Sends a fused read, and decides which of its callers it has answered.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use scylla::errors::{DbError, ExecutionError};
use scylla::response::PagingState;
use scylla::statement::prepared::PreparedStatement;
use tokio::time::timeout;

use super::audit::Flaw;
use super::call::Call;
use super::keys::Keys;
use super::request::Verdict;
use super::send::{Paged, Sender};
use super::statement::Known;
use super::{failure, now};
use crate::cql::{Bind, Form, ReadShape};
use crate::plan::row_budget;
use crate::{BoundValues, Rows};

/// A fused read is split after this fraction of its callers' time, which leaves most for single reads.
const TIME_DIVISOR: u32 = 3;
/// Rows this large gain nothing from sharing a reply. It is also where ScyllaDB cuts a page.
const MAX_REPLY_BYTES: usize = 1 << 20;

pub(super) struct Fused<'a> {
    pub(super) sender: &'a Sender<'a>,
    pub(super) calls: &'a [Call],
    pub(super) known: &'a Known,
    pub(super) shape: &'a ReadShape,
    pub(super) form: &'a Form,
    index: usize,
    pub(super) keys: Keys<'a>,
    /// The most rows that one call can get, if the statement says.
    pub(super) wanted: Option<usize>,
    /// The most rows that it asks for of each key.
    pub(super) per_key: usize,
}

impl Sender<'_> {
    pub(super) async fn fused(&self, calls: &mut [Call], index: usize) -> Verdict {
        let fused = Fused::new(self, calls, index);
        let (statement, values) = fused.request();
        let page = (!fused.form.is_unpaged).then(PagingState::start);
        let mut sent = pin!(self.execute(statement, &values, page));
        let allowed = fused.time_allowed().unwrap_or(Duration::MAX);
        let Ok(reply) = timeout(allowed, &mut sent).await else {
            fused.known.rest(now());
            drop(fused);
            return Box::pin(self.race(calls, index, sent)).await;
        };
        let verdict = fused.verdict(reply).await;
        // Reads that are sent again are counted when they merge again.
        if !matches!(verdict, Verdict::Split) {
            self.shared
                .counters
                .reads_merged
                .add(calls.len().saturating_sub(fused.keys.count));
        }
        verdict
    }

    /// Sends the calls of a slow read alone, and goes on waiting for it. Where the whole server is
    /// slow, it is the only request that left early enough to be answered in time.
    async fn race(
        &self,
        calls: &mut [Call],
        index: usize,
        sent: impl Future<Output = Paged>,
    ) -> Verdict {
        // Or a node full of such reads would have no room for their single ones.
        self.vacate();
        self.shared
            .send_singly(calls.iter_mut().map(Call::rival).collect());
        let reply = sent.await;
        if reply.is_ok()
            && !calls.iter().all(|call| call.is_moot(now()))
            && let Verdict::Each(rows) = Fused::new(self, calls, index).verdict(reply).await
        {
            return Verdict::Late(rows);
        }
        Verdict::Late(Vec::new())
    }
}

impl<'a> Fused<'a> {
    fn new(sender: &'a Sender<'a>, calls: &'a [Call], index: usize) -> Self {
        let known = &*calls[0]
            .ask
            .prepared()
            .expect("only prepared reads fuse")
            .known;
        let shape = known.read_shape().expect("it has forms");
        let form = &shape.forms[index];
        let keys = Keys::new(calls, shape, form);
        let wanted = shape.row_limit(calls[0].ask.values.as_bytes());
        let share = (row_budget(calls[0].settings.page_size) / keys.count).max(1);
        Self {
            sender,
            calls,
            known,
            shape,
            form,
            index,
            keys,
            wanted,
            per_key: wanted.map_or(share, |wanted| wanted.min(share)),
        }
    }

    /// One more than can be due, so that reaching it shows that something was cut off.
    fn limit(&self) -> usize {
        self.keys.count * self.per_key + 1
    }

    fn request(&self) -> (PreparedStatement, BoundValues) {
        let first = &self.calls[0];
        let mut statement = self.known.forms[self.index]
            .get()
            .expect("only prepared forms are planned")
            .clone();
        first.settings.apply_to_form(&mut statement);
        statement.set_page_size(self.limit() as i32);
        let values = self
            .keys
            .bind(&first.ask.values, self.per_key, self.limit());
        (statement, values)
    }

    async fn verdict(&self, reply: Paged) -> Verdict {
        self.share(reply)
            .await
            .unwrap_or_else(|error| self.judge(error))
    }

    async fn share(&self, reply: Paged) -> Result<Verdict, ExecutionError> {
        let (result, next) = reply?;
        let (wanted, per_key) = (self.wanted, self.per_key);
        result
            .warnings()
            .for_each(|warning| _ = self.learn(warning));
        self.known.was_refused.store(false, Relaxed);

        let is_whole = next.finished();
        let Ok(reply) = Rows::of_page(result, next, self.form.added_columns) else {
            return Ok(Verdict::Split);
        };
        let shares = match self.audit(&reply).await {
            Ok(shares) => shares,
            Err(flaw) => {
                match flaw {
                    Flaw::OtherTable => self.sender.shared.catalog.doubt(self.known),
                    Flaw::OtherKeys => self.known.rest(now()),
                    Flaw::Nodes(error) => return Err(*error),
                }
                return Ok(Verdict::Split);
            }
        };

        // A key's rows come together, so when the reply stops early, only the last key's may be partial.
        let stopped_early = !is_whole || reply.rows_num() >= self.limit();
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
        let is_about_every_key = match from_server {
            // Keys that are not known to share their replicas need not share their absence.
            Some((DbError::Unavailable { .. }, _)) => self.sender.route.slot.place.is_exact,
            // ScyllaDB limits the rate of each partition.
            Some((DbError::RateLimitReached { .. }, _)) => self.keys.partitions == 1,
            _ => failure::is_about_nodes(&error),
        };
        if is_about_every_key {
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
        // The complaint may be about its own list, which says nothing of other statements.
        if self.shape.has_list {
            return false;
        }
        let Keys {
            count, partitions, ..
        } = self.keys;
        self.sender
            .shared
            .limits
            .lock()
            .learn_from_read(message, partitions, count / partitions)
    }

    pub(super) fn time_allowed(&self) -> Option<Duration> {
        self.sender.time_left().map(|left| left / TIME_DIVISOR)
    }
}

//! Hands statements and batches to the driver.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use scylla::client::session::Session;
use scylla::errors::ExecutionError;
use scylla::policies::load_balancing::LoadBalancingPolicy;
use scylla::response::query_result::QueryResult;
use scylla::response::{PagingState, PagingStateResponse};
use scylla::serialize::batch::BatchValues;
use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;

use super::call::{Answer, Call};
use super::request::Verdict;
use super::route::Route;
use super::{Ask, Prepared, Shared, Work, failure, now};
use crate::cql::{Outline, WriteShape};
use crate::plan::{BatchSize, Increment, sum_increments};
use crate::{BoundValues, Error, Outcome, Rows};

pub(super) type Paged = Result<(QueryResult, PagingStateResponse), ExecutionError>;

#[derive(Debug)]
pub(super) struct Sender<'a> {
    pub(super) shared: &'a Shared,
    pub(super) route: Arc<Route>,
    pub(super) deadline: Option<Instant>,
}

impl Sender<'_> {
    pub(super) fn session(&self) -> &Session {
        &self.shared.catalog.session
    }

    pub(super) fn time_left(&self) -> Option<Duration> {
        self.deadline
            .map(|deadline| deadline.saturating_duration_since(now()))
    }

    /// The policy for one more request, which is counted.
    pub(super) fn depart(&self) -> Option<Arc<dyn LoadBalancingPolicy>> {
        self.shared.counters.requests.add(1);
        Some(self.route.clone())
    }

    /// Stops counting it among the requests in flight.
    pub(super) fn vacate(&self) {
        if self.route.slot.free() {
            self.shared.counters.in_flight.lower(1);
        }
    }

    /// The error that a caller of the plain driver would have had.
    pub(super) fn error(&self, error: ExecutionError) -> Error {
        let is_unknown = self.route.maybe_applied.load(Relaxed) || !failure::ends_unapplied(&error);
        let error = match (error, self.route.settings.timeout) {
            (ExecutionError::RequestTimeout(_), Some(whole)) => {
                ExecutionError::RequestTimeout(whole)
            }
            (error, _) => error,
        };
        Error::unsent(error).unknown_if(is_unknown)
    }

    /// Every page of some identical calls, or the one that they ask for.
    pub(super) async fn as_written(&self, calls: &[Call]) -> Answer {
        let ask = &calls[0].ask;
        let mut state = ask.page.as_deref().cloned().unwrap_or_default();
        let is_paged = ask.page.is_some()
            || match &ask.work {
                Work::Prepared(statement) => !statement.known.shape.is_unpaged,
                Work::Text(statement) => !Outline::of(&statement.contents).sorts_a_list(),
                Work::Batch(_) => false,
            };
        let mut earlier: Option<Rows> = None;
        loop {
            let (result, next) =
                self.page(ask, is_paged.then_some(state))
                    .await
                    .map_err(|error| {
                        if let Some(statement) =
                            ask.prepared().filter(|_| failure::is_about_schema(&error))
                        {
                            self.shared.catalog.doubt(&statement.known);
                        }
                        self.error(error)
                    })?;
            let page = Rows::of_page(result, next.clone(), 0)?;
            let rows = match earlier {
                Some(earlier) => earlier.followed_by(page),
                None => page,
            };
            match next {
                PagingStateResponse::HasMorePages { state: next } if ask.page.is_none() => {
                    state = next
                }
                _ => return Ok(rows),
            }
            if calls.iter().all(|call| call.is_moot(now())) {
                return Err(calls[0].expired());
            }
            earlier = Some(rows);
        }
    }

    async fn page(&self, ask: &Ask, page: Option<PagingState>) -> Paged {
        match &ask.work {
            Work::Prepared(statement) => {
                self.execute(statement.driver.clone(), &ask.values, page)
                    .await
            }
            Work::Text(statement) => Box::pin(self.text(statement, &ask.values, page)).await,
            Work::Batch(user) => Ok((
                self.send_batch(user.batch.clone(), &user.values).await?,
                PagingStateResponse::NoMorePages,
            )),
        }
    }

    pub(super) async fn execute(
        &self,
        mut statement: PreparedStatement,
        values: &BoundValues,
        page: Option<PagingState>,
    ) -> Paged {
        statement.set_load_balancing_policy(self.depart());
        statement.set_request_timeout(self.time_left());
        match page {
            Some(state) => {
                self.session()
                    .execute_single_page(&statement, values, state)
                    .await
            }
            None => Ok((
                self.session().execute_unpaged(&statement, values).await?,
                PagingStateResponse::NoMorePages,
            )),
        }
    }

    async fn send_batch(
        &self,
        mut batch: Batch,
        values: impl BatchValues,
    ) -> Result<QueryResult, ExecutionError> {
        batch.set_load_balancing_policy(self.depart());
        batch.set_request_timeout(self.time_left());
        self.session().batch(&batch, values).await
    }

    /// Sends writes that the planner put together.
    pub(super) async fn batch(&self, calls: &[Call], size: BatchSize) -> Verdict {
        let is_counter = write_shape(&calls[0]).is_counter;
        let summed: Vec<_>;
        let members: Vec<(&Call, &BoundValues)> = if is_counter {
            let sums = sum_increments(calls.iter().map(as_increment)).into_iter();
            summed = sums
                .map(|(first, cells)| (&calls[first], BoundValues::from_cells(cells)))
                .collect();
            summed
                .iter()
                .map(|(call, values)| (*call, values))
                .collect()
        } else {
            calls.iter().map(|call| (call, &call.ask.values)).collect()
        };
        let mut batch = Batch::new_with_statements(
            if is_counter {
                BatchType::Counter
            } else {
                BatchType::Unlogged
            },
            members
                .iter()
                .map(|(call, _)| statement(call).driver.clone().into())
                .collect(),
        );
        self.route.settings.apply_to_batch(&mut batch);
        let values: Vec<_> = members.into_iter().map(|(_, values)| values).collect();
        let learn = |message: &str| self.shared.limits.lock().learn_from_batch(message, size);
        match self.send_batch(batch, values).await {
            Ok(result) => {
                result.warnings().for_each(learn);
                Verdict::All(Rows::of_page(result, PagingStateResponse::NoMorePages, 0))
            }
            Err(error) => {
                failure::from_server(&error).inspect(|(_, message)| learn(message));
                let is_about_a_member = !failure::is_passing(&error);
                match self.error(error) {
                    error if is_about_a_member && error.outcome() == Outcome::NotApplied => {
                        Verdict::Split
                    }
                    error => Verdict::All(Err(error)),
                }
            }
        }
    }
}

fn statement(call: &Call) -> &Prepared {
    call.ask
        .prepared()
        .expect("only prepared writes are batched")
}

fn write_shape(call: &Call) -> &WriteShape {
    statement(call)
        .known
        .write_shape()
        .expect("it was planned into a batch")
}

fn as_increment(call: &Call) -> Increment<'_> {
    Increment {
        statement: Arc::as_ptr(&statement(call).known).addr(),
        amounts: &write_shape(call).amounts,
        values: call.ask.values.as_bytes(),
    }
}

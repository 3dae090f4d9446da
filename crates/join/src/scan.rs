//! Reads the pages of one table, with retries.

use std::time::Duration;

use query_group::{Client, Rows};
use scylla::deserialize::row::ColumnIterator;
use scylla::errors::{
    DbError, DeserializationError, ExecutionError, RequestAttemptError, TypeCheckError,
};
use scylla::frame::response::result::ColumnSpec;
use scylla::response::{PagingState, PagingStateResponse};
use scylla::routing::Token;
use scylla::statement::Consistency;
use scylla::statement::prepared::PreparedStatement;

use crate::page::{BadPage, Layout, Page};
use crate::{Error, OwnedRow, Segment};

/// The pause before a first retry. It doubles, so that a struggling node gets time to recover.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub(crate) struct PageOptions {
    pub(crate) size: i32,
    pub(crate) retries: u32,
    pub(crate) timeout: Option<Duration>,
    pub(crate) consistency: Option<Consistency>,
}

#[derive(Debug)]
pub(crate) struct Scan {
    db: Client,
    table: String,
    statement: PreparedStatement,
    /// The columns that the row type was checked against.
    specs: Vec<ColumnSpec<'static>>,
    layout: Layout,
    retries: u32,
}

impl Scan {
    pub(crate) fn new<R: OwnedRow>(
        db: Client,
        table: String,
        mut statement: PreparedStatement,
        layout: Layout,
        options: PageOptions,
    ) -> Result<Self, Error> {
        let specs = statement
            .get_current_result_set_col_specs()
            .get()
            .as_slice()
            .to_vec();
        if let Err(source) = R::type_check(&specs[..layout.wanted]) {
            return Err(Error::RowType { table, source });
        }
        statement.set_is_idempotent(true);
        statement.set_page_size(options.size);
        statement.set_request_timeout(options.timeout);
        if let Some(consistency) = options.consistency {
            statement.set_consistency(consistency);
        }
        Ok(Self {
            db,
            table,
            statement,
            specs,
            layout,
            retries: options.retries,
        })
    }

    pub(crate) fn table(&self) -> &str {
        &self.table
    }

    pub(crate) fn wanted(&self) -> &[ColumnSpec<'static>] {
        &self.specs[..self.layout.wanted]
    }

    pub(crate) fn undecodable(&self, segment: Segment, source: DeserializationError) -> Error {
        Error::Decode {
            table: self.table.clone(),
            segment,
            source,
        }
    }

    pub(crate) async fn page(&self, segment: Segment, from: PagingState) -> Result<Page, Error> {
        let table = || self.table.clone();
        let failed = |source| Error::Read {
            table: table(),
            segment,
            source,
        };
        let (rows, paging) = self.request(segment, from).await.map_err(failed)?;
        let types = rows.column_specs();
        if !types
            .iter()
            .map(ColumnSpec::typ)
            .eq(self.specs.iter().map(ColumnSpec::typ))
        {
            return Err(Error::RowType {
                table: table(),
                source: TypeCheckError::new(SchemaChanged),
            });
        }
        let raw = rows
            .rows::<ColumnIterator<'_, '_>>()
            .map_err(|cause| failed(cause.into()))?;
        let next = paging.into_paging_control_flow().continue_value();
        Page::index(raw, &self.layout, segment, next).map_err(|bad| match bad {
            BadPage::Malformed(source) => self.undecodable(segment, source),
            BadPage::KeyOrder => Error::KeyOrder {
                table: table(),
                segment,
            },
        })
    }

    /// Every attempt starts from the same paging state, so no row is lost or repeated.
    async fn request(
        &self,
        segment: Segment,
        from: PagingState,
    ) -> Result<(Rows, PagingStateResponse), query_group::Error> {
        let (near, bounds) = (Token::new(segment.end()), (segment.start(), segment.end()));
        let mut statement = self.statement.clone();
        let mut pause = FIRST_PAUSE;
        let mut retries = self.retries;
        loop {
            match self
                .db
                .query_page_near(near, &statement, bounds, from.clone())
                .await
            {
                Err(error) if retries > 0 && error.driver().is_some_and(may_pass) => {
                    tracing::warn!(table = self.table, %segment, %error, "retrying a page");
                    // The page's own size may be why it timed out.
                    if error.driver().is_some_and(is_timeout) {
                        statement.set_page_size((statement.get_page_size() / 2).max(1));
                    }
                }
                outcome => return outcome,
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            retries -= 1;
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the columns' types have changed since the join was prepared")]
struct SchemaChanged;

fn is_timeout(error: &ExecutionError) -> bool {
    matches!(
        error,
        ExecutionError::RequestTimeout(_)
            | ExecutionError::LastAttemptError(RequestAttemptError::DbError(
                DbError::ReadTimeout { .. },
                _
            ))
    )
}

/// Whether the same request may succeed a little later.
fn may_pass(error: &ExecutionError) -> bool {
    use RequestAttemptError as Attempt;
    is_timeout(error)
        || matches!(
            error,
            ExecutionError::ConnectionPoolError(_)
                | ExecutionError::LastAttemptError(
                    Attempt::BrokenConnectionError(_)
                        | Attempt::UnableToAllocStreamId
                        | Attempt::DbError(
                            DbError::Unavailable { .. }
                                | DbError::Overloaded
                                | DbError::IsBootstrapping
                                | DbError::RateLimitReached { .. },
                            _,
                        )
                )
        )
}

//! Reads the pages of one table, with retries.

use std::time::Duration;

use query_group::{Client, Rows};
use scylla::deserialize::row::ColumnIterator;
use scylla::errors::{
    DbError, DeserializationError, ExecutionError, RequestAttemptError, TypeCheckError,
};
use scylla::frame::response::result::ColumnSpec;
use scylla::response::PagingState;
use scylla::routing::Token;
use scylla::statement::Consistency;
use scylla::statement::prepared::PreparedStatement;

use crate::page::{BadPage, Layout, Page, Position};
use crate::{Error, OwnedRow, Segment};

/// The pause before a first retry. It doubles, so that a struggling node gets time to recover.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// After a page has been halved, each one is larger by this part. So a table that needs small pages
/// fails only about one in six, and a passing fault does not slow the rest of a long segment.
const REGROWTH: i32 = 8;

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

    pub(crate) fn start(&self) -> Position {
        Position {
            state: PagingState::start(),
            page_size: self.statement.get_page_size(),
        }
    }

    pub(crate) async fn page(&self, segment: Segment, from: Position) -> Result<Page, Error> {
        let table = || self.table.clone();
        let failed = |source| Error::Read {
            table: table(),
            segment,
            source,
        };
        let (rows, next) = self.request(segment, from).await.map_err(failed)?;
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
        from: Position,
    ) -> Result<(Rows, Option<Position>), query_group::Error> {
        let (near, bounds) = (Token::new(segment.end()), (segment.start(), segment.end()));
        let mut statement = self.statement.clone();
        statement.set_page_size(from.page_size);
        let mut pause = FIRST_PAUSE;
        let mut retries = self.retries;
        loop {
            match self
                .db
                .query_page_near(near, &statement, bounds, from.state.clone())
                .await
            {
                Err(error) if retries > 0 && error.driver().is_some_and(may_pass) => {
                    tracing::warn!(table = self.table, %segment, %error, "retrying a page");
                    if error.driver().is_some_and(may_be_too_large) {
                        statement.set_page_size((statement.get_page_size() / 2).max(1));
                    }
                }
                Err(error) => return Err(error),
                Ok((rows, paging)) => {
                    let size = statement.get_page_size();
                    let grown = size.saturating_add(size / REGROWTH + 1);
                    let page_size = grown.min(self.statement.get_page_size());
                    let state = paging.into_paging_control_flow().continue_value();
                    return Ok((rows, state.map(|state| Position { state, page_size })));
                }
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

/// Whether a smaller page may succeed. A replica fails a read that passes its limit of tombstones or bytes.
fn may_be_too_large(error: &ExecutionError) -> bool {
    matches!(
        error,
        ExecutionError::RequestTimeout(_)
            | ExecutionError::LastAttemptError(RequestAttemptError::DbError(
                DbError::ReadTimeout { .. } | DbError::ReadFailure { .. },
                _
            ))
    )
}

/// Whether the same request may succeed a little later.
fn may_pass(error: &ExecutionError) -> bool {
    use RequestAttemptError as Attempt;
    may_be_too_large(error)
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

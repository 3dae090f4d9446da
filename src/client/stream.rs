//! Typed rows of a result that is too large to hold.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::Stream;
use parking_lot::Mutex;
use scylla::deserialize::row::DeserializeRow;
use scylla::errors::{DeserializationError, SerializationError};
use scylla::response::{PagingState, PagingStateResponse};
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tracing::Instrument;

use super::statement::Source;
use super::{BoundValues, Client, Error, IntoStatement, Rows};

type NextPage = Result<(Rows, PagingStateResponse), Error>;

impl Client {
    /// Streams the rows of a read, for results too large to hold. It is never fused.
    ///
    /// It returns with the first page, which travels in the group's flush. A task then fetches
    /// ahead, outside the group. At most three pages are in memory: the one being read, and two
    /// more. The statement sets their size, and its timeout counts for each page.
    ///
    /// ```no_run
    /// # async fn sum(db: &query_group::Client) -> Result<(), query_group::Error> {
    /// use futures::TryStreamExt;
    ///
    /// let mut heroes = db.query_stream::<(i32, String)>("SELECT id, name FROM heroes", ()).await?;
    /// while let Some((id, name)) = heroes.try_next().await? {
    ///     println!("{id}: {name}");
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Dropping
    ///
    /// Dropping the future is as for [`Self::query`]. Dropping the stream stops the fetching.
    pub async fn query_stream<R: for<'a> DeserializeRow<'a, 'a>>(
        &self,
        statement: impl IntoStatement,
        values: impl SerializeRow,
    ) -> Result<RowStream<R>, Error> {
        let bound = Mutex::default();
        let values = Keeping {
            values,
            bound: &bound,
        };
        let start = PagingState::start();
        let (first, next) = self.query_page(&statement, values, start).await?;
        let rows = decode(&first)?;
        let later = match next {
            PagingStateResponse::NoMorePages => None,
            PagingStateResponse::HasMorePages { state } => Some(match statement.source() {
                Source::Prepared(it) => self.fetch_ahead(it.clone(), bound.into_inner(), state),
                text => self.fetch_ahead(text.unprepared(), bound.into_inner(), state),
            }),
        };
        Ok(RowStream { rows, later })
    }

    fn fetch_ahead(
        &self,
        statement: impl IntoStatement + Send + Sync + 'static,
        values: BoundValues,
        mut state: PagingState,
    ) -> LaterPages {
        let (client, (sender, pages)) = (self.clone(), mpsc::channel(1));
        let fetch = async move {
            loop {
                let page = client.query_page(&statement, &values, state).await;
                let next = page.as_ref().ok().map(|(_, next)| next.clone());
                state = match (sender.send(page).await, next) {
                    (Ok(()), Some(PagingStateResponse::HasMorePages { state })) => state,
                    _ => return,
                };
            }
        };
        // A span of its own, so that fetching does not prolong the caller's.
        let span = tracing::debug_span!(target: crate::group::TARGET, "stream");
        let task = tokio::spawn(fetch.instrument(span)).abort_handle();
        LaterPages { pages, task }
    }
}

/// Keeps the values as they were bound, so that later pages need not borrow the caller's.
struct Keeping<'a, V> {
    values: V,
    bound: &'a Mutex<BoundValues>,
}

impl<V: SerializeRow> SerializeRow for Keeping<'_, V> {
    fn serialize(
        &self,
        context: &RowSerializationContext<'_>,
        writer: &mut RowWriter,
    ) -> Result<(), SerializationError> {
        let mut bound = self.bound.lock();
        *bound = BoundValues::of(context.columns(), &self.values)?;
        bound.serialize(context, writer)
    }

    fn is_empty(&self) -> bool {
        self.values.is_empty()
    }
}

/// The rows of [`Client::query_stream`].
///
/// A row that cannot be decoded is an error, and the stream goes on. A page that fails, or whose
/// columns no longer fit `R`, is an error that ends it. Dropping a pending `next()` loses no row.
#[must_use = "streams do nothing unless polled"]
pub struct RowStream<R> {
    rows: Decoded<R>,
    /// `None` once the last page, or an error, has been taken.
    later: Option<LaterPages>,
}

type Decoded<R> = std::vec::IntoIter<Result<R, DeserializationError>>;

struct LaterPages {
    pages: mpsc::Receiver<NextPage>,
    task: AbortHandle,
}

impl Drop for LaterPages {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn decode<R: for<'a> DeserializeRow<'a, 'a>>(page: &Rows) -> Result<Decoded<R>, Error> {
    Ok(Vec::from_iter(page.rows()?).into_iter())
}

impl<R> Unpin for RowStream<R> {}

impl<R: for<'a> DeserializeRow<'a, 'a>> Stream for RowStream<R> {
    type Item = Result<R, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        loop {
            if let Some(row) = this.rows.next() {
                return Poll::Ready(Some(row.map_err(Error::from)));
            }
            let Some(later) = &mut this.later else {
                return Poll::Ready(None);
            };
            let page = ready!(later.pages.poll_recv(cx));
            let later = this.later.take();
            // A task that ended with its runtime must not look like the end of the rows.
            let (page, next) = page.unwrap_or_else(|| Err(Error::stopped()))?;
            this.rows = decode(&page)?;
            this.later = later.filter(|_| !next.finished());
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let here = self.rows.len();
        (here, self.later.is_none().then_some(here))
    }
}

impl<R> fmt::Debug for RowStream<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RowStream")
            .field("rows_left_in_page", &self.rows.len())
            .field("has_more_pages", &self.later.is_some())
            .finish()
    }
}

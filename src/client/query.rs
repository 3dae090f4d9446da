//! Awaited queries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use scylla::frame::response::result::ColumnSpec;
use scylla::response::{PagingState, PagingStateResponse};
use scylla::routing::Token;
use scylla::serialize::row::SerializeRow;
use tokio::time::timeout;
use tracing::Span;

use super::rebind::Rebind;
use super::statement::Source;
use super::{BoundValues, Client, Error, IntoStatement, Rows};
use crate::cql::Verb;
use crate::dispatch::{
    Ask, Found, GRACE, Overrides, Pending, Prepared, Query, Wanted, Work, now, spans,
};

/// The one page that a call wants, and where to ask for it.
type PageWanted = Option<(PagingState, Option<Token>)>;

impl Client {
    /// Runs a read or a write, and returns all its rows.
    ///
    /// In a group it waits for the group's next flush; outside one it is sent at once. Text is
    /// prepared once and cached. The statement's settings hold, and its timeout runs from the
    /// first poll until the last page.
    ///
    /// # Dropping
    ///
    /// A read that has not been sent never is. A write that has been polled is still sent, before
    /// any later call on its partition, unless its text was still being prepared.
    pub async fn query(
        &self,
        statement: impl IntoStatement,
        values: impl SerializeRow,
    ) -> Result<Rows, Error> {
        let Some(pending) = self.start(statement.source(), &values) else {
            // Boxed, to keep the usual caller's future small.
            return Box::pin(self.run(statement.source(), values, None)).await;
        };
        pending.await
    }

    /// Reads one page, and returns the driver's state for the next. It is never fused.
    ///
    /// Dropping it is as for [`Self::query`].
    pub async fn query_page(
        &self,
        statement: impl IntoStatement,
        values: impl SerializeRow,
        paging_state: PagingState,
    ) -> Result<(Rows, PagingStateResponse), Error> {
        self.run(statement.source(), values, Some((paging_state, None)))
            .await
            .map(with_next)
    }

    /// [`Self::query_page`] for a statement that names no partition, such as a scan of a token
    /// range. It is sent to the replicas of `token`.
    ///
    /// Dropping it is as for [`Self::query`].
    pub async fn query_page_near(
        &self,
        token: Token,
        statement: impl IntoStatement,
        values: impl SerializeRow,
        paging_state: PagingState,
    ) -> Result<(Rows, PagingStateResponse), Error> {
        self.run(
            statement.source(),
            values,
            Some((paging_state, Some(token))),
        )
        .await
        .map(with_next)
    }

    /// The usual call: its statement is known and its values fit.
    fn start(&self, source: Source, values: &impl SerializeRow) -> Option<Pending<'_>> {
        let statement = self
            .cached(source)
            .filter(|statement| statement.known.is_settled())?;
        let values =
            BoundValues::of(statement.driver.get_variable_col_specs().as_slice(), values).ok()?;
        let ask = self.ask(
            Work::Prepared(statement),
            values,
            now(),
            &spans::query(source.text()),
        );
        Some(self.link().query(ask).answer(&self.queries))
    }

    /// Any call.
    async fn run(
        &self,
        source: Source<'_>,
        values: impl SerializeRow,
        page: PageWanted,
    ) -> Result<Rows, Error> {
        let (called, span) = (now(), spans::query(source.text()));
        let bound = self.bind(source, values, called).await;
        let (work, values) = bound.inspect_err(|error| spans::record_failure(&span, error))?;
        let mut ask = self.ask(work, values, called, &span);
        if let Some((state, near)) = page {
            ask.page = Some(Box::new(state));
            ask.token = ask.token.or(near.map(|token| token.value()));
        }
        let mut query = self.link().query(ask);
        self.settle(&mut query).await;
        query.answer(&self.queries).await
    }

    async fn bind(
        &self,
        source: Source<'_>,
        values: impl SerializeRow,
        called: Instant,
    ) -> Result<(Work, BoundValues), Error> {
        let mut rebind = Rebind::once(self.catalog());
        loop {
            let found = match self.cached(source) {
                Some(statement) => Found::Prepared(statement),
                None if values.is_empty() && Verb::of(source.text()) == Verb::Other => {
                    Found::Text(Arc::new([]))
                }
                None => self.prepare(source, &source.overrides(), called).await?,
            };
            match (BoundValues::of(found.markers(), &values), found) {
                (Err(_), Found::Prepared(statement)) if rebind.is_due([&statement]) => {}
                (bound, Found::Prepared(statement)) => {
                    return Ok((Work::Prepared(statement), bound?));
                }
                (bound, Found::Text(_)) => {
                    return Ok((Work::Text(Box::new(source.unprepared())), bound?));
                }
            }
        }
    }

    pub(super) fn ask(
        &self,
        work: Work,
        values: BoundValues,
        called: Instant,
        span: &Span,
    ) -> Box<Ask> {
        let span = (!span.is_disabled()).then(|| Box::new(span.clone()));
        let mut ask = Box::new(Ask {
            id: 0,
            work,
            values,
            page: None,
            token: None,
            called,
            span,
        });
        if let Work::Prepared(statement) = &ask.work {
            ask.token = statement.known.token(ask.values.as_bytes());
            if let Some((span, reason)) = ask
                .span
                .as_ref()
                .and_then(|span| Some((span, self.obstacle(statement)?)))
            {
                span.record("unfused", tracing::field::display(reason));
            }
        }
        ask
    }

    /// The statement with its settings, if that needs no wait.
    pub(super) fn cached(&self, source: Source) -> Option<Arc<Prepared>> {
        match source {
            Source::Prepared(statement) => Some(self.catalog().adopt(statement)),
            _ => Some(source.configure(self.catalog().text(source.text())?)),
        }
    }

    /// Prepares text, as a query of the caller's group.
    pub(super) async fn prepare(
        &self,
        source: Source<'_>,
        settings: &Overrides<'_>,
        called: Instant,
    ) -> Result<Found, Error> {
        let hurry = called + self.patience(settings);
        let preparing = self
            .prepares
            .call(Wanted::Text(source.text().to_owned(), hurry));
        let found = self
            .in_time(settings, called, preparing)
            .await?
            .map_err(|_| Error::stopped().for_unsent())?;
        Ok(match found? {
            Found::Prepared(statement) => Found::Prepared(source.configure(statement)),
            text => text,
        })
    }

    /// Prepares text outside any group, and waits for every node.
    pub(super) async fn prepare_fully(&self, source: Source<'_>) -> Result<Arc<Prepared>, Error> {
        let preparing = self.catalog().prepare_fully(source.text());
        Ok(source.configure(
            self.in_time(&source.overrides(), now(), preparing)
                .await??,
        ))
    }

    async fn in_time<T>(
        &self,
        settings: &Overrides<'_>,
        called: Instant,
        work: impl Future<Output = T>,
    ) -> Result<T, Error> {
        match settings.timeout(self.session()) {
            Some(whole) => timeout(whole.saturating_sub(now() - called), work)
                .await
                .map_err(|_| Error::expired(whole)),
            None => Ok(work.await),
        }
    }

    async fn settle(&self, query: &mut Query) {
        let ask = query.ask_mut();
        if let Work::Prepared(statement) = &mut ask.work
            && !statement.known.is_settled()
        {
            *statement = self.settled(statement, ask.called).await;
            ask.token = statement.known.token(ask.values.as_bytes()).or(ask.token);
        }
    }

    /// How much of its time a call spends waiting for what it could be sent without.
    fn patience(&self, settings: &Overrides<'_>) -> Duration {
        let whole = settings.timeout(self.session()).unwrap_or(Duration::MAX);
        (whole / 4).min(8 * GRACE)
    }

    /// Waits a little for a statement's schema and its fused forms. It can be sent without them.
    pub(super) async fn settled(
        &self,
        statement: &Arc<Prepared>,
        called: Instant,
    ) -> Arc<Prepared> {
        let patience = self
            .patience(&(&statement.driver).into())
            .saturating_sub(now() - called);
        if patience.is_zero() {
            return Arc::clone(statement);
        }
        match timeout(
            patience,
            self.prepares
                .call(Wanted::Settled(Arc::clone(&statement.known))),
        )
        .await
        {
            Ok(Ok(Ok(Found::Prepared(settled)))) => settled.with_settings_of(&statement.driver),
            _ => Arc::clone(statement),
        }
    }
}

impl Found {
    pub(super) fn markers(&self) -> &[ColumnSpec<'static>] {
        match self {
            Self::Prepared(statement) => statement.driver.get_variable_col_specs().as_slice(),
            Self::Text(markers) => markers,
        }
    }
}

fn with_next(rows: Rows) -> (Rows, PagingStateResponse) {
    let next = rows.first_page().next.clone();
    (rows, next)
}

//! The user's own batches.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use futures::future::try_join_all;
use scylla::serialize::batch::{BatchValues, BatchValuesIterator};
use scylla::statement::batch::{Batch, BatchStatement};

use super::rebind::Rebind;
use super::statement::Source;
use super::{BoundValues, Client, Error, Rows};
use crate::dispatch::{Found, Overrides, UserBatch, Work, now, spans};

impl Client {
    /// Sends a batch whole, in the group's next flush. The rows are those of a conditional batch.
    ///
    /// Statements given as text with values are prepared once and cached.
    ///
    /// # Dropping
    ///
    /// A batch that has been polled is still sent, unless its text was still being prepared.
    pub async fn batch(&self, batch: &Batch, values: impl BatchValues) -> Result<Rows, Error> {
        let (called, span) = (now(), spans::query(Work::BATCH_TEXT));
        let bound = Box::pin(self.prepare_and_bind(batch, values, called)).await;
        let user = bound.inspect_err(|error| spans::record_failure(&span, error))?;
        let ask = self.ask(
            Work::Batch(Box::new(user)),
            BoundValues::default(),
            called,
            &span,
        );
        self.link().query(ask).answer(&self.queries).await
    }

    async fn prepare_and_bind(
        &self,
        batch: &Batch,
        values: impl BatchValues,
        called: Instant,
    ) -> Result<UserBatch, Error> {
        let mut rebind = Rebind::once(self.catalog());
        loop {
            let texts = self
                .prepare_all(batch, texts_with_values(batch, &values), called)
                .await?;
            let statements = texts.values().filter_map(|found| match found {
                Found::Prepared(statement) => Some(statement),
                Found::Text(_) => None,
            });
            match self.bind_batch(batch, &values, &texts) {
                Err(_) if rebind.is_due(statements) => {}
                user => return user,
            }
        }
    }

    async fn prepare_all<'a>(
        &self,
        batch: &Batch,
        texts: Vec<&'a str>,
        called: Instant,
    ) -> Result<HashMap<&'a str, Found>, Error> {
        let settings = &Overrides::from(batch);
        let prepare = |text| async move {
            let found = match self.cached(Source::Text(text)) {
                Some(statement) => Found::Prepared(statement),
                None => self.prepare(Source::Text(text), settings, called).await?,
            };
            Ok::<_, Error>((text, found))
        };
        let all = try_join_all(texts.into_iter().map(prepare)).await?;
        Ok(all.into_iter().collect())
    }

    fn bind_batch(
        &self,
        batch: &Batch,
        values: &impl BatchValues,
        texts: &HashMap<&str, Found>,
    ) -> Result<UserBatch, Error> {
        let mut user = UserBatch {
            batch: batch.clone(),
            values: Vec::new(),
            scopes: Some(Vec::new()),
        };
        let mut rows = values.batch_values_iter();
        for member in &mut user.batch.statements {
            let found = match member {
                BatchStatement::PreparedStatement(statement) => {
                    Some(Found::Prepared(self.catalog().adopt(statement)))
                }
                BatchStatement::Query(statement) => texts.get(statement.contents.as_str()).cloned(),
                _ => None,
            }
            .unwrap_or_else(|| Found::Text(Arc::new([])));
            let (bound, written) = BoundValues::written(found.markers(), |context, writer| {
                rows.serialize_next(context, writer)
            });
            // The driver reports too few rows of values, and below too many.
            let Some(()) = written.transpose()? else {
                break;
            };
            let mut scope = None;
            if let Found::Prepared(statement) = found {
                scope = statement.scope(statement.known.token(bound.as_bytes()));
                *member = statement.driver.clone().into();
            }
            user.scopes = user.scopes.zip(scope).map(|(mut scopes, scope)| {
                scopes.push(scope);
                scopes
            });
            user.values.push(bound);
        }
        user.values.extend(std::iter::from_fn(|| {
            rows.skip_next().map(|()| BoundValues::default())
        }));
        Ok(user)
    }
}

fn texts_with_values<'a>(batch: &'a Batch, values: &impl BatchValues) -> Vec<&'a str> {
    let mut rows = values.batch_values_iter();
    let mut texts: Vec<_> = (batch.statements.iter())
        .filter_map(|member| match (rows.is_empty_next(), member) {
            (Some(false), BatchStatement::Query(statement)) => Some(statement.contents.as_str()),
            _ => None,
        })
        .collect();
    texts.sort_unstable();
    texts.dedup();
    texts
}

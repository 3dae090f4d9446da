//! Sends a statement that is not prepared.

use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use scylla::errors::SerializationError;
use scylla::response::{PagingState, PagingStateResponse};
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;
use scylla::statement::unprepared::Statement;
use tokio::time::timeout;

use super::pulse::SILENCE;
use super::send::{Paged, Sender};
use crate::BoundValues;
use crate::cql::Verb;

/// The driver prepares text on the node that is to run it, and only then binds its values.
/// Until it has, nothing can have been run.
struct Watched<'a> {
    values: &'a BoundValues,
    were_bound: AtomicBool,
}

impl SerializeRow for Watched<'_> {
    fn serialize(
        &self,
        markers: &RowSerializationContext<'_>,
        writer: &mut RowWriter,
    ) -> Result<(), SerializationError> {
        self.were_bound.store(true, Relaxed);
        self.values.serialize(markers, writer)
    }

    /// Text without values would be run at once.
    fn is_empty(&self) -> bool {
        false
    }
}

impl Sender<'_> {
    /// A read or a write is sent as text because some node has not answered its prepare, so it
    /// moves on from a node that does not answer this one.
    pub(super) async fn text(
        &self,
        statement: &Statement,
        values: &BoundValues,
        page: Option<PagingState>,
    ) -> Paged {
        let is_never_prepared = values.is_empty() && Verb::of(&statement.contents) == Verb::Other;
        if is_never_prepared || self.route.slot.place.nodes.len() < 2 {
            return self.text_once(statement, values, page).await;
        }
        let mut patience = SILENCE;
        loop {
            // Doubled, so that a cluster that is only slow is asked few times.
            patience *= 2;
            let watched = Watched {
                values,
                were_bound: false.into(),
            };
            let mut attempt = pin!(self.text_once(statement, &watched, page.clone()));
            match timeout(patience, &mut attempt).await {
                Ok(result) => return result,
                Err(_) if watched.were_bound.load(Relaxed) => return attempt.await,
                Err(_) => {}
            }
        }
    }

    async fn text_once(
        &self,
        statement: &Statement,
        values: impl SerializeRow,
        page: Option<PagingState>,
    ) -> Paged {
        let mut statement = statement.clone();
        statement.set_load_balancing_policy(self.depart());
        statement.set_request_timeout(self.time_left());
        match page {
            Some(state) => {
                Box::pin(self.session().query_single_page(statement, values, state)).await
            }
            None => Ok((
                Box::pin(self.session().query_unpaged(statement, values)).await?,
                PagingStateResponse::NoMorePages,
            )),
        }
    }
}

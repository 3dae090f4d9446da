//! Prepares each statement and its fused forms once, however many callers want it.

use std::future::pending;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use foldhash::HashMap;
use futures::future::join_all;
use parking_lot::Mutex;
use scylla::client::session::Session;
use scylla::errors::{DbError, ExecutionError, SerializationError};
use scylla::frame::response::result::ColumnSpec;
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;
use scylla::statement::prepared::PreparedStatement;
use tokio::sync::watch;
use tokio::time::{sleep, timeout, timeout_at};

use super::statement::Known;
use super::{Catalog, Prepared, failure, now};
use crate::cql::{Bind, Form};
use crate::{Backend, Error, Reply};

/// The driver prepares on every node and waits for all of them. After this long one may be
/// frozen, and callers go on without.
pub(crate) const GRACE: Duration = Duration::from_secs(1);
/// How long prepares of one flush wait for each other, so that their queries leave together.
/// Longer, and a slow one would use up the time of the others' callers.
const TOGETHER: Duration = Duration::from_millis(200);
/// The driver gives a prepare no timeout. Its default keepalive ends a dead connection in half this.
const PREPARE_TIMEOUT: Duration = Duration::from_secs(120);
/// Each try asks one node; this many are all but sure to find one that answers.
const SINGLE_NODE_TRIES: usize = 16;
/// The pause before a fused form is prepared again after a passing failure.
const FORM_RETRY: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) enum Wanted {
    /// From this time on, it will do without its schema and its forms.
    Text(String, Instant),
    /// The schema and the forms of a prepared statement.
    Settled(Arc<Known>),
}

#[derive(Clone, Debug)]
pub(crate) enum Found {
    Prepared(Arc<Prepared>),
    /// Only the types of its markers, with which it can be sent as text.
    Text(Arc<[ColumnSpec<'static>]>),
}

type Progress = Option<Result<Found, Error>>;

impl Found {
    /// False while a prepared statement's schema or forms are on their way.
    fn is_whole(&self) -> bool {
        !matches!(self, Self::Prepared(statement) if !statement.known.is_settled())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum FlightKey {
    Text(Option<Arc<String>>, String),
    /// The address of a [`Known`], which its flight keeps alive.
    Known(usize),
}

/// The prepares under way.
#[derive(Debug, Default)]
pub(super) struct Flights(Mutex<HashMap<FlightKey, watch::Receiver<Progress>>>);

/// Makes a prepare a query, so that its group waits for it and its callers resume together.
#[derive(Debug)]
pub(crate) struct Preparer(pub(crate) Arc<Catalog>);

#[async_trait]
impl Backend for Preparer {
    type Query = Wanted;
    type Answer = Result<Found, Error>;

    async fn flush(&self, queries: Vec<(Wanted, Reply<Self::Answer>)>) {
        let start = |(wanted, reply)| match wanted {
            Wanted::Text(text, hurry) => (self.0.prepare(text), hurry, reply),
            Wanted::Settled(known) => (self.0.settle(known), now(), reply),
        };
        let mut waiting: Vec<_> = queries.into_iter().map(start).collect();
        while !waiting.is_empty() {
            let all = async {
                for (flight, hurry, _) in &waiting {
                    let _ =
                        timeout_at((*hurry).into(), first(flight.clone(), Found::is_whole)).await;
                    let _ = first(flight.clone(), |_| true).await;
                }
            };
            let _ = timeout(TOGETHER, all).await;
            let mut answers = Vec::new();
            let ended = waiting.extract_if(.., |(flight, hurry, _)| {
                let has_answer = match &*flight.borrow() {
                    Some(Ok(found)) => found.is_whole() || *hurry <= now(),
                    progress => progress.is_some(),
                };
                has_answer || flight.has_changed().is_err()
            });
            for (flight, _, reply) in ended.collect::<Vec<_>>() {
                answers.push((reply, first(flight, |_| true).await));
            }
            Reply::send_all(answers);
        }
    }
}

/// The first error of a flight, or the first finding that `will_do`.
async fn first(
    mut flight: watch::Receiver<Progress>,
    will_do: fn(&Found) -> bool,
) -> Result<Found, Error> {
    let progress = flight
        .wait_for(|progress| {
            progress
                .as_ref()
                .is_some_and(|found| found.as_ref().map_or(true, will_do))
        })
        .await;
    progress
        .ok()
        .and_then(|progress| progress.clone())
        .unwrap_or_else(|| Err(Error::stopped().for_unsent()))
}

async fn prepared(flight: watch::Receiver<Progress>) -> Result<Arc<Prepared>, Error> {
    let is_settled = |found: &Found| matches!(found, Found::Prepared(_)) && found.is_whole();
    match first(flight, is_settled).await? {
        Found::Prepared(statement) => Ok(statement),
        Found::Text(_) => unreachable!("only a prepared statement would do"),
    }
}

impl Catalog {
    /// Waits, outside any group, until `text` is prepared on every node.
    pub(crate) async fn prepare_fully(
        self: &Arc<Self>,
        text: &str,
    ) -> Result<Arc<Prepared>, Error> {
        prepared(self.prepare(text.to_owned())).await
    }

    fn prepare(self: &Arc<Self>, text: String) -> watch::Receiver<Progress> {
        let keyspace = self.session.get_keyspace();
        let key = FlightKey::Text(keyspace.clone(), text.clone());
        self.fly(key, |catalog, progress| async move {
            if let Some(statement) = catalog.text(&text) {
                return Ok(statement);
            }
            let mut preparing = pin!(prepare_on_all(&catalog.session, &text));
            let driver = tokio::select! {
                driver = &mut preparing => driver,
                types = marker_types_from_one_node(&catalog.session, &text) => {
                    progress.send_replace(Some(Ok(Found::Text(types?))));
                    preparing.await
                }
            }?;
            let adopted = catalog.adopt(&driver);
            let settling = catalog.settle(Arc::clone(&adopted.known));
            // Each caller's timeout says how long it can wait for the rest.
            if !adopted.known.is_settled() {
                progress.send_replace(Some(Ok(Found::Prepared(adopted))));
            }
            let settled = prepared(settling).await?;
            Ok(catalog.insert_text(driver, Arc::clone(&settled.known), keyspace))
        })
    }

    pub(super) fn settle(self: &Arc<Self>, known: Arc<Known>) -> watch::Receiver<Progress> {
        self.fly(
            FlightKey::Known(Arc::as_ptr(&known).addr()),
            |catalog, _| async move {
                if let Some(settled) = catalog
                    .cached(&known.original)
                    .filter(|cached| cached.known.is_settled())
                {
                    return Ok(settled);
                }
                let mut current = Arc::clone(&known);
                // The driver hears of other clients' tables only once a minute.
                if catalog.doubts_schema.swap(false, Relaxed) || known.lacks_schema() {
                    let _ = timeout(GRACE, catalog.session.refresh_metadata()).await;
                    current = Arc::new(Known::new(known.original.clone(), &catalog.session));
                }
                let prepare = |form| {
                    tokio::spawn(prepare_form(
                        Arc::downgrade(&catalog.session),
                        Arc::downgrade(&current),
                        form,
                    ))
                };
                let _ = timeout(GRACE, join_all((0..current.forms.len()).map(prepare))).await;
                current.is_settled.store(true, Relaxed);
                Ok(catalog.insert(current))
            },
        )
    }

    /// Joins the flight for `key`, or starts `work` as it.
    fn fly<F>(
        self: &Arc<Self>,
        key: FlightKey,
        work: impl FnOnce(Arc<Self>, watch::Sender<Progress>) -> F,
    ) -> watch::Receiver<Progress>
    where
        F: Future<Output = Result<Arc<Prepared>, Error>> + Send + 'static,
    {
        let mut flights = self.flights.0.lock();
        // A flight without a sender went down with its runtime.
        if let Some(flight) = flights
            .get(&key)
            .filter(|flight| flight.has_changed().is_ok())
        {
            return flight.clone();
        }
        let (progress, flight) = watch::channel(None);
        flights.insert(key.clone(), flight.clone());
        drop(flights);
        let (catalog, work) = (Arc::clone(self), work(Arc::clone(self), progress.clone()));
        tokio::spawn(async move {
            let found = work.await.map(Found::Prepared);
            catalog.flights.0.lock().remove(&key);
            progress.send_replace(Some(found));
        });
        flight
    }
}

async fn prepare_on_all(session: &Session, text: &str) -> Result<PreparedStatement, Error> {
    let prepared = timeout(PREPARE_TIMEOUT, session.prepare(text)).await;
    Ok(prepared.map_err(|_| Error::expired(PREPARE_TIMEOUT))??)
}

/// Goes on until the form is prepared or refused, or its statement is no longer cached.
async fn prepare_form(session: Weak<Session>, known: Weak<Known>, index: usize) -> Option<()> {
    loop {
        let (session, known) = (session.upgrade()?, known.upgrade()?);
        let form = &known.read_shape()?.forms[index];
        match prepare_on_all(&session, &form.text).await {
            Ok(prepared) if binds_alike(form, &prepared, &known.original) => {
                return known.forms[index].set(prepared).ok();
            }
            Err(error) if error.driver().is_some_and(failure::is_passing) => drop((session, known)),
            _ => return None,
        }
        sleep(FORM_RETRY).await;
    }
}

/// Values are copied as bytes, so no type check would catch a difference.
fn binds_alike(form: &Form, fused: &PreparedStatement, original: &PreparedStatement) -> bool {
    let (fused, original) = (
        fused.get_variable_col_specs(),
        original.get_variable_col_specs(),
    );
    fused.len() == form.binds.len()
        && form
            .binds
            .iter()
            .zip(fused.iter())
            .all(|(bind, spec)| match *bind {
                Bind::Shared(marker) => original.as_slice()[marker].typ() == spec.typ(),
                _ => true,
            })
}

/// The driver prepares text on one connection to bind its values. Values that refuse to be bound
/// see the markers' types there, and nothing is executed.
async fn marker_types_from_one_node(
    session: &Session,
    text: &str,
) -> Result<Arc<[ColumnSpec<'static>]>, Error> {
    #[derive(Default)]
    struct Onlooker(OnceLock<Arc<[ColumnSpec<'static>]>>);

    impl SerializeRow for Onlooker {
        fn serialize(
            &self,
            markers: &RowSerializationContext<'_>,
            _: &mut RowWriter,
        ) -> Result<(), SerializationError> {
            self.0.get_or_init(|| {
                markers
                    .columns()
                    .iter()
                    .map(|spec| spec.clone().into_owned())
                    .collect()
            });
            Err(SerializationError::new(std::fmt::Error))
        }

        fn is_empty(&self) -> bool {
            false
        }
    }

    sleep(GRACE).await;
    for _ in 0..SINGLE_NODE_TRIES {
        let onlooker = Onlooker::default();
        let result = timeout(GRACE / 2, session.query_unpaged(text, &onlooker)).await;
        if let Some(types) = onlooker.0.into_inner() {
            return Ok(types);
        }
        if let Ok(Err(error)) = result
            && is_bad_text(&error)
        {
            return Err(Error::unsent(error));
        }
    }
    pending().await
}

fn is_bad_text(error: &ExecutionError) -> bool {
    matches!(
        failure::from_server(error),
        Some((DbError::SyntaxError | DbError::Invalid, _))
    )
}

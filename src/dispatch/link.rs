//! The clients' hold on their dispatcher.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot, watch};

use super::call::{Answer, Call};
use super::dispatcher::Dispatcher;
use super::inbox::{Event, Inbox};
use super::{Ask, Catalog, FailureHandler, Query, Work};
use crate::client::Counters;
use crate::group::TARGET;
use crate::plan::{Limits, Losses};
use crate::{Backend, Error, Reply};

/// What the clients, the dispatcher and the request tasks all use.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) counters: Counters,
    /// A permit for each free byte of the fire buffer.
    pub(crate) buffer: Semaphore,
    pub(crate) buffer_bytes: usize,
    pub(crate) across_partitions: Option<bool>,
    pub(super) on_failure: FailureHandler,
    /// The losses that `wait_fired` or `close` has returned an error for.
    reported: Mutex<Losses>,
    pub(super) limits: Mutex<Limits>,
    pub(super) inbox: Inbox,
    /// Changes when requests for unattended writes are to stop waiting for their replies.
    pub(super) give_up: watch::Sender<()>,
}

impl Shared {
    pub(crate) fn new(
        catalog: Arc<Catalog>,
        buffer_bytes: usize,
        across_partitions: Option<bool>,
        on_failure: FailureHandler,
    ) -> Self {
        Self {
            catalog,
            counters: Counters::default(),
            buffer: Semaphore::new(buffer_bytes),
            buffer_bytes,
            across_partitions,
            on_failure,
            reported: Mutex::default(),
            limits: Mutex::default(),
            inbox: Inbox::default(),
            give_up: watch::Sender::new(()),
        }
    }

    /// Returns calls that shared a request to the dispatcher.
    pub(super) fn send_singly(&self, calls: Vec<Call>) {
        self.counters.fallbacks.add(calls.len());
        self.inbox.send(Event::Split(calls));
    }

    /// Turns all callers away, as no dispatcher will run again.
    pub(super) fn stop(&self) {
        self.buffer.close();
        self.inbox.close();
        let lost = self.counters.snapshot().fired_pending;
        if lost > 0 {
            tracing::error!(target: TARGET, lost, "the runtime ended before {lost} fired writes were stored");
        }
    }
}

/// The Cassandra backend. When it is dropped, the dispatcher drains and ends.
#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) shared: Arc<Shared>,
    is_started: AtomicBool,
    last_write: AtomicU64,
}

impl Link {
    pub(crate) fn new(shared: Shared) -> Self {
        let link = Self {
            shared: Arc::new(shared),
            is_started: false.into(),
            last_write: 0.into(),
        };
        link.start();
        link
    }

    pub(crate) fn query(&self, mut ask: Box<Ask>) -> Query {
        self.start();
        if let Work::Batch(user) = &mut ask.work {
            user.find_scopes(&self.shared.catalog.session);
        }
        let is_write = !ask.is_read();
        if is_write {
            ask.id = self.last_write.fetch_add(1, Relaxed) + 1;
        }
        Query {
            heir: is_write.then(|| Arc::clone(&self.shared)),
            ask: Some(ask),
        }
    }

    /// Queues a write whose bytes have been taken from the buffer.
    pub(crate) fn fire(&self, ask: Box<Ask>) -> Result<(), Error> {
        // Counted first, so that it is never stored before it is queued.
        self.shared.counters.fired_pending.raise(1);
        if self.send(Event::Fired(ask)).is_some() {
            self.shared.counters.fired_pending.lower(1);
            return Err(Error::closed());
        }
        self.shared.counters.fired_queued.add(1);
        Ok(())
    }

    /// Ends when the writes fired before this call have.
    ///
    /// Each loss is an error for the waits that were there for it, or else for the next one.
    pub(crate) fn wait(&self) -> impl Future<Output = Result<(), Error>> {
        let before = *self.shared.reported.lock();
        let (waiter, account) = oneshot::channel();
        self.send(Event::Wait(waiter));
        async move {
            let account = account.await.map_err(|_| Error::stopped())?;
            let mut reported = self.shared.reported.lock();
            *reported = account.lost.max(*reported);
            account.beyond(before)
        }
    }

    pub(crate) fn refuse_fires(&self) {
        self.shared.inbox.refuse_fires();
        self.shared.buffer.close();
    }

    pub(crate) fn give_up(&self) {
        self.send(Event::GiveUp);
    }

    pub(super) fn send(&self, event: Event) -> Option<Event> {
        self.start();
        self.shared.inbox.send(event)
    }

    /// A client may be built before its runtime is entered.
    fn start(&self) {
        if !self.is_started.load(Relaxed)
            && let Ok(runtime) = Handle::try_current()
            && !self.is_started.swap(true, Relaxed)
        {
            runtime.spawn(Dispatcher::new(Arc::clone(&self.shared)).run());
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.send(Event::Orphaned);
        if !*self.is_started.get_mut() {
            self.shared.stop();
        }
    }
}

#[async_trait]
impl Backend for Link {
    type Query = Query;
    type Answer = Answer;

    async fn flush(&self, queries: Vec<(Query, Reply<Answer>)>) {
        self.shared.counters.flushes.add(1);
        self.shared.counters.queries.add(queries.len());
        self.send(Event::Flush(queries));
    }
}

//! Notices a node that has gone silent, and when it answers again.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use scylla::client::session::Session;
use scylla::errors::ExecutionError;
use scylla::policies::load_balancing::{NodeIdentifier, SingleTargetLoadBalancingPolicy};
use scylla::statement::unprepared::Statement;
use uuid::Uuid;

/// A node that has answered nothing for this long is passed over where another replica will do.
pub(super) const SILENCE: Duration = Duration::from_millis(250);
/// The driver sends this too, so every role may.
const PROBE: &str = "SELECT schema_version FROM system.local WHERE key='local'";
/// A probe that was lost is replaced after this long.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Pulse {
    host: Uuid,
    session: Weak<Session>,
    /// When the first request was sent that no reply has followed.
    silent_since: Mutex<Option<Instant>>,
    is_probed: AtomicBool,
}

impl Pulse {
    pub(super) fn new(host: Uuid, session: Weak<Session>) -> Arc<Self> {
        Arc::new(Self {
            host,
            session,
            silent_since: None.into(),
            is_probed: false.into(),
        })
    }

    /// When it fell silent, if it was silent at `time`.
    pub(super) fn silence(&self, time: Instant) -> Option<Instant> {
        self.silent_since
            .lock()
            .filter(|&since| since + SILENCE <= time)
    }

    pub(super) fn note_request(&self, now: Instant) {
        self.silent_since.lock().get_or_insert(now);
    }

    pub(super) fn note_reply(&self) {
        *self.silent_since.lock() = None;
    }

    /// Asks a node that is passed over whether it is there, so that no caller's query has to.
    pub(super) fn probe(self: &Arc<Self>) {
        if let Some(session) = self.session.upgrade()
            && !self.is_probed.swap(true, Relaxed)
        {
            let mut probe = Statement::new(PROBE);
            let only =
                SingleTargetLoadBalancingPolicy::new(NodeIdentifier::HostId(self.host), None);
            probe.set_load_balancing_policy(Some(only));
            probe.set_request_timeout(Some(PROBE_TIMEOUT));
            let pulse = Arc::clone(self);
            tokio::spawn(async move {
                let result = session.query_unpaged(probe, ()).await;
                // After any other error the driver knows that the node is down, and passes it over itself.
                if !matches!(result, Err(ExecutionError::RequestTimeout(_))) {
                    pulse.note_reply();
                }
                pulse.is_probed.store(false, Relaxed);
            });
        }
    }
}

//! Runs requests that leave together on few tasks.

use std::future::poll_fn;
use std::mem;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use futures::FutureExt;
use tracing::Span;

use super::Shared;
use super::load::Slot;
use super::request::{Kind, Request};
use crate::members::Members;

/// A task takes requests until they have this many calls. A task for each small request would cost
/// as much as the request; with one for all, a huge flush would use one core.
const CALLS_PER_TASK: usize = 64;

/// Requests that are about to leave.
pub(super) struct Convoy<'a> {
    shared: &'a Arc<Shared>,
    now: Instant,
    requests: Vec<(Request, Slot)>,
    calls: usize,
}

impl<'a> Convoy<'a> {
    pub(super) fn new(shared: &'a Arc<Shared>, now: Instant) -> Self {
        Self {
            shared,
            now,
            requests: Vec::new(),
            calls: 0,
        }
    }

    pub(super) fn add(&mut self, request: Request, slot: Slot) {
        let ask = &request.calls[0].ask;
        // A page, a scan or a user's batch may be large, and others should not wait while it is handled.
        let goes_alone =
            ask.page.is_some() || (ask.token.is_none() && matches!(request.kind, Kind::AsWritten));
        if goes_alone {
            self.depart();
        }
        self.calls += request.calls.len();
        self.requests.push((request, slot));
        if goes_alone || self.calls >= CALLS_PER_TASK {
            self.depart();
        }
    }

    pub(super) fn depart(&mut self) {
        if self.requests.is_empty() {
            return;
        }
        self.calls = 0;
        let (shared, now) = (Arc::clone(self.shared), self.now);
        let requests = mem::take(&mut self.requests);
        shared.counters.in_flight.raise(requests.len() as u32);
        // Taken now, so that a `close` cannot slip in before the task starts.
        let give_up = shared.give_up.subscribe();
        tokio::spawn(async move {
            let (shared, give_up) = (&shared, &give_up);
            let mut running = Members::with_capacity(requests.len());
            for (request, slot) in requests {
                // Allocated first, so that these kilobytes are made in place rather than copied.
                let run = Box::write(Box::new_uninit(), async move {
                    // A user's subscriber or waker may panic, and the other requests have to end even so.
                    let run = pin!(request.run(slot, shared, now, give_up));
                    let _ = AssertUnwindSafe(run).catch_unwind().await;
                });
                running.start((), Box::into_pin(run), Span::none());
            }
            poll_fn(|cx| {
                running.begin_pass(cx);
                while running.next_finished(cx).is_some() {}
                match running.is_empty() {
                    true => Poll::Ready(()),
                    false => Poll::Pending,
                }
            })
            .await;
        });
    }
}

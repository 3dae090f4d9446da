//! Counts a future's flushes and queries, so that a test can guard them.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::scope;

/// What [`counted`] saw.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    /// The flushes that carried at least one of the future's queries: how often it waited.
    pub flushes: u64,
    /// The queries that it sent. One that was dropped while held is not counted.
    pub queries: u64,
}

pub(super) type Tally = Mutex<Counts>;

/// The tallies that have already counted one flush, by address.
#[derive(Default)]
pub(super) struct Counted(Option<HashMap<usize, Arc<Tally>>>);

impl Counted {
    pub(super) fn add_query(&mut self, tally: Arc<Tally>) {
        let seen = self.0.get_or_insert_default();
        let is_first = seen
            .insert(Arc::as_ptr(&tally).addr(), Arc::clone(&tally))
            .is_none();
        let mut counts = tally.lock();
        counts.queries += 1;
        counts.flushes += u64::from(is_first);
    }
}

/// Runs a future and counts its flushes and queries, so that a test fails when a change brings
/// back an N+1 loop.
///
/// It only watches: it makes no group, and hides none. Other users of the same client, and tasks
/// that the future spawns, are not counted. Dropping it drops the future.
///
/// ```no_run
/// # async fn render_feed() {}
/// # async fn test() {
/// use query_group::{counted, grouped};
///
/// let (_page, counts) = counted(grouped(render_feed())).await;
/// assert_eq!(counts.flushes, 2);
/// # }
/// ```
pub async fn counted<F: Future>(future: F) -> (F::Output, Counts) {
    let tally = Arc::<Tally>::default();
    let mut future = pin!(future);
    let output = poll_fn(|cx| scope::counting(&tally, || future.as_mut().poll(cx))).await;
    let counts = *tally.lock();
    (output, counts)
}

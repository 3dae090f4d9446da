//! A clock that stands still while real requests travel.

use std::sync::mpsc;
use std::time::Duration;

/// Pauses Tokio's clock, and keeps it from jumping ahead until the result is dropped.
///
/// After a real minute it jumps again, so that a test which waits on a timer fails and does not hang.
#[must_use]
pub fn stop_clock() -> impl Sized {
    let (guard, dropped) = mpsc::channel::<()>();
    // A paused clock does not jump while a blocking task runs.
    tokio::task::spawn_blocking(move || dropped.recv_timeout(Duration::from_secs(60)));
    tokio::time::pause();
    guard
}

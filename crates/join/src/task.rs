//! Spawned work that stops when nobody waits for it.

use futures::future::RemoteHandle;
use futures::{FutureExt, Stream, StreamExt, stream};
use tracing::Instrument;

/// Dropping the handle cancels the task; awaiting it passes on a panic.
pub(crate) fn spawn<F>(work: F) -> RemoteHandle<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    let (task, handle) = work.in_current_span().remote_handle();
    tokio::spawn(task);
    handle
}

/// Spawns the futures in order, `limit` at a time, and yields their outputs as they finish.
pub(crate) fn in_parallel<F>(
    limit: usize,
    work: impl Iterator<Item = F>,
) -> impl Stream<Item = F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    stream::iter(work.map(spawn)).buffer_unordered(limit)
}

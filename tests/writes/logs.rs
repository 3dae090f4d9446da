//! The warnings and errors logged on a test's own thread.

use std::cell::RefCell;
use std::io;

thread_local!(static LOG: RefCell<String> = const { RefCell::new(String::new()) });

struct ThreadLog;

impl io::Write for ThreadLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.push_str(&String::from_utf8_lossy(bytes)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What was logged since the last call. The first call starts the recording.
pub(crate) fn take() -> String {
    let _ = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_ansi(false)
        .without_time()
        .with_writer(|| ThreadLog)
        .try_init();
    // Cassandra 5 gives this advice on each new statement that names no keyspace.
    let log = LOG.take();
    let lines = log
        .split_inclusive('\n')
        .filter(|line| !line.contains("`USE <keyspace>`"));
    lines.collect()
}

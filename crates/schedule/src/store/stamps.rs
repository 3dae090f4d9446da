//! The write timestamps of task rows. Adds and cancels have even ones, and changes odd ones.
//!
//! Calls in turn go to different coordinators, whose clocks count milliseconds and disagree, so
//! their timestamps could put a `cancel` after the `add` that followed it. These are the process's.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::{Result, Store, digest};

/// Leaves room above a timestamp for the changes of its version.
const CLEARANCE: i64 = 100;

static CLOCK: Mutex<Clock> = Mutex::new(Clock {
    last: 0,
    tasks: BTreeMap::new(),
});

struct Clock {
    last: i64,
    /// The calls in progress, by a hash of their task's name.
    tasks: BTreeMap<u64, Calls>,
}

#[derive(Default)]
struct Calls {
    count: usize,
    latest: i64,
}

/// The timestamp of an `add` or a `cancel` in progress. It is above those of this process's earlier
/// ones for the same task.
pub(crate) struct Stamp {
    task: u64,
    value: i64,
}

impl Drop for Stamp {
    fn drop(&mut self) {
        let mut clock = CLOCK.lock();
        let calls = clock.tasks.entry(self.task).or_default();
        calls.count -= 1;
        if calls.count == 0 {
            clock.tasks.remove(&self.task);
        }
    }
}

impl Store {
    pub(crate) fn stamp(&self, id: &str) -> Stamp {
        let task = digest(&[
            self.catalog.keyspace.as_bytes(),
            self.name.as_bytes(),
            id.as_bytes(),
        ]);
        let now = chrono::Utc::now().timestamp_micros();
        let Clock { last, tasks } = &mut *CLOCK.lock();
        *last = (now & !1).max(*last + 2);
        let calls = tasks.entry(task).or_default();
        calls.count += 1;
        calls.latest = calls.latest.saturating_add(2).max(*last);
        let value = calls.latest;
        Stamp { task, value }
    }

    /// The timestamp to write with. The stored one may be from a process whose clock is ahead.
    pub(crate) async fn above_stored(&self, id: &str, stamp: &mut Stamp) -> Result<i64> {
        let rows = self
            .db
            .query(&self.cql.read_stamp, (&self.name, id))
            .await?;
        let (stored,): (Option<i64>,) = rows.maybe_first_row()?.unwrap_or_default();
        let mut clock = CLOCK.lock();
        let calls = clock.tasks.entry(stamp.task).or_default();
        // Otherwise this process has made a later call for the task, which should win.
        if let Some(stored) = stored.filter(|_| calls.latest == stamp.value) {
            stamp.value = stamp.value.max(stored.saturating_add(CLEARANCE) & !1);
            calls.latest = stamp.value;
        }
        Ok(stamp.value)
    }
}

/// The timestamp of a `change` of the version `written`. It loses to every write made since.
pub(crate) fn change_after(written: i64) -> i64 {
    (written + 1) | 1
}

/// Two changes of one version share their timestamp.
pub(crate) fn is_change(written: i64) -> bool {
    written % 2 == 1
}

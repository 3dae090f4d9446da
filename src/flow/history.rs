//! Costs learned from earlier runs.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::unsync::Cache;

/// Several jobs of 10,000 members, in a few megabytes.
const DEFAULT_CAPACITY: usize = 50_000;

/// How long members took in earlier flows, by name. See [`Flow::with_history`](super::Flow::with_history).
///
/// Clones share their contents. To keep it across restarts, store its [`entries`](Self::entries),
/// and `collect` or `extend` them into a new one:
///
/// ```
/// use std::time::Duration;
/// use query_group::History;
///
/// let history = History::from_iter([("invoices", Duration::from_secs(3))]);
/// let saved = serde_json::to_string(&history.entries())?;
///
/// let entries: Vec<(String, Duration)> = serde_json::from_str(&saved)?;
/// let restored = History::from_iter(entries);
/// assert_eq!(restored.cost("invoices"), Some(Duration::from_secs(3)));
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone)]
pub struct History {
    costs: Arc<Mutex<Cache<Box<str>, Duration>>>,
}

impl History {
    /// An empty history of at most 50,000 names.
    pub fn new() -> Self {
        Self::with_capacity(DEFAULT_CAPACITY)
    }

    /// An empty history of at most `names` names. When it is full, little-used names make way.
    pub fn with_capacity(names: usize) -> Self {
        Self {
            costs: Arc::new(Mutex::new(Cache::new(names))),
        }
    }

    /// What a member of this name is expected to take. Each run counts as much as all before it.
    pub fn cost(&self, name: &str) -> Option<Duration> {
        self.costs.lock().get(name).copied()
    }

    /// Every name and its cost, sorted by name.
    pub fn entries(&self) -> Vec<(String, Duration)> {
        let mut entries = Vec::from_iter(
            self.costs
                .lock()
                .iter()
                .map(|(name, cost)| (name.to_string(), *cost)),
        );
        entries.sort_unstable();
        entries
    }

    pub(super) fn learn(&self, name: Box<str>, took: Duration) {
        let mut costs = self.costs.lock();
        let cost = costs
            .peek(&name)
            .map_or(took, |&earlier| earlier / 2 + took / 2);
        costs.insert(name, cost);
    }
}

impl Default for History {
    fn default() -> Self {
        Self::new()
    }
}

/// Sets the costs of these names, in place of what was learned.
impl<N: Into<String>> Extend<(N, Duration)> for History {
    fn extend<I: IntoIterator<Item = (N, Duration)>>(&mut self, entries: I) {
        for (name, cost) in entries {
            self.costs.lock().insert(name.into().into(), cost);
        }
    }
}

impl<N: Into<String>> FromIterator<(N, Duration)> for History {
    fn from_iter<I: IntoIterator<Item = (N, Duration)>>(entries: I) -> Self {
        let mut history = Self::new();
        history.extend(entries);
        history
    }
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("History")
            .field("names", &self.costs.lock().len())
            .finish()
    }
}

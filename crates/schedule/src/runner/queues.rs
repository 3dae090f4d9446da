//! Which batch goes next: a queue for each destination, served in turn. Pure.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use tokio::time::Instant;

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) batch_size: usize,
    pub(super) concurrency: usize,
    pub(super) per_destination: usize,
}

#[derive(Debug)]
struct Queue<T> {
    name: Arc<str>,
    items: VecDeque<(Instant, T)>,
    /// How many items at the front may go in a batch that is not full.
    flushed: usize,
    calls: usize,
    in_line: bool,
}

impl<T> Queue<T> {
    fn can_go(&self, limits: &Limits) -> bool {
        let has_batch = self.flushed > 0 || self.items.len() >= limits.batch_size;
        has_batch && self.calls < limits.per_destination
    }

    fn join_line(&mut self, line: &mut VecDeque<Arc<str>>, limits: &Limits) {
        if !self.in_line && self.can_go(limits) {
            self.in_line = true;
            line.push_back(self.name.clone());
        }
    }

    fn take(&mut self, count: usize) -> impl Iterator<Item = T> {
        self.flushed = self.flushed.saturating_sub(count);
        self.items.drain(..count).map(|(_, item)| item)
    }
}

#[derive(Debug)]
pub(super) struct Queues<T> {
    limits: Limits,
    /// Only destinations with items or calls.
    queues: HashMap<Arc<str>, Queue<T>>,
    /// Those that can go, in the order of their turns.
    line: VecDeque<Arc<str>>,
    calls: usize,
}

impl<T> Queues<T> {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            queues: HashMap::new(),
            line: VecDeque::new(),
            calls: 0,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queues.is_empty()
    }

    pub(super) fn push(&mut self, destination: Arc<str>, item: T, now: Instant) {
        let queue = self.queues.entry(destination);
        let queue = queue.or_insert_with_key(|name| Queue {
            name: name.clone(),
            items: VecDeque::new(),
            flushed: 0,
            calls: 0,
            in_line: false,
        });
        queue.items.push_back((now, item));
        queue.join_line(&mut self.line, &self.limits);
    }

    /// Lets everything queued so far go without waiting for its batch to fill.
    pub(super) fn flush(&mut self) {
        for queue in self.queues.values_mut() {
            queue.flushed = queue.items.len();
            queue.join_line(&mut self.line, &self.limits);
        }
    }

    /// Starts a call, if the limits allow one. [`Queues::finish`] ends it.
    pub(super) fn start(&mut self) -> Option<(Arc<str>, Vec<T>)> {
        if self.calls == self.limits.concurrency {
            return None;
        }
        let name = self.line.pop_front()?;
        let queue = self.queues.get_mut(&name)?;
        let count = queue.items.len().min(self.limits.batch_size);
        let batch = queue.take(count).collect();
        self.calls += 1;
        queue.calls += 1;
        queue.in_line = false;
        queue.join_line(&mut self.line, &self.limits);
        Some((name, batch))
    }

    pub(super) fn finish(&mut self, destination: &str) {
        let Some(queue) = self.queues.get_mut(destination) else {
            return;
        };
        self.calls -= 1;
        queue.calls -= 1;
        queue.join_line(&mut self.line, &self.limits);
        if queue.calls == 0 && queue.items.is_empty() {
            self.queues.remove(destination);
        }
    }

    /// Removes what has waited since `cutoff` for no reason but its own destination's limit.
    pub(super) fn shed(&mut self, cutoff: Instant) -> Vec<T> {
        let mut shed = Vec::new();
        if self.calls == self.limits.concurrency {
            return shed;
        }
        for queue in self.queues.values_mut() {
            if queue.calls == self.limits.per_destination {
                let count = queue.items.partition_point(|(since, _)| *since <= cutoff);
                shed.extend(queue.take(count));
            }
        }
        shed
    }
}

#[cfg(test)]
mod tests {
    use std::iter::from_fn;

    use super::*;

    fn queues(concurrency: usize, per_destination: usize, items: &str) -> Queues<usize> {
        let mut queues = Queues::new(Limits {
            batch_size: 2,
            concurrency,
            per_destination,
        });
        for (number, destination) in items.chars().enumerate() {
            queues.push(destination.to_string().into(), number, Instant::now());
        }
        queues
    }

    fn started(queues: &mut Queues<usize>) -> Vec<Vec<usize>> {
        from_fn(|| queues.start()).map(|(_, batch)| batch).collect()
    }

    #[test]
    fn destinations_take_turns_and_a_part_batch_waits_for_a_flush() {
        let mut queues = queues(9, 9, "aaaaabb");
        assert_eq!(started(&mut queues), [[0, 1], [5, 6], [2, 3]]);
        queues.flush();
        assert_eq!(started(&mut queues), [[4]]);
        for destination in ["a", "a", "a", "b"] {
            assert!(!queues.is_idle());
            queues.finish(destination);
        }
        assert!(queues.is_idle());
    }

    #[test]
    fn both_limits_hold() {
        let mut queues = queues(2, 1, "aaaabbcc");
        assert_eq!(started(&mut queues), [[0, 1], [4, 5]]);
        queues.finish("a");
        assert_eq!(started(&mut queues), [[6, 7]]);
        queues.finish("b");
        assert_eq!(started(&mut queues), [[2, 3]]);
    }

    #[test]
    fn only_a_destination_that_keeps_free_calls_unused_is_shed() {
        let mut queues = queues(2, 1, "aaaabbc");
        started(&mut queues);
        assert!(queues.shed(Instant::now()).is_empty());
        queues.finish("b");
        assert_eq!(queues.shed(Instant::now()), [2, 3]);
    }
}

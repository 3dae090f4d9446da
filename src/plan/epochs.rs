//! Waits for the writes made so far, without waiting for later ones.

use std::collections::VecDeque;

/// A stretch of writes with no waiter between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Epoch(u64);

/// Counts of writes that were given up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Losses {
    pub(crate) all: u64,
    /// Those that may have been stored even so.
    pub(crate) unknown: u64,
}

impl Losses {
    pub(crate) const NONE: Self = Self { all: 0, unknown: 0 };

    fn add(&mut self, other: Self) {
        self.all += other.all;
        self.unknown += other.unknown;
    }
}

#[derive(Debug)]
struct Stretch<W> {
    unfinished: usize,
    lost: Losses,
    is_sealed: bool,
    waiters: Vec<W>,
}

/// Counts unfinished writes by epoch, and holds those who wait for them.
#[derive(Debug)]
pub(crate) struct Epochs<W> {
    /// The oldest always has an unfinished write.
    stretches: VecDeque<Stretch<W>>,
    oldest: u64,
    lost: Losses,
}

impl<W> Default for Epochs<W> {
    fn default() -> Self {
        Self {
            stretches: VecDeque::new(),
            oldest: 0,
            lost: Losses::NONE,
        }
    }
}

impl<W> Epochs<W> {
    pub(crate) fn is_empty(&self) -> bool {
        self.stretches.is_empty()
    }

    /// Counts in a write.
    pub(crate) fn enter(&mut self) -> Epoch {
        match self.stretches.back_mut() {
            Some(open) if !open.is_sealed => open.unfinished += 1,
            _ => self.stretches.push_back(Stretch {
                unfinished: 1,
                lost: Losses::NONE,
                is_sealed: false,
                waiters: Vec::new(),
            }),
        }
        Epoch(self.oldest + self.stretches.len() as u64 - 1)
    }

    /// The epoch that ends when every write so far has, if any is unfinished. No later write joins it.
    pub(crate) fn seal(&mut self) -> Option<Epoch> {
        self.stretches.back_mut()?.is_sealed = true;
        Some(Epoch(self.oldest + self.stretches.len() as u64 - 1))
    }

    /// Whether [`Self::hold`] would hold a waiter for `epoch`.
    pub(crate) fn is_unfinished(&self, epoch: Option<Epoch>) -> bool {
        epoch.is_some_and(|epoch| epoch.0 >= self.oldest)
    }

    /// Holds `waiter` until `epoch` and those before it have ended, or hands it back if they have.
    pub(crate) fn hold(&mut self, epoch: Option<Epoch>, waiter: W) -> Option<W> {
        match epoch.and_then(|epoch| self.stretch(epoch)) {
            Some(stretch) => stretch.waiters.push(waiter),
            None => return Some(waiter),
        }
        None
    }

    /// Counts out a write. Each waiter that this frees is released with the losses before it.
    pub(crate) fn leave(&mut self, epoch: Epoch, lost: Losses, mut release: impl FnMut(W, Losses)) {
        let stretch = self.stretch(epoch).expect("an epoch outlasts its writes");
        stretch.unfinished -= 1;
        stretch.lost.add(lost);
        while self
            .stretches
            .front()
            .is_some_and(|oldest| oldest.unfinished == 0)
        {
            let ended = self.stretches.pop_front().expect("it was just seen");
            self.oldest += 1;
            self.lost.add(ended.lost);
            ended
                .waiters
                .into_iter()
                .for_each(|waiter| release(waiter, self.lost));
        }
    }

    /// The waiters, in the order that they will be released.
    pub(crate) fn waiters(&mut self) -> impl Iterator<Item = &mut W> {
        self.stretches
            .iter_mut()
            .flat_map(|stretch| &mut stretch.waiters)
    }

    /// Moves the waiters that `is_unwanted` picks to `removed`.
    pub(crate) fn remove(&mut self, mut is_unwanted: impl FnMut(&W) -> bool, removed: &mut Vec<W>) {
        for stretch in &mut self.stretches {
            removed.extend(stretch.waiters.extract_if(.., |waiter| is_unwanted(waiter)));
        }
    }

    fn stretch(&mut self, epoch: Epoch) -> Option<&mut Stretch<W>> {
        self.stretches
            .get_mut(epoch.0.checked_sub(self.oldest)? as usize)
    }
}

//! A waker for each place of a set, and which of them have been woken.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::AcqRel;
use std::task::{Context, Wake, Waker};

use parking_lot::Mutex;

/// A thread keeps this many sets of bells, each of at most this many, for the sets that follow.
/// Making a bell costs an allocation, which is much of what a member costs.
const SPARE_SETS: usize = 8;
const SPARE_BELLS: usize = 512;

thread_local!(static SPARE: RefCell<Vec<Bells>> = const { RefCell::new(Vec::new()) });

/// A bell outlives its member. A late wake for that one costs the next a needless poll.
#[derive(Default)]
pub(super) struct Bells {
    bells: Vec<(Arc<Bell>, Waker)>,
    /// The places to poll in this pass.
    pub(super) due: VecDeque<usize>,
    inbox: Arc<Mutex<Inbox>>,
}

#[derive(Default)]
struct Inbox {
    woken: Vec<usize>,
    /// Taken by the first wake of a pass.
    parent: Option<Waker>,
}

struct Bell {
    index: usize,
    rung: AtomicBool,
    inbox: Arc<Mutex<Inbox>>,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.rung.swap(true, AcqRel) {
            return;
        }
        let mut inbox = self.inbox.lock();
        inbox.woken.push(self.index);
        let parent = inbox.parent.take();
        drop(inbox);
        if let Some(parent) = parent {
            parent.wake();
        }
    }
}

impl Bells {
    pub(super) fn reused() -> Self {
        let spare = SPARE.try_with(|spare| spare.borrow_mut().pop());
        spare.ok().flatten().unwrap_or_default()
    }

    /// Leaves them for this thread's next set.
    pub(super) fn retire(mut self) {
        let mut inbox = self.inbox.lock();
        inbox.woken.clear();
        let parent = inbox.parent.take();
        drop(inbox);
        drop(parent);
        self.due.clear();
        let _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < SPARE_SETS && self.bells.len() <= SPARE_BELLS {
                spare.push(self);
            }
        });
    }

    /// Adds a place, old or the next new one, to the current pass.
    pub(super) fn start(&mut self, index: usize) {
        if index == self.bells.len() {
            let bell = Arc::new(Bell {
                index,
                rung: AtomicBool::new(true),
                inbox: Arc::clone(&self.inbox),
            });
            self.bells.push((Arc::clone(&bell), bell.into()));
        }
        self.due.push_back(index);
    }

    /// Makes the places woken so far due. Later wakes go to `cx`.
    pub(super) fn begin_pass(&mut self, cx: &Context<'_>) {
        let mut inbox = self.inbox.lock();
        self.due.extend(inbox.woken.drain(..));
        let stale = inbox.parent.replace(cx.waker().clone());
        drop(inbox);
        drop(stale);
    }

    /// The waker to poll a place with, ready to ring again.
    pub(super) fn arm(&self, index: usize) -> &Waker {
        let (bell, waker) = &self.bells[index];
        bell.rung.swap(false, AcqRel);
        waker
    }
}

//! How the outermost group learns that something under it can run.

use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Wake, Waker};

use futures::task::AtomicWaker;
use parking_lot::ReentrantMutex;

/// Something under the group can run.
const WOKEN: usize = 1;
/// The other bits count those who keep wakes from the task: the driver's poll, and deliveries.
const MUTED: usize = 2;

/// The waker that a group gives to the future under it.
pub(super) struct Signal {
    state: AtomicUsize,
    task: AtomicWaker,
    /// Locked while calls pass to their backends, so that the backstop, on another thread, is not
    /// overtaken by a later call. Reentrant, because a backend may drop a call.
    pub(super) sending: ReentrantMutex<()>,
}

impl Signal {
    /// Starts woken, since the future has yet to be polled with this waker.
    pub(super) fn new() -> Self {
        Self {
            state: AtomicUsize::new(WOKEN),
            task: AtomicWaker::new(),
            sending: ReentrantMutex::new(()),
        }
    }

    pub(super) fn begin_poll(&self, task: &Waker) {
        self.task.register(task);
        self.state.fetch_add(MUTED, AcqRel);
    }

    /// Passes on a wake that the poll did not take.
    pub(super) fn end_poll(&self) {
        self.unmute();
    }

    fn unmute(&self) {
        if self.state.fetch_sub(MUTED, AcqRel) == MUTED | WOKEN {
            self.task.wake();
        }
    }

    pub(super) fn notify(&self) {
        if self.state.fetch_or(WOKEN, AcqRel) == 0 {
            self.task.wake();
        }
    }

    pub(super) fn take_wake(&self) -> bool {
        self.state.fetch_and(!WOKEN, AcqRel) & WOKEN != 0
    }

    pub(super) fn is_woken(&self) -> bool {
        self.state.load(Acquire) & WOKEN != 0
    }

    /// During a poll: nothing was woken, and no answers are being delivered.
    pub(super) fn is_quiet(&self) -> bool {
        self.state.load(Acquire) == MUTED
    }

    /// Lets go of the task, which a slow reply would otherwise keep allocated.
    pub(super) fn close(&self) {
        self.task.take();
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.notify();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.notify();
    }
}

/// Answers are on their way to a group's members. Until this is dropped the group is not quiet,
/// and its task is not woken.
pub(super) struct Delivery<S: Deref<Target = Signal>>(S);

impl<S: Deref<Target = Signal>> Delivery<S> {
    pub(super) fn begin(signal: S) -> Self {
        signal.state.fetch_add(MUTED, AcqRel);
        Self(signal)
    }

    pub(super) fn is_to(&self, signal: &Signal) -> bool {
        std::ptr::eq(&*self.0, signal)
    }
}

impl<S: Deref<Target = Signal>> Drop for Delivery<S> {
    fn drop(&mut self) {
        self.0.notify();
        self.0.unmute();
    }
}

/// One turn of the scheduler. Tokio defers the wakes of `yield_now` and of a spent budget until the
/// task has returned; when a turn is over, those deferred before it have arrived.
pub(super) struct Turn {
    over: AtomicBool,
    signal: Arc<Signal>,
}

impl Turn {
    pub(super) fn begin(signal: Arc<Signal>) -> Arc<Self> {
        let turn = Arc::new(Self {
            over: AtomicBool::new(false),
            signal,
        });
        let waker = Waker::from(Arc::clone(&turn));
        // The first poll hands the waker to the scheduler, which is all that is wanted of it.
        let _ = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(&waker));
        turn
    }

    pub(super) fn is_over(&self) -> bool {
        self.over.load(Acquire)
    }
}

impl Wake for Turn {
    fn wake(self: Arc<Self>) {
        self.over.store(true, Release);
        self.signal.task.wake();
    }
}

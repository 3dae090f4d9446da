//! What a call finds around it. It is in place for one poll, so spawned tasks do not inherit it.

use std::cell::RefCell;
use std::mem;
use std::sync::Arc;

use super::counts::Tally;
use super::driver::Driver;

#[derive(Default)]
pub(super) struct Scope {
    pub(super) in_group: bool,
    /// The outermost group's driver. Its first call makes it, so a group with no call costs nothing.
    pub(super) driver: Option<Box<Driver>>,
    /// One for each enclosing `counted`.
    pub(super) tallies: Vec<Arc<Tally>>,
}

thread_local! {
    static SCOPE: RefCell<Scope> =
        const { RefCell::new(Scope { in_group: false, driver: None, tallies: Vec::new() }) };
}

#[inline]
pub(super) fn with<R>(read: impl FnOnce(&mut Scope) -> R) -> R {
    SCOPE.with_borrow_mut(read)
}

/// Runs `body` as the outermost group, lending it `driver`.
pub(super) fn outermost<R>(driver: &mut Option<Box<Driver>>, body: impl FnOnce() -> R) -> R {
    let toggle = |scope: &mut Scope| {
        scope.in_group = !scope.in_group;
        mem::swap(&mut scope.driver, driver);
    };
    toggled(toggle, body)
}

/// Runs `body` with `other` in place of the whole scope.
pub(super) fn replaced<R>(other: &mut Scope, body: impl FnOnce() -> R) -> R {
    toggled(|scope| mem::swap(scope, other), body)
}

/// Runs `body` with its calls counted in `tally` too.
pub(super) fn counting<R>(tally: &Arc<Tally>, body: impl FnOnce() -> R) -> R {
    let toggle = |scope: &mut Scope| {
        if scope
            .tallies
            .pop_if(|last| Arc::ptr_eq(last, tally))
            .is_none()
        {
            scope.tallies.push(Arc::clone(tally));
        }
    };
    toggled(toggle, body)
}

/// Applies `toggle` before `body`, and again after it, even if it panics.
fn toggled<R>(toggle: impl FnMut(&mut Scope), body: impl FnOnce() -> R) -> R {
    struct Guard<T: FnMut(&mut Scope)>(T);

    impl<T: FnMut(&mut Scope)> Guard<T> {
        fn toggle(&mut self) {
            // A group that is dropped as its thread exits may outlive the scope.
            let _ = SCOPE.try_with(|scope| (self.0)(&mut scope.borrow_mut()));
        }
    }

    impl<T: FnMut(&mut Scope)> Drop for Guard<T> {
        fn drop(&mut self) {
            self.toggle();
        }
    }

    let mut guard = Guard(toggle);
    guard.toggle();
    body()
}

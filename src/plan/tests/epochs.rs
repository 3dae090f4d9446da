use crate::plan::{Epoch, Epochs, Losses};

const ONE_UNKNOWN: Losses = Losses { all: 1, unknown: 1 };

fn leave(epochs: &mut Epochs<char>, epoch: Epoch, lost: Losses) -> Vec<(char, Losses)> {
    let mut released = Vec::new();
    epochs.leave(epoch, lost, |waiter, lost| released.push((waiter, lost)));
    released
}

fn wait(epochs: &mut Epochs<char>, waiter: char) -> Option<char> {
    let epoch = epochs.seal();
    epochs.hold(epoch, waiter)
}

#[test]
fn a_waiter_with_nothing_before_it_is_not_held() {
    let mut epochs = Epochs::default();
    assert_eq!(wait(&mut epochs, 'a'), Some('a'));
    let ended = epochs.enter();
    leave(&mut epochs, ended, Losses::NONE);
    epochs.enter();
    assert!(!epochs.is_unfinished(Some(ended)));
    assert_eq!(epochs.hold(Some(ended), 'b'), Some('b'));
}

#[test]
fn a_waiter_waits_for_every_earlier_write_and_no_later_one() {
    let mut epochs = Epochs::default();
    let (first, second) = (epochs.enter(), epochs.enter());
    assert_eq!(wait(&mut epochs, 'a'), None);
    let later = epochs.enter();
    assert_eq!(leave(&mut epochs, second, Losses::NONE), []);
    assert_eq!(
        leave(&mut epochs, first, Losses::NONE),
        [('a', Losses::NONE)]
    );
    assert!(!epochs.is_empty());
    leave(&mut epochs, later, Losses::NONE);
    assert!(epochs.is_empty());
}

#[test]
fn a_later_loss_that_comes_first_is_not_an_earlier_waiters() {
    let mut epochs = Epochs::default();
    let first = epochs.enter();
    wait(&mut epochs, 'a');
    let second = epochs.enter();
    wait(&mut epochs, 'b');
    assert_eq!(leave(&mut epochs, second, ONE_UNKNOWN), []);
    let not_applied = Losses { all: 1, unknown: 0 };
    assert_eq!(
        leave(&mut epochs, first, not_applied),
        [('a', not_applied), ('b', Losses { all: 2, unknown: 1 })]
    );
}

#[test]
fn a_removed_waiter_is_not_released() {
    let (mut epochs, mut removed) = (Epochs::default(), Vec::new());
    let epoch = epochs.enter();
    "abc"
        .chars()
        .for_each(|waiter| _ = wait(&mut epochs, waiter));
    epochs.remove(|&waiter| waiter == 'b', &mut removed);
    assert_eq!(removed, ['b']);
    assert_eq!(
        leave(&mut epochs, epoch, ONE_UNKNOWN),
        [('a', ONE_UNKNOWN), ('c', ONE_UNKNOWN)]
    );
}

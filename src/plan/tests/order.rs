//! Calls are letters: capitals are unattended writes, which share a request only if they are equal.

use std::time::{Duration, Instant};

use crate::plan::Role::{AwaitedWrite, Read, UnattendedWrite};
use crate::plan::{Claim, NodeId, Order, Role, Scope};

const NODE: NodeId = 7;
const TABLE: Option<i64> = None;

struct Lanes {
    order: Order<char>,
    now: Instant,
    sent: Vec<(char, Claim)>,
    void: &'static str,
}

impl Lanes {
    fn new(calls: &[(char, Role, Option<i64>)]) -> Self {
        let mut lanes = Self {
            order: Order::default(),
            now: Instant::now(),
            sent: Vec::new(),
            void: "",
        };
        for &(call, role, token) in calls {
            lanes.admit(call, role, token);
        }
        lanes
    }

    fn admit(&mut self, call: char, role: Role, token: Option<i64>) {
        self.order.admit(call, role, Scope { table: 1, token });
    }

    /// What may go now, sorted.
    fn go(&mut self) -> String {
        let ready = self.order.advance(
            self.now,
            |run| {
                let first = run.next();
                1 + run.take_while(|&call| Some(call) == first).count()
            },
            |&call| self.void.contains(call),
        );
        let mut calls: Vec<_> = ready.iter().map(|&(call, _)| call).collect();
        let claims = ready
            .into_iter()
            .filter_map(|(call, claim)| Some((call, claim?)));
        self.sent.extend(claims);
        calls.sort_unstable();
        calls.into_iter().collect()
    }

    fn claim(&mut self, call: char) -> Claim {
        let index = self.sent.iter().position(|&(sent, _)| sent == call);
        self.sent.remove(index.expect("it was sent")).1
    }

    fn store(&mut self, call: char) -> String {
        let claim = self.claim(call);
        self.order.finish(claim, Some(NODE));
        self.go()
    }

    fn fail(&mut self, call: char) -> Claim {
        let mut claim = self.claim(call);
        self.order.set_back(&mut claim, self.now, |_, _| false);
        claim
    }

    fn retry(&mut self, call: char) -> String {
        let claim = self.fail(call);
        self.order.put_back(call, claim);
        self.go()
    }

    fn give_up(&mut self, call: char) -> String {
        let claim = self.fail(call);
        self.order.finish(claim, None);
        self.go()
    }

    fn end_pause(&mut self) -> String {
        self.now = self.order.next_retry().expect("a lane is paused");
        self.go()
    }
}

#[test]
fn awaited_calls_do_not_wait_for_each_other() {
    let mut lanes = Lanes::new(&[
        ('a', AwaitedWrite, Some(1)),
        ('b', AwaitedWrite, Some(1)),
        ('c', AwaitedWrite, TABLE),
        ('r', Read, Some(1)),
    ]);
    assert_eq!(lanes.go(), "abcr");
    assert!(lanes.order.is_clear());
}

#[test]
fn a_lane_has_one_request_outstanding_and_other_lanes_do_not_wait() {
    let mut lanes = Lanes::new(&[
        ('A', UnattendedWrite, Some(1)),
        ('A', UnattendedWrite, Some(1)),
        ('B', UnattendedWrite, Some(1)),
        ('r', Read, Some(1)),
        ('w', AwaitedWrite, Some(1)),
        ('s', Read, Some(2)),
    ]);
    assert_eq!(lanes.go(), "AAs");
    assert_eq!(lanes.store('A'), "");
    assert_eq!(lanes.store('A'), "B");
    assert_eq!(lanes.store('B'), "rw");
    assert!(lanes.order.is_clear());
}

#[test]
fn a_lane_keeps_its_coordinator_until_an_attempt_fails() {
    let mut lanes = Lanes::new(&[
        ('A', UnattendedWrite, Some(1)),
        ('B', UnattendedWrite, Some(1)),
    ]);
    lanes.go();
    assert_eq!(lanes.sent[0].1.coordinator, None);
    lanes.store('A');
    assert_eq!(lanes.sent[0].1.coordinator, Some(NODE));
    lanes.retry('B');
    lanes.end_pause();
    assert_eq!(lanes.sent[0].1.coordinator, None);
}

#[test]
fn an_unattended_write_waits_for_awaited_ones_and_so_serves_as_their_fence() {
    for token in [Some(1), TABLE] {
        let mut lanes = Lanes::new(&[
            ('a', AwaitedWrite, token),
            ('F', UnattendedWrite, token),
            ('r', Read, Some(1)),
        ]);
        assert_eq!(lanes.go(), "a");
        assert_eq!(lanes.store('a'), "F");
        assert_eq!(lanes.store('F'), "r");
    }
}

#[test]
fn a_call_on_the_table_waits_for_earlier_writes_only() {
    let mut lanes = Lanes::new(&[
        ('A', UnattendedWrite, Some(1)),
        ('r', Read, TABLE),
        ('w', AwaitedWrite, TABLE),
        ('B', UnattendedWrite, Some(2)),
    ]);
    lanes.order.admit(
        'o',
        Read,
        Scope {
            table: 2,
            token: TABLE,
        },
    );
    assert_eq!(lanes.go(), "ABo");
    assert_eq!(lanes.store('A'), "rw");
}

#[test]
fn the_table_waits_for_an_unattended_write_to_an_unknown_partition() {
    let mut lanes = Lanes::new(&[
        ('A', UnattendedWrite, Some(1)),
        ('W', UnattendedWrite, TABLE),
        ('B', UnattendedWrite, Some(2)),
        ('r', Read, Some(2)),
        ('s', Read, Some(3)),
    ]);
    assert_eq!(lanes.go(), "A");
    assert_eq!(lanes.store('A'), "W");
    assert_eq!(lanes.store('W'), "Bs");
    assert_eq!(lanes.store('B'), "r");
}

#[test]
fn pauses_double_up_to_two_seconds() {
    let mut lanes = Lanes::new(&[('A', UnattendedWrite, Some(1))]);
    lanes.go();
    for millis in [50, 100, 200, 400, 800, 1600].into_iter().chain([2000; 40]) {
        let failed = lanes.now;
        assert_eq!(lanes.retry('A'), "");
        assert_eq!(lanes.end_pause(), "A");
        assert_eq!(lanes.now - failed, Duration::from_millis(millis));
    }
}

#[test]
fn reads_pass_a_write_that_is_retried_and_all_that_is_stuck_behind_it() {
    let mut lanes = Lanes::new(&[
        ('A', UnattendedWrite, Some(1)),
        ('B', UnattendedWrite, Some(1)),
        ('r', Read, Some(1)),
        ('w', AwaitedWrite, Some(1)),
        ('W', UnattendedWrite, TABLE),
        ('s', Read, Some(2)),
        ('t', Read, TABLE),
    ]);
    assert_eq!(lanes.go(), "A");
    assert_eq!(lanes.retry('A'), "rst");
    lanes.admit('C', UnattendedWrite, Some(1));
    lanes.admit('u', Read, Some(1));
    lanes.admit('v', Read, TABLE);
    assert_eq!(lanes.go(), "uv");
}

#[test]
fn reads_wait_again_once_the_lane_moves() {
    let mut lanes = Lanes::new(&[
        ('A', UnattendedWrite, Some(1)),
        ('B', UnattendedWrite, Some(1)),
        ('W', UnattendedWrite, TABLE),
    ]);
    lanes.go();
    lanes.retry('A');
    lanes.end_pause();
    assert_eq!(lanes.store('A'), "B");
    lanes.admit('r', Read, Some(2));
    lanes.admit('t', Read, TABLE);
    assert_eq!(lanes.store('B'), "W");
    assert_eq!(lanes.store('W'), "rt");
}

#[test]
fn reads_wait_for_the_write_after_one_that_was_given_up_but_not_after_two() {
    let mut lanes = Lanes::new(&[
        ('A', UnattendedWrite, Some(1)),
        ('B', UnattendedWrite, Some(1)),
        ('C', UnattendedWrite, Some(1)),
        ('r', Read, Some(1)),
    ]);
    lanes.go();
    assert_eq!(lanes.give_up('A'), "");
    assert_eq!(lanes.end_pause(), "B");
    assert_eq!(lanes.give_up('B'), "r");
}

#[test]
fn a_lanes_trouble_ends_with_its_last_unattended_write() {
    let mut lanes = Lanes::new(&[
        ('A', UnattendedWrite, Some(1)),
        ('w', AwaitedWrite, Some(1)),
    ]);
    lanes.go();
    lanes.retry('A');
    lanes.end_pause();
    assert_eq!(lanes.give_up('A'), "w");
    lanes.admit('B', UnattendedWrite, Some(1));
    lanes.admit('r', Read, Some(1));
    assert_eq!(lanes.store('w'), "B");
    assert_eq!(lanes.store('B'), "r");
}

#[test]
fn overdue_writes_are_judged_by_when_the_lane_began_to_fail() {
    let mut lanes = Lanes::new(&[
        ('A', UnattendedWrite, Some(1)),
        ('B', UnattendedWrite, Some(1)),
        ('C', UnattendedWrite, Some(1)),
    ]);
    lanes.go();
    let began = lanes.now;
    lanes.retry('A');
    lanes.end_pause();
    let mut claim = lanes.claim('A');
    let overdue = lanes.order.set_back(&mut claim, lanes.now, |&call, since| {
        call == 'B' && since == began
    });
    assert_eq!(overdue, (began, vec!['B']));
}

#[test]
fn removing_a_write_frees_what_waited_for_it() {
    let mut lanes = Lanes::new(&[
        ('a', AwaitedWrite, Some(1)),
        ('B', UnattendedWrite, Some(1)),
        ('r', Read, Some(1)),
        ('t', Read, TABLE),
    ]);
    assert_eq!(lanes.go(), "a");
    assert_eq!(lanes.order.remove(|&call| call == 'B'), ['B']);
    assert_eq!(lanes.go(), "rt");
    assert!(lanes.order.is_clear());
}

#[test]
fn a_void_call_stops_holding_its_lane_and_its_table() {
    let mut lanes = Lanes::new(&[
        ('a', AwaitedWrite, Some(1)),
        ('F', UnattendedWrite, Some(1)),
        ('b', AwaitedWrite, Some(1)),
        ('t', Read, TABLE),
    ]);
    assert_eq!(lanes.go(), "a");
    let scope = Scope {
        table: 1,
        token: Some(1),
    };
    lanes
        .order
        .revisit(scope, lanes.now + Duration::from_secs(1));
    lanes.void = "F";
    assert_eq!(lanes.end_pause(), "Fbt");
    assert!(lanes.order.is_clear());
}

#[test]
fn a_run_overtakes_the_reads_between_its_writes() {
    let [write, read] = [('A', UnattendedWrite, Some(1)), ('r', Read, Some(1))];
    let mut lanes = Lanes::new(&[write, read, write, read, ('B', UnattendedWrite, Some(1))]);
    assert_eq!(lanes.go(), "AA");
    assert_eq!(lanes.store('A'), "");
    assert_eq!(lanes.store('A'), "Brr");
}

//! Random calls, replies and failures, against the rules of order stated call by call.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use testkit::{Seed, cases};

use crate::plan::{Claim, Order, Role, Scope, TableId};

#[derive(Debug)]
struct Call {
    role: Role,
    scope: Scope,
    is_waiting: bool,
    has_ended: bool,
    has_failed: bool,
    /// For a read: the writes that have been stuck while it waited.
    excused: HashSet<usize>,
}

impl Call {
    fn is_pending_unattended(&self) -> bool {
        self.role == Role::UnattendedWrite && !self.has_ended
    }

    fn overlaps(&self, other: &Self) -> bool {
        let tokens = self.scope.token.zip(other.scope.token);
        self.scope.table == other.scope.table && tokens.is_none_or(|(a, b)| a == b)
    }
}

struct Model {
    order: Order<usize>,
    now: Instant,
    calls: Vec<Call>,
    requests: Vec<Vec<(usize, Claim)>>,
    /// The lanes that have failed an attempt since they last stored a write or were empty.
    failing: HashSet<Scope>,
    /// Those of them that are retrying.
    retrying: HashSet<Scope>,
    /// Calls held behind a removed write to the whole table still wait for what it waited for.
    pruned: HashSet<TableId>,
}

impl Model {
    fn call(&mut self, rng: &mut StdRng) {
        let roles = [
            Role::Read,
            Role::AwaitedWrite,
            Role::UnattendedWrite,
            Role::UnattendedWrite,
        ];
        let role = *roles.choose(rng).unwrap();
        let scope = Scope {
            table: rng.random_range(0..2),
            token: rng.random_bool(0.85).then(|| rng.random_range(0..3)),
        };
        self.order.admit(self.calls.len(), role, scope);
        self.calls.push(Call {
            role,
            scope,
            is_waiting: true,
            has_ended: false,
            has_failed: false,
            excused: HashSet::new(),
        });
    }

    fn reply(&mut self, rng: &mut StdRng, failure_rate: f64) {
        if self.requests.is_empty() {
            return;
        }
        let mut request = self
            .requests
            .swap_remove(rng.random_range(0..self.requests.len()));
        let Call { role, scope, .. } = self.calls[request[0].0];
        let is_unattended = role == Role::UnattendedWrite;
        let fails = is_unattended && rng.random_bool(failure_rate);
        // Without a failure, this is a batch that was refused and is split.
        let goes_again = is_unattended && rng.random_bool(if fails { 0.6 } else { 0.1 });
        if fails {
            self.failing.insert(scope);
            self.retrying.extend(goes_again.then_some(scope));
            for (id, claim) in &mut request {
                self.calls[*id].has_failed = true;
                let victim = rng.random_range(0..self.calls.len());
                let (_, overdue) = self.order.set_back(claim, self.now, |&id, _| id == victim);
                self.excuse();
                self.end_unsent(overdue);
            }
        } else if is_unattended && !goes_again {
            self.failing.remove(&scope);
        }
        for (id, claim) in request.into_iter().rev() {
            if goes_again {
                self.calls[id].is_waiting = true;
                self.order.put_back(id, claim);
            } else {
                self.calls[id].has_ended = true;
                self.order.finish(claim, (!fails).then_some(1));
            }
        }
    }

    fn expire(&mut self, rng: &mut StdRng) {
        let removed = self.order.remove(|_| rng.random_bool(0.1));
        self.end_unsent(removed);
    }

    fn end_unsent(&mut self, ids: Vec<usize>) {
        for id in ids {
            let call = &mut self.calls[id];
            assert!(call.is_waiting, "{id} was not waiting");
            if call.role == Role::UnattendedWrite && call.scope.token.is_none() {
                self.pruned.insert(call.scope.table);
            }
            (call.is_waiting, call.has_ended) = (false, true);
        }
    }

    /// Lets each waiting read off the writes that are stuck now.
    fn excuse(&mut self) {
        let pending = || {
            self.calls
                .iter()
                .enumerate()
                .filter(|(_, call)| call.is_pending_unattended())
        };
        self.failing
            .retain(|&scope| pending().any(|(_, write)| write.scope == scope));
        self.retrying.retain(|&scope| {
            self.failing.contains(&scope)
                && pending().any(|(_, write)| write.scope == scope && write.has_failed)
        });
        let is_stuck = |&(id, write): &(usize, &Call)| {
            let table = write.scope.table;
            let whole = Scope { table, token: None };
            let is_held = self.pruned.contains(&table)
                || pending().any(|(at, other)| at <= id && other.scope == whole);
            write.has_failed
                || self.failing.contains(&write.scope)
                || (is_held && self.failing.iter().any(|scope| scope.table == table))
        };
        let stuck: Vec<_> = pending().filter(is_stuck).map(|(id, _)| id).collect();
        for read in self
            .calls
            .iter_mut()
            .filter(|call| call.is_waiting && call.role == Role::Read)
        {
            read.excused.extend(&stuck);
        }
    }

    fn advance(&mut self, longest_run: usize) {
        let ready = self.order.advance(
            self.now,
            |run| {
                let is_unattended = |&(role, _): &(Role, _)| role == Role::UnattendedWrite;
                run.take_while(is_unattended).take(longest_run).count()
            },
            |_| false,
        );
        let first_request = self.requests.len();
        for (id, claim) in ready {
            let Call { role, scope, .. } = self.calls[id];
            let run = self.requests[first_request..].iter().position(|request| {
                let first = &self.calls[request[0].0];
                role == Role::UnattendedWrite && (first.role, first.scope) == (role, scope)
            });
            let run = run.map(|run| first_request + run);
            self.check_release(id, run.map_or(&[], |run| &self.requests[run]));
            self.calls[id].is_waiting = false;
            match (claim, run) {
                (None, _) => self.calls[id].has_ended = true,
                (Some(claim), Some(run)) => self.requests[run].push((id, claim)),
                (Some(claim), None) => self.requests.push(vec![(id, claim)]),
            }
            assert_eq!(self.calls[id].has_ended, role == Role::Read);
        }
        self.check_waiting();
    }

    fn check_release(&self, id: usize, run: &[(usize, Claim)]) {
        let call = &self.calls[id];
        assert!(call.is_waiting, "{id} went twice");
        for (at, other) in self.calls.iter().enumerate() {
            let must_have_ended = match (other.role, call.role) {
                (Role::UnattendedWrite, _) if at < id => other.overlaps(call),
                (Role::Read, _) | (_, Role::Read | Role::AwaitedWrite) => false,
                _ => other.scope == call.scope && (at < id || !other.is_waiting),
            };
            let is_excused = call.excused.contains(&at) || run.iter().any(|&(with, _)| with == at);
            assert!(
                !must_have_ended || other.has_ended || is_excused,
                "{id} {call:?} passed {at} {other:?}"
            );
        }
    }

    /// Nothing waits without a reason.
    fn check_waiting(&self) {
        let pending = || {
            self.calls
                .iter()
                .filter(|call| call.is_pending_unattended())
        };
        for call in self.calls.iter().filter(|call| call.is_waiting) {
            let mut in_table = pending().filter(|write| write.scope.table == call.scope.table);
            let is_pruned = self.pruned.contains(&call.scope.table);
            assert!(
                is_pruned || pending().any(|write| write.overlaps(call)),
                "{call:?} waits for nothing"
            );
            assert!(
                in_table
                    .any(|write| call.role != Role::Read || !self.retrying.contains(&write.scope)),
                "{call:?} waits out a failure"
            );
        }
        assert_eq!(self.order.is_clear(), pending().next().is_none());
    }
}

#[test]
fn calls_keep_their_order_and_all_get_through() {
    let seed = Seed::from_env();
    let rng = &mut seed.rng();
    for _ in 0..cases(400) {
        let mut model = Model {
            order: Order::default(),
            now: Instant::now(),
            calls: Vec::new(),
            requests: Vec::new(),
            failing: HashSet::new(),
            retrying: HashSet::new(),
            pruned: HashSet::new(),
        };
        let failure_rate = *[0.0, 0.1, 0.5].choose(rng).unwrap();
        let mut steps = 0;
        while steps < 80 || model.calls.iter().any(|call| !call.has_ended) {
            match rng.random_range(0..100) {
                0..45 if steps < 80 => model.call(rng),
                0..85 => model.reply(rng, failure_rate),
                85 => model.expire(rng),
                _ => model.now += Duration::from_millis(rng.random_range(0..1000)),
            }
            model.excuse();
            if rng.random_bool(0.7) {
                model.advance(rng.random_range(1..4));
            }
            steps += 1;
            assert!(steps < 10_000, "it never drains: {:?}", model.order);
        }
        assert!(model.order.is_clear());
    }
}

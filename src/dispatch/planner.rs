//! Sorts calls into those that may share a request, and has them planned.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::call::{Call, Caller};
use super::request::{Kind, Request};
use crate::plan::{
    Fusing, Limits, NodeId, Plan, Reach, Read, Role, Write, plan_reads, plan_writes,
};

/// Calls share a request only if they have used the same one of this many parts of their
/// timeout, so that one deadline is near enough for all of them.
const AGES: u128 = 16;

#[derive(Clone, Copy, Debug)]
pub(super) struct Planner {
    pub(super) now: Instant,
    pub(super) limits: Limits,
    pub(super) is_idle: bool,
}

/// What the writes of one batch have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct WriteClass {
    keyspace: u64,
    settings: usize,
    age: Option<u8>,
    is_fired: bool,
    coordinator: Option<NodeId>,
}

pub(super) fn as_write(call: &Call, now: Instant) -> Option<Write<WriteClass>> {
    let known = &call
        .shareable()
        .filter(|statement| call.may_share && !statement.known.is_stale())?
        .known;
    let class = WriteClass {
        keyspace: known.keyspace_id,
        settings: Arc::as_ptr(&call.settings).addr(),
        age: age(call, now),
        is_fired: matches!(call.caller, Caller::Fired(_)),
        coordinator: call.claims.first().and_then(|claim| claim.coordinator),
    };
    Write::of(
        class,
        known.table_id?,
        call.ask.token?,
        &known.shape,
        call.ask.values.as_bytes(),
    )
}

fn age(call: &Call, now: Instant) -> Option<u8> {
    let timeout = call.settings.timeout.filter(|_| call.deadline.is_some())?;
    let waited = now.saturating_duration_since(call.ask.called);
    Some(match waited * AGES as u32 {
        scaled if scaled < timeout => 0,
        scaled => (scaled.as_nanos() / timeout.as_nanos().max(1)).min(AGES) as u8,
    })
}

impl Planner {
    pub(super) fn plan(&self, calls: Vec<Call>, reach: Reach) -> Vec<Request> {
        if calls.len() == 1 {
            return vec![Request::new(Kind::AsWritten, calls)];
        }
        let mut plan = Plan::for_queries(calls.len());
        let mut reads = HashMap::<_, Vec<usize>>::default();
        let mut writes = Vec::new();
        for (index, call) in calls.iter().enumerate() {
            match call.shareable() {
                Some(statement) if statement.known.shape.merges => {
                    let class = (
                        Arc::as_ptr(&statement.known),
                        Arc::as_ptr(&call.settings),
                        age(call, self.now),
                    );
                    reads.entry(class).or_default().push(index);
                }
                Some(_) if call.role != Role::Read => writes.push(index),
                _ => plan.add(Request::new(Kind::AsWritten, Vec::new()), [index]),
            }
        }
        for members in reads.values() {
            plan.absorb(self.plan_reads(&calls, members, reach), members, |form| {
                Request::new(form.map_or(Kind::AsWritten, Kind::Fused), Vec::new())
            });
        }
        let described: Vec<_> = writes
            .iter()
            .map(|&index| as_write(&calls[index], self.now))
            .collect();
        plan.absorb(
            plan_writes(&described, reach, &self.limits),
            &writes,
            |write| {
                let kind = if write.size.statements > 1 {
                    Kind::Batch(write.size)
                } else {
                    Kind::AsWritten
                };
                Request {
                    is_contended: write.is_contended,
                    ..Request::new(kind, Vec::new())
                }
            },
        );
        distribute(calls, plan)
    }

    fn plan_reads(&self, calls: &[Call], members: &[usize], reach: Reach) -> Plan<Option<usize>> {
        let first = &calls[members[0]];
        let known = &first.ask.prepared().expect("it is shareable").known;
        let prepared: SmallVec<[bool; 8]> = known
            .forms
            .iter()
            .map(|form| form.get().is_some())
            .collect();
        let shape = known
            .read_shape()
            .filter(|_| !known.is_stale() && !known.is_resting(self.now));
        let fusing = shape.map(|shape| Fusing {
            shape,
            prepared: &prepared,
            reach,
            limits: self.limits,
            page_size: first.settings.page_size,
            is_idle: self.is_idle,
        });
        let read = |&index: &usize| Read {
            values: calls[index].ask.values.as_bytes(),
            may_fuse: calls[index].may_share,
        };
        plan_reads(
            &members.iter().map(read).collect::<Vec<_>>(),
            fusing.as_ref(),
        )
    }
}

/// Moves each call into its request, and orders the requests so that no flush waits for all of another.
fn distribute(calls: Vec<Call>, plan: Plan<Request>) -> Vec<Request> {
    let Plan {
        mut requests,
        request_of,
    } = plan;
    if let [only] = &mut requests[..] {
        only.calls = calls;
        return requests;
    }
    let mut sizes = vec![0; requests.len()];
    request_of.iter().for_each(|&request| sizes[request] += 1);
    requests
        .iter_mut()
        .zip(sizes)
        .for_each(|(request, size)| request.calls.reserve_exact(size));
    calls
        .into_iter()
        .zip(request_of)
        .for_each(|(call, request)| requests[request].calls.push(call));
    requests.sort_by_cached_key(|request| request.calls.iter().map(|call| call.rank).min());
    requests
}

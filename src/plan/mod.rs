//! Queries in, requests out: what may go when, what shares a request, and how large it gets.
//!
//! Nothing here does I/O or reads a clock.

mod epochs;
mod gate;
mod grid;
mod lane;
mod limits;
mod numbering;
mod order;
mod placement;
mod reads;
mod sums;
#[cfg(test)]
mod tests;
mod turns;
mod writes;

pub(crate) use epochs::{Epoch, Epochs, Losses};
pub(crate) use lane::{Claim, Role};
pub(crate) use limits::{BatchSize, Limits};
pub(crate) use numbering::Numbering;
pub(crate) use order::{Order, Scope};
pub(crate) use placement::{Cluster, NodeId, Placement, Reach};
pub(crate) use reads::{Fusing, Read, plan_reads, row_budget};
pub(crate) use sums::{Increment, sum_increments};
pub(crate) use turns::Turns;
pub(crate) use writes::{Write, leading_run, plan_writes};

/// A hash of a table's full name. A collision only makes one table's queries wait for another's.
pub(crate) type TableId = u64;

/// Requests, and which of them carries each query.
#[derive(Debug)]
pub(crate) struct Plan<R> {
    pub(crate) requests: Vec<R>,
    pub(crate) request_of: Vec<usize>,
}

impl<R> Plan<R> {
    pub(crate) fn for_queries(count: usize) -> Self {
        Self {
            requests: Vec::new(),
            request_of: vec![0; count],
        }
    }

    pub(crate) fn add(&mut self, request: R, queries: impl IntoIterator<Item = usize>) {
        for query in queries {
            self.request_of[query] = self.requests.len();
        }
        self.requests.push(request);
    }

    /// Takes in a plan for some of the queries, which `members` lists.
    pub(crate) fn absorb<P>(
        &mut self,
        part: Plan<P>,
        members: &[usize],
        convert: impl FnMut(P) -> R,
    ) {
        for (&query, request) in members.iter().zip(part.request_of) {
            self.request_of[query] = self.requests.len() + request;
        }
        self.requests.extend(part.requests.into_iter().map(convert));
    }
}

/// The size of each of the fewest even pieces of `total` that are no larger than `cap`.
fn even_piece(total: usize, cap: usize) -> usize {
    total.div_ceil(total.div_ceil(cap.max(1)).max(1)).max(1)
}

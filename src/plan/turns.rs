//! Serves waiting work in turn, and plans it as late as it can.

use std::collections::VecDeque;

/// Queries that wait for the same nodes.
///
/// New queries gather in a pool, so the longer the wait the more of them share requests. The pool
/// takes turns with the plans made before it, so a huge plan does not starve a small one.
#[derive(Debug)]
pub(crate) struct Turns<Q, R> {
    pool: Vec<Q>,
    /// `None` is the pool's turn.
    ring: VecDeque<Option<VecDeque<R>>>,
}

impl<Q, R> Default for Turns<Q, R> {
    fn default() -> Self {
        Self {
            pool: Vec::new(),
            ring: VecDeque::new(),
        }
    }
}

impl<Q, R> Turns<Q, R> {
    pub(crate) fn push(&mut self, query: Q) {
        if self.pool.is_empty() {
            self.ring.push_back(None);
        }
        self.pool.push(query);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.ring.is_empty()
    }

    /// The request whose turn it is. `plan` is called if that is the pool's.
    pub(crate) fn next(&mut self, plan: impl FnOnce(Vec<Q>) -> Vec<R>) -> Option<R> {
        let turn = self.ring.pop_front()?;
        let mut requests = turn.unwrap_or_else(|| plan(std::mem::take(&mut self.pool)).into());
        let request = requests.pop_front();
        if !requests.is_empty() {
            self.ring.push_back(Some(requests));
        }
        request
    }

    /// Lets `prune` take queries out of the pool and out of each request.
    pub(crate) fn prune(
        &mut self,
        queries_of: impl Fn(&mut R) -> &mut Vec<Q>,
        mut prune: impl FnMut(&mut Vec<Q>),
    ) {
        let mut keeps_some = |queries: &mut Vec<Q>| {
            prune(queries);
            !queries.is_empty()
        };
        self.ring.retain_mut(|turn| match turn {
            None => keeps_some(&mut self.pool),
            Some(requests) => {
                requests.retain_mut(|request| keeps_some(queries_of(request)));
                !requests.is_empty()
            }
        });
    }
}

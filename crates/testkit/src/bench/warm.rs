//! Runs a row's sides unmeasured until the server's JVM has compiled what they use.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use super::{Round, Side};
use crate::{Server, connect};

/// A server that has answered fewer requests is still compiling its request path.
const WARM_REQUESTS: i64 = 500_000;

/// The most that one program spends waiting for the server to answer that many.
const COLD_LIMIT: Duration = Duration::from_secs(45);

/// The most that one row spends waiting for its rates to settle.
const SETTLE_LIMIT: Duration = Duration::from_secs(15);

/// A pass that beats a side's best by this much shows that it is still speeding up.
const STILL_RISING: f64 = 1.1;

/// Passes in a row with no such rise. The JVM may spend a whole one compiling, and look settled.
const STEADY_PASSES: usize = 2;

#[derive(Debug, Default)]
pub(super) struct Warmer {
    first_used: OnceLock<Instant>,
}

impl Warmer {
    /// Returns the highest rate that any side reached.
    pub(super) async fn warm(&self, sides: &[Side], round: impl Fn(usize) -> Round) -> f64 {
        let (start, first_used) = (Instant::now(), self.first_used.get_or_init(Instant::now));
        let mut best = vec![0.0_f64; sides.len()];
        let mut last_rise = 0;
        for pass in 0.. {
            for (side, best) in sides.iter().zip(&mut best) {
                let rate = side.run(round(pass)).await.rate();
                if rate > *best * STILL_RISING {
                    last_rise = pass;
                }
                *best = best.max(rate);
            }
            let unsettled = pass < last_rise + STEADY_PASSES && start.elapsed() < SETTLE_LIMIT;
            if !unsettled && (first_used.elapsed() > COLD_LIMIT || !server_is_cold().await) {
                break;
            }
        }
        best.into_iter().fold(0.0, f64::max)
    }
}

/// False too where there is no server, or one without Cassandra's virtual tables.
async fn server_is_cold() -> bool {
    if std::env::var_os("CASSANDRA_URI").is_none_or(|uri| uri.is_empty()) {
        return false;
    }
    let session = connect(Server::shared().await.admin()).await;
    let count = "SELECT completed_tasks FROM system_views.thread_pools \
                 WHERE name = 'Native-Transport-Requests'";
    let reply = session.query_unpaged(count, ()).await.ok();
    let answered = reply.and_then(|reply| reply.into_rows_result().ok()?.first_row().ok());
    answered.is_some_and(|(answered,): (i64,)| answered < WARM_REQUESTS)
}

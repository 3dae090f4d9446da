//! One way of doing a row's work, and what a round of it measures.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{BoxFuture, FutureExt, join_all};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::Plain;

/// One caller.
pub const LONE: usize = 1;
/// Sixteen callers at once.
pub const BUSY: usize = 16;

/// What a side is told about the round. Every side of a round is told the same.
#[derive(Clone, Copy, Debug)]
pub struct Round {
    /// How long a side that repeats requests keeps going.
    pub slice: Duration,
    pub(super) seed: u64,
    pub(super) shrink: u64,
}

impl Round {
    /// The random numbers of one caller.
    pub fn rng(&self, caller: usize) -> StdRng {
        StdRng::seed_from_u64(self.seed ^ (caller as u64) << 32)
    }

    /// The size for a job of `full` items: a twentieth while warming up and under `BENCH_QUICK`.
    pub fn size(&self, full: u64) -> u64 {
        (full / self.shrink).max(1)
    }
}

/// What one side did in one round.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// Queries, or whichever items the row counts.
    pub queries: u64,
    /// The time that they took.
    pub elapsed: Duration,
    /// This process's CPU time meanwhile.
    pub cpu: Duration,
    /// How long each request took.
    pub latencies: Vec<Duration>,
    /// A figure and its unit, lower being better, to compare in place of the rate.
    pub cost: Option<(f64, &'static str)>,
}

impl Sample {
    /// Times `work`, which returns how many queries it made, as one request.
    pub async fn of(work: impl Future<Output = u64>) -> Self {
        let (start, cpu_before) = (Instant::now(), cpu_time());
        let queries = work.await;
        let elapsed = start.elapsed();
        Self {
            queries,
            elapsed,
            cpu: cpu_time() - cpu_before,
            latencies: vec![elapsed],
            cost: None,
        }
    }

    pub(super) fn rate(&self) -> f64 {
        self.queries as f64 / self.elapsed.as_secs_f64()
    }

    pub(super) fn score(&self) -> f64 {
        self.cost.map_or(self.rate(), |(cost, _)| cost.recip())
    }
}

fn cpu_time() -> Duration {
    let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
    Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64)
}

/// One way of doing a row's work. Each round of it runs in a spawned task.
#[derive(Clone)]
pub struct Side {
    pub(super) name: &'static str,
    run: Arc<dyn Fn(Round) -> BoxFuture<'static, Sample> + Send + Sync>,
}

impl std::fmt::Debug for Side {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

impl Side {
    /// A side that measures each round itself, usually with [`Sample::of`].
    pub fn new<F>(name: &'static str, run: impl Fn(Round) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Sample> + Send + 'static,
    {
        let run = Arc::new(move |round| run(round).boxed());
        Self { name, run }
    }

    /// One whole job a round, which returns how many items it did.
    pub fn job<F>(name: &'static str, job: impl Fn(Round) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = u64> + Send + 'static,
    {
        Self::new(name, move |round| Sample::of(job(round)))
    }

    /// `callers` tasks, each making one request after another. A request returns its number of queries.
    pub fn requests<F>(
        name: &'static str,
        callers: usize,
        request: impl Fn(&mut StdRng) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = usize> + Send + 'static,
    {
        Self::new(name, move |round| repeat(round, callers, request.clone()))
    }

    /// The three ways of running `query` on each of a request's `keys` with the plain driver.
    pub fn plain<K, F>(
        callers: usize,
        keys: impl Fn(&mut StdRng) -> Vec<K> + Copy + Send + Sync + 'static,
        query: impl Fn(K) -> F + Copy + Send + Sync + 'static,
    ) -> Vec<Self>
    where
        K: Send + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        let side =
            |way: Plain| Self::requests(way.name(), callers, move |rng| way.run(keys(rng), query));
        Plain::ALL.map(side).into()
    }

    /// Runs one round.
    pub async fn run(&self, round: Round) -> Sample {
        let outcome = tokio::spawn((self.run)(round)).await;
        outcome.unwrap_or_else(|error| panic!("{} failed: {error}", self.name))
    }
}

async fn repeat<F>(
    round: Round,
    callers: usize,
    request: impl Fn(&mut StdRng) -> F + Clone + Send + 'static,
) -> Sample
where
    F: Future<Output = usize> + Send + 'static,
{
    let end = Instant::now() + round.slice;
    let caller = move |caller| {
        let (request, mut rng) = (request.clone(), round.rng(caller));
        tokio::spawn(async move {
            let (mut queries, mut latencies) = (0, Vec::new());
            loop {
                let start = Instant::now();
                queries += request(&mut rng).await as u64;
                let now = Instant::now();
                latencies.push(now - start);
                if now >= end {
                    return (queries, latencies);
                }
            }
        })
    };
    let mut latencies = Vec::new();
    let all = async {
        let mut total = 0;
        for done in join_all((0..callers).map(caller)).await {
            let (queries, times) = done.unwrap();
            total += queries;
            latencies.extend(times);
        }
        total
    };
    let sample = Sample::of(all).await;
    Sample {
        latencies,
        ..sample
    }
}

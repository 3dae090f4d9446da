//! How a request picks its keys.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::index;
use rand_distr::Zipf;

/// Keys are the numbers below this.
pub(crate) const KEYS: i32 = 50_000;

/// Keys in one partition of the tables that have wide ones.
pub(crate) const WIDTH: i32 = 1_000;

/// The keys of one request. Only `Repeated` has a key twice.
#[derive(Clone, Copy)]
pub(crate) enum Keys {
    /// This many from anywhere.
    Scattered(usize),
    /// `count` from one run of `run` neighbouring keys.
    Within { run: i32, count: usize },
    /// All of `count` runs of `run` neighbouring keys.
    Runs { run: i32, count: usize },
    /// `count` from anywhere, each `times` over.
    Repeated { count: usize, times: usize },
    /// This many, the nth most popular being n times rarer than the first.
    Skewed(usize),
}

impl Keys {
    pub(crate) fn draw(self, rng: &mut StdRng) -> Vec<i32> {
        match self {
            Self::Scattered(count) => below(KEYS, count, rng).collect(),
            Self::Within { run, count } => {
                let start = rng.random_range(0..KEYS / run) * run;
                below(run, count, rng).map(|key| start + key).collect()
            }
            Self::Runs { run, count } => {
                let runs = below(KEYS / run, count, rng);
                runs.flat_map(|at| at * run..(at + 1) * run).collect()
            }
            Self::Repeated { count, times } => {
                let keys = below(KEYS, count, rng);
                keys.flat_map(|key| std::iter::repeat_n(key, times))
                    .collect()
            }
            Self::Skewed(count) => {
                let (ranks, mut keys) = (Zipf::new(f64::from(KEYS), 1.0).unwrap(), Vec::new());
                while keys.len() < count {
                    let key = rng.sample(ranks) as i32 - 1;
                    if !keys.contains(&key) {
                        keys.push(key);
                    }
                }
                keys
            }
        }
    }
}

/// `count` different numbers below `limit`.
fn below(limit: i32, count: usize, rng: &mut StdRng) -> impl Iterator<Item = i32> + use<> {
    let picks = index::sample(rng, limit as usize, count);
    picks.into_iter().map(|pick| pick as i32)
}

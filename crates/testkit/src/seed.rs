//! Seeds and case counts for randomised tests.

use rand::SeedableRng;
use rand::rngs::StdRng;

/// The seed of a randomised test: `TEST_SEED`, or a new one. Printed if dropped by a panic.
#[derive(Debug)]
pub struct Seed(u64);

impl Seed {
    /// Picks the seed. Keep the value alive for the whole test.
    #[must_use]
    pub fn from_env() -> Self {
        Self(number_from_env("TEST_SEED").unwrap_or_else(rand::random))
    }

    /// The seed itself.
    pub fn value(&self) -> u64 {
        self.0
    }

    /// A generator at the start of this seed's sequence.
    pub fn rng(&self) -> StdRng {
        StdRng::seed_from_u64(self.0)
    }
}

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("to repeat this failure, set TEST_SEED={}", self.0);
        }
    }
}

/// How many cases a property test runs: `quick`, times `TEST_SCALE` if that is set.
pub fn cases(quick: usize) -> usize {
    quick * number_from_env("TEST_SCALE").map_or(1, |scale| scale.max(1) as usize)
}

pub(crate) fn number_from_env(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty())?;
    let number = text.trim().parse();
    Some(number.unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

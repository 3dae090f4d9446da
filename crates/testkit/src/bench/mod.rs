//! The benchmark harness: each row compares our way with a baseline, in alternating rounds.
//!
//! ```no_run
//! use testkit::bench::{BUSY, Bench, Contest, Side};
//! # async fn grouped_reads(_: Vec<i32>) -> usize { 0 }
//! # async fn plain_read(_: i32) {}
//! # fn keys(_: &mut rand::rngs::StdRng) -> Vec<i32> { vec![] }
//!
//! #[tokio::main]
//! async fn main() {
//!     let bench = Bench::from_args();
//!     if let Some(row) = bench.row("reads/partitions", 1.9) {
//!         let ours = Side::requests("ours", BUSY, |rng| grouped_reads(keys(rng)));
//!         row.run(Contest::new(ours, Side::plain(BUSY, keys, plain_read))).await;
//!     }
//! }
//! ```

mod plain;
mod report;
mod side;
mod warm;

use std::time::Duration;

pub use self::plain::Plain;
pub use self::report::percentile;
use self::report::{Outcome, Series};
pub use self::side::{BUSY, LONE, Round, Sample, Side};
use crate::seed::number_from_env;
use crate::{Seed, Server};

/// How much smaller jobs are while warming up and under `BENCH_QUICK`.
const SHRINK: u64 = 20;

/// Makes a fixture `'static`, so that closures and spawned tasks can copy a reference to it.
pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// One run of a benchmark program.
#[derive(Debug)]
pub struct Bench {
    prefixes: Vec<String>,
    seed: Seed,
    slice: Duration,
    quick: bool,
    warmer: warm::Warmer,
}

impl Bench {
    /// Reads the prefixes of the rows to run from the command line. With none, all rows run.
    ///
    /// A prefix that ends in `$` names one row exactly, and `ROW:WORD` its variants with that word.
    pub fn from_args() -> Self {
        let arguments = std::env::args().skip(1);
        Self {
            prefixes: arguments.filter(|word| !word.starts_with('-')).collect(),
            seed: Seed::from_env(),
            slice: Duration::from_millis(number_from_env("BENCH_SLICE_MS").unwrap_or(120)),
            quick: number_from_env("BENCH_QUICK").is_some_and(|quick| quick > 0),
            warmer: warm::Warmer::default(),
        }
    }

    /// The row, if it was asked for. Load its data only then.
    pub fn row(&self, name: &str, target: impl Into<Option<f64>>) -> Option<Row<'_>> {
        let whole = format!("{name}$");
        let word = self.prefixes.iter().find_map(|prefix| {
            let word = prefix
                .strip_prefix(name)
                .and_then(|it| it.strip_prefix(':'));
            word.or(whole.starts_with(prefix).then_some(""))
        });
        Some(Row {
            bench: self,
            word: word.or(self.prefixes.is_empty().then_some(""))?,
            name: name.to_owned(),
            target: target.into(),
            outcomes: Vec::new(),
        })
    }

    /// As [`row`](Self::row), but on fewer than three nodes it says so and passes the row over.
    pub async fn cluster_row(&self, name: &str, target: f64) -> Option<Row<'_>> {
        let row = self.row(name, target)?;
        if Server::shared().await.addresses().len() < 3 {
            println!("{name:<22} not run: needs scripts/with-cassandra --nodes 3");
            return None;
        }
        Some(row)
    }

    fn round(&self, number: usize, shrunk: bool) -> Round {
        Round {
            slice: self.slice,
            seed: self.seed.value().wrapping_add(number as u64),
            shrink: if shrunk { SHRINK } else { 1 },
        }
    }

    async fn measure(&self, contest: Contest) -> Outcome {
        let baselines = contest.baselines.len();
        let mut sides = vec![contest.ours];
        sides.extend(contest.baselines.into_iter().chain(contest.by_hand));
        let warming = |pass| self.round(contest.rounds + pass, true);
        self.warmer.warm(&sides, warming).await;

        let series = |side: &Side| Series {
            name: side.name,
            samples: Vec::new(),
        };
        let mut all: Vec<_> = sides.iter().map(series).collect();
        let mut order: Vec<_> = (0..sides.len()).collect();
        for number in 0..contest.rounds {
            for &index in &order {
                let sample = sides[index].run(self.round(number, self.quick)).await;
                all[index].samples.push(sample);
            }
            // No side always goes first, and finds the keys cold.
            order.rotate_left(1);
        }
        Outcome {
            label: contest.label,
            by_hand: Series::best(all.split_off(1 + baselines)),
            baseline: Series::best(all.split_off(1)).expect("a row has a baseline"),
            ours: all.remove(0),
        }
    }
}

/// Our way and the baselines for one row, or for one variant of it.
#[derive(Debug)]
#[must_use]
pub struct Contest {
    label: String,
    ours: Side,
    baselines: Vec<Side>,
    by_hand: Vec<Side>,
    rounds: usize,
}

impl Contest {
    /// `ours` against whichever of `baselines` does best.
    pub fn new(ours: Side, baselines: impl IntoIterator<Item = Side>) -> Self {
        Self {
            label: String::new(),
            ours,
            baselines: baselines.into_iter().collect(),
            by_hand: Vec::new(),
            rounds: 7,
        }
    }

    /// Names the variant.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.label = label.into();
        self
    }

    /// Also times hand-written code. Of several, the best is shown.
    pub fn by_hand(mut self, side: Side) -> Self {
        self.by_hand.push(side);
        self
    }

    /// Runs this many rounds in place of seven; at least five.
    pub fn rounds(mut self, rounds: usize) -> Self {
        self.rounds = rounds.max(5);
        self
    }
}

/// A row that was asked for.
#[derive(Debug)]
#[must_use]
pub struct Row<'a> {
    bench: &'a Bench,
    /// Only variants whose label holds this are run.
    word: &'a str,
    name: String,
    target: Option<f64>,
    outcomes: Vec<Outcome>,
}

impl Row<'_> {
    /// The queries a second of the fastest of `sides`, for a row whose load depends on that.
    pub async fn top_rate(&self, sides: &[Side]) -> f64 {
        let round = |number| self.bench.round(number, false);
        self.bench.warmer.warm(sides, round).await
    }

    /// Measures the row and prints its line.
    pub async fn run(self, contest: Contest) {
        self.run_variants([contest]).await;
    }

    /// Measures each variant, and prints the line of the worst.
    pub async fn run_variants(mut self, variants: impl IntoIterator<Item = Contest>) {
        for contest in variants {
            self.variant(contest).await;
        }
        self.finish();
    }

    /// Whether the variant with this label was asked for.
    pub fn wants(&self, label: &str) -> bool {
        label.contains(self.word)
    }

    /// Measures one variant, if it was asked for. Its line goes to stderr.
    pub async fn variant(&mut self, contest: Contest) {
        if self.wants(&contest.label) {
            let outcome = self.bench.measure(contest).await;
            if !outcome.label.is_empty() {
                eprintln!("    {}: {:.2}  {outcome}", outcome.label, outcome.ratio());
            }
            self.outcomes.push(outcome);
        }
    }

    /// Prints the line of the worst variant.
    pub fn finish(self) {
        let mut outcomes = self.outcomes;
        outcomes.sort_by(|a, b| a.ratio().total_cmp(&b.ratio()));
        let Some(worst) = outcomes.first() else {
            return println!("{:<22} not run: no variant has {:?}", self.name, self.word);
        };
        let ratio = worst.ratio();
        let verdict = match self.target {
            Some(target) if ratio >= target => format!("target {target} met"),
            Some(target) => format!("target {target} MISSED"),
            None => "no target".to_owned(),
        };
        let mut line = format!("{:<22} {ratio:>6.2}  {verdict}, {worst}", self.name);
        if outcomes.len() > 1 {
            line += &format!(" | worst of {}: {}", outcomes.len(), worst.label);
        } else if !worst.label.is_empty() {
            line += &format!(" | {}", worst.label);
        }
        if self.bench.quick {
            line += " | BENCH_QUICK: jobs not at full size";
        }
        println!("{line}");
    }
}

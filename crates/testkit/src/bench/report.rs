//! From rounds to a ratio and a line of text.

use std::fmt::{self, Display};
use std::time::Duration;

use super::Sample;

/// One side's rounds.
#[derive(Debug)]
pub(super) struct Series {
    pub(super) name: &'static str,
    pub(super) samples: Vec<Sample>,
}

impl Series {
    fn median(&self, figure: impl Fn(&Sample) -> f64) -> f64 {
        median(&sorted(self.samples.iter().map(figure)))
    }

    /// Round by round, lowest first.
    fn ratios_to(&self, other: &Series) -> Vec<f64> {
        let pairs = self.samples.iter().zip(&other.samples);
        sorted(pairs.map(|(this, other)| this.score() / other.score()))
    }

    fn latency(&self, share: f64) -> Duration {
        let all = self.samples.iter().flat_map(|sample| &sample.latencies);
        percentile(&mut all.copied().collect::<Vec<_>>(), share)
    }

    pub(super) fn best(all: Vec<Series>) -> Option<Series> {
        let score = |series: &Series| series.median(Sample::score);
        all.into_iter().max_by(|a, b| score(a).total_cmp(&score(b)))
    }
}

impl Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.name)?;
        if let Some((_, unit)) = self.samples[0].cost {
            let cost = self.median(|sample| sample.score().recip());
            write!(f, "{cost:.2} {unit}, ")?;
        }
        let cpu = self.median(|sample| sample.cpu.as_secs_f64() / sample.queries as f64);
        write!(
            f,
            "{:.0}/s, p50 {:.2?}, p99 {:.2?}, cpu {:.2}µs/query",
            self.median(Sample::rate),
            self.latency(0.5),
            self.latency(0.99),
            cpu * 1e6
        )
    }
}

/// The result of one variant of a row.
#[derive(Debug)]
pub(super) struct Outcome {
    pub(super) label: String,
    pub(super) ours: Series,
    pub(super) baseline: Series,
    pub(super) by_hand: Option<Series>,
}

impl Outcome {
    pub(super) fn ratio(&self) -> f64 {
        median(&self.ours.ratios_to(&self.baseline))
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ratios = self.ours.ratios_to(&self.baseline);
        write!(f, "spread {:.2}-{:.2}", ratios[0], ratios[ratios.len() - 1])?;
        write!(f, " | {} | {}", self.ours, self.baseline)?;
        if let Some(by_hand) = &self.by_hand {
            let ratio = median(&by_hand.ratios_to(&self.baseline));
            write!(f, " | by hand {ratio:.2} ({})", by_hand.name)?;
        }
        Ok(())
    }
}

/// The latency that `share` of the requests did not exceed.
pub fn percentile(latencies: &mut [Duration], share: f64) -> Duration {
    latencies.sort_unstable();
    let rank = (latencies.len() as f64 * share).ceil() as usize;
    let latency = latencies.get(rank.saturating_sub(1));
    latency.copied().unwrap_or_default()
}

fn sorted(figures: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    figures
}

fn median(sorted: &[f64]) -> f64 {
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(name: &'static str, rates: &[u64]) -> Series {
        let sample = |&queries| Sample {
            queries,
            elapsed: Duration::from_secs(1),
            ..Sample::default()
        };
        let samples = rates.iter().map(sample).collect();
        Series { name, samples }
    }

    #[test]
    fn the_ratio_is_the_median_round_against_the_best_baseline() {
        let baselines = vec![series("lucky", &[5, 99, 5]), series("best", &[10, 20, 10])];
        let outcome = Outcome {
            label: String::new(),
            ours: series("ours", &[30, 20, 90]),
            baseline: Series::best(baselines).unwrap(),
            by_hand: None,
        };
        assert_eq!((outcome.baseline.name, outcome.ratio()), ("best", 3.0));
    }

    #[test]
    fn a_lower_cost_is_better() {
        let [ours, baseline] = [2.0, 8.0].map(|cost| {
            let mut series = series("any", &[1]);
            series.samples[0].cost = Some((cost, "MB"));
            series
        });
        assert_eq!(ours.ratios_to(&baseline), [4.0]);
    }
}

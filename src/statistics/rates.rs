//! The statistics of pass rates: intervals, tests and sample sizes. `docs/reports.md` names each method.
//!
//! Rates and probabilities run from 0 to 1. A comparison has two sides, A and B, and is stratified by assignment: each
//! assignment is compared with itself, and the results are then combined.

use serde::Serialize;

/// The standard normal distribution's 97.5th percentile, for two-sided 95% intervals.
const Z_95: f64 = 1.959_963_984_540_054;
/// Its 80th percentile, for tests that find a real gap four times in five.
const Z_POWER: f64 = 0.841_621_233_572_914_3;
/// Enough halvings to narrow a range of rates to about 14 decimal places.
const BISECTION_STEPS: u32 = 48;
/// A probability that is small enough to drop from the tail of a distribution.
const NEGLIGIBLE_PROBABILITY: f64 = 1e-100;

/// How many trials passed, out of those that either passed or failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Tally {
    pub pass: u32,
    pub graded: u32,
}

/// One assignment's tallies on side A and side B of a comparison. Neither is empty.
pub type Stratum = [Tally; 2];

/// A measured value with the ends of its 95% confidence interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

/// How far the trials that have no verdict could move a pass rate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Bounds {
    /// How many such trials there are.
    pub no_verdict: u32,
    /// The pass rate if they had all failed.
    pub low: f64,
    /// The pass rate if they had all passed.
    pub high: f64,
}

/// The median and quartiles of `count` measurements.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    pub count: usize,
    pub lower_quartile: f64,
    pub median: f64,
    pub upper_quartile: f64,
}

impl Tally {
    pub fn new(pass: u32, fail: u32) -> Self {
        Self { pass, graded: pass + fail }
    }

    pub fn add(&mut self, has_passed: bool) {
        self.pass += u32::from(has_passed);
        self.graded += 1;
    }

    pub fn plus(self, other: Self) -> Self {
        Self { pass: self.pass + other.pass, graded: self.graded + other.graded }
    }

    fn failures(self) -> u32 {
        self.graded - self.pass
    }

    fn size(self) -> f64 {
        self.graded.into()
    }

    /// The share of trials that passed, which is NaN for an empty tally.
    pub fn rate(self) -> f64 {
        f64::from(self.pass) / self.size()
    }

    /// The bounds of the rate, given `no_verdict` further trials. `None` if there are no such trials.
    pub fn bounds(self, no_verdict: u32) -> Option<Bounds> {
        if no_verdict == 0 {
            return None;
        }
        let low = self.plus(Self::new(0, no_verdict)).rate();
        let high = self.plus(Self::new(no_verdict, 0)).rate();
        Some(Bounds { no_verdict, low, high })
    }

    /// The rate with Wilson's score interval at 95%. `None` for an empty tally.
    pub fn estimate(self) -> Option<Estimate> {
        if self.graded == 0 {
            return None;
        }
        let value = self.rate();
        let z2_over_n = Z_95 * Z_95 / self.size();
        let centre = (value + z2_over_n / 2.0) / (1.0 + z2_over_n);
        let half_width = (z2_over_n * value * (1.0 - value) + z2_over_n * z2_over_n / 4.0).sqrt() / (1.0 + z2_over_n);
        // Rounding errors must not put an end outside 0 to 1, or the value outside its own interval.
        let low = (centre - half_width).clamp(0.0, 1.0).min(value);
        let high = (centre + half_width).clamp(0.0, 1.0).max(value);
        Some(Estimate { value, low, high })
    }

    /// pass@k: the chance that `k` of these trials, drawn at random, include a pass. `None` if there are too few.
    pub fn pass_at(self, k: u32) -> Option<f64> {
        if k > self.graded {
            return None;
        }
        let next_is_failure =
            |drawn: u32| f64::from(self.failures().saturating_sub(drawn)) / f64::from(self.graded - drawn);
        let all_are_failures: f64 = (0..k).map(next_is_failure).product();
        Some(1.0 - all_are_failures)
    }
}

impl Spread {
    /// Interpolates linearly between neighbouring values. `None` if there are no values.
    pub fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let last_index = values.len().checked_sub(1)?;
        let quantile = |share: f64| {
            let position = share * last_index as f64;
            let below = values[position.floor() as usize];
            let above = values[position.ceil() as usize];
            below + (above - below) * position.fract()
        };
        Some(Self {
            count: values.len(),
            lower_quartile: quantile(0.25),
            median: quantile(0.5),
            upper_quartile: quantile(0.75),
        })
    }
}

/// Mantel and Haenszel's weight for each stratum, scaled so that the weights sum to 1.
fn weights(strata: &[Stratum]) -> Vec<f64> {
    let unscaled: Vec<f64> = strata.iter().map(|[a, b]| a.size() * b.size() / (a.size() + b.size())).collect();
    let total: f64 = unscaled.iter().sum();
    unscaled.iter().map(|weight| weight / total).collect()
}

/// A's and B's pass rates, weighted as if both had run the same mix of assignments.
pub fn adjusted_rates(strata: &[Stratum]) -> [f64; 2] {
    let weights = weights(strata);
    let rate_a = strata.iter().zip(&weights).map(|([a, _], weight)| a.rate() * weight).sum();
    let rate_b = strata.iter().zip(&weights).map(|([_, b], weight)| b.rate() * weight).sum();
    [rate_a, rate_b]
}

/// B's pass rate less A's, with Miettinen and Nurminen's stratified score interval at 95%.
///
/// The interval holds every true difference that a score test would not reject. Unlike the usual (Wald) interval, it
/// keeps its width when every trial passes.
pub fn difference(strata: &[Stratum]) -> Estimate {
    let [rate_a, rate_b] = adjusted_rates(strata);
    let weights = weights(strata);
    let value = rate_b - rate_a;
    let is_plausible = |true_difference: f64| {
        let mut variance = 0.0;
        for (stratum, weight) in strata.iter().zip(&weights) {
            variance += weight * weight * variance_of_difference(stratum, true_difference);
        }
        (value - true_difference).powi(2) <= Z_95 * Z_95 * variance
    };
    Estimate { value, low: bisect(value, -1.0, is_plausible), high: bisect(value, 1.0, is_plausible) }
}

/// The variance of one stratum's measured difference, at the likeliest two rates that lie `true_difference` apart.
fn variance_of_difference(&[a, b]: &Stratum, true_difference: f64) -> f64 {
    // The likeliest rate for A is where the likelihood of both tallies stops rising.
    let is_rising = |rate: f64| log_likelihood_slope(a, rate) + log_likelihood_slope(b, rate + true_difference) > 0.0;
    let rate_a = bisect((-true_difference).max(0.0), (1.0 - true_difference).min(1.0), is_rising);
    let rate_b = rate_a + true_difference;
    let variance = rate_a * (1.0 - rate_a) / a.size() + rate_b * (1.0 - rate_b) / b.size();
    let total = a.size() + b.size();
    variance * total / (total - 1.0)
}

/// The derivative of the log-likelihood of `tally` with respect to the true pass rate, at `rate`.
fn log_likelihood_slope(tally: Tally, rate: f64) -> f64 {
    let term = |count: u32, chance: f64| if count == 0 { 0.0 } else { f64::from(count) / chance.max(0.0) };
    term(tally.pass, rate) - term(tally.failures(), 1.0 - rate)
}

/// Finds where `holds` turns false, on the way from `inside` to `outside`.
pub(super) fn bisect(mut inside: f64, mut outside: f64, holds: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..BISECTION_STEPS {
        let middle = f64::midpoint(inside, outside);
        if holds(middle) {
            inside = middle;
        } else {
            outside = middle;
        }
    }
    f64::midpoint(inside, outside)
}

/// The probability of each number of passes on side B.
struct PassDistribution {
    /// The number of passes that `probabilities[0]` is for.
    fewest_passes: u32,
    probabilities: Vec<f64>,
}

impl PassDistribution {
    /// The hypergeometric distribution for one stratum: it supposes that the sides are alike, and takes their sizes and
    /// their total of passes as given.
    fn of([a, b]: &Stratum) -> Self {
        let total_passes = a.pass + b.pass;
        let fewest_passes = total_passes.saturating_sub(a.graded);
        let most_passes = total_passes.min(b.graded);
        // Each probability is the one before it times a ratio. Logarithms keep the product from overflowing.
        let mut logarithm = 0.0;
        let mut logarithms = vec![logarithm];
        for passes in fewest_passes..most_passes {
            let numerator = f64::from(total_passes - passes) * f64::from(b.graded - passes);
            let denominator = f64::from(passes + 1) * f64::from(a.graded + passes + 1 - total_passes);
            logarithm += (numerator / denominator).ln();
            logarithms.push(logarithm);
        }
        let highest = logarithms.iter().copied().fold(0.0, f64::max);
        let probabilities = logarithms.iter().map(|logarithm| (logarithm - highest).exp()).collect();
        Self { fewest_passes, probabilities }.normalised()
    }

    /// The distribution of the sum of two independent numbers of passes.
    fn convolve(self, other: Self) -> Self {
        let mut probabilities = vec![0.0; self.probabilities.len() + other.probabilities.len() - 1];
        for (offset, own) in self.probabilities.iter().enumerate() {
            for (sum, theirs) in probabilities[offset..].iter_mut().zip(&other.probabilities) {
                *sum += own * theirs;
            }
        }
        Self { fewest_passes: self.fewest_passes + other.fewest_passes, probabilities }.normalised()
    }

    /// Scales the probabilities to sum to 1. Dropping the far tails keeps a comparison of 100,000 trials quick.
    fn normalised(self) -> Self {
        let total: f64 = self.probabilities.iter().sum();
        let scaled = self.probabilities.iter().map(|probability| probability / total);
        let is_negligible = |probability: &f64| *probability < NEGLIGIBLE_PROBABILITY;
        let dropped = scaled.clone().take_while(is_negligible).count();
        let probabilities = scaled.skip(dropped).take_while(|probability| !is_negligible(probability)).collect();
        Self { fewest_passes: self.fewest_passes + dropped as u32, probabilities }
    }

    fn probability_of(&self, passes: u32) -> f64 {
        let Some(index) = passes.checked_sub(self.fewest_passes) else { return 0.0 };
        self.probabilities.get(index as usize).copied().unwrap_or(0.0)
    }
}

/// The two-sided p-value of the exact conditional test, which for one stratum is Fisher's.
///
/// It is the chance, if the sides are alike, of a result that is no likelier than the one observed.
pub fn exact_test(strata: &[Stratum]) -> f64 {
    let Some(distribution) = strata.iter().map(PassDistribution::of).reduce(PassDistribution::convolve) else {
        return 1.0;
    };
    let observed = distribution.probability_of(strata.iter().map(|[_, b]| b.pass).sum());
    let mut p_value: f64 = 0.0;
    for probability in distribution.probabilities {
        // The allowance keeps a rounding error from splitting results that are equally likely.
        if probability <= observed * (1.0 + 1e-7) {
            p_value += probability;
        }
    }
    p_value.min(1.0)
}

/// The trials on each side that show the gap between two rates four times in five, by the normal approximation.
fn approximate_size(rate_a: f64, rate_b: f64) -> f64 {
    let pooled = f64::midpoint(rate_a, rate_b);
    let deviation_if_alike = (2.0 * pooled * (1.0 - pooled)).sqrt();
    let deviation_if_apart = (rate_a * (1.0 - rate_a) + rate_b * (1.0 - rate_b)).sqrt();
    ((Z_95 * deviation_if_alike + Z_POWER * deviation_if_apart) / (rate_a - rate_b)).powi(2)
}

/// The trials on each side with which [`exact_test`] shows the gap between two rates four times in five.
///
/// That test needs more than the normal approximation says, so this applies Fleiss's correction.
pub fn trials_needed(rate_a: f64, rate_b: f64) -> u32 {
    let size = approximate_size(rate_a, rate_b);
    let gap = (rate_a - rate_b).abs();
    (size / 4.0 * (1.0 + (1.0 + 4.0 / (size * gap)).sqrt()).powi(2)).ceil() as u32
}

#[cfg(test)]
#[path = "rates_tests.rs"]
mod tests;

//! Decides what a comparison of two sides, A and B, shows.
//!
//! Rates and the gaps between them are shares from 0 to 1. A "point" is a percentage point, so 0.1 is ten points.

use super::{Estimate, Measure, Stratum, rates};
use serde::Serialize;

/// The p-value below which a difference counts as real.
pub(super) const SIGNIFICANCE_LEVEL: f64 = 0.05;
/// The smallest gap between pass rates that is worth running a batch to find.
pub(super) const SMALLEST_GAP: f64 = 0.1;
/// The same for the ratio of two times, numbers of tokens or costs.
pub(super) const SMALLEST_RATIO: f64 = 1.1;
/// The largest gap that advice on the number of trials assumes. A larger one in a small sample is mostly luck.
const LARGEST_GAP: f64 = 0.5;

/// How side B stands to side A.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Conclusion {
    Better,
    Worse,
    /// The interval of the difference rules out a gap of ten points, or of 10% in another measure, either way.
    Alike,
    /// There are too few trials to show a difference, or to rule one out.
    TooFew,
}

impl Conclusion {
    /// Decides about passes in a fixed number of trials, from both sides' tallies for each assignment.
    pub fn of(strata: &[Stratum]) -> Self {
        let difference = rates::difference(strata);
        Self::of_test(rates::exact_test(strata), difference.value > 0.0).or_alike(difference, Measure::Pass)
    }

    /// What a test shows by itself, which is never that the sides are alike.
    pub fn of_test(p_value: f64, favours_b: bool) -> Self {
        match (p_value < SIGNIFICANCE_LEVEL, favours_b) {
            (true, true) => Self::Better,
            (true, false) => Self::Worse,
            (false, _) => Self::TooFew,
        }
    }

    /// `Alike` in place of `TooFew`, if the interval of `effect` is narrow enough.
    pub(super) fn or_alike(self, effect: Estimate, measure: Measure) -> Self {
        let (low, high) =
            if measure.is_pass() { (-SMALLEST_GAP, SMALLEST_GAP) } else { (1.0 / SMALLEST_RATIO, SMALLEST_RATIO) };
        if self == Self::TooFew && effect.low > low && effect.high < high { Self::Alike } else { self }
    }
}

/// How large a comparison with too few trials would have to be.
pub struct SizeAdvice {
    /// The gap that was seen, kept between [`SMALLEST_GAP`] and [`LARGEST_GAP`].
    pub gap: f64,
    /// The trials on each side that would show that gap, rounded up to a multiple of 5 or 10.
    pub trials: u32,
}

impl SizeAdvice {
    pub fn of(strata: &[Stratum]) -> Self {
        let [rate_a, rate_b] = rates::adjusted_rates(strata);
        let gap = (rate_b - rate_a).abs().clamp(SMALLEST_GAP, LARGEST_GAP);
        // Assume two rates that lie `gap` apart, as near to the observed ones as fits between 0 and 1.
        let middle = f64::midpoint(rate_a, rate_b).max(gap / 2.0).min(1.0 - gap / 2.0);
        let needed = rates::trials_needed((middle - gap / 2.0).max(0.0), (middle + gap / 2.0).min(1.0));

        // The trials so far were too few, so the advice is always for more than the smaller side has.
        let graded_a: u32 = strata.iter().map(|[a, _]| a.graded).sum();
        let graded_b: u32 = strata.iter().map(|[_, b]| b.graded).sum();
        let needed = needed.max(graded_a.min(graded_b) + 1);
        let step = if needed < 100 { 5 } else { 10 };
        Self { gap, trials: needed.next_multiple_of(step) }
    }
}

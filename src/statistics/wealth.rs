//! Tests and intervals that stay valid however often they are looked at.
//!
//! Each rests on an e-value: the wealth of a gambler who began with 1 and has bet against a hypothesis, pair by pair, at
//! odds that are fair if it is true. By Ville's inequality, the wealth then reaches 20 at any time with a chance of at
//! most 1 in 20. `threshold` is always that 20, or more where the 5% are shared.

use super::rates::bisect;
use super::{Estimate, PairCounts};

/// The shares of the wealth that are staked on each pair, each with the part of the first wealth that bets so. Bold
/// bets soon show that sides which always tie are alike, and careful ones narrow the interval of noisy sides.
const STAKES: [(f64, f64); 7] =
    [(0.99, 0.4), (0.75, 0.1), (0.5, 0.1), (0.3, 0.1), (0.17, 0.1), (0.09, 0.1), (0.04, 0.1)];

/// The e-value against the sides being equal: 2^(w+l) · w! · l! / (w+l+1)!. It is infinite past about 1,000 to none.
pub fn e_value(won: u32, lost: u32) -> f64 {
    let log_factorial = |count: u32| libm::lgamma(f64::from(count) + 1.0);
    let pairs = won + lost;
    (f64::from(pairs) * std::f64::consts::LN_2 + log_factorial(won) + log_factorial(lost) - log_factorial(pairs + 1))
        .exp()
}

/// Whether B's true pass rate less A's is shown to be above `difference`.
pub fn is_difference_above(counts: PairCounts, difference: f64, threshold: f64) -> bool {
    let wealth_at = |stake: f64| {
        let log_gain = |outcome: f64, count: u32| {
            f64::from(count) * (1.0 + stake * (outcome - difference) / (1.0 + difference)).ln()
        };
        (log_gain(1.0, counts.won) + log_gain(0.0, counts.tied) + log_gain(-1.0, counts.lost)).exp()
    };
    // The other half of the first wealth bets that it is below.
    STAKES.iter().map(|(stake, part)| part * wealth_at(*stake)).sum::<f64>() / 2.0 >= threshold
}

/// Whether it is shown to be below `difference`.
pub fn is_difference_below(counts: PairCounts, difference: f64, threshold: f64) -> bool {
    is_difference_above(PairCounts { won: counts.lost, lost: counts.won, ..counts }, -difference, threshold)
}

/// B's pass rate less A's, with every difference that the bets have not ruled out.
pub fn difference(counts: PairCounts, threshold: f64) -> Estimate {
    let value = (f64::from(counts.won) - f64::from(counts.lost)) / f64::from(counts.total().max(1));
    Estimate {
        value,
        low: bisect(value, -1.0, |low| !is_difference_above(counts, low, threshold)),
        high: bisect(value, 1.0, |high| !is_difference_below(counts, high, threshold)),
    }
}

/// Whether a value is shown not to be the median of `total` others, if only `beyond` of those lie to one side of it.
pub fn rules_out_median(beyond: u32, total: u32, threshold: f64) -> bool {
    2 * beyond < total && e_value(beyond, total - beyond) >= threshold
}

/// The median of `ratios`, with every median that is not ruled out.
pub fn median_ratio(ratios: &[f64], threshold: f64) -> Estimate {
    let mut sorted = ratios.to_vec();
    sorted.sort_by(f64::total_cmp);
    let count = sorted.len();
    let value = if count == 0 { f64::NAN } else { (sorted[(count - 1) / 2] * sorted[count / 2]).sqrt() };
    match (0..count).take_while(|beyond| rules_out_median(*beyond as u32, count as u32, threshold)).last() {
        Some(beyond) => Estimate { value, low: sorted[beyond], high: sorted[count - 1 - beyond] },
        None => Estimate { value, low: 0.0, high: f64::INFINITY },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn e_values_are_those_of_the_formula() {
        for (won, lost, expected) in [(0, 0, 1.0), (7, 0, 16.0), (8, 0, 28.444), (10, 1, 15.515), (5, 20, 24.291)] {
            assert!((e_value(won, lost) - expected).abs() < 1e-3, "{won} {lost}");
        }
    }

    #[test]
    fn a_median_has_an_interval_from_the_eighth_ratio_on() {
        let ratios = [0.5, 0.4, 0.6, 0.5, 0.5, 0.7, 0.5, 0.3];
        assert_eq!(median_ratio(&ratios[..7], 20.0), Estimate { value: 0.5, low: 0.0, high: f64::INFINITY });
        assert_eq!(median_ratio(&ratios, 20.0), Estimate { value: 0.5, low: 0.3, high: 0.7 });
    }
}

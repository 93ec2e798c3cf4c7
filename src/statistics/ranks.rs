//! Compares times, tokens or costs by their ranks within each assignment: the stratified Mann–Whitney test.
//!
//! Only the order of the values counts. So a failure can count as worse than any pass, and one wild value does no harm.

use super::Estimate;
use super::conclusion::SIGNIFICANCE_LEVEL;
use super::rates::bisect;

/// With more pairs of one A and one B than this, the normal approximation takes the place of the exact distribution.
const MAX_EXACT_PAIRS: usize = 1000;

/// A ratio is looked for between e to the power of minus this and of plus this.
const LOG_RATIO_LIMIT: f64 = 40.0;

/// One assignment's scores on side A and on side B. Less is better, and a failure is infinite.
pub type ScoreStratum = [Vec<f64>; 2];

/// Over all pairs of one A and one B in the same assignment: how many B wins, less how many A wins. B's scores are
/// first divided by `ratio`.
pub fn lead_of_b(strata: &[ScoreStratum], ratio: f64) -> f64 {
    let mut lead = 0.0;
    for [a, b] in strata {
        let mut a = a.clone();
        a.sort_by(f64::total_cmp);
        lead += b.iter().map(|score| lead_among(&a, score / ratio)).sum::<i64>() as f64;
    }
    lead
}

/// How many of `sorted` are worse than `score`, less how many are better.
fn lead_among(sorted: &[f64], score: f64) -> i64 {
    let better = sorted.partition_point(|other| *other < score);
    let worse = sorted.len() - sorted.partition_point(|other| *other <= score);
    worse as i64 - better as i64
}

/// The two-sided p-value: the chance of so large a lead, either way, if the sides are alike.
pub fn test(strata: &[ScoreStratum]) -> f64 {
    LeadDistribution::of(strata).tail(lead_of_b(strata, 1.0).abs())
}

/// B's scores as a multiple of A's, by Hodges and Lehmann: the ratio at which neither side leads. The interval holds
/// every ratio that the test would not reject.
pub fn ratio(strata: &[ScoreStratum]) -> Estimate {
    // At almost any ratio, only failures tie.
    let mut next = 0.0;
    let mut untie = |score: &f64| {
        next += 1.0;
        if score.is_finite() { next } else { *score }
    };
    let untied: Vec<ScoreStratum> =
        strata.iter().map(|sides| sides.each_ref().map(|scores| scores.iter().map(&mut untie).collect())).collect();
    let distribution = LeadDistribution::of(&untied);
    let is_rejected = |lead: f64| distribution.tail(lead.abs()) < SIGNIFICANCE_LEVEL;

    // B's lead grows with the ratio, so each of these conditions holds up to some ratio and no further.
    let last_ratio_where = |holds: &dyn Fn(f64) -> bool| {
        let holds_at = |log_ratio: f64| holds(lead_of_b(strata, log_ratio.exp()));
        if !holds_at(-LOG_RATIO_LIMIT) {
            0.0
        } else if holds_at(LOG_RATIO_LIMIT) {
            f64::INFINITY
        } else {
            bisect(-LOG_RATIO_LIMIT, LOG_RATIO_LIMIT, holds_at).exp()
        }
    };
    Estimate {
        value: (last_ratio_where(&|lead| lead < 0.0) * last_ratio_where(&|lead| lead <= 0.0)).sqrt(),
        low: last_ratio_where(&|lead| lead < 0.0 && is_rejected(lead)),
        high: last_ratio_where(&|lead| lead <= 0.0 || !is_rejected(lead)),
    }
}

/// How B's lead is distributed if each assignment's scores are dealt to the sides at random.
enum LeadDistribution {
    /// The chance of each lead, from the lowest possible to the highest. The middle one is that of no lead.
    Exact(Vec<f64>),
    Normal {
        variance: f64,
    },
}

impl LeadDistribution {
    fn of(strata: &[ScoreStratum]) -> Self {
        if strata.iter().map(|[a, b]| a.len() * b.len()).sum::<usize>() <= MAX_EXACT_PAIRS {
            return Self::Exact(strata.iter().map(exact_chances).fold(vec![1.0], |sum, next| convolve(&sum, &next)));
        }
        let variance_in = |stratum: &ScoreStratum| {
            let [size_a, size_b] = stratum.each_ref().map(|scores| scores.len() as f64);
            let squares: f64 = own_leads(stratum).iter().map(|lead| (*lead as f64).powi(2)).sum();
            squares * size_a * size_b / ((size_a + size_b) * (size_a + size_b - 1.0))
        };
        Self::Normal { variance: strata.iter().map(variance_in).sum() }
    }

    /// The chance that either side leads by at least `lead`.
    fn tail(&self, lead: f64) -> f64 {
        match self {
            Self::Exact(chances) => {
                let is_as_far = |index: usize| index.abs_diff(chances.len() / 2) as f64 >= lead;
                chances
                    .iter()
                    .enumerate()
                    .filter(|(index, _)| is_as_far(*index))
                    .map(|(_, chance)| chance)
                    .sum::<f64>()
                    .min(1.0)
            }
            // A lead moves in steps of 2, so the correction for continuity is 1.
            Self::Normal { .. } if lead <= 1.0 => 1.0,
            Self::Normal { variance } => libm::erfc((lead - 1.0) / (2.0 * variance).sqrt()),
        }
    }
}

/// Each score's lead among all those of its assignment. A side's lead is the sum of its scores' leads, since those
/// within the side cancel out.
fn own_leads(stratum: &ScoreStratum) -> Vec<i64> {
    let mut all = stratum.concat();
    all.sort_by(f64::total_cmp);
    all.iter().map(|score| lead_among(&all, *score)).collect()
}

/// The distribution of the smaller side's lead in one assignment, as that of B.
fn exact_chances(stratum: &ScoreStratum) -> Vec<f64> {
    let leads = own_leads(stratum);
    let [a, b] = stratum;
    let size = a.len().min(b.len());
    let middle = size * leads.len();
    // `ways[count][middle + sum]` is the number of ways to choose `count` of the scores so far with that sum of leads.
    let mut ways = vec![vec![0.0; 2 * middle + 1]; size + 1];
    ways[0][middle] = 1.0;
    for lead in leads {
        for count in (0..size).rev() {
            for index in 0..=2 * middle {
                if ways[count][index] > 0.0 {
                    ways[count + 1][(index as i64 + lead) as usize] += ways[count][index];
                }
            }
        }
    }
    let mut chances = ways.swap_remove(size);
    if a.len() < b.len() {
        chances.reverse();
    }
    let total: f64 = chances.iter().sum();
    chances.iter().map(|count| count / total).collect()
}

/// The distribution of the sum of two independent leads.
fn convolve(first: &[f64], second: &[f64]) -> Vec<f64> {
    let mut sums = vec![0.0; first.len() + second.len() - 1];
    for (offset, own) in first.iter().enumerate() {
        for (sum, other) in sums[offset..].iter_mut().zip(second) {
            *sum += own * other;
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAILED: f64 = f64::INFINITY;

    #[test]
    fn the_test_matches_the_reference() {
        let fixture: serde_json::Value = serde_json::from_str(include_str!("../../fixtures/statistics.json")).unwrap();
        let cases = fixture["ranks"].as_array().unwrap();
        assert!(!cases.is_empty());
        for case in cases {
            let stratum: ScoreStratum = serde_json::from_value(case["sides"].clone()).unwrap();
            assert!((test(&[stratum]) / case["p"].as_f64().unwrap() - 1.0).abs() < 1e-6, "{case}");
        }
    }

    #[test]
    fn the_ratio_is_the_median_of_those_of_all_pairs() {
        // With four a side, only a lead in all 16 pairs is rejected, so the interval spans every pair's ratio.
        let Estimate { value, low, high } = ratio(&[[vec![10.0, 12.0, 16.0, 20.0], vec![5.0, 6.0, 8.0, 10.0]]]);
        for (found, expected) in [(value, 0.5), (low, 0.25), (high, 1.0)] {
            assert!((found - expected).abs() < 1e-9, "{found} {expected}");
        }
        let too_few = ratio(&[[vec![3.0], vec![3.0]]]);
        assert_eq!([too_few.low, too_few.high], [0.0, FAILED]);
    }

    #[test]
    fn a_failure_loses_to_any_pass_and_ties_with_a_failure() {
        let strata = [[vec![900.0; 5], vec![FAILED; 5]], [vec![FAILED; 2], vec![FAILED; 2]]];
        assert_eq!(lead_of_b(&strata, 1.0), -25.0);
        assert!((test(&strata) - 2.0 / 252.0).abs() < 1e-12);
        assert_eq!(ratio(&strata).value, FAILED);
    }
}

//! Judges two sides whose trials may have been stopped, or added to, because of their results.
//!
//! It looks at the pairs after each whole repeat, and the first decision stands, whatever ends later. So the same trials
//! always get the same judgement, however their batch was interrupted.

use super::conclusion::{SIGNIFICANCE_LEVEL, SMALLEST_GAP, SMALLEST_RATIO};
use super::pairs::{TrialPair, whole_repeats};
use super::wealth::{self, e_value};
use super::{Assessment, AssignmentTest, Conclusion, Estimate, Measure, PairCounts, TrialOutcome};
use std::collections::BTreeMap;

/// With high caution, each of several assignments needs so many pairs before a gain is clear.
pub const MIN_CONFIRMING_PAIRS: u32 = 8;

/// How readily a possible loss in one assignment keeps a gain from being clear.
#[derive(Clone, Copy, PartialEq)]
pub enum Caution {
    Usual,
    High,
}

/// The 5% of false alarms are shared among `shares` comparisons.
pub fn assess(a: &[TrialOutcome], b: &[TrialOutcome], measure: Measure, shares: u32, caution: Caution) -> Assessment {
    let repeats = whole_repeats(a, b, measure);
    let threshold = f64::from(shares) / SIGNIFICANCE_LEVEL;
    let mut whole = RunningTest::default();
    let mut sizes = EffectSizes::default();
    let mut by_assignment: BTreeMap<&str, RunningTest> =
        repeats.iter().flatten().map(|pair| (pair.assignment, RunningTest::default())).collect();
    let assignment_count = by_assignment.len() as f64;
    if by_assignment.len() == 1 {
        by_assignment.clear();
    }

    let mut effect_when_decided = None;
    let mut is_clear = false;
    for pairs in &repeats {
        for pair in pairs {
            whole.counts.add(pair);
            sizes.add(pair);
            if let Some(test) = by_assignment.get_mut(pair.assignment) {
                test.counts.add(pair);
                test.passes.add(&pair.by_passes());
            }
        }
        whole.look(threshold);
        by_assignment.values_mut().for_each(|test| test.look(threshold * assignment_count));
        if whole.decision.is_none() && sizes.shows_alike(whole.counts, measure, threshold) {
            whole.decision = Some(Conclusion::Alike);
        }
        if whole.decision.is_some() && effect_when_decided.is_none() {
            effect_when_decided = Some(sizes.effect(whole.counts, measure, threshold));
        }
        // A gain elsewhere must not end the trials that would show a loss in one assignment.
        is_clear |= match whole.decision {
            None => false,
            Some(Conclusion::Worse) => true,
            Some(Conclusion::Better) if caution == Caution::High => {
                let is_settled =
                    |test: &RunningTest| test.passes.total() >= MIN_CONFIRMING_PAIRS && !test.is_in_doubt(caution);
                by_assignment.values().all(is_settled)
            }
            Some(_) => !by_assignment.values().any(|test| test.is_in_doubt(caution)),
        };
    }

    let latest = sizes.effect(whole.counts, measure, threshold);
    let assignments = by_assignment.into_iter().map(|(name, test)| AssignmentTest {
        assignment: name.into(),
        p_value: test.p_value(f64::from(shares) * assignment_count),
        conclusion: test.decision.unwrap_or(Conclusion::TooFew),
        is_in_doubt: test.is_in_doubt(caution),
    });
    Assessment {
        conclusion: whole.decision.unwrap_or(Conclusion::TooFew),
        effect: effect_when_decided.map_or(latest, |earlier| narrowed(latest, earlier)),
        p_value: whole.p_value(shares.into()),
        pairs: Some(whole.counts),
        assignments: assignments.collect(),
        is_clear,
    }
}

/// How many pairs decide a comparison of passes, if these shares of them are won and lost, and none strays from that.
/// `None` if `max_pairs` are too few.
pub fn pairs_to_decide(share_won: f64, share_lost: f64, shares: u32, max_pairs: u32) -> Option<u32> {
    let threshold = f64::from(shares) / SIGNIFICANCE_LEVEL;
    (1..=max_pairs).find(|pairs| {
        let [won, lost] = [share_won, share_lost].map(|share| (share * f64::from(*pairs)).round() as u32);
        let counts = PairCounts { won, lost, tied: pairs.saturating_sub(won + lost), left_out: 0 };
        e_value(won, lost) >= threshold || EffectSizes::default().shows_alike(counts, Measure::Pass, threshold)
    })
}

/// The intervals of all looks hold at once, so the latest may be narrowed by an earlier one.
fn narrowed(latest: Estimate, earlier: Estimate) -> Estimate {
    let Estimate { value, low, high } = latest;
    Estimate { value, low: low.max(earlier.low).min(value), high: high.min(earlier.high).max(value) }
}

/// The test of whether one side wins more pairs, as far as it has been looked at.
#[derive(Default)]
struct RunningTest {
    counts: PairCounts,
    /// The same pairs by their verdicts alone. Only the test of one assignment keeps these.
    passes: PairCounts,
    highest_e_value: f64,
    decision: Option<Conclusion>,
}

impl RunningTest {
    fn look(&mut self, threshold: f64) {
        let PairCounts { won, lost, .. } = self.counts;
        self.highest_e_value = self.highest_e_value.max(e_value(won, lost));
        if self.decision.is_none() && self.highest_e_value >= threshold {
            self.decision = Some(if won > lost { Conclusion::Better } else { Conclusion::Worse });
        }
    }

    fn p_value(&self, shares: f64) -> f64 {
        (shares / self.highest_e_value).min(1.0)
    }

    /// Whether it is undecided, and B is behind by half of its pairs or more. With high caution, a quarter is enough in
    /// passes, and so is having no pair.
    fn is_in_doubt(&self, caution: Caution) -> bool {
        let is_behind = |counts: PairCounts, parts: u32| {
            counts.lost > counts.won && parts * (counts.lost - counts.won) >= counts.total()
        };
        let may_pass_less = caution == Caution::High && (is_behind(self.passes, 4) || self.passes.total() == 0);
        self.decision.is_none() && (is_behind(self.counts, 2) || may_pass_less)
    }
}

/// What is needed, beside the counts of pairs, to say how far apart the sides are.
#[derive(Default)]
struct EffectSizes {
    /// B's score as a multiple of A's, in each pair in which one of them passed.
    ratios: Vec<f64>,
    /// How many of those are too low for the sides to be alike, and how many too high.
    low: u32,
    high: u32,
}

impl EffectSizes {
    fn add(&mut self, pair: &TrialPair) {
        let Some(ratio) = pair.scores.map(|[a, b]| b / a).filter(|ratio| !ratio.is_nan()) else { return };
        self.ratios.push(ratio);
        self.low += u32::from(ratio <= 1.0 / SMALLEST_RATIO);
        self.high += u32::from(ratio >= SMALLEST_RATIO);
    }

    /// Whether [`Self::effect`] would be narrow enough for that. This is much quicker than working it out.
    fn shows_alike(&self, counts: PairCounts, measure: Measure, threshold: f64) -> bool {
        if measure.is_pass() {
            wealth::is_difference_above(counts, -SMALLEST_GAP, threshold)
                && wealth::is_difference_below(counts, SMALLEST_GAP, threshold)
        } else {
            wealth::rules_out_median(self.low.max(self.high), self.ratios.len() as u32, threshold)
        }
    }

    fn effect(&self, counts: PairCounts, measure: Measure, threshold: f64) -> Estimate {
        if measure.is_pass() {
            wealth::difference(counts, threshold)
        } else {
            wealth::median_ratio(&self.ratios, threshold)
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::statistics::TrialProgress;

    pub fn trial(assignment: usize, repeat: usize, progress: TrialProgress, seconds: f64) -> TrialOutcome {
        TrialOutcome {
            assignment: assignment.to_string(),
            variant: String::new(),
            repeat: repeat as u32,
            progress,
            had_further_round: false,
            seconds: Some(seconds),
            tokens: None,
            cost: None,
        }
    }

    /// Each text is an assignment, and each letter a repeat: B has `w`on, `l`ost or `t`ied it, or B's trial has `n`o
    /// verdict or is still `r`unning.
    fn assessed(assignments: &[&str], shares: u32) -> Assessment {
        assessed_with(assignments, shares, Caution::Usual)
    }

    fn assessed_with(assignments: &[&str], shares: u32, caution: Caution) -> Assessment {
        use TrialProgress::{Failed, NoVerdict, NotEnded, Passed};
        let mut sides = [Vec::new(), Vec::new()];
        for (assignment, letters) in assignments.iter().enumerate() {
            for (repeat, letter) in letters.chars().enumerate() {
                let pair = match letter {
                    'w' => [Failed, Passed],
                    'l' => [Passed, Failed],
                    't' => [Passed, Passed],
                    'n' => [Passed, NoVerdict],
                    _ => [Passed, NotEnded],
                };
                for (side, progress) in sides.iter_mut().zip(pair) {
                    side.push(trial(assignment, repeat, progress, 1.0));
                }
            }
        }
        assess(&sides[0], &sides[1], Measure::Pass, shares, caution)
    }

    #[test]
    fn only_whole_repeats_in_order_decide_and_the_first_decision_stands() {
        use Conclusion::{Alike, Better, TooFew, Worse};
        let ties = "t".repeat(50);
        for (assignments, shares, expected) in [
            (&["wwwwwww"][..], 1, TooFew),
            (&["wwwwtnwwww"], 1, Better),
            (&["llllllll"], 1, Worse),
            (&["wwwwwwwwlll"], 1, Better),
            (&["wrwwwwwwwwww"], 1, TooFew),
            (&["wwwwwwww"], 2, TooFew),
            (&["wwwwwwwww"], 2, Better),
            (&["wwww", "wwww"], 1, Better),
            (&["wwwwwwwww", "wwwrwwwww"], 1, TooFew),
            (&[&ties[..30]], 1, TooFew),
            (&[&ties], 1, Alike),
        ] {
            let found = assessed(assignments, shares);
            assert_eq!((found.conclusion, found.is_clear), (expected, expected != TooFew), "{assignments:?}");
        }
        let late = assessed(&["wwwwnwwwwl"], 1);
        assert!((late.p_value - 9.0 / 256.0).abs() < 1e-9 && late.effect.low > 0.0, "{late:?}");
        assert_eq!(late.pairs, Some(PairCounts { won: 8, lost: 1, tied: 0, left_out: 1 }));
    }

    #[test]
    fn a_gain_is_not_clear_until_an_assignment_that_keeps_losing_is_settled() {
        let after = |last: &str| {
            let wins = "w".repeat(last.len());
            assessed(&[vec![wins.as_str(); 9], vec![last]].concat(), 1)
        };
        assert_eq!((after("ll").conclusion, after("ll").is_clear), (Conclusion::Better, false));
        assert!(after("llttt").is_clear);
        let broken = after(&"l".repeat(12));
        assert_eq!((broken.is_clear, Vec::from_iter(broken.worse_assignments())), (true, vec!["9"]));
    }

    #[test]
    fn a_patch_is_not_clear_until_each_assignment_could_have_shown_a_loss() {
        let is_clear = |last: &str| {
            let wins = "w".repeat(last.len());
            assessed_with(&[vec![wins.as_str(); 6], vec![last]].concat(), 2, Caution::High).is_clear
        };
        assert_eq!(
            ["ttttttt", "tttttttt", "ttlttttt", "ttltlttt", "nnnnnnnn"].map(is_clear),
            [false, true, true, false, false]
        );
    }

    #[test]
    fn by_time_a_quick_failure_loses_and_close_times_are_alike() {
        let side = |progress, seconds: [f64; 2]| {
            Vec::from_iter((0..8).map(|repeat| trial(0, repeat, progress, seconds[repeat % 2])))
        };
        let a = side(TrialProgress::Passed, [10.0, 10.0]);
        for (b, expected) in [
            (side(TrialProgress::Failed, [1.0, 1.0]), Conclusion::Worse),
            (side(TrialProgress::Passed, [5.0, 6.0]), Conclusion::Better),
            (side(TrialProgress::Passed, [9.8, 10.2]), Conclusion::Alike),
            (side(TrialProgress::Passed, [5.0, 20.0]), Conclusion::TooFew),
        ] {
            assert_eq!(assess(&a, &b, Measure::Time, 1, Caution::Usual).conclusion, expected);
        }
    }
}

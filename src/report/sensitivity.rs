//! Warns when the attempts that a comparison leaves out could change its conclusion.
//!
//! A comparison counts only verdicts. It leaves out trials that have none, and attempts that were retried.

use super::sample::Sample;
use crate::model::counted;
use crate::statistics::{Conclusion, Stratum, Tally};

/// The gap in retries per trial from which two sides count as retried unequally.
const UNEQUAL_RETRIES: f64 = 0.05;

/// The warnings for a comparison of the two sides called `names`.
///
/// `pairs` holds both sides' samples for each assignment, and `conclusion` is what the verdicts alone say. It is
/// `None` if the comparison is not one of passes in a fixed number of trials, which is all that can be tried here.
pub fn warnings(names: [&str; 2], pairs: &[[Sample; 2]], conclusion: Option<Conclusion>) -> Vec<String> {
    let mut warnings = Vec::new();
    warnings.extend(conclusion.and_then(|conclusion| missing_verdicts_warning(names, pairs, conclusion)));
    warnings.extend(unequal_retries_warning(names, pairs));
    warnings
}

/// What all of a side's trials with no verdict are supposed to have done.
#[derive(Clone, Copy)]
enum Assumption {
    AllPass,
    AllFail,
}

impl Assumption {
    /// The tally that `sample` would have if this were true.
    fn apply(self, sample: &Sample) -> Tally {
        let assumed = match self {
            Self::AllPass => Tally::new(sample.no_verdict, 0),
            Self::AllFail => Tally::new(0, sample.no_verdict),
        };
        sample.tally.plus(assumed)
    }
}

/// Tries the four extremes, in which each side's trials with no verdict all pass or all fail, and warns if any of
/// them leads to another conclusion.
fn missing_verdicts_warning(
    [name_a, name_b]: [&str; 2],
    pairs: &[[Sample; 2]],
    conclusion: Conclusion,
) -> Option<String> {
    use Assumption::{AllFail, AllPass};

    let mut alternatives = Vec::new();
    for [for_a, for_b] in [[AllPass, AllFail], [AllFail, AllPass], [AllPass, AllPass], [AllFail, AllFail]] {
        let strata: Vec<Stratum> = pairs
            .iter()
            .map(|[a, b]| [for_a.apply(a), for_b.apply(b)])
            .filter(|[a, b]| a.graded > 0 && b.graded > 0)
            .collect();
        let alternative = Conclusion::of(&strata);
        if alternative != conclusion && !alternatives.contains(&alternative) {
            alternatives.push(alternative);
        }
    }
    if alternatives.is_empty() {
        return None;
    }
    let missing_a: u32 = pairs.iter().map(|[a, _]| a.no_verdict).sum();
    let missing_b: u32 = pairs.iter().map(|[_, b]| b.no_verdict).sum();
    let alternatives: Vec<String> = alternatives.iter().map(|alternative| format!("`{alternative}`")).collect();
    Some(format!(
        "the trials with no verdict ({missing_a} of `{name_a}`, {missing_b} of `{name_b}`) \
         could change the conclusion from `{conclusion}` to {}",
        alternatives.join(" or ")
    ))
}

/// Warns if one side was retried more often. A retry is a second chance, so that side may look better than it is.
fn unequal_retries_warning([name_a, name_b]: [&str; 2], pairs: &[[Sample; 2]]) -> Option<String> {
    let a = RetryCount::of(pairs.iter().map(|[a, _]| a));
    let b = RetryCount::of(pairs.iter().map(|[_, b]| b));
    // The allowance keeps a rounding error from hiding a gap that is exactly at the limit.
    if (a.per_trial() - b.per_trial()).abs() < UNEQUAL_RETRIES - 1e-9 {
        return None;
    }
    Some(format!("the sides were retried unequally: `{name_a}` {}, and `{name_b}` {}", a.describe(), b.describe()))
}

/// How often one side was retried, and in how many trials.
#[derive(Default)]
struct RetryCount {
    retries: u32,
    trials: u32,
}

impl RetryCount {
    fn of<'a>(samples: impl Iterator<Item = &'a Sample>) -> Self {
        let mut count = Self::default();
        for sample in samples {
            count.retries += sample.retried();
            count.trials += sample.tally.graded + sample.no_verdict;
        }
        count
    }

    fn per_trial(&self) -> f64 {
        f64::from(self.retries) / f64::from(self.trials.max(1))
    }

    /// For example, "3 times in 20 trials".
    fn describe(&self) -> String {
        format!("{} in {}", counted(self.retries as usize, "time"), counted(self.trials as usize, "trial"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(pass: u32, fail: u32, no_verdict: u32) -> Sample {
        let mut sample = Sample::default();
        sample.tally = Tally::new(pass, fail);
        sample.no_verdict = no_verdict;
        sample
    }

    #[test]
    fn missing_verdicts_are_a_warning_only_when_they_could_change_the_conclusion() {
        let warning = |a: Sample, b: Sample| {
            let conclusion = Conclusion::of(&[[a.tally, b.tally]]);
            missing_verdicts_warning(["a", "b"], &[[a, b]], conclusion)
        };
        assert_eq!(warning(sample(0, 10, 0), sample(10, 0, 0)), None);
        assert_eq!(warning(sample(0, 20, 1), sample(20, 0, 1)), None);
        assert_eq!(
            warning(sample(5, 5, 0), sample(10, 0, 10)).as_deref(),
            Some(
                "the trials with no verdict (0 of `a`, 10 of `b`) could change the conclusion from `better` to `too-few`"
            )
        );
        assert!(warning(sample(1, 1, 8), sample(1, 1, 8)).unwrap().ends_with("from `too-few` to `worse` or `better`"));
    }
}

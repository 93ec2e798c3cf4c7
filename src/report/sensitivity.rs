//! Whether what a comparison leaves out could change what it says.

use super::compare::Conclusion;
use super::rates::Sample;
use super::statistics::{Stratum, Tally};
use crate::model::counted;

/// From this gap in retries for each trial, the two sides count as retried unequally.
const UNEQUAL_RETRIES: f64 = 0.05;

/// `pairs` holds both sides' samples for each assignment, and `conclusion` is what the verdicts alone say.
pub fn warnings(names: [&str; 2], pairs: &[[Sample; 2]], conclusion: Conclusion) -> Vec<String> {
    missing_verdicts(names, pairs, conclusion).into_iter().chain(unequal_retries(names, pairs)).collect()
}

/// Tries the four extremes, in which each side's trials with no verdict all pass or all fail.
fn missing_verdicts([a, b]: [&str; 2], pairs: &[[Sample; 2]], conclusion: Conclusion) -> Option<String> {
    let missing = [0, 1].map(|side| pairs.iter().map(|pair| pair[side].no_verdict as usize).sum::<usize>());
    let mut possible = Vec::new();
    for passes in [[true, false], [false, true], [true, true], [false, false]] {
        let filled = |pair: &[Sample; 2]| -> Stratum {
            [0, 1].map(|side| {
                let count = pair[side].no_verdict;
                pair[side].tally.plus(if passes[side] { Tally::new(count, 0) } else { Tally::new(0, count) })
            })
        };
        let strata: Vec<Stratum> =
            pairs.iter().map(filled).filter(|pair| pair.iter().all(|one| one.graded > 0)).collect();
        let other = Conclusion::of(&strata);
        if other != conclusion && !possible.contains(&other) {
            possible.push(other);
        }
    }
    if possible.is_empty() {
        return None;
    }
    let possible: Vec<String> = possible.iter().map(|other| format!("`{other}`")).collect();
    Some(format!(
        "the trials with no verdict ({} of `{a}`, {} of `{b}`) could change the conclusion from `{conclusion}` to {}",
        missing[0],
        missing[1],
        possible.join(" or ")
    ))
}

/// A retry is a second chance, so a side that had more of them may look better than it is.
fn unequal_retries([a, b]: [&str; 2], pairs: &[[Sample; 2]]) -> Option<String> {
    let sum = |side: usize, of: fn(&Sample) -> u32| pairs.iter().map(|pair| of(&pair[side])).sum::<u32>();
    let retries = [0, 1].map(|side| sum(side, Sample::retried));
    let trials = [0, 1].map(|side| sum(side, |sample| sample.tally.graded + sample.no_verdict));
    let [share_a, share_b] = [0, 1].map(|side| f64::from(retries[side]) / f64::from(trials[side].max(1)));
    if (share_a - share_b).abs() < UNEQUAL_RETRIES - 1e-9 {
        return None;
    }
    let [first, second] = [0, 1].map(|side| {
        format!("{} in {}", counted(retries[side] as usize, "time"), counted(trials[side] as usize, "trial"))
    });
    Some(format!("the sides were retried unequally: `{a}` {first}, and `{b}` {second}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn side(pass: u32, fail: u32, no_verdict: u32) -> Sample {
        let mut sample = Sample::default();
        (sample.tally, sample.no_verdict) = (Tally::new(pass, fail), no_verdict);
        sample
    }

    #[test]
    fn missing_verdicts_are_a_warning_only_when_they_could_change_the_conclusion() {
        let warns = |a: Sample, b: Sample| {
            let conclusion = Conclusion::of(&[[a.tally, b.tally]]);
            missing_verdicts(["a", "b"], &[[a, b]], conclusion)
        };
        assert_eq!(warns(side(0, 10, 0), side(10, 0, 0)), None);
        assert_eq!(warns(side(0, 20, 1), side(20, 0, 1)), None);
        assert_eq!(
            warns(side(5, 5, 0), side(10, 0, 10)).as_deref(),
            Some(
                "the trials with no verdict (0 of `a`, 10 of `b`) could change the conclusion from `better` to `too-few`"
            )
        );
        assert!(warns(side(1, 1, 8), side(1, 1, 8)).unwrap().ends_with("from `too-few` to `worse` or `better`"));
    }
}

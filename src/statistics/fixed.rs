//! Judges two sides whose numbers of trials were set beforehand.

use super::ranks::{self, ScoreStratum};
use super::{Assessment, AssignmentTest, Conclusion, Estimate, Measure, Stratum, Tally, TrialOutcome, holm, rates};
use std::collections::BTreeMap;

/// Uses the assignments in which both sides have a score.
pub fn assess(a: &[TrialOutcome], b: &[TrialOutcome], measure: Measure) -> Assessment {
    let mut scores = BTreeMap::<&str, ScoreStratum>::new();
    for (side, trials) in [a, b].into_iter().enumerate() {
        for trial in trials {
            scores.entry(&trial.assignment).or_default()[side].extend(trial.score(measure));
        }
    }
    let (names, strata): (Vec<&str>, Vec<ScoreStratum>) =
        scores.into_iter().filter(|(_, [a, b])| !a.is_empty() && !b.is_empty()).unzip();

    let mut assignments = Vec::new();
    if strata.len() > 1 {
        let tests: Vec<Test> = strata.chunks(1).map(|one| test(one, measure)).collect();
        let corrected = holm(&Vec::from_iter(tests.iter().map(|test| test.p_value)));
        for ((name, test), p_value) in names.into_iter().zip(tests).zip(corrected) {
            let conclusion = Conclusion::of_test(p_value, test.favours_b);
            assignments.push(AssignmentTest { assignment: name.into(), p_value, conclusion, is_in_doubt: false });
        }
    }
    let Test { p_value, favours_b } = test(&strata, measure);
    let effect = match measure {
        Measure::Pass if strata.is_empty() => Estimate { value: 0.0, low: -1.0, high: 1.0 },
        Measure::Pass => rates::difference(&tallies(&strata)),
        _ => ranks::ratio(&strata),
    };
    let conclusion = Conclusion::of_test(p_value, favours_b).or_alike(effect, measure);
    Assessment { conclusion, effect, p_value, pairs: None, assignments, is_clear: false }
}

struct Test {
    p_value: f64,
    favours_b: bool,
}

fn test(strata: &[ScoreStratum], measure: Measure) -> Test {
    if measure.is_pass() {
        let tallies = tallies(strata);
        let [rate_a, rate_b] = rates::adjusted_rates(&tallies);
        Test { p_value: rates::exact_test(&tallies), favours_b: rate_b > rate_a }
    } else {
        Test { p_value: ranks::test(strata), favours_b: ranks::lead_of_b(strata, 1.0) > 0.0 }
    }
}

fn tallies(strata: &[ScoreStratum]) -> Vec<Stratum> {
    let tally = |scores: &Vec<f64>| Tally {
        pass: scores.iter().filter(|score| score.is_finite()).count() as u32,
        graded: scores.len() as u32,
    };
    strata.iter().map(|sides| sides.each_ref().map(tally)).collect()
}

//! Runs seeded experiments by the stopping rule, to count its false alarms and the trials that it saves.
//!
//! `cargo test --release --lib simulation_tests -- --include-ignored --nocapture` prints the table in
//! `docs/experiments.md`.

use super::sequential::tests::trial;
use super::{Conclusion, Design, Measure, SidesJudged, TrialOutcome, TrialProgress};
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

#[derive(Clone, Copy)]
struct Experiment {
    /// The true pass rate of the baseline and of every other variant.
    rates: [f64; 2],
    /// How many variants are compared with the baseline.
    variants: u32,
    assignments: usize,
    repeats: usize,
    measure: Measure,
}

/// Each field is a share of the experiments, or a mean over them.
#[derive(Debug, Default)]
struct Shares {
    /// Those in which a variant was called better or worse, or an assignment broken.
    alarms: f64,
    alike: f64,
    /// Those in which the interval of a difference in passes lacked the true one.
    missed: f64,
    /// The share of the cap that was not run.
    saved: f64,
}

const EQUAL: Experiment =
    Experiment { rates: [0.5, 0.5], variants: 1, assignments: 1, repeats: 100, measure: Measure::Pass };

impl Experiment {
    fn side(&self, rate: f64, random: &mut TestRng) -> Vec<TrialOutcome> {
        let mut trials = Vec::new();
        for repeat in 0..self.repeats {
            for assignment in 0..self.assignments {
                let progress = if random.random_bool(rate) { TrialProgress::Passed } else { TrialProgress::Failed };
                trials.push(trial(assignment, repeat, progress, random.random_range(1.0..3.0)));
            }
        }
        trials
    }

    fn simulate(&self, runs: u32) -> Shares {
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
        let mut shares = Shares::default();
        let share = |count: bool| f64::from(count) / f64::from(runs);
        for _ in 0..runs {
            let a = self.side(self.rates[0], &mut random);
            let mut judged = Vec::new();
            let mut repeats_run = Vec::new();
            for _ in 0..self.variants {
                let b = self.side(self.rates[1], &mut random);
                let after = |repeats: usize| {
                    let end = repeats * self.assignments;
                    SidesJudged::of(&a[..end], &b[..end], self.measure, Design::Sequential { shares: self.variants })
                };
                let repeats =
                    Vec::from_iter(0..self.repeats).partition_point(|repeats| !after(*repeats).by_measure.is_clear);
                judged.push(after(repeats));
                repeats_run.push(repeats);
            }
            let is_alarm = |sides: &SidesJudged| {
                matches!(sides.conclusion(), Conclusion::Better | Conclusion::Worse) || !sides.broken().is_empty()
            };
            let has_missed = |sides: &SidesJudged| {
                !(sides.by_passes.effect.low..=sides.by_passes.effect.high).contains(&(self.rates[1] - self.rates[0]))
            };
            shares.alarms += share(judged.iter().any(is_alarm));
            shares.alike += share(judged.iter().any(|sides| sides.conclusion() == Conclusion::Alike));
            shares.missed += share(judged.iter().any(has_missed));
            let run = repeats_run.iter().sum::<usize>() + repeats_run.iter().max().unwrap();
            shares.saved += share(true) * (1.0 - run as f64 / (self.repeats * (repeats_run.len() + 1)) as f64);
        }
        shares
    }
}

#[test]
fn equal_variants_seldom_raise_an_alarm_and_a_real_gap_saves_trials() {
    let equal = Experiment { assignments: 2, repeats: 25, ..EQUAL }.simulate(400);
    assert!(equal.alarms > 0.0 && equal.alarms <= 0.05, "{equal:?}");
    let apart = Experiment { rates: [0.2, 0.8], repeats: 50, ..EQUAL }.simulate(100);
    assert!(apart.alarms > 0.95 && apart.saved > 0.5, "{apart:?}");
}

#[test]
#[ignore = "run by scripts/matrix"]
fn false_alarms_and_missed_intervals_stay_within_five_percent() {
    for experiment in [
        EQUAL,
        Experiment { repeats: 1000, ..EQUAL },
        Experiment { assignments: 5, repeats: 40, ..EQUAL },
        Experiment { variants: 4, assignments: 5, repeats: 40, ..EQUAL },
        Experiment { rates: [0.8, 0.8], assignments: 5, repeats: 40, measure: Measure::Time, ..EQUAL },
        Experiment { rates: [0.99, 0.99], ..EQUAL },
        Experiment { rates: [0.5, 0.6], ..EQUAL },
        Experiment { rates: [0.5, 0.8], ..EQUAL },
        Experiment { rates: [0.2, 0.8], ..EQUAL },
    ] {
        let Experiment { rates: [a, b], variants, assignments, repeats, measure } = experiment;
        let found = experiment.simulate(4000);
        let [alarms, alike, missed, saved] =
            [found.alarms, found.alike, found.missed, found.saved].map(|share| share * 100.0);
        println!(
            "| {:.0}% | {:.0}% | {variants} | {assignments} × {repeats} | {measure} | {alarms:.1}% | {alike:.1}% | {missed:.1}% | {saved:.0}% |",
            a * 100.0,
            b * 100.0
        );
        assert!(found.missed <= 0.05 && if a == b { found.alarms <= 0.05 } else { found.alike <= 0.05 }, "{found:?}");
    }
}

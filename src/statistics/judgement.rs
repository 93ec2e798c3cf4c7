//! Judges two sides' trials by one measure, as a whole and in each assignment.

use super::sequential::Caution;
use super::{Assessment, AssignmentTest, Conclusion, Measure, TrialOutcome, fixed, sequential};

/// How the trials came about, which decides the test that holds for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Design {
    /// Their number was set beforehand.
    Fixed,
    /// Their number may have depended on their results. The 5% of false alarms are shared equally among `shares`
    /// comparisons, of which this is one.
    Sequential { shares: u32 },
    /// The same for a patch that is to be adopted if it is better. That is not clear until each assignment has had enough
    /// pairs to show a loss.
    Confirming { shares: u32 },
}

/// A comparison by the measure that was asked for, and by passes too, since no saving makes up for those.
#[derive(Clone, Debug)]
pub struct SidesJudged {
    pub measure: Measure,
    pub by_measure: Assessment,
    /// The same as `by_measure` if that is the measure.
    pub by_passes: Assessment,
}

impl Assessment {
    pub fn of(a: &[TrialOutcome], b: &[TrialOutcome], measure: Measure, design: Design) -> Self {
        match design {
            Design::Fixed => fixed::assess(a, b, measure),
            Design::Sequential { shares } => sequential::assess(a, b, measure, shares, Caution::Usual),
            Design::Confirming { shares } => sequential::assess(a, b, measure, shares, Caution::High),
        }
    }

    /// The assignments in which B is shown to be worse.
    pub fn worse_assignments(&self) -> impl Iterator<Item = &str> {
        let worse = self.assignments.iter().filter(|test| test.conclusion == Conclusion::Worse);
        worse.map(|test| test.assignment.as_str())
    }
}

impl SidesJudged {
    pub fn of(a: &[TrialOutcome], b: &[TrialOutcome], measure: Measure, design: Design) -> Self {
        let by_passes = Assessment::of(a, b, Measure::Pass, design);
        let by_measure = if measure.is_pass() { by_passes.clone() } else { Assessment::of(a, b, measure, design) };
        Self { measure, by_measure, by_passes }
    }

    /// That of the measure, except that a side which passes less often is worse, whatever it saves.
    pub fn conclusion(&self) -> Conclusion {
        if self.by_passes.conclusion == Conclusion::Worse { Conclusion::Worse } else { self.by_measure.conclusion }
    }

    /// The assignments in which B is shown to be worse, by passes or by the measure.
    pub fn broken(&self) -> Vec<String> {
        self.assignments_where(|test| test.conclusion == Conclusion::Worse)
    }

    /// The others in which B has done far worse so far.
    pub fn in_doubt(&self) -> Vec<String> {
        let broken = self.broken();
        self.assignments_where(|test| test.is_in_doubt && !broken.contains(&test.assignment))
    }

    /// The test of one of several assignments: that of its passes if those are worse, and else that of the measure.
    pub fn test_of(&self, assignment: &str) -> Option<&AssignmentTest> {
        let [of_passes, of_measure] = [&self.by_passes, &self.by_measure]
            .map(|whole| whole.assignments.iter().find(|test| test.assignment == assignment));
        of_passes.filter(|test| test.conclusion == Conclusion::Worse).or(of_measure)
    }

    fn assignments_where(&self, holds: impl Fn(&AssignmentTest) -> bool) -> Vec<String> {
        let tests = self.by_passes.assignments.iter().chain(&self.by_measure.assignments);
        let names: std::collections::BTreeSet<_> =
            tests.filter(|test| holds(test)).map(|test| &test.assignment).collect();
        names.into_iter().cloned().collect()
    }
}

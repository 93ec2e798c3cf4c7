//! Compares the results of two variants or batches: side A, the baseline, and side B.
//!
//! Each assignment is compared only with itself, so a side gains nothing from having run more of the easy ones.

use super::guidance::{GuidanceChanges, ReadCount};
use super::headline::{self, Headline};
use super::inputs::{self, InputDifference};
use super::judging::{FirstRound, JudgedComparison};
use super::sample::{Figures, Sample};
use super::sensitivity;
use super::side::{ComparisonSide, CriterionKey, SideResults};
use crate::diagnostic::{Error, Result};
use crate::lab::Lab;
use crate::ledger::Ledger;
use crate::model::counted;
use crate::statistics::{
    self, Bounds, Conclusion, Estimate, Measure, PairCounts, SidesJudged, SizeAdvice, Stratum, Tally,
};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// Everything that `labctl compare` and the dashboard show about two sides.
#[derive(Debug, Serialize)]
pub struct Comparison {
    pub a: SideFigures,
    pub b: SideFigures,
    /// B's pass rate less A's.
    pub difference: Estimate,
    /// What `effect`, `p_value` and `conclusion` are about.
    pub measure: Measure,
    /// For passes, the same as `difference`. For another measure, B's value as a multiple of A's.
    pub effect: Estimate,
    pub p_value: f64,
    /// Set if the sequential test is used.
    pub pairs: Option<PairCounts>,
    pub conclusion: Conclusion,
    /// The assignments in which B is shown to be worse, whatever the conclusion is.
    pub broken: Vec<String>,
    /// How many trials each side would need. Only given when there are too few.
    pub trials_needed: Option<u32>,
    /// The conclusion, in words for the operator.
    pub text: String,
    /// The effect and the test, in words.
    pub figures_text: String,
    /// `None` unless agents could have more than one round.
    pub first_round: Option<FirstRound>,
    pub assignments: Vec<Contrast>,
    /// The criteria that are marked TODO, and so decide nothing.
    pub todo: Vec<Contrast>,
    /// The criteria whose pass rates differ, the largest change first.
    pub criteria: Vec<Contrast>,
    /// The inputs that differ between the sides.
    pub inputs: Vec<InputDifference>,
    /// The files of guidance that differ, if any do.
    pub changes: Option<GuidanceChanges>,
    /// Reasons to doubt the conclusion.
    pub warnings: Vec<String>,
}

/// A side with its figures over the assignments that were compared.
#[derive(Debug, Serialize)]
pub struct SideFigures {
    #[serde(flatten)]
    pub side: ComparisonSide,
    #[serde(flatten)]
    pub figures: Figures,
}

/// Both sides' results for one assignment, or for one of its criteria.
#[derive(Debug, Serialize)]
pub struct Contrast {
    pub assignment: String,
    /// `None` for the assignment as a whole.
    pub criterion: Option<String>,
    pub a: Tally,
    pub b: Tally,
    /// Only an assignment has bounds, and only if some of the side's trials have no verdict.
    pub a_bounds: Option<Bounds>,
    pub b_bounds: Option<Bounds>,
    /// B's pass rate less A's. `None` if one side never had the criterion judged.
    pub difference: Option<Estimate>,
    /// Corrected for the number of assignments. Only one of several assignments has this and `conclusion`.
    pub p_value: Option<f64>,
    pub conclusion: Option<Conclusion>,
}

impl Comparison {
    /// Compares the assignments that both sides have verdicts for. If `only` names any, the others are ignored.
    /// With no `measure`, it is that of side B's batch.
    pub fn of(
        lab: &Lab,
        ledger: &Ledger,
        a: ComparisonSide,
        b: ComparisonSide,
        only: &[String],
        measure: Option<Measure>,
    ) -> Result<Self> {
        if a.overlaps(&b) {
            let error = Error::bad_input(format!("`{}` and `{}` hold the same trials", a.name, b.name));
            return Err(error.hint("name two different variants, or two different batches"));
        }
        let results_a = a.read_results(ledger, only)?;
        let results_b = b.read_results(ledger, only)?;
        let assignments: BTreeSet<&String> = results_a.samples.keys().chain(results_b.samples.keys()).collect();
        let (shared, one_sided): (Vec<&String>, Vec<&String>) =
            assignments.iter().partition(|name| results_a.tally(name).graded > 0 && results_b.tally(name).graded > 0);
        if shared.is_empty() {
            let message = format!("`{}` and `{}` have verdicts for no assignment in common", a.name, b.name);
            return Err(Error::bad_input(message));
        }
        let strata: Vec<Stratum> = shared.iter().map(|name| [results_a.tally(name), results_b.tally(name)]).collect();
        let JudgedComparison { judged, first_round, mut warnings } =
            JudgedComparison::of(ledger, [&a, &b], &shared, measure)?;
        let conclusion = judged.conclusion();
        let is_fixed_test_of_passes = judged.measure.is_pass() && judged.by_passes.pairs.is_none();

        let inputs_a = a.read_inputs(lab, ledger, &shared)?;
        let inputs_b = b.read_inputs(lab, ledger, &shared)?;
        let inputs = inputs::differences(&inputs_a.values, &inputs_b.values);

        warnings.extend(several_inputs_warning(&inputs));
        warnings.extend(inputs_a.warnings);
        warnings.extend(inputs_b.warnings);
        warnings.extend(overrides_warning(&a, &results_a));
        warnings.extend(overrides_warning(&b, &results_b));
        for name in one_sided {
            let who =
                if results_a.tally(name).graded + results_b.tally(name).graded > 0 { "only one" } else { "neither" };
            warnings.push(format!("`{name}` is left out, since {who} side has verdicts for it"));
        }
        let sample_pairs: Vec<[Sample; 2]> =
            assignments.iter().map(|name| [results_a.sample(name), results_b.sample(name)]).collect();
        warnings.extend(sensitivity::warnings(
            [&a.name, &b.name],
            &sample_pairs,
            is_fixed_test_of_passes.then_some(conclusion),
        ));

        let changes = GuidanceChanges::between(lab, ledger, [&a, &b], &shared)?;
        let only_guidance_differs = inputs.iter().all(|input| input.is_guidance || input.follows);
        let unread = changes.as_ref().filter(|changes| changes.is_unread()).and_then(|changes| changes.read);

        let a = SideFigures::over(a, &results_a, &shared);
        let b = SideFigures::over(b, &results_b, &shared);
        let broken = judged.broken();
        let is_undecided = conclusion == Conclusion::TooFew && broken.is_empty();
        let mut advice = (is_undecided && is_fixed_test_of_passes).then(|| SizeAdvice::of(&strata));
        let graded = [&a, &b].map(|side| side.figures.tally.graded);
        let mut text =
            Headline { names: [&a.side.name, &b.side.name], judged: &judged, graded, advice: advice.as_ref() }.text();
        match unread {
            Some(_) if changes.as_ref().is_some_and(|changes| changes.has_announced_change) => warnings.push(
                "nobody used the guidance that differs; the agents saw only the descriptions of skills and tools"
                    .into(),
            ),
            Some(ReadCount { out_of, .. }) if only_guidance_differs && is_undecided => {
                text = format!(
                    "Nobody read the change (0 of {out_of}), so these trials say nothing about it. Put it where the \
                     agents look, or point them to it."
                );
                advice = None;
            }
            Some(_) => {
                warnings.push("nobody read the guidance that differs, so the result says nothing about it".into())
            }
            None => {}
        }
        Ok(Self {
            a,
            b,
            difference: judged.by_passes.effect,
            measure: judged.measure,
            effect: judged.by_measure.effect,
            p_value: judged.by_measure.p_value,
            pairs: judged.by_measure.pairs,
            conclusion,
            broken,
            trials_needed: advice.map(|advice| advice.trials),
            text,
            figures_text: headline::figures(&judged.by_measure, judged.measure),
            first_round,
            assignments: shared
                .iter()
                .map(|name| Contrast::of_assignment(name, &results_a, &results_b, &judged))
                .collect(),
            todo: criterion_contrasts([&results_a.todo, &results_b.todo], &shared),
            criteria: changed_criteria(&results_a, &results_b, &shared),
            inputs,
            changes,
            warnings,
        })
    }

    /// Whether B is shown to be worse, as a whole or in any assignment.
    pub fn is_regression(&self) -> bool {
        self.conclusion == Conclusion::Worse || !self.broken.is_empty()
    }
}

impl SideFigures {
    fn over(side: ComparisonSide, results: &SideResults, assignments: &[&String]) -> Self {
        let samples = assignments.iter().map(|name| &results.samples[*name]);
        Self { side, figures: Sample::pooled(samples).figures() }
    }
}

impl Contrast {
    fn new(assignment: &str, a: Tally, b: Tally) -> Self {
        let difference = (a.graded > 0 && b.graded > 0).then(|| statistics::difference(&[[a, b]]));
        Self {
            assignment: assignment.into(),
            criterion: None,
            a,
            b,
            a_bounds: None,
            b_bounds: None,
            difference,
            p_value: None,
            conclusion: None,
        }
    }

    fn of_assignment(name: &str, a: &SideResults, b: &SideResults, judged: &SidesJudged) -> Self {
        let test = judged.test_of(name);
        Self {
            p_value: test.map(|test| test.p_value),
            conclusion: test.map(|test| test.conclusion),
            a_bounds: a.sample(name).bounds(),
            b_bounds: b.sample(name).bounds(),
            ..Self::new(name, a.tally(name), b.tally(name))
        }
    }

    /// How far apart the two pass rates are, if both sides have one.
    fn gap(&self) -> Option<f64> {
        self.difference.map(|difference| difference.value.abs())
    }
}

/// A contrast for each criterion of `assignments` that either side has a tally for.
fn criterion_contrasts(sides: [&BTreeMap<CriterionKey, Tally>; 2], assignments: &[&String]) -> Vec<Contrast> {
    let keys: BTreeSet<&CriterionKey> = sides.iter().flat_map(|side| side.keys()).collect();
    let contrast = |key: &CriterionKey| {
        let [a, b] = sides.map(|side| side.get(key).copied().unwrap_or_default());
        Contrast { criterion: Some(key.name.clone()), ..Contrast::new(&key.assignment, a, b) }
    };
    keys.into_iter().filter(|key| assignments.contains(&&key.assignment)).map(contrast).collect()
}

/// The criteria of `assignments` whose pass rates differ, largest gap first, then those that only one side has.
fn changed_criteria(a: &SideResults, b: &SideResults, assignments: &[&String]) -> Vec<Contrast> {
    let mut changed = criterion_contrasts([&a.criteria, &b.criteria], assignments);
    changed.retain(|contrast| contrast.gap().is_none_or(|gap| gap > 1e-9));
    changed.sort_by(|left, right| right.gap().unwrap_or(0.0).total_cmp(&left.gap().unwrap_or(0.0)));
    changed
}

/// Warns if more than one input differs, not counting those that only follow from another.
fn several_inputs_warning(differences: &[InputDifference]) -> Option<String> {
    let independent = differences.iter().filter(|difference| !difference.follows);
    let names: Vec<&str> = independent.map(|difference| difference.input.as_str()).collect();
    if names.len() <= 1 {
        return None;
    }
    Some(format!("{} inputs differ ({}), so no change can be put down to one of them", names.len(), names.join(", ")))
}

fn overrides_warning(side: &ComparisonSide, results: &SideResults) -> Option<String> {
    (results.overrides > 0).then(|| format!("`{}` has {}", side.name, counted(results.overrides, "overridden verdict")))
}

//! Compares the results of two variants or batches: side A, the baseline, and side B.
//!
//! Each assignment is compared only with itself, so a side gains nothing from having run more of the easy ones.

use super::conclusion::{Conclusion, SizeAdvice};
use super::guidance::{GuidanceChanges, ReadCount};
use super::inputs::{self, InputDifference};
use super::sample::{Figures, Sample};
use super::sensitivity;
use super::side::{ComparisonSide, CriterionKey, SideResults};
use super::statistics::{self, Bounds, Estimate, Stratum, Tally};
use crate::diagnostic::{Error, Result};
use crate::lab::Lab;
use crate::ledger::Ledger;
use crate::model::counted;
use serde::Serialize;
use std::collections::BTreeSet;

/// Everything that `labctl compare` and the dashboard show about two sides.
#[derive(Debug, Serialize)]
pub struct Comparison {
    pub a: SideFigures,
    pub b: SideFigures,
    /// B's pass rate less A's.
    pub difference: Estimate,
    pub p_value: f64,
    pub conclusion: Conclusion,
    /// How many trials each side would need. Only given when there are too few.
    pub trials_needed: Option<u32>,
    /// The conclusion, in words for the operator.
    pub text: String,
    pub assignments: Vec<Contrast>,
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
}

impl Comparison {
    /// Compares the assignments that both sides have verdicts for. If `only` names any, the others are ignored.
    pub fn of(lab: &Lab, ledger: &Ledger, a: ComparisonSide, b: ComparisonSide, only: &[String]) -> Result<Self> {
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
        let difference = statistics::difference(&strata);
        let conclusion = Conclusion::of(&strata);

        let inputs_a = a.read_inputs(lab, ledger, &shared)?;
        let inputs_b = b.read_inputs(lab, ledger, &shared)?;
        let inputs = inputs::differences(&inputs_a.values, &inputs_b.values);

        let mut warnings = Vec::new();
        warnings.extend(several_inputs_warning(&inputs));
        warnings.extend(inputs_a.warnings);
        warnings.extend(inputs_b.warnings);
        warnings.extend(overrides_warning(&a, &results_a));
        warnings.extend(overrides_warning(&b, &results_b));
        for name in one_sided {
            warnings.push(format!("`{name}` is left out, since only one side has verdicts for it"));
        }
        let sample_pairs: Vec<[Sample; 2]> =
            assignments.iter().map(|name| [results_a.sample(name), results_b.sample(name)]).collect();
        warnings.extend(sensitivity::warnings([&a.name, &b.name], &sample_pairs, conclusion));

        let changes = GuidanceChanges::between(lab, ledger, [&a, &b], &shared)?;
        let only_guidance_differs = inputs.iter().all(|input| input.is_guidance || input.follows);
        let unread = changes.as_ref().filter(|changes| changes.is_unread()).and_then(|changes| changes.read);

        let a = SideFigures::over(a, &results_a, &shared);
        let b = SideFigures::over(b, &results_b, &shared);
        let Explanation { mut text, mut trials_needed } = explain(conclusion, &a, &b, &strata, difference);
        match unread {
            Some(_) if changes.as_ref().is_some_and(|changes| changes.has_announced_change) => warnings.push(
                "nobody used the guidance that differs; the agents saw only the descriptions of skills and tools"
                    .into(),
            ),
            Some(ReadCount { out_of, .. }) if only_guidance_differs && conclusion == Conclusion::TooFew => {
                text = format!(
                    "Nobody read the change (0 of {out_of}), so these trials say nothing about it. Put it where the \
                     agents look, or point them to it."
                );
                trials_needed = None;
            }
            Some(_) => {
                warnings.push("nobody read the guidance that differs, so the result says nothing about it".into())
            }
            None => {}
        }
        Ok(Self {
            a,
            b,
            difference,
            p_value: statistics::exact_test(&strata),
            conclusion,
            trials_needed,
            text,
            assignments: shared.iter().map(|name| Contrast::of_assignment(name, &results_a, &results_b)).collect(),
            criteria: changed_criteria(&results_a, &results_b, &shared),
            inputs,
            changes,
            warnings,
        })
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
        Self { assignment: assignment.into(), criterion: None, a, b, a_bounds: None, b_bounds: None, difference }
    }

    fn of_assignment(name: &str, a: &SideResults, b: &SideResults) -> Self {
        Self {
            a_bounds: a.sample(name).bounds(),
            b_bounds: b.sample(name).bounds(),
            ..Self::new(name, a.tally(name), b.tally(name))
        }
    }

    fn of_criterion(key: &CriterionKey, a: &SideResults, b: &SideResults) -> Self {
        let tally = |side: &SideResults| side.criteria.get(key).copied().unwrap_or_default();
        Self { criterion: Some(key.name.clone()), ..Self::new(&key.assignment, tally(a), tally(b)) }
    }

    /// How far apart the two pass rates are, if both sides have one.
    fn gap(&self) -> Option<f64> {
        self.difference.map(|difference| difference.value.abs())
    }
}

/// The criteria of `assignments` whose pass rates differ, largest gap first, then those that only one side has.
fn changed_criteria(a: &SideResults, b: &SideResults, assignments: &[&String]) -> Vec<Contrast> {
    let keys: BTreeSet<&CriterionKey> = a.criteria.keys().chain(b.criteria.keys()).collect();
    let mut changed: Vec<Contrast> = keys
        .into_iter()
        .filter(|key| assignments.contains(&&key.assignment))
        .map(|key| Contrast::of_criterion(key, a, b))
        .filter(|contrast| contrast.gap().is_none_or(|gap| gap > 1e-9))
        .collect();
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

/// A conclusion in words, with the number of trials that those words advise, if any.
struct Explanation {
    text: String,
    trials_needed: Option<u32>,
}

fn explain(
    conclusion: Conclusion,
    a: &SideFigures,
    b: &SideFigures,
    strata: &[Stratum],
    difference: Estimate,
) -> Explanation {
    let name_a = &a.side.name;
    let name_b = &b.side.name;
    let points = |share: f64| (share.abs() * 100.0).round();
    let gap = points(difference.value);
    let mut trials_needed = None;
    let text = match conclusion {
        Conclusion::Better => format!("`{name_b}` passes more often than `{name_a}`, by about {gap} points."),
        Conclusion::Worse => format!("`{name_b}` passes less often than `{name_a}`, by about {gap} points."),
        Conclusion::Alike => {
            let largest_gap = (difference.high.max(-difference.low) * 100.0).ceil();
            format!("No difference shows, and any that there is lies within {largest_gap} points.")
        }
        Conclusion::TooFew => {
            let advice = SizeAdvice::of(strata);
            trials_needed = Some(advice.trials);
            format!(
                "There are too few trials to tell `{name_a}` from `{name_b}`. \
                 To show a gap of {} points would take about {} on each side; there are {} and {}.",
                points(advice.gap),
                advice.trials,
                a.figures.tally.graded,
                b.figures.tally.graded
            )
        }
    };
    Explanation { text, trials_needed }
}

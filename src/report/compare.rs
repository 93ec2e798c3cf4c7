//! Whether one variant or batch does better than another.

use super::inputs::{self, Difference, Values};
use super::rates::{Figures, Sample, is_graded};
use super::sensitivity;
use super::statistics::{self, Bounds, Estimate, Stratum, Tally};
use crate::diagnostic::{Error, Result};
use crate::lab::Lab;
use crate::ledger::{Count, Filter, Ledger};
use crate::model::{BatchId, counted};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

const SIGNIFICANT: f64 = 0.05;
/// A smaller gap is not what anyone plans a night for.
const SMALLEST_GAP: f64 = 0.1;
/// A larger gap in a sample that is too small is mostly luck.
const LARGEST_GAP: f64 = 0.5;

/// A batch, or one of its variants.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Side {
    pub name: String,
    pub batch: BatchId,
    pub variant: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Conclusion {
    Better,
    Worse,
    /// The interval rules out a gap of ten points.
    Alike,
    TooFew,
}

#[derive(Debug, Serialize)]
pub struct Measured {
    #[serde(flatten)]
    pub side: Side,
    #[serde(flatten)]
    pub figures: Figures,
}

/// An assignment, or one of its criteria, on both sides.
#[derive(Debug, Serialize)]
pub struct Contrast {
    pub assignment: String,
    pub criterion: Option<String>,
    pub a: Tally,
    pub b: Tally,
    /// Only an assignment has them.
    pub a_bounds: Option<Bounds>,
    pub b_bounds: Option<Bounds>,
    /// `None` when one side has no such thing.
    pub difference: Option<Estimate>,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub a: Measured,
    pub b: Measured,
    /// B's pass rate less A's.
    pub difference: Estimate,
    pub p_value: f64,
    pub conclusion: Conclusion,
    /// On each side, when there are too few.
    pub trials_needed: Option<u32>,
    pub text: String,
    pub assignments: Vec<Contrast>,
    /// Those that are passed more or less often, the largest change first.
    pub criteria: Vec<Contrast>,
    pub inputs: Vec<Difference>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
struct Gathered {
    samples: BTreeMap<String, Sample>,
    criteria: BTreeMap<(String, String), Tally>,
    overrides: usize,
}

impl Conclusion {
    pub(super) fn of(strata: &[Stratum]) -> Self {
        let difference = statistics::difference(strata);
        if statistics::exact_test(strata) < SIGNIFICANT {
            if difference.value > 0.0 { Self::Better } else { Self::Worse }
        } else if difference.low > -SMALLEST_GAP && difference.high < SMALLEST_GAP {
            Self::Alike
        } else {
            Self::TooFew
        }
    }
}

impl Side {
    /// Reads a variant of `batch`, a batch's id, or `BATCH/VARIANT`.
    pub fn find(ledger: &Ledger, given: &str, batch: Option<&BatchId>) -> Result<Self> {
        let side = |batch: &BatchId, variant: Option<&str>| {
            let side = Self { name: given.into(), batch: batch.clone(), variant: variant.map(str::to_owned) };
            ledger.check_filter(&side.filter()).map(|()| side)
        };
        let no_batch = || Error::bad_input("there are no results yet").hint("`labctl run` makes some");
        side(batch.ok_or_else(no_batch)?, Some(given)).or_else(|error| {
            let (id, variant) = given.split_once('/').map_or((given, None), |(id, variant)| (id, Some(variant)));
            match ledger.find_batch(id) {
                Ok(batch) => side(&batch, variant),
                Err(_) => Err(error.note("a side is a variant of that batch, a batch's id, or BATCH/VARIANT")),
            }
        })
    }

    fn filter(&self) -> Filter {
        Filter { variants: Vec::from_iter(self.variant.clone()), ..Filter::of_batch(&self.batch) }
    }

    fn gather(&self, ledger: &Ledger, assignments: &[String]) -> Result<Gathered> {
        let mut all = Gathered::default();
        let filter = Filter { assignments: assignments.into(), ..self.filter() };
        ledger.each_outcome(&filter, |outcome| {
            let Some(assignment) = &outcome.assignment else { return Ok(()) };
            all.samples.entry(assignment.clone()).or_default().add(&outcome);
            all.overrides += usize::from(outcome.is_final && outcome.overridden);
            for criterion in outcome.criteria.iter().filter(|one| is_graded(&outcome) && !one.skipped) {
                all.criteria.entry((assignment.clone(), criterion.name.clone())).or_default().count(criterion.passed);
            }
            Ok(())
        })?;
        for count in ledger.counts(&self.batch)? {
            if count.unfinished > 0 && filter.admits_condition(&self.batch, Some(&count.assignment), &count.variant) {
                all.samples.entry(count.assignment).or_default().no_verdict += count.unfinished;
            }
        }
        Ok(all)
    }

    /// What it had pinned for `assignments`, and what makes it less than one whole sample.
    fn inputs(&self, lab: &Lab, ledger: &Ledger, assignments: &[&String]) -> Result<(Values, Vec<String>)> {
        let counts = ledger.counts(&self.batch)?;
        let takes_part = |one: &&Count| {
            assignments.contains(&&one.assignment) && self.variant.as_ref().is_none_or(|name| *name == one.variant)
        };
        let conditions: Vec<&Count> = counts.iter().filter(takes_part).collect();
        let (values, name) = (inputs::of(lab, ledger, &ledger.batch(&self.batch)?, &conditions)?, &self.name);

        let variants = conditions.iter().map(|one| &one.variant).collect::<BTreeSet<_>>().len();
        let unfinished: usize = conditions.iter().map(|one| one.unfinished as usize).sum();
        let mut warnings = Vec::new();
        warnings
            .extend((variants > 1).then(|| format!("`{name}` pools {variants} variants; name one as BATCH/VARIANT")));
        warnings.extend((unfinished > 0).then(|| format!("`{name}` has {} left", counted(unfinished, "trial"))));
        let mixed =
            values.iter().filter(|(_, all)| all.len() > 1).filter_map(|(input, _)| input.strip_prefix("checks "));
        warnings.extend(mixed.map(|assignment| {
            format!(
                "`{name}` was graded by different checks of `{assignment}`; `labctl regrade {}` mends that",
                self.batch
            )
        }));
        Ok((values, warnings))
    }
}

impl Comparison {
    /// Only the assignments that both sides have verdicts for take part; with `only`, those of them.
    pub fn of(lab: &Lab, ledger: &Ledger, a: Side, b: Side, only: &[String]) -> Result<Self> {
        if a.batch == b.batch && (a.variant == b.variant || a.variant.is_none() || b.variant.is_none()) {
            return Err(Error::bad_input(format!("`{}` and `{}` hold the same trials", a.name, b.name)));
        }
        let [first, second] = [a.gather(ledger, only)?, b.gather(ledger, only)?];
        let tally =
            |side: &Gathered, name: &String| side.samples.get(name).map(|sample| sample.tally).unwrap_or_default();
        let names: BTreeSet<&String> = first.samples.keys().chain(second.samples.keys()).collect();
        let (shared, one_sided): (Vec<&String>, Vec<&String>) =
            names.iter().partition(|name| tally(&first, name).graded > 0 && tally(&second, name).graded > 0);
        if shared.is_empty() {
            return Err(Error::bad_input(format!(
                "`{}` and `{}` have verdicts for no assignment in common",
                a.name, b.name
            )));
        }
        let strata: Vec<Stratum> = shared.iter().map(|name| [tally(&first, name), tally(&second, name)]).collect();
        let (difference, p_value) = (statistics::difference(&strata), statistics::exact_test(&strata));

        let sides = [a.inputs(lab, ledger, &shared)?, b.inputs(lab, ledger, &shared)?];
        let inputs = inputs::differences(&sides[0].0, &sides[1].0);
        let causes: Vec<&str> = inputs.iter().filter(|one| !one.follows).map(|one| one.input.as_str()).collect();
        let mut warnings = Vec::new();
        if causes.len() > 1 {
            warnings.push(format!(
                "{} inputs differ ({}), so no change can be put down to one of them",
                causes.len(),
                causes.join(", ")
            ));
        }
        warnings.extend(sides.into_iter().flat_map(|(_, warnings)| warnings));
        for (side, all) in [(&a, &first), (&b, &second)].into_iter().filter(|(_, all)| all.overrides > 0) {
            warnings.push(format!("`{}` has {}", side.name, counted(all.overrides, "overridden verdict")));
        }
        warnings.extend(
            one_sided.iter().map(|name| format!("`{name}` is left out, since only one side has verdicts for it")),
        );

        let conclusion = Conclusion::of(&strata);
        let samples =
            |name: &&String| [&first, &second].map(|side| side.samples.get(*name).cloned().unwrap_or_default());
        let pairs: Vec<[Sample; 2]> = names.iter().map(samples).collect();
        warnings.extend(sensitivity::warnings([&a.name, &b.name], &pairs, conclusion));

        let by_assignment = |name: &&String| {
            let [a, b] = samples(name);
            let (a_bounds, b_bounds) = (a.tally.bounds(a.no_verdict), b.tally.bounds(b.no_verdict));
            Contrast { a_bounds, b_bounds, ..contrast(name, None, [a.tally, b.tally]) }
        };
        let measure = |side: Side, all: &Gathered| Measured {
            side,
            figures: shared.iter().fold(Sample::default(), |sum, name| sum.plus(&all.samples[*name])).figures(),
        };
        let (a, b) = (measure(a, &first), measure(b, &second));
        let (trials_needed, text) = explain(conclusion, &a, &b, &strata, difference);
        Ok(Self {
            assignments: shared.iter().map(by_assignment).collect(),
            criteria: changed_criteria(&first, &second, &shared),
            a,
            b,
            difference,
            p_value,
            conclusion,
            trials_needed,
            text,
            inputs,
            warnings,
        })
    }
}

fn contrast(assignment: &str, criterion: Option<&String>, [a, b]: Stratum) -> Contrast {
    let difference = (a.graded > 0 && b.graded > 0).then(|| statistics::difference(&[[a, b]]));
    Contrast {
        assignment: assignment.into(),
        criterion: criterion.cloned(),
        a,
        b,
        a_bounds: None,
        b_bounds: None,
        difference,
    }
}

fn changed_criteria(first: &Gathered, second: &Gathered, assignments: &[&String]) -> Vec<Contrast> {
    let keys: BTreeSet<_> = first.criteria.keys().chain(second.criteria.keys()).collect();
    let mut changed: Vec<Contrast> = keys
        .into_iter()
        .filter(|(assignment, _)| assignments.contains(&assignment))
        .map(|key| {
            contrast(
                &key.0,
                Some(&key.1),
                [first, second].map(|side| side.criteria.get(key).copied().unwrap_or_default()),
            )
        })
        .filter(|one| one.difference.is_none_or(|difference| difference.value.abs() > 1e-9))
        .collect();
    let size = |one: &Contrast| one.difference.map_or(0.0, |difference| difference.value.abs());
    changed.sort_by(|a, b| size(b).total_cmp(&size(a)));
    changed
}

/// The trials that each side would need, if there are too few, and the conclusion in a sentence.
fn explain(
    conclusion: Conclusion,
    a: &Measured,
    b: &Measured,
    strata: &[Stratum],
    difference: Estimate,
) -> (Option<u32>, String) {
    let (first, second, points) = (&a.side.name, &b.side.name, |share: f64| (share.abs() * 100.0).round());
    if matches!(conclusion, Conclusion::Better | Conclusion::Worse) {
        let word = if conclusion == Conclusion::Better { "more" } else { "less" };
        let text =
            format!("`{second}` passes {word} often than `{first}`, by about {} points.", points(difference.value));
        return (None, text);
    }
    if conclusion == Conclusion::Alike {
        let most = (difference.high.max(-difference.low) * 100.0).ceil();
        return (None, format!("No difference shows, and any that there is lies within {most} points."));
    }
    let gap = difference.value.abs().clamp(SMALLEST_GAP, LARGEST_GAP);
    let [rate_a, rate_b] = statistics::adjusted_rates(strata);
    let middle = f64::midpoint(rate_a, rate_b).max(gap / 2.0).min(1.0 - gap / 2.0);
    let had = a.figures.tally.graded.min(b.figures.tally.graded);
    let needed = statistics::trials_needed((middle - gap / 2.0).max(0.0), (middle + gap / 2.0).min(1.0)).max(had + 1);
    let step = if needed < 100 { 5 } else { 10 };
    let needed = needed.div_ceil(step) * step;
    let text = format!(
        "There are too few trials to tell `{first}` from `{second}`. To show a gap of {} points would take about {needed} on each side; there are {} and {}.",
        points(gap),
        a.figures.tally.graded,
        b.figures.tally.graded
    );
    (Some(needed), text)
}

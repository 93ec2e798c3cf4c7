//! One side of a comparison: a batch or one of its variants, with what the ledger holds about it.

use super::inputs::{self, InputValues};
use super::rates::unfinished_counts;
use super::sample::{Sample, is_graded};
use crate::diagnostic::{Error, Result};
use crate::lab::Lab;
use crate::ledger::{AttemptResult, Ledger, ResultFilter, VerdictCounts};
use crate::model::{BatchId, counted};
use crate::statistics::{Tally, TrialOutcome};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// Which trials make up one side of a comparison.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ComparisonSide {
    /// What the operator called it.
    pub name: String,
    pub batch: BatchId,
    /// `None` for all of the batch's variants together.
    pub variant: Option<String>,
}

/// The results of one side's trials.
#[derive(Default)]
pub struct SideResults {
    /// By assignment.
    pub samples: BTreeMap<String, Sample>,
    /// How often each criterion was passed in the graded trials.
    pub criteria: BTreeMap<CriterionKey, Tally>,
    /// The same for the criteria that are marked TODO.
    pub todo: BTreeMap<CriterionKey, Tally>,
    /// How many of the trials have a verdict that the operator overrode.
    pub overrides: usize,
}

/// Identifies a criterion, whose name is unique only within its assignment.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct CriterionKey {
    pub assignment: String,
    pub name: String,
}

/// What one side's trials were run with.
pub struct SideInputs {
    pub values: InputValues,
    /// The ways in which the side is not one complete sample, run under one set of conditions.
    pub warnings: Vec<String>,
}

impl ComparisonSide {
    pub fn of_variant(batch: &BatchId, variant: &str) -> Self {
        Self { name: variant.into(), batch: batch.clone(), variant: Some(variant.into()) }
    }

    /// Finds the two sides that are given. A variant is looked for in `batch`, or else in the latest batch that has
    /// both, or else in the latest that has it. A batch's name wins over a variant of an older batch.
    pub fn find_both(ledger: &Ledger, given: [&str; 2], batch: Option<&BatchId>) -> Result<[Self; 2]> {
        let with_both = batch.cloned().or(ledger.latest_batch_with(&given)?);
        let find = |name: &str| {
            let found = with_both.clone().or(ledger.latest_batch_with(&[name])?).or(ledger.batch_to_show()?);
            let found =
                found.ok_or_else(|| Error::bad_input("there are no results yet").hint("`labctl run` makes some"))?;
            if let Some(named) = ledger.batch_named(name)?.filter(|_| batch.is_none())
                && ledger.batch(&named)?.started_at > ledger.batch(&found)?.started_at
            {
                return Ok(Self { name: name.into(), batch: named, variant: None });
            }
            Self::find(ledger, name, &found)
        };
        Ok([find(given[0])?, find(given[1])?])
    }

    /// A warning if this side was given only as a variant's name, and a later batch has that variant too.
    pub fn later_batch_warning(&self, ledger: &Ledger) -> Result<Option<String>> {
        let Self { name, batch, variant } = self;
        let is_bare_variant = variant.as_ref() == Some(name);
        let later = ledger.latest_batch_with(&[name])?.filter(|latest| is_bare_variant && latest != batch);
        Ok(later.map(|later| {
            format!("`{name}` is taken from {batch}, which has both variants; a later one is `{later}/{name}`")
        }))
    }

    /// Finds the side that `given` names: a variant of `batch`, or else a batch or `BATCH/VARIANT`.
    fn find(ledger: &Ledger, given: &str, batch: &BatchId) -> Result<Self> {
        let checked_side = |batch: &BatchId, variant: Option<&str>| -> Result<Self> {
            let side = Self { name: given.into(), batch: batch.clone(), variant: variant.map(str::to_owned) };
            ledger.check_filter(&side.filter())?;
            Ok(side)
        };
        let not_a_variant = match checked_side(batch, Some(given)) {
            Ok(side) => return Ok(side),
            Err(error) => error,
        };
        let (id, variant) = match given.split_once('/') {
            Some((id, variant)) => (id, Some(variant)),
            None => (given, None),
        };
        match ledger.find_batch(id) {
            Ok(batch) => checked_side(&batch, variant),
            Err(_) => Err(not_a_variant.note("a side is a variant of that batch, a batch's id, or BATCH/VARIANT")),
        }
    }

    /// Whether any trial would be on both sides.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.batch == other.batch
            && (self.variant == other.variant || self.variant.is_none() || other.variant.is_none())
    }

    fn filter(&self) -> ResultFilter {
        ResultFilter { variants: Vec::from_iter(self.variant.clone()), ..ResultFilter::of_batch(&self.batch) }
    }

    /// Reads this side's results for `assignments`, or for every assignment if that is empty.
    pub(super) fn read_results(&self, ledger: &Ledger, assignments: &[String]) -> Result<SideResults> {
        let mut results = SideResults::default();
        let filter = ResultFilter { assignments: assignments.into(), ..self.filter() };
        ledger.for_each_result(&filter, |outcome| {
            results.add(&outcome);
            Ok(())
        })?;
        for count in unfinished_counts(ledger, &self.batch, &filter)? {
            results.samples.entry(count.assignment).or_default().no_verdict += count.unfinished;
        }
        Ok(results)
    }

    /// Reads this side's trials of `assignments`, ended or not.
    pub(super) fn read_trials(&self, ledger: &Ledger, assignments: &[&String]) -> Result<Vec<TrialOutcome>> {
        let assignments = BTreeSet::from_iter(assignments.iter().copied());
        let mut trials = ledger.trial_outcomes(&self.batch)?;
        trials.retain(|trial| {
            assignments.contains(&trial.assignment) && self.variant.as_ref().is_none_or(|own| *own == trial.variant)
        });
        Ok(trials)
    }

    /// Reads the inputs that this side's trials of `assignments` had.
    pub(super) fn read_inputs(&self, lab: &Lab, ledger: &Ledger, assignments: &[&String]) -> Result<SideInputs> {
        let mut counts = ledger.verdict_counts(&self.batch)?;
        counts.retain(|count| assignments.contains(&&count.assignment));
        if let Some(variant) = &self.variant {
            counts.retain(|count| count.variant == *variant);
        }
        let values = inputs::read(lab, ledger, &ledger.batch(&self.batch)?, &counts)?;
        let warnings = self.warnings(&counts, &values);
        Ok(SideInputs { values, warnings })
    }

    fn warnings(&self, counts: &[VerdictCounts], values: &InputValues) -> Vec<String> {
        let Self { name, batch, .. } = self;
        let mut warnings = Vec::new();
        let variants: BTreeSet<&String> = counts.iter().map(|count| &count.variant).collect();
        if variants.len() > 1 {
            warnings.push(format!("`{name}` pools {} variants; name one as BATCH/VARIANT", variants.len()));
        }
        let unfinished: usize = counts.iter().map(|count| count.unfinished as usize).sum();
        if unfinished > 0 {
            warnings.push(format!("`{name}` has {} left", counted(unfinished, "trial")));
        }
        for assignment in inputs::assignments_with_mixed_checks(values) {
            warnings.push(format!(
                "`{name}` was graded by different checks of `{assignment}`; \
                 `labctl regrade {batch}` grades it again with the current ones"
            ));
        }
        warnings
    }
}

impl SideResults {
    fn add(&mut self, outcome: &AttemptResult) {
        let Some(assignment) = &outcome.assignment else { return };
        self.samples.entry(assignment.clone()).or_default().add(outcome);
        if outcome.is_final && outcome.overridden {
            self.overrides += 1;
        }
        if !is_graded(outcome) {
            return;
        }
        for criterion in outcome.criteria.iter().filter(|criterion| !criterion.skipped || criterion.is_todo()) {
            let key = CriterionKey { assignment: assignment.clone(), name: criterion.name.clone() };
            let tallies = if criterion.skipped { &mut self.todo } else { &mut self.criteria };
            tallies.entry(key).or_default().add(criterion.passed);
        }
    }

    /// The sample for `assignment`, which is empty if this side did not run it.
    pub fn sample(&self, assignment: &str) -> Sample {
        self.samples.get(assignment).cloned().unwrap_or_default()
    }

    /// The tally for `assignment`, which is empty if this side has no verdict for it.
    pub fn tally(&self, assignment: &str) -> Tally {
        self.samples.get(assignment).map(|sample| sample.tally).unwrap_or_default()
    }
}

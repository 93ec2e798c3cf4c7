//! Estimates what each step of an improvement will take, for `--dry-run`.

use super::Improvement;
use super::editable::EditableGuidance;
use super::editor::candidate_name;
use super::patch::Patch;
use crate::batch::{BatchDraft, Expected, Forecast};
use crate::diagnostic::Result;
use crate::lab::ImprovementStep;
use crate::ledger::Ledger;
use crate::model::BatchId;
use serde::Serialize;

#[derive(Serialize)]
pub struct StepEstimate {
    pub step: &'static str,
    /// If the first candidate that is confirmed wins every pair. `None` if the cap is too low even for that.
    pub least: Option<Expected>,
    /// If every confirmation runs to its cap.
    pub most: Expected,
}

impl Improvement {
    pub fn estimate(&self, ledger: &Ledger) -> Result<Vec<StepEstimate>> {
        let fixed = |step, draft: BatchDraft| -> Result<StepEstimate> {
            let expected = Forecast::of(ledger, &draft)?.for_repeats(draft.settings.repeat);
            Ok(StepEstimate { step, least: Some(expected), most: expected })
        };
        let no_change = Patch::default();
        let names = Vec::from_iter((1..=self.terms.candidates).map(candidate_name));
        let mut steps = Vec::new();
        if self.terms.baseline.is_none() {
            steps.push(fixed("baseline", self.baseline_batch()?)?);
        }
        steps.push(fixed("editing", self.editing_batch(&EditableGuidance::of(self)?, &[])?)?);
        steps.push(fixed(
            "screening",
            self.screening_batch(&Vec::from_iter(names.iter().map(|name| (name.as_str(), &no_change))))?,
        )?);

        let shares = self.shares_of_next_confirmation(ledger)?;
        for (step, assignments) in [("confirmation", &self.seen()), ("held-out test", &self.terms.held_out)] {
            if assignments.is_empty() {
                continue;
            }
            let mut draft = self.confirmation_batch(assignments, &names[0], &no_change)?;
            draft.settings.policy.improvement_step =
                Some(ImprovementStep { of: BatchId::generate(), name: step.into(), shares, confirms: None });
            let forecast = Forecast::of(ledger, &draft)?;
            let at_cap = forecast.for_repeats(self.terms.max_repeat);
            let most = (0..self.terms.confirmations.min(self.terms.candidates))
                .fold(Expected::NOTHING, |sum, _| sum.plus(at_cap));
            steps.push(StepEstimate {
                step,
                least: forecast.fewest_repeats().map(|repeats| forecast.for_repeats(repeats)),
                most,
            });
        }
        Ok(steps)
    }
}

//! Makes the batches in which an improvement's agents are tried. They differ only in their guidance.

use super::Improvement;
use super::patch::Patch;
use crate::batch::BatchDraft;
use crate::diagnostic::Result;
use crate::lab::{BatchPolicy, BatchSettings};
use crate::ledger::{BatchKind, Ledger};

/// The name of the variant that has the guidance as it is.
pub const CURRENT: &str = "current";

impl Improvement {
    pub(super) fn baseline_batch(&self) -> Result<BatchDraft> {
        self.trial_batch(&self.seen(), &[], self.draft.settings.repeat, false)
    }

    /// A few repeats of each candidate, beside new ones of the current guidance.
    pub(super) fn screening_batch(&self, candidates: &[(&str, &Patch)]) -> Result<BatchDraft> {
        self.trial_batch(&self.seen(), candidates, self.terms.screen_repeat, false)
    }

    /// One candidate against the current guidance, until that is decided.
    pub(super) fn confirmation_batch(&self, assignments: &[String], name: &str, patch: &Patch) -> Result<BatchDraft> {
        self.trial_batch(assignments, &[(name, patch)], self.terms.max_repeat, true)
    }

    /// The first confirmation on these inputs has 1/2 of the 5% of false alarms, the next 1/6, then 1/12 and so on. Those
    /// sum to 1, however often `improve` is run. This returns the denominator.
    pub(super) fn shares_of_next_confirmation(&self, ledger: &Ledger) -> Result<u32> {
        let number = ledger.confirmations_of(&self.terms.inputs)? + 1;
        Ok(number * (number + 1))
    }

    /// The limits of a part. What concerns the improvement as a whole is left out.
    pub(super) fn policy_of_part(&self) -> BatchPolicy {
        BatchPolicy { name: None, notify: None, min_pass_rate: None, ..self.draft.settings.policy.clone() }
    }

    fn trial_batch(
        &self,
        assignments: &[String],
        candidates: &[(&str, &Patch)],
        repeat: u32,
        until_clear: bool,
    ) -> Result<BatchDraft> {
        let mut files = self.common_files();
        for name in assignments {
            let folder = format!("assignments/{name}");
            files.insert_all(&folder, &self.draft.files.folder(&folder));
        }
        let mut variants = Vec::new();
        for (name, patch) in [(CURRENT, &Patch::default())].iter().chain(candidates) {
            let mut variant = self.patched_variant(name, patch, &mut files)?;
            variant.assignments = assignments.to_vec();
            variant.remove_unused_variables(&files)?;
            variants.push(variant);
        }
        let policy = BatchPolicy { until_clear, ..self.policy_of_part() };
        let settings =
            BatchSettings { variants, repeat, policy, left_out: Default::default(), ..self.draft.settings.clone() };
        Ok(BatchDraft {
            earlier_pins: self.draft.earlier_pins.clone(),
            ..BatchDraft::from_files(BatchKind::Run, settings, files)?
        })
    }
}

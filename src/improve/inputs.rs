//! What one improvement works from: the guidance as it is, the assignments, and its terms.

use crate::batch::BatchDraft;
use crate::diagnostic::{Error, Result};
use crate::lab::{ImprovementTerms, Lab, Selection};
use crate::ledger::Batch;

/// The other files of this module add its methods for one subject each.
pub struct Improvement {
    /// One variant, the guidance as it is, with every assignment.
    pub draft: BatchDraft,
    pub terms: ImprovementTerms,
}

impl Improvement {
    pub fn from_frozen(lab: &Lab, batch: &Batch) -> Result<Self> {
        let mut draft = BatchDraft::from_frozen(lab, batch)?;
        let terms = draft.settings.policy.improvement.take();
        let terms =
            terms.ok_or_else(|| Error::lab_files(format!("the batch {} does not say what it improves", batch.id)))?;
        Ok(Self { draft, terms: *terms })
    }

    /// The batch that stands for the whole improvement.
    pub fn into_draft(mut self) -> BatchDraft {
        self.draft.settings.policy.improvement = Some(Box::new(self.terms));
        self.draft
    }

    /// The variant whose guidance is to be improved.
    pub fn current(&self) -> &Selection {
        &self.draft.settings.variants[0]
    }

    /// The assignments from whose attempts the editor learns.
    pub fn seen(&self) -> Vec<String> {
        self.current().assignments.iter().filter(|name| !self.terms.held_out.contains(name)).cloned().collect()
    }
}

//! Decides whether saved files can stand for work that was graded live.

use super::CheckRun;
use super::control::failed_names;
use crate::model::{Criterion, Verdict};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// What the checks said of the agent's own worker, beside what the same checks say of its saved files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LiveGrading {
    pub verdict: Verdict,
    pub failed_criteria: BTreeSet<String>,
    /// The checks of that time, run on the saved files in a new worker.
    pub rerun: Option<Box<CheckRun>>,
}

impl LiveGrading {
    pub fn new(verdict: Verdict, criteria: &[Criterion]) -> Self {
        Self { verdict, failed_criteria: failed_names(criteria), rerun: None }
    }

    /// Whether the files alone give the same result. Checks that gave no verdict leave nothing to differ from.
    pub(super) fn is_reproduced_by(&self, rerun: &CheckRun) -> bool {
        let has_same_verdict = (self.verdict == Verdict::Pass) == rerun.has_passed();
        self.verdict == Verdict::None || (has_same_verdict && self.failed_criteria == failed_names(&rerun.criteria()))
    }
}

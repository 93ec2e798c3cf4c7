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
    /// Whether the checks themselves said that all was well, as they do for work that ends them early.
    pub checks_passed: bool,
    pub failed_criteria: BTreeSet<String>,
    /// The checks of that time, run on the saved files in a new worker.
    pub rerun: Option<Box<CheckRun>>,
}

impl LiveGrading {
    /// `run` is what the verdict was ruled on, which a ledger of format 1 did not keep.
    pub fn new(verdict: Verdict, criteria: &[Criterion], run: Option<&CheckRun>) -> Self {
        let checks_passed = run.map_or(verdict == Verdict::Pass, CheckRun::has_passed);
        Self { verdict, checks_passed, failed_criteria: failed_names(criteria), rerun: None }
    }

    /// Whether the files alone give the same result. Checks that gave no verdict leave nothing to differ from.
    pub(super) fn is_reproduced_by(&self, rerun: &CheckRun) -> bool {
        let is_same =
            self.checks_passed == rerun.has_passed() && self.failed_criteria == failed_names(&rerun.criteria());
        self.verdict == Verdict::None || is_same
    }

    /// What to say beside a regrade's failure that no live verdict backs.
    pub(super) fn caveat(&self) -> Option<String> {
        (self.verdict == Verdict::None)
            .then(|| "graded on its saved files, which may hold less than its worker did".into())
    }
}

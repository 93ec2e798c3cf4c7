//! Sums up a batch's results so far, for the end of a run and for notifications.

use super::BatchStatus;
use super::stopping::{VariantStanding, variant_standings};
use crate::diagnostic::Result;
use crate::ledger::{Ledger, TrialCounts};
use crate::model::{BatchId, Dollars, Verdict, counted};
use serde::Serialize;
use std::collections::BTreeMap;

/// How a batch stands. Its JSON is what a notification carries.
#[derive(Debug, Serialize)]
pub struct BatchSummary {
    pub batch: BatchId,
    /// `finished`, `stopped` or `paused`.
    pub state: BatchStatus,
    /// Why it has stopped or paused.
    pub reason: Option<String>,
    pub trials: TrialCounts,
    /// How many trials passed.
    pub pass: u32,
    /// How many trials failed.
    pub fail: u32,
    /// How many trials ended with no verdict.
    pub none: u32,
    /// The known cost of all its attempts in dollars, if any has one.
    pub cost: Option<f64>,
    /// How many final attempts ended with each cause.
    pub causes: BTreeMap<String, u32>,
    /// The assignments of a folder that could not be run, and so have no trials.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    /// For a batch that runs until it is clear, how each later variant stands against the first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub comparisons: Vec<VariantStanding>,
    /// All of it in a sentence, which is also what chat webhooks show.
    pub text: String,
}

impl BatchSummary {
    pub(super) fn read(ledger: &Ledger, batch: &BatchId, state: BatchStatus, reason: Option<String>) -> Result<Self> {
        let groups = ledger.count_by_verdict_and_cause(batch)?;
        let trials = ledger.trial_counts(batch)?;
        let count = |verdict| groups.iter().filter(|group| group.verdict == verdict).map(|group| group.count).sum();
        let mut causes = BTreeMap::new();
        for group in &groups {
            *causes.entry(group.cause.to_string()).or_default() += group.count;
        }
        let summary = Self {
            batch: batch.clone(),
            state,
            reason,
            trials,
            pass: count(Verdict::Pass),
            fail: count(Verdict::Fail),
            none: count(Verdict::None),
            cost: ledger.spent(batch)?,
            causes,
            left_out: ledger.left_out_assignments(batch)?,
            comparisons: variant_standings(ledger, batch, &ledger.batch(batch)?.read_settings()?)?,
            text: String::new(),
        };
        Ok(Self { text: summary.sentence(), ..summary })
    }

    /// Whether every trial has ended with a verdict, and no assignment was left out.
    pub fn is_complete(&self) -> bool {
        self.trials.waiting + self.trials.running + self.none == 0 && self.left_out.is_empty()
    }

    fn sentence(&self) -> String {
        let mut text = format!("batch {} {}", self.batch, self.state);
        if let Some(reason) = &self.reason {
            text += &format!(" ({reason})");
        }
        text += &format!(": {} passed, {} failed, {} with no verdict", self.pass, self.fail, self.none);
        if let Some(cost) = self.cost {
            text += &format!("; {} of known cost", Dollars(cost));
        }
        let trials_left = self.trials.waiting + self.trials.running;
        if trials_left > 0 {
            text += &format!("; {} left", counted(trials_left as usize, "trial"));
        }
        if self.trials.skipped > 0 {
            text += &format!("; {} skipped", counted(self.trials.skipped as usize, "trial"));
        }
        for VariantStanding { variant, conclusion, broken, .. } in &self.comparisons {
            text += &format!("; {variant}: {conclusion}");
            if !broken.is_empty() {
                text += &format!(", and breaks {}", broken.join(", "));
            }
        }
        if !self.left_out.is_empty() {
            text += &format!("; left out: {}", self.left_out.join(", "));
        }
        text
    }
}

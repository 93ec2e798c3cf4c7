//! Counts how often each criterion that the checks mark `TODO` is met.
//!
//! Such a criterion decides nothing. Operators use it to see whether agents take up an idiom.

use super::sample::is_graded;
use crate::ledger::AttemptResult;
use crate::model::BatchId;
use crate::statistics::Tally;
use serde::Serialize;
use std::collections::BTreeMap;

/// The most rows, since the work can have a say in the names of criteria.
const MAX_ROWS: usize = 500;

#[derive(Debug, Serialize)]
pub struct TodoRate {
    #[serde(flatten)]
    pub subject: TodoSubject,
    /// `pass` counts the graded trials that met it.
    #[serde(flatten)]
    pub tally: Tally,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct TodoSubject {
    pub batch: BatchId,
    pub assignment: String,
    pub criterion: String,
    pub variant: String,
}

#[derive(Default)]
pub struct TodoRates(BTreeMap<TodoSubject, Tally>);

impl TodoRates {
    pub fn add(&mut self, result: &AttemptResult) {
        for criterion in result.criteria.iter().filter(|criterion| criterion.is_todo() && is_graded(result)) {
            let subject = TodoSubject {
                batch: result.batch.clone(),
                assignment: result.assignment.clone().unwrap_or_default(),
                criterion: criterion.name.clone(),
                variant: result.variant.clone(),
            };
            if self.0.len() < MAX_ROWS || self.0.contains_key(&subject) {
                self.0.entry(subject).or_default().add(criterion.passed);
            }
        }
    }

    pub fn into_rows(self) -> Vec<TodoRate> {
        self.0.into_iter().map(|(subject, tally)| TodoRate { subject, tally }).collect()
    }
}

//! Finds the attempts whose saved work can be graded again, by a regrade or a replay.

use crate::diagnostic::Result;
use crate::ledger::{AttemptResult, Ledger};
use crate::model::{BatchId, Cause};

/// The batch's final attempts that have an assignment and saved work, and whose agent was not cut off.
pub fn gradable_results(ledger: &Ledger, batch: &BatchId) -> Result<Vec<AttemptResult>> {
    let mut gradable = Vec::new();
    for result in ledger.results_of_batch(batch)? {
        let has_work_to_grade = result.assignment.is_some() && result.work.is_some();
        if result.is_final && has_work_to_grade && cut_off_by(ledger, &result)?.is_none() {
            gradable.push(result);
        }
    }
    Ok(gradable)
}

/// What ended the attempt before its agent had finished, if anything did.
pub fn cut_off_by(ledger: &Ledger, result: &AttemptResult) -> Result<Option<Cause>> {
    if ledger.own_evidence(&result.attempt)?.is_some_and(|evidence| evidence.was_cut_off_between_rounds()) {
        return Ok(Some(result.cause));
    }
    Ok(ledger.ending(&result.attempt)?.filter(|ending| !ending.means_agent_had_its_turn()))
}

//! Reads what earlier trials have taken, from which those of a new batch are estimated.

use super::{BatchKind, Ledger, Trial};
use crate::diagnostic::Result;

/// How many of the latest like trials are looked at.
const MAX_TRIALS: u32 = 50;

/// The means over some earlier trials, each with all its attempts.
#[derive(Clone, Copy)]
pub struct PastTrials {
    /// From the start of a worker to the end of the grading.
    pub seconds: f64,
    /// `None` if no attempt's cost is known.
    pub cost: Option<f64>,
    pub pass_rate: f64,
}

/// What earlier trials must share with a new one, beside its agent and model.
#[derive(Clone, Copy)]
pub enum Likeness {
    AssignmentAndVariant,
    Assignment,
    OnlyAgent,
}

impl Ledger {
    /// `None` if no such trial in a batch of this kind has a verdict.
    pub fn past_trials(&self, kind: BatchKind, trial: &Trial, likeness: Likeness) -> Result<Option<PastTrials>> {
        let (assignment, variant) = match likeness {
            Likeness::AssignmentAndVariant => (trial.assignment.as_ref(), Some(&trial.variant)),
            Likeness::Assignment => (trial.assignment.as_ref(), None),
            Likeness::OnlyAgent => (None, None),
        };
        let sql = "SELECT avg(seconds), avg(cost), avg(verdict = 'pass') FROM (
                       SELECT verdict,
                           (SELECT total(seconds) FROM attempts JOIN phases ON attempt = attempts.id
                            WHERE trial = trials.id) AS seconds,
                           (SELECT sum(cost) FROM attempts JOIN reports ON attempt = attempts.id
                            WHERE trial = trials.id AND NOT inherited) AS cost
                       FROM trials
                       WHERE agent = ?1 AND model IS ?2 AND coalesce(assignment = ?3, 1) AND coalesce(variant = ?4, 1)
                           AND verdict IN ('pass', 'fail') AND (SELECT kind FROM batches WHERE id = batch) = ?6
                       ORDER BY rowid DESC LIMIT ?5)";
        let parameters = (&trial.agent, &trial.model, assignment, variant, MAX_TRIALS, kind);
        let (seconds, cost, pass_rate): (Option<f64>, _, Option<f64>) =
            self.read(|connection| connection.query_row(sql, parameters, |row| row.try_into()))?;
        Ok(seconds.zip(pass_rate).map(|(seconds, pass_rate)| PastTrials { seconds, cost, pass_rate }))
    }
}

//! Reads a batch's trials for a comparison, skips those that a decided one does not need, and adds further repeats.

use super::batches::insert_trials;
use super::columns::Json;
use super::{Batch, Ledger, Trial};
use crate::diagnostic::{Error, Result};
use crate::model::{BatchId, Verdict};
use crate::statistics::{TrialOutcome, TrialProgress};

impl Ledger {
    /// Every trial of the batch that has an assignment, ended or not, in the plan's order.
    pub fn trial_outcomes(&self, batch: &BatchId) -> Result<Vec<TrialOutcome>> {
        let sql = "SELECT assignment, variant, repeat, verdict,
                       EXISTS (SELECT 1 FROM events WHERE attempt = attempts.id AND kind = 'feedback'),
                       agent_seconds, 0.0 + input_tokens + cached_tokens + output_tokens, cost
                   FROM trials LEFT JOIN attempts ON trial = trials.id AND final
                   LEFT JOIN reports ON reports.attempt = attempts.id
                   WHERE batch = ? AND assignment NOT NULL ORDER BY trials.rowid";
        self.query(sql, [batch], |row| {
            let (assignment, variant, repeat, verdict, had_further_round, seconds, tokens, cost) = row.try_into()?;
            let progress = match verdict {
                None => TrialProgress::NotEnded,
                Some(Verdict::None) => TrialProgress::NoVerdict,
                Some(Verdict::Fail) => TrialProgress::Failed,
                Some(Verdict::Pass) => TrialProgress::Passed,
            };
            Ok(TrialOutcome { assignment, variant, repeat, progress, had_further_round, seconds, tokens, cost })
        })
    }

    /// Marks as skipped the variant's trials that have had no attempt. Returns how many those are.
    pub fn skip_trials(&self, batch: &BatchId, variant: &str) -> Result<usize> {
        let sql = "UPDATE trials SET state = 'skipped' WHERE batch = ? AND variant = ? AND state = 'waiting'
                   AND NOT EXISTS (SELECT 1 FROM attempts WHERE trial = trials.id)";
        let count = self.write(|transaction| transaction.execute(sql, (batch, variant)))?;
        if count > 0 {
            self.update_batch_record(batch);
        }
        Ok(count)
    }

    /// Adds `trials` to a batch that has `old_repeat` repeats, and records the settings in `batch`. Trials that were
    /// skipped wait again, since a regrade may have undone the decision.
    pub fn add_repeats(&self, batch: &Batch, old_repeat: u32, trials: impl Iterator<Item = Trial>) -> Result<()> {
        let is_added = self.write(|transaction| {
            let sql = "UPDATE batches SET settings = ? WHERE id = ? AND settings ->> 'repeat' = ?";
            if transaction.execute(sql, (Json(&batch.settings), &batch.id, old_repeat))? == 0 {
                return Ok(false);
            }
            transaction
                .execute("UPDATE trials SET state = 'waiting' WHERE batch = ? AND state = 'skipped'", [&batch.id])?;
            insert_trials(transaction, &batch.id, trials).map(|()| true)
        })?;
        if !is_added {
            return Err(Error::bad_input(format!("another labctl has just added repeats to the batch {}", batch.id)));
        }
        self.update_batch_record(&batch.id);
        Ok(())
    }
}

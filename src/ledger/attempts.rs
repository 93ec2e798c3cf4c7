//! Records the agent's turns in an attempt.
//!
//! A turn is one run of the agent. Where the plan allows several rounds, an agent whose work fails the checks gets
//! another turn in the same attempt.

use super::cached::CachedStatements;
use super::columns::Json;
use super::reports::REPORT_COLUMNS;
use super::{Claim, GradingKind, Ledger, NewRuling, Stage, rulings, stages};
use crate::diagnostic::Result;
use crate::model::{AttemptId, Cause, WorkerId, WorkerInfo};
use crate::outcome::Evidence;
use std::time::Duration;

/// The columns of `attempts` that describe the agent's turn.
const TURN_COLUMNS: &str = "prompt, limits, host, agent_status, agent_seconds, watched";

/// Statements that copy the other rows about an agent's turn to the attempt `?1` from the attempt `?2`.
const COPY_TURN_ROWS: [&str; 6] = [
    "INSERT OR IGNORE INTO uptake SELECT ?1, kind, name, missing, step FROM uptake WHERE attempt = ?2",
    "INSERT OR IGNORE INTO usage
     SELECT ?1, service, peak_memory, cpu_seconds, network_bytes, disk_bytes, out_of_memory, restarts
     FROM usage WHERE attempt = ?2",
    "INSERT OR IGNORE INTO model_requests SELECT ?1, number, request FROM model_requests WHERE attempt = ?2",
    "INSERT OR IGNORE INTO requests
     SELECT ?1, via, method, target, status, allowed, count FROM requests WHERE attempt = ?2",
    "INSERT OR IGNORE INTO messages
     SELECT NULL, at, ?1, sender, text, mark FROM messages WHERE attempt = ?2",
    // The events that are left out are about the earlier attempt itself, not its agent's turn.
    "INSERT OR IGNORE INTO events
     SELECT NULL, at, batch, ?1, kind, text
     FROM events WHERE kind NOT IN ('start', 'retry', 'end', 'recover') AND attempt = ?2",
];

impl Ledger {
    /// Records the attempt's worker, its prompt, and the limits and host that it runs with. A worker that was started
    /// ahead of need belongs to no attempt until then.
    pub fn record_start(
        &self,
        claim: &Claim,
        worker: &WorkerId,
        prompt_digest: Option<&str>,
        site: &WorkerInfo,
    ) -> Result<()> {
        let values = (prompt_digest, Json(&site.limits), &site.host, &claim.attempt);
        self.write_claimed(claim, |transaction| {
            transaction.execute_cached("UPDATE workers SET attempt = ? WHERE id = ?", (&claim.attempt, worker))?;
            transaction.execute_cached("UPDATE attempts SET prompt = ?, limits = ?, host = ? WHERE id = ?", values)?;
            Ok(())
        })?;
        self.update_attempt_record(&claim.attempt);
        Ok(())
    }

    /// Records the agent's exit status, and adds `duration` to the time that it took in earlier rounds.
    pub fn record_agent_exit(&self, claim: &Claim, status: Option<i32>, duration: Duration) -> Result<()> {
        let seconds = duration.as_millis() as f64 / 1000.0;
        let sql = "UPDATE attempts SET agent_status = ?, agent_seconds = coalesce(agent_seconds, 0) + ? WHERE id = ?";
        self.write_claimed(claim, |transaction| {
            transaction.execute_cached(sql, (status, seconds, &claim.attempt))?;
            Ok(())
        })
    }

    /// Records the ruling on a round that failed, and prepares for the agent's next turn: the last turn's ending and
    /// saved work stop counting, and the attempt goes on with `next_evidence`.
    pub fn begin_round(&self, claim: &Claim, failed: &NewRuling, next_evidence: &Evidence) -> Result<()> {
        self.write_claimed(claim, |transaction| {
            rulings::insert(transaction, &claim.attempt, GradingKind::Round, &claim.batch, failed)?;
            transaction.execute_cached(
                "UPDATE attempts SET ending = NULL, saved_entries = NULL WHERE id = ?",
                [&claim.attempt],
            )?;
            stages::enter(transaction, &claim.attempt, Stage::Feedback, next_evidence)
        })
    }

    /// How the agent's turn ended, or else why the attempt has no verdict.
    pub fn ending(&self, attempt: &AttemptId) -> Result<Option<Cause>> {
        Ok(self.query("SELECT ending FROM attempts WHERE id = ?", [attempt], |row| row.get(0))?.pop().flatten())
    }

    /// Copies the records of a turn that the agent finished in `earlier` to the claimed attempt, which then only has
    /// to grade the work.
    pub fn inherit_turn(&self, claim: &Claim, earlier: &AttemptId) -> Result<()> {
        let copy_columns = format!(
            "UPDATE attempts SET ({TURN_COLUMNS}) = (SELECT {TURN_COLUMNS} FROM attempts WHERE id = ?2) WHERE id = ?1"
        );
        // The report is marked as inherited, so that its cost is not counted twice.
        let copy_report = format!(
            "INSERT OR IGNORE INTO reports (attempt, inherited, {REPORT_COLUMNS})
             SELECT ?1, 1, {REPORT_COLUMNS} FROM reports WHERE attempt = ?2"
        );
        self.write_claimed(claim, |transaction| {
            transaction.execute_cached(&copy_columns, (&claim.attempt, earlier))?;
            transaction.execute_cached(&copy_report, (&claim.attempt, earlier))?;
            for copy_rows in COPY_TURN_ROWS {
                transaction.execute_cached(copy_rows, (&claim.attempt, earlier))?;
            }
            Ok(())
        })
    }
}

//! Times the phases of each attempt.
//!
//! A phase's row has no `seconds` until the phase is over. An attempt with several rounds goes through some phases more
//! than once.

use super::cached::CachedStatements;
use super::columns::enum_columns;
use super::{EventKind, Ledger, events, query_rows};
use crate::diagnostic::Result;
use crate::model::{AttemptId, BatchId, Time, slept_between};
use rusqlite::Transaction;
use serde::Serialize;

/// A part of an attempt's life, as operators see it in `ps` and in reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Phase {
    /// The worker is being started.
    Starting,
    /// The worker is up, and left to the operator.
    Held,
    /// The agent is at work.
    Working,
    /// The work is being copied out of the worker.
    Saving,
    Grading,
    /// The workers are being removed.
    Removing,
}

enum_columns!(Phase);

/// How long an attempt has spent in one phase.
pub struct PhaseDuration {
    pub phase: Phase,
    /// The sum of all its finished runs, or `None` if it has had none.
    pub seconds: Option<f64>,
}

impl Ledger {
    /// Each phase that the attempt has begun. The one that was begun most recently comes last.
    pub fn phases(&self, attempt: &AttemptId) -> Result<Vec<PhaseDuration>> {
        self.query(
            "SELECT name, sum(seconds) FROM phases WHERE attempt = ? GROUP BY name ORDER BY max(rowid)",
            [attempt],
            |row| {
                let (phase, seconds) = row.try_into()?;
                Ok(PhaseDuration { phase, seconds })
            },
        )
    }
}

/// Ends the attempt's current phase and begins `next`. Does nothing if it is already in `next`.
pub(super) fn begin_phase(transaction: &Transaction, attempt: &AttemptId, next: Phase) -> rusqlite::Result<()> {
    let sql = "SELECT 1 FROM phases WHERE attempt = ? AND name = ? AND seconds IS NULL";
    if transaction.prepare_cached(sql)?.exists((attempt, next))? {
        return Ok(());
    }
    end_phase(transaction, attempt)?;
    transaction.execute_cached("INSERT INTO phases VALUES (?, ?, ?, NULL)", (attempt, next, Time::now()))?;
    Ok(())
}

/// Records how long the attempt's current phase took, if it is in one. Time for which this process slept or was frozen
/// is left out, and recorded by itself.
pub(super) fn end_phase(transaction: &Transaction, attempt: &AttemptId) -> rusqlite::Result<()> {
    let sql = "SELECT name, started_at FROM phases WHERE attempt = ? AND seconds IS NULL";
    let Some((phase, started_at)) =
        query_rows::<(Phase, Time)>(transaction, sql, [attempt], |row| row.try_into())?.pop()
    else {
        return Ok(());
    };
    let now = Time::now();
    let slept = slept_between(started_at, now).as_secs_f64();
    let sql = "UPDATE phases SET seconds = round(?, 3) WHERE attempt = ? AND seconds IS NULL";
    transaction.execute_cached(sql, ((now.seconds_after(started_at) - slept).max(0.0), attempt))?;
    if slept == 0.0 {
        return Ok(());
    }
    let sql = "UPDATE attempts SET slept_seconds = round(coalesce(slept_seconds, 0) + ?, 3) WHERE id = ?
               RETURNING (SELECT batch FROM trials WHERE id = trial)";
    let batch: BatchId = transaction.query_row_cached(sql, (slept, attempt), |row| row.get(0))?;
    let text = format!(
        "the machine slept or labctl was frozen for {slept:.0} s of the phase `{phase}`, which count towards no limit"
    );
    events::insert(transaction, &batch, Some(attempt), EventKind::Sleep, &text)
}

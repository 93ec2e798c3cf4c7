//! Stores the rule and the evidence behind each verdict.
//!
//! A ruling is open if it could change once some other work passes the same checks, which would show that they can be
//! passed. Its column `awaits` then holds the digest of those checks.

use super::Ledger;
use super::cached::CachedStatements;
use super::columns::Json;
use super::gradings::{self, GradingKind};
use crate::diagnostic::Result;
use crate::model::{AttemptId, BatchId};
use crate::outcome::{DecidingRule, Evidence, Observation, Ruling};
use rusqlite::{Row, Transaction};
use serde::Serialize;

/// A ruling to be recorded, with the evidence that it follows from.
pub struct NewRuling<'a> {
    pub ruling: &'a Ruling,
    pub evidence: &'a Evidence,
    /// The digest of the checks, if the attempt has any.
    pub checks: Option<&'a str>,
}

/// A recorded ruling, as `show --json` prints it under `ruling`.
#[derive(Debug, Serialize)]
pub struct RulingRecord {
    pub rule: DecidingRule,
    /// The rule in words.
    pub statement: &'static str,
    /// The evidence in words.
    pub observations: Vec<Observation>,
    pub evidence: Evidence,
}

/// A ruling that waits for some work to pass its checks.
pub struct OpenRuling {
    /// The id of the grading that it decided.
    grading: i64,
    kind: GradingKind,
    /// The batch whose inputs hold the checks.
    pub batch: BatchId,
    pub attempt: AttemptId,
    pub evidence: Evidence,
}

impl Ledger {
    /// Records a ruling with its grade. `batch` is the one whose inputs hold the checks.
    pub fn add_ruling(&self, attempt: &AttemptId, kind: GradingKind, batch: &BatchId, new: &NewRuling) -> Result<()> {
        self.write(|transaction| insert(transaction, attempt, kind, batch, new))?;
        self.update_attempt_record(attempt);
        Ok(())
    }

    /// The ruling behind the attempt's verdict from the checks. `None` for an attempt that was recorded in the
    /// ledger's format 1, which kept no rulings.
    pub fn ruling(&self, attempt: &AttemptId) -> Result<Option<RulingRecord>> {
        let sql = "SELECT rule, evidence FROM results JOIN rulings USING (grading) WHERE attempt = ?";
        self.query_ruling(sql, attempt, |row| {
            let (rule, Json(evidence)): (DecidingRule, Json<Evidence>) = row.try_into()?;
            Ok(RulingRecord { rule, statement: rule.statement(), observations: evidence.observations(), evidence })
        })
    }

    /// The evidence that the attempt itself was ruled on, whatever a regrade has found since. `None` for an attempt
    /// that was recorded in format 1.
    pub fn own_evidence(&self, attempt: &AttemptId) -> Result<Option<Evidence>> {
        let sql = "SELECT evidence FROM gradings JOIN rulings ON grading = id WHERE attempt = ? AND kind = 'checks'
                   ORDER BY id DESC LIMIT 1";
        self.query_ruling(sql, attempt, |row| row.get(0).map(|Json(evidence)| evidence))
    }

    /// Runs a query for one of the attempt's rulings. A ledger whose upgrade is postponed has no table of rulings,
    /// so there it finds nothing.
    fn query_ruling<T>(
        &self,
        sql: &str,
        attempt: &AttemptId,
        convert: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        if self.is_upgrade_postponed() {
            return Ok(None);
        }
        Ok(self.query(sql, [attempt], convert)?.pop())
    }

    /// The open rulings on the checks with this digest, less those whose attempt has had a verdict since. If `only_of`
    /// is given, only that attempt's.
    pub fn open_rulings(&self, checks: &str, only_of: Option<&AttemptId>) -> Result<Vec<OpenRuling>> {
        let sql = "SELECT grading, kind, batch, attempt, evidence FROM rulings JOIN gradings AS own ON own.id = grading
                   WHERE awaits = ?1 AND (?2 IS NULL OR attempt = ?2) AND NOT EXISTS (
                       SELECT 1 FROM gradings WHERE attempt = own.attempt AND id > own.id
                       AND kind IN ('checks', 'regrade') AND verdict != 'none')";
        self.query(sql, (checks, only_of), |row| {
            let (grading, kind, batch, attempt, Json(evidence)) = row.try_into()?;
            Ok(OpenRuling { grading, kind, batch, attempt, evidence })
        })
    }

    /// Closes an open ruling and records `ruling` after it. Returns false, and changes nothing, if another labctl or
    /// thread has closed it first.
    pub fn settle_ruling(&self, open: &OpenRuling, ruling: &Ruling) -> Result<bool> {
        let is_settled = self.write(|transaction| {
            let close = "UPDATE rulings SET awaits = NULL WHERE grading = ? AND awaits NOT NULL";
            if transaction.execute_cached(close, [open.grading])? == 0 {
                return Ok(false);
            }
            let new = NewRuling { ruling, evidence: &open.evidence, checks: None };
            insert(transaction, &open.attempt, open.kind, &open.batch, &new)?;
            Ok(true)
        })?;
        self.update_attempt_record(&open.attempt);
        Ok(is_settled)
    }
}

/// Adds a ruling and its grading as part of a larger transaction.
pub(super) fn insert(
    transaction: &Transaction,
    attempt: &AttemptId,
    kind: GradingKind,
    batch: &BatchId,
    NewRuling { ruling, evidence, checks }: &NewRuling,
) -> rusqlite::Result<()> {
    let grading = gradings::insert(transaction, attempt, kind, Some(batch), &ruling.grade)?;
    let awaits = if ruling.awaits_passing_work { *checks } else { None };
    transaction
        .execute_cached("INSERT INTO rulings VALUES (?, ?, ?, ?)", (grading, ruling.rule, Json(evidence), awaits))?;
    Ok(())
}

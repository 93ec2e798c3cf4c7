//! The rule and the evidence behind each verdict.

use super::columns::Json;
use super::gradings::{self, GradingKind};
use super::{Ledger, Migration};
use crate::diagnostic::Result;
use crate::model::{AttemptId, BatchId};
use crate::outcome::{Evidence, Observation, Rule, Ruling};
use rusqlite::Transaction;
use serde::Serialize;

pub struct NewRuling<'a> {
    pub ruling: &'a Ruling,
    pub evidence: &'a Evidence,
    /// The digest of the checks, if the attempt has any.
    pub checks: Option<&'a str>,
}

/// What `show --json` prints as `ruling`.
#[derive(Debug, Serialize)]
pub struct RulingRecord {
    pub rule: Rule,
    pub statement: &'static str,
    pub observations: Vec<Observation>,
    pub evidence: Evidence,
}

/// A ruling that passing work could change.
pub struct OpenRuling {
    grading: i64,
    kind: GradingKind,
    pub batch: BatchId,
    pub attempt: AttemptId,
    pub evidence: Evidence,
}

impl Ledger {
    pub fn add_ruling(&self, attempt: &AttemptId, kind: GradingKind, batch: &BatchId, new: &NewRuling) -> Result<()> {
        self.write(|transaction| insert(transaction, attempt, kind, batch, new))
    }

    /// The ruling behind the attempt's verdict from the checks. `None` for one that was recorded in format 1.
    pub fn ruling(&self, attempt: &AttemptId) -> Result<Option<RulingRecord>> {
        if matches!(self.migration, Migration::PutOff { .. }) {
            return Ok(None);
        }
        let sql = "SELECT rule, evidence FROM results JOIN rulings USING (grading) WHERE attempt = ?";
        let mut found = self.query(sql, [attempt], |row| {
            let (rule, Json(evidence)): (Rule, Json<Evidence>) = row.try_into()?;
            Ok(RulingRecord { rule, statement: rule.statement(), observations: evidence.observations(), evidence })
        })?;
        Ok(found.pop())
    }

    /// What the attempt itself was ruled on, whatever a regrade has found since. `None` as for `ruling`.
    pub fn own_evidence(&self, attempt: &AttemptId) -> Result<Option<Evidence>> {
        if matches!(self.migration, Migration::PutOff { .. }) {
            return Ok(None);
        }
        let sql = "SELECT evidence FROM gradings JOIN rulings ON grading = id WHERE attempt = ? AND kind = 'checks'
                   ORDER BY id DESC LIMIT 1";
        Ok(self.query(sql, [attempt], |row| row.get(0))?.pop().map(|Json(evidence)| evidence))
    }

    /// The rulings that wait for some work to pass these checks, and that no verdict has overtaken.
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

    /// Adds `ruling` after the open one. False if another labctl or thread has been quicker.
    pub fn settle_ruling(&self, open: &OpenRuling, ruling: &Ruling) -> Result<bool> {
        self.write(|transaction| {
            let close = "UPDATE rulings SET awaits = NULL WHERE grading = ? AND awaits NOT NULL";
            if transaction.execute(close, [open.grading])? == 0 {
                return Ok(false);
            }
            let new = NewRuling { ruling, evidence: &open.evidence, checks: None };
            insert(transaction, &open.attempt, open.kind, &open.batch, &new).map(|()| true)
        })
    }
}

pub(super) fn insert(
    transaction: &Transaction,
    attempt: &AttemptId,
    kind: GradingKind,
    batch: &BatchId,
    NewRuling { ruling, evidence, checks }: &NewRuling,
) -> rusqlite::Result<()> {
    let grading = gradings::insert(transaction, attempt, kind, Some(batch), &ruling.grade)?;
    let awaits = checks.filter(|_| ruling.awaits_passing_work);
    transaction.execute("INSERT INTO rulings VALUES (?, ?, ?, ?)", (grading, ruling.rule, Json(evidence), awaits))?;
    Ok(())
}

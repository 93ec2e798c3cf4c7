//! Every verdict that an attempt has had; none is ever changed.

use super::Ledger;
use crate::diagnostic::Result;
use crate::model::{AttemptId, BatchId, Cause, Criterion, Grade, Verdict, now};
use rusqlite::Transaction;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum GradingKind {
    /// Of work that its agent went on with.
    Round,
    /// One that was repeated in a new worker, and does not count.
    Repeated,
    /// Of the checks that once graded the work live, on its saved files. It does not count.
    Control,
    Checks,
    Regrade,
    Override,
}

#[derive(Debug, Serialize)]
pub struct GradingRecord {
    pub kind: GradingKind,
    /// The batch that holds the checks that were run.
    pub batch: Option<BatchId>,
    pub verdict: Verdict,
    pub cause: Option<Cause>,
    pub reason: Option<String>,
    pub graded_at: String,
    pub criteria: Vec<Criterion>,
}

/// One source of the verdicts of an assignment and a variant, in a batch that has had a regrade.
#[derive(Debug)]
pub struct Regraded {
    pub batch: BatchId,
    pub assignment: String,
    pub variant: String,
    /// The batch that holds the checks that were run.
    pub by: BatchId,
}

impl Ledger {
    pub fn add_grading(
        &self,
        attempt: &AttemptId,
        kind: GradingKind,
        batch: Option<&BatchId>,
        grade: &Grade,
    ) -> Result<()> {
        self.write(|transaction| insert(transaction, attempt, kind, batch, grade).map(drop))
    }

    pub fn regraded(&self) -> Result<Vec<Regraded>> {
        let sql = "SELECT DISTINCT results.batch, assignment, variant, gradings.batch
                   FROM results JOIN gradings ON gradings.id = grading
                   WHERE final AND gradings.verdict != 'none' AND results.batch IN (
                       SELECT trials.batch FROM gradings CROSS JOIN attempts ON attempts.id = attempt
                       CROSS JOIN trials ON trials.id = trial WHERE kind = 'regrade')";
        self.query(sql, [], |row| {
            let (batch, assignment, variant, by) = row.try_into()?;
            Ok(Regraded { batch, assignment, variant, by })
        })
    }

    pub fn gradings(&self, attempt: &AttemptId) -> Result<Vec<GradingRecord>> {
        let sql =
            "SELECT id, kind, batch, verdict, cause, reason, graded_at FROM gradings WHERE attempt = ? ORDER BY id";
        let rows = self.query(sql, [attempt], |row| row.try_into())?.into_iter();
        rows.map(|(id, kind, batch, verdict, cause, reason, graded_at)| {
            Ok(GradingRecord { kind, batch, verdict, cause, reason, graded_at, criteria: self.criteria(id)? })
        })
        .collect()
    }

    pub(super) fn criteria(&self, grading: i64) -> Result<Vec<Criterion>> {
        self.query(
            "SELECT name, passed, skipped, evidence FROM criteria WHERE grading = ? ORDER BY position",
            [grading],
            |row| {
                let (name, passed, skipped, evidence) = row.try_into()?;
                Ok(Criterion { name, passed, skipped, evidence })
            },
        )
    }
}

/// Returns the new grading's id.
pub(super) fn insert(
    transaction: &Transaction,
    attempt: &AttemptId,
    kind: GradingKind,
    batch: Option<&BatchId>,
    grade: &Grade,
) -> rusqlite::Result<i64> {
    let values = (attempt, kind, batch, grade.verdict, grade.cause, &grade.reason, now());
    transaction.execute("INSERT INTO gradings VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", values)?;
    let grading = transaction.last_insert_rowid();
    let mut insert = transaction.prepare_cached("INSERT INTO criteria VALUES (?, ?, ?, ?, ?, ?)")?;
    for (position, Criterion { name, passed, skipped, evidence }) in (1..).zip(&grade.criteria) {
        insert.execute((grading, position, name, passed, skipped, evidence))?;
    }
    Ok(grading)
}

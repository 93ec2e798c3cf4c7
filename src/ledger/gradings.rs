//! Stores every verdict that an attempt has been given, with its criteria.
//!
//! Gradings are only ever added. The view `results` picks the one that counts: the newest override, or else the newest
//! run of the checks or regrade, preferring one that gave a verdict.

use super::Ledger;
use super::cached::CachedStatements;
use super::columns::enum_columns;
use crate::diagnostic::Result;
use crate::model::{AttemptId, BatchId, Cause, Criterion, Grade, Time, Verdict};
use rusqlite::Transaction;
use serde::Serialize;

/// Why a grading was made. Only `Checks`, `Regrade` and `Override` can decide the attempt's verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum GradingKind {
    /// The grading of an earlier round, after which the agent went on working.
    Round,
    /// A grading that was set aside and done again in a new worker.
    Repeated,
    /// A regrade's run of the old checks, which graded the work live in its worker, on the saved files.
    Control,
    /// The attempt's own grading.
    Checks,
    /// A later grading of the saved work, by `labctl regrade`.
    Regrade,
    /// A verdict that the operator set.
    Override,
}

enum_columns!(GradingKind);

/// One grading of an attempt.
#[derive(Debug, Serialize)]
pub struct GradingRecord {
    pub kind: GradingKind,
    /// The batch whose inputs hold the checks that were run. `None` for an override.
    pub batch: Option<BatchId>,
    pub verdict: Verdict,
    /// Set only when something kept the checks from giving a verdict.
    pub cause: Option<Cause>,
    pub reason: Option<String>,
    pub graded_at: Time,
    pub criteria: Vec<Criterion>,
}

/// Says whose checks gave verdicts to an assignment and a variant, in a batch that has had a regrade. There are several
/// for the same pair if only some of its attempts were regraded.
#[derive(Debug)]
pub struct VerdictSource {
    pub batch: BatchId,
    pub assignment: String,
    pub variant: String,
    /// The batch whose inputs hold those checks: `batch` itself, or that of a regrade.
    pub checks_batch: BatchId,
}

impl Ledger {
    /// Records a grade that has no ruling behind it. `batch` is the one whose inputs hold the checks.
    pub fn add_grading(
        &self,
        attempt: &AttemptId,
        kind: GradingKind,
        batch: Option<&BatchId>,
        grade: &Grade,
    ) -> Result<()> {
        self.write(|transaction| insert(transaction, attempt, kind, batch, grade))?;
        self.update_attempt_record(attempt);
        Ok(())
    }

    /// Whose checks gave the verdicts of final attempts, for every batch that has had a regrade.
    pub fn verdict_sources(&self) -> Result<Vec<VerdictSource>> {
        // `CROSS JOIN` fixes the order of the joins, so that SQLite starts from the few regrades.
        let sql = "SELECT DISTINCT results.batch, assignment, variant, gradings.batch
                   FROM results JOIN gradings ON gradings.id = grading
                   WHERE final AND gradings.verdict != 'none' AND results.batch IN (
                       SELECT trials.batch FROM gradings CROSS JOIN attempts ON attempts.id = attempt
                       CROSS JOIN trials ON trials.id = trial WHERE kind = 'regrade')";
        self.query(sql, [], |row| {
            let (batch, assignment, variant, by) = row.try_into()?;
            Ok(VerdictSource { batch, assignment, variant, checks_batch: by })
        })
    }

    /// All the attempt's gradings, oldest first.
    pub fn gradings(&self, attempt: &AttemptId) -> Result<Vec<GradingRecord>> {
        let sql =
            "SELECT id, kind, batch, verdict, cause, reason, graded_at FROM gradings WHERE attempt = ? ORDER BY id";
        let mut gradings = Vec::new();
        for row in self.query(sql, [attempt], |row| row.try_into())? {
            let (id, kind, batch, verdict, cause, reason, graded_at) = row;
            let criteria = self.criteria(id)?;
            gradings.push(GradingRecord { kind, batch, verdict, cause, reason, graded_at, criteria });
        }
        Ok(gradings)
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

/// Adds a grading with its criteria, and returns its id.
pub(super) fn insert(
    transaction: &Transaction,
    attempt: &AttemptId,
    kind: GradingKind,
    batch: Option<&BatchId>,
    grade: &Grade,
) -> rusqlite::Result<i64> {
    let values = (attempt, kind, batch, grade.verdict, grade.cause, &grade.reason, Time::now(), grade.score);
    transaction.execute_cached("INSERT INTO gradings VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", values)?;
    let grading = transaction.last_insert_rowid();
    let mut insert = transaction.prepare_cached("INSERT INTO criteria VALUES (?, ?, ?, ?, ?, ?)")?;
    for (position, Criterion { name, passed, skipped, evidence }) in (1..).zip(&grade.criteria) {
        insert.execute((grading, position, name, passed, skipped, evidence))?;
    }
    Ok(grading)
}

//! Reads the results of attempts that have ended.
//!
//! They come from the SQL view `results`, which joins each attempt to its trial and to the grading that counts.

use super::columns::Json;
use super::{FindingRecord, Ledger};
use crate::diagnostic::{Error, Result};
use crate::model::{AgentReport, AttemptId, BatchId, Cause, Criterion, RuntimeKind, Time, TrialId, Verdict};
use rusqlite::{Params, Row};
use serde::Serialize;
use std::path::PathBuf;

/// The result of an attempt that has ended, as `results --json` prints it.
#[derive(Debug, Serialize)]
pub struct AttemptResult {
    pub attempt: AttemptId,
    pub trial: TrialId,
    pub batch: BatchId,
    /// `None` for a worker that was started without an assignment.
    pub assignment: Option<String>,
    pub tier: Option<u32>,
    pub variant: String,
    pub repeat: u32,
    pub stack: String,
    pub agent: String,
    pub model: Option<String>,
    pub hints: Option<String>,
    /// The rules of the lab's policy that its stack broke with permission.
    pub waivers: Vec<String>,
    pub runtime: RuntimeKind,
    /// Whether this is the attempt that counts for its trial, which it is unless the trial was to be retried.
    #[serde(rename = "final")]
    pub is_final: bool,
    /// The trial's previous attempt, if it had one.
    pub retry_of: Option<AttemptId>,
    /// In a replay, the attempt whose saved work it graded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay_of: Option<AttemptId>,
    pub verdict: Verdict,
    /// The number that the checks gave the work, if they give one.
    pub score: Option<f64>,
    /// Why there is no verdict, or else how the agent's turn ended.
    pub cause: Cause,
    /// Why it has this verdict, in words for the operator.
    pub reason: Option<String>,
    /// Whether the operator set the verdict.
    pub overridden: bool,
    /// Whether the agent had help: a message, a further round, or an operator in its worker.
    pub aided: bool,
    /// The figures that the agent reported, such as tokens and cost.
    pub report: Option<AgentReport>,
    pub criteria: Vec<Criterion>,
    /// The text of its `warning`, `alert` and `kill` events.
    pub warnings: Vec<String>,
    pub findings: Vec<FindingRecord>,
    /// The folder of its saved work. `None` when nothing could be saved, or `gc` has deleted it.
    pub work: Option<PathBuf>,
    /// The agent's exit status.
    pub agent_status: Option<i32>,
    pub agent_seconds: Option<f64>,
    /// How long the machine slept or labctl was frozen during the attempt. No other duration includes that time.
    pub slept_seconds: Option<f64>,
    pub started_at: Time,
    pub ended_at: Time,
}

/// What one row of the view `results` gives.
struct ResultRow {
    /// Still without its report, criteria, warnings and findings, which are in other tables.
    result: AttemptResult,
    /// The id of the grading whose criteria count.
    grading: Option<i64>,
}

impl AttemptResult {
    /// The names of the criteria that failed.
    pub fn failed_criteria(&self) -> impl Iterator<Item = &str> {
        self.criteria.iter().filter(|criterion| criterion.has_failed()).map(|criterion| criterion.name.as_str())
    }

    /// Returns the result unchanged if its saved work is on disk, and fails if not.
    pub fn require_saved_work(self) -> Result<Self> {
        if self.work.as_ref().is_some_and(|work| work.is_dir()) {
            return Ok(self);
        }
        Err(Error::bad_input(format!("the attempt {} has no saved work", self.attempt))
            .hint("none could be saved, or it has been deleted since"))
    }

    /// The agent's cost in dollars, if it is known.
    pub fn cost(&self) -> Option<f64> {
        self.report.as_ref()?.cost
    }

    /// Whether the attempt has no verdict when it should have. One without an assignment has nothing to grade, so it
    /// counts only if the infrastructure failed.
    pub fn lacks_verdict(&self) -> bool {
        self.verdict == Verdict::None && (self.assignment.is_some() || self.cause == Cause::Infrastructure)
    }
}

/// How many trials ended with one verdict and one cause.
pub struct ResultCount {
    pub verdict: Verdict,
    pub cause: Cause,
    pub count: u32,
}

impl Ledger {
    /// The results of all the batch's ended attempts, final or not.
    pub fn results_of_batch(&self, batch: &BatchId) -> Result<Vec<AttemptResult>> {
        self.results_where("batch = ?", [batch])
    }

    /// The attempt's result, or `None` until it has ended.
    pub fn attempt_result(&self, attempt: &AttemptId) -> Result<Option<AttemptResult>> {
        Ok(self.results_where("attempt = ?", [attempt])?.pop())
    }

    /// How many of a batch's final attempts have each verdict and cause.
    pub fn count_by_verdict_and_cause(&self, batch: &BatchId) -> Result<Vec<ResultCount>> {
        self.query(
            "SELECT verdict, cause, count(*) FROM results WHERE batch = ? AND final GROUP BY 1, 2",
            [batch],
            |row| {
                let (verdict, cause, count) = row.try_into()?;
                Ok(ResultCount { verdict, cause, count })
            },
        )
    }

    /// The results that pass `sql_test`, a `WHERE` clause on the view `results`. They are in the order of their
    /// trials, and oldest first within a trial.
    pub(super) fn results_where(&self, sql_test: &'static str, parameters: impl Params) -> Result<Vec<AttemptResult>> {
        // Format 1 lacks these columns.
        let [slept, score, replay_of] =
            if self.is_upgrade_postponed() { ["NULL"; 3] } else { ["slept_seconds", "score", "replay_of"] };
        let sql = format!(
            "SELECT *, (SELECT saved_entries NOT NULL AND freed_at IS NULL FROM attempts WHERE id = attempt) AS saved,
                 (SELECT {slept} FROM attempts WHERE id = attempt) AS slept_seconds,
                 (SELECT {score} FROM gradings WHERE id = grading) AS score,
                 (SELECT {replay_of} FROM trials WHERE id = trial) AS replay_of
             FROM results WHERE {sql_test}
             ORDER BY (SELECT rowid FROM trials WHERE id = trial), started_at"
        );
        let rows = self.query(&sql, parameters, |row| {
            Ok(ResultRow { result: self.partial_result(row)?, grading: row.get("grading")? })
        })?;
        rows.into_iter().map(|row| self.complete_result(row)).collect()
    }

    /// Fills in the parts of a result that are in other tables.
    fn complete_result(&self, ResultRow { mut result, grading }: ResultRow) -> Result<AttemptResult> {
        if let Some(grading) = grading {
            result.criteria = self.criteria(grading)?;
        }
        let sql = "SELECT text FROM events WHERE attempt = ? AND kind IN ('warning', 'alert', 'kill') ORDER BY id";
        result.warnings = self.query(sql, [&result.attempt], |row| row.get(0))?;
        result.report = self.report(&result.attempt)?;
        result.findings = self.findings(&result.attempt)?;
        Ok(result)
    }

    /// Reads the parts of a result that are in its own row.
    fn partial_result(&self, row: &Row) -> rusqlite::Result<AttemptResult> {
        let attempt = row.get("attempt")?;
        Ok(AttemptResult {
            work: row.get::<_, bool>("saved")?.then(|| self.work_folder(&attempt)),
            attempt,
            trial: row.get("trial")?,
            batch: row.get("batch")?,
            assignment: row.get("assignment")?,
            variant: row.get("variant")?,
            repeat: row.get("repeat")?,
            stack: row.get("stack")?,
            agent: row.get("agent")?,
            model: row.get("model")?,
            tier: row.get("tier")?,
            hints: row.get("hints")?,
            waivers: row.get::<_, Json<_>>("waivers")?.0,
            runtime: row.get("runtime")?,
            is_final: row.get("final")?,
            retry_of: row.get("retry_of")?,
            replay_of: row.get("replay_of")?,
            verdict: row.get("verdict")?,
            score: row.get("score")?,
            cause: row.get("cause")?,
            reason: row.get("reason")?,
            overridden: row.get("overridden")?,
            aided: row.get("aided")?,
            report: None,
            criteria: Vec::new(),
            warnings: Vec::new(),
            findings: Vec::new(),
            agent_status: row.get("agent_status")?,
            agent_seconds: row.get("agent_seconds")?,
            slept_seconds: row.get("slept_seconds")?,
            started_at: row.get("started_at")?,
            ended_at: row.get("ended_at")?,
        })
    }
}

//! Reads what became of attempts.

use super::columns::Json;
use super::{EventRecord, Finding, GradingRecord, Ledger, Message, Request, RulingRecord, ServiceUsage};
use crate::diagnostic::{Error, Result};
use crate::model::{
    AttemptId, BatchId, Cause, Criterion, Limits, Pins, Report, RuntimeKind, TrialId, Verdict, WorkerId,
};
use rusqlite::{Params, Row};
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::PathBuf;

/// Stands for the id of the latest batch.
pub const LATEST: &str = "latest";

/// One object of `results --json`.
#[derive(Debug, Serialize)]
pub struct Outcome {
    pub attempt: AttemptId,
    pub trial: TrialId,
    pub batch: BatchId,
    pub assignment: Option<String>,
    pub tier: Option<u32>,
    pub variant: String,
    pub repeat: u32,
    pub stack: String,
    pub agent: String,
    pub model: Option<String>,
    pub hints: Option<String>,
    /// The rules of the policy that its stack broke with leave.
    pub waivers: Vec<String>,
    pub runtime: RuntimeKind,
    #[serde(rename = "final")]
    pub is_final: bool,
    pub retry_of: Option<AttemptId>,
    pub verdict: Verdict,
    pub cause: Cause,
    pub reason: Option<String>,
    pub overridden: bool,
    /// Whether the agent had any help.
    pub aided: bool,
    pub report: Option<Report>,
    pub criteria: Vec<Criterion>,
    pub warnings: Vec<String>,
    pub findings: Vec<Finding>,
    /// `None` when nothing could be saved, or `gc` has freed it.
    pub work: Option<PathBuf>,
    pub agent_status: Option<i32>,
    pub agent_seconds: Option<f64>,
    pub started_at: String,
    pub ended_at: String,
}

/// What `show --json` prints for an attempt.
#[derive(Debug, Serialize)]
pub struct AttemptDetail {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub folder: PathBuf,
    pub workers: Vec<WorkerId>,
    pub prompt: Option<String>,
    pub limits: Option<BTreeMap<String, Limits>>,
    pub host: Option<String>,
    pub pins: Pins,
    pub ruling: Option<RulingRecord>,
    pub gradings: Vec<GradingRecord>,
    /// Seconds in each phase.
    pub phases: serde_json::Map<String, serde_json::Value>,
    pub usage: Vec<ServiceUsage>,
    pub events: Vec<EventRecord>,
    pub requests: Vec<Request>,
    pub messages: Vec<Message>,
}

impl Outcome {
    pub fn failed_criteria(&self) -> impl Iterator<Item = &str> {
        self.criteria.iter().filter(|one| one.has_failed()).map(|one| one.name.as_str())
    }

    pub fn with_work(self) -> Result<Self> {
        if self.work.as_ref().is_some_and(|work| work.is_dir()) {
            return Ok(self);
        }
        Err(Error::bad_input(format!("the attempt {} has no saved work", self.attempt))
            .hint("none could be saved, or it has been deleted since"))
    }

    pub fn cost(&self) -> Option<f64> {
        self.report.as_ref()?.cost
    }

    /// A blank worker had nothing to grade, so it lacks nothing.
    pub fn lacks_verdict(&self) -> bool {
        self.verdict == Verdict::None && (self.assignment.is_some() || self.cause == Cause::Infrastructure)
    }
}

impl Ledger {
    pub fn outcomes_of_batch(&self, batch: &BatchId) -> Result<Vec<Outcome>> {
        self.outcomes("batch = ?", [batch])
    }

    /// `None` until the attempt has ended.
    pub fn outcome(&self, attempt: &AttemptId) -> Result<Option<Outcome>> {
        Ok(self.outcomes("attempt = ?", [attempt])?.pop())
    }

    /// The attempt that an operator means by the id of an attempt, a trial or a worker, or by its start.
    pub fn find_attempt(&self, given: &str) -> Result<AttemptId> {
        // Ranges, unlike `LIKE` and `instr`, use the indexes.
        let sql = "SELECT id FROM attempts WHERE id BETWEEN ?1 AND ?2 OR trial BETWEEN ?1 AND ?2
                   UNION SELECT attempt FROM workers WHERE id BETWEEN ?1 AND ?2 AND +attempt NOT NULL LIMIT 2";
        only("attempt", given, self.query(sql, ids_beginning(given), |row| row.get(0))?)
    }

    pub fn find_outcome(&self, given: &str) -> Result<Outcome> {
        let attempt = self.find_attempt(given)?;
        let running =
            || Error::bad_input(format!("the attempt {attempt} has not ended")).hint("`labctl ps` shows its worker");
        self.outcome(&attempt)?.ok_or_else(running)
    }

    /// How many of a batch's final attempts have each verdict and cause.
    pub fn tally(&self, batch: &BatchId) -> Result<Vec<(Verdict, Cause, u32)>> {
        self.query(
            "SELECT verdict, cause, count(*) FROM results WHERE batch = ? AND final GROUP BY 1, 2",
            [batch],
            |row| row.try_into(),
        )
    }

    pub fn find_batch(&self, given: &str) -> Result<BatchId> {
        if given == LATEST {
            return self.latest_batch()?.ok_or_else(|| Error::bad_input("there is no batch yet"));
        }
        let sql = "SELECT id FROM batches WHERE id BETWEEN ? AND ?";
        only("batch", given, self.query(sql, ids_beginning(given), |row| row.get(0))?)
    }

    pub fn detail(&self, outcome: Outcome) -> Result<AttemptDetail> {
        let attempt = &outcome.attempt;
        let sql = "SELECT prompt, limits, host FROM attempts WHERE id = ?";
        let (prompt, Json(limits), host) =
            self.read(|connection| connection.query_row(sql, [attempt], |row| row.try_into()))?;
        Ok(AttemptDetail {
            folder: self.attempt_folder(attempt),
            workers: self.workers_of(attempt)?,
            prompt,
            limits,
            host,
            pins: self.pins(&outcome.batch)?,
            ruling: self.ruling(attempt)?,
            gradings: self.gradings(attempt)?,
            phases: self
                .phases(attempt)?
                .into_iter()
                .map(|(phase, seconds)| (phase.to_string(), seconds.into()))
                .collect(),
            usage: self.usage(attempt)?,
            requests: self.requests(attempt)?,
            messages: self.messages(attempt)?,
            events: self.events_of_attempt(attempt)?,
            outcome,
        })
    }

    /// The ledger names no folder, so a lab can be moved.
    pub fn attempt_folder(&self, attempt: &AttemptId) -> PathBuf {
        self.path.with_file_name("attempts").join(attempt.as_ref())
    }

    pub fn work_folder(&self, attempt: &AttemptId) -> PathBuf {
        self.attempt_folder(attempt).join("work")
    }

    pub(super) fn outcomes(&self, condition: &'static str, parameters: impl Params) -> Result<Vec<Outcome>> {
        let sql = format!(
            "SELECT *, (SELECT saved_entries NOT NULL AND freed_at IS NULL FROM attempts WHERE id = attempt) AS saved FROM results WHERE {condition}
             ORDER BY (SELECT rowid FROM trials WHERE id = trial), started_at"
        );
        let found =
            self.query(&sql, parameters, |row| Ok((self.outcome_from(row)?, row.get::<_, Option<i64>>("grading")?)))?;
        let complete = |(outcome, grading): (Outcome, Option<i64>)| {
            let criteria = grading.map(|grading| self.criteria(grading)).transpose()?.unwrap_or_default();
            let warnings = self.query(
                "SELECT text FROM events WHERE attempt = ? AND kind IN ('warning', 'alert', 'kill') ORDER BY id",
                [&outcome.attempt],
                |row| row.get(0),
            )?;
            let (report, findings) = (self.report(&outcome.attempt)?, self.findings(&outcome.attempt)?);
            Ok(Outcome { criteria, warnings, findings, report, ..outcome })
        };
        found.into_iter().map(complete).collect()
    }

    fn outcome_from(&self, row: &Row) -> rusqlite::Result<Outcome> {
        let attempt = row.get("attempt")?;
        Ok(Outcome {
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
            verdict: row.get("verdict")?,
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
            started_at: row.get("started_at")?,
            ended_at: row.get("ended_at")?,
        })
    }
}

/// The first and the last id that could begin with `start`.
fn ids_beginning(start: &str) -> (&str, String) {
    (start, format!("{start}{}", char::MAX))
}

fn only<T>(noun: &str, given: &str, mut found: Vec<T>) -> Result<T> {
    match (found.pop(), found.len()) {
        (Some(one), 0) if !given.is_empty() => Ok(one),
        (Some(_), _) => {
            Err(Error::bad_input(format!("`{given}` could mean more than one {noun}")).hint("give more of the id"))
        }
        (None, _) => {
            Err(Error::bad_input(format!("there is no {noun} `{given}`")).hint("`labctl results --all` lists the ids"))
        }
    }
}

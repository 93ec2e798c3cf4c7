//! Runs of the checks on work that is known to be sound, kept by the digest of those checks.

use super::Ledger;
use super::columns::Json;
use crate::diagnostic::Result;
use crate::model::{AttemptId, BatchId, RunnerId};
use crate::outcome::{CheckRun, ControlRequest, ControlWork};

pub struct NewControl<'a> {
    /// A digest of all that the run's result can depend on, other than its work.
    pub checks: &'a str,
    pub work: ControlWork,
    /// The attempt whose work it was, for passed work.
    pub attempt: Option<&'a AttemptId>,
    pub batch: &'a BatchId,
    pub runner: &'a RunnerId,
    pub run: &'a CheckRun,
}

impl Ledger {
    pub fn add_control(&self, control: &NewControl) -> Result<()> {
        let NewControl { checks, work, attempt, batch, runner, run } = control;
        let results = run.result_count() as i64;
        let values = (checks, work, attempt, batch, runner, run.has_passed(), results, &run.started_at, Json(run));
        self.execute("INSERT INTO controls VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values)
    }

    /// A run that answers `request`. One that did not pass may have met bad luck, so only its own runner uses it.
    pub fn kept_control(&self, checks: &str, request: &ControlRequest, runner: &RunnerId) -> Result<Option<CheckRun>> {
        let found = match &request.not_before {
            Some(time) => self.query(
                "SELECT run FROM controls WHERE checks = ? AND work = ? AND runner = ? AND started_at >= ?
                 ORDER BY id LIMIT 1",
                (checks, request.work, runner, time),
                |row| row.get(0),
            ),
            None => self.query(
                "SELECT run FROM controls WHERE checks = ? AND work = ? AND (passed OR runner = ?)
                 ORDER BY passed DESC, results DESC, id DESC LIMIT 1",
                (checks, request.work, runner),
                |row| row.get(0),
            ),
        };
        Ok(found?.pop().map(|Json(run)| run))
    }

    pub fn latest_control(&self, checks: &str, work: ControlWork) -> Result<Option<CheckRun>> {
        let sql = "SELECT run FROM controls WHERE checks = ? AND work = ? ORDER BY id DESC LIMIT 1";
        Ok(self.query(sql, (checks, work), |row| row.get(0))?.pop().map(|Json(run)| run))
    }

    /// The most results that any passing run of these checks on `work` has printed.
    pub fn most_passing_results(&self, checks: &str, work: ControlWork) -> Result<Option<u32>> {
        let sql = "SELECT max(results) FROM controls WHERE checks = ? AND work = ? AND passed";
        self.read(|connection| connection.query_row(sql, (checks, work), |row| row.get(0)))
    }

    /// An attempt that has passed these checks, and whose work is still there.
    pub fn passed_attempt(&self, checks: &str) -> Result<Option<AttemptId>> {
        let sql = "SELECT attempt FROM controls JOIN attempts ON attempts.id = attempt
                   WHERE checks = ? AND work = ? AND passed AND freed_at IS NULL ORDER BY controls.id DESC LIMIT 1";
        Ok(self.query(sql, (checks, ControlWork::PassedWork), |row| row.get(0))?.pop())
    }
}

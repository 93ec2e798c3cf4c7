//! Stores controls, so that attempts with the same checks can share them.
//!
//! A control is a run of an assignment's checks on work of known quality, such as its solution. It shows whether a
//! failure lies with the agent's work or with the checks. In this file, `checks` is always the digest that identifies
//! the checks.

use super::Ledger;
use super::cached::CachedStatements;
use super::columns::Json;
use crate::diagnostic::Result;
use crate::model::{AttemptId, BatchId, RunnerId};
use crate::outcome::{CheckRun, ControlRequest, ControlWork};

/// A finished control, to be recorded.
pub struct NewControl<'a> {
    /// A digest of the checks and of all else that the result can depend on, other than the work.
    pub checks: &'a str,
    /// Which work the checks were run on.
    pub work: ControlWork,
    /// The attempt that made the work, if it is an agent's work that has passed.
    pub attempt: Option<&'a AttemptId>,
    pub batch: &'a BatchId,
    pub runner: &'a RunnerId,
    pub run: &'a CheckRun,
}

impl Ledger {
    pub fn add_control(&self, control: &NewControl) -> Result<()> {
        let NewControl { checks, work, attempt, batch, runner, run } = control;
        let result_count = run.result_count() as i64;
        let values = (checks, work, attempt, batch, runner, run.has_passed(), result_count, &run.started_at, Json(run));
        self.execute("INSERT INTO controls VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values)
    }

    /// A recorded control that satisfies `request`.
    ///
    /// If the request sets an earliest time, this is the first that `runner` has begun since. Otherwise it is the best
    /// one: passing if possible, then with the most results, then the newest. A control that did not pass may have met
    /// bad luck, so only its own runner reuses it.
    pub fn reusable_control(
        &self,
        checks: &str,
        request: &ControlRequest,
        runner: &RunnerId,
    ) -> Result<Option<CheckRun>> {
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

    /// The newest run of these checks on `work`, whether or not it passed.
    pub fn latest_control(&self, checks: &str, work: ControlWork) -> Result<Option<CheckRun>> {
        let sql = "SELECT run FROM controls WHERE checks = ? AND work = ? ORDER BY id DESC LIMIT 1";
        Ok(self.query(sql, (checks, work), |row| row.get(0))?.pop().map(|Json(run)| run))
    }

    /// The most results that any passing run of these checks on `work` has printed.
    pub fn most_passing_results(&self, checks: &str, work: ControlWork) -> Result<Option<u32>> {
        let sql = "SELECT max(results) FROM controls WHERE checks = ? AND work = ? AND passed";
        self.read(|connection| connection.query_row_cached(sql, (checks, work), |row| row.get(0)))
    }

    /// The attempt whose work most recently passed these checks as a control, among those whose files are not deleted.
    pub fn passed_attempt(&self, checks: &str) -> Result<Option<AttemptId>> {
        let sql = "SELECT attempt FROM controls JOIN attempts ON attempts.id = attempt
                   WHERE checks = ? AND work = ? AND passed AND freed_at IS NULL ORDER BY controls.id DESC LIMIT 1";
        Ok(self.query(sql, (checks, ControlWork::PassedWork), |row| row.get(0))?.pop())
    }
}

//! Records which workers exist, so that any later labctl can find them.
//!
//! A worker is one running copy of a stack. It is recorded before it is created, so a crash cannot leave one that the
//! ledger does not know.

use super::cached::CachedStatements;
use super::columns::{Json, enum_columns};
use super::{Claim, Ledger, Stage, stages};
use crate::diagnostic::Result;
use crate::model::{AttemptId, BatchId, RunnerId, RuntimeKind, Time, WorkerId, WorkerInfo};
use crate::outcome::Evidence;
use rusqlite::{Params, Transaction};
use serde::Serialize;

/// What a worker is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum WorkerRole {
    /// An agent, or the operator, works in it.
    Agent,
    /// It runs the checks on an attempt's saved work.
    Grader,
    /// It runs the checks on work of known quality, to test the checks themselves.
    Control,
    /// Any other short-lived worker, such as one for a stack's `preflight` or `prepare` command.
    Preflight,
}

/// Where a worker is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum WorkerState {
    Starting,
    /// Left up by `up`, for the operator.
    Held,
    /// Ready, and driven by a runner.
    Working,
    /// Kept because its work could not be saved.
    Unsaved,
    Removed,
}

enum_columns!(WorkerRole, WorkerState);

/// A worker that is about to be created.
pub struct NewWorker<'a> {
    pub id: &'a WorkerId,
    pub batch: &'a BatchId,
    pub attempt: Option<&'a AttemptId>,
    pub runner: &'a RunnerId,
    pub role: WorkerRole,
    pub stack: &'a str,
    /// The number to give it, if that is free.
    pub number: Option<u32>,
}

/// A worker that has not been removed.
#[derive(Clone, Debug)]
pub struct WorkerRecord {
    pub id: WorkerId,
    pub batch: BatchId,
    /// `None` if it serves no one attempt, or was started ahead of need and no trial has taken it yet.
    pub attempt: Option<AttemptId>,
    /// The labctl process that drives it. `None` while it is held or unsaved.
    pub runner: Option<RunnerId>,
    /// The small number by which operators name it. Only an agent's worker has one.
    pub number: Option<u32>,
    pub role: WorkerRole,
    pub stack: String,
    pub assignment: Option<String>,
    pub runtime: RuntimeKind,
    pub state: WorkerState,
    /// Its folders, variables and limits. `None` until the worker is ready.
    pub site: Option<WorkerInfo>,
    pub created_at: Time,
}

impl WorkerRecord {
    /// How messages name it: `worker 3`, or by its id if it has no number.
    pub fn label(&self) -> String {
        format!("worker {}", self.number.map_or_else(|| self.id.to_string(), |number| number.to_string()))
    }
}

impl Ledger {
    /// Records a worker before it exists, and returns its number. Only an agent's worker gets one.
    pub fn add_worker(&self, worker: &NewWorker) -> Result<Option<u32>> {
        self.write(|transaction| {
            let number = if worker.role == WorkerRole::Agent { free_number(transaction, worker.number)? } else { None };
            let NewWorker { id, batch, attempt, runner, role, stack, .. } = worker;
            let values = (id, batch, attempt, runner, number, role, stack, WorkerState::Starting, Time::now());
            transaction.execute_cached("INSERT INTO workers VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL, ?, NULL)", values)?;
            Ok(number)
        })
    }

    /// Records that the worker has started, unless it has been removed meanwhile.
    pub fn record_ready(&self, worker: &WorkerId, site: &WorkerInfo) -> Result<()> {
        self.execute(
            "UPDATE workers SET state = ?, site = ? WHERE id = ? AND removed_at IS NULL",
            (WorkerState::Working, Json(site), worker),
        )
    }

    pub fn give_worker_to(&self, worker: &WorkerId, attempt: &AttemptId) -> Result<()> {
        self.execute("UPDATE workers SET attempt = ? WHERE id = ?", (attempt, worker))
    }

    pub fn record_removed(&self, worker: &WorkerId) -> Result<()> {
        self.execute(
            "UPDATE workers SET state = ?, removed_at = ? WHERE id = ?",
            (WorkerState::Removed, Time::now(), worker),
        )
    }

    /// Leaves a worker and its attempt to the operator, in the stage `Held` or `Unsaved`. They then have no runner, so
    /// no clean-up touches them.
    pub fn release(&self, claim: &Claim, worker: &WorkerId, stage: Stage, evidence: &Evidence) -> Result<()> {
        let state = if stage == Stage::Unsaved { WorkerState::Unsaved } else { WorkerState::Held };
        self.write_claimed(claim, |transaction| {
            stages::enter(transaction, &claim.attempt, stage, evidence)?;
            transaction.execute_cached("UPDATE workers SET state = ?, runner = NULL WHERE id = ?", (state, worker))?;
            transaction.execute_cached("UPDATE attempts SET runner = NULL WHERE id = ?", [&claim.attempt])?;
            Ok(())
        })?;
        self.update_attempt_record(&claim.attempt);
        Ok(())
    }

    /// Every worker that has not been removed, by number.
    pub fn workers(&self) -> Result<Vec<WorkerRecord>> {
        self.query_live_workers("", [])
    }

    /// The state of a worker, removed or not. `None` if the ledger has never heard of it.
    pub fn worker_state(&self, worker: &WorkerId) -> Result<Option<WorkerState>> {
        Ok(self.query("SELECT state FROM workers WHERE id = ?", [worker], |row| row.get(0))?.pop())
    }

    /// The attempt's workers that have not been removed.
    pub fn live_workers_of(&self, attempt: &AttemptId) -> Result<Vec<WorkerRecord>> {
        self.query_live_workers("AND attempt = ?", [attempt])
    }

    /// The workers that belong to a runner and to no attempt, such as warm ones, except those of the runner `except`.
    pub fn workers_without_attempt(&self, except: Option<&RunnerId>) -> Result<Vec<WorkerRecord>> {
        // With the `+`, SQLite does not go by the index of attempts, which has the removed workers too.
        self.query_live_workers(
            "AND +attempt IS NULL AND workers.runner NOT NULL AND workers.runner IS NOT ?",
            [except],
        )
    }

    /// The workers that have not been removed. `extra_test` is empty, or SQL that begins with `AND`.
    fn query_live_workers(&self, extra_test: &'static str, parameters: impl Params) -> Result<Vec<WorkerRecord>> {
        let sql = format!(
            "SELECT workers.id, workers.batch, attempt, workers.runner, number, role, workers.stack, assignment,
                 runtime, workers.state, site, created_at
             FROM workers JOIN batches ON batches.id = workers.batch
             LEFT JOIN attempts ON attempts.id = attempt LEFT JOIN trials ON trials.id = trial
             WHERE removed_at IS NULL {extra_test} ORDER BY number NULLS LAST, workers.rowid"
        );
        self.query(&sql, parameters, |row| {
            let (id, batch, attempt, runner, number, role, stack, assignment, runtime, state, Json(site), created_at) =
                row.try_into()?;
            Ok(WorkerRecord {
                id,
                batch,
                attempt,
                runner,
                number,
                role,
                stack,
                assignment,
                runtime,
                state,
                site,
                created_at,
            })
        })
    }

    /// Every worker that the attempt has had, removed or not, oldest first.
    pub fn workers_of(&self, attempt: &AttemptId) -> Result<Vec<WorkerId>> {
        self.query("SELECT id FROM workers WHERE attempt = ? ORDER BY rowid", [attempt], |row| row.get(0))
    }

    /// Whether a worker of this stack has ever got ready for one of the variant's trials.
    pub fn has_ever_started(&self, batch: &BatchId, variant: &str, stack: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM trials JOIN attempts ON trial = trials.id JOIN workers ON attempt = attempts.id
                   WHERE trials.batch = ? AND variant = ? AND trials.stack = ? AND site NOT NULL";
        self.read(|connection| connection.prepare_cached(sql)?.exists((batch, variant, stack)))
    }
}

/// A number that no existing worker has: `preferred` if it is free, or else the lowest.
fn free_number(transaction: &Transaction, preferred: Option<u32>) -> rusqlite::Result<Option<u32>> {
    let sql = "SELECT 1 FROM workers WHERE removed_at IS NULL AND number = ?";
    if preferred.is_some() && !transaction.prepare_cached(sql)?.exists([preferred])? {
        return Ok(preferred);
    }
    let sql = "SELECT number FROM workers WHERE removed_at IS NULL AND number > 0 ORDER BY number";
    let mut lowest = 1;
    for taken in transaction.prepare_cached(sql)?.query_map([], |row| row.get::<_, u32>(0))? {
        if taken? != lowest {
            break;
        }
        lowest += 1;
    }
    Ok(Some(lowest))
}

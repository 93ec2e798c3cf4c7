//! Which workers exist, so that any later process can find them.

use super::columns::Json;
use super::{Claim, Ledger, Stage, rows, stages};
use crate::diagnostic::{Error, Result};
use crate::model::{AttemptId, BatchId, RunnerId, RuntimeKind, Site, WorkerId, now};
use crate::outcome::Evidence;
use rusqlite::Params;
use serde::Serialize;
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    Agent,
    Grader,
    Control,
    Preflight,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum WorkerState {
    Starting,
    /// Left up by `up`, for the operator.
    Held,
    Working,
    /// Kept because its work could not be saved.
    Unsaved,
    Removed,
}

pub struct NewWorker<'a> {
    pub id: &'a WorkerId,
    pub batch: &'a BatchId,
    pub attempt: Option<&'a AttemptId>,
    pub runner: &'a RunnerId,
    pub role: Role,
    pub stack: &'a str,
    /// The number to give it, if that is free.
    pub number: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct WorkerRecord {
    pub id: WorkerId,
    pub batch: BatchId,
    pub attempt: Option<AttemptId>,
    /// `None` while it is held or unsaved.
    pub runner: Option<RunnerId>,
    /// Only an agent's worker has one.
    pub number: Option<u32>,
    pub role: Role,
    pub stack: String,
    pub assignment: Option<String>,
    pub runtime: RuntimeKind,
    pub state: WorkerState,
    /// `None` until the worker is ready.
    pub site: Option<Site>,
    pub created_at: String,
}

impl WorkerRecord {
    pub fn label(&self) -> String {
        format!("worker {}", self.number.map_or_else(|| self.id.to_string(), |number| number.to_string()))
    }
}

impl Ledger {
    /// Records a worker before it exists. An agent's worker gets the lowest free number.
    pub fn add_worker(&self, worker: &NewWorker) -> Result<Option<u32>> {
        self.write(|transaction| {
            let taken: BTreeSet<u32> = rows(
                transaction,
                "SELECT number FROM workers WHERE removed_at IS NULL AND number NOT NULL",
                [],
                |row| row.get(0),
            )?
            .into_iter()
            .collect();
            let number = worker
                .number
                .into_iter()
                .chain(1..)
                .find(|number| !taken.contains(number))
                .filter(|_| worker.role == Role::Agent);
            let NewWorker { id, batch, attempt, runner, role, stack, .. } = worker;
            let values = (id, batch, attempt, runner, number, role, stack, WorkerState::Starting, now());
            transaction.execute("INSERT INTO workers VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL, ?, NULL)", values)?;
            Ok(number)
        })
    }

    pub fn record_ready(&self, worker: &WorkerId, site: &Site) -> Result<()> {
        self.execute(
            "UPDATE workers SET state = ?, site = ? WHERE id = ? AND removed_at IS NULL",
            (WorkerState::Working, Json(site), worker),
        )
    }

    pub fn record_removed(&self, worker: &WorkerId) -> Result<()> {
        self.execute("UPDATE workers SET state = ?, removed_at = ? WHERE id = ?", (WorkerState::Removed, now(), worker))
    }

    /// Leaves a worker and its attempt to the operator, so that no clean-up touches them.
    pub fn release(&self, claim: &Claim, worker: &WorkerId, stage: Stage, evidence: &Evidence) -> Result<()> {
        let state = if stage == Stage::Unsaved { WorkerState::Unsaved } else { WorkerState::Held };
        self.write_as(claim, |transaction| {
            stages::enter(transaction, &claim.attempt, stage, evidence)?;
            transaction.execute("UPDATE workers SET state = ?, runner = NULL WHERE id = ?", (state, worker))?;
            transaction.execute("UPDATE attempts SET runner = NULL WHERE id = ?", [&claim.attempt]).map(drop)
        })
    }

    /// Every worker that has not been removed, by number.
    pub fn workers(&self) -> Result<Vec<WorkerRecord>> {
        self.live_workers("", [])
    }

    pub fn live_workers_of(&self, attempt: &AttemptId) -> Result<Vec<WorkerRecord>> {
        self.live_workers("AND attempt = ?", [attempt])
    }

    fn live_workers(&self, condition: &'static str, parameters: impl Params) -> Result<Vec<WorkerRecord>> {
        let sql = format!(
            "SELECT workers.id, workers.batch, attempt, workers.runner, number, role, workers.stack, assignment, runtime,
                 workers.state, site, created_at
             FROM workers JOIN batches ON batches.id = workers.batch
             LEFT JOIN attempts ON attempts.id = attempt LEFT JOIN trials ON trials.id = trial
             WHERE removed_at IS NULL {condition} ORDER BY number NULLS LAST, workers.rowid"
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

    pub fn workers_of(&self, attempt: &AttemptId) -> Result<Vec<WorkerId>> {
        self.query("SELECT id FROM workers WHERE attempt = ? ORDER BY rowid", [attempt], |row| row.get(0))
    }

    /// Whether a worker of this stack has ever got ready for one of the variant's trials.
    pub fn has_ever_started(&self, batch: &BatchId, variant: &str, stack: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM trials JOIN attempts ON trial = trials.id JOIN workers ON attempt = attempts.id
                   WHERE trials.batch = ? AND variant = ? AND trials.stack = ? AND site NOT NULL";
        self.read(|connection| connection.prepare_cached(sql)?.exists((batch, variant, stack)))
    }

    /// The worker that an operator means by a number or an id.
    pub fn find_worker(&self, given: &str) -> Result<WorkerRecord> {
        let workers = self.workers()?;
        let is_meant = |worker: &&WorkerRecord| {
            worker.id.as_ref() == given || worker.number.is_some_and(|number| given.parse() == Ok(number))
        };
        workers.iter().find(is_meant).cloned().ok_or_else(|| {
            let hint =
                if workers.is_empty() { "none is up; start one with `labctl up`" } else { "`labctl ps` lists them" };
            Error::bad_input(format!("there is no worker `{given}`")).hint(hint)
        })
    }
}

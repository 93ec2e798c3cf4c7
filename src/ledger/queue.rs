//! Hands each trial to one runner at a time, until it has a final attempt.

use super::columns::Json;
use super::events::{self, EventKind};
use super::{GradingKind, Ledger, NewRuling, Stage, rows, rulings, stages};
use crate::diagnostic::Result;
use crate::model::{AttemptId, BatchId, RunnerId, TrialId, from_now, now};
use crate::outcome::{Evidence, Rule};
use rusqlite::{Connection, Row};
use serde::Serialize;

/// A runner's right to write an attempt. It lapses when another runner takes the attempt over.
#[derive(Clone, Debug)]
pub struct Claim {
    pub attempt: AttemptId,
    pub runner: RunnerId,
    pub batch: BatchId,
    pub condition: ConditionName,
    pub repeat: u32,
    pub retry_of: Option<AttemptId>,
    /// How many of the trial's retries are spent.
    pub retries_used: u32,
    pub has_ended: bool,
}

/// What tells a batch's trials apart, other than their repeat.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ConditionName {
    pub variant: String,
    /// `None` for a blank worker.
    pub assignment: Option<String>,
}

/// SQL that holds for a trial whose condition is in the JSON list `?2`.
const IS_LISTED: &str =
    "json_object('variant', variant, 'assignment', assignment) IN (SELECT json(value) FROM json_each(?2))";

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Progress {
    pub waiting: u32,
    pub running: u32,
    pub done: u32,
}

impl Ledger {
    /// Begins an attempt at the first trial that is due, passing over the conditions that are `held`.
    pub fn claim_next(&self, batch: &BatchId, held: &[ConditionName], runner: &RunnerId) -> Result<Option<Claim>> {
        self.claim(&format!("NOT {IS_LISTED} ORDER BY rowid"), batch, held, runner)
    }

    /// Begins an attempt that may well end in a fault, at the trial of `conditions` that has the most retries left.
    pub fn claim_least_tried(
        &self,
        batch: &BatchId,
        conditions: &[ConditionName],
        runner: &RunnerId,
    ) -> Result<Option<Claim>> {
        let choice =
            format!("{IS_LISTED} ORDER BY (SELECT total(used_retry) FROM attempts WHERE trial = trials.id), rowid");
        self.claim(&choice, batch, conditions, runner)
    }

    fn claim(
        &self,
        choice: &str,
        batch: &BatchId,
        conditions: &[ConditionName],
        runner: &RunnerId,
    ) -> Result<Option<Claim>> {
        let sql = format!(
            "SELECT id FROM trials WHERE batch = ?1 AND state = 'waiting' AND coalesce(not_before <= ?3, 1) AND {choice} LIMIT 1"
        );
        let due = |connection: &Connection| {
            Ok(rows(connection, &sql, (batch, Json(conditions), now()), |row| row.get::<_, TrialId>(0))?.pop())
        };
        // An idle runner asks often, and should not take the write lock for it.
        if self.read(due)?.is_none() {
            return Ok(None);
        }
        self.write(|transaction| {
            let Some(trial) = due(transaction)? else { return Ok(None) };
            let attempt = AttemptId::generate();
            let sql = "INSERT INTO attempts (id, trial, retry_of, runner, started_at)
                       VALUES (?1, ?2, (SELECT id FROM attempts WHERE trial = ?2 ORDER BY rowid DESC LIMIT 1), ?3, ?4)";
            transaction.execute(sql, (&attempt, &trial, runner, now()))?;
            transaction.execute("UPDATE trials SET state = 'running' WHERE id = ?", [&trial])?;
            stages::enter(transaction, &attempt, Stage::Starting, &Evidence::default())?;
            let claim = claim_on(transaction, &attempt)?;
            let (kind, text) = match &claim.retry_of {
                Some(earlier) => (EventKind::Retry, format!("trial {trial} again, after {earlier}")),
                None => (EventKind::Start, format!("trial {trial}")),
            };
            events::insert(transaction, batch, Some(&attempt), kind, &text)?;
            Ok(Some(claim))
        })
    }

    /// The conditions of the next trials that have had no attempt and are not `held`. Runners leave the first
    /// of them to the warm workers of those whose ids sort earlier.
    pub fn upcoming(
        &self,
        batch: &BatchId,
        held: &[ConditionName],
        runner: &RunnerId,
        count: usize,
    ) -> Result<Vec<ConditionName>> {
        let sql = format!(
            "SELECT variant, assignment FROM trials WHERE batch = ?1 AND state = 'waiting' AND NOT {IS_LISTED}
             AND NOT EXISTS (SELECT 1 FROM attempts WHERE trial = trials.id) ORDER BY rowid LIMIT ?3
             OFFSET (SELECT count(*) FROM workers
                     WHERE removed_at IS NULL AND batch = ?1 AND attempt IS NULL AND role = 'agent' AND runner < ?4)"
        );
        self.query(&sql, (batch, Json(held), count as i64, runner), condition_name)
    }

    /// The conditions that have trials that are waiting or running.
    pub fn unfinished_conditions(&self, batch: &BatchId) -> Result<Vec<ConditionName>> {
        let sql =
            "SELECT DISTINCT variant, assignment FROM trials WHERE batch = ? AND verdict IS NULL AND state != 'done'";
        self.query(sql, [batch], condition_name)
    }

    pub fn has_trials_left(&self, batch: &BatchId) -> Result<bool> {
        let sql = "SELECT 1 FROM trials WHERE batch = ? AND state IN ('waiting', 'running')";
        self.read(|connection| connection.prepare_cached(sql)?.exists([batch]))
    }

    /// Moves an attempt with its workers from `owner` to `runner`, unless someone else was quicker.
    pub fn take_over(&self, attempt: &AttemptId, owner: Option<&RunnerId>, runner: &RunnerId) -> Result<Option<Claim>> {
        self.write(|transaction| {
            if transaction
                .execute("UPDATE attempts SET runner = ? WHERE id = ? AND runner IS ?", (runner, attempt, owner))?
                == 0
            {
                return Ok(None);
            }
            transaction
                .execute("UPDATE workers SET runner = ? WHERE attempt = ? AND removed_at IS NULL", (runner, attempt))?;
            claim_on(transaction, attempt).map(Some)
        })
    }

    /// The attempts that a runner has and that are not over, or whose workers it has not finished removing.
    pub fn attempts_in_hand(&self) -> Result<Vec<(AttemptId, RunnerId, BatchId)>> {
        let sql = "SELECT attempts.id, runner, batch FROM attempts JOIN trials ON trials.id = trial WHERE ended_at IS NULL AND runner NOT NULL
                   UNION SELECT attempts.id, attempts.runner, batch FROM workers JOIN attempts ON attempts.id = attempt
                   WHERE removed_at IS NULL AND attempts.runner NOT NULL AND workers.runner NOT NULL
                   UNION SELECT attempts.id, runner, batch FROM stages JOIN attempts ON attempts.id = attempt
                   JOIN trials ON trials.id = trial WHERE stage = 'removing' AND runner NOT NULL";
        self.query(sql, [], |row| row.try_into())
    }

    /// Ends an attempt, or rules anew on one that ended unsaved, and moves it to the stage `next`.
    pub fn end_attempt(&self, claim: &Claim, new: &NewRuling, next: Stage, summary: &str) -> Result<()> {
        let (attempt, ruling) = (&claim.attempt, new.ruling);
        self.write_as(claim, |transaction| {
            stages::enter(transaction, attempt, next, new.evidence)?;
            let state = if ruling.retry.is_some() { "waiting" } else { "done" };
            let not_before = ruling.retry.map(|retry| from_now(retry.after));
            let sql = "UPDATE trials SET state = ?, not_before = ?
                       WHERE id = (SELECT trial FROM attempts WHERE id = ? AND ended_at IS NULL)";
            transaction.execute(sql, (state, not_before, attempt))?;

            let is_final = ruling.retry.is_none();
            let uses_retry = ruling.retry.is_some_and(|retry| retry.is_counted);
            let sql = "UPDATE attempts SET ending = coalesce(ending, ?), final = ?, used_retry = ?, ended_at = ?
                       WHERE id = ? AND ended_at IS NULL";
            transaction.execute(sql, (ruling.cause, is_final, uses_retry, now(), attempt))?;
            // A blank worker needs no grading, unless it is to replace that of a failed save.
            if ruling.rule != Rule::NothingToGrade || claim.has_ended {
                rulings::insert(transaction, attempt, GradingKind::Checks, &claim.batch, new)?;
            }
            events::insert(transaction, &claim.batch, Some(attempt), EventKind::End, summary)
        })
    }

    pub fn progress(&self, batch: &BatchId) -> Result<Progress> {
        let sql = "SELECT count(*) FILTER (WHERE state = 'waiting'), count(*) FILTER (WHERE state = 'running'), count(*) FILTER (WHERE state = 'done')
                   FROM trials WHERE batch = ?";
        let (waiting, running, done) =
            self.read(|connection| connection.query_row(sql, [batch], |row| row.try_into()))?;
        Ok(Progress { waiting, running, done })
    }

    /// The mean seconds of the batch's latest final attempts.
    pub fn usual_seconds(&self, batch: &BatchId) -> Result<Option<f64>> {
        let sql = "SELECT avg(seconds) FROM (SELECT unixepoch(ended_at, 'subsec') - unixepoch(started_at, 'subsec') AS seconds
                   FROM attempts JOIN trials ON trials.id = trial WHERE batch = ? AND final ORDER BY ended_at DESC LIMIT 50)";
        self.read(|connection| connection.query_row(sql, [batch], |row| row.get(0)))
    }
}

fn claim_on(connection: &Connection, attempt: &AttemptId) -> rusqlite::Result<Claim> {
    let sql = "SELECT runner, batch, assignment, variant, repeat, retry_of, (SELECT sum(used_retry) FROM attempts WHERE trial = trials.id), ended_at NOT NULL
               FROM attempts JOIN trials ON trials.id = trial WHERE attempts.id = ?";
    connection.query_row(sql, [attempt], |row: &Row| {
        let (runner, batch, assignment, variant, repeat, retry_of, retries_used, has_ended) = row.try_into()?;
        let condition = ConditionName { variant, assignment };
        Ok(Claim { attempt: attempt.clone(), runner, batch, condition, repeat, retry_of, retries_used, has_ended })
    })
}

fn condition_name(row: &Row) -> rusqlite::Result<ConditionName> {
    let (variant, assignment) = row.try_into()?;
    Ok(ConditionName { variant, assignment })
}

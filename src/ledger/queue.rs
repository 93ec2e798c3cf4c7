//! Hands each trial to one runner at a time, until it has a final attempt.
//!
//! A runner (a labctl process that drives workers) claims a waiting trial, which begins an attempt. When the attempt
//! ends, the trial is either done or waits for a retry. Several runners may share one batch's queue.

use super::cached::CachedStatements;
use super::claims::{self, Claim, ConditionName};
use super::columns::{Json, enum_columns};
use super::events::{self, EventKind};
use super::{GradingKind, Ledger, NewRuling, Stage, query_rows, rulings, stages};
use crate::diagnostic::Result;
use crate::model::{AttemptId, BatchId, RunnerId, Time, TrialId};
use crate::outcome::{DecidingRule, Evidence};
use rusqlite::{Connection, Row, Transaction};
use serde::Serialize;

/// Where a trial is in the queue.
#[derive(Clone, Copy, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
enum TrialState {
    /// It needs a first attempt, or a retry.
    Waiting,
    Running,
    /// It has its final attempt.
    Done,
    /// The operator gave its batch up before it was done.
    Abandoned,
    /// Its comparison was decided before it began.
    Skipped,
}

enum_columns!(TrialState);

/// An SQL test of whether a trial's condition (its variant and assignment) is in the JSON list bound to `?2`.
const IS_LISTED: &str =
    "json_object('variant', variant, 'assignment', assignment) IN (SELECT json(value) FROM json_each(?2))";

/// How many of a batch's trials are in each state.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct TrialCounts {
    pub waiting: u32,
    pub running: u32,
    pub done: u32,
    /// Left out of JSON unless there are any; likewise `skipped`.
    #[serde(skip_serializing_if = "is_zero")]
    pub abandoned: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub skipped: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Ledger {
    /// Begins an attempt at the first trial that is due, other than those of the `skipped` conditions.
    pub fn claim_next(&self, batch: &BatchId, skipped: &[ConditionName], runner: &RunnerId) -> Result<Option<Claim>> {
        Ok(self.claim_several(batch, skipped, runner, 1)?.pop())
    }

    /// Like [`Self::claim_next`], for up to `count` trials at once.
    pub fn claim_several(
        &self,
        batch: &BatchId,
        skipped: &[ConditionName],
        runner: &RunnerId,
        count: usize,
    ) -> Result<Vec<Claim>> {
        self.claim_first(&format!("NOT {IS_LISTED} ORDER BY rowid"), batch, skipped, runner, count)
    }

    /// Begins an attempt at the trial of `conditions` that is due and has the most retries left. This is for an
    /// attempt that may well end in a fault, and so use up a retry.
    pub fn claim_least_tried(
        &self,
        batch: &BatchId,
        conditions: &[ConditionName],
        runner: &RunnerId,
    ) -> Result<Option<Claim>> {
        let selection =
            format!("{IS_LISTED} ORDER BY (SELECT total(used_retry) FROM attempts WHERE trial = trials.id), rowid");
        Ok(self.claim_first(&selection, batch, conditions, runner, 1)?.pop())
    }

    /// Begins an attempt at each of the first `count` due trials that `selection` picks. That is an SQL test followed by an
    /// `ORDER BY`, in which `?2` stands for `conditions`.
    fn claim_first(
        &self,
        selection: &str,
        batch: &BatchId,
        conditions: &[ConditionName],
        runner: &RunnerId,
        count: usize,
    ) -> Result<Vec<Claim>> {
        let sql = format!(
            "SELECT id FROM trials
             WHERE batch = ?1 AND state = 'waiting' AND coalesce(not_before <= ?3, 1) AND {selection} LIMIT ?4"
        );
        let find_due_trials = |connection: &Connection| {
            let parameters = (batch, Json(conditions), Time::now(), count as i64);
            query_rows(connection, &sql, parameters, |row| row.get::<_, TrialId>(0))
        };
        // An idle runner asks often, so look before taking the write lock.
        if count == 0 || self.read(find_due_trials)?.is_empty() {
            return Ok(Vec::new());
        }
        self.write(|transaction| {
            find_due_trials(transaction)?.iter().map(|trial| begin_attempt(transaction, trial, runner)).collect()
        })
    }

    /// The conditions of the next `count` trials that have had no attempt, other than the `skipped` conditions. The
    /// runner starts warm workers for them, which wait ready until a trial takes them.
    ///
    /// So that runners do not prepare for the same trials, the list leaves out one trial at its start for each warm
    /// worker of a runner whose id sorts earlier.
    pub fn upcoming_conditions(
        &self,
        batch: &BatchId,
        skipped: &[ConditionName],
        runner: &RunnerId,
        count: usize,
    ) -> Result<Vec<ConditionName>> {
        let sql = format!(
            "SELECT variant, assignment FROM trials WHERE batch = ?1 AND state = 'waiting' AND NOT {IS_LISTED}
             AND NOT EXISTS (SELECT 1 FROM attempts WHERE trial = trials.id) ORDER BY rowid LIMIT ?3
             OFFSET (SELECT count(*) FROM workers
                     WHERE removed_at IS NULL AND batch = ?1 AND attempt IS NULL AND role = 'agent' AND runner < ?4)"
        );
        self.query(&sql, (batch, Json(skipped), count as i64, runner), condition_from_row)
    }

    /// The conditions that have trials that are waiting or running.
    pub fn unfinished_conditions(&self, batch: &BatchId) -> Result<Vec<ConditionName>> {
        let sql = "SELECT DISTINCT variant, assignment FROM trials WHERE batch = ? AND state IN ('waiting', 'running')";
        self.query(sql, [batch], condition_from_row)
    }

    pub fn has_trials_left(&self, batch: &BatchId) -> Result<bool> {
        let sql = "SELECT 1 FROM trials WHERE batch = ? AND state IN ('waiting', 'running')";
        self.read(|connection| connection.prepare_cached(sql)?.exists([batch]))
    }

    /// Ends an attempt with the ruling `new`, moves it to `next_stage`, and logs `summary`. Its trial is then done,
    /// or waits if the ruling asks for a retry.
    ///
    /// An attempt that ended with its work unsaved can be ruled on again in this way. Its trial and its time of
    /// ending then stay as they are.
    pub fn end_attempt(&self, claim: &Claim, new: &NewRuling, next_stage: Stage, summary: &str) -> Result<()> {
        let attempt = &claim.attempt;
        let ruling = new.ruling;
        self.write_claimed(claim, |transaction| {
            stages::enter(transaction, attempt, next_stage, new.evidence)?;
            let state = if ruling.retry.is_some() { TrialState::Waiting } else { TrialState::Done };
            let not_before = ruling.retry.map(|retry| Time::now() + retry.after);
            let sql = "UPDATE trials SET state = ?, not_before = ?
                       WHERE id = (SELECT trial FROM attempts WHERE id = ? AND ended_at IS NULL) AND state != 'abandoned'";
            transaction.execute_cached(sql, (state, not_before, attempt))?;

            let is_final = ruling.retry.is_none();
            let uses_retry = ruling.retry.is_some_and(|retry| retry.is_counted);
            let sql = "UPDATE attempts SET ending = coalesce(ending, ?), final = ?, used_retry = ?, ended_at = ?
                       WHERE id = ? AND ended_at IS NULL";
            transaction.execute_cached(sql, (ruling.cause, is_final, uses_retry, Time::now(), attempt))?;
            // An attempt with nothing to grade gets no grading, except to supersede that of an earlier failed save.
            if ruling.rule != DecidingRule::NothingToGrade || claim.has_ended {
                rulings::insert(transaction, attempt, GradingKind::Checks, &claim.batch, new)?;
            }
            events::insert(transaction, &claim.batch, Some(attempt), EventKind::End, summary)
        })?;
        self.update_attempt_record(&claim.attempt);
        Ok(())
    }

    pub fn trial_counts(&self, batch: &BatchId) -> Result<TrialCounts> {
        let sql = "SELECT count(*) FILTER (WHERE state = 'waiting'), count(*) FILTER (WHERE state = 'running'),
                       count(*) FILTER (WHERE state = 'done'), count(*) FILTER (WHERE state = 'abandoned'),
                       count(*) FILTER (WHERE state = 'skipped')
                   FROM trials WHERE batch = ?";
        let (waiting, running, done, abandoned, skipped) =
            self.read(|connection| connection.query_row_cached(sql, [batch], |row| row.try_into()))?;
        Ok(TrialCounts { waiting, running, done, abandoned, skipped })
    }

    /// The mean duration in seconds of the batch's latest 50 final attempts. `None` until it has one.
    pub fn mean_attempt_seconds(&self, batch: &BatchId) -> Result<Option<f64>> {
        let sql = "SELECT avg(seconds) FROM (
                       SELECT (SELECT total(seconds) FROM phases WHERE attempt = attempts.id) AS seconds
                       FROM attempts JOIN trials ON trials.id = trial WHERE batch = ? AND final
                       ORDER BY ended_at DESC LIMIT 50)";
        self.read(|connection| connection.query_row_cached(sql, [batch], |row| row.get(0)))
    }
}

/// Records a new attempt at `trial`, owned by `runner`.
fn begin_attempt(transaction: &Transaction, trial: &TrialId, runner: &RunnerId) -> rusqlite::Result<Claim> {
    let attempt = AttemptId::generate();
    let sql = "INSERT INTO attempts (id, trial, retry_of, runner, started_at)
               VALUES (?1, ?2, (SELECT id FROM attempts WHERE trial = ?2 ORDER BY rowid DESC LIMIT 1), ?3, ?4)";
    transaction.execute_cached(sql, (&attempt, trial, runner, Time::now()))?;
    transaction.execute_cached("UPDATE trials SET state = ? WHERE id = ?", (TrialState::Running, trial))?;
    stages::enter(transaction, &attempt, Stage::Starting, &Evidence::default())?;
    let claim = claims::read_claim(transaction, &attempt)?;
    let (kind, text) = match &claim.retry_of {
        Some(earlier) => (EventKind::Retry, format!("trial {trial} again, after {earlier}")),
        None => (EventKind::Start, format!("trial {trial}")),
    };
    events::insert(transaction, &claim.batch, Some(&attempt), kind, &text)?;
    Ok(claim)
}

fn condition_from_row(row: &Row) -> rusqlite::Result<ConditionName> {
    let (variant, assignment) = row.try_into()?;
    Ok(ConditionName { variant, assignment })
}

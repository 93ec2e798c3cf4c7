//! Makes sure that only one runner at a time writes an attempt.
//!
//! A runner is a labctl process that drives workers. When one dies or freezes, another takes over its attempts. The
//! first may yet wake up, so a write that needs a [`Claim`] checks it in the same transaction.

use super::Ledger;
use super::cached::CachedStatements;
use crate::diagnostic::{Error, Result};
use crate::model::{AttemptId, BatchId, RunnerId};
use rusqlite::{Connection, Transaction};
use serde::Serialize;

/// A runner's right to write an attempt. It lapses when another runner takes the attempt over.
#[derive(Clone, Debug)]
pub struct Claim {
    pub attempt: AttemptId,
    pub runner: RunnerId,
    pub batch: BatchId,
    pub condition: ConditionName,
    /// Which repeat of its condition the trial is.
    pub repeat: u32,
    /// The trial's previous attempt, if it had one.
    pub retry_of: Option<AttemptId>,
    /// How many of the trial's retries are spent.
    pub retries_used: u32,
    /// During how many of the trial's other attempts the machine has slept.
    pub earlier_sleeps: u32,
    /// Whether the attempt had already ended when it was claimed.
    pub has_ended: bool,
    /// In a replay, the attempt whose saved work it grades.
    pub replay_of: Option<AttemptId>,
    /// Whether that attempt has passed.
    pub replays_pass: bool,
}

/// Names a condition: one assignment under one variant. Its trials differ only in their repeat.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ConditionName {
    pub variant: String,
    /// `None` for a blank worker, which is one started without an assignment.
    pub assignment: Option<String>,
}

/// An attempt that a runner still has to finish, or to remove the workers of.
pub struct OwnedAttempt {
    pub attempt: AttemptId,
    pub runner: RunnerId,
    pub batch: BatchId,
}

impl Ledger {
    /// Like [`Ledger::write`], but fails and changes nothing if another runner has taken the attempt over.
    pub(super) fn write_claimed<T>(
        &self,
        claim: &Claim,
        change: impl FnOnce(&Transaction) -> rusqlite::Result<T>,
    ) -> Result<T> {
        let written = self.write(|transaction| {
            let is_claim_valid = transaction
                .prepare_cached("SELECT 1 FROM attempts WHERE id = ? AND runner = ?")?
                .exists((&claim.attempt, &claim.runner))?;
            if !is_claim_valid {
                return Ok(None);
            }
            change(transaction).map(Some)
        })?;
        written.ok_or_else(|| {
            Error::broken(format!(
                "another labctl has taken over the attempt {}, so this labctl's result for it is dropped",
                claim.attempt
            ))
        })
    }

    /// Moves an attempt with its workers from `owner` to `runner`. An attempt that is left to the operator has no
    /// owner. Returns `None` if another runner has taken it first.
    pub fn take_over(&self, attempt: &AttemptId, owner: Option<&RunnerId>, runner: &RunnerId) -> Result<Option<Claim>> {
        self.write(|transaction| {
            let sql = "UPDATE attempts SET runner = ? WHERE id = ? AND runner IS ?";
            let changed_rows = transaction.execute_cached(sql, (runner, attempt, owner))?;
            if changed_rows == 0 {
                return Ok(None);
            }
            let sql = "UPDATE workers SET runner = ? WHERE attempt = ? AND removed_at IS NULL";
            transaction.execute_cached(sql, (runner, attempt))?;
            read_claim(transaction, attempt).map(Some)
        })
    }

    /// The attempts that a runner owns and has not finished with, each with that runner and its batch. They have not
    /// ended, or their workers are not all removed.
    pub fn owned_attempts(&self) -> Result<Vec<OwnedAttempt>> {
        let sql = "SELECT attempts.id, runner, batch FROM attempts JOIN trials ON trials.id = trial
                   WHERE ended_at IS NULL AND runner NOT NULL
                   UNION
                   SELECT attempts.id, attempts.runner, batch FROM workers JOIN attempts ON attempts.id = attempt
                   WHERE removed_at IS NULL AND attempts.runner NOT NULL AND workers.runner NOT NULL
                   UNION
                   SELECT attempts.id, runner, batch FROM stages JOIN attempts ON attempts.id = attempt
                   JOIN trials ON trials.id = trial WHERE stage = 'removing' AND runner NOT NULL";
        self.query(sql, [], |row| {
            let (attempt, runner, batch) = row.try_into()?;
            Ok(OwnedAttempt { attempt, runner, batch })
        })
    }
}

/// The claim of the runner that owns the attempt. Fails if none does.
pub(super) fn read_claim(connection: &Connection, attempt: &AttemptId) -> rusqlite::Result<Claim> {
    let sql = "SELECT runner, batch, assignment, variant, repeat, retry_of,
                   (SELECT sum(used_retry) FROM attempts WHERE trial = trials.id), ended_at NOT NULL,
                   (SELECT count(slept_seconds) FROM attempts WHERE trial = trials.id AND id != ?1), replay_of,
                   EXISTS (SELECT 1 FROM results WHERE attempt = replay_of AND verdict = 'pass')
               FROM attempts JOIN trials ON trials.id = trial WHERE attempts.id = ?1";
    connection.query_row_cached(sql, [attempt], |row| {
        let (
            runner,
            batch,
            assignment,
            variant,
            repeat,
            retry_of,
            retries_used,
            has_ended,
            earlier_sleeps,
            replay_of,
            replays_pass,
        ) = row.try_into()?;
        let condition = ConditionName { variant, assignment };
        Ok(Claim {
            attempt: attempt.clone(),
            runner,
            batch,
            condition,
            repeat,
            retry_of,
            retries_used,
            earlier_sleeps,
            has_ended,
            replay_of,
            replays_pass,
        })
    })
}

//! Keeps track of the files that are saved from each attempt, until `labctl gc` frees (deletes) them.
//!
//! The files themselves are in a folder beside the ledger.

use super::cached::CachedStatements;
use super::{Claim, Ledger};
use crate::diagnostic::Result;
use crate::files::SaveSummary;
use crate::model::{AttemptId, Cause, Time};
use std::path::PathBuf;

/// An attempt whose work is saved.
pub struct SavedAttempt {
    pub attempt: AttemptId,
    /// How its agent's turn ended.
    pub ending: Cause,
}

impl Ledger {
    /// The folder of all the attempt's files. It is derived from the ledger's path and never stored, so that a lab can
    /// be moved.
    pub fn attempt_folder(&self, attempt: &AttemptId) -> PathBuf {
        self.path.with_file_name("attempts").join(attempt.as_ref())
    }

    /// The folder of the attempt's saved work.
    pub fn work_folder(&self, attempt: &AttemptId) -> PathBuf {
        self.attempt_folder(attempt).join("work")
    }

    /// The file that lists the attempt's saved work, with the digest of each file.
    pub fn manifest_path(&self, attempt: &AttemptId) -> PathBuf {
        self.attempt_folder(attempt).join("work.manifest")
    }

    /// Calls `put_in_place` to move the work to its folder. The call is made inside the transaction that checks the claim,
    /// so a runner that has lost the attempt cannot overwrite saved work.
    pub fn place_work(&self, claim: &Claim, put_in_place: impl FnOnce() -> Result<()>) -> Result<()> {
        // The inner result is that of `put_in_place`, and the outer one the database's.
        self.write_claimed(claim, |_| Ok(put_in_place()))?
    }

    /// Records how much was saved. The work must be in its folder and on the disk.
    pub fn record_saved(&self, claim: &Claim, saved: &SaveSummary, manifest_digest: &str) -> Result<()> {
        let [entries, bytes, omitted] = [saved.entries, saved.bytes, saved.omitted].map(u64::cast_signed);
        let sql =
            "UPDATE attempts SET saved_entries = ?, saved_bytes = ?, omitted_entries = ?, work_digest = ? WHERE id = ?";
        let values = (entries, bytes, omitted, manifest_digest, &claim.attempt);
        self.write_claimed(claim, |transaction| transaction.execute_cached(sql, values))?;
        self.update_attempt_record(&claim.attempt);
        Ok(())
    }

    /// Whether the work of the attempt's latest turn is saved, and has not been deleted since.
    pub fn is_saved(&self, attempt: &AttemptId) -> Result<bool> {
        let sql = "SELECT 1 FROM attempts WHERE id = ? AND saved_entries NOT NULL AND freed_at IS NULL";
        self.read(|connection| connection.prepare_cached(sql)?.exists([attempt]))
    }

    /// The attempts at the same trial whose work is saved, newest first, with how their turns ended.
    pub fn saved_attempts_of_same_trial(&self, attempt: &AttemptId) -> Result<Vec<SavedAttempt>> {
        let sql = "SELECT id, ending FROM attempts WHERE trial = (SELECT trial FROM attempts WHERE id = ?)
                   AND ending NOT NULL AND saved_entries NOT NULL AND freed_at IS NULL ORDER BY rowid DESC";
        self.query(sql, [attempt], |row| {
            let (attempt, ending) = row.try_into()?;
            Ok(SavedAttempt { attempt, ending })
        })
    }

    /// The attempts that ended before `ended_before` and whose files can be deleted. One is left out while it has a
    /// worker, or while a retry of its trial could still use its work.
    pub fn freeable_attempts(&self, ended_before: Time) -> Result<Vec<AttemptId>> {
        let sql = "SELECT attempts.id FROM attempts JOIN trials ON trials.id = trial
                   JOIN batches ON batches.id = trials.batch
                   WHERE ended_at < ? AND freed_at IS NULL AND (state IN ('done', 'abandoned') OR kind NOT IN ('run', 'review', 'edit'))
                   AND NOT EXISTS (SELECT 1 FROM workers WHERE attempt = attempts.id AND removed_at IS NULL)";
        self.query(sql, [ended_before], |row| row.get(0))
    }

    /// Records that the attempt's files are deleted.
    pub fn record_freed(&self, attempt: &AttemptId) -> Result<()> {
        self.execute("UPDATE attempts SET freed_at = ? WHERE id = ?", (Time::now(), attempt))
    }
}

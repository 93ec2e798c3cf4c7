//! Finds the attempt, batch or worker that an operator means by what they typed.

use super::{AttemptResult, Ledger, WorkerRecord};
use crate::diagnostic::{Error, Result};
use crate::model::{AttemptId, BatchId};

/// What an operator can give in place of an id to mean the latest batch.
pub const LATEST: &str = "latest";

impl Ledger {
    /// The one attempt that `given` means. It is the id of an attempt, a trial or a worker, or the start of one.
    /// A trial that was tried again means its last attempt.
    pub fn find_attempt(&self, given: &str) -> Result<AttemptId> {
        // Ranges, unlike `LIKE` and `instr`, use the indexes. The `+` keeps SQLite off the index on `attempt`.
        let sql = "SELECT id FROM attempts WHERE id BETWEEN ?1 AND ?2
                   UNION SELECT id FROM (SELECT id, max(started_at) FROM attempts WHERE trial BETWEEN ?1 AND ?2 GROUP BY trial)
                   UNION SELECT attempt FROM workers WHERE id BETWEEN ?1 AND ?2 AND +attempt NOT NULL LIMIT 2";
        let matches = self.query(sql, (given, last_id_with_prefix(given)), |row| row.get(0))?;
        single_match("attempt", given, matches)
    }

    /// The result of the attempt that [`Ledger::find_attempt`] finds. Fails if that attempt has not ended.
    pub fn find_result(&self, given: &str) -> Result<AttemptResult> {
        let attempt = self.find_attempt(given)?;
        self.attempt_result(&attempt)?.ok_or_else(|| {
            Error::bad_input(format!("the attempt {attempt} has not ended")).hint("`labctl ps` shows its worker")
        })
    }

    /// The one batch that `given` means. It is a name, an id, the start of one, or [`LATEST`].
    pub fn find_batch(&self, given: &str) -> Result<BatchId> {
        if given == LATEST {
            return self.latest_batch()?.ok_or_else(|| Error::not_found("there is no batch yet"));
        }
        if let Some(named) = self.batch_named(given)? {
            return Ok(named);
        }
        let sql = "SELECT id FROM batches WHERE id BETWEEN ? AND ?";
        let matches = self.query(sql, (given, last_id_with_prefix(given)), |row| row.get(0))?;
        single_match("batch", given, matches)
    }

    /// The worker that has `given` as its number or its whole id, among those that are not removed.
    pub fn find_worker(&self, given: &str) -> Result<WorkerRecord> {
        let workers = self.workers()?;
        let is_match = |worker: &&WorkerRecord| {
            worker.id.as_ref() == given || worker.number.is_some_and(|number| given.parse() == Ok(number))
        };
        workers.iter().find(is_match).cloned().ok_or_else(|| {
            let hint =
                if workers.is_empty() { "none is up; start one with `labctl up`" } else { "`labctl ps` lists them" };
            Error::not_found(format!("there is no worker `{given}`")).hint(hint)
        })
    }
}

/// A string that sorts after every id that begins with `prefix`, and before any later id.
fn last_id_with_prefix(prefix: &str) -> String {
    format!("{prefix}{}", char::MAX)
}

/// The only one of `matches`, or else an error that calls what was sought a `noun`. An empty `given` is refused even
/// if there is just one match.
fn single_match<T>(noun: &str, given: &str, mut matches: Vec<T>) -> Result<T> {
    let Some(found) = matches.pop() else {
        let command = if noun == "batch" { "batches" } else { "results --all" };
        return Err(
            Error::not_found(format!("there is no {noun} `{given}`")).hint(format!("`labctl {command}` lists the ids"))
        );
    };
    if !matches.is_empty() || given.is_empty() {
        return Err(Error::bad_input(format!("`{given}` could mean more than one {noun}")).hint("give more of the id"));
    }
    Ok(found)
}

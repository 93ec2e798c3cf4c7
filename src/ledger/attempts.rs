//! Writes down each step of an attempt as it happens.

use super::columns::Json;
use super::{Claim, Ledger, rows};
use crate::diagnostic::Result;
use crate::files::Saved;
use crate::model::{AttemptId, Cause, Site, WorkerId, now};
use rusqlite::Transaction;
use serde::Serialize;

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Phase {
    Starting,
    Held,
    Working,
    Saving,
    Grading,
    Removing,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct ServiceUsage {
    pub service: String,
    pub peak_memory: Option<u64>,
    pub cpu_seconds: Option<f64>,
    pub network_bytes: Option<u64>,
    pub disk_bytes: Option<u64>,
    pub out_of_memory: bool,
    pub restarts: u32,
}

impl Ledger {
    /// Each phase that the attempt has begun, in order, with its seconds once it is over.
    pub fn phases(&self, attempt: &AttemptId) -> Result<Vec<(Phase, Option<f64>)>> {
        self.query(
            "SELECT name, sum(seconds) FROM phases WHERE attempt = ? GROUP BY name ORDER BY max(rowid)",
            [attempt],
            |row| row.try_into(),
        )
    }

    /// Gives the attempt its worker, which may have been started for no trial in particular.
    pub fn record_start(
        &self,
        claim: &Claim,
        worker: &WorkerId,
        prompt_digest: Option<&str>,
        site: &Site,
    ) -> Result<()> {
        let values = (prompt_digest, Json(&site.limits), &site.host, &claim.attempt);
        self.write_as(claim, |transaction| {
            transaction.execute("UPDATE workers SET attempt = ? WHERE id = ?", (&claim.attempt, worker))?;
            transaction.execute("UPDATE attempts SET prompt = ?, limits = ?, host = ? WHERE id = ?", values).map(drop)
        })
    }

    pub fn record_agent(&self, claim: &Claim, status: Option<i32>, took: Duration) -> Result<()> {
        let values = (status, took.as_millis() as f64 / 1000.0, &claim.attempt);
        self.write_as(claim, |transaction| {
            transaction
                .execute(
                    "UPDATE attempts SET agent_status = ?, agent_seconds = coalesce(agent_seconds, 0) + ? WHERE id = ?",
                    values,
                )
                .map(drop)
        })
    }

    pub fn record_usage(&self, claim: &Claim, usage: &[ServiceUsage]) -> Result<()> {
        self.write_as(claim, |transaction| {
            for one in usage {
                let [memory, network, disk] =
                    [one.peak_memory, one.network_bytes, one.disk_bytes].map(|bytes| bytes.map(u64::cast_signed));
                let values = (
                    &claim.attempt,
                    &one.service,
                    memory,
                    one.cpu_seconds,
                    network,
                    disk,
                    one.out_of_memory,
                    one.restarts,
                );
                transaction.execute("INSERT OR REPLACE INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)?;
            }
            Ok(())
        })
    }

    pub(super) fn usage(&self, attempt: &AttemptId) -> Result<Vec<ServiceUsage>> {
        self.query("SELECT * FROM usage WHERE attempt = ? ORDER BY service", [attempt], |row| {
            let bytes = |column: &str| row.get::<_, Option<i64>>(column).map(|bytes| bytes.map(i64::cast_unsigned));
            Ok(ServiceUsage {
                service: row.get("service")?,
                peak_memory: bytes("peak_memory")?,
                cpu_seconds: row.get("cpu_seconds")?,
                network_bytes: bytes("network_bytes")?,
                disk_bytes: bytes("disk_bytes")?,
                out_of_memory: row.get("out_of_memory")?,
                restarts: row.get("restarts")?,
            })
        })
    }

    /// Calls `put_in_place` only while the claim holds, so a late runner cannot overwrite saved work.
    pub fn record_saved(&self, claim: &Claim, saved: &Saved, put_in_place: impl FnOnce() -> Result<()>) -> Result<()> {
        let [entries, bytes, omitted] = [saved.entries, saved.bytes, saved.omitted].map(u64::cast_signed);
        let sql = "UPDATE attempts SET saved_entries = ?, saved_bytes = ?, omitted_entries = ? WHERE id = ?";
        self.write_as(claim, |transaction| match put_in_place() {
            Ok(()) => transaction.execute(sql, (entries, bytes, omitted, &claim.attempt)).map(|_| Ok(())),
            failure => Ok(failure),
        })?
    }

    /// Whether the work of the attempt's latest turn is saved, and has not been deleted since.
    pub fn is_saved(&self, attempt: &AttemptId) -> Result<bool> {
        let sql = "SELECT 1 FROM attempts WHERE id = ? AND saved_entries NOT NULL AND freed_at IS NULL";
        self.read(|connection| connection.prepare_cached(sql)?.exists([attempt]))
    }

    /// How the agent's turn ended, or else why the attempt has no verdict.
    pub fn ending(&self, attempt: &AttemptId) -> Result<Option<Cause>> {
        Ok(self.query("SELECT ending FROM attempts WHERE id = ?", [attempt], |row| row.get(0))?.pop().flatten())
    }

    /// The attempts at the same trial whose work is saved, newest first, with how their turns ended.
    pub fn saved_siblings(&self, attempt: &AttemptId) -> Result<Vec<(AttemptId, Cause)>> {
        let sql = "SELECT id, ending FROM attempts WHERE trial = (SELECT trial FROM attempts WHERE id = ?)
                   AND ending NOT NULL AND saved_entries NOT NULL AND freed_at IS NULL ORDER BY rowid DESC";
        self.query(sql, [attempt], |row| row.try_into())
    }

    /// Carries an agent's finished turn over to the attempt that only grades it.
    pub fn inherit_turn(&self, claim: &Claim, earlier: &AttemptId) -> Result<()> {
        self.write_as(claim, |transaction| {
            const TURN: &str = "prompt, limits, host, agent_status, agent_seconds";
            transaction.execute(&format!("UPDATE attempts SET ({TURN}) = (SELECT {TURN} FROM attempts WHERE id = ?) WHERE id = ?"), (earlier, &claim.attempt))?;
            for copy in [
                "usage SELECT ?, service, peak_memory, cpu_seconds, network_bytes, disk_bytes, out_of_memory, restarts FROM usage",
                "reports SELECT ?, format, turns, tool_calls, input_tokens, cached_tokens, output_tokens, cost, last_message, 1 FROM reports",
                "requests SELECT ?, via, method, target, status, allowed, count FROM requests",
                "messages SELECT NULL, at, ?, sender, text, mark FROM messages",
                "events SELECT NULL, at, batch, ?, kind, text FROM (SELECT * FROM events WHERE kind NOT IN ('start', 'retry', 'end', 'recover'))",
            ] {
                transaction.execute(&format!("INSERT OR IGNORE INTO {copy} WHERE attempt = ?"), (&claim.attempt, earlier))?;
            }
            Ok(())
        })
    }

    /// Stores each file's digest and path. Returns the paths that another attempt has saved too, with that attempt.
    pub fn add_fingerprints(
        &self,
        attempt: &AttemptId,
        files: &[(String, String)],
    ) -> Result<Vec<(String, AttemptId)>> {
        self.write(|transaction| {
            let mut twins = Vec::new();
            for (digest, path) in files {
                let sql = "SELECT attempt FROM fingerprints WHERE digest = ? AND attempt != ? LIMIT 1";
                twins.extend(rows(transaction, sql, (digest, attempt), |row| Ok((path.clone(), row.get(0)?)))?);
                transaction
                    .prepare_cached("INSERT OR IGNORE INTO fingerprints VALUES (?, ?, ?)")?
                    .execute((attempt, digest, path))?;
            }
            Ok(twins)
        })
    }

    /// Attempts that ended before `time` and whose files nothing still needs.
    pub fn freeable(&self, time: &str) -> Result<Vec<AttemptId>> {
        let sql = "SELECT attempts.id FROM attempts JOIN trials ON trials.id = trial JOIN batches ON batches.id = trials.batch
                   WHERE ended_at < ? AND freed_at IS NULL AND (state = 'done' OR kind != 'run')
                   AND NOT EXISTS (SELECT 1 FROM workers WHERE attempt = attempts.id AND removed_at IS NULL)";
        self.query(sql, [time], |row| row.get(0))
    }

    pub fn record_freed(&self, attempt: &AttemptId) -> Result<()> {
        self.execute("UPDATE attempts SET freed_at = ? WHERE id = ?", (now(), attempt))
    }
}

/// Ends the attempt's present phase and begins `next`, unless that is the same.
pub(super) fn begin_phase(transaction: &Transaction, attempt: &AttemptId, next: Phase) -> rusqlite::Result<()> {
    let sql = "SELECT 1 FROM phases WHERE attempt = ? AND name = ? AND seconds IS NULL";
    if transaction.prepare_cached(sql)?.exists((attempt, next))? {
        return Ok(());
    }
    end_phase(transaction, attempt)?;
    transaction.execute("INSERT INTO phases VALUES (?, ?, ?, NULL)", (attempt, next, now())).map(drop)
}

pub(super) fn end_phase(transaction: &Transaction, attempt: &AttemptId) -> rusqlite::Result<()> {
    let sql = "UPDATE phases SET seconds = round(unixepoch(?, 'subsec') - unixepoch(started_at, 'subsec'), 3)
               WHERE attempt = ? AND seconds IS NULL";
    transaction.execute(sql, (now(), attempt)).map(drop)
}

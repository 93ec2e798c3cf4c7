//! Read-only summaries of a batch or of the whole ledger, for reports, the dashboard and metrics.
//!
//! Where a query says `CROSS JOIN`, that makes SQLite join the tables in the order written.

use super::{BatchKind, EventRecord, Ledger, Phase, events};
use crate::diagnostic::Result;
use crate::model::{AttemptId, BatchId, RuntimeKind, Time, Verdict};
use serde::Serialize;

/// A batch as it appears in a list of batches.
#[derive(Debug, Serialize)]
pub struct BatchRow {
    pub batch: BatchId,
    pub name: Option<String>,
    pub kind: BatchKind,
    pub runtime: RuntimeKind,
    pub started_at: Time,
}

/// How many trials have each verdict, for one assignment under one variant of one batch.
#[derive(Debug, Serialize)]
pub struct VerdictCounts {
    pub batch: BatchId,
    pub assignment: String,
    pub tier: Option<u32>,
    pub variant: String,
    pub stack: String,
    pub agent: String,
    pub model: Option<String>,
    pub hints: Option<String>,
    pub pass: u32,
    pub fail: u32,
    /// Trials whose final attempt ended without a verdict.
    pub none: u32,
    /// Trials that have no final attempt yet, and were not skipped.
    pub unfinished: u32,
}

/// When one phase of one attempt began and ended, in seconds since 1970.
#[derive(Debug, Serialize)]
pub struct PhaseSpan {
    pub attempt: AttemptId,
    /// The number of the attempt's worker.
    pub worker: Option<u32>,
    pub phase: Phase,
    pub start: f64,
    pub end: f64,
}

/// The most that one service used in any of a batch's attempts. Each figure may come from a different attempt.
#[derive(Debug, Serialize)]
pub struct PeakUsage {
    pub service: String,
    /// The attempt in which it used the most memory.
    pub attempt: AttemptId,
    /// In bytes.
    pub memory: Option<i64>,
    /// The limit in that attempt, in bytes.
    pub memory_limit: Option<i64>,
    pub cpu_seconds: Option<f64>,
    pub network_bytes: Option<i64>,
    pub disk_bytes: Option<i64>,
    /// In how many attempts it ran out of memory.
    pub out_of_memory: u32,
    /// The total over all attempts.
    pub restarts: u32,
}

/// A host to which workers' gateways refused requests.
#[derive(Debug, Serialize)]
pub struct DeniedHost {
    pub host: String,
    pub requests: i64,
    /// How many attempts made those requests.
    pub attempts: u32,
}

/// An attempt that has not ended.
#[derive(Debug, Serialize)]
pub struct OpenAttempt {
    pub attempt: AttemptId,
    pub batch: BatchId,
    pub assignment: Option<String>,
    pub variant: String,
    pub repeat: u32,
    pub phase: Phase,
    /// When its current phase began.
    pub since: String,
}

const BATCH_COLUMNS: &str = "SELECT id, settings ->> 'name', kind, runtime, started_at FROM batches";
const TRIALS_AND_ATTEMPTS: &str = "trials JOIN attempts ON trial = trials.id";

/// A trial that has not ended.
pub struct UnfinishedTrial {
    pub assignment: String,
    pub variant: String,
    pub repeat: u32,
}

impl Ledger {
    /// One page of the batches of `run` and `up` that have trials, newest first.
    pub fn batch_rows(&self, skip: u32, count: u32) -> Result<Vec<BatchRow>> {
        let sql = format!(
            "{BATCH_COLUMNS} WHERE kind IN ('run', 'up') AND EXISTS (SELECT 1 FROM trials WHERE batch = batches.id)
            ORDER BY rowid DESC LIMIT ? OFFSET ?"
        );
        self.query(&sql, (count, skip), batch_row)
    }

    /// The batches of every kind, newest first.
    pub fn all_batch_rows(&self) -> Result<Vec<BatchRow>> {
        self.query(&format!("{BATCH_COLUMNS} ORDER BY rowid DESC"), [], batch_row)
    }

    /// The verdicts of each assignment under each variant, in the order of their first trials.
    pub fn verdict_counts(&self, batch: &BatchId) -> Result<Vec<VerdictCounts>> {
        let sql = "SELECT assignment, tier, variant, stack, agent, model, hints, pass, fail, unjudged, unfinished
                   FROM (
                       SELECT min(rowid) AS first,
                           count(*) FILTER (WHERE verdict = 'pass') AS pass,
                           count(*) FILTER (WHERE verdict = 'fail') AS fail,
                           count(*) FILTER (WHERE verdict = 'none') AS unjudged,
                           count(*) FILTER (WHERE verdict IS NULL AND state != 'skipped') AS unfinished
                       FROM trials WHERE batch = ? AND assignment NOT NULL GROUP BY assignment, variant)
                   JOIN trials ON trials.rowid = first ORDER BY first";
        self.query(sql, [batch], |row| {
            let (assignment, tier, variant, stack, agent, model, hints, pass, fail, none, unfinished) =
                row.try_into()?;
            let batch = batch.clone();
            Ok(VerdictCounts {
                batch,
                assignment,
                tier,
                variant,
                stack,
                agent,
                model,
                hints,
                pass,
                fail,
                none,
                unfinished,
            })
        })
    }

    /// The assignment, variant and repeat of each trial that has no final attempt yet.
    pub fn unfinished_trials(&self, batch: &BatchId) -> Result<Vec<UnfinishedTrial>> {
        let sql = "SELECT assignment, variant, repeat FROM trials
                   WHERE batch = ? AND assignment NOT NULL AND verdict IS NULL AND state != 'skipped' ORDER BY rowid";
        self.query(sql, [batch], |row| {
            let (assignment, variant, repeat) = row.try_into()?;
            Ok(UnfinishedTrial { assignment, variant, repeat })
        })
    }

    /// The phases of the batch's latest attempts, at most `max_attempts` of them. A phase that is under way is shown as
    /// ending at the current time.
    pub fn phase_spans(&self, batch: &BatchId, max_attempts: u32) -> Result<Vec<PhaseSpan>> {
        let sql = format!(
            "SELECT attempt, (SELECT max(number) FROM workers WHERE attempt = phases.attempt), name,
                unixepoch(started_at, 'subsec'),
                coalesce(unixepoch(started_at, 'subsec') + seconds, unixepoch(ended_at, 'subsec'), unixepoch('subsec'))
            FROM (SELECT attempts.id, ended_at FROM {TRIALS_AND_ATTEMPTS} WHERE batch = ?
                ORDER BY attempts.rowid DESC LIMIT ?)
            JOIN phases ON attempt = id ORDER BY phases.rowid"
        );
        self.query(&sql, (batch, max_attempts), |row| {
            let (attempt, worker, phase, start, end): (_, _, _, f64, f64) = row.try_into()?;
            Ok(PhaseSpan { attempt, worker, phase, start, end: end.max(start) })
        })
    }

    /// The peak usage of each of the batch's services.
    pub fn peak_usage(&self, batch: &BatchId) -> Result<Vec<PeakUsage>> {
        // In a query with a single max(), SQLite takes the other columns from the row that has the maximum. That is
        // why memory, which names its attempt, has a subquery of its own.
        let sql = format!(
            "WITH used AS MATERIALIZED (
                SELECT usage.*, limits FROM {TRIALS_AND_ATTEMPTS} JOIN usage ON attempt = attempts.id WHERE batch = ?)
            SELECT service, attempt, memory, cpu, network, disk, memory_kills, total_restarts,
                (SELECT value ->> 'memory' FROM json_each(limits) WHERE key = service) AS memory_limit
            FROM (SELECT service, attempt, limits, max(peak_memory) AS memory FROM used GROUP BY service)
            JOIN (
                SELECT service, max(cpu_seconds) AS cpu, max(network_bytes) AS network, max(disk_bytes) AS disk,
                    sum(out_of_memory) AS memory_kills, sum(restarts) AS total_restarts
                FROM used GROUP BY service) USING (service)"
        );
        self.query(&sql, [batch], |row| {
            Ok(PeakUsage {
                service: row.get("service")?,
                attempt: row.get("attempt")?,
                memory: row.get("memory")?,
                memory_limit: row.get("memory_limit")?,
                cpu_seconds: row.get("cpu")?,
                network_bytes: row.get("network")?,
                disk_bytes: row.get("disk")?,
                out_of_memory: row.get("memory_kills")?,
                restarts: row.get("total_restarts")?,
            })
        })
    }

    /// Up to `limit` hosts that gateways refused, starting with those that the most attempts asked for.
    pub fn denied_hosts(&self, batch: &BatchId, limit: u32) -> Result<Vec<DeniedHost>> {
        let sql = format!(
            "SELECT target, sum(count), count(DISTINCT attempt)
            FROM {TRIALS_AND_ATTEMPTS} JOIN requests ON attempt = attempts.id
            WHERE batch = ? AND NOT allowed GROUP BY target ORDER BY 3 DESC, 2 DESC, 1 LIMIT ?"
        );
        self.query(&sql, (batch, limit), |row| {
            let (host, requests, attempts) = row.try_into()?;
            Ok(DeniedHost { host, requests, attempts })
        })
    }

    /// The batch's latest `limit` events that need the operator's attention, oldest first.
    pub fn alerts(&self, batch: &BatchId, limit: u32) -> Result<Vec<EventRecord>> {
        let sql = "SELECT * FROM (SELECT * FROM events WHERE batch = ?
            AND kind IN ('alert', 'kill', 'warning', 'pause', 'continue', 'cancel', 'recover')
            ORDER BY id DESC LIMIT ?) ORDER BY id";
        self.query(sql, (batch, limit), events::from_row)
    }

    /// Up to 100 other final attempts at the same assignment in the same batch, with their verdicts. Those of the same
    /// variant come first.
    pub fn comparable_attempts(&self, attempt: &AttemptId) -> Result<Vec<(AttemptId, Verdict)>> {
        let sql = "SELECT other.id, trials.verdict FROM attempts AS own
            CROSS JOIN trials AS own_trial ON own_trial.id = own.trial
            CROSS JOIN trials ON trials.batch = own_trial.batch AND trials.assignment = own_trial.assignment
            CROSS JOIN attempts AS other ON other.trial = trials.id AND other.final AND other.id != own.id
            WHERE own.id = ? AND trials.verdict NOT NULL
            ORDER BY trials.variant != own_trial.variant, trials.rowid LIMIT 100";
        self.query(sql, [attempt], |row| row.try_into())
    }

    /// Every attempt in the lab that has not ended, oldest first.
    pub fn open_attempts(&self) -> Result<Vec<OpenAttempt>> {
        let sql = "SELECT attempts.id, batch, assignment, variant, repeat, name, phases.started_at
            FROM attempts INDEXED BY open_attempts CROSS JOIN trials ON trials.id = trial
            CROSS JOIN phases ON phases.rowid = (SELECT max(rowid) FROM phases WHERE attempt = attempts.id)
            WHERE ended_at IS NULL ORDER BY attempts.started_at";
        self.query(sql, [], |row| {
            let (attempt, batch, assignment, variant, repeat, phase, since) = row.try_into()?;
            Ok(OpenAttempt { attempt, batch, assignment, variant, repeat, phase, since })
        })
    }
}

fn batch_row(row: &rusqlite::Row) -> rusqlite::Result<BatchRow> {
    let (batch, name, kind, runtime, started_at) = row.try_into()?;
    Ok(BatchRow { batch, name, kind, runtime, started_at })
}

//! Sums over a batch or the whole ledger.

use super::{BatchKind, EventRecord, Ledger, Phase, events};
use crate::diagnostic::Result;
use crate::model::{AttemptId, BatchId, RuntimeKind, Verdict};
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct BatchRow {
    pub batch: BatchId,
    pub kind: BatchKind,
    pub runtime: RuntimeKind,
    pub started_at: String,
}

/// The verdicts of one assignment under one variant of one batch.
#[derive(Debug, Serialize)]
pub struct Count {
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
    pub none: u32,
    /// Trials that have no final attempt yet.
    pub unfinished: u32,
}

/// One phase of one attempt, in seconds since 1970.
#[derive(Debug, Serialize)]
pub struct Stretch {
    pub attempt: AttemptId,
    pub worker: Option<u32>,
    pub phase: Phase,
    pub start: f64,
    pub end: f64,
}

/// The most that any attempt's copy of a service used.
#[derive(Debug, Serialize)]
pub struct Peak {
    pub service: String,
    /// The one with the highest memory.
    pub attempt: AttemptId,
    pub memory: Option<i64>,
    pub memory_limit: Option<i64>,
    pub cpu_seconds: Option<f64>,
    pub network_bytes: Option<i64>,
    pub disk_bytes: Option<i64>,
    pub out_of_memory: u32,
    pub restarts: u32,
}

#[derive(Debug, Serialize)]
pub struct Denial {
    pub host: String,
    pub requests: i64,
    pub attempts: u32,
}

#[derive(Debug, Serialize)]
pub struct OpenAttempt {
    pub attempt: AttemptId,
    pub batch: BatchId,
    pub assignment: Option<String>,
    pub variant: String,
    pub repeat: u32,
    pub phase: Phase,
    pub since: String,
}

const OF_BATCH: &str = "trials JOIN attempts ON trial = trials.id";

impl Ledger {
    /// The batches of `run` and `up`, newest first.
    pub fn batch_rows(&self, skip: u32, count: u32) -> Result<Vec<BatchRow>> {
        let sql = "SELECT id, kind, runtime, started_at FROM batches WHERE kind IN ('run', 'up')
            AND EXISTS (SELECT 1 FROM trials WHERE batch = batches.id) ORDER BY rowid DESC LIMIT ? OFFSET ?";
        self.query(sql, (count, skip), |row| {
            let (batch, kind, runtime, started_at) = row.try_into()?;
            Ok(BatchRow { batch, kind, runtime, started_at })
        })
    }

    pub fn counts(&self, batch: &BatchId) -> Result<Vec<Count>> {
        let sql = "SELECT assignment, tier, variant, stack, agent, model, hints, pass, fail, unjudged, unfinished FROM (
                SELECT min(rowid) AS first, count(*) FILTER (WHERE verdict = 'pass') AS pass,
                    count(*) FILTER (WHERE verdict = 'fail') AS fail, count(*) FILTER (WHERE verdict = 'none') AS unjudged,
                       count(*) FILTER (WHERE verdict IS NULL) AS unfinished
                FROM trials WHERE batch = ? AND assignment NOT NULL GROUP BY assignment, variant)
            JOIN trials ON trials.rowid = first ORDER BY first";
        self.query(sql, [batch], |row| {
            let (assignment, tier, variant, stack, agent, model, hints, pass, fail, none, unfinished) =
                row.try_into()?;
            let batch = batch.clone();
            Ok(Count { batch, assignment, tier, variant, stack, agent, model, hints, pass, fail, none, unfinished })
        })
    }

    /// The assignment, variant and repeat of each trial that has no final attempt yet.
    pub fn unfinished_trials(&self, batch: &BatchId) -> Result<Vec<(String, String, u32)>> {
        let sql = "SELECT assignment, variant, repeat FROM trials
                   WHERE batch = ? AND assignment NOT NULL AND verdict IS NULL ORDER BY rowid";
        self.query(sql, [batch], |row| row.try_into())
    }

    /// The phases of the batch's latest `attempts`. One that is under way ends now.
    pub fn stretches(&self, batch: &BatchId, attempts: u32) -> Result<Vec<Stretch>> {
        let sql = format!(
            "SELECT attempt, (SELECT max(number) FROM workers WHERE attempt = phases.attempt), name, unixepoch(started_at, 'subsec'),
                coalesce(unixepoch(started_at, 'subsec') + seconds, unixepoch(ended_at, 'subsec'), unixepoch('subsec'))
            FROM (SELECT attempts.id, ended_at FROM {OF_BATCH} WHERE batch = ? ORDER BY attempts.rowid DESC LIMIT ?)
            JOIN phases ON attempt = id ORDER BY phases.rowid"
        );
        self.query(&sql, (batch, attempts), |row| {
            let (attempt, worker, phase, start, end): (_, _, _, f64, f64) = row.try_into()?;
            Ok(Stretch { attempt, worker, phase, start, end: end.max(start) })
        })
    }

    pub fn peaks(&self, batch: &BatchId) -> Result<Vec<Peak>> {
        // With a single max(), SQLite takes the bare columns from the row that has it.
        let sql = format!(
            "WITH used AS MATERIALIZED (SELECT usage.*, limits FROM {OF_BATCH} JOIN usage ON attempt = attempts.id WHERE batch = ?)
            SELECT service, attempt, memory, (SELECT value ->> 'memory' FROM json_each(limits) WHERE key = service), cpu, network, disk, kills, starts
            FROM (SELECT service, attempt, limits, max(peak_memory) AS memory FROM used GROUP BY service)
            JOIN (SELECT service, max(cpu_seconds) AS cpu, max(network_bytes) AS network, max(disk_bytes) AS disk,
                sum(out_of_memory) AS kills, sum(restarts) AS starts FROM used GROUP BY service) USING (service)"
        );
        self.query(&sql, [batch], |row| {
            let (
                service,
                attempt,
                memory,
                memory_limit,
                cpu_seconds,
                network_bytes,
                disk_bytes,
                out_of_memory,
                restarts,
            ) = row.try_into()?;
            Ok(Peak {
                service,
                attempt,
                memory,
                memory_limit,
                cpu_seconds,
                network_bytes,
                disk_bytes,
                out_of_memory,
                restarts,
            })
        })
    }

    /// The hosts that the gateway refused, those that most attempts wanted first.
    pub fn denials(&self, batch: &BatchId, most: u32) -> Result<Vec<Denial>> {
        let sql = format!(
            "SELECT target, sum(count), count(DISTINCT attempt) FROM {OF_BATCH} JOIN requests ON attempt = attempts.id
            WHERE batch = ? AND NOT allowed GROUP BY target ORDER BY 3 DESC, 2 DESC, 1 LIMIT ?"
        );
        self.query(&sql, (batch, most), |row| {
            let (host, requests, attempts) = row.try_into()?;
            Ok(Denial { host, requests, attempts })
        })
    }

    /// The latest events that deserve a look, oldest first.
    pub fn alerts(&self, batch: &BatchId, most: u32) -> Result<Vec<EventRecord>> {
        let sql = "SELECT * FROM (SELECT * FROM events WHERE batch = ?
            AND kind IN ('alert', 'kill', 'warning', 'pause', 'continue', 'cancel', 'recover') ORDER BY id DESC LIMIT ?) ORDER BY id";
        self.query(sql, (batch, most), events::event)
    }

    /// Other final attempts at the same assignment in the same batch, those of the same variant first.
    pub fn neighbours(&self, attempt: &AttemptId) -> Result<Vec<(AttemptId, Verdict)>> {
        let sql = "SELECT other.id, trials.verdict FROM attempts AS own CROSS JOIN trials AS mine ON mine.id = own.trial
            CROSS JOIN trials ON trials.batch = mine.batch AND trials.assignment = mine.assignment
            CROSS JOIN attempts AS other ON other.trial = trials.id AND other.final AND other.id != own.id
            WHERE own.id = ? AND trials.verdict NOT NULL ORDER BY trials.variant != mine.variant, trials.rowid LIMIT 100";
        self.query(sql, [attempt], |row| row.try_into())
    }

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

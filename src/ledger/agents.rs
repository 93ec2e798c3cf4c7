//! What agents spent, asked for and were told.

use super::events::{self, EventKind};
use super::{Claim, GradingKind, Ledger, NewRuling, Stage, rulings, stages};
use crate::diagnostic::Result;
use crate::model::{AttemptId, BatchId, Report, Tokens, now};
use crate::outcome::Evidence;
use serde::Serialize;

/// Like requests through a worker's gateway or to its documentation.
#[derive(Clone, Debug, Serialize)]
pub struct Request {
    /// `proxy`, `model` or `docs`.
    pub via: String,
    pub method: String,
    pub target: String,
    pub status: u16,
    pub allowed: bool,
    pub count: u32,
}

#[derive(Clone, Debug, Serialize)]
pub struct Message {
    pub at: String,
    /// `agent` for the attempt's own notes, else `operator` or another attempt.
    pub sender: String,
    pub text: String,
}

impl Ledger {
    pub fn record_report(&self, claim: &Claim, report: &Report) -> Result<()> {
        let Report { format, turns, tool_calls, tokens, cost, last_message } = report;
        let count = |of: fn(Tokens) -> u64| tokens.map(|tokens| of(tokens).cast_signed());
        let counts = (count(|tokens| tokens.input), count(|tokens| tokens.cached), count(|tokens| tokens.output));
        let values = (&claim.attempt, format, turns, tool_calls, counts.0, counts.1, counts.2, cost, last_message);
        self.write_as(claim, |transaction| {
            transaction
                .execute("INSERT OR REPLACE INTO reports VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0)", values)
                .map(drop)
        })
    }

    pub fn report(&self, attempt: &AttemptId) -> Result<Option<Report>> {
        let sql = "SELECT format, turns, tool_calls, input_tokens, cached_tokens, output_tokens, cost, last_message FROM reports WHERE attempt = ?";
        let reports = self.query(sql, [attempt], |row| {
            let (format, turns, tool_calls, input, cached, output, cost, last_message) = row.try_into()?;
            let count = |count: Option<i64>| count.map(i64::cast_unsigned);
            let tokens = count(input).zip(count(cached)).zip(count(output)).map(|((input, cached), output)| Tokens {
                input,
                cached,
                output,
            });
            Ok(Report { format, turns, tool_calls, tokens, cost, last_message })
        });
        Ok(reports?.pop())
    }

    /// The known cost of all the batch's attempts, whether or not they count.
    pub fn spent(&self, batch: &BatchId) -> Result<f64> {
        let sql = "SELECT total(cost) FROM trials JOIN attempts ON trial = trials.id JOIN reports ON attempt = attempts.id WHERE batch = ? AND NOT inherited";
        self.read(|connection| connection.query_row(sql, [batch], |row| row.get(0)))
    }

    /// The log that they come from holds every round, so they replace the earlier rows.
    pub fn record_requests(&self, claim: &Claim, requests: &[Request]) -> Result<()> {
        self.write_as(claim, |transaction| {
            transaction.execute("DELETE FROM requests WHERE attempt = ?", [&claim.attempt])?;
            let mut insert = transaction.prepare_cached("INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, ?)")?;
            requests.iter().try_for_each(|Request { via, method, target, status, allowed, count }| {
                insert.execute((&claim.attempt, via, method, target, status, allowed, count)).map(drop)
            })
        })
    }

    pub(super) fn requests(&self, attempt: &AttemptId) -> Result<Vec<Request>> {
        self.query(
            "SELECT via, method, target, status, allowed, count FROM requests WHERE attempt = ? ORDER BY rowid",
            [attempt],
            |row| {
                let (via, method, target, status, allowed, count) = row.try_into()?;
                Ok(Request { via, method, target, status, allowed, count })
            },
        )
    }

    /// Keeps a failed round's ruling, and opens the agent's next turn with the evidence `next`.
    pub fn begin_round(&self, claim: &Claim, failed: &NewRuling, next: &Evidence) -> Result<()> {
        self.write_as(claim, |transaction| {
            rulings::insert(transaction, &claim.attempt, GradingKind::Round, &claim.batch, failed)?;
            transaction
                .execute("UPDATE attempts SET ending = NULL, saved_entries = NULL WHERE id = ?", [&claim.attempt])?;
            stages::enter(transaction, &claim.attempt, Stage::Feedback, next)
        })
    }

    /// Records a message to an attempt's agent. `original` is the note that it passes on.
    pub fn add_message(&self, attempt: &AttemptId, sender: &str, text: &str, original: Option<i64>) -> Result<i64> {
        self.write(|transaction| {
            let batch = transaction.query_row(
                "SELECT batch FROM trials JOIN attempts ON trial = trials.id WHERE attempts.id = ?",
                [attempt],
                |row| row.get(0),
            )?;
            events::insert(transaction, &batch, Some(attempt), EventKind::Message, &format!("from {sender}"))?;
            let mark = original.map(|id| id.to_string());
            transaction.query_row(
                "INSERT INTO messages VALUES (NULL, ?, ?, ?, ?, ?) RETURNING id",
                (now(), attempt, sender, text, mark),
                |row| row.get(0),
            )
        })
    }

    /// Each note is a mark with its text.
    pub fn add_notes(&self, attempt: &AttemptId, notes: &[(String, String)]) -> Result<()> {
        self.write(|transaction| {
            let mut insert =
                transaction.prepare_cached("INSERT OR IGNORE INTO messages VALUES (NULL, ?, ?, 'agent', ?, ?)")?;
            notes.iter().try_for_each(|(mark, text)| insert.execute((now(), attempt, text, mark)).map(drop))
        })
    }

    /// The id, author and text of each note in the attempt's batch and variant that has been posted during it and not passed on to it.
    pub fn unheard_notes(&self, attempt: &AttemptId) -> Result<Vec<(i64, String, String)>> {
        let sql = "SELECT note.id, note.attempt, note.text FROM attempts AS own JOIN trials AS own_trial ON own_trial.id = own.trial
                   JOIN messages AS note ON note.sender = 'agent' AND note.attempt != own.id AND note.at >= own.started_at
                   JOIN attempts AS author ON author.id = note.attempt JOIN trials ON trials.id = author.trial AND trials.batch = own_trial.batch
                   AND trials.variant = own_trial.variant
                   WHERE own.id = ? AND NOT EXISTS (SELECT 1 FROM messages WHERE attempt = own.id AND sender = note.attempt AND mark = CAST(note.id AS TEXT))
                   ORDER BY note.id";
        self.query(sql, [attempt], |row| row.try_into())
    }

    pub fn messages(&self, attempt: &AttemptId) -> Result<Vec<Message>> {
        self.query("SELECT at, sender, text FROM messages WHERE attempt = ? ORDER BY id", [attempt], |row| {
            let (at, sender, text) = row.try_into()?;
            Ok(Message { at, sender, text })
        })
    }

    /// Records when the last of the batch's spent quotas is renewed.
    pub fn pause_until(&self, batch: &BatchId, time: &str) -> Result<()> {
        self.execute("UPDATE batches SET paused_until = max(coalesce(paused_until, ''), ?) WHERE id = ?", (time, batch))
    }
}

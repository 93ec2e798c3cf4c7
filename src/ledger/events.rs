//! The append-only log of what happened in each batch and its attempts.

use super::Ledger;
use super::cached::CachedStatements;
use super::columns::enum_columns;
use crate::diagnostic::Result;
use crate::model::{AttemptId, BatchId, Time};
use rusqlite::{Row, Transaction};
use serde::Serialize;

/// What an event records. An attempt counts as aided if it has one of the kinds from `Exec` to `Feedback`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum EventKind {
    /// A trial's first attempt began.
    Start,
    /// A later attempt began, or took on the finished work of an earlier one.
    Retry,
    /// An attempt ended.
    End,
    /// Something needs the operator's attention.
    Warning,
    /// The runtime does not enforce something that the template asks for.
    #[serde(rename = "unheld")]
    #[strum(serialize = "unheld")]
    Unenforced,
    /// A service came near one of its limits.
    Alert,
    /// A limit was enforced, by stopping the agent or killing a process.
    Kill,
    /// An attempt was taken over from another labctl, or its work was saved late.
    Recover,
    /// The machine slept, or labctl was frozen, during an attempt.
    Sleep,
    /// The operator ran a command in the worker.
    Exec,
    /// The operator opened a shell in the worker.
    Shell,
    /// The operator copied files to or from the worker.
    Copy,
    /// The operator forwarded the worker's ports.
    Forward,
    /// The agent was sent a message.
    Message,
    /// The agent was told which criteria it had failed.
    Feedback,
    /// An attempt was ruled on again, since other work has passed its checks.
    Ruling,
    /// The batch, or a part of it, stopped starting attempts.
    Pause,
    /// The batch went on after a pause.
    Continue,
    /// The operator cancelled the batch.
    Cancel,
    /// The batch finished or stopped, and was summed up.
    Summary,
}

enum_columns!(EventKind);

/// One entry of the log.
#[derive(Clone, Debug, Serialize)]
pub struct EventRecord {
    /// Higher for each later event.
    pub id: i64,
    pub at: Time,
    pub batch: BatchId,
    /// `None` for an event of the batch as a whole.
    pub attempt: Option<AttemptId>,
    pub kind: EventKind,
    /// What happened, in words for the operator.
    pub text: String,
}

impl Ledger {
    pub fn add_event(&self, batch: &BatchId, attempt: Option<&AttemptId>, kind: EventKind, text: &str) -> Result<()> {
        self.write(|transaction| insert(transaction, batch, attempt, kind, text))
    }

    /// The batch's events that are later than the event `id`, oldest first. An `id` of 0 gives them all.
    pub fn events_after(&self, batch: &BatchId, id: i64) -> Result<Vec<EventRecord>> {
        self.query("SELECT * FROM events WHERE batch = ? AND id > ? ORDER BY id", (batch, id), from_row)
    }

    pub fn last_event(&self, batch: &BatchId) -> Result<Option<EventRecord>> {
        Ok(self.query("SELECT * FROM events WHERE batch = ? ORDER BY id DESC LIMIT 1", [batch], from_row)?.pop())
    }

    pub fn events_of_attempt(&self, attempt: &AttemptId) -> Result<Vec<EventRecord>> {
        self.query("SELECT * FROM events WHERE attempt = ? ORDER BY id", [attempt], from_row)
    }
}

/// Adds an event as part of a larger transaction.
pub(super) fn insert(
    transaction: &Transaction,
    batch: &BatchId,
    attempt: Option<&AttemptId>,
    kind: EventKind,
    text: &str,
) -> rusqlite::Result<()> {
    transaction
        .execute_cached("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", (Time::now(), batch, attempt, kind, text))?;
    Ok(())
}

/// Reads a row of `SELECT * FROM events`.
pub(super) fn from_row(row: &Row) -> rusqlite::Result<EventRecord> {
    let (id, at, batch, attempt, kind, text) = row.try_into()?;
    Ok(EventRecord { id, at, batch, attempt, kind, text })
}

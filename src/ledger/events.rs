//! The append-only log of what happened.

use super::Ledger;
use crate::diagnostic::Result;
use crate::model::{AttemptId, BatchId, now};
use rusqlite::{Row, Transaction};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum EventKind {
    Start,
    Retry,
    End,
    Warning,
    Unheld,
    Alert,
    Kill,
    Recover,
    Exec,
    Shell,
    Copy,
    Forward,
    Message,
    Feedback,
    Ruling,
    Pause,
    Continue,
    Cancel,
    Summary,
}

#[derive(Clone, Debug, Serialize)]
pub struct EventRecord {
    pub id: i64,
    pub at: String,
    pub batch: BatchId,
    pub attempt: Option<AttemptId>,
    pub kind: EventKind,
    pub text: String,
}

impl Ledger {
    pub fn add_event(&self, batch: &BatchId, attempt: Option<&AttemptId>, kind: EventKind, text: &str) -> Result<()> {
        self.write(|transaction| insert(transaction, batch, attempt, kind, text))
    }

    pub fn events_after(&self, batch: &BatchId, id: i64) -> Result<Vec<EventRecord>> {
        self.query("SELECT * FROM events WHERE batch = ? AND id > ? ORDER BY id", (batch, id), event)
    }

    pub fn last_event(&self, batch: &BatchId) -> Result<Option<EventRecord>> {
        Ok(self.query("SELECT * FROM events WHERE batch = ? ORDER BY id DESC LIMIT 1", [batch], event)?.pop())
    }

    pub(super) fn events_of_attempt(&self, attempt: &AttemptId) -> Result<Vec<EventRecord>> {
        self.query("SELECT * FROM events WHERE attempt = ? ORDER BY id", [attempt], event)
    }
}

pub(super) fn insert(
    transaction: &Transaction,
    batch: &BatchId,
    attempt: Option<&AttemptId>,
    kind: EventKind,
    text: &str,
) -> rusqlite::Result<()> {
    transaction
        .execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", (now(), batch, attempt, kind, text))
        .map(drop)
}

pub(super) fn event(row: &Row) -> rusqlite::Result<EventRecord> {
    let (id, at, batch, attempt, kind, text) = row.try_into()?;
    Ok(EventRecord { id, at, batch, attempt, kind, text })
}

//! The labctl processes that are driving workers.

use super::Ledger;
use super::migrations::FORMAT;
use crate::diagnostic::Result;
use crate::model::{BatchId, RunnerId, from_now, now};
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct RunnerRecord {
    pub id: RunnerId,
    /// The batch that it is draining.
    pub batch: Option<BatchId>,
    pub pid: u32,
    /// Why it is starting nothing.
    pub paused: Option<String>,
    pub heartbeat_at: String,
    pub lease_ends_at: String,
}

impl Ledger {
    /// Records a runner, or renews its lease on all that it holds.
    pub fn heartbeat(&self, runner: &RunnerId, lease: Duration) -> Result<()> {
        let sql = "INSERT INTO runners (id, pid, started_at, heartbeat_at, lease_ends_at, format)
                   VALUES (?1, ?2, ?3, ?3, ?4, ?5)
                   ON CONFLICT DO UPDATE SET heartbeat_at = ?3, lease_ends_at = ?4";
        self.execute(sql, (runner, std::process::id(), now(), from_now(lease), FORMAT))
    }

    pub fn record_draining(&self, runner: &RunnerId, batch: &BatchId, paused: Option<&str>) -> Result<()> {
        self.execute("UPDATE runners SET batch = ?, paused = ? WHERE id = ?", (batch, paused, runner))
    }

    pub fn end_runner(&self, runner: &RunnerId) -> Result<()> {
        self.execute("UPDATE runners SET ended_at = ? WHERE id = ?", (now(), runner))
    }

    /// The runners that have not said goodbye, whether or not they are alive.
    pub fn runners(&self) -> Result<Vec<RunnerRecord>> {
        self.query(
            "SELECT id, batch, pid, paused, heartbeat_at, lease_ends_at FROM runners WHERE ended_at IS NULL",
            [],
            |row| {
                let (id, batch, pid, paused, heartbeat_at, lease_ends_at) = row.try_into()?;
                Ok(RunnerRecord { id, batch, pid, paused, heartbeat_at, lease_ends_at })
            },
        )
    }
}

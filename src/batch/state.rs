//! How a batch stands, as another process sees it.

use crate::diagnostic::Result;
use crate::ledger::{Ledger, Progress, RunnerRecord};
use crate::model::{BatchId, now};
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct State {
    /// `running`, `paused`, `stalled`, `waiting` or `finished`.
    pub state: &'static str,
    pub paused: Option<String>,
    pub trials: Progress,
    pub pids: Vec<u32>,
}

pub fn live_runners(ledger: &Ledger) -> Result<Vec<RunnerRecord>> {
    Ok(ledger.runners()?.into_iter().filter(|runner| ledger.is_alive(&runner.id)).collect())
}

/// The live runners that are draining `batch`.
pub fn runners_of(ledger: &Ledger, batch: &BatchId) -> Result<Vec<RunnerRecord>> {
    Ok(live_runners(ledger)?.into_iter().filter(|runner| runner.batch.as_ref() == Some(batch)).collect())
}

impl State {
    pub fn of(ledger: &Ledger, batch: &BatchId) -> Result<Self> {
        let trials = ledger.progress(batch)?;
        if trials.waiting + trials.running == 0 {
            return Ok(Self { state: "finished", paused: None, trials, pids: Vec::new() });
        }
        let runners = runners_of(ledger, batch)?;
        let paused = runners.iter().find_map(|runner| runner.paused.clone());
        let state = match &paused {
            _ if runners.is_empty() => "waiting",
            _ if runners.iter().all(|runner| runner.lease_ends_at < now()) => "stalled",
            Some(_) => "paused",
            None => "running",
        };
        Ok(Self { state, paused, trials, pids: runners.iter().map(|runner| runner.pid).collect() })
    }
}

//! Works out from the ledger how a batch stands, for commands such as `ps` that are not running it themselves.
//!
//! A runner is a labctl process that owns attempts. It renews a lease in the ledger to show that it is not suspended.

use crate::diagnostic::{Error, Result};
use crate::ledger::{Ledger, RunnerRecord, TrialCounts};
use crate::model::{BatchId, Time, counted};
use serde::Serialize;

/// How a batch stands, in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum BatchStatus {
    Running,
    /// Its runners start nothing for the time being, as during an outage.
    Paused,
    /// Its runners' processes exist, but none has renewed its lease, as when they are suspended.
    Stalled,
    /// It has trials left and no runner.
    Waiting,
    /// Its runner has just stopped early, or was cancelled. Only the summary that the runner makes says this.
    Stopped,
    Finished,
    /// The operator gave it up with trials left.
    Abandoned,
}

/// A batch's status, with the facts behind it.
#[derive(Debug, Serialize)]
pub struct BatchState {
    pub state: BatchStatus,
    /// Why one of its runners is paused, if one is.
    pub paused: Option<String>,
    pub trials: TrialCounts,
    /// The process ids of its runners.
    pub pids: Vec<u32>,
}

/// The runners whose processes still exist, even if their leases have run out.
pub fn live_runners(ledger: &Ledger) -> Result<Vec<RunnerRecord>> {
    Ok(ledger.runners()?.into_iter().filter(|runner| ledger.is_alive(&runner.id)).collect())
}

/// The live runners that are running the trials of `batch`, or of its parts if it is from `improve`.
pub fn runners_of(ledger: &Ledger, batch: &BatchId) -> Result<Vec<RunnerRecord>> {
    let mut runners = live_runners(ledger)?;
    let parts = if runners.is_empty() { Vec::new() } else { ledger.parts_of(batch)? };
    runners.retain(|runner| runner.batch.as_ref().is_some_and(|own| own == batch || parts.contains(own)));
    Ok(runners)
}

/// Fails if a labctl is running the batch, or it has workers that are not removed.
pub fn require_idle(ledger: &Ledger, batch: &BatchId) -> Result<()> {
    if !runners_of(ledger, batch)?.is_empty() {
        return Err(
            Error::bad_input(format!("the batch {batch} is running")).hint(format!("`labctl cancel {batch}` stops it"))
        );
    }
    let workers = ledger.workers()?.iter().filter(|worker| worker.batch == *batch).count();
    if workers > 0 {
        return Err(Error::bad_input(format!("the batch {batch} still has {}", counted(workers, "live worker")))
            .hint("`labctl down` saves their work and removes them"));
    }
    Ok(())
}

impl BatchState {
    pub fn of(ledger: &Ledger, batch: &BatchId) -> Result<Self> {
        let trials = ledger.trial_counts(batch)?;
        if trials.waiting + trials.running == 0 && !ledger.unfinished_improvements()?.contains(batch) {
            let state = if trials.abandoned > 0 { BatchStatus::Abandoned } else { BatchStatus::Finished };
            return Ok(Self { state, paused: None, trials, pids: Vec::new() });
        }
        let runners = runners_of(ledger, batch)?;
        let paused = runners.iter().find_map(|runner| runner.paused.clone());
        let state = if runners.is_empty() {
            BatchStatus::Waiting
        } else if runners.iter().all(|runner| runner.lease_ends_at < Time::now()) {
            BatchStatus::Stalled
        } else if paused.is_some() {
            BatchStatus::Paused
        } else {
            BatchStatus::Running
        };
        Ok(Self { state, paused, trials, pids: runners.iter().map(|runner| runner.pid).collect() })
    }
}

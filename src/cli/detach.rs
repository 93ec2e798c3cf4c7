//! Hands a batch to a labctl in the background, for the `--detach` flag of `run`, `resume` and `improve`.
//!
//! The background process is a plain `labctl resume BATCH` with no terminal, whose output goes to the batch's log.

use super::{ExitStatus, Invocation};
use crate::batch::{Runner, runners_of};
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::model::{BatchId, Time};
use crate::process::Command;
use crate::ui;
use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

/// How long the background process may take to begin running the batch.
const START_TIMEOUT: Duration = Duration::from_secs(300);

/// How often to look whether it has begun.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Starts the background process, waits until the ledger shows that it has begun, and prints the batch's id.
pub fn run_in_background(
    invocation: &Invocation,
    runner: &Runner,
    batch: &BatchId,
    workers: u32,
    until: Option<Time>,
) -> Result<ExitStatus> {
    let ledger = runner.ledger;
    let log_path = invocation.lab.batch_log(batch);
    let log =
        File::options().create(true).append(true).open(&log_path).doing(format!("create {}", log_path.display()))?;
    let log_start = log.metadata().map_or(0, |metadata| metadata.len() as usize);
    let earlier_runners: Vec<_> = runners_of(ledger, batch)?.into_iter().map(|other| other.id).collect();
    let last_event_id = || ledger.last_event(batch).map(|event| event.map(|event| event.id));
    let earlier_event_id = last_event_id()?;

    let command = resume_command(invocation, batch, workers, until)?;
    runner.cancel.check()?;
    let exited = command.detach(log, invocation.lab.root())?;
    let started = Instant::now();
    let pid = loop {
        // Read before the ledger, so that all that the process wrote before it exited is seen.
        let has_exited = exited.is_requested();
        if let Some(new) = runners_of(ledger, batch)?.iter().find(|other| !earlier_runners.contains(&other.id)) {
            break Some(new.pid);
        }
        // A short batch can begin and end between two looks, leaving only its events.
        if has_exited && last_event_id()? != earlier_event_id {
            break None;
        }
        if has_exited || started.elapsed() > START_TIMEOUT {
            return Err(start_failure(&log_path, log_start));
        }
        runner.cancel.sleep(POLL_INTERVAL)?;
    };

    if invocation.json {
        ui::print_json_line(&serde_json::json!({"batch": batch, "pid": pid, "log": log_path}));
    } else {
        ui::print(batch.as_ref());
        ui::print_stderr(&format!(
            "Running in the background. `labctl ps` shows it, `labctl cancel` stops it, and its log is {}.",
            log_path.display()
        ));
    }
    Ok(ExitStatus::Done)
}

/// The `labctl resume` that runs the batch with this process's number of workers and deadline.
fn resume_command(invocation: &Invocation, batch: &BatchId, workers: u32, until: Option<Time>) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe().doing("find labctl's own program")?)
        .args(["resume", batch.as_ref(), "--lab"])
        .arg(invocation.lab.root())
        .arg(format!("--workers={workers}"));
    if let Some(until) = until {
        command = command.arg(format!("--until={until}"));
    }
    Ok(command)
}

/// The error for a background process that did not begin. It quotes the log from the byte `log_start` on.
fn start_failure(log_path: &Path, log_start: usize) -> Error {
    let log = fs::read(log_path).unwrap_or_default();
    let output = String::from_utf8_lossy(log.get(log_start..).unwrap_or_default());
    Error::broken("the batch did not start in the background").output(&output)
}

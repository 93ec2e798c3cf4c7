//! `labctl cancel` stops a running batch, at once or when its current attempts have ended, or gives up an idle one.
//!
//! The request is written to the ledger, where the batch's runners (the labctl processes that run it) find it.

use super::{ExitStatus, Invocation};
use crate::batch::{require_idle, runners_of};
use crate::diagnostic::{Error, Result};
use crate::ledger::{CancelMode, EventKind, Ledger};
use crate::model::{BatchId, Time, counted};
use crate::ui;
use std::time::Duration;

/// How often to look whether the runners have stopped.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// The id of the batch to stop [default: the one that is running]
    batch: Option<String>,
    /// Let the running attempts finish, but start no more. This command does not wait for them
    #[arg(long)]
    after_current: bool,
    /// Give up a batch that is not running: its remaining trials will never run, and its results stay
    #[arg(long, requires = "batch", conflicts_with = "after_current")]
    abandon: bool,
}

pub fn run(invocation: &Invocation, args: &Args) -> Result<ExitStatus> {
    let ledger = invocation.ledger()?;
    if args.abandon
        && let Some(given) = &args.batch
    {
        return abandon(invocation, &ledger, &ledger.find_batch(given)?);
    }
    let batch = find_running_batch(&ledger, args.batch.as_deref())?;
    let mode = if args.after_current { CancelMode::AfterCurrent } else { CancelMode::Now };
    let when = match mode {
        CancelMode::AfterCurrent => "after the current attempts",
        CancelMode::Now => "at once",
    };
    for batch in ledger.parts_of(&batch)?.iter().chain([&batch]) {
        ledger.request_stop(batch, mode)?;
    }
    ledger.add_event(&batch, None, EventKind::Cancel, when)?;
    ui::print_stderr(&format!("Stopping {batch} {when}; `labctl resume {batch}` would run the trials that are left."));
    if mode == CancelMode::Now {
        // A runner whose lease has ended is not responding. Recovery saves and removes its workers instead.
        while runners_of(&ledger, &batch)?.iter().any(|runner| runner.lease_ends_at > Time::now()) {
            std::thread::sleep(POLL_INTERVAL);
        }
        invocation.as_runner(|runner| runner.recover(None))?;
    }
    if invocation.json {
        ui::print_json(&serde_json::json!({"batch": batch, "trials": ledger.trial_counts(&batch)?}));
    }
    Ok(ExitStatus::Done)
}

/// Gives up the batch's remaining trials. If a labctl that died has left workers, their work is saved first.
fn abandon(invocation: &Invocation, ledger: &Ledger, batch: &BatchId) -> Result<ExitStatus> {
    ledger.require_current_format()?;
    if runners_of(ledger, batch)?.is_empty() && ledger.owned_attempts()?.iter().any(|owned| owned.batch == *batch) {
        invocation.as_runner(|runner| runner.recover(None))?;
    }
    require_idle(ledger, batch)?;
    let trials = ledger.trial_counts(batch)?;
    let left = counted((trials.waiting + trials.running) as usize, "trial");
    if ledger.unfinished_improvements()?.contains(batch) {
        for part in ledger.parts_of(batch)? {
            require_idle(ledger, &part)?;
            ledger.abandon_trials(&part)?;
        }
        ledger.add_event(batch, None, EventKind::Summary, "abandoned")?;
        ui::print_stderr(&format!("Abandoned {batch}. The results of its parts stay."));
    } else if trials.waiting + trials.running == 0 {
        ui::print_stderr(&format!("The batch {batch} has no trials left."));
    } else {
        ledger.abandon_trials(batch)?;
        ledger.add_event(batch, None, EventKind::Cancel, &format!("abandoned, with {left} left"))?;
        ui::print_stderr(&format!(
            "Abandoned {batch}, with {left} left. Its results stay; `labctl rm {batch}` deletes them."
        ));
    }
    if invocation.json {
        ui::print_json(&serde_json::json!({"batch": batch, "trials": ledger.trial_counts(batch)?}));
    }
    Ok(ExitStatus::Done)
}

/// The batch that the operator named, which must be running, or else the only one that is running.
fn find_running_batch(ledger: &Ledger, given: Option<&str>) -> Result<BatchId> {
    let candidates = match given {
        Some(given) => vec![ledger.find_batch(given)?],
        None => ledger.unfinished_batches()?,
    };
    let mut running = Vec::new();
    for batch in candidates {
        if !runners_of(ledger, &batch)?.is_empty() {
            running.push(batch);
        }
    }
    match &running[..] {
        [batch] => Ok(batch.clone()),
        [] => {
            let message = match given {
                Some(given) => format!("the batch {given} is not running"),
                None => "no batch is running".to_owned(),
            };
            Err(Error::bad_input(message)
                .hint("`labctl ps` lists batches, `labctl gc` clears up after a labctl that died, and --abandon gives a batch up"))
        }
        several => {
            let ids: Vec<&str> = several.iter().map(AsRef::as_ref).collect();
            Err(Error::bad_input("several batches are running").hint(format!("name one of {}", ids.join(", "))))
        }
    }
}

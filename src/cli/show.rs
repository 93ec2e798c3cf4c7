//! `labctl show` prints all that the ledger holds about one attempt or batch, or an attempt's transcript.

use super::{ExitStatus, Invocation};
use crate::agent::Transcript;
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::ledger::{AttemptDetail, LATEST, Ledger};
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// The id of an attempt, a trial, a worker or a batch, or the start of one; `latest` means the latest batch
    id: String,
    /// Print what the attempt's agent said and did instead
    #[arg(long)]
    transcript: bool,
}

pub fn run(invocation: &Invocation, args: &Args) -> Result<ExitStatus> {
    let ledger = invocation.ledger()?;
    if names_batch(&ledger, &args.id)? {
        print_batch(invocation, &ledger, &args.id)?;
        return Ok(ExitStatus::Done);
    }
    let detail = ledger.detail(ledger.find_result(&args.id)?)?;
    if args.transcript {
        print_transcript(invocation, &detail)?;
    } else if invocation.json {
        ui::print_json(&detail);
    } else {
        ui::detail::attempt(&detail);
    }
    Ok(ExitStatus::Done)
}

fn print_batch(invocation: &Invocation, ledger: &Ledger, given: &str) -> Result<()> {
    let batch = ledger.batch(&ledger.find_batch(given)?)?;
    let mut events = ledger.events_after(&batch.id, 0)?;
    if invocation.json {
        let mut data = serde_json::json!(batch);
        data["trials"] = serde_json::json!(ledger.trial_counts(&batch.id)?);
        data["events"] = serde_json::json!(events);
        ui::print_json(&data);
    } else {
        events.retain(|event| event.attempt.is_none());
        ui::detail::batch(&batch, &events);
    }
    Ok(())
}

/// Prints the transcript's steps. As JSON, each of their entries is a line.
fn print_transcript(invocation: &Invocation, detail: &AttemptDetail) -> Result<()> {
    const ACTION: &str = "read the transcript";
    let missing = || Error::bad_input(format!("the attempt {} has no transcript", detail.result.attempt));
    let format = detail.result.report.as_ref().map(|report| report.format).unwrap_or_default();
    for step in Transcript::open(&detail.folder, format).doing(ACTION)?.ok_or_else(missing)? {
        if ui::is_stdout_closed() {
            break;
        }
        let step = step.doing(ACTION)?;
        if invocation.json {
            step.into_numbered_entries().for_each(|entry| ui::print_json_line(&entry));
        } else {
            ui::transcript::step(&step);
        }
    }
    Ok(())
}

/// Whether what the operator gave means a batch. Unless it is a batch's name, its first letter says what it is.
pub fn names_batch(ledger: &Ledger, given: &str) -> Result<bool> {
    Ok(given.starts_with('b') || given == LATEST || ledger.batch_named(given)?.is_some())
}

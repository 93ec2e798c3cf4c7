//! `labctl resume` runs the trials that a batch has left, from the copy of the lab's files that the batch began with.
//!
//! If another labctl is already running the batch, this one joins it and adds workers of its own.

use super::run_batch::{self, RunMode};
use super::{ExitStatus, Invocation, improve, review};
use crate::batch::{BatchDraft, Extension, Runner, runners_of};
use crate::diagnostic::{Error, Result};
use crate::lab::{BatchPolicy, Plan};
use crate::ledger::{Batch, BatchKind, LATEST, Ledger};
use crate::model::{BatchId, Dollars, ProgressEvent, Time, counted};
use crate::review::Reviewer;
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// The id of the batch [default: the newest that has trials left]
    batch: Option<String>,
    /// How many agents work at once, on top of those of any other labctl that is running the batch [default: the
    /// number that the batch began with]
    #[arg(long, short, value_name = "N")]
    workers: Option<u32>,
    /// Start no attempt after this time of day or duration, such as 07:00 or 8h [default: the batch's own deadline,
    /// unless that has passed]
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Change how many dollars the whole batch may spend, including what it has already spent
    #[arg(long, value_name = "DOLLARS")]
    batch_budget: Option<Dollars>,
    /// Add this many repeats to the batch, on the inputs that it began with [default batch: the latest]
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u32).range(1..))]
    add_repeats: Option<u32>,
    /// Run in the background, and print the batch's id
    #[arg(long, short)]
    detach: bool,
}

pub fn run(invocation: &Invocation, args: &Args) -> Result<ExitStatus> {
    let ledger = invocation.ledger()?;
    let Some(mut batch) = find_batch_to_run(&ledger, args)? else {
        // A labctl may have died after recording its last result, but before removing its last worker.
        if !ledger.owned_attempts()?.is_empty() {
            invocation.as_runner(|runner| runner.recover(None))?;
        }
        ui::print_stderr("No trials are left to run.");
        return Ok(ExitStatus::Done);
    };
    if let Some(named) = invocation.base_plan().named_runtime()?
        && named != batch.runtime
    {
        return Err(Error::bad_input(format!(
            "the batch {} runs on {}, and cannot change to {named}",
            batch.id, batch.runtime
        )));
    }
    let changes = Plan {
        workers: args.workers,
        until: args.until.clone(),
        batch_budget: args.batch_budget,
        detach: args.detach,
        ..Plan::default()
    };
    if args.add_repeats.is_none() && batch.kind == BatchKind::Improve {
        return improve::resume(invocation, &ledger, &batch, &changes);
    }
    if args.add_repeats.is_none() && batch.kind == BatchKind::Review {
        return resume_review(invocation, &ledger, &batch, &changes);
    }
    if let Some(budget) = args.batch_budget {
        batch.settings["batch_budget"] = budget.0.into();
    }
    let extension =
        args.add_repeats.map(|repeats| Extension::plan(&invocation.lab, &ledger, &batch, repeats)).transpose()?;
    if let Some(None) = extension {
        ui::print_stderr(&format!(
            "The batch {} is clear already, so nothing is added. `labctl report` has the result.",
            batch.id
        ));
        return Ok(ExitStatus::Done);
    }
    let draft = BatchDraft::from_frozen(&invocation.lab, &batch)?;
    draft.check_hosts_are_unchanged()?;
    draft.check_keys()?;
    let mut settings = draft.settings;
    if let Some(workers) = args.workers {
        settings.set_workers(workers)?;
    }
    let new_deadline = args.until.as_deref().map(BatchPolicy::parse_deadline).transpose()?;
    let mode = if args.detach { RunMode::Background } else { RunMode::Foreground };

    invocation.as_runner(|runner| {
        if args.batch_budget.is_some() {
            runner.ledger.change_settings(&batch)?;
        }
        let mut context = runner.reopen(&batch.id)?;
        // Only now is it certain that the batch's software can still be had.
        if let Some(extension) = extension.flatten() {
            extension.record(runner.ledger)?;
            let warning = runner.ledger.batch(&batch.id)?.read_settings()?.policy.uncovered_look_warning(&batch.id);
            warning.into_iter().for_each(|warning| context.warn_once(warning));
        }
        if new_deadline.is_some() {
            context.policy.until = new_deadline;
        } else if context.policy.is_past_deadline() {
            context.policy.until = None;
        }
        runner.ledger.clear_stop_request(&batch.id)?;
        runner.recover_at_start(&*context.runtime)?;
        announce_if_joining(runner, &batch.id, settings.workers)?;
        run_batch::run(invocation, runner, context, settings.workers, mode)
    })
}

/// Carries on with the review that `batch` is a part of, through to its findings.
fn resume_review(invocation: &Invocation, ledger: &Ledger, batch: &Batch, changes: &Plan) -> Result<ExitStatus> {
    if changes.detach {
        return Err(Error::bad_input(format!(
            "the batch {} is a review, which cannot run in the background",
            batch.id
        )));
    }
    review::run_reviewer(invocation, ledger, &Reviewer::resuming(&invocation.lab, batch, changes)?, Some(batch.runtime))
}

/// The batch that the operator named, or else the newest with trials left, or the latest for `--add-repeats`. For a part
/// of an improvement, it is the improvement. `None` if there is nothing to run. Fails for a batch that cannot be resumed.
fn find_batch_to_run(ledger: &Ledger, args: &Args) -> Result<Option<Batch>> {
    let unfinished = [ledger.unfinished_batches()?, ledger.unfinished_improvements()?].concat();
    let newest = ledger.all_batches()?.into_iter().rfind(|batch| unfinished.contains(batch));
    let id = match (args.batch.as_deref().or(args.add_repeats.map(|_| LATEST)), newest) {
        (Some(given), _) => ledger.find_batch(given)?,
        (None, Some(newest)) => newest,
        (None, None) => return Ok(None),
    };
    let mut batch = ledger.batch(&id)?;
    if !batch.kind.runs_agents() {
        return Err(Error::bad_input(format!(
            "the batch {id} came from `{}`, and only one from `run`, `review` or `improve` can be resumed",
            batch.kind
        )));
    }
    if ledger.trial_counts(&id)?.abandoned > 0 {
        return Err(Error::bad_input(format!("the batch {id} was abandoned")).hint("start a new one with `labctl run`"));
    }
    if let Some(step) = batch.read_settings()?.policy.improvement_step {
        batch = ledger.batch(&step.of)?;
    }
    Ok((args.add_repeats.is_some() || unfinished.contains(&batch.id)).then_some(batch))
}

/// Tells the operator if other labctl processes are running the batch, since `workers` then adds to theirs.
fn announce_if_joining(runner: &Runner, batch: &BatchId, workers: u32) -> Result<()> {
    // Two kinds of process do not count. `--detach` starts `resume` as a child, and exits once that has begun. One
    // whose lease has ended is not responding, and loses its attempts to this one.
    let parent = std::os::unix::process::parent_id();
    let pids: Vec<String> = runners_of(runner.ledger, batch)?
        .iter()
        .filter(|other| other.pid != parent && other.lease_ends_at > Time::now())
        .map(|other| other.pid.to_string())
        .collect();
    if !pids.is_empty() {
        runner.observer.observe(ProgressEvent::Note(&format!(
            "batch {batch} is already running (pid {}); adding {}",
            pids.join(", "),
            counted(workers as usize, "more worker")
        )));
    }
    Ok(())
}

//! Runs the remaining trials of a recorded batch and prints how it ended, for `labctl run` and `labctl resume`.

use super::{ExitStatus, Invocation, detach, pass_rate};
use crate::attempt::BatchContext;
use crate::batch::{BatchSummary, Runner};
use crate::diagnostic::Result;
use crate::ledger::{Batch, EventKind, Ledger, ResultFilter};
use crate::model::{BatchId, ProgressEvent, counted};
use crate::report::{self, RateTable, ReplaySummary, TodoRates};
use crate::statistics::{Design, Tally};
use crate::ui;

/// The most trials for which the attempts are listed at the end. A longer table says less than the summary does.
const MAX_LISTED_TRIALS: u32 = 50;

/// Which process runs the trials.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunMode {
    /// This one.
    Foreground,
    /// A new labctl that outlives this one, as `--detach` asks.
    Background,
}

/// Tests the batch's stacks, then runs its trials with `workers` agents at a time until none is left or it must stop.
pub fn run(
    invocation: &Invocation,
    runner: &Runner,
    mut context: BatchContext,
    workers: u32,
    mode: RunMode,
) -> Result<ExitStatus> {
    let ledger = runner.ledger;
    let batch = context.batch.clone();
    let mut events = EventPrinter::starting_now(ledger, &batch)?;
    let counts = ledger.trial_counts(&batch)?;
    let trials = counted((counts.waiting + counts.running) as usize, "trial");
    runner.observer.observe(ProgressEvent::Note(&format!(
        "batch {batch}: {trials} on {}, {workers} at a time",
        context.runtime.kind()
    )));
    ledger.record_runner_status(&runner.id, &batch, None)?;
    runner.preflight(&context)?;
    // A batch that was cancelled meanwhile ends here, since the background `resume` would clear the request to stop.
    if mode == RunMode::Background && ledger.requested_stop(&batch)?.is_none() {
        return detach::run_in_background(invocation, runner, &batch, workers, context.policy.until);
    }

    context.is_unattended = true;
    let mut on_tick = || {
        if invocation.json {
            events.print_new();
        }
    };
    let stop_reason = runner.keeping_awake(|| runner.run_trials(&mut context, workers as usize, &mut on_tick))?;
    let summary = runner.conclude(&context, stop_reason)?;
    if invocation.json {
        events.print_new();
    } else {
        print_summary(runner, &summary)?;
    }

    if runner.cancel.is_requested() {
        return Ok(ExitStatus::Interrupted);
    }
    if !summary.is_complete() {
        return Ok(ExitStatus::Broken);
    }
    Ok(match context.policy.min_pass_rate {
        Some(minimum) => pass_rate::check_minimum(minimum, Tally::new(summary.pass, summary.fail), 0),
        None => ExitStatus::Done,
    })
}

/// Prints a batch's events as lines of JSON, each once.
struct EventPrinter<'a> {
    ledger: &'a Ledger,
    batch: &'a BatchId,
    /// The id of the last event that has been printed or skipped.
    last_seen: i64,
}

impl<'a> EventPrinter<'a> {
    /// Skips the events that the batch already has.
    fn starting_now(ledger: &'a Ledger, batch: &'a BatchId) -> Result<Self> {
        let last_seen = ledger.last_event(batch)?.map_or(0, |event| event.id);
        Ok(Self { ledger, batch, last_seen })
    }

    /// Prints the events since the last call. The event for an attempt's end carries its result. If the events cannot
    /// be read, they are left for the next call.
    fn print_new(&mut self) {
        for event in self.ledger.events_after(self.batch, self.last_seen).unwrap_or_default() {
            let mut line = serde_json::json!(event);
            if event.kind == EventKind::End
                && let Some(attempt) = &event.attempt
                && let Ok(Some(result)) = self.ledger.attempt_result(attempt)
            {
                line["result"] = serde_json::json!(result);
            }
            ui::print_json_line(&line);
            self.last_seen = event.id;
        }
    }
}

/// Prints the batch's attempts if they are few, its pass rates, its summary, and what to do next.
fn print_summary(runner: &Runner, summary: &BatchSummary) -> Result<()> {
    let lists_attempts = summary.trials.done <= MAX_LISTED_TRIALS;
    let filter = ResultFilter::of_batch(&summary.batch);
    let mut results = Vec::new();
    let mut rates = RateTable::default();
    let mut todo = TodoRates::default();
    runner.ledger.for_each_result(&filter, |result| {
        rates.add(&result);
        todo.add(&result);
        if lists_attempts {
            results.push(result);
        }
        Ok(())
    })?;
    rates.add_unfinished(runner.ledger, &filter)?;
    ui::print_stderr("");
    if !results.is_empty() {
        ui::results::table(&results);
        ui::print("");
    }
    if rates.overall().tally.graded > 1 {
        ui::rates::table(&rates.into_rows(report::DEFAULT_K));
        ui::print("");
    }
    ui::print(&summary.text);
    ui::experiments::todo(&todo.into_rows());
    let batch = runner.ledger.batch(&summary.batch)?;
    print_experiment(runner.ledger, &batch)?;
    if batch.read_settings()?.design() != Design::Fixed {
        for comparison in report::compare_with_first_variant(runner.lab, runner.ledger, &batch)?.comparisons {
            ui::experiments::conclusion(&comparison);
        }
    }
    if summary.comparisons.iter().any(|standing| !standing.is_clear) && summary.is_complete() {
        ui::print_stderr(&format!(
            "It has reached its cap undecided. `labctl resume {} --add-repeats K` goes on.",
            batch.id
        ));
    }
    if summary.trials.waiting + summary.trials.running > 0 {
        ui::print_stderr(&format!("`labctl resume {}` carries on from the same inputs.", summary.batch));
    } else if !lists_attempts {
        ui::print_stderr("`labctl results` lists the attempts.");
    }
    Ok(())
}

/// Prints the ranking of an ablation or the changes in a replay, if the batch is either.
pub fn print_experiment(ledger: &Ledger, batch: &Batch) -> Result<()> {
    ui::experiments::ablation(&report::ranking(ledger, batch)?);
    ReplaySummary::of(ledger, batch)?.inspect(ui::experiments::replay);
    Ok(())
}

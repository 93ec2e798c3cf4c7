//! `labctl results` lists the attempts that have ended, with their verdicts, and prints pass rates.
//!
//! `--verdict` and `--cause` narrow only the list. The rates count attempts of every verdict and cause.

use super::filter::FilterFlags;
use super::{ExitStatus, Invocation, output, pass_rate, run_batch};
use crate::diagnostic::Result;
use crate::ledger::{AttemptResult, Ledger, ResultFilter};
use crate::model::{Share, counted};
use crate::report::guidance::VariantReading;
use crate::report::{self, RateRow, RateTable, TodoRates, export, words};
use crate::statistics::Tally;
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: FilterFlags,
    /// Print only the pass rates, without the list of attempts
    #[arg(long)]
    rates: bool,
    /// Print, for each page of the guidance, how many attempts read it and how many of those passed
    #[arg(long, conflicts_with_all = ["rates", "min_pass_rate"])]
    pages: bool,
    /// Show the chance that at least one of K trials passes (pass@K)
    #[arg(short, long, default_value_t = report::DEFAULT_K, value_parser = clap::value_parser!(u32).range(1..))]
    k: u32,
    /// Exit with status 3 if the pass rate is below RATE, such as 80%. If it is not, but some trials have no
    /// verdict, exit with status 1
    #[arg(long, value_name = "RATE")]
    min_pass_rate: Option<Share>,
}

/// The attempts for the table.
#[derive(Default)]
struct Listing {
    results: Vec<AttemptResult>,
    /// How many attempts there are before `--verdict` and `--cause` narrow them.
    total: usize,
}

/// How many of the chosen trials a pass rate leaves out.
#[derive(Default)]
struct UngradedTrials {
    /// Those that ended with no verdict.
    no_verdict: usize,
    /// Those that have not ended.
    unfinished: usize,
}

pub fn run(invocation: &Invocation, args: &Args) -> Result<ExitStatus> {
    let ledger = invocation.ledger()?;
    let filter = args.filter.to_filter(&ledger)?;
    if args.pages {
        return print_pages(invocation, &ledger, &filter);
    }
    let mut rates = RateTable::default();
    let mut todo = TodoRates::default();
    let mut listing = Listing::default();
    let lists_attempts = !invocation.json && !args.rates;
    // Plain `--json` needs no rates, and streams its attempts straight from the ledger.
    if !invocation.json || args.rates || args.min_pass_rate.is_some() {
        ledger.for_each_result(&filter.with_any_verdict_or_cause(), |mut result| {
            rates.add(&result);
            todo.add(&result);
            listing.total += 1;
            if lists_attempts && filter.admits(&result) {
                // The table does not show the evidence, which can take much memory.
                for criterion in &mut result.criteria {
                    criterion.evidence = String::new();
                }
                listing.results.push(result);
            }
            Ok(())
        })?;
    }
    rates.add_unfinished(&ledger, &filter)?;
    let overall = rates.overall();
    let rows = rates.into_rows(args.k);

    if invocation.json && args.rates {
        ui::print_json(&rows);
    } else if invocation.json {
        output::write(None, |out| export::write_json_array(&ledger, &filter, out))?;
    } else if ledger.latest_batch()?.is_none() && filter.batches.is_empty() {
        ui::print_stderr("There are no results yet; `labctl run` makes some.");
    } else if args.rates {
        ui::rates::table(&rows);
    } else {
        print_attempts_and_rates(&ledger, &filter, &listing, &rows)?;
    }
    if !invocation.json {
        ui::experiments::todo(&todo.into_rows());
        if let [batch] = &filter.batches[..] {
            run_batch::print_experiment(&ledger, &ledger.batch(batch)?)?;
        }
    }

    let prints_only_rates = args.rates && !invocation.json;
    if !prints_only_rates && args.min_pass_rate.is_none() {
        return Ok(ExitStatus::Done);
    }
    let ungraded = count_ungraded(&ledger, &filter)?;
    if prints_only_rates && ungraded.unfinished > 0 {
        ui::print_stderr(&format!("Not ended yet: {}.", counted(ungraded.unfinished, "trial")));
    }
    let Some(minimum) = args.min_pass_rate else { return Ok(ExitStatus::Done) };
    Ok(match pass_rate::check_minimum(minimum, overall.tally, overall.no_verdict) {
        ExitStatus::Done => check_all_graded(overall.tally, &ungraded),
        failed => failed,
    })
}

fn print_pages(invocation: &Invocation, ledger: &Ledger, filter: &ResultFilter) -> Result<ExitStatus> {
    let readings = VariantReading::all(&invocation.lab, ledger, filter)?;
    if invocation.json {
        ui::print_json(&Vec::from_iter(readings.iter().flat_map(VariantReading::rows)));
    } else if readings.is_empty() {
        ui::print_stderr("No graded attempt had docs, hints, skills or MCP servers.");
    } else {
        ui::guidance::readings(&readings);
    }
    Ok(ExitStatus::Done)
}

fn print_attempts_and_rates(ledger: &Ledger, filter: &ResultFilter, listing: &Listing, rows: &[RateRow]) -> Result<()> {
    let Listing { results, total } = listing;
    if results.is_empty() {
        ui::print_stderr(if *total == 0 { "No attempt has ended yet." } else { "No attempt matches." });
    } else {
        ui::results::table(results);
    }
    if !filter.has_verdicts_or_causes() {
        let trial_counts = match &filter.batches[..] {
            [batch] => Some(ledger.trial_counts(batch)?),
            _ => None,
        };
        ui::results::footer(results, trial_counts);
    } else if !results.is_empty() {
        ui::print(&format!("\nShown: {} of {}", results.len(), counted(*total, "attempt")));
    }
    if !rows.is_empty() {
        ui::print("");
        ui::rates::table(rows);
    }
    Ok(())
}

fn count_ungraded(ledger: &Ledger, filter: &ResultFilter) -> Result<UngradedTrials> {
    let mut ungraded = UngradedTrials::default();
    for batch in ledger.batches_of(filter)? {
        for counts in ledger.verdict_counts(&batch)? {
            if filter.admits_condition(&batch, Some(&counts.assignment), &counts.variant) {
                ungraded.no_verdict += counts.none as usize;
                ungraded.unfinished += counts.unfinished as usize;
            }
        }
    }
    Ok(ungraded)
}

/// The status for a pass rate that is high enough: `Broken`, with a message, if it leaves out any trial.
fn check_all_graded(tally: Tally, ungraded: &UngradedTrials) -> ExitStatus {
    let left_out = ungraded.no_verdict + ungraded.unfinished;
    if left_out == 0 {
        return ExitStatus::Done;
    }
    let bounds = tally.bounds(left_out as u32).map(words::short_bounds).unwrap_or_default();
    ui::print_stderr(&format!(
        "The pass rate is high enough, but leaves out {} with no verdict; counting those, it could be {bounds}.",
        counted(left_out, "trial")
    ));
    ExitStatus::Broken
}

//! `labctl review` reads a batch's attempts and makes findings of them, with no model or with an agent.

use super::filter::ConditionFlags;
use super::{ExitStatus, Invocation};
use crate::diagnostic::{Error, Result};
use crate::lab::Plan;
use crate::ledger::{Ledger, ResultFilter};
use crate::model::{BatchId, Dollars, Prices, RuntimeKind, Span, Verdict, counted};
use crate::review::{FindingList, Reviewer, ReviewerSummary, patterns};
use crate::ui;
use std::path::PathBuf;

/// How many findings the table at the end has.
const MAX_LISTED: usize = 20;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("reviewer").args(["agent", "agent_command"]))]
pub struct Args {
    /// The id or name of the batch [default: the latest]
    batch: Option<String>,
    /// Also have this agent read each attempt, such as claude-code
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Use this shell command as that agent
    #[arg(long, value_name = "SH")]
    agent_command: Option<String>,
    #[command(flatten)]
    reviewer: ReviewerFlags,
    #[command(flatten)]
    condition: ConditionFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "With an agent")]
#[group(requires = "reviewer")]
struct ReviewerFlags {
    /// A file that tells the agent what to look for [default: the lab's review/rubric.md, else labctl's own]
    #[arg(long, value_name = "FILE")]
    rubric: Option<PathBuf>,
    /// The model that the agent uses [default: the agent's own choice]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Send the agent's model requests to this API instead
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The model's prices, in dollars for a million input, cached and output tokens [default: those in prices.yaml]
    #[arg(long, value_name = "INPUT,CACHED,OUTPUT")]
    prices: Option<Prices>,
    /// Stop an agent that has spent this many dollars on one transcript, or on one part of a long one
    #[arg(long, value_name = "DOLLARS")]
    budget: Option<Dollars>,
    /// Stop the review when it has cost this many dollars in all
    #[arg(long, value_name = "DOLLARS")]
    batch_budget: Option<Dollars>,
    /// Stop an agent that has worked for this long [default: 30m]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// Start no agent after this time of day or duration, such as 07:00 or 1h
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// How many agents work at once [default: 1]
    #[arg(long, short, value_name = "N")]
    workers: Option<u32>,
    /// The stack that the agent works in [default: review]
    #[arg(long, value_name = "NAME")]
    stack: Option<String>,
    /// Only attempts with one of these verdicts, separated by commas
    #[arg(long, value_delimiter = ',')]
    verdict: Vec<Verdict>,
}

pub fn run(invocation: &Invocation, args: Args) -> Result<ExitStatus> {
    let ledger = invocation.ledger()?;
    let batch = batch_to_review(&ledger, args.batch.as_deref())?;
    ledger.require_current_format()?;
    ledger.require_writable()?;
    let filter = args.condition.to_filter(&ledger, &[batch.to_string()])?;
    if args.agent.is_none() && args.agent_command.is_none() {
        if !filter.assignments.is_empty() || !filter.variants.is_empty() {
            return Err(Error::bad_input(
                "--assignment and --variant choose what an agent reads, so they need --agent",
            ));
        }
        patterns::review(&invocation.lab, &ledger, &batch)?;
        print_findings(invocation, &ledger, &batch)?;
        return Ok(ExitStatus::Done);
    }

    let ReviewerFlags {
        rubric,
        model,
        base_url,
        prices,
        budget,
        batch_budget,
        timeout,
        until,
        workers,
        stack,
        verdict,
    } = args.reviewer;
    let plan = Plan {
        agent: args.agent,
        agent_command: args.agent_command,
        model,
        base_url,
        prices,
        budget,
        batch_budget,
        timeout,
        until,
        workers,
        stack,
        ..invocation.base_plan()
    };
    let filter = ResultFilter { verdicts: verdict, ..filter };
    let reviewer = Reviewer::new(&invocation.lab, &batch, filter, &plan, rubric.as_deref())?;
    let runtime = invocation.named_runtime(&plan, reviewer.draft())?;
    run_reviewer(invocation, &ledger, &reviewer, runtime)
}

/// Reviews the batch with no model and then with the agent, and prints the findings.
pub fn run_reviewer(
    invocation: &Invocation,
    ledger: &Ledger,
    reviewer: &Reviewer,
    runtime: Option<RuntimeKind>,
) -> Result<ExitStatus> {
    let batch = reviewer.reviewed_batch();
    reviewer.draft().check_keys()?;
    let choice = invocation.choose_runtime(reviewer.draft(), runtime)?;
    patterns::review(&invocation.lab, ledger, batch)?;
    let mut is_interrupted = false;
    let summary = invocation.as_runner(|runner| {
        runner.recover_at_start(&*runner.runtime(choice.kind))?;
        let summary = runner.keeping_awake(|| reviewer.run(runner, choice))?;
        is_interrupted = runner.cancel.is_requested();
        Ok(summary)
    })?;
    print_findings(invocation, ledger, batch)?;
    print_summary(&summary);
    if is_interrupted {
        return Ok(ExitStatus::Interrupted);
    }
    Ok(ExitStatus::from_failure_count(summary.unanswered + usize::from(summary.stop_reason.is_some())))
}

fn batch_to_review(ledger: &Ledger, given: Option<&str>) -> Result<BatchId> {
    let batch = match given {
        Some(given) => ledger.find_batch(given)?,
        None => ledger
            .latest_batch_with(&[])?
            .ok_or_else(|| Error::bad_input("there is no batch to review").hint("`labctl run` makes one"))?,
    };
    let kind = ledger.batch(&batch)?.kind;
    if !kind.has_results() {
        return Err(Error::bad_input(format!("the batch {batch} came from `{kind}`, and has no attempts to review")));
    }
    Ok(batch)
}

fn print_findings(invocation: &Invocation, ledger: &Ledger, batch: &BatchId) -> Result<()> {
    let FindingList { findings, reviewed, unreviewed, .. } = FindingList::of_batch(ledger, batch)?;
    if invocation.json {
        ui::print_json(&findings);
    } else if !findings.is_empty() {
        ui::findings::table(findings.iter().take(MAX_LISTED));
    }
    let mut text =
        format!("Reviewed {} of batch {batch}: {}.", counted(reviewed, "attempt"), counted(findings.len(), "finding"));
    if unreviewed > 0 {
        text += &format!(" {unreviewed} more could not be read, or have only just ended.");
    }
    if let Some(first) = findings.first().filter(|_| !invocation.json) {
        let rest = if findings.len() > MAX_LISTED {
            format!("`labctl findings --batch {batch}` lists them all, and ")
        } else {
            String::new()
        };
        text += &format!("\n{rest}`labctl findings show {}` has the quotes.", first.id);
    }
    ui::print_stderr(&text);
    Ok(())
}

fn print_summary(summary: &ReviewerSummary) {
    let ReviewerSummary { kept, dropped, merged, unanswered, stop_reason, cost } = summary;
    let cost = cost.map(|cost| format!(" It has cost {cost}.")).unwrap_or_default();
    ui::print_stderr(&format!(
        "The reviewer's findings: {kept} kept, {dropped} dropped for a false or missing citation, {merged} merged.{cost}"
    ));
    if let Some(reason) = stop_reason {
        ui::warn(&format!("the review has stopped early: {reason}; the same command carries on with it"));
    } else if *unanswered > 0 {
        ui::warn(&format!(
            "the reviewer gave no readable answer to {}; the same command tries again, and `labctl batches --all` lists its batches",
            counted(*unanswered, "task")
        ));
    }
}

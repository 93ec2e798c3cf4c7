//! Prints a list of attempts with their outcomes, as `labctl results`, `run` and `down` do.

use super::{Table, duration, or_blank, or_dash, print};
use crate::lab::DEFAULT_VARIANT;
use crate::ledger::{AttemptResult, TrialCounts};
use crate::model::{Dollars, Verdict, counted};
use crate::report::words::score;

const MAX_NOTE_WIDTH: usize = 60;

/// Prints a row for each attempt. The batch and variant columns are left empty, and so hidden, when they add nothing.
pub fn table(outcomes: &[AttemptResult]) {
    let show_batch = outcomes.iter().any(|outcome| outcome.batch != outcomes[0].batch);
    let show_variant = outcomes.iter().any(|outcome| outcome.variant != DEFAULT_VARIANT);
    let mut table = Table::new(&[
        "BATCH",
        "ATTEMPT",
        "ASSIGNMENT",
        "VARIANT",
        "AGENT",
        "VERDICT",
        "SCORE",
        "CRITERIA",
        "CAUSE",
        "TIME",
        "COST",
        "NOTE",
    ]);
    for outcome in outcomes {
        let cells = [
            if show_batch { outcome.batch.to_string() } else { String::new() },
            outcome.attempt.to_string(),
            or_dash(outcome.assignment.as_ref()),
            if show_variant { outcome.variant.clone() } else { String::new() },
            format!("{}{}", outcome.agent, if outcome.aided { " (aided)" } else { "" }),
            outcome.verdict.to_string(),
            or_blank(outcome.score.map(score)),
            criteria_cell(outcome),
            outcome.cause.to_string(),
            duration(seconds_taken(outcome)),
            cost_cell(outcome),
            console::truncate_str(&note(outcome), MAX_NOTE_WIDTH, "…").into_owned(),
        ];
        table.add_row_with_verdict(outcome.verdict, cells);
    }
    table.print();
}

/// How many criteria passed out of those that were judged, such as "3/4".
fn criteria_cell(outcome: &AttemptResult) -> String {
    let judged: Vec<_> = outcome.criteria.iter().filter(|criterion| !criterion.skipped).collect();
    if judged.is_empty() {
        return "-".into();
    }
    let passed = judged.iter().filter(|criterion| criterion.passed).count();
    // A failure in which every criterion passed means that the checks stopped early, so their total is unknown.
    let stopped_early = outcome.verdict == Verdict::Fail && !outcome.overridden && passed == judged.len();
    if stopped_early { format!("{passed}/?") } else { format!("{passed}/{}", judged.len()) }
}

/// The agent's own time or, if that is unknown, the whole attempt's.
fn seconds_taken(outcome: &AttemptResult) -> f64 {
    outcome.agent_seconds.unwrap_or_else(|| outcome.ended_at.seconds_after(outcome.started_at))
}

/// Empty if the agent reported nothing about its run, and "unknown" if its report has no cost.
fn cost_cell(outcome: &AttemptResult) -> String {
    let Some(report) = &outcome.report else { return String::new() };
    match report.cost {
        Some(cost) => Dollars(cost).to_string(),
        None => "unknown".into(),
    }
}

/// The first line of the outcome's reason, or else its failed criteria, or else its first warning.
fn note(outcome: &AttemptResult) -> String {
    let failed: Vec<&str> = outcome.failed_criteria().collect();
    let reason = outcome.reason.as_deref().and_then(|reason| reason.lines().next());
    match reason {
        Some(reason) if outcome.overridden => format!("overridden: {reason}"),
        Some(reason) if !outcome.is_final => format!("does not count: {reason}"),
        Some(reason) => reason.into(),
        None if !failed.is_empty() => format!("failed: {}", failed.join(", ")),
        None => outcome.warnings.first().cloned().unwrap_or_default(),
    }
}

/// Prints the totals under the table, such as "3 passed, 1 failed, 2 trials waiting".
///
/// Only final attempts at an assignment are counted, and one with no verdict is never counted as a failure.
pub fn footer(outcomes: &[AttemptResult], progress: Option<TrialCounts>) {
    let finals: Vec<&AttemptResult> =
        outcomes.iter().filter(|outcome| outcome.is_final && outcome.assignment.is_some()).collect();
    let count = |verdict| finals.iter().filter(|outcome| outcome.verdict == verdict).count();
    let mut parts = Vec::new();
    if !finals.is_empty() {
        parts.push(format!("{} passed, {} failed", count(Verdict::Pass), count(Verdict::Fail)));
    }
    if count(Verdict::None) > 0 {
        parts.push(format!("{} with no verdict", count(Verdict::None)));
    }
    let TrialCounts { waiting, running, skipped, .. } = progress.unwrap_or_default();
    if running > 0 {
        parts.push(format!("{} under way", counted(running as usize, "trial")));
    }
    if waiting > 0 {
        parts.push(format!("{} waiting", counted(waiting as usize, "trial")));
    }
    if skipped > 0 {
        parts.push(format!("{} skipped", counted(skipped as usize, "trial")));
    }
    if parts.is_empty() {
        return;
    }
    if !outcomes.is_empty() {
        print("");
    }
    print(&parts.join(", "));
}

//! Tables of outcomes.

use super::{Table, duration, or_dash, print};
use crate::lab::DEFAULT_VARIANT;
use crate::ledger::{Outcome, Progress};
use crate::model::{Dollars, Verdict, counted, seconds_since};

pub fn table(outcomes: &[Outcome]) {
    let batches = outcomes.iter().any(|one| one.batch != outcomes[0].batch);
    let variants = outcomes.iter().any(|one| one.variant != DEFAULT_VARIANT);
    let mut table = Table::new(&[
        "BATCH",
        "ATTEMPT",
        "ASSIGNMENT",
        "VARIANT",
        "AGENT",
        "VERDICT",
        "CRITERIA",
        "CAUSE",
        "TIME",
        "COST",
        "NOTE",
    ]);
    for one in outcomes {
        let judged: Vec<_> = one.criteria.iter().filter(|criterion| !criterion.skipped).collect();
        let passed = judged.iter().filter(|criterion| criterion.passed).count();
        // Checks that broke off may have had more criteria.
        let has_broken_off = one.verdict == Verdict::Fail && !one.overridden && passed == judged.len();
        let total = if has_broken_off { "?".into() } else { judged.len().to_string() };
        table.row([
            if batches { one.batch.to_string() } else { String::new() },
            one.attempt.to_string(),
            or_dash(one.assignment.as_ref()),
            if variants { one.variant.clone() } else { String::new() },
            format!("{}{}", one.agent, if one.aided { " (aided)" } else { "" }),
            one.verdict.to_string(),
            or_dash((!judged.is_empty()).then(|| format!("{passed}/{total}"))),
            one.cause.to_string(),
            duration(
                one.agent_seconds.unwrap_or_else(|| seconds_since(&one.started_at) - seconds_since(&one.ended_at)),
            ),
            one.report
                .as_ref()
                .map(|report| report.cost.map_or("unknown".into(), |cost| Dollars(cost).to_string()))
                .unwrap_or_default(),
            console::truncate_str(&note(one), 60, "…").into_owned(),
        ]);
    }
    table.print();
}

fn note(outcome: &Outcome) -> String {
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

/// Counts the final attempts. One with no verdict is never counted as a failure.
pub fn footer(outcomes: &[Outcome], progress: Option<Progress>) {
    let graded = || outcomes.iter().filter(|one| one.is_final && one.assignment.is_some());
    let count = |verdict| graded().filter(|one| one.verdict == verdict).count();
    let mut parts = Vec::new();
    if graded().count() > 0 {
        parts.push(format!("{} passed, {} failed", count(Verdict::Pass), count(Verdict::Fail)));
    }
    parts.extend((count(Verdict::None) > 0).then(|| format!("{} with no verdict", count(Verdict::None))));
    let Progress { waiting, running, .. } = progress.unwrap_or_default();
    parts.extend(
        [(running, "under way"), (waiting, "waiting")]
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, state)| format!("{} {state}", counted(count as usize, "trial"))),
    );
    if !parts.is_empty() {
        print(&format!("{}{}", if outcomes.is_empty() { "" } else { "\n" }, parts.join(", ")));
    }
}

//! Prints what `labctl run --dry-run` shows: the trials in running order, and what they are expected to take.

use super::{ExitStatus, Invocation};
use crate::batch::{BatchDraft, Forecast};
use crate::diagnostic::Result;
use crate::ledger::Trial;
use crate::model::counted;
use crate::ui::{self, Table, estimate};

pub fn run(invocation: &Invocation, draft: &BatchDraft) -> Result<ExitStatus> {
    draft.warnings().iter().for_each(|warning| ui::warn(warning));
    let forecast = Forecast::of(&invocation.ledger()?, draft)?;
    if invocation.json {
        print_trials_as_json(draft, &forecast);
    } else {
        print_trials(draft);
        print_estimates(draft, &forecast);
    }
    Ok(ExitStatus::Done)
}

fn print_trials_as_json(draft: &BatchDraft, forecast: &Forecast) {
    let mut rows = Vec::new();
    for trial in draft.trials() {
        let past = forecast.for_trial(&trial);
        let Trial { assignment, variant, repeat, stack, agent, hints, .. } = trial;
        rows.push(serde_json::json!({
            "assignment": assignment,
            "variant": variant,
            "repeat": repeat,
            "stack": stack,
            "agent": agent,
            "hints": hints,
            "expected_seconds": past.map(|past| past.seconds),
            "expected_cost": past.and_then(|past| past.cost),
        }));
    }
    ui::print_json(&rows);
}

/// Prints the trials in running order, then a line that shows how their number comes about.
fn print_trials(draft: &BatchDraft) {
    let mut table = Table::new(&["ORDER", "ASSIGNMENT", "VARIANT", "REPEAT", "STACK", "AGENT", "HINTS"]);
    let mut count = 0;
    for Trial { assignment, variant, repeat, stack, agent, hints, .. } in draft.trials() {
        count += 1;
        table.add_row([
            count.to_string(),
            assignment.unwrap_or_default(),
            variant,
            repeat.to_string(),
            stack,
            agent,
            hints.unwrap_or_default(),
        ]);
    }
    table.print();
    let settings = &draft.settings;
    if let Some(earlier) = &settings.replay {
        return ui::print(&format!("\nThe saved work of {} in {earlier}", counted(count, "attempt")));
    }
    ui::print(&format!(
        "\n{} × {} × {} = {}, on {}",
        counted(settings.variants[0].assignments.len(), "assignment"),
        counted(settings.variants.len(), "variant"),
        counted(settings.repeat as usize, "repeat"),
        counted(count, "trial"),
        counted(settings.workers as usize, "worker")
    ));
}

fn print_estimates(draft: &BatchDraft, forecast: &Forecast) {
    let policy = &draft.settings.policy;
    let whole = forecast.for_repeats(draft.settings.repeat);
    let print =
        |label: &str, repeats| ui::print(&format!("{label}: {}", estimate::describe(forecast.for_repeats(repeats))));
    if policy.until_clear {
        match forecast.fewest_repeats() {
            Some(repeats) => print("If one side always wins", repeats),
            None => ui::warn("the cap is too low for any result to be clear; raise `repeat`"),
        }
        forecast.likely_repeats().inspect(|repeats| print("If the variants pass as they have before", *repeats));
        print("At the cap", draft.settings.repeat);
    } else if whole.seconds.is_some() {
        print("Expected", draft.settings.repeat);
    }
    ui::print_stderr(estimate::source(whole));
    if let Some(budget) = policy.batch_budget.filter(|budget| whole.cost.is_some_and(|cost| cost > budget.0)) {
        ui::warn(&format!("the budget of {budget} may be spent before the last trial"));
    }
}

//! What `labctl improve` prints and writes: its estimates, its result, the patch and the page.

use super::Invocation;
use crate::batch::Expected;
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::files::{create_folders, write_atomically};
use crate::improve::{Improvement, ImprovementState, StepEstimate};
use crate::lab::ImprovementTerms;
use crate::model::{Dollars, counted};
use crate::report::ImprovementReport;
use crate::report::pages::{self, PageKind};
use crate::ui::{self, Table, estimate};
use std::path::Path;

pub fn print_estimates(invocation: &Invocation, improvement: &Improvement, steps: &[StepEstimate]) {
    let ImprovementTerms { held_out, baseline, has_model_review, .. } = &improvement.terms;
    let least = steps.iter().filter_map(|step| step.least).fold(Expected::NOTHING, Expected::plus);
    let most = steps.iter().map(|step| step.most).fold(Expected::NOTHING, Expected::plus);
    let seen = improvement.seen();
    improvement.draft.warnings().iter().for_each(|warning| ui::warn(warning));
    if invocation.json {
        return ui::print_json(&serde_json::json!({
            "seen": seen, "held_out": held_out, "baseline": baseline, "steps": steps, "least": least, "most": most,
        }));
    }
    let held_out = if held_out.is_empty() { "none, so a gain may not carry over".into() } else { held_out.join(", ") };
    ui::print(&ui::terminal_safe(&format!("The editor learns from: {}\nHeld out: {held_out}", seen.join(", "))));
    if let Some(baseline) = baseline {
        ui::print(&format!("Baseline: the batch {}, which had the same inputs", baseline.batch));
    }
    ui::print("");
    let mut table = Table::new(&["STEP", "IF A CHANGE ALWAYS WINS", "AT MOST"]);
    for StepEstimate { step, least, most } in steps {
        table.add_row([(*step).into(), least.map(estimate::describe).unwrap_or_default(), estimate::describe(*most)]);
    }
    table.add_row(["in all".into(), estimate::describe(least), estimate::describe(most)]);
    table.print();
    ui::print_stderr(estimate::source(most));
    if *has_model_review {
        ui::print_stderr("The model's review comes on top: at least one attempt for each of the baseline's.");
    }
}

/// Makes the folder that the operator has named, so that a night does not end with nowhere to write. Fails if it is in
/// the guidance, or has an earlier result.
pub fn prepare_folder(terms: &ImprovementTerms) -> Result<()> {
    let Some(folder) = &terms.out else { return Ok(()) };
    let existing = folder.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_default();
    if terms.sources.values().any(|source| existing.starts_with(source)) {
        return Err(Error::bad_input(format!(
            "{} is inside the guidance, which `improve` never changes",
            folder.display()
        )));
    }
    if folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(
            Error::bad_input(format!("the folder {} is not empty", folder.display())).hint("name a new one with --out")
        );
    }
    create_folders(folder).doing(format!("create {}", folder.display())).map_err(Error::into_bad_input)
}

pub fn write_files(report: &ImprovementReport) -> Result<()> {
    let write = |path: &Path, text: &str| {
        let folder = create_folders(path.parent().unwrap_or(path));
        folder.and_then(|()| write_atomically(path, text.as_bytes())).doing(format!("write {}", path.display()))
    };
    report.patches.iter().try_for_each(|written| write(&written.path, &written.patch.diff))?;
    write(&report.page, &pages::render("improvement.md", report, PageKind::Saved)?)
}

pub fn print_report(invocation: &Invocation, report: &ImprovementReport) {
    for name in report.patches.iter().flat_map(|written| &written.patch.changed_since) {
        ui::warn(&format!("{name} has changed since the improvement began, so the patch may not apply"));
    }
    if invocation.json {
        return ui::print_json(report);
    }
    ui::print_stderr("");
    let outcome = &report.outcome;
    let mut table = Table::new(&["CANDIDATE", "RESULT", "SUMMARY", "WHY"]);
    for candidate in &outcome.candidates {
        table.add_row([&candidate.name, &candidate.fate.to_string(), &candidate.summary, &candidate.reason]);
    }
    if !outcome.candidates.is_empty() {
        table.print();
        ui::print("");
    }
    ui::print(&console::style(ui::terminal_safe(&report.text)).bold().to_string());
    for (label, comparison) in [("Seen", &report.confirmation), ("Held out", &report.held_out_test)] {
        comparison.iter().for_each(|comparison| ui::print(&format!("{label}: {}", comparison.figures_text)));
    }
    let cost = report.cost.map(|cost| format!(", for {}", Dollars(cost))).unwrap_or_default();
    ui::print(&format!("{} has made {}{cost}.", outcome.batch, counted(report.attempts, "attempt")));
    if outcome.state == ImprovementState::Stopped {
        return ui::print_stderr(&format!(
            "`labctl resume {}` carries on; --batch-budget gives it more to spend.",
            outcome.batch
        ));
    }
    let quoted = |path: &Path| shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned();
    ui::print(&ui::terminal_safe(&format!("\nThe page: {}", report.page.display())));
    for written in &report.patches {
        ui::print(&ui::terminal_safe(&format!(
            "To apply: git -C {} apply {}",
            quoted(&written.patch.apply_in),
            quoted(&written.path)
        )));
    }
}

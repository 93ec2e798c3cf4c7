//! `labctl lint` checks the lab's files for mistakes without starting a worker, once or on every save.

use super::{ExitStatus, Invocation};
use crate::diagnostic::Result;
use crate::editing::{self, LabWatcher, LabelledText, LintReport};
use crate::lab::Selection;
use crate::model::Time;
use crate::runtime::{Docker, Kubernetes};
use crate::stack::ComposeProject;
use crate::{process, ui};
use std::collections::BTreeMap;

#[derive(clap::Args)]
pub struct Args {
    /// Keep running: check again whenever a file is saved, and show how each stack's Compose file changed
    #[arg(long)]
    watch: bool,
    /// Also check the links in this folder of documentation, as those in docs/ and in the plans are
    #[arg(long, value_name = "FOLDER")]
    docs: Option<String>,
    /// That documentation's real address, so that links to it are checked too
    #[arg(long, value_name = "URL", requires = "docs")]
    docs_url: Option<String>,
}

pub fn run(invocation: &Invocation, args: &Args) -> Result<ExitStatus> {
    let linter = Linter { invocation, args, has_compose: Docker::has_compose() };
    if args.watch {
        return linter.watch();
    }
    let report = linter.check();
    linter.print(&report, &[]);
    Ok(if report.errors.is_empty() { ExitStatus::Done } else { ExitStatus::BadInput })
}

struct Linter<'a> {
    invocation: &'a Invocation,
    args: &'a Args,
    /// Whether Docker Compose is installed. If so, it checks each stack's Compose file too.
    has_compose: bool,
}

impl Linter<'_> {
    /// Checks the whole lab, including its list of Docker hosts and its Kubernetes settings.
    fn check(&self) -> LintReport {
        let lab = &self.invocation.lab;
        let check_with_compose =
            |project: &ComposeProject| if self.has_compose { Docker::check_with_compose(project) } else { Ok(()) };
        let flags =
            Selection { docs: self.args.docs.clone(), docs_url: self.args.docs_url.clone(), ..Selection::default() };
        let mut report = editing::lint(lab, flags, &check_with_compose);
        if let Err(error) = Docker::listed_slots(lab.root()) {
            report.errors.extend(error.into_separate_errors());
        }
        if let Err(error) = Kubernetes::check_settings(lab.root()) {
            report.errors.extend(error.into_separate_errors());
        }
        report
    }

    /// Checks the lab whenever a file changes, until Ctrl-C or until stdout is closed.
    fn watch(&self) -> Result<ExitStatus> {
        let cancel = process::cancel_on_signals(|_| {})?;
        let mut watcher = LabWatcher::new(self.invocation.lab.root(), &[])?;
        // Each stack's Compose file from the last time that it was valid.
        let mut last_valid = BTreeMap::new();
        loop {
            let mut report = self.check();
            if !self.invocation.json {
                ui::print(&format!("── {} ──", ui::local_time(Time::now())));
            }
            self.print(&report, &compose_diffs(&last_valid, &report.rendered));
            last_valid.append(&mut report.rendered);
            if ui::is_stdout_closed() || !watcher.await_change(&cancel)? {
                return Ok(ExitStatus::Interrupted);
            }
        }
    }

    fn print(&self, report: &LintReport, diffs: &[String]) {
        if self.invocation.json {
            return ui::print_json_line(
                &serde_json::json!({"errors": report.errors, "warnings": report.warnings, "diffs": diffs}),
            );
        }
        for diff in diffs {
            ui::problems::diff(diff);
        }
        ui::problems::list(&report.errors, &report.warnings, report.files_checked);
        if !self.has_compose {
            ui::print_stderr("Docker Compose is not installed, so only labctl's own checks ran.");
        }
    }
}

/// A diff for each stack whose Compose file has changed. Both maps hold Compose files by the stack's name.
fn compose_diffs(before: &BTreeMap<String, String>, after: &BTreeMap<String, String>) -> Vec<String> {
    let mut diffs = Vec::new();
    for (stack, text) in after {
        let Some(earlier) = before.get(stack) else { continue };
        let diff = editing::diff(LabelledText { label: stack, text: earlier }, LabelledText { label: stack, text });
        if !diff.is_empty() {
            diffs.push(diff);
        }
    }
    diffs
}

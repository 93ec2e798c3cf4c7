//! `labctl check` runs the lab's present checks in a worker that `labctl up` started, once or on every save.

use super::worker_access::WorkerAccess;
use super::{ExitStatus, Invocation};
use crate::attempt::{self, Workspace};
use crate::batch::BatchDraft;
use crate::diagnostic::{Error, ErrorKind, Result};
use crate::editing::LabWatcher;
use crate::lab::{Assignment, Plan, Selection};
use crate::ledger::WorkerState;
use crate::model::{Cancel, Grade, Time, Verdict};
use crate::stack::{Stack, WORKSPACE};
use crate::{process, ui};

#[derive(clap::Args)]
pub struct Args {
    /// The worker's number or id, as `labctl ps` lists it
    worker: String,
    /// The name or folder of the assignment whose checks to run [default: the worker's own]
    #[arg(long, short, value_name = "NAME")]
    assignment: Option<String>,
    /// Keep running: run the checks again whenever a file of the assignment or the lab is saved
    #[arg(long)]
    watch: bool,
}

/// What stays the same from one run of the checks to the next.
struct Checker<'a> {
    invocation: &'a Invocation,
    worker: &'a str,
    /// The stack that the worker was started from.
    stack: Stack,
    /// Says where the assignment is, and holds the values that the worker was started with.
    selection: Selection,
    assignment: String,
    cancel: Cancel,
}

pub fn run(invocation: &Invocation, args: &Args) -> Result<ExitStatus> {
    let checker = Checker::new(invocation, args)?;
    if args.watch { checker.watch() } else { checker.check() }
}

impl<'a> Checker<'a> {
    fn new(invocation: &'a Invocation, args: &'a Args) -> Result<Self> {
        let lab = &invocation.lab;
        let access = open_held_worker(invocation, &args.worker)?;
        let mut draft = BatchDraft::from_frozen(lab, &access.ledger.batch(&access.worker.batch)?)?;
        let mut selection = draft.settings.variants.swap_remove(0);
        let mut assignment = access.worker.assignment.clone();
        if let Some(given) = &args.assignment {
            let mut found =
                Plan { assignments: vec![given.clone()], ..Plan::default() }.resolve(lab)?.variants.swap_remove(0);
            if found.assignments.len() > 1 {
                return Err(
                    Error::bad_input(format!("{given} stands for several assignments")).hint("name one of them")
                );
            }
            assignment = found.assignments.pop();
            selection.paths = found.paths;
        }
        let assignment = assignment.ok_or_else(|| {
            Error::bad_input(format!("{} has no assignment", access.worker.label())).hint("name one with --assignment")
        })?;
        let stack = draft.conditions.swap_remove(0).setup.stack;
        let cancel = process::cancel_on_signals(|_| {})?;
        Ok(Self { invocation, worker: &args.worker, stack, selection, assignment, cancel })
    }

    /// Runs the checks as they are on disk at this moment, and prints the result.
    fn check(&self) -> Result<ExitStatus> {
        let files = self.selection.gather_assignment(&self.invocation.lab, &self.assignment)?;
        let assignment = Assignment::read(&files, &self.assignment)?;
        let access = open_held_worker(self.invocation, self.worker)?;
        let handle = access.handle();
        let workspace =
            Workspace { handle: &*handle, info: &access.info, secrets: &access.secrets, cancel: &self.cancel };
        let grade = attempt::try_checks(&workspace, &self.stack, &assignment)?.standalone_grade();
        self.print(&grade);
        Ok(match grade.verdict {
            Verdict::Pass => ExitStatus::Done,
            Verdict::Fail => ExitStatus::GateFailed,
            Verdict::None => ExitStatus::Broken,
        })
    }

    /// Checks whenever a file changes, until Ctrl-C or until stdout is closed. An error ends only that one run.
    fn watch(&self) -> Result<ExitStatus> {
        let lab = &self.invocation.lab;
        let mut watcher = LabWatcher::new(lab.root(), &[self.selection.assignment_folder(lab, &self.assignment)])?;
        loop {
            if !self.invocation.json {
                ui::print(&format!("── {} ──", ui::local_time(Time::now())));
            }
            match self.check() {
                Err(error) if error.kind() != ErrorKind::Interrupted => ui::print_error(&error),
                _ => {}
            }
            if ui::is_stdout_closed() || !watcher.await_change(&self.cancel)? {
                return Ok(ExitStatus::Interrupted);
            }
        }
    }

    fn print(&self, grade: &Grade) {
        if self.invocation.json {
            let Grade { verdict, score, reason, criteria, .. } = grade;
            let line = serde_json::json!({"verdict": verdict, "score": score, "reason": reason, "criteria": criteria});
            ui::print_json_line(&line);
        } else {
            ui::detail::grade(grade);
        }
    }
}

/// Fails for a worker in which an agent is working, since that must never see the checks.
fn open_held_worker(invocation: &Invocation, given: &str) -> Result<WorkerAccess> {
    let access = WorkerAccess::open(invocation, given, WORKSPACE)?;
    if access.worker.state != WorkerState::Held {
        return Err(Error::bad_input(format!(
            "{} is in use by labctl, so the checks cannot be tried in it",
            access.worker.label()
        ))
        .hint("start one of your own with `labctl up --assignment NAME`"));
    }
    Ok(access)
}

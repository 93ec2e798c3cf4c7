//! Sets up the worker for a run of the checks, which is either a new one or the agent's own, and runs them there.

use super::agent_command::{self, Round};
use super::checks::{self, Load};
use super::harbor::{artifacts, hooks};
use super::journal::Journal;
use super::worker::Worker;
use super::{AttemptEvent, BatchContext, Condition, early_grader, provision};
use crate::agent::Agent;
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::files;
use crate::lab::{GradingMode, Setup};
use crate::ledger::WorkerRole;
use crate::model::{AttemptId, Cancel, ProgressEvent, WorkerId};
use crate::outcome::{CheckRun, Fault, FaultKind};
use crate::runtime::Destination;
use std::path::{Path, PathBuf};

/// The work that a new worker is to check.
#[derive(Clone, Copy)]
pub enum Submission<'a> {
    /// An attempt's saved files. The ledger records the new worker as belonging to `owner`, which a regrade has none of.
    Saved { attempt: &'a AttemptId, owner: Option<&'a AttemptId> },
    /// For a control, the saved files of an attempt that has passed.
    Passed { attempt: &'a AttemptId, cancel: &'a Cancel },
    /// For a control, the starter after a built-in agent's turn: the solution, or no change at all.
    BuiltIn { agent: &'a Agent, cancel: &'a Cancel },
}

/// Starts a worker that has the submission and nothing else of an agent's, runs the checks, and removes the worker.
/// What the checks and the services print is saved in `folder`.
pub fn in_new_worker(context: &BatchContext, setup: &Setup, submission: Submission, folder: &Path) -> Result<CheckRun> {
    let graders_setup = setup.for_grading();
    let new_worker = NewWorker { context, setup: &graders_setup, submission, logs: &folder.join("logs") };
    match submission {
        Submission::Saved { attempt, .. } | Submission::Passed { attempt, .. } => {
            new_worker.run(|worker| check_saved_work(worker, attempt, folder))
        }
        Submission::BuiltIn { agent, .. } if setup.checks_stack.is_none() => new_worker.run(|worker| {
            if give_turn(worker, agent)? == Turn::RanScript {
                worker.start_workspace()?;
            }
            checks::run(worker, || Ok(()), Load::First, folder)
        }),
        // The checks have a stack of their own, so the agent needs another worker first.
        Submission::BuiltIn { agent, .. } => {
            let work = tempfile::tempdir().doing("create a temporary folder")?;
            let agents_worker =
                NewWorker { setup: &setup.without_agent(), logs: &folder.join("agent-logs"), ..new_worker };
            agents_worker.run(|worker| {
                give_turn(worker, agent)?;
                let save = |trial| worker.with_workspace(|workspace| artifacts::save(workspace, trial, work.path()));
                setup.harbor().map(save).transpose()
            })?;
            new_worker.run(|worker| {
                worker.start(&worker.cancel.clone())?;
                check_artifacts(worker, work.path(), folder)
            })
        }
    }
}

/// What a built-in agent has done.
#[derive(PartialEq)]
enum Turn {
    CopiedFiles,
    /// Ending the script may have stopped the workspace.
    RanScript,
}

/// A worker that is needed only for one submission.
#[derive(Clone, Copy)]
struct NewWorker<'a> {
    context: &'a BatchContext<'a>,
    setup: &'a Setup,
    submission: Submission<'a>,
    /// The folder to save its services' logs in.
    logs: &'a Path,
}

impl NewWorker<'_> {
    /// Takes the early grader or starts a new worker, calls `task`, and has the worker removed whether or not that
    /// succeeded. For a built-in agent, `task` must start the worker.
    fn run<T>(self, task: impl FnOnce(&mut Worker) -> Result<T>) -> Result<T> {
        let context = self.context;
        let (role, owner, cancel) = match self.submission {
            Submission::Saved { owner, .. } => (WorkerRole::Grader, owner, context.cancel()),
            Submission::Passed { cancel, .. } | Submission::BuiltIn { cancel, .. } => {
                (WorkerRole::Control, None, cancel)
            }
        };
        cancel.check()?;
        let early = owner.map(|owner| early_grader::take(context, self.setup, owner)).transpose()?.flatten();
        let (mut worker, is_started) = match early {
            Some(worker) => (worker, true),
            None => (Worker::register(WorkerId::generate(), context, self.setup, owner, role, None)?, false),
        };
        worker.cancel = cancel.clone();
        // A built-in agent's worker is started as an attempt's is.
        let needs_start = !is_started && !matches!(self.submission, Submission::BuiltIn { .. });
        let started = if needs_start { worker.start(cancel) } else { Ok(()) };
        let result = started.and_then(|()| task(&mut worker)).map_err(|error| worker.mark_if_outage(error));
        let _ = worker.logs().save_all(self.logs);
        if role == WorkerRole::Control && context.listener.is_some() {
            // Agents may be waiting for the result.
            context.tell_scheduler(AttemptEvent::WorkerUnused(worker.id));
            return result;
        }
        // A result is not thrown away because its worker is slow to go; the batch removes that later.
        if let Err(error) = worker.remove() {
            context.observer.observe(ProgressEvent::Problem(&error));
        }
        result
    }
}

/// Starts the agent's workspace again if it has stopped, and runs the checks against its services as it left them.
pub fn in_place(journal: &Journal, condition: &Condition, worker: &Worker) -> Result<CheckRun> {
    let load = if condition.grading() == Some(GradingMode::InPlace) { Load::First } else { Load::Skip };
    let run = checks::run(worker, || worker.start_workspace(), load, &journal.grading_folder())?;
    if !run.has_passed() {
        // The logs are saved already; this adds what the services said to the checks.
        let _ = worker.logs().save_all(&journal.folder().join("logs"));
    }
    Ok(run)
}

/// Turns a control's run into an error if something outside its worker has spoilt it for comparing with.
pub fn require_usable(run: CheckRun) -> Result<CheckRun> {
    match run.fault_as_control() {
        Some(Fault { message, kind: FaultKind::Outage }) => Err(Error::broken(message).into_outage()),
        Some(Fault { message, .. }) => Err(Error::broken(message)),
        None => Ok(run),
    }
}

/// Clears a grading's folder for a repeat. The output of the first run moves to [`first_run_folder`].
pub fn set_aside(folder: &Path) -> Result<()> {
    let first = first_run_folder(folder);
    if folder.exists() && !first.exists() {
        std::fs::rename(folder, first).doing("keep the first grading")?;
    }
    files::remove_tree(folder).doing("keep the first grading")
}

/// Where the output of a repeated grading's first run is kept: beside `folder`, with `-first` added to the name.
pub fn first_run_folder(folder: &Path) -> PathBuf {
    let mut name = folder.as_os_str().to_owned();
    name.push("-first");
    name.into()
}

fn check_saved_work(worker: &Worker, attempt: &AttemptId, folder: &Path) -> Result<CheckRun> {
    let context = worker.context;
    if worker.setup.is_on_checks_stack() {
        context.ledger.verify_work(attempt)?;
        return check_artifacts(worker, &context.ledger.work_folder(attempt), folder);
    }
    let work = context.pack_saved_work(attempt)?;
    checks::run(worker, || worker.put_archive(Destination::Work, work), Load::First, folder)
}

/// Runs the separate tests of a Harbor task on the artifacts in the folder of saved work `work`.
fn check_artifacts(worker: &Worker, work: &Path, folder: &Path) -> Result<CheckRun> {
    let trial = worker.setup.harbor().ok_or("it is no Harbor task").doing("grade the artifacts")?;
    checks::run(
        worker,
        || worker.with_workspace(|workspace| artifacts::put(workspace, trial, work)),
        Load::Skip,
        folder,
    )
}

/// Starts the worker, and gives a built-in agent its turn as an attempt would.
fn give_turn(worker: &mut Worker, agent: &Agent) -> Result<Turn> {
    let condition = Condition { setup: worker.setup.clone(), agent: agent.clone(), from: None };
    provision::provision(&condition, worker, &worker.cancel.clone())?;
    let turn = condition.turn_inputs();
    worker.put(Destination::SUPPLIES, &turn.supplies)?;
    worker.put(Destination::Work, &turn.work)?;
    let solver = agent_command::start(&condition, worker, &turn, Round::FIRST)?;
    let kind = if solver.is_some() { Turn::RanScript } else { Turn::CopiedFiles };
    if let Some(mut solver) = solver {
        solver.begin();
        solver.command.with_limits(condition.setup.timeout, &worker.cancel).stream(&mut std::io::sink())?;
        worker.end_agent()?;
    }
    if let Some(trial) = condition.setup.harbor() {
        worker.with_workspace(|workspace| hooks::run_all(workspace, trial))?;
    }
    Ok(kind)
}

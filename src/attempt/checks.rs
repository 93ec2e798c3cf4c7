//! Runs an assignment's hidden checks once in a ready worker, and returns what happened as a [`CheckRun`].
//!
//! The stack's `load` command, which makes its services pick up the work, can be run first.

use super::check_program::PackedChecks;
use super::check_record::CheckRecord;
use super::worker::Worker;
use super::{gateway_log, harbor, memory_watch, services};
use crate::diagnostic::{ErrorContext, Result};
use crate::files::create_folders;
use crate::model::AwakeInstant;
use crate::outcome::{CheckRun, CommandEnd};
use crate::runtime::Exec;
use crate::stack::GATEWAY;
use std::fs;
use std::path::Path;

/// Whether the stack's `load` command runs before the checks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Load {
    First,
    Skip,
}

/// Calls `prepare` to put the work in place, runs the checks, and saves what they print in `folder`.
///
/// A failure in the worker is recorded in the run, since the work may have caused it. An `Err` is labctl's own failure.
pub fn run(worker: &Worker, prepare: impl FnOnce() -> Result<()>, load: Load, folder: &Path) -> Result<CheckRun> {
    let assignment = worker.setup.assignment.as_ref().ok_or("there is no assignment").doing("grade the work")?;
    let context = worker.context;
    context.when_there_is_room(|| create_folders(folder).doing_in_lab(format!("create {}", folder.display())))?;
    let checks = context.when_there_is_room(|| PackedChecks::of(assignment))?;

    let mut record = CheckRecord::starting_now();
    let began = AwakeInstant::now();
    let ran = memory_watch::sample_during(worker, || {
        prepare()?;
        worker.with_workspace(|workspace| {
            if load == Load::First && !record.run_load(workspace, &worker.setup.stack)? {
                return Ok(());
            }
            record.run_checks(workspace, checks)
        })
    });
    let CheckRecord { mut run, outputs } = record;
    run.slept_seconds = began.slept_since().as_secs_f64();
    for (name, text) in outputs {
        context.when_there_is_room(|| fs::write(folder.join(name), &text).doing_in_lab(format!("save {name}")))?;
    }
    worker.cancel.check()?;
    if let Err(error) = ran {
        // The agent of a Harbor task can leave its files, or keep changing them, so that the engine cannot copy there.
        let is_unusable = error.is_refusal() && worker.setup.harbor().is_some();
        run.end =
            CommandEnd::Error { message: error.summary(), workspace_answers: !is_unusable && can_run_checks(worker) };
    }
    let states =
        if run.end == CommandEnd::Status(0) { worker.services()? } else { worker.services_after_a_failure()? };
    worker.cancel.check()?;
    run.services = services::report(worker, &states);
    run.reached_hosts = worker.info.limits.contains_key(GATEWAY) && gateway_log::has_reached_a_host(worker);
    Ok(run)
}

/// Whether the workspace can run a command in the way that it runs the checks. An agent can break that alone, as by
/// removing the user that they run as.
fn can_run_checks(worker: &Worker) -> bool {
    let Some(trial) = worker.setup.harbor() else { return worker.can_run_commands() };
    worker
        .with_workspace(|workspace| workspace.can_run(&harbor::verifier::as_tests(Exec::shell(":"), workspace, trial)))
}

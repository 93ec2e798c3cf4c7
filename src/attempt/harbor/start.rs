//! Makes a Harbor task's container, which has just started, what Harbor would hand to an agent or to the tests.

use super::{enter_phase, task_command};
use crate::attempt::workspace::Workspace;
use crate::diagnostic::{Error, Result};
use crate::files::{Archive, FileSet};
use crate::lab::harbor::{HarborTrial, Healthcheck};
use crate::lab::{Assignment, Setup};
use crate::model::AwakeInstant;
use crate::runtime::Exec;
use crate::stack::NetworkPhase;
use std::path::Path;

/// Gives a new worker its log folders, its work folder and the task's starting files, and waits for its health check.
pub fn prepare(workspace: &Workspace, setup: &Setup, assignment: &Assignment, trial: &HarborTrial) -> Result<()> {
    let log_folders = Archive::build(|builder| {
        builder.folder_mode = 0o777;
        ["agent", "artifacts", "verifier"].iter().try_for_each(|name| builder.add_folder(Path::new(name)))
    })?;
    workspace.handle.copy_in("/logs", log_folders)?;
    let folder = workspace.info.agent_folder.as_ref().unwrap_or(&workspace.info.work);
    create_folder(workspace, folder)?;

    let is_for_tests = setup.is_on_checks_stack();
    let starter = assignment.starter();
    let has_own_image = is_for_tests && trial.has_tests_in_image;
    if !starter.is_empty() && !has_own_image {
        workspace.handle.copy_in(folder, Archive::of(&starter)?)?;
    }
    if let Some(healthcheck) = trial.healthcheck.as_ref().filter(|_| !is_for_tests) {
        await_health(workspace, healthcheck)?;
    }
    enter_phase(workspace, NetworkPhase::Agent)
}

/// Creates a folder of the workspace as root, unless it exists.
pub fn create_folder(workspace: &Workspace, folder: &str) -> Result<()> {
    let mkdir = Exec::new(["mkdir", "-p", folder]).run_as_root();
    workspace.command(&mkdir)?.capture()?.required_to(format!("create {folder} in the workspace"))?;
    Ok(())
}

/// Copies the task's solution to `/solution`, for the reference agent.
pub fn put_solution(workspace: &Workspace, assignment: &Assignment) -> Result<()> {
    workspace.handle.copy_in("/", pack_with_script("solution", &assignment.solution().folder("files"), "solve.sh")?)
}

/// Packs `files` as the folder `name`, with `script` marked as executable.
pub(super) fn pack_with_script(name: &str, files: &FileSet, script: &str) -> Result<Archive> {
    Archive::build(|builder| {
        builder.add_folder(Path::new(name))?;
        builder.add_files(name, files)?;
        files.get(script).map_or(Ok(()), |source| builder.add_file(&Path::new(name).join(script), source, 0o755))
    })
}

fn await_health(workspace: &Workspace, check: &Healthcheck) -> Result<()> {
    let started = AwakeInstant::now();
    let mut failures = 0;
    loop {
        let is_starting = started.elapsed() < check.start_period.0;
        let command = workspace.command(&task_command(workspace, &check.command, None))?;
        let finished = command.merge_stderr().timeout(check.timeout).capture()?;
        workspace.cancel.check()?;
        if finished.succeeded() {
            return Ok(());
        }
        failures += u32::from(!is_starting);
        if !is_starting && failures >= check.retries {
            let error =
                Error::broken(format!("the task's health check, `{}`, has failed {failures} times", check.command));
            return Err(error.output(&finished.stdout));
        }
        workspace.cancel.sleep(if is_starting { check.start_interval.0 } else { check.interval.0 })?;
    }
}

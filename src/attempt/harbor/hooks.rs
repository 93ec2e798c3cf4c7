//! Runs the commands that a Harbor task lists under `verifier.collect`, which prepare its artifacts.

use super::task_command;
use crate::attempt::workspace::Workspace;
use crate::diagnostic::Result;
use crate::lab::harbor::{HarborTrial, Hook};
use crate::runtime::Exec;
use crate::stack::WORKSPACE;

/// Runs the task's hooks after its agent has ended. Returns a warning for each that has failed, which Harbor allows.
///
/// For separate tests the workspace is stopped before the hooks of other services run, so that it cannot disturb them.
pub fn run_all(workspace: &Workspace, trial: &HarborTrial) -> Result<Vec<String>> {
    let (own, others): (Vec<&Hook>, Vec<&Hook>) = trial.hooks.iter().partition(|hook| hook.service == WORKSPACE);
    let mut warnings: Vec<String> = own.into_iter().filter_map(|hook| run_hook(workspace, hook)).collect();
    if trial.tests_stack.is_some() {
        workspace.handle.stop_workspace()?;
    }
    warnings.extend(others.into_iter().filter_map(|hook| run_hook(workspace, hook)));
    Ok(warnings)
}

fn run_hook(workspace: &Workspace, hook: &Hook) -> Option<String> {
    let exec = if hook.service == WORKSPACE {
        task_command(workspace, &hook.command, hook.user.as_ref())
    } else {
        Exec { service: hook.service.clone(), user: hook.user.clone(), ..Exec::shell(&hook.command) }
    };
    let finished = workspace.handle.command(&exec).and_then(|command| command.timeout(hook.timeout).capture());
    let required =
        finished.and_then(|finished| finished.required_to(format!("run the task's hook `{}`", hook.command)));
    required.err().map(|error| error.summary())
}

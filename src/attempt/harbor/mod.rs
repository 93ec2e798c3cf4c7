//! The steps of an attempt at a Harbor task that differ from those at an ordinary assignment.
//!
//! Harbor is another harness for coding agents, and its tasks are to get the score here that they get there. The agent
//! may be root in its container, and may have replaced any program. So files go in and out through the container
//! engine, and labctl reads the reward itself.

pub mod agent;
pub mod artifacts;
pub mod hooks;
pub mod start;
pub mod verifier;

use super::workspace::Workspace;
use crate::diagnostic::Result;
use crate::lab::harbor::UNSET_PROXY_FOR_BUSYBOX;
use crate::runtime::{Exec, ServiceStatus};
use crate::stack::{GATEWAY, NetworkPhase, PHASE_FILE};

/// Runs `$0` with bash, as Harbor runs a task's commands, or with `sh` in an image that has no bash.
const RUN_WITH_BASH: &str = r#"command -v bash >/dev/null && exec bash -c "$0"; exec sh -c "$0""#;

/// One of the task's own commands, to run in the workspace as `user`, in the folder in which the agent starts.
fn task_command(workspace: &Workspace, script: &str, user: Option<&String>) -> Exec {
    let start = format!("{UNSET_PROXY_FOR_BUSYBOX}\n{RUN_WITH_BASH}");
    Exec { user: user.cloned(), ..Exec::new(["sh", "-c", &start, script]).run_as_agent(workspace.info) }
}

/// Tells the worker's gateway, if it has one that is running, which phase has begun.
pub fn enter_phase(workspace: &Workspace, phase: NetworkPhase) -> Result<()> {
    if !workspace.info.limits.contains_key(GATEWAY) {
        return Ok(());
    }
    // The file is replaced at once, so that it is never seen empty.
    let script = format!("echo {phase} >{PHASE_FILE}.new && mv {PHASE_FILE}.new {PHASE_FILE}");
    let command = workspace.handle.command(&Exec { service: GATEWAY.into(), ..Exec::shell(&script) })?;
    let Err(error) = command.capture().and_then(|finished| finished.required_to("tell the gateway of a new phase"))
    else {
        return Ok(());
    };
    let states = workspace.handle.services()?;
    let is_running = states.iter().any(|state| state.name == GATEWAY && state.status != ServiceStatus::Exited);
    if is_running { Err(error) } else { Ok(()) }
}

//! `labctl exec` and `labctl shell` run a command or an interactive shell in one of a worker's services.

use super::worker_access::WorkerAccess;
use super::{ExitStatus, Invocation};
use crate::diagnostic::Result;
use crate::ledger::EventKind;
use crate::runtime::Exec;
use crate::stack::WORKSPACE;
use std::io::IsTerminal;

/// Starts bash if the service has it, and otherwise sh.
const START_SHELL: &str = "command -v bash >/dev/null && exec bash; exec sh";

/// Where the command or shell runs.
#[derive(clap::Args)]
pub struct Target {
    /// The worker's number or id, as `labctl ps` lists it
    worker: String,
    /// The service to run it in; `workspace` is where the agent works
    #[arg(long, value_name = "NAME", default_value = WORKSPACE)]
    service: String,
}

#[derive(clap::Args)]
pub struct ExecArgs {
    #[command(flatten)]
    target: Target,
    /// The command and its arguments. labctl exits with the command's status
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<String>,
}

pub fn exec(invocation: &Invocation, args: ExecArgs) -> Result<ExitStatus> {
    let quoted = shlex::Quoter::new().allow_nul(true).join(args.command.iter().map(String::as_str)).unwrap_or_default();
    run_in_worker(invocation, &args.target, Exec::new(args.command), EventKind::Exec, &quoted)
}

pub fn shell(invocation: &Invocation, target: &Target) -> Result<ExitStatus> {
    run_in_worker(invocation, target, Exec::shell(START_SHELL), EventKind::Shell, "a shell")
}

/// Records `description` in the ledger, then replaces this process with the command. Returns only if the command
/// could not be started.
fn run_in_worker(
    invocation: &Invocation,
    target: &Target,
    mut exec: Exec,
    kind: EventKind,
    description: &str,
) -> Result<ExitStatus> {
    let access = WorkerAccess::open(invocation, &target.worker, &target.service)?;
    if target.service == WORKSPACE {
        exec = exec.run_as_agent(&access.info);
    }
    exec.service.clone_from(&target.service);
    exec.terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    if exec.terminal
        && let Ok(terminal_type) = std::env::var("TERM")
    {
        exec.environment.extend([("TERM".into(), terminal_type)]);
    }

    access.record(kind, &format!("{description} in `{}` of {}", target.service, access.worker.label()))?;
    let command = access.command(&exec)?;
    // Closes the ledger, since no destructor runs once the process is replaced.
    drop(access);
    Err(command.replace_this_process())
}

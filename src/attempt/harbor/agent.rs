//! Starts and ends the agent of a Harbor task so that what it leaves running is still there for the tests.

use super::enter_phase;
use crate::attempt::workspace::Workspace;
use crate::diagnostic::Result;
use crate::lab::harbor::UNSET_PROXY_FOR_BUSYBOX;
use crate::model::Span;
use crate::runtime::Exec;
use crate::stack::NetworkPhase;

const END_AGENT: &str = include_str!("end_agent.sh");
const END_TIMEOUT: Span = Span::seconds(30);

/// Notes the agent's process for `END_AGENT`, and runs the script `$0` with the prompt as its input.
///
/// The engine closes a command's output when it ends, and a server that then wrote to it would die of SIGPIPE. So where
/// there is bash, the output goes through a reader that lasts.
const START_AGENT: &str = r#"{ echo $$ >/dev/shm/labctl-agent; } 2>/dev/null
command -v bash >/dev/null || exec sh -c "$0" <"$LABCTL_PROMPT"
exec bash -c 'exec > >(cat; exec cat >/dev/null) 2>&1; exec sh -c "$0" <"$LABCTL_PROMPT"' "$0""#;

/// The command for the agent's `script`.
pub fn command(script: &str) -> Exec {
    let start = format!("{UNSET_PROXY_FOR_BUSYBOX}\n{START_AGENT}");
    Exec { on_stdin_closed: Some(END_AGENT), ..Exec::new(["sh", "-c", &start, script]) }
}

/// Ends the agent's own process, if that still runs, and closes the way to the model for everything else.
pub fn end(workspace: &Workspace) -> Result<()> {
    // Only a process of the same user may look at the agent's. A workspace that cannot run the script has stopped, or
    // has been broken by the agent, and the tests will show that.
    let exec = Exec { folder: Some("/".into()), ..Exec::shell(END_AGENT).run_as_agent(workspace.info) };
    let _ = workspace.handle.command(&exec)?.timeout(END_TIMEOUT).capture();
    enter_phase(workspace, NetworkPhase::Checks)
}

//! Runs commands in a ready worker, and gives it files. It needs no batch, and records nothing.

use crate::diagnostic::Result;
use crate::files::Archive;
use crate::model::{Cancel, Span, WorkerInfo};
use crate::process::{Command, Finished};
use crate::runtime::{self, Destination, Exec, WorkerHandle};
use crate::stack::Secrets;

/// The time limit for the stack's own commands: `load`, `prepare`, `preflight` and `versions`.
pub const STACK_COMMAND_TIMEOUT: Span = Span::seconds(300);

/// A worker's workspace, which is the service that the agent works in and the checks run in.
#[derive(Clone, Copy)]
pub struct Workspace<'a> {
    pub handle: &'a dyn WorkerHandle,
    pub info: &'a WorkerInfo,
    /// The values to redact from whatever it prints.
    pub secrets: &'a Secrets,
    /// Stops the commands that run in it.
    pub cancel: &'a Cancel,
}

impl Workspace<'_> {
    /// Builds a command that runs in the worker, and that `self.cancel` stops.
    pub fn command(&self, exec: &Exec) -> Result<Command> {
        Ok(self.handle.command(exec)?.cancel_on(self.cancel))
    }

    /// Runs one of the stack's own commands. Both its streams are in `stdout`, with no secrets.
    pub fn run_script(&self, script: &str) -> Result<Finished> {
        let mut finished =
            self.command(&Exec::shell(script))?.merge_stderr().timeout(STACK_COMMAND_TIMEOUT).capture()?;
        finished.stdout = self.secrets.redact(&finished.stdout);
        Ok(finished)
    }

    /// Whether it can run a command with the user and the folder of `like`.
    pub fn can_run(&self, like: &Exec) -> bool {
        let exec = Exec { user: like.user.clone(), folder: like.folder.clone(), ..Exec::shell(":") };
        let command = self.command(&exec).map(|command| command.timeout(Span::seconds(30)));
        command.and_then(Command::capture).is_ok_and(|finished| finished.succeeded())
    }

    pub fn put_archive(&self, destination: Destination, archive: Archive) -> Result<()> {
        runtime::put(self.handle, self.info, destination, archive)
    }
}

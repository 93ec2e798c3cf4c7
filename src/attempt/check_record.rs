//! Collects the evidence and the output of one run of an assignment's checks, while that goes on.

use crate::model::{Span, Time};
use crate::outcome::{CheckRun, CommandEnd};
use crate::process::Exit;

/// What has been observed of one run of the checks so far.
pub struct CheckRecord {
    pub run: CheckRun,
    /// What the commands printed, each with the name of the file to save it in.
    pub outputs: Vec<(&'static str, String)>,
}

impl CheckRecord {
    pub fn starting_now() -> Self {
        Self { run: CheckRun { started_at: Time::now(), ..CheckRun::default() }, outputs: Vec::new() }
    }
}

/// How a command ended, as evidence. A cancelled one never gets as far as a ruling, so no status means a timeout.
pub fn command_end(exit: Exit, timeout: Span) -> CommandEnd {
    match exit {
        Exit::Status(status) => CommandEnd::Status(status),
        Exit::TimedOut | Exit::Cancelled | Exit::Abandoned => CommandEnd::TimedOut(timeout),
    }
}

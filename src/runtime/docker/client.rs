//! Runs the `docker` program, which knows the operator's contexts and credentials.

use crate::diagnostic::{Error, Result};
use crate::process::{Command, Finished};
use std::fmt::Display;

/// What `docker` and Compose print, in lower case, when they cannot reach the engine. No exit status says so.
const CONNECTION_FAILURES: [&str; 4] = [
    "while trying to connect",
    "cannot connect to the docker daemon",
    "error during connect",
    "failed to connect to the docker api",
];

/// A `docker` command for the operator's current engine.
pub fn docker<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Command {
    with_clean_environment(Command::new("docker")).args(arguments)
}

/// Removes the variables that `docker` and Compose must not inherit, and turns off Docker's usage tips.
pub fn with_clean_environment(mut command: Command) -> Command {
    for (name, _) in std::env::vars_os() {
        if let Ok(name) = name.into_string()
            && must_be_hidden(&name)
        {
            command = command.without_env(name);
        }
    }
    command.env("DOCKER_CLI_HINTS", "false")
}

/// Whether a variable could change which project Compose reads, override a worker's secrets, or let a template pass a
/// real key into a worker.
fn must_be_hidden(variable: &str) -> bool {
    variable.starts_with("COMPOSE_")
        || variable.starts_with("LABCTL_SECRET_")
        || variable.ends_with("_API_KEY")
        || variable.ends_with("_OAUTH_TOKEN")
        || variable.ends_with("_AUTH_TOKEN")
        || variable == "LABCTL_UPSTREAM_PROXY"
}

/// For commands that talk to an engine and have to succeed.
pub trait RequireSuccess {
    /// Runs the command and returns its stdout. `action` completes the error message "could not ...".
    fn run_to(self, action: impl Display) -> Result<String>;
}

impl RequireSuccess for Command {
    fn run_to(self, action: impl Display) -> Result<String> {
        stdout_or_error(self.capture()?, action)
    }
}

/// The stdout of a command that succeeded. Otherwise the error says either that the engine is unreachable, or that
/// labctl could not do `action`.
pub fn stdout_or_error(finished: Finished, action: impl Display) -> Result<String> {
    let stderr = finished.stderr.to_lowercase();
    if !finished.succeeded() && CONNECTION_FAILURES.iter().any(|phrase| stderr.contains(phrase)) {
        return Err(unreachable_error(&finished.stderr));
    }
    finished.required_to(action)
}

/// The error for a failure to connect to the operator's current engine. `error_text` is what the failure said.
pub fn unreachable_error(error_text: &str) -> Error {
    let error = if error_text.to_lowercase().contains("permission denied") {
        Error::broken("the Docker engine refuses this user")
            .hint("join the `docker` group and log in again, or use rootless Docker")
    } else {
        Error::broken("the Docker engine is not answering")
            .hint("start Docker, or point DOCKER_HOST at an engine that is running")
    };
    error.output(error_text)
}

//! The hidden commands with which labctl starts copies of itself as helper processes.
//!
//! A worker that an earlier release started may outlive an upgrade, and its supervisor then starts the new program
//! with the old arguments. So the `__worker` forms must stay as they are.

use std::path::PathBuf;

/// Stands for the engine's socket in `DockerExec` when the engine is on another machine.
const NO_SOCKET: &str = "-";

/// The job that a helper process is started to do.
#[derive(Clone, Debug, PartialEq)]
pub enum HelperCommand {
    /// Keeps the services of one worker running on this machine. The folder holds that worker's files.
    Supervisor { folder: PathBuf },
    /// Is the first process of one service on this machine. The settings are JSON.
    ServiceInit { settings: String },
    /// Asks the service's first process, which listens on `socket`, to run a command. The request is JSON.
    HostExec { socket: PathBuf, request: String },
    /// Runs a command in a Docker container.
    DockerExec(DockerExec),
    /// Runs `kubectl` with these arguments, which are those of a `kubectl exec`.
    KubectlExec { success: SuccessSignal, arguments: Vec<String> },
}

/// A command to run in a Docker container, and where to find that container.
#[derive(Clone, Debug, PartialEq)]
pub struct DockerExec {
    /// The engine's socket, or `None` for an engine on another machine.
    pub socket: Option<String>,
    pub container: String,
    /// Any of `--user=USER` and `--workdir=FOLDER`.
    pub flags: Vec<String>,
    /// Each as `NAME=value`.
    pub variables: Vec<String>,
    /// The program and its arguments.
    pub command: Vec<String>,
}

/// How a command that `kubectl exec` runs shows that it has succeeded.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum SuccessSignal {
    /// By the status 0, which kubectl can also give when its connection is cut.
    StatusZero,
    /// By a special status that a shell around the command gives, and that a cut connection cannot.
    SpecialStatus,
}

impl HelperCommand {
    /// Reads labctl's own arguments. `None` if they are not a helper's.
    pub fn parse(arguments: &[String]) -> Option<Self> {
        let words: Vec<&str> = arguments.iter().map(String::as_str).collect();
        let owned = |words: &[&str]| words.iter().map(|word| (*word).to_owned()).collect();
        match words[..] {
            ["__worker", "supervise", folder] => Some(Self::Supervisor { folder: folder.into() }),
            ["__worker", "init", settings] => Some(Self::ServiceInit { settings: settings.into() }),
            ["__worker", "exec", socket, request] => {
                Some(Self::HostExec { socket: socket.into(), request: request.into() })
            }
            ["__exec", socket, container, ref rest @ ..] => {
                let separator = rest.iter().position(|word| *word == "--")?;
                let flag_count = rest[..separator].iter().take_while(|word| word.starts_with("--")).count();
                Some(Self::DockerExec(DockerExec {
                    socket: if socket == NO_SOCKET { None } else { Some(socket.into()) },
                    container: container.into(),
                    flags: owned(&rest[..flag_count]),
                    variables: owned(&rest[flag_count..separator]),
                    command: owned(&rest[separator + 1..]),
                }))
            }
            ["__kubectl", success, ref rest @ ..] => {
                Some(Self::KubectlExec { success: success.parse().ok()?, arguments: owned(rest) })
            }
            _ => None,
        }
    }

    /// The arguments that make labctl this helper.
    pub fn arguments(&self) -> Vec<String> {
        match self {
            Self::Supervisor { folder } => vec!["__worker".into(), "supervise".into(), folder.display().to_string()],
            Self::ServiceInit { settings } => vec!["__worker".into(), "init".into(), settings.clone()],
            Self::HostExec { socket, request } => {
                vec!["__worker".into(), "exec".into(), socket.display().to_string(), request.clone()]
            }
            Self::DockerExec(DockerExec { socket, container, flags, variables, command }) => {
                let socket = socket.as_deref().unwrap_or(NO_SOCKET);
                let start = vec!["__exec".into(), socket.into(), container.clone()];
                [start, flags.clone(), variables.clone(), vec!["--".into()], command.clone()].concat()
            }
            Self::KubectlExec { success, arguments } => {
                [vec!["__kubectl".into(), success.to_string()], arguments.clone()].concat()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split(' ').map(str::to_owned).collect()
    }

    #[test]
    fn every_helper_reads_back_from_its_arguments() {
        for line in [
            "__worker supervise /state/w1",
            "__worker init {}",
            "__worker exec /state/w1/db.sock {}",
            "__exec /run/docker.sock c1 --user=0 A=b -- grep -- --help",
            "__exec - c1 -- true",
            "__kubectl special-status exec pod -- true",
        ] {
            assert_eq!(HelperCommand::parse(&words(line)).unwrap().arguments(), words(line));
        }
    }

    #[test]
    fn an_operators_command_is_not_read_as_a_helper() {
        for line in ["exec 1 -- __worker init {}", "run", "__worker", "__exec - c1 true"] {
            assert_eq!(HelperCommand::parse(&words(line)), None, "{line}");
        }
    }
}

//! Describes a command that is to run inside one of a worker's services.
//!
//! The default service is the workspace, which the agent runs in. A runtime may run the command through a helper
//! process: a copy of labctl that passes on the command's streams and its exit status.

use crate::model::WorkerInfo;
use crate::stack::WORKSPACE;

/// The exit status by which a helper process says that it lost its connection to the command that it was running.
pub const LOST_CONNECTION_STATUS: i32 = 254;

/// A command for a worker. `WorkerHandle::command` turns it into one that can be run from this machine.
#[derive(Clone, Debug)]
pub struct Exec {
    pub service: String,
    /// The program and its arguments.
    pub arguments: Vec<String>,
    /// Further variables, as names and values. They show in a command line, so none may be secret.
    pub environment: Vec<(String, String)>,
    /// Whether it gets a terminal.
    pub terminal: bool,
    /// Whether stdin controls the command instead of being its input. The command then starts when a line arrives.
    /// If stdin closes before the command ends, as it does when labctl dies, everything in the service is killed.
    pub is_controlled_by_stdin: bool,
    /// A shell script to run in place of killing everything when stdin closes.
    pub on_stdin_closed: Option<&'static str>,
    /// The user to run it as, in place of the service's. Only Docker honours this and `folder`.
    pub user: Option<String>,
    /// The folder to start it in, in place of the service's.
    pub folder: Option<String>,
}

impl Exec {
    /// A command that runs in the workspace's work folder.
    pub fn new<S: Into<String>>(arguments: impl IntoIterator<Item = S>) -> Self {
        let arguments = arguments.into_iter().map(Into::into).collect();
        Self {
            service: WORKSPACE.into(),
            arguments,
            environment: Vec::new(),
            terminal: false,
            is_controlled_by_stdin: false,
            on_stdin_closed: None,
            user: None,
            folder: None,
        }
    }

    /// A shell script that runs in the workspace's work folder.
    pub fn shell(script: &str) -> Self {
        Self::new(["sh", "-c", script])
    }

    /// Makes it run as the agent's user, in the folder in which the agent starts.
    pub fn run_as_agent(self, info: &WorkerInfo) -> Self {
        Self { user: info.agent_user.clone(), folder: info.agent_folder.clone(), ..self }
    }

    /// Makes it run as root, in a folder that is sure to exist.
    pub fn run_as_root(self) -> Self {
        Self { user: Some("0".into()), folder: Some("/".into()), ..self }
    }

    /// The command line to run in a container. `kill_all` is a shell command that ends every process there.
    ///
    /// Killing the client on this machine leaves a container's process running. So where stdin controls the command,
    /// it is wrapped in a shell that watches stdin from inside the container.
    pub(super) fn container_command(&self, kill_all: &str) -> Vec<String> {
        if !self.is_controlled_by_stdin {
            return self.arguments.clone();
        }
        let stop = self.on_stdin_closed.unwrap_or(kill_all);
        let script = [
            // Wait for the line that says to start, and move stdin to descriptor 3.
            "read -r _ || exit 137; exec 3<&0 </dev/null;",
            // In the background, stop the command once stdin closes.
            &format!("(read -r _ <&3; {stop}\n) >/dev/null 2>&1 & w=$!;"),
            // Run the command, end the watcher, and pass on the command's status.
            r#""$@" 3<&-; s=$?; { kill -9 $w; wait $w; } 2>/dev/null; exit $s"#,
        ];
        let mut words = vec!["sh".into(), "-c".into(), script.join(" "), "sh".into()];
        words.extend(self.arguments.clone());
        words
    }

    /// The flags of `docker exec` for `user` and `folder`.
    pub(super) fn docker_flags(&self) -> Vec<String> {
        let user = self.user.iter().map(|user| format!("--user={user}"));
        user.chain(self.folder.iter().map(|folder| format!("--workdir={folder}"))).collect()
    }

    /// The variables, each as `NAME=value`.
    pub(super) fn variable_definitions(&self) -> Vec<String> {
        self.environment.iter().map(|(name, value)| format!("{name}={value}")).collect()
    }
}

/// The status that a helper exits with for a command that exited with `status`.
///
/// It is never the status for a lost connection, or an agent could earn a retry by exiting with that.
pub fn helper_exit_status(status: i32) -> i32 {
    if status == LOST_CONNECTION_STATUS { LOST_CONNECTION_STATUS + 1 } else { status }
}

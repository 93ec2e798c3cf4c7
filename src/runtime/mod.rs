//! What workers run on.

mod docker;
mod finding;
mod host;
mod kubernetes;
mod places;
mod ready;
mod recipe;
mod save;
mod service;

pub use docker::Docker;
pub use finding::{Finding, Severity, free_space};
pub use host::{Host, Sandbox};
pub use kubernetes::Kubernetes;
pub use ready::start;
pub use recipe::software_of;

use finding::version_numbers;
pub use places::cache_home;
use places::{read_lab_file, state_home};

use crate::diagnostic::Result;
use crate::files::{Archive, FileSet, Saver};
use crate::model::{Cancel, LabId, Limits, Observer, Pins, RuntimeKind, Site, Size, Span, Usage, WorkerId};
use crate::outcome::{Interference, OutsideAct};
use crate::process::Command;
use crate::stack::{Capacity, Project, WORKSPACE};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

const COPY_TIMEOUT: Span = Span::seconds(15 * 60);
/// The status of a helper that has lost the command that it was running.
const LOST: i32 = 254;
const LAB_LABEL: &str = "labctl.lab";
const WORKER_LABEL: &str = "labctl.worker";

/// Every method takes a worker's id, because `up` and `down` may be different processes.
pub trait Runtime: Send + Sync {
    fn kind(&self) -> RuntimeKind;

    /// Fails, saying why, when the runtime cannot be used on this machine.
    fn probe(&self) -> Result<Probe>;

    /// Refuses by name what the runtime cannot honour.
    fn accepts(&self, project: &Project) -> Result<()>;

    /// Fetches or builds what the project needs and pins it, keeping the pins that still hold.
    fn prepare(&self, blueprint: &Blueprint, observer: &dyn Observer, cancel: &Cancel) -> Result<Pins>;

    /// Creates a worker without waiting for it to be ready. After a failure, call `down`.
    fn up(&self, worker: &WorkerId, blueprint: &Blueprint, launch: &Launch) -> Result<Site>;

    /// Waits a while for one of the worker's services to change, and returns false once it can no longer tell.
    fn changes(&self, _worker: &WorkerId) -> Option<Box<dyn FnMut() -> bool>> {
        None
    }

    /// Empty for a worker that does not exist.
    fn services(&self, worker: &WorkerId) -> Result<Vec<ServiceState>>;

    /// What the runtime has seen of the worker from outside it. `states` is how its services stand now, and may
    /// be empty for a quick look. Outages count from `since`.
    fn witness(&self, _worker: &WorkerId, _states: &[ServiceState], _since: Instant) -> Witness {
        Witness::default()
    }

    /// What each running service has used, by name.
    fn usage(&self, worker: &WorkerId) -> Result<BTreeMap<String, Usage>>;

    /// How much disk the workspace can be seen to take.
    fn disk_used(&self, worker: &WorkerId, cancel: &Cancel) -> Result<Size>;

    /// A command on this machine that runs `exec` in the worker, passing on its streams and its status.
    fn command(&self, worker: &WorkerId, exec: &Exec) -> Result<Command>;

    fn logs(&self, worker: &WorkerId, request: &LogRequest, sink: &mut dyn Write) -> Result<()>;

    /// False only if the workspace's temporary folder is known to have no such file, which spares a command.
    fn may_have_temporary_file(&self, _worker: &WorkerId, _name: &str) -> bool {
        true
    }

    /// Returns once every process that was started in the workspace is dead. Its files stay.
    fn stop_workspace(&self, worker: &WorkerId) -> Result<()>;

    fn start_workspace(&self, worker: &WorkerId) -> Result<()>;

    fn put(&self, worker: &WorkerId, site: &Site, destination: Destination, archive: Archive) -> Result<()>;

    /// Deletes the supplies whose names begin with `prefix` from a running workspace.
    fn withdraw(&self, worker: &WorkerId, site: &Site, prefix: &str) -> Result<()>;

    /// Copies out the work folder of a stopped workspace.
    fn save(&self, worker: &WorkerId, site: &Site, saver: &mut Saver) -> Result<()>;

    /// Returns once nothing of the worker is left. A worker that does not exist is no error.
    fn down(&self, worker: &WorkerId) -> Result<()>;

    /// This lab's workers of which anything exists.
    fn list(&self) -> Result<Vec<WorkerId>>;

    /// False while the worker's own host is silent, though the runtime has others.
    fn is_reachable(&self, _worker: &WorkerId) -> bool {
        true
    }

    /// The hosts of which nothing is known, since they do not answer.
    fn silent_hosts(&self) -> Vec<String> {
        Vec::new()
    }

    /// How many workers the hosts that answer may hold, if the operator has said.
    fn slots(&self) -> Option<usize> {
        None
    }

    /// Takes one of those slots, before `up`. False if the worker must wait for one.
    fn place(&self, _worker: &WorkerId, _when_full: WhenFull) -> Result<bool> {
        Ok(true)
    }

    /// The listed host that the worker was placed on.
    fn host_of(&self, _worker: &WorkerId) -> Option<String> {
        None
    }

    /// Has `place` pass over these hosts for as long as any other answers.
    fn avoid_hosts(&self, _hosts: Vec<String>) {}

    fn has_listed_hosts(&self) -> bool {
        self.slots().is_some()
    }

    /// What could keep `workers` copies of the project from running. Changes nothing.
    fn diagnose(&self, blueprint: &Blueprint, workers: usize) -> Vec<Finding>;
}

/// What a runtime can say of a worker that nothing in the worker could have made up.
#[derive(Default)]
pub struct Witness {
    pub interference: Vec<Interference>,
    pub engine_was_down: bool,
}

/// The lab that a runtime acts for.
#[derive(Clone)]
pub struct Owner {
    pub id: LabId,
    pub root: PathBuf,
    /// Holds a folder for each worker, with its rendered project.
    pub workers: PathBuf,
}

impl Owner {
    fn folder(&self, worker: &WorkerId) -> PathBuf {
        self.workers.join(worker.as_ref())
    }
}

#[derive(Clone)]
pub struct Probe {
    /// What one worker can be given at most. `None` where a cluster decides.
    pub capacity: Option<Capacity>,
    /// Among how many such machines the workers are spread.
    pub machines: usize,
    pub versions: Pins,
    /// Where workers' files are, if that is on this machine.
    pub data: Option<PathBuf>,
}

/// The pin that tells one engine, or one namespace of a cluster, from another.
pub const ENGINE_PIN: &str = "engine id";

pub struct Blueprint<'a> {
    pub project: &'a Project,
    pub templates: &'a FileSet,
    pub pins: &'a Pins,
}

/// What bounds the start of one worker.
pub struct Launch<'a> {
    pub ready_timeout: Span,
    /// The longest that labctl could need the worker for.
    pub lifetime: Span,
    pub when_full: WhenFull,
    /// How many of the batch's workers a machine has at once.
    pub crowd: u32,
    /// Called once the worker exists, and is only waited for.
    pub on_created: &'a (dyn Fn() + Sync),
    pub observer: &'a dyn Observer,
    pub cancel: &'a Cancel,
}

/// What to do when the runtime has no room for a worker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhenFull {
    Wait,
    Refuse,
    /// For a worker that others wait for before they can make room.
    Exceed,
}

#[derive(Clone, Copy)]
pub enum Destination {
    /// Written as the workspace's user.
    Work,
    /// Read-only to a workspace that is not root.
    Supplies,
    /// What the documentation's server serves.
    Docs,
}

#[derive(Clone, Debug)]
pub struct Exec {
    pub service: String,
    pub arguments: Vec<String>,
    /// These show in a command line, so none may be secret.
    pub environment: Vec<(String, String)>,
    pub terminal: bool,
    /// Stdin is only a lifeline. The command starts when a line arrives on it, and if it closes before the
    /// command ends, as when labctl dies, everything in the service is killed.
    pub tethered: bool,
}

impl Exec {
    /// Runs in the workspace's work folder.
    pub fn new<S: Into<String>>(arguments: impl IntoIterator<Item = S>) -> Self {
        let arguments = arguments.into_iter().map(Into::into).collect();
        Self { service: WORKSPACE.into(), arguments, environment: Vec::new(), terminal: false, tethered: false }
    }

    pub fn shell(script: &str) -> Self {
        Self::new(["sh", "-c", script])
    }

    /// What to run in a container. Killing the client leaves that running, so a tether's watcher inside runs `kill`.
    fn words(&self, kill: &str) -> Vec<String> {
        let tether = format!(
            r#"read -r _ || exit 137; exec 3<&0 </dev/null; (read -r _ <&3; {kill}) >/dev/null 2>&1 & w=$!; "$@" 3<&-; s=$?; {{ kill -9 $w; wait $w; }} 2>/dev/null; exit $s"#
        );
        let start = self.tethered.then(|| ["sh", "-c", &tether, "sh"].map(str::to_owned));
        start.into_iter().flatten().chain(self.arguments.clone()).collect()
    }
}

#[derive(Default)]
pub struct LogRequest<'a> {
    pub service: &'a str,
    pub last_lines: Option<usize>,
    /// Keeps reading until this is requested or the service ends.
    pub follow: Option<&'a Cancel>,
    /// Leaves out what is older by the runtime's own clock, and begins each line with its time and a space.
    /// Only the runtimes that can run a gateway honour it.
    pub timed_since: Option<jiff::Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Status {
    /// Not started yet, or not healthy yet.
    Starting,
    /// Running, and healthy if it has a health check.
    Ready,
    Unhealthy,
    Exited,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServiceState {
    pub name: String,
    pub status: Status,
    pub exit_status: Option<i32>,
    pub restarts: u32,
    pub out_of_memory: bool,
    /// What the last health check printed.
    pub health_output: String,
    pub limits: Limits,
    /// Set where the state itself shows that someone outside the worker has been at the service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interference: Option<OutsideAct>,
}

impl ServiceState {
    pub fn vanished(name: &str) -> Self {
        Self {
            name: name.into(),
            status: Status::Exited,
            exit_status: None,
            restarts: 0,
            out_of_memory: false,
            health_output: String::new(),
            limits: Limits::default(),
            interference: None,
        }
    }
}

/// How much the folders take, as the workspace sees them.
fn measure_folders(runtime: &dyn Runtime, worker: &WorkerId, folders: &[&str], cancel: &Cancel) -> Result<Size> {
    if folders.is_empty() {
        return Ok(Size(0));
    }
    let report = runtime
        .command(worker, &Exec::new([&["du", "-s", "-k", "-x"], folders].concat()))?
        .cancel_on(cancel)
        .capture()?;
    let kibibytes = report.stdout.lines().filter_map(|line| line.split_whitespace().next()?.parse::<u32>().ok());
    Ok(Size(kibibytes.map(u64::from).sum::<u64>() * 1024))
}

/// A command's status as a helper passes it on. An agent must not be able to earn a retry by it.
fn own_status(status: i32) -> i32 {
    if status == LOST { LOST + 1 } else { status }
}

/// Runs one of labctl's hidden helper programs if the arguments ask for one, and returns its exit status.
pub fn internal(arguments: &[String]) -> Option<Result<i32>> {
    host::internal(arguments).or_else(|| docker::exec::run(arguments)).or_else(|| kubernetes::relay::run(arguments))
}

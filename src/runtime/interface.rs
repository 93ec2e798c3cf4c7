//! The traits that every runtime implements, one for each kind of caller.
//!
//! A runtime is what workers run on. Everything here finds a worker by its id alone, because the process that takes
//! a worker down may not be the one that started it.

use super::destination::ReadOnlyFolder;
use super::diagnosis::Diagnosis;
use super::exec::Exec;
use super::info::RuntimeInfo;
use super::launch::{LaunchOptions, WhenFull, WorkerSpec};
use super::origin::FoundWorker;
use super::state::{LogRequest, OutsideObservations, ServiceState};
use crate::diagnostic::{Error, Result};
use crate::files::{Archive, Saver};
use crate::model::{BatchId, Cancel, Observer, Pins, RuntimeKind, Size, Usage, WorkerId, WorkerInfo};
use crate::outcome::KillScope;
use crate::process::Command;
use crate::stack::ComposeProject;
use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::time::Instant;

/// A whole runtime, as a batch holds it.
pub trait Runtime: RuntimeSetup + WorkerLifecycle + Send + Sync {
    /// The means to spread workers over the hosts in the lab's `hosts.yaml`. `None` if this runtime uses no such list.
    fn placement(&self) -> Option<&dyn HostPlacement> {
        None
    }
}

/// What is asked of a runtime before any worker starts: by `doctor`, and when a batch is created or opened.
pub trait RuntimeSetup {
    /// Its name, for the ledger and for messages. To learn what it can do, ask `probe`.
    fn kind(&self) -> RuntimeKind;

    /// Finds out what it offers. Fails, saying why, when it cannot be used from this machine.
    fn probe(&self) -> Result<RuntimeInfo>;

    /// Fails if the project has a key that this runtime cannot honour, and names that key.
    fn accepts(&self, project: &ComposeProject) -> Result<()>;

    /// Fetches or builds the software that the project needs, and returns its exact versions as pins.
    /// A version that `spec` has pinned already is kept if it is still available.
    fn prepare(&self, spec: &WorkerSpec, observer: &dyn Observer, cancel: &Cancel) -> Result<Pins>;

    /// Lists what could keep `workers` copies of the project from running. Changes nothing.
    fn diagnose(&self, spec: &WorkerSpec, workers: usize) -> Vec<Diagnosis>;

    /// The error for a batch whose workers are on the engine or cluster `pinned`, which is not the one in use now.
    fn wrong_engine_error(&self, batch: &BatchId, pinned: &str) -> Error {
        Error::broken(format!("the batch {batch} ran on {pinned}"))
    }
}

/// Creates, finds and removes workers.
pub trait WorkerLifecycle {
    /// Creates a worker without waiting for it to be ready. After a failure, call `down`.
    fn up(&self, worker: &WorkerId, spec: &WorkerSpec, launch: &LaunchOptions) -> Result<WorkerInfo>;

    /// A handle on one worker. Making one is free, and does not check that the worker exists.
    fn worker<'a>(&'a self, id: &'a WorkerId) -> Box<dyn WorkerHandle + 'a>;

    /// Removes a worker, and returns once nothing of it is left. A worker that does not exist is no error.
    fn down(&self, worker: &WorkerId) -> Result<()>;

    /// The workers of which anything exists, those of other labs included.
    fn list(&self) -> Result<Vec<FoundWorker>>;
}

/// A call that waits a short while for one of a worker's services to change. It returns false once it can no longer
/// tell, and the caller then polls.
pub type ChangeWatcher = Box<dyn FnMut() -> bool>;

/// Reads a tar stream.
pub type TarReader<'a> = dyn FnMut(&mut dyn Read) -> io::Result<()> + 'a;

pub(super) fn only_on_docker() -> Error {
    Error::bad_input("a Harbor task runs only on Docker").hint("use --runtime docker")
}

/// Observes one worker, and runs commands and moves files in it.
///
/// The workspace is the service that the agent runs in. Its supplies are the read-only folder with the prompt, the
/// hints and the checks.
pub trait WorkerHandle {
    /// The state of each of its services. Empty for a worker that does not exist.
    fn services(&self) -> Result<Vec<ServiceState>>;

    /// Begins to watch its services. `None` if the runtime does not report changes.
    fn watch_changes(&self) -> Option<ChangeWatcher> {
        None
    }

    /// What the runtime has seen of the worker from outside it. `states` is the present state of its services, and may
    /// be empty for a quicker, partial answer. Only outages after `since` count.
    fn outside_observations(&self, _states: &[ServiceState], _since: Instant) -> OutsideObservations {
        OutsideObservations::default()
    }

    /// False while the machine that it is on does not answer, although the runtime has other machines that may.
    fn is_reachable(&self) -> bool {
        true
    }

    /// What each running service has used, by name.
    fn usage(&self) -> Result<BTreeMap<String, Usage>>;

    /// The disk that is taken in the places that the workspace can write to. `max-disk` counts all of it.
    ///
    /// Those are its writable volumes, and whatever it has added to its own root file system. A tmpfs, which is memory,
    /// does not count. Nor do its image, labctl's supplies, or the files and logs of other services.
    fn disk_used(&self, cancel: &Cancel) -> Result<Size>;

    /// The same for each of the other services, by name. `max-disk` counts what these figures grow by.
    ///
    /// A volume that several services share counts only once, and for the workspace if that can write to it. A service
    /// that cannot be measured at present is left out.
    fn services_disk_used(&self, cancel: &Cancel) -> Result<BTreeMap<String, Size>>;

    /// The total memory of the machine that the worker is on. `None` if that is not known.
    fn machine_memory(&self) -> Option<Size> {
        None
    }

    /// The services in which the kernel is known to have killed a process for lack of memory, by name. `states` is
    /// their present state, and may be empty for a quicker answer that can be a moment behind.
    fn memory_kills(&self, _states: &[ServiceState]) -> BTreeMap<String, KillScope> {
        BTreeMap::new()
    }

    /// A command on this machine that runs `exec` in the worker, passing on its streams and its exit status.
    fn command(&self, exec: &Exec) -> Result<Command>;

    /// Writes one service's log to `sink`.
    fn logs(&self, request: &LogRequest, sink: &mut dyn Write) -> Result<()>;

    /// False only if the workspace's temporary folder is known to have no such file, which saves running a command.
    fn may_have_temporary_file(&self, _name: &str) -> bool {
        true
    }

    /// Returns once every process that was started in the workspace is dead. Its files stay.
    fn stop_workspace(&self) -> Result<()>;

    /// Makes a stopped workspace able to run commands again.
    fn start_workspace(&self) -> Result<()>;

    /// Unpacks files into a folder that the workspace cannot write to. Use `runtime::put`, which covers all folders.
    fn put_read_only(&self, info: &WorkerInfo, folder: ReadOnlyFolder, archive: Archive) -> Result<()>;

    /// A command that runs a shell script with the right to change the supplies folder, whose path it has in `$0`.
    fn script_on_supplies(&self, info: &WorkerInfo, script: &str) -> Result<Command>;

    /// Unpacks files anywhere in the workspace, as root, using none of the workspace's own programs.
    fn copy_in(&self, _folder: &str, _archive: Archive) -> Result<()> {
        Err(only_on_docker())
    }

    /// Gives `reader` a file or folder of a service as a tar stream, using none of the service's own programs. `None` if
    /// there is nothing at `path`. A path that ends in `/.` gives only a folder's contents.
    fn copy_out(&self, _service: &str, _path: &str, _reader: &mut TarReader) -> Result<Option<io::Result<()>>> {
        Err(only_on_docker())
    }

    /// Copies out the work folder of a stopped workspace.
    fn save(&self, info: &WorkerInfo, saver: &mut Saver) -> Result<()>;
}

/// Spreads workers over the hosts that the operator has listed, each of which has a number of slots. A slot is
/// room for one worker.
pub trait HostPlacement {
    /// How many workers the hosts that answer may hold.
    fn slots(&self) -> usize;

    /// Takes a slot for a worker, before `up`. False if the worker must wait for one.
    fn place(&self, worker: &WorkerId, when_full: WhenFull) -> Result<bool>;

    /// The name of the host that the worker was placed on.
    fn host_of(&self, worker: &WorkerId) -> Option<String>;

    /// Makes `place` pass over these hosts for as long as any other answers.
    fn avoid_hosts(&self, hosts: Vec<String>);

    /// The names of the hosts that do not answer.
    fn unreachable_hosts(&self) -> Vec<String>;
}

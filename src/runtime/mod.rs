//! What workers run on: Docker, this machine's own processes, or Kubernetes.
//!
//! `interface` has the traits that all of them implement. The other files at this level hold what they share.

mod destination;
mod diagnosis;
mod docker;
mod exec;
mod helper;
mod host;
mod image_names;
mod info;
mod interface;
mod kubernetes;
mod lab_file;
mod launch;
mod origin;
mod places;
mod ready;
mod save;
mod service;
mod state;
mod transfer;
mod usage;
mod user;
mod version;

pub use destination::{Destination, ReadOnlyFolder};
pub use diagnosis::{Diagnosis, Severity};
pub use docker::Docker;
pub use exec::Exec;
pub use helper::HelperCommand;
pub use host::{Host, HostSandbox};
pub use image_names::software_of;
pub use info::{RuntimeInfo, WorkerMemory, free_memory};
pub use interface::{ChangeWatcher, HostPlacement, Runtime, RuntimeSetup, TarReader, WorkerHandle, WorkerLifecycle};
pub use kubernetes::Kubernetes;
pub use launch::{LaunchOptions, OwningLab, WhenFull, WorkerSpec};
pub use origin::{FoundWorker, WorkerOrigin};
pub use places::{cache_home, state_home};
pub use ready::start;
pub use save::GAVE_UP_REASON;
pub use state::{LogRequest, OutsideObservations, ServiceState, ServiceStatus};
pub use transfer::{COPY_TIMEOUT, put, remove_supplies, unpack};

use crate::diagnostic::Result;
use exec::{LOST_CONNECTION_STATUS, helper_exit_status};
use lab_file::{LabFile, read_lab_file};
use launch::{LAB_LABEL, WORKER_LABEL};
use version::Version;

/// Makes this process one of the runtimes' helpers, and returns the exit status that it is to end with.
pub fn run_helper(helper: &HelperCommand) -> Result<i32> {
    match helper {
        HelperCommand::Supervisor { folder } => host::run_supervisor(folder),
        HelperCommand::ServiceInit { settings } => host::run_init(settings),
        HelperCommand::HostExec { socket, request } => host::run_exec(socket, request),
        HelperCommand::DockerExec(exec) => docker::exec::run(exec),
        HelperCommand::KubectlExec { success, arguments } => kubernetes::relay::run(*success, arguments),
    }
}

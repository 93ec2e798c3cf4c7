//! What a runtime is given in order to start a worker.

use crate::files::FileSet;
use crate::model::{Cancel, LabId, Observer, Pins, Span, WorkerId};
use crate::stack::ComposeProject;
use std::path::PathBuf;
use std::time::Duration;

/// The label with the lab's id, on everything that a runtime creates. labctl removes only what has its own lab's id.
pub const LAB_LABEL: &str = "labctl.lab";
/// The label with the id of the worker that something belongs to.
pub const WORKER_LABEL: &str = "labctl.worker";

/// The lab that a runtime acts for.
#[derive(Clone)]
pub struct OwningLab {
    pub id: LabId,
    /// The lab's folder.
    pub root: PathBuf,
    /// The folder that holds a folder for each worker.
    pub workers: PathBuf,
}

impl OwningLab {
    /// The folder in the lab that holds a worker's rendered project, and whatever its runtime notes about it.
    pub(super) fn folder(&self, worker: &WorkerId) -> PathBuf {
        self.workers.join(worker.as_ref())
    }
}

/// What a worker is made from.
pub struct WorkerSpec<'a> {
    /// The rendered Compose file.
    pub project: &'a ComposeProject,
    /// The lab's `templates/` folder, which holds the files that images are built from.
    pub templates: &'a FileSet,
    /// The exact images and programs to use.
    pub pins: &'a Pins,
}

/// The limits on the start of one worker, and where to report on it.
pub struct LaunchOptions<'a> {
    /// How long its services may take to get ready.
    pub ready_timeout: Span,
    /// How late it may be seen to be ready, since nobody is waiting for it yet.
    pub slack: Duration,
    /// The longest that labctl could need the worker for.
    pub lifetime: Span,
    pub when_full: WhenFull,
    /// How many of the batch's workers one machine has at once.
    pub workers_per_machine: u32,
    /// Called once the worker exists, when all that is left is to wait for its services.
    pub on_created: &'a (dyn Fn() + Sync),
    pub observer: &'a dyn Observer,
    pub cancel: &'a Cancel,
}

/// What to do when the runtime has no room for a worker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhenFull {
    Wait,
    Refuse,
    /// Start it anyway. This is for a worker, such as a grader, that others wait for before they can make room.
    Exceed,
}

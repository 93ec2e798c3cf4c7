//! The lab: a folder with the operator's files and, under `.labctl/`, labctl's own state.
//!
//! [`Lab`] knows where everything is. The submodules read the operator's files: a [`Plan`] resolves to a batch's
//! settings, which hold a [`Selection`] for each variant, which gives a [`Setup`] for each assignment.

mod ablation;
mod assignment;
mod batch_name;
mod blank_agent;
pub mod compose;
mod copied_gateway;
mod deadline;
pub mod guidance;
pub mod harbor;
mod improvement;
mod names;
mod normalise;
mod plan;
mod prices;
mod search;
mod selection;
mod settings;
mod setup;
pub mod shipped;
mod store;
mod submission;
mod variant;

pub use assignment::{Assignment, CheckFormat, GradingMode};
pub use batch_name::checked_batch_name;
pub use improvement::{BaselineVariant, ImprovePlan, ImprovementStep, ImprovementTerms};
pub use plan::{DEFAULT_VARIANT, Plan, check_trial_count};
pub use prices::{PRICES_FILE, read_prices};
pub use selection::{DEFAULT_STACK, Selection};
pub use settings::{BatchPolicy, BatchSettings, MAX_WORKERS, ReviewTerms};
pub use setup::Setup;
pub use store::Store;

use crate::diagnostic::{Error, ErrorContext, Result};
use crate::files::{FileSet, FileSource, STATE_FOLDER};
use crate::model::{BatchId, WorkerId};
use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// A lab's folder, by its canonical path.
pub struct Lab {
    root: PathBuf,
}

impl Lab {
    pub fn open(folder: &Path) -> Result<Self> {
        match folder.canonicalize() {
            Ok(root) if root.is_dir() => Ok(Self { root }),
            _ => Err(Error::bad_input(format!("the lab {} is not a folder", folder.display()))
                .hint("create it; an empty folder is a working lab")),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// `.labctl/`, which holds all of labctl's own files.
    pub fn state_folder(&self) -> PathBuf {
        self.root.join(STATE_FOLDER)
    }

    /// Creates `.labctl/`. Only its owner may read it, because it holds passwords and hidden checks.
    pub fn create_state_folder(&self) -> Result<()> {
        let folder = self.state_folder();
        let action = format!("create {}", folder.display());
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).doing(&action)?;
        fs::write(folder.join(".gitignore"), "*\n").doing(&action)
    }

    pub fn ledger_path(&self) -> PathBuf {
        self.state_folder().join("ledger.db")
    }

    pub fn store(&self) -> Store {
        Store::new(self.state_folder().join("store"))
    }

    /// The file that takes the output of a batch that runs in the background.
    pub fn batch_log(&self, batch: &BatchId) -> PathBuf {
        self.state_folder().join(format!("{batch}.log"))
    }

    /// The folder for the patch and the page that a batch of `improve` ends with.
    pub fn improvement_folder(&self, batch: &BatchId) -> PathBuf {
        self.state_folder().join("improvements").join(batch.as_ref())
    }

    /// The folder for the output of the latest control: a run of the checks with this digest on work that is known to
    /// be sound. `work` says which work, such as `solution`.
    pub fn control_folder(&self, checks_digest: &str, work: &str) -> PathBuf {
        self.controls_folder(checks_digest).join(work)
    }

    /// The folder for the controls of the checks with this digest.
    pub fn controls_folder(&self, checks_digest: &str) -> PathBuf {
        self.state_folder().join("controls").join(checks_digest)
    }

    /// The folder for what is saved from a worker that the ledger has no attempt for.
    pub fn rescue_folder(&self, worker: &WorkerId) -> PathBuf {
        self.state_folder().join("rescued").join(worker.as_ref())
    }

    pub fn workers_folder(&self) -> PathBuf {
        self.state_folder().join("workers")
    }

    pub fn worker_folder(&self, worker: &WorkerId) -> PathBuf {
        self.workers_folder().join(worker.as_ref())
    }

    /// The files below `folder`: those shipped in the binary, with the lab's own in place of any of the same name.
    pub fn files(&self, folder: &str) -> Result<FileSet> {
        let mut files = shipped::files().folder(folder);
        let own_files = FileSet::from_folder(&self.root.join(folder))?;
        files.insert_all("", &normalise::normalise(folder, &own_files)?);
        if folder == "templates" {
            copied_gateway::bring_up_to_date(&mut files, &shipped::files().folder(folder))?;
        }
        Ok(files)
    }

    /// The lab's `prices.yaml`, which may also be named `prices.yml`. The set is empty if there is none.
    pub fn prices_file(&self) -> Result<FileSet> {
        let mut files = FileSet::default();
        for name in [PRICES_FILE, "prices.yml"] {
            let path = self.root.join(name);
            if !path.exists() {
                continue;
            }
            if !files.is_empty() {
                return Err(
                    Error::bad_input(format!("there are both {PRICES_FILE} and {name}")).hint("remove one of them")
                );
            }
            let bytes = fs::read(&path).doing(format!("read {name}"))?;
            files.insert(PRICES_FILE, FileSource::Memory(bytes.into()));
        }
        Ok(files)
    }

    /// The names of the folders directly below `folder`, shipped or the lab's own. Hidden ones are left out.
    pub fn subfolder_names(&self, folder: &str) -> BTreeSet<String> {
        let shipped = shipped::files().folder(folder);
        let mut names: BTreeSet<String> = shipped.top_level_names().into_iter().map(str::to_owned).collect();
        let Ok(entries) = fs::read_dir(self.root.join(folder)) else { return names };
        for entry in entries.flatten() {
            if let Ok(name) = entry.file_name().into_string()
                && !name.starts_with('.')
                && entry.path().is_dir()
            {
                names.insert(name);
            }
        }
        names
    }

    pub fn assignment_names(&self) -> Vec<String> {
        self.subfolder_names("assignments").into_iter().collect()
    }
}

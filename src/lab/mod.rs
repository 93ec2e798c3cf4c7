//! The operator's folder: where its files and labctl's own are.

mod assignment;
mod harbor;

mod plan;
mod selection;
mod settings;
mod setup;
pub mod shipped;
mod store;
mod tidy;

pub use assignment::{Assignment, Grading};
pub use plan::{DEFAULT_VARIANT, Plan};
pub use selection::{DEFAULT_STACK, Selection};
pub use settings::{MOST_WORKERS, Policy, Settings};
pub use setup::Setup;
pub use store::Store;

use crate::diagnostic::{Context, Error, Result};
use crate::files::FileSet;
use crate::model::{BatchId, WorkerId};
use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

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

    fn state(&self) -> PathBuf {
        self.root.join(".labctl")
    }

    /// Creates `.labctl/`, private because it holds passwords and hidden checks.
    pub fn create_state(&self) -> Result<()> {
        let state = self.state();
        let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(&state);
        created.and_then(|()| fs::write(state.join(".gitignore"), "*\n")).doing(format!("create {}", state.display()))
    }

    pub fn ledger_path(&self) -> PathBuf {
        self.state().join("ledger.db")
    }

    pub fn store(&self) -> Store {
        Store::new(self.state().join("store"))
    }

    /// What a detached runner prints.
    pub fn batch_log(&self, batch: &BatchId) -> PathBuf {
        self.state().join(format!("{batch}.log"))
    }

    /// Holds what the latest control of these checks on `work` printed.
    pub fn control_folder(&self, checks_digest: &str, work: &str) -> PathBuf {
        self.state().join("controls").join(checks_digest).join(work)
    }

    pub fn workers_folder(&self) -> PathBuf {
        self.state().join("workers")
    }

    pub fn worker_folder(&self, worker: &WorkerId) -> PathBuf {
        self.workers_folder().join(worker.as_ref())
    }

    /// The shipped files below `folder`, overridden by the lab's own.
    pub fn files(&self, folder: &str) -> Result<FileSet> {
        let mut files = shipped::files().folder(folder);
        files.mount("", &tidy::tidy(folder, &FileSet::from_folder(&self.root.join(folder))?)?);
        Ok(files)
    }

    /// The names of the folders directly below `folder`, shipped or the lab's own.
    fn names(&self, folder: &str) -> BTreeSet<String> {
        let own =
            fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten().filter(|entry| entry.path().is_dir());
        let own = own.filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| !name.starts_with('.'));
        own.chain(shipped::files().folder(folder).top_names().into_iter().map(str::to_owned)).collect()
    }

    pub fn assignment_names(&self) -> Vec<String> {
        self.names("assignments").into_iter().collect()
    }
}

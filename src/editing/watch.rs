//! Waits for the operator to save one of a lab's files, for the commands that take `--watch`.

use crate::diagnostic::{ErrorContext, Result};
use crate::model::Cancel;
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher as _};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

/// The folders and files in a lab's root whose changes count.
const WATCHED_PATHS: [&str; 12] = [
    "templates",
    "stacks",
    "assignments",
    "agents",
    "plans",
    "hints",
    "docs",
    "instructions",
    "skills",
    "mcp",
    "hosts.yaml",
    "kubernetes.yaml",
];

/// How long no change must come before a save counts as finished, since one save is often several changes. It is also
/// how often a wait checks whether it has been cancelled.
const DEBOUNCE_INTERVAL: Duration = Duration::from_millis(100);

/// Notices changes to a lab's files. It watches folders rather than files, since many editors save by renaming a new
/// file over the old one.
pub struct LabWatcher {
    watcher: RecommendedWatcher,
    /// Receives one message for each change.
    changes: Receiver<()>,
    /// The full path of each thing that is watched, whether or not it exists.
    paths: Vec<PathBuf>,
}

impl LabWatcher {
    /// Starts to watch the lab in the folder `root`, and any `other_folders`.
    pub fn new(root: &Path, other_folders: &[PathBuf]) -> Result<Self> {
        let (sender, changes) = mpsc::channel();
        let paths: Vec<PathBuf> =
            WATCHED_PATHS.iter().map(|path| root.join(path)).chain(other_folders.to_vec()).collect();
        let paths_for_handler = paths.clone();
        let on_event = move |event: notify::Result<Event>| {
            let may_have_changed = match event {
                Ok(event) => is_change(&event, &paths_for_handler),
                // An error may stand for events that were lost.
                Err(_) => true,
            };
            if may_have_changed {
                let _ = sender.send(());
            }
        };
        let mut watcher = notify::recommended_watcher(on_event).doing("watch the lab")?;
        watcher.watch(root, RecursiveMode::NonRecursive).doing("watch the lab")?;
        let mut lab_watcher = Self { watcher, changes, paths };
        lab_watcher.watch_existing_folders()?;
        Ok(lab_watcher)
    }

    /// Blocks until a file has changed and the changes have stopped. Returns false if it was cancelled instead.
    pub fn await_change(&mut self, cancel: &Cancel) -> Result<bool> {
        while self.changes.recv_timeout(DEBOUNCE_INTERVAL).is_err() {
            if cancel.is_requested() {
                return Ok(false);
            }
        }
        // Let the rest of this save's changes pass.
        while self.changes.recv_timeout(DEBOUNCE_INTERVAL).is_ok() && !cancel.is_requested() {}
        self.watch_existing_folders()?;
        Ok(!cancel.is_requested())
    }

    /// Watches each folder that exists. This is repeated after every change, which may have made or replaced one.
    fn watch_existing_folders(&mut self) -> Result<()> {
        for folder in self.paths.iter().filter(|path| path.is_dir()) {
            // Only the system's limit on watches is reported. Other errors can come from a folder that is being edited.
            if let Err(error) = self.watcher.watch(folder, RecursiveMode::Recursive)
                && folder.exists()
                && matches!(error.kind, notify::ErrorKind::MaxFilesWatch)
            {
                return Err(error).doing("watch the lab");
            }
        }
        Ok(())
    }
}

/// Whether `event` changes anything at or below one of the `watched` paths.
fn is_change(event: &Event, watched: &[PathBuf]) -> bool {
    // Checking the files opens them, which must not count as a change.
    let is_access = matches!(event.kind, EventKind::Access(_));
    let is_watched = |path: &PathBuf| watched.iter().any(|prefix| path.starts_with(prefix));
    !is_access && event.paths.iter().any(is_watched)
}

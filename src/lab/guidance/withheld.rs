//! Keeps out of a variant's guidance the files that its agent must not get: checks, solutions and secrets.
//!
//! A folder of docs, a skill or an MCP server's folder may hold those, or a link to them.

use crate::files::{FileSet, FileSource};
use crate::lab::Lab;
use std::collections::BTreeSet;
use std::path::PathBuf;

/// The parts of an assignment or a Harbor task that are hidden from its agent.
const HIDDEN_PARTS: [&str; 4] = ["checks", "solution", "wrong", "tests"];

/// How the names begin of files and folders that usually hold credentials.
const SECRET_NAMES: [&str; 6] = [".env", ".npmrc", ".netrc", ".pypirc", ".ssh", ".aws"];

/// The folders, by their canonical paths, from which no guidance may come.
pub struct WithheldFolders(BTreeSet<PathBuf>);

impl WithheldFolders {
    /// Those of the lab's own assignments, of the assignments in `other_assignments`, and labctl's state.
    pub fn of<'a>(lab: &Lab, other_assignments: impl Iterator<Item = &'a PathBuf>) -> Self {
        let own = lab.assignment_names().into_iter().map(|name| lab.root().join("assignments").join(name));
        let parts = own.chain(other_assignments.cloned()).flat_map(|folder| HIDDEN_PARTS.map(|part| folder.join(part)));
        Self(parts.chain([lab.state_folder()]).filter_map(|folder| folder.canonicalize().ok()).collect())
    }

    /// `files` without those in these folders, and without those that are named like secrets.
    pub fn remove_from(&self, files: &FileSet) -> FileSet {
        let mut kept = FileSet::default();
        for (name, source) in files.iter() {
            let is_secret = name.split('/').any(|part| SECRET_NAMES.iter().any(|start| part.starts_with(start)));
            if !is_secret && !self.holds(source) {
                kept.insert(name, source.clone());
            }
        }
        kept
    }

    fn holds(&self, source: &FileSource) -> bool {
        let (FileSource::Disk { path, .. } | FileSource::Exact { path, .. }) = source else { return false };
        path.canonicalize().is_ok_and(|path| path.ancestors().any(|folder| self.0.contains(folder)))
    }
}

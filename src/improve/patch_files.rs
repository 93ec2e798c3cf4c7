//! Turns a patch of the guidance into one diff for each of the operator's repositories that it touches.

use super::patch::Patch;
use crate::lab::Lab;
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

#[derive(Debug, Serialize)]
pub struct PatchFile {
    /// Where `git apply` is to be run: the top of a repository, or else a folder that has the files.
    pub apply_in: PathBuf,
    /// The files that it changes, relative to that folder.
    pub files: Vec<String>,
    /// Those among them that the operator has changed since the improvement began.
    pub changed_since: Vec<String>,
    pub diff: String,
}

impl Patch {
    /// `sources` says where the operator keeps each part of the guidance.
    pub fn for_repositories(&self, lab: &Lab, sources: &BTreeMap<String, PathBuf>) -> Vec<PatchFile> {
        let mut by_folder = BTreeMap::<PathBuf, PatchFile>::new();
        for (name, change) in &self.files {
            let in_source = |(part, source)| Some((source, Path::new(name).strip_prefix(part).ok()?));
            let Some((source, rest)) = sources.iter().find_map(in_source) else { continue };
            let path = real_path(&PathBuf::from_iter(source.iter().chain(rest)));
            let repository = path.ancestors().find(|folder| folder.join(".git").exists());
            let has_file = |folder: &&Path| path.starts_with(folder) && *folder != path;
            let folder =
                repository.or([lab.root(), source].into_iter().find(has_file)).or(path.parent()).unwrap_or(&path);
            let relative = path.strip_prefix(folder).unwrap_or(&path).to_string_lossy().into_owned();

            let empty = PatchFile {
                apply_in: folder.into(),
                files: Vec::new(),
                changed_since: Vec::new(),
                diff: String::new(),
            };
            let patch = by_folder.entry(folder.into()).or_insert(empty);
            patch.diff += &change.to_git_diff(&relative);
            if std::fs::read_to_string(&path).ok() != change.old {
                patch.changed_since.push(relative.clone());
            }
            patch.files.push(relative);
        }
        by_folder.into_values().collect()
    }
}

/// `path` with its links followed as far as it exists, since git patches nothing through a link.
fn real_path(path: &Path) -> PathBuf {
    let resolve = |start: &Path| {
        Some(PathBuf::from_iter(start.canonicalize().ok()?.iter().chain(path.strip_prefix(start).ok()?)))
    };
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.into())
}

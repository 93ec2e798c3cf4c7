//! Takes fingerprints of an attempt's saved files, so that the ledger can spot work that was copied from another.

use crate::files::{self, FileSet};
use crate::lab::Setup;
use crate::ledger::Fingerprint;
use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

/// Smaller files are ignored, since two agents may well write the same few lines.
const MIN_FILE_BYTES: u64 = 256;
const MAX_FILES: usize = 1000;

/// The names of files and folders that tools write, which are the same for everyone.
const GENERATED: [&str; 8] =
    ["node_modules", ".git", ".venv", "__pycache__", "package-lock.json", "yarn.lock", "pnpm-lock.yaml", "LICENSE"];

/// The digest and path of each file that is neither trivial nor something that the agent was given.
pub fn fingerprints(work: &Path, setup: &Setup) -> Vec<Fingerprint> {
    let entries = walkdir::WalkDir::new(work)
        .into_iter()
        .filter_entry(|entry| !GENERATED.iter().any(|name| entry.file_name() == *name));
    let candidates = entries
        .flatten()
        .filter(|entry| entry.file_type().is_file() && entry.metadata().is_ok_and(|file| file.len() >= MIN_FILE_BYTES));
    let mut found: Vec<Fingerprint> =
        candidates.take(MAX_FILES).filter_map(|entry| fingerprint(work, entry.path())).collect();
    if !found.is_empty() {
        let given = digests_of_given_files(setup);
        found.retain(|file| !given.contains(&file.digest));
    }
    found
}

/// `None` if the file cannot be read.
fn fingerprint(work: &Path, file: &Path) -> Option<Fingerprint> {
    Some(Fingerprint {
        digest: File::open(file).and_then(files::digest).ok()?,
        path: file.strip_prefix(work).ok()?.to_string_lossy().into_owned(),
    })
}

/// The digests of the starter, the hints and the skills, which every agent gets.
fn digests_of_given_files(setup: &Setup) -> BTreeSet<String> {
    let starter = setup.assignment.as_ref().map(|assignment| assignment.starter());
    let given = starter.iter().chain(&setup.guidance.hints).chain([&setup.guidance.skills]).flat_map(FileSet::iter);
    given.filter_map(|(_, source)| source.open().and_then(files::digest).ok()).collect()
}

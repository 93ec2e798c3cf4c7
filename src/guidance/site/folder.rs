//! Decides which files of a folder of documentation are part of the site.

use crate::diagnostic::{Error, Result};
use crate::files::{FileSet, FileSource, ListingLimits};
use std::path::{Path, PathBuf};

/// The files that tell a host what to do, and that it does not serve.
const HOST_SETTINGS: [&str; 2] = ["_redirects", "_headers"];

const PACKAGES_FOLDER: &str = "node_modules";

/// Lists `root` without hidden files, packages, what a `.gitignore` inside it ignores, and the folder `skipped`.
pub fn list_folder(root: &Path, skipped: PathBuf) -> Result<FileSet> {
    let unreadable = |cause: &dyn std::fmt::Display| Error::bad_input(format!("could not read the docs: {cause}"));
    let mut walk = ignore::WalkBuilder::new(root.canonicalize().map_err(|cause| unreadable(&cause))?);
    walk.standard_filters(false).git_ignore(true).require_git(false).follow_links(true);
    walk.filter_entry(move |entry| {
        let name = entry.file_name().to_string_lossy();
        !name.starts_with('.') && name != PACKAGES_FOLDER && entry.path() != skipped
    });
    let mut files = FileSet::default();
    let mut count = 0;
    for entry in walk.build() {
        let entry = match entry {
            Ok(entry) => entry,
            // A link that leads nowhere, such as an editor's lock, is no page.
            Err(cause) if cause.io_error().is_some_and(|cause| cause.kind() == std::io::ErrorKind::NotFound) => {
                continue;
            }
            Err(cause) => return Err(unreadable(&cause)),
        };
        if !entry.file_type().is_some_and(|kind| kind.is_file()) {
            continue;
        }
        let parts: Vec<_> = entry.path().iter().collect();
        let name: PathBuf = parts[parts.len() - entry.depth()..].iter().collect();
        let name = name.to_str().ok_or_else(|| unreadable(&format!("{} has no UTF-8 name", name.display())))?;
        files.insert(name, FileSource::Disk { path: entry.path().into(), executable: false });
        count += 1;
        if count > ListingLimits::BATCH.files {
            return Err(unreadable(&format!("{} holds over {} files", root.display(), ListingLimits::BATCH.files)));
        }
    }
    Ok(files)
}

/// Whether a file has an address. The inputs of an older batch may hold those that [`list_folder`] leaves out.
pub fn is_served(name: &str) -> bool {
    name.split('/').all(|part| !part.starts_with('.') && part != PACKAGES_FOLDER && !HOST_SETTINGS.contains(&part))
}

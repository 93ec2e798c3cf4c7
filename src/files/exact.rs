//! Lists a folder so that it can be made again as it is: with its links, its empty folders and its files' modes.
//!
//! A [`FileSet`] holds only files, and so does a batch's store. So a link or an empty folder is listed as a small file
//! with a special name, which is turned back when the set is written out or packed.

use super::marks::{FOLDER_MARK, LINK_SUFFIX};
use super::{FileSet, FileSource, STATE_FOLDER};
use crate::diagnostic::{Error, Result};
use crate::model::Size;
use std::path::{Path, PathBuf};
use walkdir::os::unix::PermissionsExt;

/// How much a listing may hold.
#[derive(Clone, Copy)]
pub struct ListingLimits {
    pub files: usize,
    pub size: Size,
}

impl ListingLimits {
    /// The most that all the inputs of one batch may hold.
    pub const BATCH: Self = Self { files: 50_000, size: Size::mebibytes(1024) };
}

/// Lists the folder `root`, leaving out the paths `skipped`, a lab's own state, and sockets and the like. Fails as soon
/// as a limit is passed.
pub fn list_exactly(root: &Path, limits: ListingLimits, skipped: &[PathBuf]) -> Result<FileSet> {
    let unreadable =
        |cause: &dyn std::fmt::Display| Error::bad_input(format!("could not read {}: {cause}", root.display()));
    let mut set = FileSet::default();
    let mut bytes = 0;
    let walk = walkdir::WalkDir::new(root).min_depth(1).into_iter();
    let is_listed = |entry: &walkdir::DirEntry| {
        entry.file_name() != STATE_FOLDER && !skipped.iter().any(|path| path == entry.path())
    };
    for (count, entry) in walk.filter_entry(is_listed).enumerate() {
        let entry = entry.map_err(|cause| unreadable(&cause))?;
        let path = entry.path();
        let metadata = entry.metadata().map_err(|cause| unreadable(&cause))?;
        let not_utf8 = || Error::bad_input(format!("{} does not have a UTF-8 name", path.display()));
        let name = path.strip_prefix(root).ok().and_then(Path::to_str).ok_or_else(not_utf8)?;
        if metadata.is_symlink() {
            let target = path.read_link().map_err(|cause| unreadable(&cause))?;
            set.insert(format!("{name}{LINK_SUFFIX}"), FileSource::text(target.to_str().ok_or_else(not_utf8)?.into()));
        } else if metadata.is_file() {
            bytes += metadata.len();
            let executable = metadata.permissions().mode() & 0o100 != 0;
            set.insert(name, FileSource::Exact { path: path.into(), executable });
        } else if path.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
            set.insert(format!("{name}/{FOLDER_MARK}"), FileSource::text(String::new()));
        }
        if count >= limits.files || bytes > limits.size.0 {
            let ListingLimits { files, size } = limits;
            return Err(Error::bad_input(format!("{} holds more than {files} files or {size}", root.display())));
        }
    }
    Ok(set)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::Archive;
    use std::fs;
    use std::os::unix::fs::PermissionsExt as _;

    #[test]
    fn links_empty_folders_and_modes_come_back_written_or_unpacked() {
        let [source, written, unpacked] = [(); 3].map(|()| tempfile::tempdir().unwrap());
        fs::create_dir_all(source.path().join("a/empty")).unwrap();
        fs::write(source.path().join("script"), "#!/bin/sh\n").unwrap();
        std::os::unix::fs::symlink("/nowhere", source.path().join("a/link")).unwrap();

        let files = list_exactly(source.path(), ListingLimits::BATCH, &[]).unwrap();
        files.write_to(written.path()).unwrap();
        Archive::of(&files).unwrap().unpack(unpacked.path()).unwrap();
        for copy in [written.path(), unpacked.path()] {
            assert_eq!(copy.join("a/empty").read_dir().unwrap().count(), 0);
            assert_eq!(copy.join("a/link").read_link().unwrap(), Path::new("/nowhere"));
            assert_eq!(copy.join("script").metadata().unwrap().permissions().mode() & 0o111, 0);
        }
        assert!(list_exactly(source.path(), ListingLimits { files: 3, ..ListingLimits::BATCH }, &[]).is_err());
    }

    #[test]
    fn nothing_is_written_through_a_link() {
        let [outside, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let mut files = FileSet::default();
        files.insert("a.labctl-link", FileSource::text(outside.path().display().to_string()));
        files.insert("a/file", FileSource::text("text".into()));
        assert!(files.write_to(copy.path()).is_err());
        assert_eq!(outside.path().read_dir().unwrap().count(), 0);
    }
}

//! Keeps a copy of each of a batch's input files, so that editing the lab cannot change a batch that has begun.
//!
//! Copying them in is called freezing. Each copy is named by the digest of its content, so batches share equal files.

use crate::diagnostic::{Error, ErrorContext, Result};
use crate::files::{FileSet, FileSource, ListingLimits, create_folders, digest};
use crate::model::FrozenFile;
use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;

/// The folder `.labctl/store/`.
pub struct Store {
    folder: PathBuf,
}

impl Store {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// Stores every file, and returns the list that the ledger keeps to find them again.
    pub fn freeze(&self, files: &FileSet) -> Result<Vec<FrozenFile>> {
        let bytes: u64 = files.iter().filter_map(|(_, source)| source.size().ok()).sum();
        let ListingLimits { files: max_files, size: max_size } = ListingLimits::BATCH;
        if files.iter().count() > max_files || bytes > max_size.0 {
            return Err(Error::bad_input(format!("a batch's inputs may hold at most {max_files} files and 1 GiB")));
        }
        let mut frozen = Vec::new();
        for (name, source) in files.iter() {
            let digest = self.add(source).doing(format!("store {name}"))?;
            frozen.push(FrozenFile { path: name.into(), digest, is_executable: source.is_executable() });
        }
        Ok(frozen)
    }

    /// The files that [`Self::freeze`] stored, under their names in the lab.
    pub fn frozen_files(&self, frozen: &[FrozenFile]) -> FileSet {
        let mut files = FileSet::default();
        for FrozenFile { path, digest, is_executable } in frozen {
            files.insert(
                path,
                FileSource::Frozen { name: path.clone(), path: self.path_of(digest), executable: *is_executable },
            );
        }
        files
    }

    /// Takes the lock under which files may be deleted. It waits for every batch that is being created.
    pub fn lock_to_delete(&self) -> Result<File> {
        self.lock(File::lock)
    }

    /// Keeps files from being deleted until the returned lock is dropped. Take it before freezing, and hold it until the
    /// ledger shows that the files are in use.
    pub fn lock_to_add(&self) -> Result<File> {
        self.lock(File::lock_shared)
    }

    fn lock(&self, take: fn(&File) -> io::Result<()>) -> Result<File> {
        let lock = || {
            create_folders(&self.folder)?;
            let folder = File::open(&self.folder)?;
            take(&folder).map(|()| folder)
        };
        lock().doing_in_lab(format!("lock {}", self.folder.display()))
    }

    /// Where the file with this digest is stored.
    pub fn path_of(&self, digest: &str) -> PathBuf {
        self.folder.join(digest)
    }

    /// Stores one file and returns its digest.
    pub fn add(&self, source: &FileSource) -> io::Result<String> {
        let source_digest = digest(source.open()?)?;
        if self.has_intact_copy(&source_digest) {
            return Ok(source_digest);
        }
        create_folders(&self.folder)?;
        let mut copy = tempfile::NamedTempFile::new_in(&self.folder)?;
        io::copy(&mut source.open()?, &mut copy)?;
        copy.rewind()?;
        // The copy is hashed too, as the source may have been saved again since it was hashed.
        let copy_digest = digest(&mut copy)?;
        copy.persist(self.folder.join(&copy_digest))?;
        Ok(copy_digest)
    }

    /// Whether a file of this name is stored, and its content still has that digest.
    pub fn has_intact_copy(&self, expected_digest: &str) -> bool {
        let Ok(file) = File::open(self.folder.join(expected_digest)) else { return false };
        digest(file).is_ok_and(|actual| actual == expected_digest)
    }
}

//! Packs files into a tar archive, which is the form in which every runtime takes them into a worker.

use super::marks::ListedKind;
use super::{FileSet, FileSource, runnable};
use crate::diagnostic::{ErrorContext, Result};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Seek};
use std::path::Path;
use tar::EntryType;
use walkdir::os::unix::PermissionsExt;

/// A tar archive that labctl made, in a temporary file that is ready to be read.
pub struct Archive(pub File);

impl Archive {
    /// Packs a set of files, with the folders that lead to them.
    pub fn of(files: &FileSet) -> Result<Self> {
        Self::build(|builder| builder.add_files("", files))
    }

    /// Packs a folder of an agent's saved work. It may have links, and names that are not UTF-8, which a `FileSet`
    /// cannot hold. `is_wanted` is asked of each path, relative to `root`.
    pub fn of_saved(root: &Path, is_wanted: impl Fn(&Path) -> bool) -> Result<Self> {
        Self::build(|builder| builder.add_saved(Path::new(""), root, is_wanted))
    }

    /// Unpacks into a folder on this machine. Programs in it can be run as soon as this returns.
    pub fn unpack(self, root: &Path) -> io::Result<()> {
        for entry in tar::Archive::new(self.0).entries()? {
            let mut entry = entry?;
            let path = root.join(entry.path()?);
            let mode = entry.header().mode()?;
            if entry.header().entry_type().is_file() && mode & 0o111 != 0 {
                // Remove any earlier file of this name, which may be running or may have been replaced by a link.
                let _ = fs::remove_file(&path);
                runnable::write(&path, &mut entry, mode)?;
            } else {
                entry.unpack_in(root)?;
            }
        }
        Ok(())
    }

    /// Makes an archive whose entries `fill` adds.
    pub fn build(fill: impl FnOnce(&mut ArchiveBuilder) -> io::Result<()>) -> Result<Self> {
        let build = || -> io::Result<Self> {
            let tar = tar::Builder::new(BufWriter::new(tempfile::tempfile()?));
            let mut builder = ArchiveBuilder { tar, owner: 0, folder_mode: 0o755 };
            fill(&mut builder)?;
            let mut file = builder.tar.into_inner()?.into_inner()?;
            file.rewind()?;
            Ok(Self(file))
        };
        build().doing("pack files for a worker")
    }
}

/// Adds entries to an archive. Their names are relative to where it will be unpacked.
pub struct ArchiveBuilder {
    tar: tar::Builder<BufWriter<File>>,
    /// The id of the user and the group that the next entries belong to. At first it is root's.
    pub owner: u64,
    /// The permissions of the next folders.
    pub folder_mode: u32,
}

impl ArchiveBuilder {
    /// Adds `files` below `folder`, with the folders that lead to them from there.
    pub fn add_files(&mut self, folder: &str, files: &FileSet) -> io::Result<()> {
        let root = Path::new(folder);
        let folders: BTreeSet<&str> =
            files.iter().flat_map(|(name, _)| name.match_indices('/').map(|(end, _)| &name[..end])).collect();
        for name in folders {
            self.add_folder(&root.join(name))?;
        }
        let mut links = Vec::new();
        for (name, source) in files.iter() {
            match ListedKind::of(name) {
                ListedKind::File => self.add_file(&root.join(name), source, source.mode())?,
                ListedKind::Link(link) => links.push((root.join(link), io::read_to_string(source.open()?)?)),
                ListedKind::FolderMark => {}
            }
        }
        // Links come last, so that nothing is unpacked through one.
        for (link, target) in links {
            self.add_link(&link, Path::new(&target))?;
        }
        Ok(())
    }

    pub fn add_file(&mut self, name: &Path, source: &FileSource, mode: u32) -> io::Result<()> {
        self.tar.append_data(&mut self.header(EntryType::Regular, mode, source.size()?), name, source.open()?)
    }

    pub fn add_folder(&mut self, name: &Path) -> io::Result<()> {
        self.tar.append_data(&mut self.header(EntryType::Directory, self.folder_mode, 0), name, io::empty())
    }

    /// Adds a folder that takes the place of whatever has its name, when a container engine unpacks it.
    ///
    /// The engine's API cannot delete. But an engine removes a folder to put a file of the same name there, and then
    /// removes that file for the next entry.
    pub fn add_emptied_folder(&mut self, name: &Path) -> io::Result<()> {
        self.add_file(name, &FileSource::text(String::new()), 0o600)?;
        self.add_folder(name)
    }

    /// Adds, as `name`, the file or folder at `path` in an agent's saved work. An empty `name` adds only a folder's
    /// contents. `is_wanted` is asked of each path below `path`, relative to it.
    pub fn add_saved(&mut self, name: &Path, path: &Path, is_wanted: impl Fn(&Path) -> bool) -> io::Result<()> {
        let relative = |entry: &walkdir::DirEntry| entry.path().strip_prefix(path).unwrap_or(path).to_owned();
        let walk = walkdir::WalkDir::new(path).min_depth(usize::from(name.as_os_str().is_empty()));
        for entry in walk.into_iter().filter_entry(|entry| entry.depth() == 0 || is_wanted(&relative(entry))) {
            let entry = entry?;
            let metadata = entry.metadata()?;
            let name = if entry.depth() == 0 { name.to_owned() } else { name.join(relative(&entry)) };
            if metadata.is_dir() {
                self.add_folder(&name)?;
            } else if metadata.is_symlink() {
                self.add_link(&name, &fs::read_link(entry.path())?)?;
            } else if metadata.is_file() {
                let source = FileSource::Disk { path: entry.into_path(), executable: false };
                self.add_file(&name, &source, metadata.permissions().mode() & 0o755)?;
            }
        }
        Ok(())
    }

    fn add_link(&mut self, name: &Path, target: &Path) -> io::Result<()> {
        self.tar.append_link(&mut self.header(EntryType::Symlink, 0o777, 0), name, target)
    }

    fn header(&self, kind: EntryType, mode: u32, size: u64) -> tar::Header {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size);
        header.set_uid(self.owner);
        header.set_gid(self.owner);
        // A little in the past, since tar complains of times ahead of its own clock.
        header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs().saturating_sub(3600));
        header
    }
}

//! A set of named files, each of which is in memory or on disk.
//!
//! It holds such things as a lab's templates, or the files to put into a worker. Files on disk are read on demand.

use super::digest;
use super::marks::ListedKind;
use super::text::{self, NotText};
use crate::diagnostic::{Error, ErrorContext, Result};
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// The most that labctl reads as a template, a prompt or settings.
const MAX_TEXT_BYTES: u64 = 1 << 20;

/// Where one file's content is.
#[derive(Clone, Debug)]
pub enum FileSource {
    Memory(Cow<'static, [u8]>),
    Disk {
        path: PathBuf,
        executable: bool,
    },
    /// A file whose mode is kept as it is, even if it is a script that is not marked as executable.
    Exact {
        path: PathBuf,
        executable: bool,
    },
    /// The copy of one of a batch's inputs that was put in the lab's store when the batch began. Its file is named
    /// after the digest of its content, and is checked against that each time that it is opened.
    Frozen {
        /// The input's name in the lab.
        name: String,
        path: PathBuf,
        executable: bool,
    },
}

impl FileSource {
    pub fn text(text: String) -> Self {
        Self::Memory(text.into_bytes().into())
    }

    /// Fails for a frozen input that is no longer what was frozen.
    pub fn open(&self) -> io::Result<Box<dyn Read + '_>> {
        self.verify().map_err(io::Error::other)?;
        self.open_unverified()
    }

    fn open_unverified(&self) -> io::Result<Box<dyn Read + '_>> {
        Ok(match self {
            Self::Memory(bytes) => Box::new(&**bytes),
            Self::Disk { path, .. } | Self::Exact { path, .. } | Self::Frozen { path, .. } => {
                Box::new(File::open(path)?)
            }
        })
    }

    /// Fails, naming the file, if this is a frozen input that is missing or does not match its digest.
    pub fn verify(&self) -> Result<()> {
        let Self::Frozen { name, path, .. } = self else { return Ok(()) };
        let problem = match File::open(path).and_then(digest) {
            Ok(found) if path.ends_with(&found) => return Ok(()),
            Ok(_) => "no longer matches its digest".to_owned(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => "is missing".to_owned(),
            Err(error) => format!("cannot be read: {error}"),
        };
        Err(Error::lab_files(format!("the frozen copy of {name}, {}, {problem}", path.display()))
            .hint("`labctl repair` restores it if the lab still has that version of the file"))
    }

    pub fn size(&self) -> io::Result<u64> {
        match self {
            Self::Memory(bytes) => Ok(bytes.len() as u64),
            Self::Disk { path, .. } | Self::Exact { path, .. } | Self::Frozen { path, .. } => match path.metadata() {
                Ok(file) => Ok(file.len()),
                // For a frozen input, `verify` has the better message.
                Err(error) => Err(self.verify().err().map_or(error, io::Error::other)),
            },
        }
    }

    /// The content as text, with no byte order mark and with Unix line ends. Errors call the file `name`.
    pub fn read_text(&self, name: &str) -> Result<String> {
        self.verify()?;
        let mut bytes = Vec::new();
        self.open_unverified()
            .and_then(|reader| reader.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|cause| Error::bad_input(format!("could not read {name}: {cause}")))?;
        if bytes.len() as u64 > MAX_TEXT_BYTES {
            return Err(Error::bad_input(format!("{name} is larger than the limit of 1 MiB")));
        }
        if matches!(self, Self::Frozen { .. }) {
            // An earlier release froze UTF-16 that has no byte order mark, and its batches must still resume.
            bytes = [text::missing_byte_order_mark(&bytes), &bytes].concat();
        }
        match text::decode(&bytes) {
            Ok(text) => Ok(text),
            Err(NotText::InvalidBytes) => {
                Err(Error::bad_input(format!("{name} is not UTF-8 or UTF-16 text")).hint("save it as UTF-8"))
            }
            Err(NotText::HasNul) => Err(Error::bad_input(format!(
                "{name} is not UTF-8 text: it has zero bytes, as UTF-16 with no byte order mark does"
            ))
            .hint("save it as UTF-8, or as UTF-16 with a byte order mark")),
        }
    }

    /// Whether the file is marked as executable, or begins with `#!`.
    ///
    /// A script counts even without the mark, which is lost by embedding a file in labctl and by many kinds of copy.
    pub fn is_executable(&self) -> bool {
        match self {
            Self::Exact { executable, .. } | Self::Frozen { executable, .. } => return *executable,
            Self::Disk { executable: true, .. } => return true,
            Self::Disk { .. } | Self::Memory(_) => {}
        }
        let mut start = [0; 2];
        self.open_unverified().and_then(|mut reader| reader.read_exact(&mut start)).is_ok() && &start == b"#!"
    }

    /// The permissions that a copy of the file gets.
    pub fn mode(&self) -> u32 {
        if self.is_executable() { 0o755 } else { 0o644 }
    }
}

/// Files by name. Names are relative paths, with `/` between their parts.
#[derive(Clone, Debug, Default)]
pub struct FileSet(BTreeMap<String, FileSource>);

impl FileSet {
    /// Lists a folder, following links. A missing folder is an empty set.
    pub fn from_folder(root: &Path) -> Result<Self> {
        let mut set = Self::default();
        if root.symlink_metadata().is_err() {
            return Ok(set);
        }
        let walk = walkdir::WalkDir::new(root).follow_links(true).into_iter();
        for entry in walk.filter_entry(|entry| !is_ignored(entry.file_name())) {
            let entry = match entry {
                Ok(entry) => entry,
                // A broken link is reported as an error before the filter sees it.
                Err(error) if error.path().and_then(Path::file_name).is_some_and(is_ignored) => continue,
                Err(error) => return Err(Error::bad_input(format!("could not read {}: {error}", root.display()))),
            };
            if entry.file_type().is_dir() {
                continue;
            }
            let path = entry.path();
            let name = match path.strip_prefix(root).ok().and_then(Path::to_str) {
                Some(name) if entry.file_type().is_file() => name,
                _ => return Err(Error::bad_input(format!("{} is not a plain file with a UTF-8 name", path.display()))),
            };
            let executable = path.metadata().is_ok_and(|file| file.permissions().mode() & 0o100 != 0);
            set.insert(name, FileSource::Disk { path: path.into(), executable });
        }
        Ok(set)
    }

    pub fn insert(&mut self, name: impl Into<String>, source: FileSource) {
        self.0.insert(name.into(), source);
    }

    /// Adds `other`'s files below `folder`, replacing those of the same name.
    pub fn insert_all(&mut self, folder: &str, other: &Self) {
        for (name, source) in other.iter() {
            let parts: Vec<&str> = [folder, name].into_iter().filter(|part| !part.is_empty()).collect();
            self.insert(parts.join("/"), source.clone());
        }
    }

    /// The first name for which both sets hold a file in memory, with different contents. Those on disk are ignored.
    pub fn first_conflict_with<'a>(&self, other: &'a Self) -> Option<&'a str> {
        for (name, source) in other.iter() {
            if let (Some(FileSource::Memory(ours)), FileSource::Memory(theirs)) = (self.get(name), source)
                && ours != theirs
            {
                return Some(name);
            }
        }
        None
    }

    /// This set without the files below `folder`.
    pub fn without(mut self, folder: &str) -> Self {
        let prefix = format!("{folder}/");
        self.0.retain(|name, _| !name.starts_with(&prefix));
        self
    }

    /// Keeps only the files whose names `is_kept` accepts.
    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.0.retain(|name, _| is_kept(name));
    }

    /// The files below `folder`, named relative to it.
    pub fn folder(&self, folder: &str) -> Self {
        let prefix = format!("{folder}/");
        let mut files = Self::default();
        for (name, source) in self.0.range(prefix.clone()..) {
            let Some(relative) = name.strip_prefix(&prefix) else { break };
            files.insert(relative, source.clone());
        }
        files
    }

    /// The names of the files and folders at the top of the set.
    pub fn top_level_names(&self) -> BTreeSet<&str> {
        self.0.keys().filter_map(|name| name.split('/').next()).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &FileSource)> {
        self.0.iter().map(|(name, source)| (name.as_str(), source))
    }

    pub fn get(&self, name: &str) -> Option<&FileSource> {
        self.0.get(name)
    }

    /// Whether the file is a batch's stored copy, which was checked when the batch began.
    pub fn is_frozen(&self, name: &str) -> bool {
        matches!(self.get(name), Some(FileSource::Frozen { .. }))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A file's text with no byte order mark and with Unix line ends, if the file is there.
    pub fn text(&self, name: &str) -> Result<Option<String>> {
        self.get(name).map(|source| source.read_text(name)).transpose()
    }

    /// Fails, naming the first such file, if a frozen input is no longer what was frozen.
    pub fn verify(&self) -> Result<()> {
        self.0.values().try_for_each(FileSource::verify)
    }

    /// One digest of every name, mode and content.
    pub fn digest(&self) -> Result<String> {
        let mut listing = String::new();
        for (name, source) in self.iter() {
            let content = source.open().and_then(digest).doing(format!("read {name}"))?;
            listing.push_str(&format!("{content} {:o} {name}\0", source.mode()));
        }
        digest(listing.as_bytes()).doing("hash a list of files")
    }

    /// Writes every file below `root`, creating folders as needed. The marks of `list_exactly` become the links and the
    /// empty folders that they stand for.
    pub fn write_to(&self, root: &Path) -> Result<()> {
        self.write(root, |name| ListedKind::of(name))
    }

    /// Like [`Self::write_to`], but marks stay files, so that listing the folder gives the same set again.
    pub fn write_with_marks(&self, root: &Path) -> Result<()> {
        self.write(root, |_| ListedKind::File)
    }

    fn write(&self, root: &Path, kind_of: fn(&str) -> ListedKind) -> Result<()> {
        let mut links = Vec::new();
        for (name, source) in self.iter() {
            let path = root.join(name);
            let action = format!("write {}", path.display());
            super::create_folders(path.parent().unwrap_or(root)).doing(&action)?;
            match kind_of(name) {
                ListedKind::File => {
                    let write = || super::runnable::write(&path, &mut source.open()?, source.mode());
                    write().doing(&action)?;
                }
                ListedKind::Link(link) => links.push((root.join(link), source)),
                ListedKind::FolderMark => {}
            }
        }
        // Links come last, so that nothing is written through one.
        for (link, source) in links {
            let write = || std::os::unix::fs::symlink(io::read_to_string(source.open()?)?, &link);
            write().doing(format!("write {}", link.display()))?;
        }
        Ok(())
    }
}

/// Whether a file or folder is left out of a listing: an editor's lock, which is a link to nowhere, the file that
/// Finder leaves in every folder it shows, or Git's data.
fn is_ignored(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    name.starts_with(".#") || name == ".DS_Store" || name == ".git"
}

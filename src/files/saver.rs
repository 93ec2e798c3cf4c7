//! Copies what an agent left in its work folder into one folder on this machine, trusting none of it.
//!
//! Nothing is written outside that folder, no link may lead out of it, and the sizes are limited. An entry that breaks
//! a rule is left out and listed in the summary, and the rest is still saved.

use crate::model::Size;
use serde::Deserialize;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

/// How many of the entries that were left out the summary names.
const MAX_LISTED_OMISSIONS: usize = 20;
const MAX_PATH_BYTES: usize = 2048;

/// How many bytes of oversized files are read and thrown away before an archive is given up.
///
/// Without it, a huge sparse file, which takes no disk but is archived at its full size, could stall the save.
const MAX_SKIPPED_BYTES: u64 = 256 << 20;

/// The `save` key of a stack: limits on how much of an agent's work is saved.
#[derive(Clone, Debug, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
// The name in the published JSON schema, which must not change.
#[schemars(rename = "Caps")]
pub struct SaveLimits {
    /// The size of the largest file that is saved.
    pub max_file: Size,
    /// The size of all saved files together.
    pub max_total: Size,
    /// The number of files, folders and links.
    pub max_entries: u64,
    /// Paths that are left out without a warning wherever they occur, with all that is below them.
    pub ignore: Vec<PathBuf>,
}

impl Default for SaveLimits {
    fn default() -> Self {
        Self {
            max_file: Size::mebibytes(128),
            max_total: Size::mebibytes(1024),
            max_entries: 200_000,
            ignore: Vec::new(),
        }
    }
}

/// What was saved, and what was left out.
#[derive(Clone, Debug, Default)]
pub struct SaveSummary {
    /// How many files, folders and links were saved.
    pub entries: u64,
    pub bytes: u64,
    /// How many were left out, not counting those that the stack ignores.
    pub omitted: u64,
    /// The first few omissions, each as "path: reason".
    pub omissions: Vec<String>,
}

/// One entry to save, from an archive or a folder.
enum Item<'a> {
    Folder,
    File(FileContent<'a>),
    Symlink(PathBuf),
    /// Another name for a file that came earlier.
    HardLink(PathBuf),
    /// A pipe, a socket or a device.
    Special,
}

/// A regular file to save.
struct FileContent<'a> {
    size: u64,
    executable: bool,
    reader: &'a mut dyn Read,
}

impl<'a> FileContent<'a> {
    fn of(file: &'a mut File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self { size: metadata.len(), executable: metadata.permissions().mode() & 0o100 != 0, reader: file })
    }
}

/// Saves entries into one folder, and keeps count of them against the limits.
pub struct Saver<'a> {
    /// The folder to save into.
    root: &'a Path,
    /// The work folder as the agent saw it. Absolute links into it are made relative.
    work_folder: &'a Path,
    limits: &'a SaveLimits,
    summary: SaveSummary,
    /// Set once `max_entries` is exceeded, after which nothing more is read.
    is_full: bool,
}

impl<'a> Saver<'a> {
    /// Begins a save into `root`, deleting whatever is there.
    pub fn new(root: &'a Path, work_folder: &'a Path, limits: &'a SaveLimits) -> io::Result<Self> {
        let mut saver = Self { root, work_folder, limits, summary: SaveSummary::default(), is_full: false };
        saver.start_over()?;
        Ok(saver)
    }

    /// Deletes everything that has been saved, and resets the summary.
    pub fn start_over(&mut self) -> io::Result<()> {
        self.summary = SaveSummary::default();
        self.is_full = false;
        super::remove_tree(self.root)?;
        super::create_folders(self.root)
    }

    pub fn finish(self) -> SaveSummary {
        self.summary
    }

    /// Saves a tar stream. If it gives up because of `MAX_SKIPPED_BYTES`, it returns the name of the entry that it
    /// stopped at. Otherwise it returns `None`, even if it stopped early at `max_entries`.
    pub fn add_archive(&mut self, stream: &mut dyn Read) -> io::Result<Option<PathBuf>> {
        self.add_archive_below(stream, Path::new(""), &|_| true)
    }

    /// Like [`Self::add_archive`], into `folder` below the root. `is_wanted` is asked of each name in the stream.
    pub fn add_archive_below(
        &mut self,
        stream: &mut dyn Read,
        folder: &Path,
        is_wanted: &dyn Fn(&Path) -> bool,
    ) -> io::Result<Option<PathBuf>> {
        let mut skipped_bytes = 0u64;
        let mut archive = tar::Archive::new(stream);
        for entry in archive.entries()? {
            let mut entry = entry?;
            if !is_wanted(&entry.path()?) {
                continue;
            }
            let name = folder.join(entry.path()?);
            let size = entry.size();
            let kind = entry.header().entry_type();
            if self.exceeded_limit(size).is_some() {
                skipped_bytes = skipped_bytes.saturating_add(size);
                if skipped_bytes > MAX_SKIPPED_BYTES {
                    return Ok(Some(name));
                }
            }
            let target = entry.link_name()?.unwrap_or_default().into_owned();
            let executable = entry.header().mode().is_ok_and(|mode| mode & 0o100 != 0);
            let item = match kind {
                tar::EntryType::Directory => Item::Folder,
                tar::EntryType::Regular | tar::EntryType::GNUSparse => {
                    Item::File(FileContent { size, executable, reader: &mut entry })
                }
                tar::EntryType::Symlink => Item::Symlink(target),
                tar::EntryType::Link => Item::HardLink(folder.join(target)),
                _ => Item::Special,
            };
            self.add(&name, item)?;
            if self.is_full {
                return Ok(None);
            }
        }
        // Read the padding after the last entry, so that the program which writes the stream can finish.
        io::copy(archive.into_inner(), &mut io::sink())?;
        Ok(None)
    }

    /// Saves a folder on this machine that nothing is changing.
    pub fn add_folder(&mut self, folder: &Path) -> io::Result<()> {
        let mut walk = walkdir::WalkDir::new(folder).follow_root_links(false).min_depth(1).into_iter();
        while !self.is_full
            && let Some(entry) = walk.next()
        {
            let entry = entry?;
            let path = entry.path();
            let kind = entry.file_type();
            let name = path.strip_prefix(folder).unwrap_or(path).to_owned();
            if kind.is_dir() {
                self.add(&name, Item::Folder)?;
                if name.as_os_str().len() > MAX_PATH_BYTES {
                    walk.skip_current_dir();
                }
            } else if kind.is_symlink() {
                self.add(&name, Item::Symlink(fs::read_link(path)?))?;
            } else if kind.is_file() {
                let mut file = File::options()
                    .read(true)
                    .custom_flags(nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK)
                    .open(path)?;
                self.add(&name, Item::File(FileContent::of(&mut file)?))?;
            } else {
                self.add(&name, Item::Special)?;
            }
        }
        Ok(())
    }

    pub fn root(&self) -> &'a Path {
        self.root
    }

    /// Counts what another saver has put below the same root.
    pub fn add_summary(&mut self, other: SaveSummary) {
        self.summary.entries += other.entries;
        self.summary.bytes += other.bytes;
        self.summary.omitted += other.omitted;
        self.summary.omissions.extend(other.omissions);
    }

    pub fn max_file(&self) -> Size {
        self.limits.max_file
    }

    /// Records that an entry was left out, and why.
    pub fn omit(&mut self, name: &Path, reason: &str) {
        self.summary.omitted += 1;
        if self.summary.omissions.len() < MAX_LISTED_OMISSIONS {
            let shown: String = name.strip_prefix(".").unwrap_or(name).to_string_lossy().chars().take(200).collect();
            self.summary.omissions.push(format!("{}: {reason}", shown.escape_debug()));
        }
    }

    /// Saves one entry, or records why it was left out. Only a failure of the disk or the stream is an error.
    fn add(&mut self, given_name: &Path, item: Item) -> io::Result<()> {
        let name = safe_relative_path(given_name);
        if name.as_ref().is_some_and(|name| name.as_os_str().is_empty() || self.is_ignored(name)) {
            return Ok(());
        }
        if self.summary.entries + self.summary.omitted >= self.limits.max_entries {
            self.is_full = true;
            let cap = self.limits.max_entries;
            self.summary.omitted += 1;
            self.summary.omissions.insert(0, format!("everything past the cap of {cap} entries"));
            return Ok(());
        }
        let result = match name {
            Some(name) => self.create(&name, item),
            None => Err(rejection("the name leads out of the work folder")),
        };
        match result {
            Ok(()) => self.summary.entries += 1,
            Err(error) if is_fault_of_entry(&error) => self.omit(given_name, &error.to_string()),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn is_ignored(&self, name: &Path) -> bool {
        name.ancestors().any(|path| self.limits.ignore.iter().any(|ignored| path.ends_with(ignored)))
    }

    /// Creates one entry below the root. `name` has been through `safe_relative_path`.
    fn create(&mut self, name: &Path, item: Item) -> io::Result<()> {
        if name.as_os_str().len() > MAX_PATH_BYTES {
            return Err(rejection(&format!("the name is longer than {MAX_PATH_BYTES} bytes")));
        }
        match item {
            Item::Folder => self.create_folder(name),
            Item::File(content) => self.create_file(name, content),
            Item::Symlink(target) => self.create_symlink(name, target),
            Item::HardLink(target) => self.copy_saved_file(name, &target),
            Item::Special => Err(rejection("it is a pipe, a socket or a device")),
        }
    }

    fn create_symlink(&self, name: &Path, mut target: PathBuf) -> io::Result<()> {
        let parent = name.parent().unwrap_or(Path::new(""));
        if target.is_absolute()
            && let Ok(below_work_folder) = target.strip_prefix(self.work_folder)
        {
            let up_to_root: PathBuf = parent.iter().map(|_| "..").collect();
            target = Path::new(".").join(up_to_root).join(below_work_folder);
        }
        if !link_stays_inside(parent, &target) {
            return Err(rejection("it is a link that leads out of the work folder"));
        }
        self.create_folder(parent)?;
        symlink(target, self.root.join(name))
    }

    /// Saves a hard link as a copy of `target`, which must have been saved already.
    fn copy_saved_file(&mut self, name: &Path, target: &Path) -> io::Result<()> {
        let Some(target) = safe_relative_path(target).filter(|target| self.is_saved_file(target)) else {
            return Err(rejection("it is a link to a file that was not saved"));
        };
        let mut original = File::open(self.root.join(target))?;
        self.create_file(name, FileContent::of(&mut original)?)
    }

    /// Says which limit a further file of `size` bytes would exceed, if any.
    fn exceeded_limit(&self, size: u64) -> Option<String> {
        let SaveLimits { max_file, max_total, .. } = self.limits;
        if size > max_file.0 {
            return Some(format!("its {} exceed the cap of {max_file} for one file", Size(size)));
        }
        // The last eighth is kept for small files, so that large ones which come first leave room for the source code.
        let is_large = size > max_total.0 / 1024;
        let allowed_total = if is_large { max_total.0 - max_total.0 / 8 } else { max_total.0 };
        if self.summary.bytes + size > allowed_total {
            return Some(format!("it would exceed the cap of {max_total} for all files"));
        }
        None
    }

    fn create_file(&mut self, name: &Path, content: FileContent) -> io::Result<()> {
        let FileContent { size, executable, reader } = content;
        if let Some(reason) = self.exceeded_limit(size) {
            return Err(rejection(&reason));
        }
        self.create_folder(name.parent().unwrap_or(Path::new("")))?;
        // `create_new` never follows a link.
        let mut file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(if executable { 0o755 } else { 0o644 })
            .open(self.root.join(name))?;
        if io::copy(&mut reader.take(size), &mut file)? < size {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        self.summary.bytes += size;
        Ok(())
    }

    /// Creates a folder, making sure that no step on the way is a link.
    fn create_folder(&self, name: &Path) -> io::Result<()> {
        let mut path = self.root.to_owned();
        for part in name {
            path.push(part);
            match path.symlink_metadata() {
                Ok(found) if found.is_dir() => {}
                Ok(_) => return Err(rejection("a file or link stands where its folder should be")),
                Err(_) => fs::create_dir(&path)?,
            }
        }
        Ok(())
    }

    /// Whether `name` is a regular file below the root, with no link on the way to it.
    fn is_saved_file(&self, name: &Path) -> bool {
        let kind = |name: &Path| self.root.join(name).symlink_metadata().map(|found| found.file_type());
        kind(name).is_ok_and(|kind| kind.is_file())
            && name.ancestors().skip(1).all(|folder| kind(folder).is_ok_and(|kind| kind.is_dir()))
    }
}

/// The name without its `.` parts. `None` if it is absolute or holds `..`.
fn safe_relative_path(name: &Path) -> Option<PathBuf> {
    let parts = name.components().filter(|part| *part != Component::CurDir);
    parts.map(|part| matches!(part, Component::Normal(_)).then_some(part)).collect()
}

/// Whether a link in `folder`, which is relative to the root, points at something below the root.
///
/// `..` is allowed only at the start of the target. After a part that is itself a link, it could climb out unnoticed.
fn link_stays_inside(folder: &Path, target: &Path) -> bool {
    let mut parts = target.components().filter(|part| *part != Component::CurDir).peekable();
    let climbs = std::iter::from_fn(|| parts.next_if_eq(&Component::ParentDir)).count();
    !target.as_os_str().is_empty()
        && climbs <= folder.components().count()
        && parts.all(|part| matches!(part, Component::Normal(_)))
}

/// The error for an entry that breaks a rule. `add` turns it into an omission.
fn rejection(reason: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, reason)
}

/// Whether the entry is at fault, as opposed to the disk or the stream.
fn is_fault_of_entry(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::AlreadyExists | ErrorKind::InvalidFilename)
        || error.raw_os_error() == Some(nix::libc::EILSEQ)
}

#[cfg(test)]
#[path = "saver_tests.rs"]
mod tests;

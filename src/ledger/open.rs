//! Opens the ledger's file, and notices when that file is not the one that it should be.

use super::failures::{self, needs_repair};
use super::flush::LogFlusher;
use super::shared_connection::SharedConnection;
use super::{Ledger, Migration, SMALL_CACHE, migrations};
use crate::diagnostic::{Error, ErrorContext, ErrorKind, Result};
use nix::unistd::{AccessFlags, access};
use rusqlite::{Connection, ErrorCode, OpenFlags};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// How long to wait for another process to release its lock on the database.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

/// What a ledger's connection really leads to.
pub enum Storage {
    /// The lab's own file, which had this device and inode when it was opened.
    File { device: u64, inode: u64 },
    /// A database that is not the lab's own file: an empty one in memory, or a copy. If the copy has a folder of its own,
    /// that is deleted with this.
    Temporary(Option<tempfile::TempDir>),
    /// A copy of a file that cannot be written, since SQLite must write even to read a ledger. Every write fails with
    /// `reason`, as it would not last.
    ReadOnly { _folder: Option<tempfile::TempDir>, reason: Error },
}

impl Ledger {
    /// Opens the ledger, upgrades it if its format is old, and calls `prepare`, which may write to it. A missing file is
    /// created, but not its folder. A ledger on a disk that is read-only or full is opened for reading only.
    pub fn open(path: &Path, prepare: impl Fn(&Self) -> Result<()>) -> Result<Self> {
        // This comes before SQLite sees the file, since that would delete the log of writes beside an empty one.
        refuse_if_lost(path)?;
        let reason = match write_access_error(path) {
            Some(error) if path.exists() => error,
            Some(error) => return Err(error),
            None => match Self::open_file(path).and_then(|ledger| prepare(&ledger).map(|()| ledger)) {
                Err(error) if error.kind() == ErrorKind::DiskFull && path.exists() => error,
                opened => return opened,
            },
        };
        let snapshot = Self::open_snapshot(path)?;
        prepare(&snapshot)?;
        let folder = if let Storage::Temporary(folder) = snapshot.storage { folder } else { None };
        Ok(Self { storage: Storage::ReadOnly { _folder: folder, reason }, ..snapshot })
    }

    /// Like [`Self::open`], but gives an empty ledger in memory for a lab that has never run, so that reading it leaves
    /// no file in it.
    pub fn open_or_empty(path: &Path, prepare: impl Fn(&Self) -> Result<()>) -> Result<Self> {
        refuse_if_lost(path)?;
        if path.exists() {
            return Self::open(path, prepare);
        }
        let ledger = Self::from_connection(
            Connection::open_in_memory().doing("open a ledger")?,
            path,
            Storage::Temporary(None),
        )?;
        prepare(&ledger)?;
        Ok(ledger)
    }

    /// Opens or creates the database at `path`, with none of the precautions of [`Self::open`].
    pub(super) fn open_file(path: &Path) -> Result<Self> {
        let connection = connect(path)?;
        let file = path.metadata().doing(format!("open the ledger {}", path.display()))?;
        Self::from_connection(connection, path, Storage::File { device: file.dev(), inode: file.ino() })
    }

    fn open_snapshot(path: &Path) -> Result<Self> {
        let action = format!("make a temporary copy of the ledger {}", path.display());
        let folder = tempfile::tempdir().doing(&action)?;
        let copy = folder.path().join("ledger.db");
        copy_database(path, &copy).doing(&action)?;
        Self::from_connection(connect(&copy)?, path, Storage::Temporary(Some(folder)))
    }

    pub(super) fn from_connection(connection: Connection, path: &Path, storage: Storage) -> Result<Self> {
        connection.busy_timeout(BUSY_TIMEOUT).doing("open the ledger")?;
        connection.set_prepared_statement_cache_capacity(128);
        let connection = SharedConnection::new(connection);
        let mut ledger =
            Self { connection, path: path.into(), storage, flusher: None, migration: Migration::NotNeeded };
        let had_attempts = has_attempt_folders(path);
        let format = ledger.check_format()?;
        if format == 0 && had_attempts && ledger.is_lasting() {
            return Err(needs_repair(path, "is empty, although the lab has attempts"));
        }
        ledger.read(configure)?;
        if format < migrations::CURRENT_FORMAT {
            ledger.migration = ledger.migrate()?;
        }
        ledger.flusher = ledger.read(take_over_flushing)?;
        Ok(ledger)
    }

    /// Whether what is written goes to the lab's own file.
    pub fn is_lasting(&self) -> bool {
        matches!(self.storage, Storage::File { .. })
    }

    /// Fails if the ledger is open for reading only, or if its file is no longer at its path.
    ///
    /// An open file can still be written after it has been moved or deleted. But the attempts' files are found by path,
    /// so what was recorded then would be untrue.
    pub fn require_writable(&self) -> Result<()> {
        if let Storage::ReadOnly { reason, .. } = &self.storage {
            return Err(reason.clone());
        }
        if !self.has_left_its_path() {
            return Ok(());
        }
        let lab = self.path.ancestors().nth(2).unwrap_or(&self.path).display();
        Err(Error::lab_files(format!("the lab {lab}, or its ledger, was moved or deleted while labctl was running"))
            .hint(
                "the workers keep their work: run `labctl resume` in the lab's new place, or if it was deleted, \
             `labctl doctor` in any folder",
            ))
    }

    /// Whether the file that was opened has since been moved, deleted or replaced.
    pub fn has_left_its_path(&self) -> bool {
        let Storage::File { device, inode } = self.storage else { return false };
        !self.path.metadata().is_ok_and(|file| file.dev() == device && file.ino() == inode)
    }
}

pub(super) fn connect(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    Connection::open_with_flags(path, flags).map_err(|cause| failures::of_write(path, &cause))
}

/// The path of a file that SQLite keeps beside a database, such as `-wal`, its log of recent writes.
pub(super) fn companion(database: &Path, suffix: &str) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Copies a database that nothing is writing to, with its log of recent writes. The copies can be written to.
pub(super) fn copy_database(from: &Path, to: &Path) -> std::io::Result<()> {
    for suffix in ["", "-wal"] {
        let source = companion(from, suffix);
        if source.exists() {
            std::io::copy(&mut fs::File::open(source)?, &mut fs::File::create(companion(to, suffix))?)?;
        }
    }
    Ok(())
}

/// Fails if the ledger is missing or empty in a lab that has run. Starting afresh would hide that its results are lost.
fn refuse_if_lost(path: &Path) -> Result<()> {
    // The attempts are looked at first, since another labctl may be creating the ledger and then the first of them.
    if !has_attempt_folders(path) {
        return Ok(());
    }
    match path.metadata() {
        Ok(file) if file.len() == 0 => Err(needs_repair(path, "is empty, although the lab has attempts")),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            Err(needs_repair(path, "is missing, although the lab has attempts"))
        }
        _ => Ok(()),
    }
}

fn has_attempt_folders(ledger: &Path) -> bool {
    fs::read_dir(ledger.with_file_name("attempts"))
        .is_ok_and(|entries| entries.flatten().any(|entry| entry.path().is_dir()))
}

/// Why the ledger or its folder cannot be written, if that is so.
fn write_access_error(ledger: &Path) -> Option<Error> {
    let existing = [ledger.parent()?, ledger].into_iter().filter(|path| path.exists());
    let cause = existing.filter_map(|path| access(path, AccessFlags::W_OK).err()).next()?;
    let message = format!("the ledger {} is read-only: {}", ledger.display(), cause.desc().to_lowercase());
    Some(Error::lab_files(message).hint("results can still be read; to run anything, copy the lab to a writable disk"))
}

/// Turns on write-ahead logging (WAL), durable commits and foreign keys, and limits the cache.
fn configure(connection: &Connection) -> rusqlite::Result<()> {
    let started = Instant::now();
    // The busy timeout does not cover the first switch to WAL.
    while let Err(error) = connection.pragma_update(None, "journal_mode", "wal") {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || started.elapsed() > BUSY_TIMEOUT {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    connection.execute_batch(SMALL_CACHE)?;
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
}

/// Has SQLite leave it to the returned flusher to make commits durable, if the database has a write-ahead log.
fn take_over_flushing(connection: &Connection) -> rusqlite::Result<Option<LogFlusher>> {
    let mode: String = connection.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
    // SQLite's own path has its links resolved, and the log is beside that.
    let Some(database) = connection.path().filter(|_| mode == "wal") else { return Ok(None) };
    // With this it still flushes whatever is needed to keep the database whole.
    connection.pragma_update(None, "synchronous", "NORMAL")?;
    Ok(Some(LogFlusher::new(companion(Path::new(database), "-wal"))))
}

//! Keeps a recent copy of the ledger beside it, from which `labctl repair` starts.

use super::{Ledger, SMALL_CACHE, failures};
use crate::diagnostic::{ErrorContext, Result};
use crate::model::{Time, random_hex};
use rusqlite::{Connection, OpenFlags};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// For each byte of the ledger, how long a backup stays recent. A ledger of 1 MB is copied at most once a second, and
/// one of 600 MB every ten minutes, so that copying never takes more than a small share of the time.
const FRESHNESS_PER_BYTE: Duration = Duration::from_micros(1);

/// A ledger up to this size is copied whenever that is asked for.
const SMALL_LEDGER_BYTES: u64 = 4 << 20;

/// How the name of a backup that is still being written begins.
const PARTIAL_PREFIX: &str = "ledger-partial-";

/// After this long, a partial backup is taken to be what a killed labctl has left.
const PARTIAL_LIFETIME: Duration = Duration::from_secs(600);

impl Ledger {
    /// Replaces the backup, unless the ledger is large and its backup recent, or the backup is the newer of the two.
    pub fn back_up_if_due(&self) -> Result<()> {
        let size = self.path.metadata().map_or(0, |file| file.len());
        let freshness = FRESHNESS_PER_BYTE.mul_f64(size as f64);
        if size > SMALL_LEDGER_BYTES && age_of(&backup_path(&self.path)).is_some_and(|age| age < freshness) {
            return Ok(());
        }
        if self.is_older_than_backup()? {
            return Ok(());
        }
        self.back_up()
    }

    /// Whether the ledger lacks the backup's latest attempt, as after an older ledger was put back.
    pub(super) fn is_older_than_backup(&self) -> Result<bool> {
        let sql = "SELECT id FROM attempts ORDER BY rowid DESC LIMIT 1";
        let latest = Connection::open_with_flags(backup_path(&self.path), OpenFlags::SQLITE_OPEN_READ_ONLY)
            .and_then(|backup| backup.query_row(sql, [], |row| row.get::<_, String>(0)));
        let Ok(latest) = latest else { return Ok(false) };
        Ok(!self
            .read(|connection| connection.prepare_cached("SELECT 1 FROM attempts WHERE id = ?")?.exists([latest]))?)
    }

    /// Replaces the backup. Damage in the ledger makes this fail, so it cannot spoil a good backup.
    pub fn back_up(&self) -> Result<()> {
        self.require_writable()?;
        copy_ledger(&self.path, &backup_path(&self.path))
    }
}

/// Where the backup of the ledger at this path is.
pub fn backup_path(ledger: &Path) -> PathBuf {
    ledger.with_file_name("ledger-backup.db")
}

pub fn modified_at(file: &Path) -> Option<Time> {
    Some(jiff::Timestamp::try_from(file.metadata().ok()?.modified().ok()?).ok()?.into())
}

/// Copies the ledger to `copy`, which appears only once it is complete. This takes a second connection, since SQLite
/// cannot make a copy from within a transaction, and so that other threads need not wait.
pub fn copy_ledger(ledger: &Path, copy: &Path) -> Result<()> {
    let action = format!("back up the ledger to {}", copy.display());
    remove_old_partial_copies(copy);
    let partial = copy.with_file_name(format!("{PARTIAL_PREFIX}{}", random_hex(4)));
    let copy_and_rename = || {
        Connection::open_with_flags(ledger, OpenFlags::SQLITE_OPEN_READ_ONLY)
            .and_then(|reader| {
                reader.execute_batch(SMALL_CACHE)?;
                reader.execute("VACUUM INTO ?", [partial.to_string_lossy()])
            })
            .map_err(|cause| failures::of_read(ledger, &cause).about(format!("could not {action}")))?;
        File::open(&partial).and_then(|file| file.sync_all()).doing(&action)?;
        fs::rename(&partial, copy).doing(&action)
    };
    let copied = copy_and_rename();
    if copied.is_err() {
        let _ = fs::remove_file(&partial);
    }
    copied
}

fn remove_old_partial_copies(beside: &Path) {
    let Ok(entries) = fs::read_dir(beside.with_file_name("")) else { return };
    for entry in entries.flatten() {
        let is_partial = entry.file_name().to_string_lossy().starts_with(PARTIAL_PREFIX);
        if is_partial && age_of(&entry.path()).is_some_and(|age| age > PARTIAL_LIFETIME) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn age_of(file: &Path) -> Option<Duration> {
    file.metadata().ok()?.modified().ok()?.elapsed().ok()
}

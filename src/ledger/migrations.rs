//! Brings a ledger from an earlier format to the present one.

use super::{Ledger, rows};
use crate::diagnostic::{Context, Error, Result};
use crate::model::RunnerId;
use rusqlite::{Connection, OpenFlags, Transaction};
use std::fs::File;
use std::path::{Path, PathBuf};

/// Each script leads to the format of its place in the list. A new ledger goes through them all.
/// One that has been released is never edited.
const SCRIPTS: [&str; 2] = [include_str!("format-1.sql"), include_str!("format-2.sql")];

pub const FORMAT: i32 = SCRIPTS.len() as i32;

/// "LABC", which tells a ledger from other SQLite files.
const APPLICATION_ID: i32 = 0x4c41_4243;

/// What opening a ledger did about its format.
#[derive(Clone, Debug, PartialEq)]
pub enum Migration {
    NotNeeded,
    Done {
        backup: PathBuf,
    },
    /// An older labctl with this pid is running, so the ledger is still in that one's format.
    PutOff {
        pid: u32,
    },
}

impl Ledger {
    /// The ledger's format, which is 0 for an empty file. A newer ledger, or any other database, is refused.
    pub(super) fn check_format(&self) -> Result<i32> {
        let path = self.path.display();
        let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                   FROM pragma_application_id, pragma_user_version";
        match self.read(|connection| connection.query_row(sql, [], |row| row.try_into()))? {
            (0, 0, 0) => Ok(0),
            (APPLICATION_ID, format @ 1..=FORMAT, _) => Ok(format),
            (APPLICATION_ID, format, _) if format > FORMAT => {
                let message =
                    format!("the ledger {path} has format {format}, newer than the {FORMAT} that this labctl reads");
                Err(Error::bad_input(message).hint("upgrade labctl; the ledger has not been changed"))
            }
            _ => Err(Error::bad_input(format!("{path} is not a labctl ledger"))
                .hint("move it away, and labctl starts a new one")),
        }
    }

    /// Everything happens under the write lock, so no runner can begin between the look at them and the change.
    pub(super) fn migrate(&self) -> Result<Migration> {
        self.write(|transaction| {
            // Another process may have got here first.
            let format: i32 = transaction.query_row("SELECT * FROM pragma_user_version", [], |row| row.get(0))?;
            if format >= FORMAT {
                return Ok(Ok(Migration::NotNeeded));
            }
            let mut migration = Migration::NotNeeded;
            if format > 0 {
                if let Some(pid) = self.live_runner(transaction)? {
                    return Ok(Ok(Migration::PutOff { pid }));
                }
                let backup = self.path.with_file_name(format!("ledger-format-{format}.db"));
                if let Err(error) = back_up(&self.path, &backup) {
                    return Ok(Err(error.hint("the ledger has not been changed; make room, and try again")));
                }
                migration = Migration::Done { backup };
            }
            for script in &SCRIPTS[format as usize..] {
                transaction.execute_batch(script)?;
            }
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
            transaction.pragma_update(None, "user_version", FORMAT)?;
            Ok(Ok(migration))
        })?
    }

    /// Fails while the ledger has to stay in an older format, in which this labctl can read but not run anything.
    pub fn require_present_format(&self) -> Result<()> {
        let Migration::PutOff { pid } = self.migration else { return Ok(()) };
        let message =
            format!("an older labctl (pid {pid}) is running in this lab, so its ledger cannot be upgraded yet");
        Err(Error::broken(message)
            .hint("wait for it to end, or stop it; `labctl resume` then carries on with its batch"))
    }

    /// A runner holds a lock on this file for as long as it lives.
    pub fn runner_lock(&self, runner: &RunnerId) -> PathBuf {
        self.path.with_file_name("runners").join(runner.as_ref())
    }

    /// The system lets go of the lock however the process ends, and a reboot does too.
    pub fn is_alive(&self, runner: &RunnerId) -> bool {
        File::open(self.runner_lock(runner)).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    fn live_runner(&self, transaction: &Transaction) -> rusqlite::Result<Option<u32>> {
        let runners: Vec<(RunnerId, u32)> =
            rows(transaction, "SELECT id, pid FROM runners WHERE ended_at IS NULL", [], |row| row.try_into())?;
        Ok(runners.into_iter().find(|(runner, _)| self.is_alive(runner)).map(|(_, pid)| pid))
    }
}

/// Copies through a second connection, since SQLite cannot do so from within a transaction.
fn back_up(ledger: &Path, backup: &Path) -> Result<()> {
    let action = format!("back up the ledger to {} before upgrading it", backup.display());
    let partial = backup.with_extension("partial");
    // One that was cut off would be in the way.
    let _ = std::fs::remove_file(&partial);
    let reader = Connection::open_with_flags(ledger, OpenFlags::SQLITE_OPEN_READ_ONLY).doing(&action)?;
    let copied = reader.execute("VACUUM INTO ?", [partial.to_string_lossy()]).doing(&action).and_then(|_| {
        File::open(&partial).and_then(|copy| copy.sync_all()).doing(&action)?;
        std::fs::rename(&partial, backup).doing(&action)
    });
    if copied.is_err() {
        let _ = std::fs::remove_file(&partial);
    }
    copied
}

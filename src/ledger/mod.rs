//! The lab's SQLite database; no other module holds SQL.

mod agents;
mod attempts;
mod batches;
mod columns;
mod controls;
mod events;
mod filter;
mod findings;
mod gradings;
mod migrations;
mod overview;
mod queue;
mod results;
mod rulings;
mod runners;
mod stages;
mod workers;

pub use agents::{Message, Request};
pub use attempts::{Phase, ServiceUsage};
pub use batches::{Batch, BatchKind, Stop, Trial};
pub use controls::NewControl;
pub use events::{EventKind, EventRecord};
pub use filter::Filter;
pub use findings::Finding;
pub use gradings::{GradingKind, GradingRecord, Regraded};
pub use migrations::Migration;
pub use overview::{Count, Denial, OpenAttempt, Peak, Stretch};
pub use queue::{Claim, ConditionName, Progress};
pub use results::{AttemptDetail, LATEST, Outcome};
pub use rulings::{NewRuling, RulingRecord};
pub use runners::RunnerRecord;
pub use stages::Stage;
pub use workers::{NewWorker, Role, WorkerRecord, WorkerState};

use crate::diagnostic::{Context, Error, Result};
use crate::model::{LabId, now};
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, Row, Transaction, TransactionBehavior};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Ledger {
    connection: Mutex<Connection>,
    path: PathBuf,
    pub migration: Migration,
}

impl Ledger {
    /// Opens the ledger, creating it if its folder is there.
    pub fn open(path: &Path) -> Result<Self> {
        let action = format!("open the ledger {}", path.display());
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        Self::from_connection(Connection::open_with_flags(path, flags).doing(action)?, path)
    }

    /// For reading a lab that has never run, without leaving anything in it.
    pub fn open_or_empty(path: &Path) -> Result<Self> {
        if path.exists() {
            Self::open(path)
        } else {
            Self::from_connection(Connection::open_in_memory().doing("open a ledger")?, path)
        }
    }

    fn from_connection(connection: Connection, path: &Path) -> Result<Self> {
        connection.busy_timeout(PATIENCE).doing("open the ledger")?;
        connection.set_prepared_statement_cache_capacity(64);
        let mut ledger =
            Self { connection: Mutex::new(connection), path: path.into(), migration: Migration::NotNeeded };
        let format = ledger.check_format()?;
        ledger.read(configure)?;
        if format < migrations::FORMAT {
            ledger.migration = ledger.migrate()?;
        }
        Ok(ledger)
    }

    /// The id that marks this lab's workers. A copy of a lab gets its own; a moved lab keeps it.
    pub fn lab_id(&self) -> Result<LabId> {
        let here = self.path.to_string_lossy();
        let known = |connection: &Connection| {
            Ok(rows(connection, "SELECT id, path FROM lab", [], |row| {
                Ok((row.get::<_, LabId>(0)?, row.get::<_, String>(1)?))
            })?
            .pop())
        };
        if let Some((id, _)) = self.read(known)?.filter(|(_, path)| *path == here) {
            return Ok(id);
        }
        self.write(|transaction| {
            let id = match known(transaction)? {
                Some((id, path)) if path == here || !is_another_file(Path::new(&path), &self.path) => id,
                _ => {
                    // The workers belong to the lab that this one was copied from.
                    transaction.execute(
                        "UPDATE workers SET state = 'removed', removed_at = ? WHERE removed_at IS NULL",
                        [now()],
                    )?;
                    transaction.execute("UPDATE runners SET ended_at = ? WHERE ended_at IS NULL", [now()])?;
                    LabId::generate()
                }
            };
            transaction.execute("DELETE FROM lab", [])?;
            transaction.execute("INSERT INTO lab VALUES (?, ?)", (&id, &here))?;
            Ok(id)
        })
    }

    fn read<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        query(&self.connection.lock().unwrap_or_else(PoisonError::into_inner))
            .doing(format!("read the ledger {}", self.path.display()))
    }

    fn write<T>(&self, change: impl FnOnce(&Transaction) -> rusqlite::Result<T>) -> Result<T> {
        let mut connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        let written = connection.transaction_with_behavior(TransactionBehavior::Immediate).and_then(|transaction| {
            let value = change(&transaction)?;
            transaction.commit().map(|()| value)
        });
        written.doing(format!("write to the ledger {}", self.path.display()))
    }

    /// Makes a change to an attempt, unless another runner has taken it over.
    fn write_as<T>(&self, claim: &Claim, change: impl FnOnce(&Transaction) -> rusqlite::Result<T>) -> Result<T> {
        let written = self.write(|transaction| {
            let is_held = transaction
                .prepare_cached("SELECT 1 FROM attempts WHERE id = ? AND runner = ?")?
                .exists((&claim.attempt, &claim.runner))?;
            is_held.then(|| change(transaction)).transpose()
        })?;
        written.ok_or_else(|| {
            Error::broken(format!(
                "another labctl has taken over the attempt {}, so this one's result is dropped",
                claim.attempt
            ))
        })
    }

    fn execute(&self, sql: &str, parameters: impl Params) -> Result<()> {
        self.write(|transaction| transaction.execute(sql, parameters).map(drop))
    }

    fn query<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        convert: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        self.read(|connection| rows(connection, sql, parameters, convert))
    }
}

fn rows<T>(
    connection: &Connection,
    sql: &str,
    parameters: impl Params,
    convert: impl FnMut(&Row) -> rusqlite::Result<T>,
) -> rusqlite::Result<Vec<T>> {
    connection.prepare_cached(sql)?.query_map(parameters, convert)?.collect()
}

fn configure(connection: &Connection) -> rusqlite::Result<()> {
    let started = Instant::now();
    // The busy timeout does not cover the first switch to WAL.
    while let Err(error) = connection.pragma_update(None, "journal_mode", "wal") {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || started.elapsed() > PATIENCE {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
}

fn is_another_file(other: &Path, this: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |path: &Path| path.metadata().map(|file| (file.dev(), file.ino())).ok();
    identity(other).is_some() && identity(other) != identity(this)
}

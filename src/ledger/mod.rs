//! The ledger: the SQLite database in which a lab records its batches, attempts, verdicts and workers.
//!
//! This file has the helpers through which it is read and written. Each other file adds the methods for
//! one subject to [`Ledger`]; no other module holds SQL. Several labctl processes may use one ledger at once.
//! `docs/ledger.md` describes every table.

mod attempts;
mod backup;
mod batch_lookup;
mod batches;
mod cached;
mod claims;
mod columns;
mod controls;
mod curation;
mod deletion;
mod detail;
mod events;
mod experiments;
mod failures;
mod filter;
mod findings;
mod fingerprints;
mod flush;
mod gradings;
mod history;
mod integrity;
mod lab_id;
mod lookup;
mod messages;
mod migrations;
mod model_requests;
mod open;
mod other_ledger;
mod overview;
mod phases;
mod queue;
mod records;
mod repair;
mod reports;
mod requests;
mod restore;
mod results;
mod rulings;
mod runner_locks;
mod runners;
mod saved_work;
mod shared_connection;
mod sightings;
mod stages;
mod uptake;
mod usage;
mod work_digests;
mod workers;

pub use batches::{Batch, BatchKind, CancelMode, Trial};
pub use claims::{Claim, ConditionName, OwnedAttempt};
pub use controls::NewControl;
pub use curation::{Curation, Curations, FixComparison, FixSide};
pub use deletion::BatchFiles;
pub use detail::AttemptDetail;
pub use events::{EventKind, EventRecord};
pub use filter::ResultFilter;
pub use findings::FindingRecord;
pub use fingerprints::{DuplicateFile, Fingerprint};
pub use gradings::{GradingKind, GradingRecord, VerdictSource};
pub use history::{Likeness, PastTrials};
pub use lab_id::{LabOrigin, RecordedLab};
pub use lookup::LATEST;
pub use messages::{MessageRecord, MessageSender, NewNote, PostedNote};
pub use migrations::Migration;
pub use other_ledger::OtherLedger;
pub use overview::{BatchRow, DeniedHost, OpenAttempt, PeakUsage, PhaseSpan, UnfinishedTrial, VerdictCounts};
pub use phases::Phase;
pub use queue::TrialCounts;
pub use repair::{LedgerRepair, RepairSource};
pub use requests::{GatewayRequestCount, GatewayRoute};
pub use results::{AttemptResult, ResultCount};
pub use rulings::{NewRuling, RulingRecord};
pub use runners::RunnerRecord;
pub use saved_work::SavedAttempt;
pub use shared_connection::urgently;
pub use sightings::{AttemptReview, ExaminedAttempt, Sighting};
pub use stages::Stage;
pub use uptake::{Uptake, UptakeItem};
pub use usage::ServiceUsage;
pub use workers::{NewWorker, WorkerRecord, WorkerRole, WorkerState};

use crate::diagnostic::{Error, Result};
use cached::CachedStatements;
use flush::LogFlusher;
use open::Storage;
use rusqlite::{Connection, Params, Row, Transaction, TransactionBehavior};
use shared_connection::SharedConnection;
use std::path::PathBuf;

/// Has SQLite keep 512 KiB of pages in memory, a quarter of its default. The operating system keeps the rest anyway.
const SMALL_CACHE: &str = "PRAGMA cache_size = -512";

/// An open ledger. Threads that share it take turns at its one connection.
pub struct Ledger {
    connection: SharedConnection,
    /// The database file. The folders of attempts and of runners' locks are beside it.
    path: PathBuf,
    storage: Storage,
    /// `None` for a database that has no write-ahead log. SQLite then flushes each commit itself.
    flusher: Option<LogFlusher>,
    /// Whether opening the ledger upgraded it.
    pub migration: Migration,
}

impl Ledger {
    /// Runs `query` on the connection, outside any transaction.
    fn read<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        query(&self.connection.lock()).map_err(|cause| failures::of_read(&self.path, &cause))
    }

    /// Runs `change` in a transaction, which is rolled back if it fails. The database's write lock is taken at the
    /// start, so what `change` reads stays true until the commit. It returns once the commit is on the disk.
    fn write<T>(&self, change: impl FnOnce(&Transaction) -> rusqlite::Result<T>) -> Result<T> {
        self.require_writable()?;
        let write = || {
            let mut connection = self.connection.lock();
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let value = change(&transaction)?;
            transaction.commit()?;
            Ok(value)
        };
        let value = write().map_err(|cause| failures::of_write(&self.path, &cause))?;
        if let Some(Err(cause)) = self.flusher.as_ref().map(LogFlusher::flush) {
            self.require_writable()?;
            // This is never an error to try again after, as a full disk is, since the change has been made.
            return Err(Error::lab_files(format!("could not write to the ledger {}: {cause}", self.path.display())));
        }
        Ok(value)
    }

    /// Runs one statement in a transaction of its own.
    fn execute(&self, sql: &str, parameters: impl Params) -> Result<()> {
        self.write(|transaction| transaction.execute_cached(sql, parameters))?;
        Ok(())
    }

    /// Runs one query, and converts each of its rows.
    fn query<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        convert: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        self.read(|connection| query_rows(connection, sql, parameters, convert))
    }
}

/// Like [`Ledger::query`], for a caller that already holds the connection or a transaction.
fn query_rows<T>(
    connection: &Connection,
    sql: &str,
    parameters: impl Params,
    convert: impl FnMut(&Row) -> rusqlite::Result<T>,
) -> rusqlite::Result<Vec<T>> {
    connection.prepare_cached(sql)?.query_map(parameters, convert)?.collect()
}

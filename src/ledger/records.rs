//! Writes a second copy of each batch's and each attempt's rows to a file of its own, called its record.
//!
//! A backup of the whole ledger is always somewhat old. With the records, `labctl repair` can bring it up to date. A
//! record has a line of JSON for each row, and only `restore.rs` reads it.

use super::Ledger;
use crate::diagnostic::{ErrorContext, Result};
use crate::files::create_folders;
use crate::model::{AttemptId, BatchId};
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

/// Some of the rows of one table.
pub struct RowSet {
    pub table: &'static str,
    /// An SQL test that picks them, in which `?1` is the id of the attempt or the batch.
    pub test: &'static str,
}

const fn rows(table: &'static str, test: &'static str) -> RowSet {
    RowSet { table, test }
}

const OF_GRADINGS: &str = "grading IN (SELECT id FROM gradings WHERE attempt = ?1)";

/// All the rows that belong to an attempt. Each comes after those that it refers to.
pub const ATTEMPT_ROWS: [RowSet; 18] = [
    rows("attempts", "id = ?1"),
    rows("stages", "attempt = ?1"),
    rows("workers", "attempt = ?1"),
    rows("gradings", "attempt = ?1"),
    rows("criteria", OF_GRADINGS),
    rows("rulings", OF_GRADINGS),
    rows("phases", "attempt = ?1"),
    rows("usage", "attempt = ?1"),
    rows("reports", "attempt = ?1"),
    rows("requests", "attempt = ?1"),
    rows("model_requests", "attempt = ?1"),
    rows("uptake", "attempt = ?1"),
    rows("messages", "attempt = ?1"),
    rows("events", "attempt = ?1"),
    rows("fingerprints", "attempt = ?1"),
    rows("findings", "attempt = ?1"),
    rows("reviews", "attempt = ?1"),
    rows("sightings", "attempt = ?1"),
];

/// The first line of every record, which says whose workers those in it are.
const LAB_ROW: RowSet = rows("lab", "?1 NOT NULL");

/// The rows that say what a batch is to run.
pub const BATCH_ROWS: [RowSet; 4] = [
    rows("batches", "id = ?1"),
    rows("inputs", "batch = ?1"),
    rows("pins", "batch = ?1"),
    rows("trials", "batch = ?1"),
];

/// One line of a record.
#[derive(Serialize, Deserialize)]
pub struct RecordedRow {
    pub table: String,
    /// Its values, by the names of their columns.
    pub row: Map<String, Value>,
}

impl Ledger {
    pub(super) fn attempt_record_path(&self, attempt: &AttemptId) -> PathBuf {
        self.attempt_folder(attempt).join("record.jsonl")
    }

    /// The path of each batch's record.
    pub(super) fn batch_records(&self) -> Vec<PathBuf> {
        let paths =
            std::fs::read_dir(self.batch_records_folder()).into_iter().flatten().flatten().map(|entry| entry.path());
        paths.filter(|path| path.extension().is_some_and(|ending| ending == "jsonl")).collect()
    }

    fn batch_records_folder(&self) -> PathBuf {
        self.path.with_file_name("batches")
    }

    pub fn batch_record_path(&self, batch: &BatchId) -> PathBuf {
        self.batch_records_folder().join(format!("{batch}.jsonl"))
    }

    /// Brings the attempt's record up to date, unless its folder has been deleted to free space. A failure is ignored,
    /// since the ledger itself has the rows.
    pub(super) fn update_attempt_record(&self, attempt: &AttemptId) {
        let sql = "SELECT 1 FROM attempts WHERE id = ? AND freed_at IS NULL";
        if self.read(|connection| connection.prepare_cached(sql)?.exists([attempt])).unwrap_or(false) {
            let _ = self.write_record(&self.attempt_record_path(attempt), &ATTEMPT_ROWS, attempt.as_ref());
        }
    }

    /// Brings the batch's record up to date. A failure is ignored, as for an attempt.
    pub(super) fn update_batch_record(&self, batch: &BatchId) {
        let _ = self.write_record(&self.batch_record_path(batch), &BATCH_ROWS, batch.as_ref());
    }

    pub(super) fn curation_record_path(&self) -> PathBuf {
        self.path.with_file_name("curation.jsonl")
    }

    /// Brings the record of all decisions about findings up to date. A failure is ignored, as for an attempt.
    pub(super) fn update_curation_record(&self) {
        let _ = self.write_record(&self.curation_record_path(), &[rows("curation", "?1 NOT NULL")], "");
    }

    /// Writes every record.
    pub(super) fn update_all_records(&self) -> Result<()> {
        if !self.curations()?.is_empty() {
            self.update_curation_record();
        }
        for batch in self.query("SELECT id FROM batches", [], |row| row.get(0))? {
            self.update_batch_record(&batch);
        }
        for attempt in self.attempts_with_folders() {
            self.update_attempt_record(&attempt);
        }
        Ok(())
    }

    /// What a record of the batch or attempt `id` would hold if it were written now.
    pub(super) fn rows_of(&self, sets: &[RowSet], id: &str) -> Result<Vec<RecordedRow>> {
        let mut lines = Vec::new();
        self.for_each_row(sets, id, |line| {
            lines.push(line);
            Ok(())
        })?;
        Ok(lines)
    }

    fn for_each_row(
        &self,
        sets: &[RowSet],
        id: &str,
        mut take: impl FnMut(RecordedRow) -> rusqlite::Result<()>,
    ) -> Result<()> {
        self.read(|connection| {
            // One transaction, so that the rows agree with each other.
            let snapshot = connection.unchecked_transaction()?;
            [&LAB_ROW].into_iter().chain(sets).try_for_each(|set| read_rows(&snapshot, set, id, &mut take))
        })
    }

    fn write_record(&self, path: &Path, sets: &[RowSet], id: &str) -> Result<()> {
        const ACTION: &str = "write a record";
        self.require_writable()?;
        let folder = path.parent().unwrap_or(path);
        create_folders(folder).doing(ACTION)?;
        let mut out = BufWriter::new(tempfile::NamedTempFile::new_in(folder).doing(ACTION)?);
        self.for_each_row(sets, id, |line| {
            writeln!(out, "{}", serde_json::json!(line))
                .map_err(|cause| rusqlite::Error::ToSqlConversionFailure(cause.into()))
        })?;
        out.into_inner().doing(ACTION)?.persist(path).doing(ACTION)?;
        Ok(())
    }
}

/// Gives each of the rows to `take`, oldest first.
fn read_rows(
    connection: &Connection,
    set: &RowSet,
    id: &str,
    mut take: impl FnMut(RecordedRow) -> rusqlite::Result<()>,
) -> rusqlite::Result<()> {
    let mut query =
        connection.prepare_cached(&format!("SELECT * FROM {} WHERE {} ORDER BY rowid", set.table, set.test))?;
    let columns: Vec<String> = query.column_names().map(str::to_owned).collect();
    let mut found = query.query([id])?;
    while let Some(values) = found.next()? {
        let mut row = Map::new();
        for (index, column) in columns.iter().enumerate() {
            let value = match values.get_ref(index)? {
                ValueRef::Integer(number) => number.into(),
                ValueRef::Real(number) => number.into(),
                ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
                ValueRef::Null | ValueRef::Blob(_) => Value::Null,
            };
            row.insert(column.clone(), value);
        }
        take(RecordedRow { table: set.table.into(), row })?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_table_that_refers_to_an_attempt_or_a_grading_is_in_its_record() {
        let ledger = Ledger::open_or_empty(Path::new("/nowhere/ledger.db"), |_| Ok(())).unwrap();
        let sql = "SELECT DISTINCT name FROM sqlite_schema, pragma_foreign_key_list(name)
                   WHERE \"table\" IN ('attempts', 'gradings') AND name != 'controls' ORDER BY name";
        let mut recorded = ATTEMPT_ROWS.map(|set| set.table);
        recorded.sort();
        assert_eq!(ledger.query(sql, [], |row| row.get::<_, String>(0)).unwrap(), recorded);
    }
}

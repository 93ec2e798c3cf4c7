//! Puts rows back into the ledger from the records: the files in which each batch and attempt has a second copy of them.

use super::deletion::delete_attempt;
use super::records::{ATTEMPT_ROWS, BATCH_ROWS, RecordedRow};
use super::{Ledger, query_rows};
use crate::diagnostic::Result;
use crate::model::{AttemptId, BatchId, Time};
use rusqlite::types::Value as SqlValue;
use rusqlite::{Connection, Transaction, params_from_iter};
use serde::Serialize;
use serde_json::Value;
use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

/// The tables whose `id` is a number that SQLite chooses. A restored row gets a new one, as its old one may be taken.
const NUMBERED_TABLES: [&str; 4] = ["gradings", "messages", "events", "findings"];

/// Adds the runners that restored rows name, as having ended at `?1`.
const ADD_MISSING_RUNNERS: &str = "
    INSERT OR IGNORE INTO runners (id, pid, started_at, heartbeat_at, lease_ends_at, ended_at, format)
    SELECT runner, 0, ?1, ?1, ?1, ?1, (SELECT * FROM pragma_user_version)
    FROM (SELECT runner FROM attempts UNION SELECT runner FROM workers) WHERE runner NOT NULL";

/// Makes the other rows agree with the restored attempts.
const RECONCILE: &str = "
    UPDATE attempts SET retry_of = NULL WHERE retry_of NOT IN (SELECT id FROM attempts);
    UPDATE trials SET
        verdict = (SELECT verdict FROM results WHERE trial = trials.id AND final),
        state = CASE
            WHEN EXISTS (SELECT 1 FROM attempts WHERE trial = trials.id AND final) THEN 'done'
            WHEN state = 'abandoned' THEN state
            WHEN EXISTS (SELECT 1 FROM attempts WHERE trial = trials.id AND ended_at IS NULL) THEN 'running'
            WHEN state = 'running' THEN 'waiting'
            ELSE state END";

/// What has been put back from the records, and what could not be.
#[derive(Default, Serialize)]
pub struct Restored {
    /// How many batches the ledger lacked.
    pub batches: usize,
    /// How many attempts it lacked, or had an older state of.
    pub attempts: usize,
    /// Each thing that could not be put back, in words for the operator.
    #[serde(skip)]
    pub problems: Vec<String>,
}

impl Ledger {
    /// Updates the batches that the ledger has with any of their attempts that have got further than it knows.
    ///
    /// That is only ever so after an older ledger was put back, or in a copy that was made while a batch ran. Without
    /// this, trials that have a verdict would be run again. Returns how many attempts it has updated.
    pub fn catch_up(&self) -> Result<usize> {
        let mut attempts = self.unrecorded_attempts()?;
        attempts.extend(self.query("SELECT attempt FROM stages", [], |row| row.get::<_, AttemptId>(0))?);
        let mut ahead = Vec::new();
        for attempt in attempts {
            let Ok(record) = read_record(&self.attempt_record_path(&attempt)) else { continue };
            let is_ahead = |connection: &Connection| {
                let trial = value_in(&record, "attempts", "trial");
                let has_trial = connection.prepare_cached("SELECT 1 FROM trials WHERE id = ?")?.exists([trial])?;
                Ok(has_trial && progress_in_record(&record) > progress_in_ledger(connection, &attempt)?)
            };
            if self.read(is_ahead)? {
                ahead.push(attempt);
            }
        }
        if ahead.is_empty() {
            return Ok(0);
        }
        Ok(self.restore(None, Vec::new(), ahead)?.attempts)
    }

    /// Adds the batches and attempts that the ledger lacks, and updates the attempts that have got further. They come
    /// from the records, and from `backup` if that is given.
    pub(super) fn restore_all(&self, backup: Option<&Self>) -> Result<Restored> {
        self.restore(backup, self.batch_records(), self.attempts_with_folders())
    }

    /// `batches` are the paths of their records.
    fn restore(
        &self,
        backup: Option<&Self>,
        mut batches: Vec<PathBuf>,
        mut attempts: Vec<AttemptId>,
    ) -> Result<Restored> {
        // Rows are put back in the order in which they were made, since the ledger's queries rely on that order.
        batches.sort_by_cached_key(|path| started_at(path));
        attempts.sort_by_cached_key(|attempt| started_at(&self.attempt_record_path(attempt)));
        let mut restored = Restored::default();
        let mut changed = BTreeSet::new();
        self.write_unguarded(|transaction| {
            // With no backup, the lab's id is that in its latest record. Whether it still applies is settled later.
            let latest = batches.iter().rev().find_map(|path| read_record(path).ok()).unwrap_or_default();
            if !transaction.prepare_cached("SELECT 1 FROM lab")?.exists([])?
                && let Some(lab) = latest.iter().find(|line| line.table == "lab")
            {
                insert(transaction, "INSERT", lab)?;
            }
            if let Some(backup) = backup
                && let Err(cause) =
                    in_savepoint(transaction, || merge(transaction, backup, &mut restored, &mut changed))
            {
                restored.problems.push(format!("the backup cannot be used: {cause}"));
            }
            for path in &batches {
                match in_savepoint(transaction, || restore_batch(transaction, &read_record(path)?)) {
                    Ok(is_new) => restored.batches += usize::from(is_new),
                    Err(cause) => restored.problems.push(format!("{} cannot be used: {cause}", path.display())),
                }
            }
            for attempt in &attempts {
                let path = self.attempt_record_path(attempt);
                match in_savepoint(transaction, || restore_attempt(transaction, attempt, &read_record(&path)?)) {
                    Ok(true) => {
                        changed.insert(attempt.clone());
                    }
                    Ok(false) => {}
                    // An attempt that the ledger has needs no record, and those of format 1 have none.
                    Err(_)
                        if transaction.prepare_cached("SELECT 1 FROM attempts WHERE id = ?")?.exists([attempt])? => {}
                    Err(cause) => restored.problems.push(format!(
                        "the attempt {attempt} is not in the ledger, since {cause}; its files stay in {}",
                        self.attempt_folder(attempt).display()
                    )),
                }
            }
            let path = self.curation_record_path();
            if path.exists()
                && let Err(cause) = in_savepoint(transaction, || restore_curation(transaction, &read_record(&path)?))
            {
                restored.problems.push(format!("{} cannot be used: {cause}", path.display()));
            }
            restored.attempts = changed.len();
            if restored.batches + restored.attempts > 0 {
                transaction.execute(ADD_MISSING_RUNNERS, [Time::now()])?;
                transaction.execute_batch(RECONCILE)?;
            }
            Ok(())
        })?;
        Ok(restored)
    }
}

/// Restores each of the backup's batches and attempts as if from its record. `changed` gets the attempts that were.
fn merge(
    transaction: &Transaction,
    backup: &Ledger,
    restored: &mut Restored,
    changed: &mut BTreeSet<AttemptId>,
) -> RecordResult<()> {
    for batch in backup.all_batches()? {
        restored.batches += usize::from(restore_batch(transaction, &backup.rows_of(&BATCH_ROWS, batch.as_ref())?)?);
    }
    for attempt in backup.query("SELECT id FROM attempts ORDER BY rowid", [], |row| row.get::<_, AttemptId>(0))? {
        if restore_attempt(transaction, &attempt, &backup.rows_of(&ATTEMPT_ROWS, attempt.as_ref())?)? {
            changed.insert(attempt);
        }
    }
    Ok(())
}

/// The text in a `column` of the record's first row of `table`.
fn value_in<'a>(record: &'a [RecordedRow], table: &str, column: &str) -> Option<&'a str> {
    record.iter().find(|line| line.table == table)?.row.get(column)?.as_str()
}

/// Why a record could not be used.
type RecordResult<T> = Result<T, Box<dyn std::error::Error>>;

/// Runs `change`, and undoes all of it if it fails.
fn in_savepoint<T>(transaction: &Transaction, change: impl FnOnce() -> RecordResult<T>) -> RecordResult<T> {
    transaction.execute_batch("SAVEPOINT record")?;
    let result = change();
    transaction.execute_batch(if result.is_ok() { "RELEASE record" } else { "ROLLBACK TO record; RELEASE record" })?;
    result
}

fn read_record(path: &Path) -> RecordResult<Vec<RecordedRow>> {
    let text = fs::read_to_string(path).map_err(|_| "its record is missing or cannot be read")?;
    match text.lines().map(serde_json::from_str).collect::<Result<Vec<RecordedRow>, _>>() {
        Ok(rows) if !rows.is_empty() => Ok(rows),
        _ => Err("its record is damaged".into()),
    }
}

/// When the batch or attempt of a record began.
fn started_at(record: &Path) -> Option<String> {
    read_record(record).ok()?.iter().find_map(|line| Some(line.row.get("started_at")?.as_str()?.to_owned()))
}

/// Adds the rows of a batch that the ledger lacks. Returns whether it lacked the batch itself.
fn restore_batch(transaction: &Transaction, record: &[RecordedRow]) -> RecordResult<bool> {
    let mut is_new = false;
    for line in record {
        match line.table.as_str() {
            "lab" => {}
            "batches" => is_new = insert(transaction, "INSERT OR IGNORE", line)? > 0,
            _ => {
                insert(transaction, "INSERT OR IGNORE", line)?;
            }
        }
        let text = |column: &str| line.row.get(column).and_then(Value::as_str);
        // A record is never older than a backup, and these two change after a batch is made.
        match (line.table.as_str(), text("state")) {
            ("trials", Some(state @ ("abandoned" | "skipped"))) => {
                transaction
                    .execute("UPDATE trials SET state = ? WHERE id = ? AND state != 'done'", (state, text("id")))?;
            }
            ("batches", _) => {
                transaction.execute("UPDATE batches SET settings = ? WHERE id = ?", (text("settings"), text("id")))?;
            }
            _ => {}
        }
    }
    Ok(is_new)
}

/// Puts back each decision about a finding that is newer than the ledger's.
fn restore_curation(transaction: &Transaction, record: &[RecordedRow]) -> RecordResult<()> {
    let mut is_current = transaction.prepare("SELECT 1 FROM curation WHERE finding = ? AND changed_at >= ?")?;
    for line in record.iter().filter(|line| line.table == "curation") {
        if !is_current.exists(["finding", "changed_at"].map(|column| line.row.get(column).and_then(Value::as_str)))? {
            insert(transaction, "INSERT OR REPLACE", line)?;
        }
    }
    Ok(())
}

/// Replaces the attempt's rows with those of its record, if that has got further. Returns whether it did.
fn restore_attempt(transaction: &Transaction, attempt: &AttemptId, record: &[RecordedRow]) -> RecordResult<bool> {
    if progress_in_record(record) <= progress_in_ledger(transaction, attempt)? {
        return Ok(false);
    }
    delete_attempt(transaction, attempt)?;
    let mut new_grading_ids = HashMap::new();
    let sql = "SELECT 1 FROM attempts WHERE trial = ? AND final";
    let has_final_attempt = transaction.prepare_cached(sql)?.exists([value_in(record, "attempts", "trial")])?;
    let sql = "SELECT 1 FROM lab WHERE id = ?";
    let is_from_this_lab = transaction.prepare_cached(sql)?.exists([value_in(record, "lab", "id")])?;
    for line in record.iter().filter(|line| line.table != "lab") {
        let mut row = line.row.clone();
        // The trial was run again while the ledger lacked this attempt, and can have only one that counts.
        if line.table == "attempts" && has_final_attempt {
            row.insert("final".into(), 0.into());
        }
        // The record was copied along with the lab, and the worker is the original's.
        if line.table == "workers" && !is_from_this_lab && row.get("removed_at").is_some_and(Value::is_null) {
            row.insert("state".into(), "removed".into());
            row.insert("removed_at".into(), Time::now().to_string().into());
        }
        let old_id = if NUMBERED_TABLES.contains(&line.table.as_str()) { row.remove("id") } else { None };
        if let Some(grading) = row.get_mut("grading") {
            *grading = Value::from(*new_grading_ids.get(grading).ok_or("its record is damaged")?);
        }
        // The ledger may have the worker from before it had an attempt, or another that had its number earlier.
        let verb = if line.table == "workers" { "INSERT OR REPLACE" } else { "INSERT" };
        insert(transaction, verb, &RecordedRow { table: line.table.clone(), row })?;
        if let Some(old_id) = old_id.filter(|_| line.table == "gradings") {
            new_grading_ids.insert(old_id, transaction.last_insert_rowid());
        }
    }
    let sql = "SELECT batch FROM trials WHERE id = (SELECT trial FROM attempts WHERE id = ?)";
    if query_rows(transaction, sql, [attempt], |row| row.get::<_, BatchId>(0))?.is_empty() {
        return Err("its batch is lost".into());
    }
    // A regrade whose own batch is lost keeps its verdicts.
    let sql = "UPDATE gradings SET batch = NULL WHERE attempt = ? AND batch NOT IN (SELECT id FROM batches)";
    transaction.execute(sql, [attempt])?;
    Ok(true)
}

/// The columns that are null at first, and get a value as an attempt goes on. Each pair is a table and a column.
const LATER_COLUMNS: [(&str, &str); 4] =
    [("attempts", "saved_entries"), ("attempts", "ended_at"), ("attempts", "freed_at"), ("workers", "removed_at")];

/// A number that grows as an attempt goes on: its rows, and those of the [`LATER_COLUMNS`] that are filled in. Its
/// stage does not count, since that row is deleted at the end.
fn progress_in_record(record: &[RecordedRow]) -> usize {
    let filled_in = |line: &RecordedRow| {
        let has_value = |column: &str| line.row.get(column).is_some_and(|value| !value.is_null());
        LATER_COLUMNS.iter().filter(|(table, column)| line.table == *table && has_value(column)).count()
    };
    record.iter().filter(|line| line.table != "stages" && line.table != "lab").map(|line| 1 + filled_in(line)).sum()
}

/// What [`progress_in_record`] would give for the rows that the ledger has.
fn progress_in_ledger(connection: &Connection, attempt: &AttemptId) -> rusqlite::Result<usize> {
    let mut progress = 0;
    for set in ATTEMPT_ROWS.iter().filter(|set| set.table != "stages") {
        let columns = LATER_COLUMNS.iter().filter(|(table, _)| *table == set.table);
        let counts: String = columns.map(|(_, column)| format!(" + count({column})")).collect();
        let sql = format!("SELECT count(*){counts} FROM {} WHERE {}", set.table, set.test);
        progress += connection.prepare_cached(&sql)?.query_row([attempt], |row| row.get::<_, u32>(0))? as usize;
    }
    Ok(progress)
}

/// Inserts a row with `verb`, such as `INSERT OR IGNORE`. Returns how many rows that added.
fn insert(transaction: &Transaction, verb: &str, line: &RecordedRow) -> rusqlite::Result<usize> {
    // The names come from a file, so they are quoted.
    let quote = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    let columns: Vec<String> = line.row.keys().map(|name| quote(name)).collect();
    let places = vec!["?"; columns.len()].join(", ");
    let sql = format!("{verb} INTO {} ({}) VALUES ({places})", quote(&line.table), columns.join(", "));
    let values = line.row.values().map(|value| match value {
        Value::String(text) => SqlValue::Text(text.clone()),
        Value::Number(number) => {
            number.as_i64().map_or(SqlValue::Real(number.as_f64().unwrap_or_default()), SqlValue::Integer)
        }
        _ => SqlValue::Null,
    });
    transaction.prepare_cached(&sql)?.execute(params_from_iter(values))
}

//! Deletes batches from the ledger, and makes a copy of the ledger that has only some of them.

use super::records::ATTEMPT_ROWS;
use super::{Ledger, failures, lab_id, query_rows};
use crate::diagnostic::Result;
use crate::model::{AttemptId, BatchId, WorkerId};
use rusqlite::Transaction;
use std::collections::BTreeSet;
use std::path::Path;

const ATTEMPTS_OF_BATCH: &str = "SELECT attempts.id FROM attempts JOIN trials ON trials.id = trial WHERE batch = ?1";

/// What a batch has in the lab's folders.
#[derive(Default)]
pub struct BatchFiles {
    pub attempts: Vec<AttemptId>,
    pub workers: Vec<WorkerId>,
    /// The digests of its frozen inputs and its prompts in the store. Other batches may use the same.
    pub stored: BTreeSet<String>,
    /// The digests of the checks for which it ran controls. Other batches may have run some too.
    pub controls: BTreeSet<String>,
}

impl Ledger {
    /// What these batches have in the lab's folders.
    pub fn files_of(&self, batches: &[BatchId]) -> Result<BatchFiles> {
        let stored = "SELECT digest FROM inputs WHERE batch = ?1 UNION
                      SELECT prompt FROM attempts JOIN trials ON trials.id = trial WHERE batch = ?1 AND prompt NOT NULL";
        let mut files = BatchFiles::default();
        for batch in batches {
            let texts = |sql: &str| self.query(sql, [batch], |row| row.get::<_, String>(0));
            files.attempts.extend(texts(ATTEMPTS_OF_BATCH)?.into_iter().map(AttemptId::from));
            files.workers.extend(texts("SELECT id FROM workers WHERE batch = ?")?.into_iter().map(WorkerId::from));
            files.stored.extend(texts(stored)?);
            files.controls.extend(texts("SELECT checks FROM controls WHERE batch = ?")?);
        }
        // These become the names of files to copy or delete, and the ledger may have come from someone else.
        let ids = batches
            .iter()
            .map(AsRef::as_ref)
            .chain(files.attempts.iter().map(AsRef::as_ref))
            .chain(files.workers.iter().map(AsRef::as_ref));
        let mut names = ids.chain(files.stored.iter().chain(&files.controls).map(String::as_str));
        if let Some(name) =
            names.find(|name| name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'))
        {
            return Err(failures::needs_repair(
                &self.path,
                format!("is damaged: `{}` is not an id", name.escape_debug()),
            ));
        }
        Ok(files)
    }

    /// For each regrade that has graded any attempts, the batches of those attempts. Each pair is a regrade and one of
    /// them.
    fn regraded_batches(&self) -> Result<Vec<(BatchId, BatchId)>> {
        let sql = "SELECT DISTINCT gradings.batch, trials.batch FROM gradings JOIN attempts ON attempts.id = attempt
                   JOIN trials ON trials.id = trial WHERE gradings.batch != trials.batch";
        self.query(sql, [], |row| row.try_into())
    }

    /// The regrades that have graded attempts of any of these batches.
    pub fn regrades_of(&self, batches: &[BatchId]) -> Result<BTreeSet<BatchId>> {
        let pairs = self.regraded_batches()?.into_iter();
        Ok(pairs.filter(|(_, graded)| batches.contains(graded)).map(|(regrade, _)| regrade).collect())
    }

    /// The batches whose attempts this regrade has graded.
    pub fn batches_graded_by(&self, regrade: &BatchId) -> Result<Vec<BatchId>> {
        let pairs = self.regraded_batches()?.into_iter();
        Ok(pairs.filter(|(by, _)| by == regrade).map(|(_, graded)| graded).collect())
    }

    /// Deletes all the rows of these batches in one transaction. No other batch's gradings may name one of them.
    pub fn delete_batches(&self, batches: &[BatchId]) -> Result<()> {
        self.write_unguarded(|transaction| batches.iter().try_for_each(|batch| delete_batch(transaction, batch)))
    }

    /// Writes a new ledger to `path` that has only these batches, and opens it. It has no workers, runners, webhooks or
    /// paths of this lab's.
    pub fn extract(&self, batches: &[BatchId], path: &Path) -> Result<Self> {
        let copied = self.connection.lock().execute("VACUUM INTO ?", [path.to_string_lossy()]);
        copied.map_err(|cause| failures::of_write(path, &cause))?;
        let copy = Self::open_file(path)?;
        let mut others = copy.all_batches()?;
        others.retain(|batch| !batches.contains(batch));
        copy.delete_batches(&others)?;
        copy.drop_unused_curations()?;
        copy.write(|transaction| {
            lab_id::disown_workers_and_runners(transaction)?;
            transaction.execute_batch(
                "DELETE FROM lab; UPDATE batches SET settings = json_remove(settings, '$.notify'), stop = NULL;
                 DELETE FROM runners WHERE id NOT IN (
                     SELECT runner FROM attempts WHERE runner NOT NULL UNION SELECT runner FROM controls
                     UNION SELECT runner FROM workers WHERE runner NOT NULL)",
            )
        })?;
        Ok(copy)
    }

    /// Replaces each of `secrets` by `[secret]` wherever the ledger has it in a text.
    pub fn redact(&self, secrets: &BTreeSet<String>) -> Result<()> {
        let columns =
            "SELECT tables.name, columns.name FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns
                       WHERE tables.type = 'table' AND columns.type = 'TEXT' AND NOT columns.pk";
        let Some(finder) = crate::process::SecretFinder::new(secrets) else { return Ok(()) };
        self.write_unguarded(|transaction| {
            for (table, column) in query_rows::<(String, String)>(transaction, columns, [], |row| row.try_into())? {
                let select = format!("SELECT rowid, {column} FROM {table} WHERE {column} NOT NULL");
                let update = format!("UPDATE {table} SET {column} = ? WHERE rowid = ?");
                for (row, text) in query_rows::<(i64, String)>(transaction, &select, [], |row| row.try_into())? {
                    if let Some(redacted) = finder.redact(text.as_bytes()) {
                        transaction.execute(&update, (String::from_utf8_lossy(&redacted), row))?;
                    }
                }
            }
            Ok(())
        })
    }

    /// Finishes a ledger from [`Self::extract`]: writes its records, and rewrites its file so that nothing which was
    /// deleted can be read from it.
    pub fn finish_extract(self) -> Result<()> {
        self.update_all_records()?;
        self.read(|connection| connection.execute_batch("VACUUM"))
    }

    /// Like [`Ledger::write`], but with no check of references, which would scan whole tables for each deleted row, and
    /// with events that can be changed and deleted. The caller must leave no reference dangling.
    pub(super) fn write_unguarded<T>(&self, change: impl FnOnce(&Transaction) -> rusqlite::Result<T>) -> Result<T> {
        self.read(|connection| connection.pragma_update(None, "foreign_keys", false))?;
        let written = self.write(|transaction| {
            let sql = "SELECT name, sql FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = 'events'";
            let triggers: Vec<(String, String)> = query_rows(transaction, sql, [], |row| row.try_into())?;
            for (name, _) in &triggers {
                transaction.execute_batch(&format!("DROP TRIGGER {name}"))?;
            }
            let value = change(transaction)?;
            for (_, definition) in &triggers {
                transaction.execute_batch(definition)?;
            }
            Ok(value)
        });
        self.read(|connection| connection.pragma_update(None, "foreign_keys", true))?;
        written
    }
}

fn delete_batch(transaction: &Transaction, batch: &BatchId) -> rusqlite::Result<()> {
    let controls = format!("DELETE FROM controls WHERE batch = ?1 OR attempt IN ({ATTEMPTS_OF_BATCH})");
    transaction.execute(&controls, [batch])?;
    for attempt in query_rows(transaction, ATTEMPTS_OF_BATCH, [batch], |row| row.get(0))? {
        delete_attempt(transaction, &attempt)?;
    }
    for table in ["workers", "events", "trials", "pins", "inputs"] {
        transaction.execute(&format!("DELETE FROM {table} WHERE batch = ?"), [batch])?;
    }
    transaction.execute("UPDATE runners SET batch = NULL WHERE batch = ?", [batch])?;
    transaction.execute("DELETE FROM batches WHERE id = ?", [batch])?;
    Ok(())
}

/// Deletes all the rows that belong to an attempt, within [`Ledger::write_unguarded`].
pub(super) fn delete_attempt(transaction: &Transaction, attempt: &AttemptId) -> rusqlite::Result<()> {
    for set in ATTEMPT_ROWS.iter().rev() {
        transaction.prepare_cached(&format!("DELETE FROM {} WHERE {}", set.table, set.test))?.execute([attempt])?;
    }
    Ok(())
}

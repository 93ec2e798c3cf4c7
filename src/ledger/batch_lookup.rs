//! Finds batches by something other than their ids: by name, by their variants, or by the batch that they review.

use super::Ledger;
use super::columns::Json;
use crate::diagnostic::Result;
use crate::model::BatchId;

/// An SQL test for the batches of `run` and `up` that have trials. It leaves out those of `up --from`, which only look
/// into another batch.
const HAS_OWN_TRIALS: &str = "kind IN ('run', 'up') AND settings ->> '$.variants[0].from' IS NULL
                              AND EXISTS (SELECT 1 FROM trials WHERE batch = batches.id)";

impl Ledger {
    /// The newest batch that has this name.
    pub fn batch_named(&self, name: &str) -> Result<Option<BatchId>> {
        let sql = "SELECT id FROM batches WHERE settings ->> 'name' = ? ORDER BY rowid DESC LIMIT 1";
        Ok(self.query(sql, [name], |row| row.get(0))?.pop())
    }

    pub fn rename_batch(&self, batch: &BatchId, name: &str) -> Result<()> {
        self.execute("UPDATE batches SET settings = json_set(settings, '$.name', ?) WHERE id = ?", (name, batch))?;
        self.update_batch_record(batch);
        Ok(())
    }

    /// The newest batch that has all these variants, unless `up --from` made it. With no variants, any batch will do.
    pub fn latest_batch_with(&self, variants: &[&str]) -> Result<Option<BatchId>> {
        let sql = format!(
            "SELECT id FROM batches WHERE {HAS_OWN_TRIALS} AND NOT EXISTS (
                SELECT value FROM json_each(?) EXCEPT SELECT variant FROM trials WHERE batch = batches.id)
            ORDER BY rowid DESC LIMIT 1"
        );
        Ok(self.query(&sql, [Json(variants)], |row| row.get(0))?.pop())
    }

    /// The batch that a report is on if none is named: the latest, unless that only looks into another.
    pub fn batch_to_show(&self) -> Result<Option<BatchId>> {
        Ok(self.latest_batch_with(&[])?.or(self.latest_batch()?))
    }

    /// The batches that this batch of `improve` has run, oldest first.
    pub fn parts_of(&self, improvement: &BatchId) -> Result<Vec<BatchId>> {
        let sql = "SELECT id FROM batches WHERE settings ->> '$.improvement_step.of' = ? ORDER BY rowid";
        self.query(sql, [improvement], |row| row.get(0))
    }

    /// The batches of `improve` that have no outcome and no abandoned part, newest first.
    pub fn unfinished_improvements(&self) -> Result<Vec<BatchId>> {
        let sql = "SELECT id FROM batches AS whole WHERE kind = 'improve'
                   AND NOT EXISTS (SELECT 1 FROM events WHERE batch = whole.id AND kind = 'summary')
                   AND NOT EXISTS (SELECT 1 FROM batches WHERE settings ->> '$.improvement_step.of' = whole.id
                       AND EXISTS (SELECT 1 FROM trials WHERE batch = batches.id AND state = 'abandoned'))
                   ORDER BY rowid DESC";
        self.query(sql, [], |row| row.get(0))
    }

    /// How many confirmations any `improve` has begun on the inputs with this digest.
    pub fn confirmations_of(&self, inputs: &str) -> Result<u32> {
        let sql = "SELECT count(*) FROM batches WHERE settings ->> '$.improvement_step.confirms' = ?";
        self.read(|connection| connection.query_row(sql, [inputs], |row| row.get(0)))
    }

    /// The batches in which agents have reviewed this one, oldest first.
    pub fn reviews_of(&self, batch: &BatchId) -> Result<Vec<BatchId>> {
        let sql = "SELECT id FROM batches WHERE kind = 'review' AND settings ->> '$.review.batch' = ? ORDER BY rowid";
        self.query(sql, [batch], |row| row.get(0))
    }
}

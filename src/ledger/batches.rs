//! Stores each batch: one execution of a plan, with its settings, frozen inputs, pins and trials.
//!
//! A pin is a name with a value that the batch has fixed, such as an image's tag with its id.

use super::Ledger;
use super::columns::{Json, enum_columns};
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::lab::BatchSettings;
use crate::model::{AttemptId, BatchId, FrozenFile, PinKey, Pins, RuntimeKind, Time, TrialId};
use rusqlite::{Transaction, params};
use serde::{Deserialize, Serialize};

/// The command that made a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum BatchKind {
    Run,
    Up,
    Validate,
    Regrade,
    /// The attempts of an agent that reviews another batch.
    Review,
    /// The frozen inputs of one `improve`. It has no trials: other batches are its parts.
    Improve,
    /// The attempts of an agent that drafts changes to the guidance for `improve`.
    Edit,
}

impl BatchKind {
    /// Whether its attempts count in results and rates.
    pub fn has_results(self) -> bool {
        matches!(self, Self::Run | Self::Up)
    }

    /// Whether agents work through its trials or those of its parts, so that it can be stopped and resumed.
    pub fn runs_agents(self) -> bool {
        matches!(self, Self::Run | Self::Review | Self::Improve | Self::Edit)
    }
}

/// How soon `labctl cancel` has asked a batch to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum CancelMode {
    /// Let the attempts that are under way finish, and start no more.
    AfterCurrent,
    /// Interrupt the attempts that are under way too.
    Now,
}

enum_columns!(BatchKind, CancelMode);

/// What a batch was set up to run, without its trials.
#[derive(Clone, Debug, Serialize)]
pub struct Batch {
    #[serde(rename = "batch")]
    pub id: BatchId,
    pub kind: BatchKind,
    pub runtime: RuntimeKind,
    /// The plan, with the command's flags applied.
    pub settings: serde_json::Value,
    pub started_at: Time,
    pub pins: Pins,
    #[serde(skip)]
    pub inputs: Vec<FrozenFile>,
}

/// One repeat of one assignment under one variant.
#[derive(Clone, Debug)]
pub struct Trial {
    pub id: TrialId,
    /// `None` for a worker that is started without an assignment.
    pub assignment: Option<String>,
    /// The assignment's level of difficulty.
    pub tier: Option<u32>,
    pub variant: String,
    pub repeat: u32,
    pub stack: String,
    pub agent: String,
    pub model: Option<String>,
    /// The name of the hints that the agent is given.
    pub hints: Option<String>,
    /// The rules of the lab's policy that the stack breaks with permission.
    pub waivers: Vec<String>,
    /// In a replay, the attempt whose saved work it grades.
    pub replay_of: Option<AttemptId>,
}

impl Batch {
    pub fn read_settings(&self) -> Result<BatchSettings> {
        BatchSettings::deserialize(&self.settings).doing(format!("read the settings of {}", self.id))
    }

    /// The batch without its `notify` setting, since a webhook's address is a secret.
    pub fn without_secrets(mut self) -> Self {
        if let Some(settings) = self.settings.as_object_mut() {
            settings.shift_remove("notify");
        }
        self
    }
}

impl Ledger {
    /// Records a new batch, with all its trials waiting.
    pub fn add_batch(&self, batch: &Batch, trials: impl Iterator<Item = Trial>) -> Result<()> {
        self.write(|transaction| {
            let Batch { id, kind, runtime, settings, started_at, pins, inputs } = batch;
            transaction.execute(
                "INSERT INTO batches VALUES (?, ?, ?, ?, NULL, NULL, ?)",
                (id, kind, runtime, Json(settings), started_at),
            )?;
            for FrozenFile { path, digest, is_executable } in inputs {
                transaction.prepare_cached("INSERT INTO inputs VALUES (?, ?, ?, ?)")?.execute((
                    id,
                    path,
                    digest,
                    is_executable,
                ))?;
            }
            for (name, value) in pins {
                transaction.execute("INSERT INTO pins VALUES (?, ?, ?)", (id, name, value))?;
            }
            insert_trials(transaction, id, trials)
        })?;
        self.update_batch_record(&batch.id);
        Ok(())
    }

    /// Deletes the trials of a batch that was given up before its first attempt.
    pub fn drop_trials(&self, batch: &BatchId) -> Result<()> {
        self.execute("DELETE FROM trials WHERE batch = ?", [batch])?;
        self.update_batch_record(batch);
        Ok(())
    }

    /// Gives up the batch's remaining trials, so that nothing runs them any more.
    pub fn abandon_trials(&self, batch: &BatchId) -> Result<()> {
        self.execute(
            "UPDATE trials SET state = 'abandoned' WHERE batch = ? AND state IN ('waiting', 'running')",
            [batch],
        )?;
        self.update_batch_record(batch);
        Ok(())
    }

    /// Every batch, oldest first.
    pub fn all_batches(&self) -> Result<Vec<BatchId>> {
        self.query("SELECT id FROM batches ORDER BY rowid", [], |row| row.get(0))
    }

    /// Replaces the recorded settings with those in `batch`.
    pub fn change_settings(&self, batch: &Batch) -> Result<()> {
        self.execute("UPDATE batches SET settings = ? WHERE id = ?", (Json(&batch.settings), &batch.id))?;
        self.update_batch_record(&batch.id);
        Ok(())
    }

    /// Adds a pin, unless the batch already has one of that name.
    pub fn add_pin(&self, batch: &BatchId, name: &PinKey, value: &str) -> Result<()> {
        self.execute("INSERT OR IGNORE INTO pins VALUES (?, ?, ?)", (batch, name, value))?;
        self.update_batch_record(batch);
        Ok(())
    }

    /// The names of the assignments that the batch's settings list as left out.
    pub fn left_out_assignments(&self, batch: &BatchId) -> Result<Vec<String>> {
        let sql = "SELECT key FROM batches, json_each(settings, '$.left_out') WHERE batches.id = ?";
        self.query(sql, [batch], |row| row.get(0))
    }

    pub fn pins(&self, batch: &BatchId) -> Result<Pins> {
        let pins = self.query("SELECT name, value FROM pins WHERE batch = ?", [batch], |row| row.try_into())?;
        Ok(pins.into_iter().collect())
    }

    pub fn batch(&self, id: &BatchId) -> Result<Batch> {
        let sql = "SELECT kind, runtime, settings, started_at FROM batches WHERE id = ?";
        let found = self.query(sql, [id], |row| row.try_into())?.pop();
        let (kind, runtime, Json(settings), started_at) =
            found.ok_or_else(|| Error::not_found(format!("there is no batch `{id}`")))?;
        let inputs =
            self.query("SELECT path, digest, executable FROM inputs WHERE batch = ? ORDER BY path", [id], |row| {
                let (path, digest, is_executable) = row.try_into()?;
                Ok(FrozenFile { path, digest, is_executable })
            })?;
        Ok(Batch { id: id.clone(), kind, runtime, settings, started_at, pins: self.pins(id)?, inputs })
    }

    /// The newest batch that `run` or `up` made and that has trials.
    pub fn latest_batch(&self) -> Result<Option<BatchId>> {
        let sql = "SELECT id FROM batches WHERE kind IN ('run', 'up') AND id IN (SELECT batch FROM trials)
                   ORDER BY rowid DESC LIMIT 1";
        Ok(self.query(sql, [], |row| row.get(0))?.pop())
    }

    /// The batches of agents that have trials left, newest first.
    pub fn unfinished_batches(&self) -> Result<Vec<BatchId>> {
        let sql = "SELECT id FROM batches WHERE kind IN ('run', 'review', 'edit')
                   AND EXISTS (SELECT 1 FROM trials WHERE batch = batches.id AND state IN ('waiting', 'running'))
                   ORDER BY rowid DESC";
        self.query(sql, [], |row| row.get(0))
    }

    /// Asks the batch's runners to stop. A request to stop now is never weakened to one that lets attempts finish.
    pub fn request_stop(&self, batch: &BatchId, stop: CancelMode) -> Result<()> {
        self.execute("UPDATE batches SET stop = ? WHERE id = ? AND stop IS NOT 'now'", (stop, batch))
    }

    /// Takes back any request to stop, so that the batch can be resumed.
    pub fn clear_stop_request(&self, batch: &BatchId) -> Result<()> {
        self.execute("UPDATE batches SET stop = NULL WHERE id = ?", [batch])
    }

    pub fn requested_stop(&self, batch: &BatchId) -> Result<Option<CancelMode>> {
        Ok(self.query("SELECT stop FROM batches WHERE id = ?", [batch], |row| row.get(0))?.pop().flatten())
    }

    /// Records when a model provider's quota that the batch has used up is renewed. Of several times, the latest is
    /// kept.
    pub fn pause_until(&self, batch: &BatchId, time: Time) -> Result<()> {
        self.execute("UPDATE batches SET paused_until = max(coalesce(paused_until, ''), ?) WHERE id = ?", (time, batch))
    }

    /// Each kind of runtime that any batch has run on.
    pub fn runtimes_used(&self) -> Result<Vec<RuntimeKind>> {
        self.query("SELECT DISTINCT runtime FROM batches", [], |row| row.get(0))
    }
}

pub(super) fn insert_trials(
    transaction: &Transaction,
    batch: &BatchId,
    trials: impl Iterator<Item = Trial>,
) -> rusqlite::Result<()> {
    let sql = "INSERT INTO trials VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'waiting', NULL, NULL, ?)";
    let mut insert = transaction.prepare(sql)?;
    for Trial { id, assignment, tier, variant, repeat, stack, agent, model, hints, waivers, replay_of } in trials {
        let waivers = Json(waivers);
        insert.execute(params![
            id, batch, assignment, tier, variant, repeat, stack, agent, model, hints, waivers, replay_of
        ])?;
    }
    Ok(())
}

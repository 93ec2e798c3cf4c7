//! Adds repeats to a batch, on its frozen inputs, for `labctl resume --add-repeats`.

use super::BatchDraft;
use super::stopping::variant_standings;
use crate::diagnostic::{Error, Result};
use crate::lab::{Lab, check_trial_count};
use crate::ledger::{Batch, BatchKind, Ledger};

/// Further repeats that have been checked, and are not yet recorded.
pub struct Extension {
    /// With its new settings.
    batch: Batch,
    draft: BatchDraft,
    old_repeat: u32,
}

impl Extension {
    /// `None` if the batch runs until it is clear, and is clear already.
    pub fn plan(lab: &Lab, ledger: &Ledger, batch: &Batch, repeats: u32) -> Result<Option<Self>> {
        let mut draft = BatchDraft::from_frozen(lab, batch)?;
        let settings = &mut draft.settings;
        if batch.kind != BatchKind::Run || settings.replay.is_some() || settings.policy.improvement_step.is_some() {
            return Err(Error::bad_input(format!("no repeats can be added to the batch {}", batch.id))
                .hint("they can be to any from `run`, unless it is a replay or a part of `improve`"));
        }
        let standings = variant_standings(ledger, &batch.id, settings)?;
        if !standings.is_empty() && standings.iter().all(|standing| standing.is_clear) {
            return Ok(None);
        }
        let old_repeat = settings.repeat;
        settings.repeat = old_repeat.saturating_add(repeats);
        check_trial_count(settings.repeat, draft.conditions.len())?;
        let mut batch = batch.clone();
        batch.settings["repeat"] = settings.repeat.into();
        batch.settings["planned_repeat"] = settings.policy.planned_repeat.unwrap_or(old_repeat).into();
        Ok(Some(Self { batch, draft, old_repeat }))
    }

    pub fn record(&self, ledger: &Ledger) -> Result<()> {
        let trials = self.draft.trials().filter(|trial| trial.repeat > self.old_repeat);
        ledger.add_repeats(&self.batch, self.old_repeat, trials)
    }
}

//! Where each attempt is, with its evidence so far, so that any labctl can go on with it.

use super::columns::Json;
use super::{Claim, Ledger, Phase, attempts};
use crate::diagnostic::Result;
use crate::model::AttemptId;
use crate::outcome::Evidence;
use rusqlite::Transaction;

/// The step that an attempt does next, or was doing when its labctl died.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Stage {
    Starting,
    /// Its worker is up, and the operator has it.
    Held,
    Working,
    Saving,
    Grading,
    /// The checks are being run on other work, to compare with.
    Control,
    /// The workspace is being made ready for the agent's next round.
    Feedback,
    /// It has ended, and its worker is kept because the work could not be saved.
    Unsaved,
    /// It has ended, and its work is to be saved when its host answers again.
    SavingLate,
    /// It has ended, and only its workers are left.
    Removing,
}

impl Stage {
    /// The phase under which its time is counted.
    pub fn phase(self) -> Phase {
        match self {
            Self::Starting => Phase::Starting,
            Self::Held => Phase::Held,
            Self::Working => Phase::Working,
            Self::Saving | Self::Unsaved | Self::SavingLate => Phase::Saving,
            Self::Grading | Self::Control | Self::Feedback => Phase::Grading,
            Self::Removing => Phase::Removing,
        }
    }
}

impl Ledger {
    /// An attempt with nothing left to do has at most some workers to remove.
    pub fn stage(&self, attempt: &AttemptId) -> Result<(Stage, Evidence)> {
        let found = self.query("SELECT stage, evidence FROM stages WHERE attempt = ?", [attempt], |row| row.try_into());
        Ok(found?.pop().map_or((Stage::Removing, Evidence::default()), |(stage, Json(evidence))| (stage, evidence)))
    }

    pub fn enter_stage(&self, claim: &Claim, stage: Stage, evidence: &Evidence) -> Result<()> {
        self.write_as(claim, |transaction| enter(transaction, &claim.attempt, stage, evidence))
    }

    /// Records that nothing of the attempt is left to do.
    pub fn leave_last_stage(&self, claim: &Claim) -> Result<()> {
        self.write_as(claim, |transaction| {
            transaction.execute("DELETE FROM stages WHERE attempt = ?", [&claim.attempt])?;
            attempts::end_phase(transaction, &claim.attempt)
        })
    }
}

pub(super) fn enter(
    transaction: &Transaction,
    attempt: &AttemptId,
    stage: Stage,
    evidence: &Evidence,
) -> rusqlite::Result<()> {
    transaction.execute("INSERT OR REPLACE INTO stages VALUES (?, ?, ?)", (attempt, stage, Json(evidence)))?;
    if let Some(ending) = evidence.turn_ending() {
        transaction.execute("UPDATE attempts SET ending = ? WHERE id = ?", (ending, attempt))?;
    }
    attempts::begin_phase(transaction, attempt, stage.phase())
}

//! Stores the stage that each attempt has reached, with its evidence so far, so that any labctl can go on with it.
//!
//! Stages are for labctl's own use. Operators see phases, which are coarser, and entering a stage also begins its
//! phase.

use super::cached::CachedStatements;
use super::columns::{Json, enum_columns};
use super::{Claim, Ledger, Phase, phases};
use crate::diagnostic::Result;
use crate::model::AttemptId;
use crate::outcome::Evidence;
use rusqlite::Transaction;

/// The step that an attempt does next, or was doing when its labctl died.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Stage {
    Starting,
    /// Its worker is up, and left to the operator.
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
    /// It has ended, and only its workers are left to remove.
    Removing,
}

enum_columns!(Stage);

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
    /// The attempt's stage and its evidence so far. An attempt with no recorded stage has at most some workers left to
    /// remove, so it reads as `Removing`.
    pub fn stage(&self, attempt: &AttemptId) -> Result<(Stage, Evidence)> {
        let sql = "SELECT stage, evidence FROM stages WHERE attempt = ?";
        match self.query(sql, [attempt], |row| row.try_into())?.pop() {
            Some((stage, Json(evidence))) => Ok((stage, evidence)),
            None => Ok((Stage::Removing, Evidence::default())),
        }
    }

    pub fn enter_stage(&self, claim: &Claim, stage: Stage, evidence: &Evidence) -> Result<()> {
        self.write_claimed(claim, |transaction| enter(transaction, &claim.attempt, stage, evidence))
    }

    /// Records that nothing of the attempt is left to do.
    pub fn leave_last_stage(&self, claim: &Claim) -> Result<()> {
        self.write_claimed(claim, |transaction| {
            transaction.execute_cached("DELETE FROM stages WHERE attempt = ?", [&claim.attempt])?;
            phases::end_phase(transaction, &claim.attempt)
        })?;
        self.update_attempt_record(&claim.attempt);
        Ok(())
    }
}

/// Records the attempt's stage and evidence, and begins the stage's phase. If the evidence says how the agent's turn
/// ended, that is recorded too.
pub(super) fn enter(
    transaction: &Transaction,
    attempt: &AttemptId,
    stage: Stage,
    evidence: &Evidence,
) -> rusqlite::Result<()> {
    transaction.execute_cached("INSERT OR REPLACE INTO stages VALUES (?, ?, ?)", (attempt, stage, Json(evidence)))?;
    if let Some(ending) = evidence.turn_cause() {
        transaction.execute_cached("UPDATE attempts SET ending = ? WHERE id = ?", (ending, attempt))?;
    }
    phases::begin_phase(transaction, attempt, stage.phase())
}

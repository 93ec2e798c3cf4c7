//! The names of the rules that can decide an attempt's verdict and cause.
//!
//! `docs/ruling.md` lists the same. The ledger stores the names, so they must not change. In the statements, a control
//! is a run of the same checks on work that is known to be sound.

use serde::Serialize;

/// The rule that decided a ruling. [`Self::statement`] says what each one means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString, strum::EnumIter)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum DecidingRule {
    Interrupted,
    Cancelled,
    Fault,
    EngineOutage,
    MachineDiskFull,
    LabFiles,
    LostWork,
    Slept,
    OutsideInterference,
    MachineOutOfMemory,
    Unsaved,
    AgentNeverStarted,
    ProviderUnavailable,
    RateLimited,
    QuotaSpent,
    ProviderFaultConfirmed,
    ProviderRefused,
    ProviderMisconfigured,
    NothingToGrade,
    ChecksPassed,
    CriterionFailed,
    FailingStatus,
    EndedEarly,
    WorkBrokeChecks,
    FailedWhatControlPasses,
    ControlBrokeToo,
    ControlFailedToo,
    SolutionBrokeChecks,
    ChecksPassNothing,
    LiveNotReproduced,
    BrokeOnNewStack,
    ReplayNotReproduced,
}

impl DecidingRule {
    /// The rule in a sentence, as `show` prints it.
    pub fn statement(self) -> &'static str {
        match self {
            Self::Interrupted => "Work that was cut off is not graded, and its trial is run again",
            Self::Cancelled => "An attempt that the operator cancelled has no verdict",
            Self::Fault => "A failure of labctl or the runtime is not held against the agent",
            Self::EngineOutage => "An outage of the engine is not held against the agent, and uses no retry",
            Self::MachineDiskFull => "A worker whose disk something else has filled gets no verdict",
            Self::LabFiles => "Trouble with labctl's own files is not held against the agent, and uses no retry",
            Self::LostWork => "Saved work that no longer matches its digest is never graded",
            Self::Slept => {
                "What a sleep of the machine may have broken is not held against the agent, and uses no retry"
            }
            Self::OutsideInterference => "A service that is stopped, paused or removed from outside leaves no verdict",
            Self::MachineOutOfMemory => "When the machine runs out of memory, only the worker that used most is blamed",
            Self::Unsaved => "Work that could not be saved has no verdict until `down` saves it",
            Self::AgentNeverStarted => "An agent that never got going is not graded",
            Self::ProviderUnavailable => "An agent that ends on an overload or an outage of its provider is not graded",
            Self::RateLimited => "An agent that ends on a 429 is not graded, unless it flooded the provider",
            Self::QuotaSpent => "A spent quota that labctl's own request confirms is waited out, and uses no retry",
            Self::ProviderFaultConfirmed => {
                "A provider's error that labctl's own request gets too is not the agent's fault"
            }
            Self::ProviderRefused => "A bad key, an unknown model or spent credit, once confirmed, stops the variant",
            Self::ProviderMisconfigured => "A fault on the way to the provider that will not pass stops the variant",
            Self::NothingToGrade => "A blank worker has no checks",
            Self::ChecksPassed => "Work passes when the checks run to their end and every criterion passes",
            Self::CriterionFailed => "Work fails when a criterion fails",
            Self::FailingStatus => {
                "Checks that only exit 1 or say that they failed fail the work, unless they pass no work"
            }
            Self::EndedEarly => "Work fails when the checks end with fewer results than they print for the control",
            Self::WorkBrokeChecks => "Work fails when it breaks the checks and the control does not",
            Self::FailedWhatControlPasses => "Work fails a criterion that the control passes, even if both break later",
            Self::ControlBrokeToo => "Checks that break on the control too give no verdict",
            Self::ControlFailedToo => "Checks that use an allowed host give no verdict while they fail the control too",
            Self::SolutionBrokeChecks => "Checks that break on the solution itself give no verdict",
            Self::ChecksPassNothing => "Checks that give only a failing status, to the solution too, give no verdict",
            Self::LiveNotReproduced => "Work that was graded live is regraded only if its files give the same result",
            Self::BrokeOnNewStack => "Replayed work fails when it does not pass, and still does on its old stack",
            Self::ReplayNotReproduced => "Replayed work that no longer passes on its old stack either gets no verdict",
        }
    }
}

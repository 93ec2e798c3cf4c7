//! Everything that labctl observed of one attempt.

use super::{CheckRun, Controls, LiveGrading, TurnEvidence};
use crate::model::Cause;
use serde::{Deserialize, Serialize};

/// The facts from which a ruling follows. The ledger keeps them as JSON, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    pub terms: Terms,
    /// Set when the attempt was stopped while it still had something to do.
    pub interruption: Option<Interruption>,
    pub fault: Option<Fault>,
    /// Why the work could not be saved. Its worker is then kept.
    pub save_error: Option<String>,
    /// The agent's latest turn, if that was not cut off.
    pub turn: Option<TurnEvidence>,
    /// Each run of the checks on that turn's work, oldest first.
    pub check_runs: Vec<CheckRun>,
    pub controls: Controls,
    /// Why the agent's workspace could not be made ready for another round.
    pub next_round_error: Option<String>,
    /// Set when work that was graded live is regraded from its saved files.
    pub live_grading: Option<LiveGrading>,
}

/// What the batch and the assignment lay down for an attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    pub retries: u32,
    pub retries_used: u32,
    /// Whether `resume` can give the trial another attempt.
    pub is_resumable: bool,
    /// The agent's present turn, counted from 1.
    pub round: u32,
    pub rounds: u32,
    /// `None` for a blank worker, which has no checks.
    pub graded_in: Option<GradedIn>,
    /// Whether the work is the assignment's own solution, which needs no control.
    pub is_solution: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GradedIn {
    NewWorker,
    AgentsWorker,
}

/// Why an attempt was told to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Interruption {
    /// labctl got a signal or died, or the batch's budget ran out.
    Stopped,
    Cancelled,
    Discarded,
}

/// A failure of labctl or the runtime that kept the attempt from going on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub message: String,
    /// Whether the engine, or the worker's host, had stopped answering.
    pub is_outage: bool,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            retries: 0,
            retries_used: 0,
            is_resumable: false,
            round: 1,
            rounds: 1,
            graded_in: None,
            is_solution: false,
        }
    }
}

impl Evidence {
    /// How the agent's turn ended, or `None` if it had none or was cut off.
    pub fn turn_ending(&self) -> Option<Cause> {
        self.turn.as_ref().map(|turn| turn.ending().cause)
    }

    /// Whether the agent gets another turn if its work fails. One that met a limit has used up its turns.
    pub fn has_rounds_left(&self) -> bool {
        self.terms.round < self.terms.rounds
            && self.next_round_error.is_none()
            && matches!(self.turn_ending(), Some(Cause::Completed | Cause::AgentError))
    }

    /// Whether something other than its verdict ended the attempt while the agent had rounds left.
    pub fn was_cut_off_between_rounds(&self) -> bool {
        let has_spoilt_run = self.check_runs.iter().any(|run| run.outside_trouble(self.terms.graded_in).is_some());
        self.has_rounds_left() && (self.interruption.is_some() || self.fault.is_some() || has_spoilt_run)
    }

    /// What a retry can take over, so that an agent that has finished is not run again.
    ///
    /// The answer never depends on what the checks said, or a retry would give failing work a second chance.
    pub fn for_retry(&self) -> Option<Self> {
        let has_finished = self.turn_ending().is_some_and(Cause::is_the_agents);
        // Further rounds need the agent's own worker, which is gone.
        if !has_finished || self.has_rounds_left() {
            return None;
        }
        let mut check_runs = self.check_runs.clone();
        check_runs.retain(|run| run.outside_trouble(self.terms.graded_in).is_none());
        if self.terms.graded_in != Some(GradedIn::NewWorker) && check_runs.is_empty() {
            return None;
        }
        Some(Self {
            terms: self.terms.clone(),
            turn: self.turn.clone(),
            check_runs,
            next_round_error: self.next_round_error.clone(),
            ..Self::default()
        })
    }
}

//! The settings of a batch and an assignment that the ruling on one attempt depends on.
//!
//! The ledger stores these types as JSON, so the names of their fields and variants must not change.

use serde::{Deserialize, Serialize};

/// How many retries and rounds an attempt has, and how its work is graded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    /// How often the trial may be tried again after a failure that is not the agent's.
    pub retries: u32,
    /// How many of those its earlier attempts have used.
    pub retries_used: u32,
    /// During how many of its earlier attempts the machine has slept.
    pub earlier_sleeps: u32,
    /// Whether `resume` can give the trial another attempt.
    pub is_resumable: bool,
    /// The agent's present turn, counted from 1.
    pub round: u32,
    /// How many turns the agent may have, the first included.
    pub rounds: u32,
    /// `None` for a blank worker, which has no assignment and so no checks.
    pub graded_in: Option<GradedIn>,
    /// Whether the work is the assignment's own solution, whose result is not compared with any other run.
    pub is_solution: bool,
    /// Whether the work is replayed, and has passed on its old stack.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replays_pass: bool,
}

/// Where the checks run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GradedIn {
    /// In a new worker, on the saved files.
    NewWorker,
    /// In the worker that the agent used.
    AgentsWorker,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            retries: 0,
            retries_used: 0,
            earlier_sleeps: 0,
            is_resumable: false,
            round: 1,
            rounds: 1,
            graded_in: None,
            is_solution: false,
            replays_pass: false,
        }
    }
}

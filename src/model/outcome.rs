//! The words for how an attempt turned out: its verdict, its cause, and the criteria that the checks tested.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

/// What the checks said of the work. `None` means that it could not be judged, and the `Cause` says why.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumString, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Verdict {
    Pass,
    Fail,
    None,
}

/// How the attempt ended.
// The variants have plain comments, because clap would print doc comments in `--help`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumString, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Cause {
    // The agent exited with status 0.
    Completed,
    // The agent exited with another status, or started too many processes.
    AgentError,
    // The agent ran out of time.
    Timeout,
    // The agent showed no activity for too long.
    Idle,
    // The kernel killed a process in the workspace.
    OutOfMemory,
    // The agent exceeded `max-disk` or `max-output`.
    Disk,
    // The agent spent its budget.
    Budget,
    // The model's provider failed.
    Provider,
    // The worker, the runtime or labctl failed.
    Infrastructure,
    // The checks themselves are faulty.
    CheckError,
    // labctl was stopped or died, or the batch's budget ran out.
    Interrupted,
    // The operator cancelled the attempt.
    Cancelled,
}

impl Cause {
    /// Whether the agent had a fair chance to do the work, however badly it used it. Only then is the work graded.
    pub fn means_agent_had_its_turn(self) -> bool {
        matches!(
            self,
            Self::Completed
                | Self::AgentError
                | Self::Timeout
                | Self::Idle
                | Self::OutOfMemory
                | Self::Disk
                | Self::Budget
        )
    }
}

/// One thing that the checks tested, with its result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Criterion {
    pub name: String,
    pub passed: bool,
    /// Marked SKIP or TODO by the checks, so it decides nothing.
    pub skipped: bool,
    /// What the checks printed about it.
    pub evidence: String,
}

impl Criterion {
    pub fn has_failed(&self) -> bool {
        !self.passed && !self.skipped
    }

    /// Whether it is marked TODO: it was tested, and decides nothing. Its evidence then begins with that word.
    pub fn is_todo(&self) -> bool {
        self.skipped && self.evidence.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("todo"))
    }

    pub fn mark_as_todo(&mut self) {
        self.skipped = true;
        if !self.is_todo() {
            self.evidence = format!("TODO\n{}", self.evidence).trim_end().into();
        }
    }
}

/// The result of one try at grading.
#[derive(Clone, Debug, PartialEq)]
pub struct Grade {
    pub verdict: Verdict,
    /// Why there is no verdict. It replaces the agent's own ending as the attempt's cause.
    pub cause: Option<Cause>,
    /// Explains the verdict to the operator.
    pub reason: Option<String>,
    pub criteria: Vec<Criterion>,
    /// The number that the checks gave the work, if they give one.
    pub score: Option<f64>,
}

impl Grade {
    /// The names of the criteria that failed.
    pub fn failed_criteria(&self) -> impl Iterator<Item = &str> {
        self.criteria.iter().filter(|criterion| criterion.has_failed()).map(|criterion| criterion.name.as_str())
    }
}

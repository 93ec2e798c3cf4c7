//! What a comparison can be judged by, and how one trial stands by that.

use serde::{Deserialize, Serialize};

/// A value of zero counts as this, so that two values always have a ratio.
const SMALLEST_VALUE: f64 = 1e-9;

/// What a comparison is judged by.
// The variants have plain comments, because clap would print doc comments in `--help`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
    clap::ValueEnum,
    schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Measure {
    #[default]
    Pass,
    // The agent's own time. For this and the next two less is better, and a failure is worse than any pass.
    Time,
    Tokens,
    Cost,
}

/// One trial, with all that any measure needs of it.
#[derive(Clone, Debug)]
pub struct TrialOutcome {
    pub assignment: String,
    pub variant: String,
    pub repeat: u32,
    pub progress: TrialProgress,
    /// Whether its agent failed a round, and so was given another.
    pub had_further_round: bool,
    pub seconds: Option<f64>,
    pub tokens: Option<f64>,
    pub cost: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrialProgress {
    /// It has not ended, or was never run.
    NotEnded,
    NoVerdict,
    Failed,
    Passed,
}

impl Measure {
    /// The hint for an error that says that a measure is not known.
    pub const WHEN_KNOWN: &str =
        "labctl knows the tokens of an agent with a `provider` or a `format`, and its cost if it has prices";

    pub fn is_pass(&self) -> bool {
        *self == Self::Pass
    }
}

impl TrialOutcome {
    /// Its value by `measure`, of which less is better: infinity for a failure. `None` if it has no verdict, or has
    /// passed with no known value.
    pub fn score(&self, measure: Measure) -> Option<f64> {
        let value = match measure {
            Measure::Pass => Some(1.0),
            Measure::Time => self.seconds,
            Measure::Tokens => self.tokens,
            Measure::Cost => self.cost,
        };
        match self.progress {
            TrialProgress::Passed => value.map(|value| value.max(SMALLEST_VALUE)),
            TrialProgress::Failed => Some(f64::INFINITY),
            TrialProgress::NotEnded | TrialProgress::NoVerdict => None,
        }
    }

    /// The trial as it would have ended with only one round.
    pub fn after_first_round(&self) -> Self {
        Self { progress: if self.had_further_round { TrialProgress::Failed } else { self.progress }, ..self.clone() }
    }
}

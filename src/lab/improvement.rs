//! The keys of a plan that only `labctl improve` uses, and what its batches record of them.
//!
//! The doc comments of the keys appear in the JSON Schema for plan files. The ledger stores the other types as JSON, so
//! the names of their fields must not change.

use super::Selection;
use super::names::optional_list;
use crate::model::{BatchId, Prices};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// How `labctl improve` drafts and tests changes. `labctl improve --help` explains each key.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ImprovePlan {
    /// The agent that drafts changes. The default is the plan's own, with its model.
    pub editor: Option<String>,
    #[serde(alias = "editor-command")]
    pub editor_command: Option<String>,
    #[serde(alias = "editor-model")]
    pub editor_model: Option<String>,
    #[serde(alias = "editor-base-url")]
    pub editor_base_url: Option<String>,
    #[serde(alias = "editor-prices")]
    pub editor_prices: Option<Prices>,
    /// Whether the editor's agent also reviews the baseline.
    #[serde(alias = "model-review")]
    pub model_review: bool,
    /// How many changes are drafted.
    pub candidates: Option<u32>,
    /// The assignments of which the editor learns nothing. The default is the last third, and `[]` means none.
    #[serde(alias = "hold-out", deserialize_with = "optional_list")]
    #[schemars(with = "Option<super::names::Names>")]
    pub hold_out: Option<Vec<String>>,
    /// How many repeats each candidate gets before the best is chosen.
    #[serde(alias = "screen-repeat")]
    pub screen_repeat: Option<u32>,
    /// How many candidates may be tried on new trials, best first, until one is confirmed.
    pub confirmations: Option<u32>,
    /// The most repeats in one confirmation.
    #[serde(alias = "max-repeat")]
    pub max_repeat: Option<u32>,
    /// A batch with the same inputs, to use as the baseline.
    pub baseline: Option<String>,
    /// A folder for the patch and its page.
    pub out: Option<PathBuf>,
}

/// An [`ImprovePlan`] with every default filled in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImprovementTerms {
    /// The editor's agent and stack, with no assignment.
    pub editor: Selection,
    pub has_model_review: bool,
    pub candidates: u32,
    pub held_out: Vec<String>,
    pub screen_repeat: u32,
    pub confirmations: u32,
    pub max_repeat: u32,
    /// Earlier trials that serve as the baseline, if there are any.
    pub baseline: Option<BaselineVariant>,
    /// Where the operator keeps each part of the guidance.
    pub sources: BTreeMap<String, PathBuf>,
    /// A digest of the guidance, the agent, the assignments and their workers.
    pub inputs: String,
    pub out: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BaselineVariant {
    pub batch: BatchId,
    pub variant: String,
}

/// What marks a batch as one step of an improvement.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImprovementStep {
    /// The batch that stands for the whole improvement.
    pub of: BatchId,
    /// Such as `screening`.
    pub name: String,
    /// Its comparison has one part in so many of the 5% of false alarms.
    pub shares: u32,
    /// For a confirmation, the digest of the inputs that it tries to improve on.
    pub confirms: Option<String>,
}

impl ImprovePlan {
    /// Its own keys, with those of `other` for the ones that it lacks.
    pub fn or(self, other: Self) -> Self {
        let names_editor = self.editor.is_some() || self.editor_command.is_some();
        Self {
            editor: if names_editor { self.editor } else { other.editor },
            editor_command: if names_editor { self.editor_command } else { other.editor_command },
            editor_model: self.editor_model.or(other.editor_model),
            editor_base_url: self.editor_base_url.or(other.editor_base_url),
            editor_prices: self.editor_prices.or(other.editor_prices),
            model_review: self.model_review || other.model_review,
            candidates: self.candidates.or(other.candidates),
            hold_out: self.hold_out.or(other.hold_out),
            screen_repeat: self.screen_repeat.or(other.screen_repeat),
            confirmations: self.confirmations.or(other.confirmations),
            max_repeat: self.max_repeat.or(other.max_repeat),
            baseline: self.baseline.or(other.baseline),
            out: self.out.or(other.out),
        }
    }
}

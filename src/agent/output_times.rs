//! The marks that say when each part of an agent's log was printed, and where each further round begins.
//!
//! Agents print no times, and their log is kept exactly as they printed it. So the marks are in a file of their own,
//! one JSON object a line.

use crate::model::Time;
use serde::{Deserialize, Serialize};

pub const TIMES_FILE: &str = "agent-times.jsonl";

/// Says that the log's bytes from `offset` on came at `at` or soon after.
#[derive(Debug, Serialize, Deserialize)]
pub struct OutputMark {
    pub offset: u64,
    pub at: Time,
    /// Set where a further round begins: what the agent was told then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
}

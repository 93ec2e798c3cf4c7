//! The kinds of guidance, which is what a variant gives its agent to learn from.

use serde::{Deserialize, Serialize};

/// The ledger stores these by name.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum GuidanceKind {
    /// A page or other file of the documentation.
    Page,
    Hints,
    Instructions,
    Skills,
    /// An MCP server, which gives the agent further tools.
    Mcp,
}

//! The facts about a started worker that the rest of labctl needs, whichever runtime it is on.
//!
//! A worker is a group of services. The agent runs in the one that is called the workspace.

use super::Limits;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Describes a worker that is ready. Its paths are as the workspace sees them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WorkerInfo {
    /// The folder that the agent works in.
    pub work: String,
    /// The folder in which the agent's commands start, if that is not the workspace's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_folder: Option<String>,
    /// The user that they run as, if that is not the workspace's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_user: Option<String>,
    /// The read-only folder that holds the prompt, the hints and the checks.
    pub supplies: String,
    /// The workspace's environment variables, except those that hold a secret.
    pub environment: BTreeMap<String, String>,
    /// The limits that are enforced on each service, by its name.
    pub limits: BTreeMap<String, Limits>,
    /// What the template asks for that this runtime does not enforce.
    #[serde(default, rename = "unheld")]
    pub unenforced: Vec<String>,
    /// The Docker host or the node that it is on, where there are several.
    #[serde(default)]
    pub host: Option<String>,
}

//! The hosts that a workspace may reach, for a stack in which those change as an attempt goes on.
//!
//! Only the stack of a Harbor task has phases. Its gateway reads the present one from a file.

use serde::{Deserialize, Serialize};

/// The file in the gateway that names the present phase. While it is missing, that is [`NetworkPhase::Start`].
pub const PHASE_FILE: &str = "/tmp/phase";

/// A part of an attempt.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum NetworkPhase {
    /// While the worker starts.
    Start,
    Agent,
    /// From the end of the agent's turn. The gateway then passes on no request to the model.
    Checks,
}

/// What may be reached in one phase, as in a stack's keys of the same names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AllowedHosts {
    pub allow: Vec<String>,
    pub allow_private: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostsByPhase {
    pub start: AllowedHosts,
    pub agent: AllowedHosts,
    pub checks: AllowedHosts,
}

impl AllowedHosts {
    pub fn is_empty(&self) -> bool {
        self.allow.is_empty() && self.allow_private.is_empty()
    }

    pub fn entries(&self) -> impl Iterator<Item = &String> {
        self.allow.iter().chain(&self.allow_private)
    }
}

impl HostsByPhase {
    pub fn all(&self) -> [(NetworkPhase, &AllowedHosts); 3] {
        [(NetworkPhase::Start, &self.start), (NetworkPhase::Agent, &self.agent), (NetworkPhase::Checks, &self.checks)]
    }

    pub fn differ(&self) -> bool {
        self.start != self.agent || self.agent != self.checks
    }

    /// Every host that some phase allows.
    pub fn in_any_phase(&self) -> AllowedHosts {
        let mut union = AllowedHosts::default();
        for (_, hosts) in self.all() {
            union.allow.extend(hosts.allow.clone());
            union.allow_private.extend(hosts.allow_private.clone());
        }
        union
    }
}

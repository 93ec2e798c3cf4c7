//! What happened to a worker's services, and whether that came from outside the worker.

use super::{NoVerdict, Rule, Trouble};
use crate::model::counted;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceReport {
    pub failures: Vec<ServiceFailure>,
    /// What the runtime saw someone outside the worker do.
    pub interference: Vec<Interference>,
    /// Whether the engine stopped answering at some time while labctl had the worker.
    pub engine_was_down: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServiceFailure {
    pub service: String,
    pub role: ServiceRole,
    pub kind: FailureKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ServiceRole {
    Workspace,
    /// labctl's own service between the worker and the world.
    Gateway,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FailureKind {
    /// With its exit status, if that is known.
    Exited(Option<i32>),
    Restarted(u32),
    OutOfMemory,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interference {
    pub service: String,
    pub act: OutsideAct,
}

/// Something that nothing in a worker can do to a service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum OutsideAct {
    Stopped,
    Paused,
    Removed,
}

impl ServiceReport {
    /// Set if what happened cannot be the doing of the agent or its work.
    pub(super) fn outside_trouble(&self) -> Option<NoVerdict> {
        let is_harmed = !self.failures.is_empty() || !self.interference.is_empty();
        if self.engine_was_down && is_harmed {
            let reason = "the engine stopped while the worker was in use";
            return Some(NoVerdict::infrastructure(Rule::EngineOutage, reason, Trouble::Outage));
        }
        if let Some(interference) = self.interference.first() {
            return Some(NoVerdict::infrastructure(Rule::OutsideInterference, interference, Trouble::Worker));
        }
        // Only the worker's own traffic can make the gateway run out of memory.
        let has_exited = |kind| matches!(kind, FailureKind::Exited(_));
        if self.has(ServiceRole::Gateway, has_exited) && !self.is_out_of_memory(ServiceRole::Gateway) {
            return Some(NoVerdict::infrastructure(Rule::Fault, "the worker's gateway died", Trouble::Worker));
        }
        None
    }

    pub(super) fn is_out_of_memory(&self, role: ServiceRole) -> bool {
        self.has(role, |kind| kind == FailureKind::OutOfMemory)
    }

    fn has(&self, role: ServiceRole, is_wanted: impl Fn(FailureKind) -> bool) -> bool {
        self.failures.iter().any(|failure| failure.role == role && is_wanted(failure.kind))
    }
}

impl fmt::Display for ServiceFailure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = &self.service;
        match self.kind {
            FailureKind::Exited(Some(status)) => write!(f, "`{name}` died with status {status}"),
            FailureKind::Exited(None) => write!(f, "`{name}` died"),
            FailureKind::Restarted(count) => write!(f, "`{name}` restarted {}", counted(count as usize, "time")),
            FailureKind::OutOfMemory => write!(f, "the kernel killed a process in `{name}` for lack of memory"),
        }
    }
}

impl fmt::Display for Interference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the service `{}` was {} from outside the worker", self.service, self.act)
    }
}

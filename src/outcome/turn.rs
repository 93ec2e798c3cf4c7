//! Names the cause of the end of an agent's turn.

use super::provider::provider_fault;
use super::{ModelTraffic, NoVerdict, Rule, ServiceReport, ServiceRole, Trouble};
use crate::model::Cause;
use serde::{Deserialize, Serialize};

/// What labctl observed while an agent worked. Of the agent's own words, only a spent budget is believed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TurnEvidence {
    /// The agent's exit status, if it ended by itself.
    pub status: Option<i32>,
    /// The limit that it met.
    pub limit: Option<Limit>,
    pub services: ServiceReport,
    /// `None` for an agent with no provider.
    pub model: Option<ModelTraffic>,
    /// The agent's program, if a new worker that no agent has touched lacks it too.
    pub missing_program: Option<String>,
    /// The end of what an agent that never got going printed, to show to the operator.
    pub last_output: String,
    /// The cause that the ledger has for a turn of which it has no other evidence.
    pub recorded_cause: Option<Cause>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Limit {
    Time,
    Idle,
    Disk,
    Output,
    Processes,
    Budget,
}

pub(super) struct Ending {
    pub cause: Cause,
    /// Set if the work is not to be graded.
    pub excuse: Option<NoVerdict>,
}

impl TurnEvidence {
    pub fn recorded(cause: Cause) -> Self {
        Self { recorded_cause: Some(cause), ..Self::default() }
    }

    pub(super) fn ending(&self) -> Ending {
        let graded = |cause| Ending { cause, excuse: None };
        let excused = |excuse: NoVerdict| Ending { cause: excuse.cause, excuse: Some(excuse) };
        if let Some(cause) = self.recorded_cause {
            return if cause.is_the_agents() { graded(cause) } else { excused(NoVerdict::recorded(cause)) };
        }
        if let Some(trouble) = self.services.outside_trouble() {
            return excused(trouble);
        }
        // The agent's own command may well exit 0 after the kernel has killed one of its children.
        if self.services.is_out_of_memory(ServiceRole::Workspace) {
            return graded(Cause::OutOfMemory);
        }
        // What an agent has used up is its own doing, whatever its provider did.
        let otherwise = match self.limit {
            Some(Limit::Budget) => return graded(Cause::Budget),
            Some(Limit::Disk | Limit::Output) => return graded(Cause::Disk),
            Some(Limit::Processes) => return graded(Cause::AgentError),
            Some(Limit::Time) => Cause::Timeout,
            Some(Limit::Idle) => Cause::Idle,
            None if self.status.unwrap_or(0) == 0 => Cause::Completed,
            None => Cause::AgentError,
        };
        self.never_started().or_else(|| self.provider_fault()).map_or(graded(otherwise), excused)
    }

    fn never_started(&self) -> Option<NoVerdict> {
        let mut reason = match (&self.missing_program, &self.model) {
            (Some(program), _) => format!("the workspace has no program `{program}`"),
            (None, Some(model)) if model.was_never_asked() => {
                format!("the agent never sent a request to {}", model.url)
            }
            _ => return None,
        };
        if !self.last_output.is_empty() {
            reason += &format!(":\n{}", self.last_output);
        }
        Some(NoVerdict::infrastructure(Rule::AgentNeverStarted, reason, Trouble::AgentNeverStarted))
    }

    fn provider_fault(&self) -> Option<NoVerdict> {
        let model = self.model.as_ref()?;
        if model.was_cut_off && !model.is_failing() {
            // The provider came back just too late. The work is unfinished all the same.
            let reason = "labctl stopped the agent while its provider was failing".into();
            return Some(provider_fault(Rule::ProviderUnavailable, reason, Trouble::Provider));
        }
        model.fault()
    }
}

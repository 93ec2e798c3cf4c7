//! Tells from the gateway's record whether a model's provider failed an agent.

use super::{NoVerdict, Rule, Trouble};
use crate::model::{Cause, Span};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A worker that sends more requests than this within one minute has flooded its provider.
pub const MOST_REQUESTS_A_MINUTE: u32 = 100;

/// The gateway's status for a request that the agent gave up before any answer came.
const UNANSWERED: u16 = 499;

const RATE_LIMITED: u16 = 429;

/// The longest wait for quota that the agent is left to sit out. A longer one ends its turn.
const LONGEST_WAIT_IN_TURN: Duration = Duration::from_secs(300);

/// A provider's clock may be wrong, so a later end of a quota is not believed.
const LONGEST_QUOTA_WAIT: Duration = Duration::from_secs(8 * 24 * 3600);

/// What the gateway saw of an agent's requests to its model during one turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelTraffic {
    pub url: String,
    /// The variable that held the key, if there was one.
    pub key_variable: Option<String>,
    /// All requests of the attempt, in earlier rounds too.
    pub requests: u32,
    pub successes: u32,
    pub busiest_minute: u32,
    /// Set when the log grew so large that the engine may have dropped a part of it.
    pub may_be_incomplete: bool,
    /// Each status that a request has met since the last success, the latest last.
    pub failures: Vec<u16>,
    /// The seconds that the latest 429 asked the agent to wait.
    pub retry_after: Option<u64>,
    /// What labctl's own request met after those failures.
    pub probe: Option<ProbeAnswer>,
    /// How long the agent was kept waiting by a failing provider.
    pub waited_seconds: f64,
    /// Whether labctl ended the turn because of the provider.
    pub was_cut_off: bool,
}

/// The provider's answer to a small request that labctl sent from the gateway.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProbeAnswer {
    /// `None` if no answer came.
    pub status: Option<u16>,
    pub retry_after: Option<u64>,
    pub is_out_of_credit: bool,
    /// The provider's own words for its refusal.
    pub message: String,
    /// False if labctl had to guess part of the request, such as the model's name.
    pub is_well_formed: bool,
}

impl ModelTraffic {
    /// Set if the agent has had no answer since a failure that is the provider's.
    pub(super) fn fault(&self) -> Option<NoVerdict> {
        let confirmed = self.confirmed_failure().and_then(|(status, probe)| self.confirmed_fault(status, probe));
        if confirmed.is_some() {
            return confirmed;
        }
        if let Some(status) = self.failures.iter().rfind(|status| is_unavailable(**status)) {
            let reason = format!("the provider answered {status}");
            return Some(provider_fault(Rule::ProviderUnavailable, reason, Trouble::Provider));
        }
        if self.failures.contains(&RATE_LIMITED) && !self.has_flooded() {
            return Some(provider_fault(Rule::RateLimited, "the provider answered 429".into(), Trouble::Provider));
        }
        None
    }

    /// Whether the time that passes now is spent waiting on a failing provider.
    pub fn is_failing(&self) -> bool {
        self.fault().is_some()
    }

    /// Whether labctl's own request could tell more than the log does.
    pub fn needs_probe(&self) -> bool {
        let is_unclear = |status: &u16| !is_unavailable(*status);
        self.failures.iter().any(is_unclear) && self.confirmed_failure().is_none()
    }

    /// Whether letting the agent go on would only waste time. `timeout` is the agent's own time limit.
    pub fn should_end_turn(&self, timeout: Span) -> bool {
        let longest_wait = timeout.0.clamp(Duration::from_secs(60), Duration::from_secs(600));
        match self.fault().and_then(|fault| fault.trouble) {
            None => false,
            Some(Trouble::Refused) => true,
            Some(Trouble::Quota(wait)) if wait > LONGEST_WAIT_IN_TURN => true,
            Some(_) => self.waited_seconds >= longest_wait.as_secs_f64(),
        }
    }

    pub(super) fn has_flooded(&self) -> bool {
        self.busiest_minute > MOST_REQUESTS_A_MINUTE
    }

    pub(super) fn was_never_asked(&self) -> bool {
        self.requests == 0 && !self.may_be_incomplete
    }

    /// A status that labctl's own request met too.
    fn confirmed_failure(&self) -> Option<(u16, &ProbeAnswer)> {
        let probe = self.probe.as_ref()?;
        let is_confirmed = |status: u16| match probe.status {
            None => status == UNANSWERED,
            Some(500..) => status >= 500,
            // A guessed request may be refused for its own mistakes. Once the model has answered, so may the
            // agent's, and the two refusals would then prove nothing.
            Some(met @ (400 | 404 | 422)) if !probe.is_well_formed && !probe.is_out_of_credit => {
                met == status && self.successes == 0
            }
            Some(met) => met == status,
        };
        let status = self.failures.iter().copied().rfind(|status| is_confirmed(*status))?;
        Some((status, probe))
    }

    fn confirmed_fault(&self, status: u16, probe: &ProbeAnswer) -> Option<NoVerdict> {
        let url = &self.url;
        let said = if probe.message.is_empty() { String::new() } else { format!(": {}", probe.message) };
        let refused = |reason: String| Some(provider_fault(Rule::ProviderRefused, reason, Trouble::Refused));
        match status {
            _ if probe.is_out_of_credit => refused(format!("the account at {url} has run out of money{said}")),
            401..=403 => match &self.key_variable {
                Some(variable) => refused(format!("{url} answered {status}; check the key in {variable}{said}")),
                None => refused(format!("{url} answered {status}; it needs a key{said}")),
            },
            RATE_LIMITED if self.has_flooded() => None,
            RATE_LIMITED => {
                let seconds = probe.retry_after.or(self.retry_after)?;
                let wait = Duration::from_secs(seconds).clamp(Duration::from_secs(1), LONGEST_QUOTA_WAIT);
                let reason = format!("the provider answered 429, and its quota is spent for {}", Span(wait));
                Some(provider_fault(Rule::QuotaSpent, reason, Trouble::Quota(wait)))
            }
            UNANSWERED => {
                let reason = "the provider answered neither the agent nor labctl's own request".into();
                Some(provider_fault(Rule::ProviderFaultConfirmed, reason, Trouble::Provider))
            }
            _ if status == 404 || (status < 408 && self.successes == 0) => {
                refused(format!("{url} answered {status}; check the model's name and the base URL{said}"))
            }
            _ => {
                let reason = format!("the provider answered {status}, to labctl's own request too{said}");
                Some(provider_fault(Rule::ProviderFaultConfirmed, reason, Trouble::Provider))
            }
        }
    }
}

/// An overload or an outage, which no request can bring about. The gateway gives 502 for no connection.
fn is_unavailable(status: u16) -> bool {
    matches!(status, 502..=504 | 529)
}

pub(super) fn provider_fault(rule: Rule, reason: String, trouble: Trouble) -> NoVerdict {
    NoVerdict { rule, cause: Cause::Provider, reason, trouble: Some(trouble) }
}

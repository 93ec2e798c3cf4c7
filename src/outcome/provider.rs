//! Tells from the gateway's log whether a model's provider failed an agent.
//!
//! Every request from a worker passes through labctl's gateway, whose log the agent cannot forge. An agent can bring
//! some errors on itself, so for those labctl sends a small request of its own, the probe, and blames the provider only
//! if that fails in the same way.
//!
//! The ledger stores these types as JSON, so the names of their fields and variants must not change.

use super::no_verdict::NoVerdict;
use super::request_status::{NO_CONNECTION, UNANSWERED};
use super::{DecidingRule, Trouble, connection};
use crate::model::{ConnectionFault, Span};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A worker that sends more requests than this within one minute has flooded its provider.
pub const MAX_REQUESTS_PER_MINUTE: u32 = 100;

const RATE_LIMITED: u16 = 429;

/// The longest wait for quota that the agent is left to wait out. A longer one ends its turn.
const MAX_QUOTA_WAIT_IN_TURN: Duration = Duration::from_secs(300);

/// The longest wait for quota that labctl believes, since a provider's clock may be wrong.
const MAX_QUOTA_WAIT: Duration = Duration::from_secs(8 * 24 * 3600);

/// What the gateway saw of an agent's requests to its model during one turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelTraffic {
    /// The provider's base URL.
    pub url: String,
    /// The environment variable that held the API key, if there was one.
    pub key_variable: Option<String>,
    /// All requests of the attempt, in earlier rounds too.
    pub requests: u32,
    /// How many requests the model has answered.
    pub successes: u32,
    /// The most requests that were sent within one minute.
    pub busiest_minute: u32,
    /// Set when the log grew so large that the container engine may have dropped a part of it.
    pub may_be_incomplete: bool,
    /// The status of each request that has failed since the last success, oldest first. For a failure inside a stream
    /// it is the status that `request_status` gives.
    pub failures: Vec<u16>,
    /// The provider's code for the latest of those failures that came inside a stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream_error: Option<String>,
    /// Why the latest of them that had no connection had none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection_fault: Option<ConnectionFault>,
    /// The seconds that the latest 429 asked the agent to wait.
    pub retry_after: Option<u64>,
    /// The answer to labctl's own request after those failures.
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
    /// The seconds that the answer asked labctl to wait.
    pub retry_after: Option<u64>,
    /// Whether the answer says that the account has run out of money.
    pub is_out_of_credit: bool,
    /// The provider's own words for its refusal.
    pub message: String,
    /// False if labctl had to guess part of the request, such as the model's name.
    pub is_well_formed: bool,
}

impl ModelTraffic {
    /// Why there can be no verdict, if the agent has had no answer since a failure that is the provider's.
    pub(super) fn fault(&self) -> Option<NoVerdict> {
        if let Some(probe) = &self.probe
            && let Some(status) = self.confirmed_status()
            && let Some(fault) = self.confirmed_fault(status, probe)
        {
            return Some(fault);
        }
        let in_stream =
            self.stream_error.as_ref().map(|code| format!(" ({code}, inside a stream)")).unwrap_or_default();
        if let Some(&status) = self.failures.iter().rfind(|status| is_unavailable(**status)) {
            if status == NO_CONNECTION
                && let Some(fault) = &self.connection_fault
            {
                return Some(connection::no_verdict(&self.url, fault));
            }
            let reason = format!("the provider answered {status}{in_stream}");
            return Some(NoVerdict::provider(DecidingRule::ProviderUnavailable, reason, Trouble::Provider));
        }
        if self.failures.contains(&RATE_LIMITED) && !self.has_flooded() {
            let reason = format!("the provider answered 429{in_stream}");
            return Some(NoVerdict::provider(DecidingRule::RateLimited, reason, Trouble::Provider));
        }
        None
    }

    /// Whether the provider is failing at present, so that the agent's time is spent waiting on it.
    pub fn is_failing(&self) -> bool {
        self.fault().is_some()
    }

    /// What is wrong with the provider, in words for the operator, if anything is.
    pub fn problem(&self) -> Option<String> {
        self.fault().map(|fault| fault.reason)
    }

    /// Whether labctl's own request could tell more than the log does.
    pub fn needs_probe(&self) -> bool {
        let is_unclear = |status: &u16| !is_unavailable(*status);
        self.failures.iter().any(is_unclear) && self.confirmed_status().is_none()
    }

    /// Whether letting the agent go on would only waste time. `timeout` is the agent's own time limit.
    pub fn should_end_turn(&self, timeout: Span) -> bool {
        let longest_wait = timeout.0.clamp(Duration::from_secs(60), Duration::from_secs(600));
        match self.fault().and_then(|fault| fault.trouble) {
            None => false,
            Some(Trouble::Refused) => true,
            Some(Trouble::Quota(wait)) if wait > MAX_QUOTA_WAIT_IN_TURN => true,
            Some(_) => self.waited_seconds >= longest_wait.as_secs_f64(),
        }
    }

    /// Whether the agent sent so many requests that a 429 is its own doing.
    pub(super) fn has_flooded(&self) -> bool {
        self.busiest_minute > MAX_REQUESTS_PER_MINUTE
    }

    /// Whether it is certain that the agent sent no request.
    pub(super) fn was_never_asked(&self) -> bool {
        self.requests == 0 && !self.may_be_incomplete
    }

    /// The latest of the agent's failures that the probe confirms.
    fn confirmed_status(&self) -> Option<u16> {
        let probe = self.probe.as_ref()?;
        self.failures.iter().copied().rfind(|status| self.is_confirmed_by(probe, *status))
    }

    /// Whether the probe failed in the same way as the agent's request that got `status`.
    fn is_confirmed_by(&self, probe: &ProbeAnswer, status: u16) -> bool {
        match probe.status {
            // A provider may say so with one status inside a stream, and with another outside.
            Some(_) if probe.is_out_of_credit => status < UNANSWERED,
            None => status == UNANSWERED,
            Some(500..) => status >= 500,
            // A guessed probe may be refused for its own mistakes. If the model has ever answered the agent, the
            // agent's refusal may be for a mistake too, and the two together would prove nothing.
            Some(probe_status @ (400 | 404 | 422)) if !probe.is_well_formed => {
                probe_status == status && self.successes == 0
            }
            Some(probe_status) => probe_status == status,
        }
    }

    /// What a `status` that the probe has confirmed means for the attempt. `None` only for a 429 that is not shown to
    /// be a spent quota.
    fn confirmed_fault(&self, status: u16, probe: &ProbeAnswer) -> Option<NoVerdict> {
        let detail = if probe.message.is_empty() { String::new() } else { format!(": {}", probe.message) };
        if let Some(reason) = self.lasting_refusal(status, probe) {
            return Some(NoVerdict::provider(DecidingRule::ProviderRefused, reason + &detail, Trouble::Refused));
        }
        let reason = match status {
            RATE_LIMITED => return self.spent_quota(probe),
            UNANSWERED => "the provider stalled: it answered neither the agent nor labctl's own request".into(),
            _ => format!("the provider answered {status}, to labctl's own request too{detail}"),
        };
        Some(NoVerdict::provider(DecidingRule::ProviderFaultConfirmed, reason, Trouble::Provider))
    }

    /// The reason, if a confirmed `status` is a refusal that only the operator can mend: no credit, a bad key, or a
    /// wrong model or URL.
    fn lasting_refusal(&self, status: u16, probe: &ProbeAnswer) -> Option<String> {
        let url = &self.url;
        if probe.is_out_of_credit {
            return Some(format!("the account at {url} has run out of money"));
        }
        if (401..=403).contains(&status) {
            return Some(match &self.key_variable {
                Some(variable) => format!("{url} answered {status}; check the key in {variable}"),
                None => format!("{url} answered {status}; it needs a key"),
            });
        }
        let was_refused_from_the_start = status < 408 && self.successes == 0;
        if status == 404 || was_refused_from_the_start {
            return Some(format!("{url} answered {status}; check the model's name and the base URL"));
        }
        None
    }

    /// For a confirmed 429: the wait for quota, if the provider said how long and the agent did not flood it.
    fn spent_quota(&self, probe: &ProbeAnswer) -> Option<NoVerdict> {
        if self.has_flooded() {
            return None;
        }
        let seconds = probe.retry_after.or(self.retry_after)?;
        let wait = Duration::from_secs(seconds).clamp(Duration::from_secs(1), MAX_QUOTA_WAIT);
        let reason = format!("the provider answered 429, and its quota is spent for {}", Span(wait));
        Some(NoVerdict::provider(DecidingRule::QuotaSpent, reason, Trouble::Quota(wait)))
    }
}

/// Whether `status` means an overload or an outage, which no request can bring about.
fn is_unavailable(status: u16) -> bool {
    matches!(status, 502..=504 | 529)
}

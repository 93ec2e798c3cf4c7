//! Sends a probe: labctl's own small request to an agent's provider, made from the gateway, which holds the API key.
//!
//! When the agent's requests fail, the answer shows whether the provider or the agent is at fault.

use super::model_api::{Api, seconds_to_wait};
use crate::diagnostic::{ErrorContext, Result};
use crate::model::{Cancel, MeteredRequest, RequestEnding, Span};
use crate::outcome::{ProbeAnswer, request_status};
use crate::runtime::{Exec, WorkerHandle};
use crate::stack::{GATEWAY, ModelProvider, Secrets, Stack};
use serde_json::{Value, json};
use std::time::Duration;

/// The script in the shipped gateway, which sends the probe by the same way as the agent's requests.
const SHIPPED_SCRIPT: &str = "/opt/gateway/model/probe.cjs";

/// The script for an operator's own gateway that lacks it.
const SCRIPT_FOR_OTHER_GATEWAYS: &str = include_str!("provider_probe.cjs");

/// How long a probe may take, on top of the time for which the provider may be silent.
const EXTRA_TIME: Duration = Duration::from_secs(45);

/// What a probe asks for, which is copied from the agent's own requests.
#[derive(Clone, Debug, PartialEq)]
pub struct ProbeTarget {
    pub route: String,
    pub model: Option<String>,
    /// Whether a working provider is known to take such a request.
    pub is_sound: bool,
    /// An error that comes inside a stream may not come otherwise.
    pub is_streamed: bool,
}

/// A running gateway from which probes can be sent.
pub struct Prober<'a> {
    pub worker: &'a dyn WorkerHandle,
    pub stack: &'a Stack,
    pub provider: &'a ModelProvider,
    pub secrets: &'a Secrets,
}

/// A probe that has ended.
pub struct SentProbe {
    pub request: MeteredRequest,
    /// Whether a working provider had no reason to refuse it. False if labctl had to guess at a part of it.
    is_well_formed: bool,
}

impl Prober<'_> {
    /// Sends a probe. An `Err` means that the script failed, and says nothing of the provider.
    pub fn send(&self, target: &ProbeTarget, cancel: &Cancel) -> Result<SentProbe> {
        const ACTION: &str = "send labctl's own request to the provider";
        let is_subscription = self.provider.find_key().is_some_and(|key| key.variable.ends_with("_OAUTH_TOKEN"));
        let request = smallest_request(target, is_subscription).to_string();
        let exec = if self.stack.has_metering_gateway() {
            Exec::new(["node", SHIPPED_SCRIPT, &request])
        } else {
            Exec {
                // These are the certificates that such a gateway's proxy trusts.
                environment: vec![("NODE_EXTRA_CA_CERTS".into(), "/etc/ssl/certs/ca-certificates.crt".into())],
                ..Exec::new(["node", "-e", SCRIPT_FOR_OTHER_GATEWAYS, &request])
            }
        };
        let command = self.worker.command(&Exec { service: GATEWAY.into(), ..exec })?;
        let timeout = Span(self.provider.stall_timeout.0 / 2 + EXTRA_TIME);
        let output = command.cancel_on(cancel).timeout(timeout).capture()?.required_to(ACTION)?;
        // A subscription's token may be refused for not coming from its own CLI.
        let is_well_formed = target.is_sound && Api::of_route(&target.route).is_some() && !is_subscription;
        Ok(SentProbe { request: serde_json::from_str(&self.secrets.redact(&output)).doing(ACTION)?, is_well_formed })
    }
}

impl SentProbe {
    /// What the ruling is told of it.
    pub fn answer(&self) -> ProbeAnswer {
        let request = &self.request;
        // A probe is abandoned only when the provider has been silent for too long.
        let has_stalled =
            request.ending == Some(RequestEnding::Abandoned) && request.error.is_none() && !request.is_finished;
        let is_unanswered = has_stalled || request.ending == Some(RequestEnding::NoConnection);
        let message = match &request.error {
            Some(error) => error.message.chars().take(300).collect(),
            None if request.ending == Some(RequestEnding::Lost) => "the connection broke".into(),
            None => String::new(),
        };
        ProbeAnswer {
            status: (!is_unanswered).then(|| request_status::status_of(request)),
            retry_after: seconds_to_wait(request.quota_resets_at, request.retry_after),
            is_out_of_credit: request_status::is_out_of_credit(request),
            message,
            is_well_formed: self.is_well_formed,
        }
    }
}

/// The path, the headers and the body of the smallest request that the route's API takes, as the scripts take them.
fn smallest_request(target: &ProbeTarget, is_subscription: bool) -> Value {
    let model = target.model.as_deref().unwrap_or("labctl-probe");
    let messages = json!([{"role": "user", "content": "Hi"}]);
    let mut path = target.route.clone();
    let mut headers = json!({});
    let api = Api::of_route(&target.route);
    let mut body = match api {
        Some(Api::AnthropicMessages) => {
            headers["anthropic-version"] = "2023-06-01".into();
            if is_subscription {
                headers["anthropic-beta"] = "oauth-2025-04-20".into();
            }
            json!({"model": model, "max_tokens": 1, "messages": messages})
        }
        Some(Api::OpenAiResponses) => json!({"model": model, "max_output_tokens": 16, "input": "Hi", "store": false}),
        Some(Api::OpenAiChat) => json!({"model": model, "max_completion_tokens": 16, "messages": messages}),
        Some(Api::Gemini) => {
            json!({"contents": [{"role": "user", "parts": [{"text": "Hi"}]}], "generationConfig": {"maxOutputTokens": 1}})
        }
        None => json!({"model": model}),
    };
    if path.ends_with(":streamGenerateContent") {
        path += "?alt=sse";
    } else if target.is_streamed && api != Some(Api::Gemini) {
        body["stream"] = true.into();
    }
    json!({"path": path, "headers": headers, "body": body})
}

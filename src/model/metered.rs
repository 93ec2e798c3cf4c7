//! What a worker's gateway measures of the requests to a model, as `templates/gateway/model` logs it in JSON.
//!
//! The agent cannot reach the gateway's log, so unlike its own account these figures can be trusted.

use super::{Time, TokenCounts};
use serde::{Deserialize, Serialize};

/// One request, and what has come of it. The ledger stores this as it is, so the names of its fields must not change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MeteredRequest {
    pub method: String,
    pub path: String,
    /// `messages`, `responses`, `chat` or `gemini`. `None` for a request that asks no known API for an answer.
    pub api: Option<String>,
    /// The model that was asked for.
    pub model: Option<String>,
    /// The model that the provider says has answered.
    pub answered_by: Option<String>,
    pub is_streamed: bool,
    /// The HTTP status. `None` if no answer began.
    pub status: Option<u16>,
    /// Set if the gateway did not pass the request on.
    pub refusal: Option<Refusal>,
    /// `None` while it is under way, and for one that was refused.
    pub ending: Option<RequestEnding>,
    /// Whether the model got to the end of its answer.
    pub is_finished: bool,
    /// By the clock of the gateway's machine.
    pub started_at: Time,
    /// The seconds until the first byte of the answer's body.
    pub first_byte_seconds: Option<f64>,
    pub seconds: f64,
    /// For how many of those seconds, at the end, the provider had sent nothing.
    pub silent_seconds: f64,
    /// The seconds that the answer asks its caller to wait.
    pub retry_after: Option<u64>,
    /// When the answer says that a quota is renewed, in seconds since 1970.
    pub quota_resets_at: Option<i64>,
    /// The error in the answer's body, whatever its status.
    pub error: Option<ProviderError>,
    /// Why there was no connection to the provider.
    pub fault: Option<ConnectionFault>,
    pub tokens: Option<TokenCounts>,
    /// In dollars, if there are tokens and the model has a price.
    pub cost: Option<f64>,
}

/// Why the gateway refused a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Refusal {
    /// It is not one of the agent's `provider.routes`.
    Route,
    /// The attempt's budget is spent.
    Budget,
    /// Its body is too large.
    Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RequestEnding {
    /// The whole answer came.
    Complete,
    /// The caller gave up first.
    Abandoned,
    /// The connection broke before the answer was whole.
    Lost,
    /// No connection was made, and [`MeteredRequest::fault`] says why.
    NoConnection,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProviderError {
    /// Each code that the provider gave, the most exact first, such as `overloaded_error`.
    pub codes: Vec<String>,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConnectionFault {
    pub kind: ConnectionFaultKind,
    /// The system's name for the error, such as `ECONNREFUSED`.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ConnectionFaultKind {
    /// No authority that the gateway trusts has signed the provider's certificate.
    UntrustedCertificate,
    /// The certificate is for another name, or out of date.
    WrongCertificate,
    /// The URL says `https`, and the server does not speak TLS.
    NotTls,
    /// The model is on a loopback address, which no container can reach.
    Loopback,
    /// The operator's proxy refused to pass the request on.
    ProxyRefused,
    /// Nothing listens at the provider's address.
    Refused,
    /// Anything else, such as a name that cannot be looked up.
    Unreachable,
}

/// The sums over all of an attempt's requests that have ended, in every round.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct MeterTotals {
    pub tokens: TokenCounts,
    /// The dollars for `tokens`, leaving out the models that have no price.
    pub cost: f64,
    /// What the budgets count: `cost`, and estimates for the answers that gave no usage or whose model has no price.
    pub charged: f64,
    /// How many times the model answered.
    pub answers: u32,
    pub tool_calls: u32,
    /// How many requests gave a count of tokens.
    pub counted: u32,
    /// How many gave none, although the provider did not fail them.
    pub uncounted: u32,
    /// How many POSTs were accepted on routes of no known API.
    pub unknown_posts: u32,
    /// A model that was used and has no price.
    pub unpriced_model: Option<String>,
    /// How many requests were refused because the budget was spent.
    pub over_budget: u32,
}

impl MeterTotals {
    /// Whether `tokens` says anything. It does not if the provider has only given answers with no usage that the
    /// gateway can read.
    pub fn has_tokens(&self) -> bool {
        self.counted > 0 || (self.uncounted == 0 && self.unknown_posts == 0)
    }
}

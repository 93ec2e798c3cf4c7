//! Reads the log of a worker's gateway, the service through which its requests to the model and to other hosts go.
//!
//! Unlike the agent's own account, this log cannot be forged from the workspace.

use super::worker::Worker;
use crate::diagnostic::Result;
use crate::ledger::{GatewayRequestCount, GatewayRoute};
use crate::model::{MeterTotals, MeteredRequest, RequestEnding};
use crate::outcome::request_status;
use crate::runtime::LogRequest;
use crate::stack::GATEWAY;
use jiff::Timestamp;
use serde::Deserialize;
use std::collections::BTreeMap;

/// Beyond this many kinds of request, further kinds are counted together as "(others)".
const MAX_REQUEST_KINDS: usize = 2000;

/// One request, as the gateway logs it when it has ended.
pub struct LoggedRequest {
    pub via: GatewayRoute,
    /// Whether the gateway refused to pass the request on.
    pub is_denied: bool,
    /// Its `path` is that of a request to the model, or the host or address of one through the proxy. Only the shipped
    /// gateway's server for the model logs more than the method, the path, the status and the times.
    pub request: MeteredRequest,
    pub event: RequestEvent,
    /// The attempt's totals as of this line, from that server.
    pub totals: Option<MeterTotals>,
}

/// Why a request is logged.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RequestEvent {
    End,
    /// The provider has sent nothing for too long. The request goes on.
    Stall,
    /// The provider has sent something after a stall.
    Resume,
}

/// A line from `templates/gateway/model/main.cjs`, after its first word.
#[derive(Deserialize)]
struct MeterLine {
    event: RequestEvent,
    #[serde(flatten)]
    request: MeteredRequest,
    totals: MeterTotals,
}

impl LoggedRequest {
    /// `None` for a line of the log that does not describe a request.
    pub fn parse(line: &str) -> Option<Self> {
        let Some(json) = line.strip_prefix("model ") else { return Self::parse_words(line) };
        let MeterLine { event, request, totals } = serde_json::from_str(json).ok()?;
        Some(Self {
            via: GatewayRoute::Model,
            is_denied: request.refusal.is_some(),
            request,
            event,
            totals: Some(totals),
        })
    }

    /// Reads a line from Squid or from the server for documentation, in the form that `templates/gateway/start` gives.
    fn parse_words(line: &str) -> Option<Self> {
        let fields: Vec<&str> = line.splitn(8, ' ').collect();
        // `outcome` is the proxy's result code, such as `TCP_DENIED`, or else the seconds that the request took.
        let ["request", via, status, outcome, retry_after, reset, method, target] = fields[..] else { return None };
        if method == "-" {
            return None;
        }
        let request = MeteredRequest {
            method: method.into(),
            path: target.into(),
            status: Some(status.parse().unwrap_or(0)),
            ending: Some(RequestEnding::Complete),
            seconds: outcome.parse().unwrap_or(0.0),
            retry_after: retry_after.parse().ok(),
            quota_resets_at: reset.parse().ok(),
            ..MeteredRequest::default()
        };
        let is_denied = outcome.contains("DENIED");
        Some(Self { via: via.parse().ok()?, is_denied, request, event: RequestEvent::End, totals: None })
    }
}

/// A request with the time at which it was logged, by the container engine's clock.
pub struct TimedRequest {
    pub logged_at: Timestamp,
    pub logged: LoggedRequest,
}

/// The log from `since` on, each line beginning with its time.
pub fn read_since(worker: &Worker, since: Timestamp) -> Result<String> {
    let mut log = Vec::new();
    let request = LogRequest { service: GATEWAY, timed_since: Some(since), ..LogRequest::default() };
    worker.handle().logs(&request, &mut log)?;
    Ok(String::from_utf8_lossy(&log).into_owned())
}

/// The requests in a log that [`read_since`] returned.
pub fn timed_requests(log: &str) -> impl Iterator<Item = TimedRequest> {
    log.lines().filter_map(|line| {
        let (time, rest) = line.split_once(' ')?;
        Some(TimedRequest { logged_at: time.parse().ok()?, logged: LoggedRequest::parse(rest)? })
    })
}

/// Whether the worker has used one of its allowed hosts. A log that cannot be read counts as a yes.
pub fn has_reached_a_host(worker: &Worker) -> bool {
    let Ok(log) = read_since(worker, Timestamp::UNIX_EPOCH) else { return true };
    timed_requests(&log).any(|timed| timed.logged.via == GatewayRoute::Proxy && !timed.logged.is_denied)
}

/// What makes two requests count as the same kind.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RequestKind {
    via: GatewayRoute,
    method: String,
    target: String,
    status: u16,
    allowed: bool,
}

/// Counts the requests of each kind in a saved log, whose lines have no times.
pub fn count_requests(log: &str) -> Vec<GatewayRequestCount> {
    let mut counts = BTreeMap::new();
    for LoggedRequest { via, is_denied, request, .. } in ended_requests(log) {
        let status = request.status.unwrap_or_else(|| request_status::status_of(&request));
        let mut kind = RequestKind { via, method: request.method, target: request.path, status, allowed: !is_denied };
        if counts.len() >= MAX_REQUEST_KINDS && !counts.contains_key(&kind) {
            kind = RequestKind { method: "*".into(), target: "(others)".into(), status: 0, ..kind };
        }
        *counts.entry(kind).or_insert(0) += 1;
    }
    let mut requests = Vec::new();
    for (RequestKind { via, method, target, status, allowed }, count) in counts {
        let target = target.chars().take(500).collect();
        requests.push(GatewayRequestCount { via, method, target, status, allowed, count });
    }
    requests
}

/// The requests to the model that were metered in a saved log, and the totals after the last of them.
pub fn metered_requests(log: &str) -> (Vec<MeteredRequest>, Option<MeterTotals>) {
    let mut requests = Vec::new();
    let mut last_totals = None;
    for LoggedRequest { request, totals, .. } in ended_requests(log) {
        if totals.is_some() {
            requests.push(request);
            last_totals = totals;
        }
    }
    (requests, last_totals)
}

fn ended_requests(log: &str) -> impl Iterator<Item = LoggedRequest> {
    log.lines().filter_map(LoggedRequest::parse).filter(|logged| logged.event == RequestEvent::End)
}

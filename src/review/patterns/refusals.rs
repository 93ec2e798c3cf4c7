//! The pages that an attempt asked for in vain and the hosts that it was denied, and how to find them in a text.
//!
//! Both are known from the logs of the worker's docs server and gateway, which an agent cannot forge.

use super::observation::PatternKind;
use crate::guidance::site::{Arrival, Site};
use crate::ledger::{GatewayRequestCount, GatewayRoute, UptakeItem};

/// The most of them that are looked for in one attempt.
const MAX_REFUSALS: usize = 100;

/// What clients ask any site for, unprompted.
const ROUTINE_PATHS: [&str; 2] = ["/favicon.ico", "/robots.txt"];

/// The programs whose messages about a refused request add nothing to the refusal itself.
const CLIENT_WORDS: [&str; 6] = ["curl", "wget", "npm", "proxy", "tunnel", "http/"];

pub struct RefusedRequest {
    pub kind: PatternKind,
    /// The path in its one spelling, or the host without a port.
    pub name: String,
    /// As the log has it.
    pub target: String,
}

pub fn among(requests: &[GatewayRequestCount]) -> Vec<RefusedRequest> {
    let refusal = |request: &GatewayRequestCount| {
        let (kind, name) = match request.via {
            GatewayRoute::Docs if matches!(request.status, 404 | 410) => {
                (PatternKind::MissingPage, UptakeItem::name_of_missing(&request.target))
            }
            GatewayRoute::Proxy if !request.allowed && request.status != 0 => {
                let host = request.target.rsplit_once(':').map_or(request.target.as_str(), |(host, _)| host);
                (PatternKind::DeniedHost, host.to_lowercase())
            }
            _ => return None,
        };
        let is_named = name.len() > 1 && !ROUTINE_PATHS.contains(&name.as_str());
        is_named.then(|| RefusedRequest { kind, name, target: request.target.clone() })
    };
    requests.iter().filter_map(refusal).take(MAX_REFUSALS).collect()
}

impl RefusedRequest {
    /// Where `text` names the page or the host.
    pub fn offset_in(&self, text: &str, site: Option<&Site>) -> Option<usize> {
        let is_part_of_name = |c: char| c.is_alphanumeric() || "-_".contains(c);
        let mut offsets = text.match_indices(&self.name).map(|(offset, _)| offset);
        let offset = offsets.find(|offset| {
            let starts_name = self.kind == PatternKind::MissingPage || !text[..*offset].ends_with(is_part_of_name);
            starts_name && !text[offset + self.name.len()..].starts_with(is_part_of_name)
        })?;
        // The end of an address that works may be the whole of one that does not.
        let arrivals = Vec::from_iter(site.into_iter().flat_map(|site| site.arrivals_in(text)));
        let all_work = !arrivals.is_empty() && arrivals.iter().all(|(_, arrival)| matches!(arrival, Arrival::Page(_)));
        (self.kind == PatternKind::DeniedHost || !all_work).then_some(offset)
    }

    /// Whether an error's `message` is only a client's report of such a refusal.
    pub fn explains(&self, message: &str) -> bool {
        let message = message.to_lowercase();
        let status = if self.kind == PatternKind::MissingPage { "404" } else { "403" };
        message.contains(status) && CLIENT_WORDS.iter().any(|word| message.contains(word))
    }
}

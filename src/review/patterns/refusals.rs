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

/// Words that show a 403 to have come from the gateway, and a 404 to have come from a web server.
const PROXY_WORDS: [&str; 4] = ["proxy", "tunnel", "connect", "npm"];
const CLIENT_WORDS: [&str; 3] = ["curl", "wget", "http/"];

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
    /// Where `text` asks for the page or the host, or says that it was refused.
    pub fn offset_in(&self, text: &str, site: Option<&Site>) -> Option<usize> {
        if self.kind == PatternKind::DeniedHost {
            return self.offset_of_name(text);
        }
        let is_this_page = |arrival: &Arrival| matches!(arrival, Arrival::Missing(path) if UptakeItem::name_of_missing(path) == self.name);
        let address = site.and_then(|site| site.arrivals_in(text).find(|(_, arrival)| is_this_page(arrival)));
        // By itself the path may be that of a file, or of another server's route.
        address.map(|(offset, _)| offset).or_else(|| self.offset_of_name(text).filter(|_| text.contains("404")))
    }

    fn offset_of_name(&self, text: &str) -> Option<usize> {
        let is_part_of_name = |c: char| c.is_alphanumeric() || "-_".contains(c);
        text.match_indices(&self.name).map(|(offset, _)| offset).find(|offset| {
            !text[..*offset].ends_with(is_part_of_name)
                && !text[offset + self.name.len()..].starts_with(is_part_of_name)
        })
    }

    /// Whether an error's `message` is only a client's report of such a refusal, although the `call` that printed it
    /// does not name the page or the host, as in a loop.
    pub fn explains(&self, message: &str, call: &str, site: Option<&Site>) -> bool {
        let message = message.to_lowercase();
        let has_any = |words: &[&str]| words.iter().any(|word| message.contains(word));
        if self.kind == PatternKind::DeniedHost {
            return message.contains("403") && has_any(&PROXY_WORDS);
        }
        let may_ask_for_docs = call.is_empty() || site.is_some_and(|site| site.arrivals_in(call).next().is_some());
        may_ask_for_docs && message.contains("404") && has_any(&CLIENT_WORDS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::guidance::Docs;

    #[test]
    fn a_refusal_is_found_only_where_its_own_page_or_host_is_meant() {
        let site = Site::of(&Docs { files: Default::default(), url: Default::default() });
        let site = Some(&site);
        let page = RefusedRequest { kind: PatternKind::MissingPage, name: "/schema".into(), target: "/schema".into() };
        for text in ["curl $LABCTL_DOCS/schema", "GET /schema: 404"] {
            assert!(page.offset_in(text, site).is_some(), "{text}");
        }
        for text in ["cat >/work/schema.graphql", "curl $HARPER_URL/schema", "curl $LABCTL_DOCS/old/schema"] {
            assert_eq!(page.offset_in(text, site), None, "{text}");
        }
        assert!(page.explains("HTTP/1.1 404 Not Found", "curl $LABCTL_DOCS/$page", site));
        assert!(!page.explains("HTTP/1.1 404 Not Found", "curl $HARPER_URL/Dog/1", site));

        let host = RefusedRequest { kind: PatternKind::DeniedHost, name: "a.test".into(), target: "a.test:443".into() };
        assert!(host.explains("curl: (56) CONNECT tunnel failed, response 403", "./install", site));
        assert!(!host.explains("HTTP/1.1 403 Forbidden", "curl -i $HARPER_URL/Dog/1", site));
    }
}

//! Gives each request to a model the HTTP status by which the ruling judges it.
//!
//! A stream begins with status 200, and can still fail or fall silent. Such a request is judged by the status that the
//! provider's error code stands for, so that one set of rules serves both.

use crate::model::{MeteredRequest, RequestEnding};

/// For a request that got no answer, or whose answer stopped coming.
pub const UNANSWERED: u16 = 499;

/// For a request that could not be passed on to the provider.
pub const NO_CONNECTION: u16 = 502;

/// For a failure of which nothing more is known. An agent may have brought it about.
const UNKNOWN_FAILURE: u16 = 500;

/// An answer that its caller gave up after a shorter silence than this is not held against the provider.
const MIN_SILENT_SECONDS: f64 = 10.0;

/// The codes by which providers say that an account is out of money.
const OUT_OF_CREDIT_CODES: [&str; 4] =
    ["insufficient_quota", "billing_error", "billing_hard_limit_reached", "usage_not_included"];

/// Anthropic's API has no code for that, and gives a 400 with one of these in its message.
const OUT_OF_CREDIT_WORDS: [&str; 2] = ["credit balance", "api usage limits"];

/// The status of a request that the gateway passed on. One that is still under way has stalled.
pub fn status_of(request: &MeteredRequest) -> u16 {
    if request.ending == Some(RequestEnding::NoConnection) {
        return NO_CONNECTION;
    }
    let Some(status) = request.status else {
        return if request.ending == Some(RequestEnding::Lost) { UNKNOWN_FAILURE } else { UNANSWERED };
    };
    let coded = request.error.as_ref().map(|error| error.codes.iter().find_map(|code| status_of_code(code)));
    if !(200..300).contains(&status) {
        // Gemini answers a bad key with 400.
        return if coded == Some(Some(401)) { 401 } else { status };
    }
    if let Some(coded) = coded {
        return coded.unwrap_or(UNKNOWN_FAILURE);
    }
    match request.ending {
        _ if request.is_finished => status,
        None => UNANSWERED,
        Some(RequestEnding::Abandoned) if request.silent_seconds >= MIN_SILENT_SECONDS => UNANSWERED,
        Some(RequestEnding::Lost) => UNKNOWN_FAILURE,
        Some(_) => status,
    }
}

/// Whether the provider's answer says that the account has run out of money.
pub fn is_out_of_credit(request: &MeteredRequest) -> bool {
    let Some(error) = &request.error else { return request.status == Some(402) };
    let message = error.message.to_lowercase();
    status_of(request) == 402
        || error.codes.iter().any(|code| OUT_OF_CREDIT_CODES.contains(&code.as_str()))
        || OUT_OF_CREDIT_WORDS.iter().any(|words| message.contains(words))
}

/// The status with which providers send an error code when it is not inside a stream.
fn status_of_code(code: &str) -> Option<u16> {
    Some(match code {
        "overloaded_error" => 529,
        "server_is_overloaded" | "slow_down" | "service_unavailable" | "UNAVAILABLE" => 503,
        "timeout_error" => 504,
        "rate_limit_error" | "rate_limit_exceeded" | "usage_limit_reached" | "RESOURCE_EXHAUSTED" => 429,
        _ if OUT_OF_CREDIT_CODES.contains(&code) => 402,
        "authentication_error" | "invalid_api_key" | "API_KEY_INVALID" | "UNAUTHENTICATED" => 401,
        "permission_error" | "PERMISSION_DENIED" => 403,
        "not_found_error" | "model_not_found" | "NOT_FOUND" => 404,
        "context_length_exceeded" | "invalid_prompt" | "invalid_request_error" | "INVALID_ARGUMENT" => 400,
        _ => return code.parse().ok().filter(|status| (400..600).contains(status)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_request_is_judged_by_its_providers_codes_and_by_how_it_ended() {
        let failed =
            |status: u16, codes: &[&str]| json!({"status": status, "ending": "complete", "error": {"codes": codes}});
        for (request, expected) in [
            (json!({"status": 200, "ending": "complete"}), 200),
            (failed(200, &["overloaded_error"]), 529),
            (failed(200, &["server_is_overloaded"]), 503),
            (failed(200, &["rate_limit_exceeded"]), 429),
            (failed(200, &["insufficient_quota"]), 402),
            (failed(200, &["context_length_exceeded"]), 400),
            (failed(200, &["503", "UNAVAILABLE"]), 503),
            (failed(200, &["something_new"]), 500),
            (failed(200, &["200"]), 500),
            (failed(429, &["insufficient_quota"]), 429),
            (failed(400, &["API_KEY_INVALID", "400"]), 401),
            (json!({"ending": "no-connection"}), 502),
            (json!({"ending": "abandoned"}), 499),
            (json!({"ending": "lost"}), 500),
            (json!({"status": 200}), 499),
            (json!({"status": 200, "ending": "abandoned", "silent_seconds": 2}), 200),
            (json!({"status": 200, "ending": "abandoned", "silent_seconds": 20}), 499),
            (json!({"status": 200, "ending": "abandoned", "silent_seconds": 20, "is_finished": true}), 200),
            (json!({"status": 200, "ending": "lost"}), 500),
        ] {
            assert_eq!(status_of(&serde_json::from_value(request.clone()).unwrap()), expected, "{request}");
        }
    }
}

//! Tests what the lines of a gateway's log add up to.

use super::*;
use serde_json::{Value, json};

/// The log's line for a request to the model. `took` is in seconds, or `-` if the gateway does not say.
fn logged(ended_at_second: i64, status: u16, took: &str) -> String {
    let ended = Timestamp::from_second(ended_at_second).unwrap();
    format!("{ended} request model {status} {took} - - POST /v1/messages\n")
}

fn traffic(log: &str) -> ModelTraffic {
    let mut requests = ModelRequests::new("http://model".into(), None);
    requests.read(log);
    // A read overlaps the one before.
    requests.read(log);
    requests.traffic()
}

#[test]
fn all_failures_since_the_last_success_count_and_none_before_it() {
    let log = [logged(1, 200, "-"), logged(2, 529, "-"), logged(3, 400, "-"), logged(4, 529, "-")].concat();
    assert_eq!(traffic(&log).failures, [400, 529]);
    let recovered = traffic(&[logged(10, 529, "2"), logged(15, 529, "1"), logged(30, 200, "5")].concat());
    assert_eq!((recovered.failures.len(), recovered.requests, recovered.waited_seconds), (0, 3, 17.0));
}

#[test]
fn a_success_that_began_before_the_failure_does_not_hide_it() {
    assert_eq!(traffic(&[logged(10, 529, "1"), logged(12, 200, "8")].concat()).failures, [529]);
}

#[test]
fn the_agents_own_bad_requests_earn_it_no_time() {
    assert_eq!(traffic(&[logged(10, 400, "1"), logged(90, 200, "1")].concat()).waited_seconds, 0.0);
}

#[test]
fn a_request_to_another_route_neither_hides_a_failure_nor_is_one() {
    let side = |second: i64, status: u16| logged(second, status, "-").replace("/v1/messages", "/v1/events");
    assert_eq!(traffic(&side(1, 404)).failures, [0; 0]);
    assert_eq!(traffic(&(side(1, 401) + &logged(2, 200, "9") + &side(3, 500))).failures, [0; 0]);
    let seen = traffic(&(side(1, 200) + &logged(2, 529, "-") + &side(3, 200)));
    assert_eq!((seen.failures, seen.successes), (vec![529], 0));
    assert_eq!(traffic(&(side(1, 200) + &side(2, 503))).failures, [503], "an API that labctl does not know");
}

#[test]
fn other_traffic_neither_hides_a_failure_nor_is_one() {
    let npm: String = (2..500)
        .map(|second| format!("{} request proxy 503 TCP_MISS - - POST a:80\n", Timestamp::from_second(second).unwrap()))
        .collect();
    let side_requests = "1970-01-01T01:00:00Z request model 200 - - - POST /v1/messages/count_tokens\n\
                             1970-01-01T01:00:01Z request model 404 - - - HEAD /\n";
    let seen = traffic(&(logged(1, 529, "-") + &npm + side_requests));
    assert_eq!((seen.failures, seen.requests, seen.busiest_minute), (vec![529], 3, 2));
}

/// The shipped gateway's line for a request to the model, with these further fields.
fn metered(at_second: i64, event: &str, mut fields: Value) -> String {
    let common = json!({"event": event, "method": "POST", "path": "/v1/messages", "totals": {"answers": at_second}});
    fields.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
    format!("{} model {fields}\n", Timestamp::from_second(at_second).unwrap())
}

#[test]
fn a_stall_is_a_failure_until_the_answer_goes_on() {
    let mut requests = ModelRequests::new("http://model".into(), None);
    requests.read(&metered(100, "stall", json!({"status": 200, "seconds": 90, "silent_seconds": 60})));
    assert!(requests.traffic().needs_probe() && !requests.traffic().is_failing());
    requests.set_probe(ProbeAnswer::default());
    assert!(requests.traffic().is_failing());

    requests.read(&metered(110, "resume", json!({"status": 200, "seconds": 100})));
    requests.read(&metered(120, "end", json!({"status": 200, "seconds": 110, "ending": "complete"})));
    let seen = requests.traffic();
    assert_eq!((seen.failures.len(), seen.requests, seen.successes, seen.waited_seconds), (0, 1, 1, 70.0));
    assert_eq!(requests.totals.answers, 120);
}

#[test]
fn the_gateways_own_refusals_are_no_evidence_against_the_provider() {
    let overloaded = json!({"status": 200, "ending": "complete", "error": {"codes": ["overloaded_error"]}});
    let seen =
        traffic(&(metered(1, "end", overloaded) + &metered(2, "end", json!({"status": 402, "refusal": "budget"}))));
    assert_eq!((seen.failures, seen.requests, seen.stream_error.as_deref()), (vec![529], 1, Some("overloaded_error")));
}

#[test]
fn an_outage_while_codex_has_its_conversation_shortened_is_seen() {
    let line = |second, status: u16, route| {
        metered(second, "end", json!({"status": status, "ending": "complete", "api": "responses"}))
            .replace("/v1/messages", route)
    };
    assert_eq!(traffic(&(line(1, 200, "/responses") + &line(2, 503, "/responses/compact"))).failures, [503]);
}

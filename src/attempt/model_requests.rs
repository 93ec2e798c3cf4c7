//! Sums up an agent's requests to its model from the gateway's log, which is read piece by piece as it grows.
//!
//! The result is the evidence of whether the provider was failing, and of how long that kept the agent waiting.

use super::gateway_log::{RequestEvent, TimedRequest, timed_requests};
use super::model_api::{Api, seconds_to_wait};
use super::probe_target::{Asked, AskedSoFar};
use crate::ledger::GatewayRoute;
use crate::model::{AwakeInstant, ConnectionFault, MeterTotals, MeteredRequest, slept_between};
use crate::outcome::request_status::{NO_CONNECTION, UNANSWERED, status_of};
use crate::outcome::{ModelTraffic, ProbeAnswer};
use jiff::{SignedDuration, Timestamp};
use std::collections::VecDeque;
use std::time::Duration;

/// A read that returns more than this may have missed lines. It is half of the 10 MB of a log that the container engine
/// is sure to keep.
const MAX_COMPLETE_READ_BYTES: usize = 5 << 20;

/// What the log has shown so far of one attempt's requests to its model.
pub struct ModelRequests {
    traffic: ModelTraffic,
    /// The time of the last line that was read, by the engine's clock.
    pub read_until: Timestamp,
    /// When each request of the last minute ended.
    last_minute: VecDeque<Timestamp>,
    /// What the gateway has metered. It stays empty with a gateway that has no meter.
    pub totals: MeterTotals,
    /// What the requests have asked for, from which labctl's own small request to the provider is made.
    pub asked: AskedSoFar,
    /// The requests that have failed since the last success.
    failing: Option<FailureStreak>,
    /// How long the agent waited on the provider in the streaks of failures that are over.
    waited: Duration,
    /// Whether a request has failed since labctl last sent a probe.
    pub has_new_failure: bool,
    /// When the log was last read.
    last_read: AwakeInstant,
    /// How many answers have been read since the machine last woke, or in all if it has not slept.
    pub answers_since_wake: u32,
}

/// Failed requests with no success between them.
struct FailureStreak {
    /// When the first of them began, by the engine's clock.
    began: Timestamp,
    /// When the last of them ended, by the engine's clock.
    last_failure: Timestamp,
    /// When labctl read that last one in the log, by its own clock.
    last_read: AwakeInstant,
}

impl ModelRequests {
    /// `url` is the provider's base URL, and `key_variable` the environment variable that holds the API key.
    pub fn new(url: String, key_variable: Option<String>) -> Self {
        Self {
            traffic: ModelTraffic { url, key_variable, ..ModelTraffic::default() },
            read_until: Timestamp::UNIX_EPOCH,
            last_minute: VecDeque::new(),
            totals: MeterTotals::default(),
            asked: AskedSoFar::default(),
            failing: None,
            waited: Duration::ZERO,
            has_new_failure: false,
            last_read: AwakeInstant::now(),
            answers_since_wake: 0,
        }
    }

    /// Forgets what concerns only the turn before.
    pub fn begin_round(&mut self) {
        self.end_streak();
        self.waited = Duration::ZERO;
        self.traffic.busiest_minute = 0;
    }

    /// Takes in a part of the log, which may begin with lines that were read before.
    pub fn read(&mut self, log: &str) {
        self.traffic.may_be_incomplete |= log.len() > MAX_COMPLETE_READ_BYTES;
        let already_read = self.read_until;
        let last_read = std::mem::replace(&mut self.last_read, AwakeInstant::now());
        if !last_read.slept_since().is_zero() {
            self.answers_since_wake = 0;
        }
        for TimedRequest { logged_at, logged } in timed_requests(log).filter(|timed| timed.logged_at > already_read) {
            self.read_until = self.read_until.max(logged_at);
            if let Some(totals) = logged.totals {
                self.totals = totals;
            }
            // What the gateway itself has refused says nothing of the provider.
            if logged.via == GatewayRoute::Model && !logged.is_denied {
                self.add(logged_at, logged.event, &logged.request);
            }
        }
    }

    /// Says more exactly why the latest request had no connection.
    pub fn set_connection_fault(&mut self, fault: ConnectionFault) {
        self.traffic.connection_fault = Some(fault);
    }

    /// Adds the provider's answer to a probe. It is forgotten when the streak of failures ends.
    pub fn set_probe(&mut self, answer: ProbeAnswer) {
        self.traffic.probe = Some(answer);
    }

    /// The evidence so far.
    pub fn traffic(&self) -> ModelTraffic {
        let mut waited = self.waited;
        if let Some(streak) = &self.failing
            && self.traffic.is_failing()
        {
            waited += between(streak.began, streak.last_failure) + streak.last_read.elapsed();
        }
        ModelTraffic { waited_seconds: waited.as_millis() as f64 / 1000.0, ..self.traffic.clone() }
    }

    fn add(&mut self, logged_at: Timestamp, event: RequestEvent, request: &MeteredRequest) {
        if event == RequestEvent::End {
            self.count(logged_at);
        }
        let status = status_of(request);
        if !self.is_for_the_model(request, status) {
            return;
        }
        if Api::of_route(&request.path).is_some() && !self.has_known_api() {
            // This is the first request to a known API, so the earlier ones were not for the model after all.
            self.asked = AskedSoFar::default();
            self.traffic.successes = 0;
            self.end_streak();
        }
        // A provider that stalls halfway has kept the agent waiting only since then.
        let has_stalled = status == UNANSWERED && request.silent_seconds > 0.0;
        let seconds = if has_stalled { request.silent_seconds } else { request.seconds };
        let began =
            logged_at.checked_sub(Duration::try_from_secs_f64(seconds).unwrap_or_default()).unwrap_or(logged_at);
        match event {
            RequestEvent::Resume if self.traffic.failures == [UNANSWERED] => self.recover(logged_at),
            RequestEvent::End if (200..300).contains(&status) => self.add_success(began, request),
            RequestEvent::End | RequestEvent::Stall if !(200..300).contains(&status) => {
                self.add_failure(began, logged_at, request);
            }
            _ => {}
        }
    }

    fn count(&mut self, ended: Timestamp) {
        self.traffic.requests += 1;
        self.last_minute.push_back(ended);
        while self.last_minute.front().is_some_and(|time| ended.duration_since(*time) > SignedDuration::from_mins(1)) {
            self.last_minute.pop_front();
        }
        self.traffic.busiest_minute = self.traffic.busiest_minute.max(self.last_minute.len() as u32);
    }

    /// Whether a request asks the model for an answer. Only such a request can show that the provider works or fails.
    fn is_for_the_model(&self, request: &MeteredRequest, status: u16) -> bool {
        if request.method != "POST" || request.path.ends_with("/count_tokens") || request.path.ends_with(":countTokens")
        {
            return false;
        }
        if request.api.is_some() || Api::of_route(&request.path).is_some() {
            return true;
        }
        // With an API that labctl does not know, any route may be the model's, unless the provider lacks or forbids it.
        let is_route_refused = matches!(status, 400 | 403..=405 | 422);
        !self.has_known_api() && !is_route_refused
    }

    fn has_known_api(&self) -> bool {
        self.asked.route().and_then(Api::of_route).is_some()
    }

    fn add_success(&mut self, began: Timestamp, request: &MeteredRequest) {
        self.asked.add_success(asked_by(request));
        self.traffic.successes += 1;
        self.answers_since_wake += 1;
        // A request that was already under way when the failures began does not show that the provider is back.
        if self.failing.as_ref().is_some_and(|streak| began >= streak.began) {
            self.recover(began);
        }
    }

    /// Ends the streak of failures, since the provider has been working again from `time` on.
    fn recover(&mut self, time: Timestamp) {
        if let Some(streak) = &self.failing
            && self.traffic.is_failing()
        {
            self.waited += between(streak.began, time);
        }
        self.end_streak();
    }

    fn add_failure(&mut self, began: Timestamp, ended: Timestamp, request: &MeteredRequest) {
        let status = status_of(request);
        self.asked.add_failure(asked_by(request));
        let began = self.failing.as_ref().map_or(began, |streak| streak.began);
        self.failing = Some(FailureStreak { began, last_failure: ended, last_read: AwakeInstant::now() });
        self.traffic.failures.retain(|earlier| *earlier != status);
        self.traffic.failures.push(status);
        self.has_new_failure = true;
        if status == 429 {
            self.traffic.retry_after = seconds_to_wait(request.quota_resets_at, request.retry_after);
        }
        if status == NO_CONNECTION {
            self.traffic.connection_fault.clone_from(&request.fault);
        }
        if let (Some(200..300), Some(error)) = (request.status, &request.error) {
            self.traffic.stream_error = error.codes.first().cloned();
        }
    }

    fn end_streak(&mut self) {
        self.failing = None;
        self.traffic.failures.clear();
        self.traffic.stream_error = None;
        self.traffic.connection_fault = None;
        self.traffic.retry_after = None;
        self.traffic.probe = None;
    }
}

fn asked_by(request: &MeteredRequest) -> Asked {
    // Codex has its conversation shortened at a route of its own, which takes no small request.
    let route = request.path.strip_suffix("/compact").unwrap_or(&request.path);
    Asked { route: route.into(), model: request.model.clone(), is_streamed: request.is_streamed }
}

/// The time between two moments, less any that was slept, which is not counted as the agent's time in the first place.
/// Zero if `later` is in fact the earlier.
fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    let whole: Duration = later.duration_since(earlier).try_into().unwrap_or_default();
    whole.saturating_sub(slept_between(earlier.into(), later.into()))
}

#[cfg(test)]
#[path = "model_requests_tests.rs"]
mod tests;

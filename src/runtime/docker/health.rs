//! Adjusts a service's `healthcheck` to the engine that runs it, and to the number of workers there.
//!
//! Docker runs a check every `start_interval` while a container is starting, for at most `start_period`, and every
//! `interval` after that.

use super::engine::EngineFacts;
use crate::model::Span;
use crate::runtime::Version;
use crate::stack::literal;
use serde_json::Value;
use std::time::Duration;

/// The first version of the API that knows `start_interval`, which is that of Docker 25.
const START_INTERVAL_API_VERSION: Version = Version::new(1, 44);

// Docker's own defaults.
const DEFAULT_INTERVAL: Span = Span::seconds(30);
const DEFAULT_START_INTERVAL: Span = Span::seconds(5);

/// How much of a CPU's time is set aside for one check of a service that is starting. It takes about half of this.
const START_CHECK_TIME: Duration = Duration::from_millis(100);
/// The longest `start_interval` that is set because of other workers, and because of slack.
const MAX_SHARED_START_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SLACK: Duration = Duration::from_secs(2);

/// The most that an interval is lengthened to.
const MAX_LENGTHENED_INTERVAL: Span = Span::seconds(60);

/// Rewrites the health check in a service's Compose keys, if it has one that needs it. `workers` is how many workers
/// share the engine.
pub fn adjust(service: &mut Value, engine: &EngineFacts, workers: u32, ready_timeout: Span) {
    let longer_interval = lengthened_interval(service, engine, workers);
    let Some(check) = service.get_mut("healthcheck") else { return };
    if engine.api_version < START_INTERVAL_API_VERSION {
        replace_start_interval(check);
    } else if let Some(interval) = longer_interval {
        slow_down_once_started(check, interval, ready_timeout);
    }
}

/// Lengthens a service's `start_interval`: so that `workers` that start at once leave the engine's CPUs
/// time to create them, and to the `slack` by which this worker may be seen late to be ready.
pub fn pace_start(service: &mut Value, engine: &EngineFacts, workers: u32, slack: Duration) {
    let Some(check) = service.get_mut("healthcheck") else { return };
    let shared = START_CHECK_TIME * workers / engine.cpus.max(1);
    let interval = Span(shared.min(MAX_SHARED_START_INTERVAL).max(slack.min(MAX_SLACK)));
    if read_span(check, "start_interval").is_some_and(|own| own < interval) {
        write_span(check, "start_interval", interval);
    }
}

/// The longer interval that keeps the service's copies in all `workers` to one check a second on each CPU. `None` if
/// its own interval does that, or cannot be changed.
///
/// Each check is a `runc exec`, and twenty a second can take two whole CPUs.
pub fn lengthened_interval(service: &Value, engine: &EngineFacts, workers: u32) -> Option<Span> {
    let check = &service["healthcheck"];
    // Without a start period and a start interval, the interval also decides how soon the service is seen to be ready.
    let has_start_period = read_span(check, "start_period").is_some_and(|period| !period.0.is_zero());
    if !has_start_period || engine.api_version < START_INTERVAL_API_VERSION {
        return None;
    }
    let workers_per_cpu = workers / engine.cpus.max(1);
    let interval = Span::seconds(workers_per_cpu.into()).min(MAX_LENGTHENED_INTERVAL);
    (interval > own_interval(check)).then_some(interval)
}

/// Makes `start_interval` the `interval`, for an engine that refuses that key. Merely removing it would leave a new
/// worker waiting for its first long interval.
fn replace_start_interval(check: &mut Value) {
    let Some(start_interval) = read_span(check, "start_interval") else { return };
    if let Some(keys) = check.as_object_mut() {
        keys.shift_remove("start_interval");
    }
    write_span(check, "interval", start_interval.max(Span::seconds(1)));
}

/// Sets a longer `interval`, in such a way that the service is seen to be ready as soon as before.
fn slow_down_once_started(check: &mut Value, interval: Span, ready_timeout: Span) {
    // A service that outlasts its start period would otherwise wait for the long interval.
    let start_period = read_span(check, "start_period").map_or(ready_timeout, |period| period.max(ready_timeout));
    // Up to Docker 26 a missing start interval follows the interval, so it has to be spelt out before that grows.
    let implied_start_interval = own_interval(check).min(DEFAULT_START_INTERVAL);
    let start_interval = read_span(check, "start_interval").unwrap_or(implied_start_interval);
    write_span(check, "interval", interval);
    write_span(check, "start_period", start_period);
    write_span(check, "start_interval", start_interval);
}

fn own_interval(check: &Value) -> Span {
    read_span(check, "interval").unwrap_or(DEFAULT_INTERVAL)
}

fn read_span(check: &Value, key: &str) -> Option<Span> {
    literal(check.get(key)?).parse().ok()
}

fn write_span(check: &mut Value, key: &str, span: Span) {
    check[key] = format!("{}ms", span.0.as_millis()).into();
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    const NEW_API: Version = Version::new(1, 45);
    const OLD_API: Version = Version::new(1, 41);

    /// The check as it is adjusted for two CPUs and a ready timeout of two minutes.
    fn adjusted(check: &Value, api_version: Version, workers: u32) -> Value {
        let mut service = json!({"healthcheck": check});
        let facts = EngineFacts { cpus: 2, api_version, is_podman: false, memory: None, has_cgroup_v2: true };
        adjust(&mut service, &facts, workers, Span::seconds(120));
        service["healthcheck"].take()
    }

    #[test]
    fn a_starting_service_is_asked_less_often_in_a_crowd_or_if_nobody_waits_for_it() {
        let paced = |own: &str, workers, slack| {
            let mut service = json!({"healthcheck": {"start_interval": own}});
            let facts =
                EngineFacts { cpus: 2, api_version: NEW_API, is_podman: false, memory: None, has_cgroup_v2: true };
            pace_start(&mut service, &facts, workers, Duration::from_millis(slack));
            service["healthcheck"]["start_interval"].take()
        };
        let found = [
            paced("100ms", 1, 0),
            paced("100ms", 5, 0),
            paced("100ms", 5, 700),
            paced("100ms", 5, 9000),
            paced("100ms", 100, 0),
            paced("2s", 100, 0),
        ];
        assert_eq!(found, ["100ms", "250ms", "700ms", "2000ms", "1000ms", "2s"]);
    }

    #[test]
    fn a_running_service_is_asked_less_often_only_for_many_workers() {
        let check = json!({"interval": "5s", "start_period": "30s", "start_interval": "100ms"});
        let slowed_to =
            |interval: &str| json!({"interval": interval, "start_period": "120000ms", "start_interval": "100ms"});
        assert_eq!(adjusted(&check, NEW_API, 10), check);
        assert_eq!(adjusted(&check, NEW_API, 100), slowed_to("50000ms"));
        assert_eq!(adjusted(&check, NEW_API, 1000), slowed_to("60000ms"));

        let without_start_interval = json!({"interval": "100ms", "start_period": "30s"});
        assert_eq!(adjusted(&without_start_interval, NEW_API, 100), slowed_to("50000ms"));
        let without_start_period = json!({"interval": "5s"});
        assert_eq!(adjusted(&without_start_period, NEW_API, 100), without_start_period);

        assert_eq!(adjusted(&check, OLD_API, 100), json!({"interval": "1000ms", "start_period": "30s"}));
    }
}

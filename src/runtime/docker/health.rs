//! Fits a service's health check to the engine that runs it.

use super::engine::Facts;
use crate::model::Span;
use crate::stack::literal;
use serde_json::Value;

/// That of Docker 25.
const START_INTERVAL_API: (u32, u32) = (1, 44);
const DEFAULT_INTERVAL: Span = Span::seconds(30);
const DEFAULT_START_INTERVAL: Span = Span::seconds(5);
const LONGEST_SPACING: Span = Span::seconds(60);

fn span(check: &Value, key: &str) -> Option<Span> {
    literal(check.get(key)?).parse().ok()
}

pub fn fit(service: &mut Value, engine: &Facts, crowd: u32, ready_timeout: Span) {
    let (spacing, Some(check)) = (spacing(service, engine, crowd), service.get_mut("healthcheck")) else { return };
    // An older engine refuses the key, and would leave a new worker waiting for its first long interval.
    let short = span(check, "start_interval").filter(|_| engine.api < START_INTERVAL_API);
    // A service that outlasts its start period would otherwise wait for the long interval.
    let period = spacing.and(span(check, "start_period")).map(|period| period.max(ready_timeout));
    // Up to Docker 26 a missing start interval follows the interval, which is about to grow.
    let implied = span(check, "interval").unwrap_or(DEFAULT_INTERVAL).min(DEFAULT_START_INTERVAL);
    let start = spacing.and(span(check, "start_interval").or(Some(implied)));
    let Some(keys) = check.as_object_mut() else { return };
    if short.is_some() {
        keys.shift_remove("start_interval");
    }
    for (key, span) in [
        ("interval", short.map(|short| short.max(Span::seconds(1))).or(spacing)),
        ("start_period", period),
        ("start_interval", start),
    ] {
        keys.extend(span.map(|span| (key.into(), format!("{}ms", span.0.as_millis()).into())));
    }
}

/// The longer interval that keeps a service's copies to one check a second on each CPU, if its own does not.
/// Each check is a `runc exec`, and twenty a second can take two whole CPUs.
pub fn spacing(service: &Value, engine: &Facts, crowd: u32) -> Option<Span> {
    let check = &service["healthcheck"];
    // Without a start period, the interval also decides how soon the service is seen to be ready.
    span(check, "start_period").filter(|period| !period.0.is_zero() && engine.api >= START_INTERVAL_API)?;
    let spacing = Span::seconds((crowd / engine.cpus.max(1)).into()).min(LONGEST_SPACING);
    (spacing > span(check, "interval").unwrap_or(DEFAULT_INTERVAL)).then_some(spacing)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_a_crowd_is_checked_less_often_and_never_while_it_starts() {
        let starts = json!({"interval": "5s", "start_period": "30s", "start_interval": "100ms"});
        let with =
            |interval: &str| json!({"interval": interval, "start_period": "120000ms", "start_interval": "100ms"});
        for (check, api, crowd, fitted) in [
            (&starts, 45, 10, starts.clone()),
            (&starts, 45, 100, with("50000ms")),
            (&starts, 45, 1000, with("60000ms")),
            (&json!({"interval": "100ms", "start_period": "30s"}), 45, 100, with("50000ms")),
            (&json!({"interval": "5s"}), 45, 100, json!({"interval": "5s"})),
            (&starts, 41, 100, json!({"interval": "1000ms", "start_period": "30s"})),
        ] {
            let mut service = json!({"healthcheck": check});
            fit(&mut service, &Facts { cpus: 2, api: (1, api), is_podman: false }, crowd, Span::seconds(120));
            assert_eq!(service["healthcheck"], fitted);
        }
    }
}

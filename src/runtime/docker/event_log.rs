//! Keeps the events of a Docker engine's containers, to tell a container that was killed from outside from one that
//! ended by itself.
//!
//! The difference decides whether a failure counts against the agent. `events.rs` feeds the log from the engine.

use super::inspect::SERVICE_LABEL;
use crate::model::{WorkerId, slept_between};
use crate::outcome::{Interference, OutsideAct};
use crate::runtime::{ServiceState, ServiceStatus, WORKER_LABEL};
use crate::stack::WORKSPACE;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

/// How long an event may lag behind the state that it explains.
const EVENT_DELAY: Duration = Duration::from_millis(200);
/// The longest wait for the event of a death that a container's state already shows.
const DIE_EVENT_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a worker's events are kept after one of its containers was removed.
const RETENTION_AFTER_REMOVAL: Duration = Duration::from_secs(120);

/// How much longer than labctl a container may be frozen, since they are not all stopped and continued at one moment.
const FREEZE_MARGIN: Duration = Duration::from_secs(10);

/// What SIGKILL, SIGTERM and a lost engine leave as a container's status.
const KILLED_STATUSES: [i32; 3] = [137, 143, 255];

/// What has happened to the lab's containers on one engine.
#[derive(Default)]
pub struct EventLog {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    workers: HashMap<WorkerId, WorkerEvents>,
    /// When the engine was last found not to answer.
    last_outage: Option<Instant>,
}

#[derive(Default)]
struct WorkerEvents {
    events: BTreeSet<ContainerEvent>,
    /// The workspace's events up to this time came from labctl's own stop.
    workspace_restarted_at: Option<Timestamp>,
    /// When one of its containers was last removed.
    removed_at: Option<Instant>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ContainerEvent {
    /// By the engine's clock.
    time: Timestamp,
    service: String,
    action: Action,
}

/// What happened to a container, under the engine's name for it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
enum Action {
    /// Someone asked the engine to signal it. A signal from within the container makes no event.
    Kill,
    /// Its main process ended, for whatever reason.
    Die,
    Pause,
    Unpause,
    /// It was removed.
    Destroy,
    /// The kernel killed one of its processes for lack of memory.
    Oom,
}

impl EventLog {
    /// Notes that the engine does not answer at this moment.
    pub fn record_outage(&self) {
        self.state.lock().last_outage = Some(Instant::now());
    }

    pub fn was_down_since(&self, time: Instant) -> bool {
        self.state.lock().last_outage.is_some_and(|outage| outage >= time)
    }

    /// Disregards the events of the worker's workspace up to `time`, because labctl itself has stopped it.
    pub fn ignore_workspace_until(&self, worker: &WorkerId, time: Timestamp) {
        self.state.lock().workers.entry(worker.clone()).or_default().workspace_restarted_at = Some(time);
    }

    /// What has been done to the worker's services from outside. `states` is how they stand now.
    /// If one of them has failed or restarted, this blocks briefly while its events arrive.
    pub fn interference(&self, worker: &WorkerId, states: &[ServiceState]) -> Vec<Interference> {
        let has_failed = |state: &&ServiceState| state.restarts > 0 || state.exit_status > Some(0);
        let failed: Vec<&ServiceState> = states.iter().filter(has_failed).collect();
        if !failed.is_empty() {
            self.wait_for_events(worker, &failed);
        }

        let mut found = self.state.lock().workers.get(worker).map(WorkerEvents::interference).unwrap_or_default();
        for state in failed {
            // If there is no event even of its death, nobody was watching, and only the status is left to go by.
            if looks_killed(state) && !self.has_die_event(worker, &state.name) {
                found.push(Interference { service: state.name.clone(), act: OutsideAct::Stopped });
            }
        }
        found
    }

    /// The worker's services in which the kernel has killed a process for lack of memory.
    pub fn services_out_of_memory(&self, worker: &WorkerId) -> BTreeSet<String> {
        let state = self.state.lock();
        let events = state.workers.get(worker).into_iter().flat_map(|seen| &seen.events);
        events.filter(|event| event.action == Action::Oom).map(|event| event.service.clone()).collect()
    }

    /// Gives the engine time to report how these services ended.
    fn wait_for_events(&self, worker: &WorkerId, failed: &[&ServiceState]) {
        let began = Instant::now();
        let all_reported = || failed.iter().all(|state| self.has_die_event(worker, &state.name));
        while !all_reported() && began.elapsed() < DIE_EVENT_TIMEOUT {
            std::thread::sleep(Duration::from_millis(20));
        }
        // A container can die before the engine has reported the kill.
        std::thread::sleep(EVENT_DELAY);
    }

    fn has_die_event(&self, worker: &WorkerId, service: &str) -> bool {
        let is_its_death = |event: &ContainerEvent| event.service == service && event.action == Action::Die;
        self.state.lock().workers.get(worker).is_some_and(|seen| seen.events.iter().any(is_its_death))
    }

    /// Records one event, as the engine sent it. A removal is also the moment to forget workers that are long gone.
    pub fn add(&self, message: &Value) {
        let Some((worker, event)) = parse_event(message) else { return };
        let mut state = self.state.lock();
        if event.action == Action::Destroy {
            state.workers.retain(|_, seen| seen.removed_at.is_none_or(|time| time.elapsed() < RETENTION_AFTER_REMOVAL));
        }
        let seen = state.workers.entry(worker).or_default();
        if event.action == Action::Destroy {
            seen.removed_at = Some(Instant::now());
        }
        seen.events.insert(event);
    }
}

/// Whether a service's exit status suggests a kill from outside. That of a workspace says nothing, since labctl ends
/// one in the same way.
fn looks_killed(state: &ServiceState) -> bool {
    state.name != WORKSPACE
        && state.status == ServiceStatus::Exited
        && !state.out_of_memory
        && state.exit_status.is_some_and(|status| KILLED_STATUSES.contains(&status))
}

impl WorkerEvents {
    /// The acts from outside that these events show, each listed once.
    fn interference(&self) -> Vec<Interference> {
        let is_labctls_own =
            |event: &ContainerEvent| event.service == WORKSPACE && Some(event.time) <= self.workspace_restarted_at;
        let events: Vec<&ContainerEvent> = self.events.iter().filter(|event| !is_labctls_own(event)).collect();
        let has_died =
            |service: &str| events.iter().any(|event| event.service == service && event.action == Action::Die);
        let mut found = Vec::new();
        for event in &events {
            let act = match event.action {
                // A signal that a service survives, such as SIGHUP, harms nothing.
                Action::Kill if has_died(&event.service) => OutsideAct::Stopped,
                Action::Pause if !was_part_of_a_freeze(event, &events) => OutsideAct::Paused,
                Action::Destroy => OutsideAct::Removed,
                Action::Kill | Action::Die | Action::Pause | Action::Unpause | Action::Oom => continue,
            };
            let interference = Interference { service: event.service.clone(), act };
            if !found.contains(&interference) {
                found.push(interference);
            }
        }
        found
    }
}

/// Whether a container's `pause` has ended, and labctl was frozen for about as long. That is like the sleep of the whole
/// machine, and not something that was done to one worker.
fn was_part_of_a_freeze(pause: &ContainerEvent, events: &[&ContainerEvent]) -> bool {
    let is_its_end = |event: &&&ContainerEvent| {
        event.action == Action::Unpause && event.service == pause.service && event.time >= pause.time
    };
    let Some(unpause) = events.iter().find(is_its_end) else { return false };
    let frozen = slept_between(pause.time.into(), unpause.time.into());
    !frozen.is_zero() && unpause.time.duration_since(pause.time).unsigned_abs() <= frozen + FREEZE_MARGIN
}

/// The event in one of the engine's messages, with its worker. `None` for any other message.
fn parse_event(message: &Value) -> Option<(WorkerId, ContainerEvent)> {
    let labels = &message["Actor"]["Attributes"];
    let event = ContainerEvent {
        time: Timestamp::from_nanosecond(message["timeNano"].as_i64()?.into()).ok()?,
        service: labels[SERVICE_LABEL].as_str().filter(|service| !service.is_empty())?.into(),
        action: message["Action"].as_str()?.parse().ok()?,
    };
    Some((labels[WORKER_LABEL].as_str()?.to_owned().into(), event))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_what_the_engine_was_asked_to_do_is_interference() {
        let worker = WorkerId::from("w1".to_owned());
        // Each event is a service and an action. Its time is its position, so the first two precede the restart.
        let acts = |events: &[(&str, &str)]| {
            let log = EventLog::default();
            log.ignore_workspace_until(&worker, Timestamp::from_nanosecond(1).unwrap());
            for (time, (service, action)) in events.iter().enumerate() {
                let labels = json!({SERVICE_LABEL: service, WORKER_LABEL: "w1"});
                log.add(&json!({"timeNano": time, "Action": action, "Actor": {"Attributes": labels}}));
            }
            Vec::from_iter(log.interference(&worker, &[]).into_iter().map(|interference| interference.act))
        };
        assert_eq!(acts(&[("db", "die")]), []);
        assert_eq!(acts(&[("db", "kill")]), []);
        assert_eq!(acts(&[("db", "die"), ("db", "kill")]), [OutsideAct::Stopped]);
        assert_eq!(acts(&[("db", "pause"), ("db", "destroy")]), [OutsideAct::Paused, OutsideAct::Removed]);
        let own_stop = [(WORKSPACE, "kill"), (WORKSPACE, "die"), (WORKSPACE, "die"), (WORKSPACE, "kill")];
        assert_eq!(acts(&own_stop[..3]), []);
        assert_eq!(acts(&own_stop), [OutsideAct::Stopped]);
    }
}

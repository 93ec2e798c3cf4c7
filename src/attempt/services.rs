//! Works out what has happened to a worker's services, from their states and from the runtime's own record.
//!
//! It tells failures, which the work may have caused, from interference: a stop, pause or removal from outside.

use super::worker::Worker;
use super::{full_disk, memory_watch};
use crate::outcome::{FailureKind, Interference, OutsideAct, ServiceFailure, ServiceReport, ServiceRole};
use crate::runtime::{ServiceState, ServiceStatus};
use crate::stack::{GATEWAY, WORKSPACE, WorkerIdentity};

/// All the failures and the interference so far. `states` are the present states of the worker's services.
pub fn report(worker: &Worker, states: &[ServiceState]) -> ServiceReport {
    let observed = worker.outside_observations(states);
    let mut interference = observed.interference;
    // `limits` has an entry for each service that the worker started with.
    for service in worker.info.limits.keys() {
        let act = match states.iter().find(|state| state.name == *service) {
            Some(state) => state.interference,
            None => Some(OutsideAct::Removed),
        };
        let Some(act) = act else { continue };
        let found = Interference { service: service.clone(), act };
        if !interference.contains(&found) {
            interference.push(found);
        }
    }
    memory_watch::record_new_kills(worker, states);
    let memory = worker.context.memory.findings(&worker.id);
    ServiceReport {
        failures: failures(worker, states),
        interference,
        engine_was_down: observed.engine_was_down,
        memory_kills: memory.kills,
        has_starved_another_worker: memory.has_starved_another_worker,
        disk_filled_by: full_disk::filler(worker),
    }
}

/// Each exit, restart and lack of memory. A clean exit is no failure for a service that is meant to end.
pub fn failures(worker: &Worker, states: &[ServiceState]) -> Vec<ServiceFailure> {
    let may_exit =
        |name: &str| worker.setup.stack.render(&WorkerIdentity::sample()).is_ok_and(|project| project.may_exit(name));
    let mut failures = Vec::new();
    for state in states {
        let role = match state.name.as_str() {
            WORKSPACE => ServiceRole::Workspace,
            GATEWAY => ServiceRole::Gateway,
            _ => ServiceRole::Other,
        };
        let mut add = |kind| failures.push(ServiceFailure { service: state.name.clone(), role, kind });
        if state.out_of_memory {
            add(FailureKind::OutOfMemory);
        }
        if state.restarts > 0 {
            add(FailureKind::Restarted(state.restarts));
        }
        if state.status == ServiceStatus::Exited && !(state.exit_status == Some(0) && may_exit(&state.name)) {
            add(FailureKind::Exited(state.exit_status));
        }
    }
    failures
}

/// Whether nothing has happened to the services of a worker that has been waiting since it got ready.
pub fn are_as_they_started(worker: &Worker) -> bool {
    let Ok(states) = worker.services() else { return false };
    let report = report(worker, &states);
    states.iter().all(|state| matches!(state.status, ServiceStatus::Ready | ServiceStatus::Exited))
        && report.failures.is_empty()
        && report.interference.is_empty()
        && !report.has_starved_another_worker
        && !report.engine_was_down
}

//! Starts a worker on any runtime, and waits until its services' own state shows that they are ready.

use super::{LaunchOptions, LogRequest, Runtime, ServiceState, ServiceStatus, WorkerHandle, WorkerSpec};
use crate::diagnostic::{Error, ErrorKind, Result};
use crate::model::{AwakeInstant, Cancel, Span, WorkerId, WorkerInfo};
use crate::stack::ComposeProject;
use std::time::Duration;

/// The first wait between polls, where the runtime does not report changes. Each later wait is longer.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(600);

/// How much of a service's log is read for an error.
const MAX_LOG_LINES: usize = 40;

/// Creates a worker, and returns once every service is ready. After a failure the caller removes the worker.
pub fn start(
    runtime: &dyn Runtime,
    worker: &WorkerId,
    spec: &WorkerSpec,
    launch: &LaunchOptions,
) -> Result<WorkerInfo> {
    let started = AwakeInstant::now();
    let handle = runtime.worker(worker);
    let startup = Startup { worker: &*handle, project: spec.project, timeout: launch.ready_timeout };
    let mut info = match runtime.up(worker, spec, launch) {
        Ok(info) => info,
        Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
        Err(error) => return Err(startup.explain_failed_up(started).unwrap_or(error)),
    };
    (launch.on_created)();
    let states = startup.wait_until_ready(launch.cancel)?;
    info.limits = states.into_iter().map(|state| (state.name, state.limits)).collect();
    Ok(info)
}

/// A worker whose services are starting.
struct Startup<'a> {
    worker: &'a dyn WorkerHandle,
    project: &'a ComposeProject,
    /// How long the services may take to get ready.
    timeout: Span,
}

impl Startup<'_> {
    /// Waits until every service is ready, and returns their states.
    fn wait_until_ready(&self, cancel: &Cancel) -> Result<Vec<ServiceState>> {
        // The timeout counts from here. The worker may have had to queue, which is not counted against its services.
        let started = AwakeInstant::now();
        let mut poll_interval = MIN_POLL_INTERVAL;
        let mut watcher = self.worker.watch_changes();
        loop {
            let states = self.worker.services()?;
            if let Some(error) = self.first_failure(&states) {
                return Err(error);
            }
            for service in self.project.services() {
                if !states.iter().any(|state| state.name == service.name) {
                    return Err(Error::broken(format!("the service `{}` has disappeared", service.name)));
                }
            }
            let Some(waiting) = states.iter().find(|state| !self.is_ready(state)) else { return Ok(states) };
            if started.elapsed() >= self.timeout.0 {
                return Err(self.timeout_error(waiting));
            }
            cancel.check()?;

            let has_waited = watcher.as_mut().is_some_and(|wait_for_change| wait_for_change());
            if !has_waited {
                std::thread::sleep(poll_interval);
                watcher = None;
                poll_interval = poll_interval.mul_f32(1.4).min(MAX_POLL_INTERVAL);
            }
        }
    }

    /// Whether a service needs no more waiting for. One that runs once, such as a set-up job, must have exited.
    fn is_ready(&self, state: &ServiceState) -> bool {
        match state.status {
            ServiceStatus::Exited => self.project.may_exit(&state.name),
            ServiceStatus::Ready => !self.project.runs_once(&state.name),
            ServiceStatus::Starting | ServiceStatus::Unhealthy => false,
        }
    }

    /// After the runtime's `up` has failed, an error that names the service at fault, if one is.
    ///
    /// Compose waits for dependencies itself, but does not say what went wrong with them.
    fn explain_failed_up(&self, started: AwakeInstant) -> Option<Error> {
        let mut states = self.worker.services().unwrap_or_default();
        // A service that has no exit status may never have been started, so it is not blamed.
        states.retain(|state| state.status != ServiceStatus::Exited || state.exit_status.is_some());
        if let Some(error) = self.first_failure(&states) {
            return Some(error);
        }
        if started.elapsed() < self.timeout.0 {
            return None;
        }
        let waiting = states.iter().find(|state| state.status == ServiceStatus::Starting)?;
        Some(self.timeout_error(waiting))
    }

    /// The error for the first service that has failed, if any has.
    fn first_failure(&self, states: &[ServiceState]) -> Option<Error> {
        for state in states {
            if let Some(failure) = self.describe_failure(state) {
                let error = self.service_error(state, &failure);
                return Some(error.hint("check its command, its health check and its limits in the template"));
            }
        }
        None
    }

    /// How a service has failed, in words that follow its name. `None` if it has not.
    fn describe_failure(&self, state: &ServiceState) -> Option<String> {
        match state.status {
            ServiceStatus::Exited => {
                if state.exit_status == Some(0) && self.project.may_exit(&state.name) {
                    None
                } else if state.out_of_memory {
                    Some("ran out of memory while starting".into())
                } else if let Some(status) = state.exit_status {
                    Some(format!("exited with status {status}"))
                } else {
                    Some("exited".into())
                }
            }
            ServiceStatus::Unhealthy => Some("failed its health check".into()),
            ServiceStatus::Starting | ServiceStatus::Ready => {
                if state.restarts > 0 {
                    Some("exited while starting".into())
                } else {
                    None
                }
            }
        }
    }

    fn timeout_error(&self, state: &ServiceState) -> Error {
        self.service_error(state, &format!("was not ready within {}", self.timeout))
            .hint("check its health check, or raise `ready_timeout` in the stack")
    }

    /// An error about a service, with the end of its log and what its health check printed. Secrets are hidden.
    fn service_error(&self, state: &ServiceState, what_happened: &str) -> Error {
        let request = LogRequest { service: &state.name, last_lines: Some(MAX_LOG_LINES), ..LogRequest::default() };
        let mut log = Vec::new();
        let _ = self.worker.logs(&request, &mut log);
        let mut output = String::from_utf8_lossy(&log).into_owned();
        if !state.health_output.trim().is_empty() {
            output += &format!("\nhealth check: {}", state.health_output.trim());
        }
        Error::broken(format!("the service `{}` {what_happened}", state.name))
            .output(&self.project.secrets.redact(&output))
    }
}

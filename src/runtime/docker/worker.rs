//! The Docker runtime's `WorkerHandle`, which observes one worker and runs commands and moves files in it.
//!
//! A worker has a container for each service. The one in which the agent works is called the workspace.

use super::container::{self, Container};
use super::engine_set::EngineSet;
use super::resources::container_ids;
use super::{client, disk, events, exec, inspect, podman};
use crate::diagnostic::{Error, Result};
use crate::files::{Archive, Saver};
use crate::model::{Cancel, LabId, Size, Span, Usage, WorkerId, WorkerInfo};
use crate::outcome::KillScope;
use crate::process::Command;
use crate::runtime::{
    ChangeWatcher, Exec, LogRequest, OutsideObservations, ReadOnlyFolder, ServiceState, ServiceStatus, TarReader,
    WorkerHandle, save,
};
use crate::stack::{DOCS, DOCS_FOLDER, WORKSPACE};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Instant;

/// The ids of each worker's containers, by service. It holds the workers that this process has started, and saves
/// every call from listing the containers again.
pub type StartedWorkers = Mutex<BTreeMap<WorkerId, BTreeMap<String, String>>>;

/// One worker's Compose project, which need not exist.
pub struct DockerWorker<'a> {
    pub id: &'a WorkerId,
    pub lab: &'a LabId,
    /// Knows which engine the worker is on.
    pub engines: &'a EngineSet,
    pub started: &'a StartedWorkers,
}

impl DockerWorker<'_> {
    fn was_started_by_this_process(&self) -> bool {
        self.started.lock().contains_key(self.id)
    }

    /// Its containers, by service.
    fn containers(&self) -> Result<BTreeMap<String, Container>> {
        let engine = self.engines.engine_of(self.id)?;
        let remembered = self.started.lock().get(self.id).cloned();
        let ids = match remembered {
            Some(ids) => ids,
            None => container_ids(&engine, self.lab, self.id)?,
        };
        Ok(ids.into_iter().map(|(service, id)| (service, Container { engine: Arc::clone(&engine), id })).collect())
    }

    fn container(&self, service: &str) -> Result<Container> {
        let found = self.containers()?.remove(service);
        found.ok_or_else(|| Error::broken(format!("the service `{service}` has no container")))
    }

    /// Lists the containers again, and says whether they differ from those that were remembered.
    fn refresh_containers(&self) -> Result<bool> {
        let engine = self.engines.engine_of(self.id)?;
        let ids = container_ids(&engine, self.lab, self.id)?;
        let before = self.started.lock().insert(self.id.clone(), ids.clone());
        Ok(before != Some(ids))
    }
}

impl WorkerHandle for DockerWorker<'_> {
    fn services(&self) -> Result<Vec<ServiceState>> {
        let mut states = Vec::new();
        for container in self.containers()?.into_values() {
            let details = container.inspect()?;
            if details.is_null() {
                // The container is gone. Someone may have made it anew, with the work still on its volume.
                if self.was_started_by_this_process() && self.refresh_containers()? {
                    return self.services();
                }
                continue;
            }
            let state = inspect::service_state(&details);
            if state.status == ServiceStatus::Starting {
                podman::run_health_check(&container.engine, &container.id);
            }
            states.push(state);
        }
        Ok(states)
    }

    fn watch_changes(&self) -> Option<ChangeWatcher> {
        let engine = self.engines.engine_of(self.id).ok()?;
        events::watch_worker(&engine, self.id)
    }

    fn outside_observations(&self, states: &[ServiceState], since: Instant) -> OutsideObservations {
        let Ok(engine) = self.engines.engine_of(self.id) else { return OutsideObservations::default() };
        events::start_recording(&engine, self.lab);
        let mut interference = engine.events.interference(self.id, states);
        // A worker that `labctl up` started has been in the hands of the operator, who may restart a service at will.
        // There, only a service that is still down matters.
        if !self.was_started_by_this_process() {
            let is_down =
                |name: &str| states.iter().any(|state| state.name == name && state.status == ServiceStatus::Exited);
            interference.retain(|found| is_down(&found.service));
        }
        OutsideObservations { interference, engine_was_down: engine.events.was_down_since(since) }
    }

    fn is_reachable(&self) -> bool {
        self.engines.engine_of(self.id).is_ok_and(|engine| engine.check_reachable())
    }

    fn usage(&self) -> Result<BTreeMap<String, Usage>> {
        let mut by_service = BTreeMap::new();
        for (service, container) in self.containers()? {
            if let Some(usage) = inspect::usage(&container.stats()?) {
                by_service.insert(service, usage);
            }
        }
        Ok(by_service)
    }

    fn disk_used(&self, cancel: &Cancel) -> Result<Size> {
        disk::of_container(&self.container(WORKSPACE)?, &mut BTreeSet::new(), cancel)
    }

    fn services_disk_used(&self, cancel: &Cancel) -> Result<BTreeMap<String, Size>> {
        let mut containers = self.containers()?;
        let mut counted = BTreeSet::new();
        if let Some(workspace) = containers.remove(WORKSPACE) {
            counted.extend(disk::writable_volumes(&workspace.inspect()?).into_iter().map(|volume| volume.name));
        }
        let mut by_service = BTreeMap::new();
        for (service, container) in containers {
            by_service.insert(service, disk::of_container(&container, &mut counted, cancel)?);
        }
        Ok(by_service)
    }

    fn machine_memory(&self) -> Option<Size> {
        self.engines.engine_of(self.id).ok()?.facts().ok()?.memory
    }

    fn memory_kills(&self, states: &[ServiceState]) -> BTreeMap<String, KillScope> {
        let Ok(engine) = self.engines.engine_of(self.id) else { return BTreeMap::new() };
        // Only the event tells of a kill in a service that has restarted since.
        let mut services = engine.events.services_out_of_memory(self.id);
        services.extend(states.iter().filter(|state| state.out_of_memory).map(|state| state.name.clone()));
        let mut kills = BTreeMap::new();
        for service in services {
            let scope = self.container(&service).and_then(|container| container.memory_kill_scope());
            kills.insert(service, scope.unwrap_or(KillScope::Unknown));
        }
        kills
    }

    fn command(&self, exec: &Exec) -> Result<Command> {
        let container = self.container(&exec.service)?;
        let arguments = exec.container_command("kill -9 -1");
        if !exec.terminal {
            return exec::command(&container, exec, arguments);
        }
        // The `docker` program knows how to drive a terminal.
        let variables = exec.variable_definitions().into_iter().map(|assignment| format!("--env={assignment}"));
        let command =
            container.engine.docker(["exec", "--interactive", "--tty"]).args(exec.docker_flags()).args(variables);
        Ok(command.arg(&container.id).args(arguments))
    }

    fn logs(&self, request: &LogRequest, sink: &mut dyn Write) -> Result<()> {
        let container = self.container(request.service)?;
        let action = format!("read the log of `{}`", request.service);
        let Some(cancel) = request.follow else { return container.copy_log(request, sink, &action) };
        let mut logs = container.engine.docker(["logs", "--follow", &container.id]);
        if let Some(count) = request.last_lines {
            logs = logs.arg(format!("--tail={count}"));
        }
        let finished = logs.merge_stderr().cancel_on(cancel).timeout(Span::MAX).stream(sink)?;
        client::stdout_or_error(finished, action)?;
        Ok(())
    }

    fn may_have_temporary_file(&self, name: &str) -> bool {
        self.container(WORKSPACE).and_then(|container| container.may_have_temporary_file(name)).unwrap_or(true)
    }

    fn stop_workspace(&self) -> Result<()> {
        let container = self.container(WORKSPACE)?;
        if container.is_idle().unwrap_or(false) {
            return Ok(());
        }
        container::try_kill(&container.engine, &container.id);
        container.post("stop?t=0", "stop the workspace")
    }

    fn start_workspace(&self) -> Result<()> {
        let container = self.container(WORKSPACE)?;
        let started = container.post("start", "start the workspace again");
        // The workspace's events so far came from labctl's own stop. If it did not start, later ones no longer matter.
        let ignore_until = if started.is_ok() { container.started_at()? } else { jiff::Timestamp::MAX };
        container.engine.events.ignore_workspace_until(self.id, ignore_until);
        started
    }

    fn put_read_only(&self, info: &WorkerInfo, folder: ReadOnlyFolder, archive: Archive) -> Result<()> {
        match folder {
            ReadOnlyFolder::Docs => self.container(DOCS)?.upload(DOCS_FOLDER, &archive),
            ReadOnlyFolder::Supplies => self.container(WORKSPACE)?.upload(&info.supplies, &archive),
        }
    }

    fn script_on_supplies(&self, info: &WorkerInfo, script: &str) -> Result<Command> {
        // The supplies (the prompt, hints and checks) belong to root.
        self.command(&Exec::new(["sh", "-c", script, &info.supplies]).run_as_root())
    }

    fn copy_in(&self, folder: &str, archive: Archive) -> Result<()> {
        self.container(WORKSPACE)?.upload(folder, &archive)
    }

    fn copy_out(&self, service: &str, path: &str, reader: &mut TarReader) -> Result<Option<io::Result<()>>> {
        self.container(service)?.download(path, reader)
    }

    fn save(&self, info: &WorkerInfo, saver: &mut Saver) -> Result<()> {
        let copy_out = |saver: &mut Saver| {
            self.container(WORKSPACE)?.download(&format!("{}/.", info.work), |tar| saver.add_archive(tar))
        };
        save::save(self, info, saver, copy_out)
    }
}

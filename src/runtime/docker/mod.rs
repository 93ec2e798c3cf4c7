//! Workers as Docker Compose projects.

mod api;
mod build;
mod client;
mod compose;
mod container;
mod diagnose;
mod engine;
mod events;
pub mod exec;
mod fleet;
mod health;
mod hosts;
mod http;
mod images;
mod inspect;
mod lifecycle;
mod podman;
mod project;
mod resources;
mod sandbox;

mod subnet;

pub use images::deliver;

use super::{
    Blueprint, COPY_TIMEOUT, Destination, Exec, Finding, Launch, LogRequest, Owner, Probe, Runtime, ServiceState,
    Status, WhenFull, Witness, recipe,
};
use crate::diagnostic::{Error, Result};
use crate::files::{Archive, Saver};
use crate::model::{Cancel, Observer, Pins, RuntimeKind, Site, Size, Span, Usage, WorkerId};
use crate::process::Command;
use crate::stack::{DOCS, DOCS_FOLDER, Project, SUPPLIES, WORKSPACE};
use client::Answer;
use container::Container;
use engine::Engine;
use fleet::Fleet;
use images::Images;
use resources::{Resource, id_of};
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

pub struct Docker {
    owner: Owner,
    fleet: Fleet,
    /// The containers' ids by service, for the workers that were started here. Every call would otherwise list them.
    started: Mutex<BTreeMap<WorkerId, BTreeMap<String, String>>>,
}

fn project_name(worker: &WorkerId) -> String {
    format!("labctl-{worker}")
}

impl Docker {
    pub fn new(owner: Owner) -> Self {
        Self { fleet: Fleet::new(owner.clone()), owner, started: Mutex::default() }
    }

    pub fn has_compose() -> bool {
        compose::is_installed()
    }

    pub fn check_with_compose(project: &Project) -> Result<()> {
        compose::check(project)
    }

    /// The slots of all the lab's hosts, if it lists any.
    pub fn listed_slots(lab: &Path) -> Result<Option<usize>> {
        Ok(hosts::read(lab)?.into_iter().map(|(_, slots)| slots).reduce(|a, b| a + b))
    }

    fn started(&self) -> MutexGuard<'_, BTreeMap<WorkerId, BTreeMap<String, String>>> {
        self.started.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// By service. Found by label, since a stack may have waived the rule against naming them.
    fn container_ids(&self, engine: &Engine, worker: &WorkerId) -> Result<BTreeMap<String, String>> {
        let found = resources::find(engine, Resource::Container, &self.owner.id, Some(worker))?;
        let named = |one: &Value| Some((one["Labels"][inspect::SERVICE_LABEL].as_str()?.into(), id_of(one).into()));
        Ok(found.iter().filter_map(named).collect())
    }

    fn containers(&self, worker: &WorkerId) -> Result<BTreeMap<String, Container>> {
        let (engine, known) = (self.fleet.engine_of(worker)?, self.started().get(worker).cloned());
        let ids = known.map_or_else(|| self.container_ids(&engine, worker), Ok)?;
        Ok(ids.into_iter().map(|(service, id)| (service, Container { engine: Arc::clone(&engine), id })).collect())
    }

    fn container(&self, worker: &WorkerId, service: &str) -> Result<Container> {
        self.containers(worker)?
            .remove(service)
            .ok_or_else(|| Error::broken(format!("the service `{service}` has no container")))
    }
}

impl Runtime for Docker {
    fn kind(&self) -> RuntimeKind {
        RuntimeKind::Docker
    }

    fn probe(&self) -> Result<Probe> {
        self.fleet.probe()
    }

    fn accepts(&self, project: &Project) -> Result<()> {
        for engine in self.fleet.engines()? {
            project.services().try_for_each(|service| sandbox::runtime_for(service, &engine).map(drop))?;
        }
        subnet::pools().map(drop)
    }

    fn prepare(&self, blueprint: &Blueprint, observer: &dyn Observer, cancel: &Cancel) -> Result<Pins> {
        compose::check(blueprint.project)?;
        let (images, mut pins) = (Images { engines: &self.fleet.engines()?, observer, cancel }, Pins::new());
        for service in blueprint.project.services() {
            let id = images.pin(service, blueprint, &mut pins)?;
            images.engines.iter().try_for_each(|engine| images.bring(&id, engine))?;
        }
        Ok(pins)
    }

    fn place(&self, worker: &WorkerId, when_full: WhenFull) -> Result<bool> {
        self.fleet.place(worker, when_full)
    }

    fn up(&self, worker: &WorkerId, blueprint: &Blueprint, launch: &Launch) -> Result<Site> {
        let engine = self.fleet.engine_of(worker)?;
        events::follow(&engine, &self.owner.id);
        // This host may have been silent when the batch began.
        let images = Images { engines: &self.fleet.engines()?, observer: launch.observer, cancel: launch.cancel };
        for service in blueprint.project.services() {
            images.bring(recipe::pinned(service, blueprint.pins)?, &engine)?;
        }
        lifecycle::up(&engine, &self.owner, worker, blueprint, launch)?;
        let ids = self.container_ids(&engine, worker)?;
        self.started().insert(worker.clone(), ids);
        let facts = engine.facts()?;
        // Podman's bridge must have an address, since its DNS listens there.
        let mut unheld = Vec::from_iter(facts.is_podman.then(|| "that the host's listeners are out of reach".into()));
        for service in blueprint.project.services() {
            let longer = |interval| {
                format!("the health check interval of `{}` (it is {interval} with this many workers)", service.name)
            };
            unheld.extend(health::spacing(service.keys, facts, launch.crowd).map(longer));
        }
        Ok(Site { host: engine.address.name.clone(), unheld, ..blueprint.project.site() })
    }

    fn changes(&self, worker: &WorkerId) -> Option<Box<dyn FnMut() -> bool>> {
        lifecycle::changes(&*self.fleet.engine_of(worker).ok()?, worker)
    }

    fn services(&self, worker: &WorkerId) -> Result<Vec<ServiceState>> {
        let mut states = Vec::new();
        for container in self.containers(worker)?.into_values() {
            let details = container.inspect("")?;
            // Someone may have made it anew, with the work still on its volume.
            if details.is_null() && self.started().contains_key(worker) {
                let ids = self.container_ids(&container.engine, worker)?;
                if self.started().insert(worker.clone(), ids.clone()) != Some(ids) {
                    return self.services(worker);
                }
            }
            states.extend((!details.is_null()).then(|| inspect::state(&details)));
            if states.last().is_some_and(|state| state.status == Status::Starting) {
                podman::check_health(&container.engine, &container.id);
            }
        }
        Ok(states)
    }

    fn witness(&self, worker: &WorkerId, states: &[ServiceState], since: Instant) -> Witness {
        let Ok(engine) = self.fleet.engine_of(worker) else { return Witness::default() };
        events::follow(&engine, &self.owner.id);
        let mut interference = engine.events.interference(worker, states);
        // Of a worker that the operator has held, only what still shows matters; a restart was theirs to make.
        if !self.started().contains_key(worker) {
            let is_down = |name: &str| states.iter().any(|state| state.name == name && state.status == Status::Exited);
            interference.retain(|one| is_down(&one.service));
        }
        Witness { interference, engine_was_down: engine.events.was_down_since(since) }
    }

    fn usage(&self, worker: &WorkerId) -> Result<BTreeMap<String, Usage>> {
        let mut all = BTreeMap::new();
        for (service, container) in self.containers(worker)? {
            all.extend(inspect::usage(&container.stats()?).map(|usage| (service, usage)));
        }
        Ok(all)
    }

    fn disk_used(&self, worker: &WorkerId, cancel: &Cancel) -> Result<Size> {
        let container = self.container(worker, WORKSPACE)?.inspect("?size=1")?;
        let volumes = container["Mounts"].as_array().into_iter().flatten().filter(|mount| mount["Type"] == "volume");
        let folders = volumes.filter_map(|mount| mount["Destination"].as_str()).filter(|folder| *folder != SUPPLIES);
        // The engine measures volumes only all at once, every other user's included.
        let in_volumes = super::measure_folders(self, worker, &Vec::from_iter(folders), cancel)?;
        Ok(Size(container["SizeRw"].as_u64().unwrap_or(0) + in_volumes.0))
    }

    fn command(&self, worker: &WorkerId, exec: &Exec) -> Result<Command> {
        let (container, words) = (self.container(worker, &exec.service)?, exec.words("kill -9 -1"));
        if !exec.terminal {
            return exec::command(&container, exec, words);
        }
        let variables = exec.environment.iter().map(|(name, value)| format!("--env={name}={value}"));
        let command = container.engine.docker(["exec", "--interactive", "--tty"]).args(variables);
        Ok(command.arg(&container.id).args(words))
    }

    fn logs(&self, worker: &WorkerId, request: &LogRequest, sink: &mut dyn Write) -> Result<()> {
        let (container, action) =
            (self.container(worker, request.service)?, format!("read the log of `{}`", request.service));
        let Some(cancel) = request.follow else { return container.copy_log(request, sink, &action) };
        let logs = container
            .engine
            .docker(["logs", "--follow", &container.id])
            .args(request.last_lines.map(|count| format!("--tail={count}")));
        client::require(logs.merge_stderr().cancel_on(cancel).timeout(Span::LONGEST).stream(sink)?, action).map(drop)
    }

    fn may_have_temporary_file(&self, worker: &WorkerId, name: &str) -> bool {
        self.container(worker, WORKSPACE).and_then(|container| container.may_have_temporary_file(name)).unwrap_or(true)
    }

    fn stop_workspace(&self, worker: &WorkerId) -> Result<()> {
        let container = self.container(worker, WORKSPACE)?;
        if container.is_at_rest().unwrap_or(false) {
            return Ok(());
        }
        container::kill(&container.engine, &container.id);
        container.post("stop?t=0", "stop the workspace")
    }

    fn start_workspace(&self, worker: &WorkerId) -> Result<()> {
        let container = self.container(worker, WORKSPACE)?;
        let started = container.post("start", "start the workspace again");
        // What came before was labctl's own stop, or no longer matters.
        let own_until = if started.is_ok() { container.started_at()? } else { jiff::Timestamp::MAX };
        container.engine.events.ignore_workspace_until(worker, own_until);
        started
    }

    fn put(&self, worker: &WorkerId, site: &Site, destination: Destination, archive: Archive) -> Result<()> {
        match destination {
            // The engine would leave the files to root.
            Destination::Work => {
                let unpack = self.command(worker, &Exec::new(["tar", "-x", "-f", "-", "-C", &site.work]))?;
                unpack.input(archive.0).timeout(COPY_TIMEOUT).answer("copy files into the workspace").map(drop)
            }
            Destination::Docs => self.container(worker, DOCS)?.put(DOCS_FOLDER, &archive),
            Destination::Supplies => self.container(worker, WORKSPACE)?.put(&site.supplies, &archive),
        }
    }

    fn withdraw(&self, worker: &WorkerId, site: &Site, prefix: &str) -> Result<()> {
        let Container { engine, id } = self.container(worker, WORKSPACE)?;
        let remove = engine.docker(["exec", "--user", "0", &id, "sh", "-c", r#"rm -rf "$0"*"#]);
        remove.arg(format!("{}/{prefix}", site.supplies)).answer("take the checks out of the workspace").map(drop)
    }

    fn save(&self, worker: &WorkerId, site: &Site, saver: &mut Saver) -> Result<()> {
        super::save::save(self, worker, site, saver, |saver| {
            self.container(worker, WORKSPACE)?.get(&site.work, |stream| saver.add_archive(stream))
        })
    }

    fn down(&self, worker: &WorkerId) -> Result<()> {
        self.started().remove(worker);
        let removed = lifecycle::down(&*self.fleet.engine_of(worker)?, &self.owner.id, worker);
        Fleet::forget(worker);
        removed
    }

    fn list(&self) -> Result<Vec<WorkerId>> {
        self.fleet.list()
    }

    fn is_reachable(&self, worker: &WorkerId) -> bool {
        self.fleet.engine_of(worker).is_ok_and(|engine| engine.answers())
    }

    fn silent_hosts(&self) -> Vec<String> {
        self.fleet.silent().iter().filter_map(|engine| engine.address.name.clone()).collect()
    }

    fn slots(&self) -> Option<usize> {
        self.fleet.slots()
    }

    fn host_of(&self, worker: &WorkerId) -> Option<String> {
        Fleet::host_of(worker)
    }

    fn avoid_hosts(&self, hosts: Vec<String>) {
        self.fleet.avoid(hosts);
    }

    fn diagnose(&self, blueprint: &Blueprint, workers: usize) -> Vec<Finding> {
        diagnose::findings(&self.fleet, blueprint, workers)
    }
}

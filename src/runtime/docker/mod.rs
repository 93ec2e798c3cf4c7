//! The Docker runtime, in which each worker is one Docker Compose project.
//!
//! Compose creates and removes the projects, and the `docker` program pulls and builds images. Nearly everything else
//! goes straight to the engine's HTTP API, which is faster. Workers run on the operator's current engine, or are spread
//! over the hosts that the lab lists in `hosts.yaml`.

mod agent_image;
mod api;
mod build;
mod client;
mod client_config;
mod cluster_image;
mod compose;
mod container;
mod copied_files;
mod diagnose;
mod disk;
mod engine;
mod engine_set;
mod event_log;
mod events;
pub mod exec;
mod health;
mod hosts_file;
mod http;
mod image_store;
mod images;
mod inspect;
mod lifecycle;
mod logging;
mod networks;
mod platform;
mod podman;
mod probe;
mod project;
mod proxies;
mod resources;
mod sandbox;
mod snap;
mod streams;
mod subnet;
mod worker;

pub use cluster_image::ClusterImage;
pub use platform::default_architecture;

use super::{
    Diagnosis, FoundWorker, HostPlacement, LaunchOptions, OwningLab, Runtime, RuntimeInfo, RuntimeSetup, WorkerHandle,
    WorkerLifecycle, WorkerSpec, image_names,
};
use crate::diagnostic::{Error, Result};
use crate::model::{BatchId, Cancel, Observer, Pins, RuntimeKind, WorkerId, WorkerInfo};
use crate::stack::ComposeProject;
use engine::EngineFacts;
use engine_set::EngineSet;
use images::ImageProvider;
use snap::SnapFacts;
use std::path::Path;
use worker::{DockerWorker, StartedWorkers};

/// The Docker runtime of one lab. It also serves Podman, through Podman's Docker API.
pub struct Docker {
    owner: OwningLab,
    engines: EngineSet,
    started: StartedWorkers,
}

impl Docker {
    pub fn new(owner: OwningLab) -> Self {
        Self { engines: EngineSet::new(owner.clone()), owner, started: StartedWorkers::default() }
    }

    /// Whether Docker Compose is installed on this machine.
    pub fn has_compose() -> bool {
        compose::is_installed()
    }

    /// Fails if Docker Compose finds a mistake in the project. It needs no engine.
    pub fn check_with_compose(project: &ComposeProject) -> Result<()> {
        compose::check(project)
    }

    /// How many workers the hosts in the lab's `hosts.yaml` may hold together. `None` if it lists no host.
    pub fn listed_slots(lab: &Path) -> Result<Option<usize>> {
        let hosts = hosts_file::read(lab)?;
        if hosts.is_empty() {
            return Ok(None);
        }
        Ok(Some(hosts.iter().map(|host| host.slots).sum()))
    }
}

impl Runtime for Docker {
    fn placement(&self) -> Option<&dyn HostPlacement> {
        if self.engines.has_listed_hosts() { Some(&self.engines) } else { None }
    }
}

impl RuntimeSetup for Docker {
    fn kind(&self) -> RuntimeKind {
        RuntimeKind::Docker
    }

    fn probe(&self) -> Result<RuntimeInfo> {
        let engines = self.engines.reachable()?;
        if self.engines.has_listed_hosts() { probe::listed_hosts(&engines) } else { probe::one_engine(&engines[0]) }
    }

    fn accepts(&self, project: &ComposeProject) -> Result<()> {
        // Each call is made for its error: a snap, a sandbox that an engine lacks, or a malformed setting of subnets.
        for engine in self.engines.reachable()? {
            SnapFacts::gather(&engine.info()?, &self.owner.root, project).check()?;
            for service in project.services() {
                sandbox::runtime_name(service, &engine)?;
            }
        }
        subnet::configured_pools()?;
        Ok(())
    }

    fn prepare(&self, spec: &WorkerSpec, observer: &dyn Observer, cancel: &Cancel) -> Result<Pins> {
        compose::check(spec.project)?;
        let engines = self.engines.reachable()?;
        let images = ImageProvider { engines: &engines, observer, cancel };
        let mut pins = Pins::new();
        for service in spec.project.services() {
            let id = images.pin(service, spec, &mut pins)?;
            for engine in &engines {
                images.copy_if_missing(&id, engine)?;
            }
        }
        Ok(pins)
    }

    fn diagnose(&self, spec: &WorkerSpec, workers: usize) -> Vec<Diagnosis> {
        diagnose::run_all(&self.engines, &self.owner.root, spec, workers)
    }

    fn wrong_engine_error(&self, batch: &BatchId, _pinned: &str) -> Error {
        Error::broken(format!("the batch {batch} ran on another Docker engine than this one")).hint(
            "point DOCKER_HOST or the context back at it; if it is gone for good, `labctl down --discard` forgets its workers",
        )
    }
}

impl WorkerLifecycle for Docker {
    fn up(&self, worker: &WorkerId, spec: &WorkerSpec, launch: &LaunchOptions) -> Result<WorkerInfo> {
        let engine = self.engines.engine_of(worker)?;
        events::start_recording(&engine, &self.owner.id);

        // This host lacks the images if it was unreachable when the batch began.
        let engines = self.engines.reachable()?;
        let images = ImageProvider { engines: &engines, observer: launch.observer, cancel: launch.cancel };
        for service in spec.project.services() {
            images.copy_if_missing(image_names::pinned_image(service, spec.pins)?, &engine)?;
        }

        let spec = &WorkerSpec { project: &project::with_start_folder(spec.project, spec.pins, &engine)?, ..*spec };
        lifecycle::up(&engine, &self.owner, worker, spec, launch)?;
        let ids = resources::container_ids(&engine, &self.owner.id, worker)?;
        self.started.lock().insert(worker.clone(), ids);

        let unenforced = unenforced_settings(spec.project, engine.facts()?, launch.workers_per_machine);
        Ok(WorkerInfo { host: engine.address.name.clone(), unenforced, ..spec.project.worker_info() })
    }

    fn worker<'a>(&'a self, id: &'a WorkerId) -> Box<dyn WorkerHandle + 'a> {
        Box::new(DockerWorker { id, lab: &self.owner.id, engines: &self.engines, started: &self.started })
    }

    fn down(&self, worker: &WorkerId) -> Result<()> {
        self.started.lock().remove(worker);
        let engine = self.engines.engine_of(worker)?;
        let result = lifecycle::down(&engine, &self.owner.id, worker);
        EngineSet::forget_placement(worker);
        result
    }

    fn list(&self) -> Result<Vec<FoundWorker>> {
        self.engines.list_workers()
    }
}

/// What the project asks for and does not get on this engine. Each item completes "the runtime does not enforce: ...".
fn unenforced_settings(project: &ComposeProject, facts: &EngineFacts, workers_per_machine: u32) -> Vec<String> {
    let mut unenforced = Vec::new();
    if facts.is_podman {
        // Podman's DNS listens on the network's bridge, so the bridge must have an address, which leads to the host.
        unenforced.push("that workers cannot reach ports on the engine's own machine".to_owned());
    }
    for service in project.services() {
        if let Some(interval) = health::lengthened_interval(service.keys, facts, workers_per_machine) {
            let name = service.name;
            unenforced.push(format!("the health check interval of `{name}` (it is {interval} with this many workers)"));
        }
    }
    unenforced
}

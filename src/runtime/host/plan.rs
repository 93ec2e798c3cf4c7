//! Everything that a supervisor needs to run one worker, worked out before it starts.

use super::cgroup::Cgroup;
use super::definition::{self, Definition};
use super::layout::{Layout, create_folder};
use super::{Sandbox, bubblewrap, init, kill, software, this_program, unsandboxed};
use crate::diagnostic::{Context, Result};
use crate::model::{Limits, Site, WorkerId};
use crate::runtime::service::{Condition, Health, Restart};
use crate::runtime::{Blueprint, Owner};
use crate::stack::{Mount, MountKind, SUPPLIES, WORKSPACE};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub worker: WorkerId,
    pub program: PathBuf,
    /// The command that the supervisor itself runs under.
    pub wrapper: Vec<String>,
    pub services: Vec<ServicePlan>,
    /// The work folder on this machine, which is within `work_volume`.
    pub work: PathBuf,
    pub work_volume: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct ServicePlan {
    pub name: String,
    /// The command line that starts the service's init.
    pub launch: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// Folders that are emptied before each start, as a tmpfs would be.
    pub scratch: Vec<PathBuf>,
    pub health: Option<Health>,
    pub restart: Restart,
    pub depends_on: BTreeMap<String, Condition>,
    pub log_size: u64,
    pub cgroup: Cgroup,
    pub limits: Limits,
}

/// One service as a sandbox, or the lack of one, has placed it.
pub struct Placement {
    /// What comes before labctl's own arguments on the init's command line.
    pub launcher: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub working_dir: String,
    pub user: Option<(u32, u32)>,
    pub scratch: Vec<PathBuf>,
}

/// The folder on this machine that holds what is below a mount.
pub fn backing(layout: &Layout, definition: &Definition, mount: &Mount) -> PathBuf {
    match &mount.kind {
        MountKind::Volume(Some(name)) => layout.volume(name),
        MountKind::Host(source) => source.into(),
        _ => layout.private(&definition.name, &mount.target.replace('/', "-")[1..]),
    }
}

/// The backing folder of the innermost mount that covers `path`, with the rest of the path.
pub fn locate<'a>(layout: &Layout, definition: &Definition, path: &'a str) -> Option<(PathBuf, &'a Path)> {
    let within =
        |mount: &Mount| Some((backing(layout, definition, mount), Path::new(path).strip_prefix(&mount.target).ok()?));
    definition.mounts.iter().rev().find_map(within)
}

impl Plan {
    /// Creates the worker's folders, ports and cgroups on the way.
    pub fn make(
        owner: &Owner,
        worker: &WorkerId,
        layout: &Layout,
        blueprint: &Blueprint,
        sandbox: Sandbox,
    ) -> Result<(Self, Site)> {
        let definitions = definition::read_all(blueprint.project, sandbox)?;
        let program = this_program()?;
        let (wrapper, addresses) = match sandbox {
            Sandbox::Bubblewrap => (bubblewrap::around_worker()?, Vec::new()),
            Sandbox::None => (Vec::new(), unsandboxed::allot_addresses(layout, &definitions)?),
        };
        let mut plan = Self {
            worker: worker.clone(),
            program,
            wrapper,
            services: Vec::new(),
            work: PathBuf::new(),
            work_volume: PathBuf::new(),
        };
        let (mut site, mut unheld) = (Site::default(), BTreeSet::new());
        for definition in &definitions {
            let tools =
                software::tools(&definition.host, blueprint, &owner.root, &layout.private(&definition.name, ".tools"))?;
            let folder = create_folders(layout, definition)?;
            let mut placement = match sandbox {
                Sandbox::Bubblewrap => {
                    bubblewrap::place(owner, layout, definition, &definitions, &tools, &plan.program)?
                }
                Sandbox::None => unsandboxed::place(layout, definition, &addresses, &tools, &plan.program)?,
            };
            if let Some((volume, work)) = folder.filter(|_| definition.name == WORKSPACE) {
                (plan.work_volume, plan.work) = (volume, work);
                let declared =
                    definition.environment.keys().map(|name| (name.clone(), placement.environment[name].clone()));
                site.environment = blueprint.project.public(declared.collect());
                site.work.clone_from(&placement.working_dir);
                site.supplies =
                    if sandbox == Sandbox::None { layout.supplies().display().to_string() } else { SUPPLIES.into() };
            }
            placement.environment.insert(kill::MARKER.into(), kill::marker(worker, &definition.name));
            let service = ServicePlan::make(worker, layout, definition, placement)?;
            let (asked, held) = (&definition.limits, &service.limits);
            let lost = [
                ("cpus", asked.cpus != held.cpus),
                ("pids_limit", asked.pids != held.pids),
                ("ulimits", asked.open_files != held.open_files),
                ("mem_limit", asked.memory != held.memory),
                ("mem_limit on the sum of processes", held.memory_is_per_process),
            ];
            unheld.extend(
                lost.into_iter()
                    .filter_map(|(key, is_lost)| is_lost.then_some(key))
                    .chain(definition.unheld.iter().copied()),
            );
            plan.services.push(service);
        }
        site.unheld = unheld.into_iter().map(str::to_owned).collect();
        Ok((plan, site))
    }

    pub fn write(&self, layout: &Layout) -> Result<()> {
        super::supervisor::write_whole(&layout.plan(), self).doing("write the worker's plan")
    }

    /// `None` for a worker that does not exist.
    pub fn read(layout: &Layout) -> Result<Option<Self>> {
        match std::fs::read(layout.plan()) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            bytes => serde_json::from_slice(&bytes.doing("read the worker's plan")?).doing("read the worker's plan"),
        }
    }
}

/// Returns the backing folder of the working directory's mount, with that directory itself.
fn create_folders(layout: &Layout, definition: &Definition) -> Result<Option<(PathBuf, PathBuf)>> {
    for mount in definition.mounts.iter().filter(|mount| matches!(mount.kind, MountKind::Volume(_))) {
        create_folder(&backing(layout, definition, mount))?;
    }
    let Some((volume, rest)) = locate(layout, definition, &definition.working_dir) else { return Ok(None) };
    let folder: PathBuf = volume.join(rest).components().collect();
    if folder.starts_with(layout.root()) {
        create_folder(&folder)?;
    }
    Ok(Some((volume, folder)))
}

impl ServicePlan {
    fn make(worker: &WorkerId, layout: &Layout, definition: &Definition, placement: Placement) -> Result<Self> {
        let (cgroup, mut limits) =
            Cgroup::create(layout, &format!("labctl-{worker}-{}", definition.name), &definition.limits)?;
        if limits.memory.is_none() && cfg!(target_os = "linux") {
            limits.memory = definition.limits.memory;
            limits.memory_is_per_process = limits.memory.is_some();
        }
        let most_files = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE)
            .doing("read the open-file limit")?
            .1;
        limits.open_files = definition.limits.open_files.map(|asked| asked.min(most_files));
        let settings = init::Settings {
            command: definition.command.clone(),
            working_dir: placement.working_dir,
            user: placement.user,
            open_files: limits.open_files.map(|hard| (definition.soft_open_files.unwrap_or(hard).min(hard), hard)),
            data: limits.memory.filter(|_| limits.memory_is_per_process),
        };
        Ok(Self {
            name: definition.name.clone(),
            launch: [placement.launcher, settings.arguments()?].concat(),
            environment: placement.environment,
            scratch: placement.scratch,
            health: definition.health.clone(),
            restart: definition.restart,
            depends_on: definition.depends_on.clone(),
            log_size: definition.log_size.0,
            cgroup,
            limits,
        })
    }
}

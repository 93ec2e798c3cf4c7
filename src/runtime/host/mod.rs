//! Workers as processes on this machine, with or without bubblewrap around them.
//!
//! Each worker has a detached supervisor. It keeps one init running for each service, and that init
//! runs the service's command and whatever `exec` asks for. They share state through files only.

mod bubblewrap;
mod cgroup;
mod definition;
mod exec;
mod init;
mod kill;
mod layout;
mod log;
mod options;
mod plan;
mod ports;
mod software;
mod supervisor;
mod unsandboxed;
mod usage;
mod wire;

use super::places::this_program;
use super::{
    Blueprint, Destination, Exec, Finding, Launch, LogRequest, Owner, Probe, Runtime, ServiceState, Severity, Status,
};
use crate::diagnostic::{Context, Error, Result};
use crate::files::{self, Archive, Saver};
use crate::model::{Cancel, Observer, Pins, RuntimeKind, Site, Size, Usage, WorkerId};
use crate::process::Command;
use crate::stack::{Capacity, Project, WORKSPACE};
use layout::Layout;
use plan::Plan;
use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// The hidden command under which labctl runs its own parts of a worker.
const INTERNAL: &str = "__worker";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sandbox {
    Bubblewrap,
    None,
}

pub struct Host {
    owner: Owner,
    sandbox: Sandbox,
}

/// Runs one of a worker's own processes if the arguments ask for one, and returns its exit status.
pub fn internal(arguments: &[String]) -> Option<Result<i32>> {
    let [command, part, rest @ ..] = arguments else { return None };
    match (command.as_str(), part.as_str(), rest) {
        (INTERNAL, "supervise", [folder]) => Some(supervisor::run(&Layout::at(folder.into()))),
        (INTERNAL, "init", [settings]) => Some(init::run(settings)),
        (INTERNAL, "exec", [socket, request]) => Some(exec::run(socket.as_ref(), request)),
        _ => None,
    }
}

fn wait_until(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !condition()? {
        if started.elapsed() > Duration::from_secs(60) {
            return Err(Error::broken(format!("could not {what} within a minute")));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

impl Host {
    pub fn new(owner: Owner, sandbox: Sandbox) -> Self {
        Self { owner, sandbox }
    }

    fn layout(&self, worker: &WorkerId) -> Result<Layout> {
        Layout::of(&self.owner, worker)
    }

    fn workspace_status(&self, worker: &WorkerId) -> Result<Option<Status>> {
        Ok(self.services(worker)?.into_iter().find(|state| state.name == WORKSPACE).map(|state| state.status))
    }
}

impl Runtime for Host {
    fn kind(&self) -> RuntimeKind {
        match self.sandbox {
            Sandbox::Bubblewrap => RuntimeKind::Bubblewrap,
            Sandbox::None => RuntimeKind::Process,
        }
    }

    fn probe(&self) -> Result<Probe> {
        let mut versions = Pins::new();
        if self.sandbox == Sandbox::Bubblewrap {
            versions.insert("bubblewrap".into(), bubblewrap::probe()?);
        }
        let mut system = sysinfo::System::new();
        system.refresh_memory();
        let cpus = std::thread::available_parallelism().map_or(1, |count| count.get().try_into().unwrap_or(u32::MAX));
        Ok(Probe {
            capacity: Some(Capacity { cpus, memory: Size(system.total_memory()) }),
            machines: 1,
            versions,
            data: super::state_home()?.ancestors().find(|path| path.exists()).map(PathBuf::from),
        })
    }

    fn accepts(&self, project: &Project) -> Result<()> {
        let definitions = definition::read_all(project, self.sandbox)
            .map_err(|error| error.about(format!("the {} runtime", self.kind())))?;
        let layout = self.layout(&WorkerId::generate())?;
        for definition in definitions {
            software::check(&definition.host)?;
            let socket = layout.socket(&definition.name);
            if SocketAddr::from_pathname(&socket).is_err() {
                let error = Error::broken(format!(
                    "a worker's socket, such as {}, would have too long a path",
                    socket.display()
                ));
                return Err(error.hint("set XDG_STATE_HOME to a shorter folder"));
            }
        }
        Ok(())
    }

    fn prepare(&self, blueprint: &Blueprint, observer: &dyn Observer, cancel: &Cancel) -> Result<Pins> {
        let mut pins = Pins::new();
        for definition in definition::read_all(blueprint.project, self.sandbox)? {
            software::pin(&definition.host, blueprint, &mut pins, observer, cancel)?;
        }
        Ok(pins)
    }

    fn up(&self, worker: &WorkerId, blueprint: &Blueprint, _: &Launch) -> Result<Site> {
        blueprint.project.write(&self.owner.folder(worker))?;
        let layout = Layout::create(&self.owner, worker)?;
        let (plan, site) = Plan::make(&self.owner, worker, &layout, blueprint, self.sandbox)?;
        plan.write(&layout)?;
        bubblewrap::despite_passing_mounts(|| supervisor::start(&layout, &plan))?;
        Ok(site)
    }

    fn services(&self, worker: &WorkerId) -> Result<Vec<ServiceState>> {
        let layout = self.layout(worker)?;
        Ok(Plan::read(&layout)?.map(|plan| supervisor::states(&layout, &plan)).unwrap_or_default())
    }

    fn usage(&self, worker: &WorkerId) -> Result<BTreeMap<String, Usage>> {
        Ok(Plan::read(&self.layout(worker)?)?.map(|plan| usage::of_services(&plan)).unwrap_or_default())
    }

    fn disk_used(&self, worker: &WorkerId, _: &Cancel) -> Result<Size> {
        Ok(usage::of_disk(self.layout(worker)?.root()))
    }

    fn command(&self, worker: &WorkerId, exec: &Exec) -> Result<Command> {
        exec::command(&this_program()?, &self.layout(worker)?, exec)
    }

    fn logs(&self, worker: &WorkerId, request: &LogRequest, sink: &mut dyn Write) -> Result<()> {
        log::read(&self.layout(worker)?.log(request.service), request, sink)
    }

    fn stop_workspace(&self, worker: &WorkerId) -> Result<()> {
        fs::write(self.layout(worker)?.stop_request(WORKSPACE), "").doing("stop the workspace")?;
        wait_until("stop the workspace", || {
            kill::all_marked(&kill::marker(worker, WORKSPACE))?;
            Ok(self.workspace_status(worker)?.is_none_or(|status| status == Status::Exited))
        })
    }

    fn start_workspace(&self, worker: &WorkerId) -> Result<()> {
        let layout = self.layout(worker)?;
        if !supervisor::is_alive(&layout) {
            return Err(Error::broken("could not start the workspace again: the worker's supervisor has died"));
        }
        // The supervisor answers the request by deleting it, once the service is running.
        fs::rename(layout.stop_request(WORKSPACE), layout.start_request(WORKSPACE))
            .doing("start the workspace again")?;
        wait_until("start the workspace again", || Ok(!layout.start_request(WORKSPACE).exists()))
    }

    fn put(&self, worker: &WorkerId, site: &Site, destination: Destination, archive: Archive) -> Result<()> {
        const ACTION: &str = "copy files into the workspace";
        match destination {
            // Unpacked from inside, where a link that a service planted leads nowhere new.
            Destination::Work => {
                let unpack = self.command(worker, &Exec::new(["tar", "-x", "-f", "-", "-C", &site.work]))?;
                unpack.input(archive.0).timeout(super::COPY_TIMEOUT).capture()?.required_to(ACTION).map(drop)
            }
            Destination::Docs => Err(Error::broken("documentation needs a runtime with images")),
            Destination::Supplies => archive.unpack(&self.layout(worker)?.supplies()).doing(ACTION),
        }
    }

    fn withdraw(&self, worker: &WorkerId, _: &Site, prefix: &str) -> Result<()> {
        let supplies = fs::read_dir(self.layout(worker)?.supplies()).doing("list the supplies")?.flatten();
        let mut unwanted = supplies.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
        unwanted.try_for_each(|entry| files::remove_tree(&entry.path())).doing("take the checks out of the workspace")
    }

    fn save(&self, worker: &WorkerId, site: &Site, saver: &mut Saver) -> Result<()> {
        let plan = Plan::read(&self.layout(worker)?)?.ok_or("its files are gone").doing("save the work")?;
        // Below the volume, any step may have become a link to somewhere on this machine.
        let steps = plan.work.ancestors().take_while(|step| step.starts_with(&plan.work_volume));
        if !steps.into_iter().all(|step| step.symlink_metadata().is_ok_and(|found| found.is_dir())) {
            saver.omit(site.work.as_ref(), "the work folder itself is gone");
            return Ok(());
        }
        files::open_up(&plan.work);
        saver.add_folder(&plan.work).doing("save the work")
    }

    fn down(&self, worker: &WorkerId) -> Result<()> {
        let layout = self.layout(worker)?;
        kill::all_marked(&kill::marker(worker, ""))?;
        cgroup::remove_all(&layout)?;
        layout.remove(&self.owner, worker)
    }

    fn list(&self) -> Result<Vec<WorkerId>> {
        Layout::workers_of(&self.owner)
    }

    fn diagnose(&self, blueprint: &Blueprint, _: usize) -> Vec<Finding> {
        let definitions = definition::read_all(blueprint.project, self.sandbox).unwrap_or_default();
        let mut findings: Vec<Finding> =
            definitions.iter().flat_map(|definition| software::findings(&definition.host, blueprint)).collect();
        findings.dedup_by(|a, b| a.detail == b.detail);
        findings.push(limits());
        findings
    }
}

fn limits() -> Finding {
    let missing = cgroup::missing_controllers();
    let (detail, fix) = match missing[..] {
        [] => return Finding::ok("limits", "cgroups hold CPU, memory and pids"),
        _ if !cfg!(target_os = "linux") => ("this system cannot limit CPU, memory or pids".into(), "use Docker"),
        _ => {
            let per_process = if missing.contains(&"memory") { "; memory is limited for each process" } else { "" };
            let fix = "use Docker, or run under `systemd-run --user --scope -p Delegate=yes`";
            (format!("no cgroup can be made for {}{per_process}", missing.join(", ")), fix)
        }
    };
    Finding::ok("limits", detail).unless(true, Severity::Warning, fix)
}

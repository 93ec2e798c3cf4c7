//! Workers as Pods, made from the same Compose file.

mod accept;
mod container;
mod diagnose;
mod images;
mod isolation;
mod kubectl;
mod launch;
mod manifests;
mod objects;
mod prepare;
pub mod relay;
mod settings;
mod state;
mod transfer;
mod watch;

use super::{
    Blueprint, Destination, ENGINE_PIN, Exec, Finding, Launch, LogRequest, Owner, Probe, Runtime, ServiceState, Status,
    WORKER_LABEL, WhenFull, recipe, version_numbers,
};
use crate::diagnostic::{Context, Error, Result};
use crate::files::{Archive, Saver};
use crate::model::{Cancel, Observer, Pins, RuntimeKind, Site, Size, Span, Usage, WorkerId, seconds_since};
use crate::process::{Command, Exit};
use crate::stack::{DOCS_FOLDER, GATEWAY, Project, Service, WORKSPACE};
use kubectl::Kubectl;
use manifests::{KEEPER, Manifests};
use objects::{Objects, WORKER_PART};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use settings::Settings;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::Duration;
use watch::{News, Watch};

const WORKSPACE_RESTART_TIMEOUT: Duration = Duration::from_secs(90);
const LAYOUT_FILE: &str = "pod.json";

/// What later commands need to know of a worker, without asking the cluster each time.
#[derive(Default, Serialize, Deserialize)]
struct Layout {
    has_gateway: bool,
    work: String,
    volumes: Vec<String>,
}

pub struct Kubernetes {
    owner: Owner,
    settings: Result<Settings>,
}

impl Kubernetes {
    pub fn new(owner: Owner) -> Self {
        Self { settings: Settings::read(&owner.root), owner }
    }

    pub fn check_settings(lab: &Path) -> Result<()> {
        Settings::read(lab).map(drop)
    }

    /// A worker's objects, with its secrets masked. Needs no cluster.
    pub fn render(&self, worker: &WorkerId, blueprint: &Blueprint) -> Result<Vec<Value>> {
        self.accepts(blueprint.project)?;
        prepare::sample(self.objects(worker, Span::seconds(0))?, blueprint)
    }

    fn kubectl(&self) -> Result<Kubectl<'_>> {
        Ok(Kubectl { settings: self.settings.as_ref().map_err(Error::clone)?, lab: &self.owner.id })
    }

    fn objects<'a>(&'a self, worker: &'a WorkerId, lifetime: Span) -> Result<Objects<'a>> {
        let Kubectl { settings, lab } = self.kubectl()?;
        Ok(Objects { settings, lab, worker, deadline: settings.deadline(lifetime) })
    }

    fn layout(&self, worker: &WorkerId) -> Layout {
        fs::read(self.owner.folder(worker).join(LAYOUT_FILE))
            .ok()
            .and_then(|text| serde_json::from_slice(&text).ok())
            .unwrap_or_default()
    }

    fn pod_of(&self, worker: &WorkerId, service: &str) -> String {
        objects::name(worker, if service == GATEWAY && self.layout(worker).has_gateway { GATEWAY } else { WORKER_PART })
    }

    fn states(&self, worker: &WorkerId) -> Result<Vec<ServiceState>> {
        let mut states: Vec<ServiceState> =
            self.kubectl()?.find("pods", Some(worker))?.iter().flat_map(state::services).collect();
        // An evicted gateway must show as one that has died.
        if !states.is_empty() && self.layout(worker).has_gateway && states.iter().all(|state| state.name != GATEWAY) {
            states.push(ServiceState::vanished(GATEWAY));
        }
        states.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(states)
    }

    /// The cluster's own figures need a metrics server and come late, so each container is asked.
    fn accounts(&self, worker: &WorkerId, service: &str) -> Option<(Usage, bool)> {
        let read =
            self.kubectl().ok()?.exec(&self.pod_of(worker, service), service, state::accounts_command(), false).ok()?;
        state::read_accounts(&read.timeout(Span::seconds(20)).capture().ok()?.stdout)
    }
}

impl Runtime for Kubernetes {
    fn kind(&self) -> RuntimeKind {
        RuntimeKind::Kubernetes
    }

    fn probe(&self) -> Result<Probe> {
        let kubectl = self.kubectl()?;
        let versions = kubectl.json(&["version", "--request-timeout=30s"], "reach the cluster")?;
        let version = versions["serverVersion"]["gitVersion"].as_str().unwrap_or_default();
        if version_numbers(version).is_some_and(|numbers| numbers < diagnose::OLDEST) {
            let (major, minor) = diagnose::OLDEST;
            return Err(Error::broken(format!(
                "the cluster has Kubernetes {version}, and labctl needs {major}.{minor} or later"
            )));
        }
        let view = kubectl.json(&["config", "view", "--minify"], "read the kubeconfig").unwrap_or_default();
        let namespace = kubectl.settings.namespace.as_deref().or(view["contexts"][0]["context"]["namespace"].as_str());
        let server = view["clusters"][0]["cluster"]["server"].as_str().unwrap_or("this cluster");
        let place = format!("the namespace {} of {server}", namespace.unwrap_or("default"));
        Ok(Probe {
            capacity: None,
            machines: 1,
            versions: [("kubernetes".into(), version.into()), (ENGINE_PIN.into(), place)].into(),
            data: None,
        })
    }

    fn accepts(&self, project: &Project) -> Result<()> {
        accept::check(project).map_err(|error| error.about("the kubernetes runtime"))
    }

    fn prepare(&self, blueprint: &Blueprint, observer: &dyn Observer, cancel: &Cancel) -> Result<Pins> {
        prepare::pins(&self.kubectl()?, blueprint, observer, cancel)
    }

    fn up(&self, worker: &WorkerId, blueprint: &Blueprint, launch: &Launch) -> Result<Site> {
        let (project, folder) = (blueprint.project, self.owner.folder(worker));
        project.write(&folder)?;
        let volumes = manifests::writable_volumes(project).into_iter().map(|mount| mount.target).collect();
        let layout =
            serde_json::json!(Layout { has_gateway: project.has_added(GATEWAY), work: project.site().work, volumes });
        fs::write(folder.join(LAYOUT_FILE), layout.to_string()).doing(format!("write to {}", folder.display()))?;
        let image_of = |service: Service| recipe::pinned(service, blueprint.pins).map(str::to_owned);
        let (objects, firewall) = (self.objects(worker, launch.lifetime)?, prepare::pinned_firewall(blueprint)?);
        let Launch { ready_timeout: timeout, observer, cancel, .. } = *launch;
        // The quota that a grader waits for may be held by the workers that wait for graders.
        let patience = if launch.when_full == WhenFull::Exceed { launch.lifetime } else { Span::LONGEST };
        let launcher = launch::Launcher { kubectl: &self.kubectl()?, worker, timeout, patience, observer, cancel };
        let pod = launcher.start(&Manifests { objects, project, image_of: &image_of, firewall })?;
        Ok(Site {
            host: pod["spec"]["nodeName"].as_str().map(str::to_owned),
            unheld: accept::unheld(project),
            ..project.site()
        })
    }

    fn changes(&self, worker: &WorkerId) -> Option<Box<dyn FnMut() -> bool>> {
        let mut watch = Watch::start(&self.kubectl().ok()?, worker).ok()?;
        let is_under_way = |pod: &Value| {
            let states = state::services(pod);
            states.iter().any(|one| one.status == Status::Starting)
                && states.iter().all(|one| one.restarts == 0 && one.exit_status.unwrap_or(0) == 0)
        };
        Some(Box::new(move || {
            loop {
                match watch.next(Duration::from_secs(3)) {
                    News::Pod(pod) if is_under_way(&pod) => {}
                    news => return !matches!(news, News::Ended),
                }
            }
        }))
    }

    fn services(&self, worker: &WorkerId) -> Result<Vec<ServiceState>> {
        let mut states = self.states(worker)?;
        // With cgroup v1 the cluster says nothing of a killed process while its container lives.
        if states.iter().all(|state| state.status != Status::Starting) {
            for state in states.iter_mut().filter(|state| state.name == WORKSPACE && state.limits.memory.is_some()) {
                state.out_of_memory |= self.accounts(worker, WORKSPACE).is_some_and(|(_, was_killed)| was_killed);
            }
        }
        Ok(states)
    }

    fn usage(&self, worker: &WorkerId) -> Result<BTreeMap<String, Usage>> {
        let running = self.states(worker)?.into_iter().filter(|state| state.status != Status::Exited);
        Ok(running
            .filter_map(|state| self.accounts(worker, &state.name).map(|(usage, _)| (state.name, usage)))
            .collect())
    }

    fn disk_used(&self, worker: &WorkerId, cancel: &Cancel) -> Result<Size> {
        super::measure_folders(
            self,
            worker,
            &Vec::from_iter(self.layout(worker).volumes.iter().map(String::as_str)),
            cancel,
        )
    }

    fn command(&self, worker: &WorkerId, exec: &Exec) -> Result<Command> {
        let env = match exec.service.as_str() {
            WORKSPACE => container::entering(&self.layout(worker).work).into(),
            _ if exec.environment.is_empty() => Vec::new(),
            _ => vec!["env".into()],
        };
        let variables = exec.environment.iter().map(|(name, value)| format!("{name}={value}"));
        let words = env.into_iter().chain(variables).chain(exec.words(container::CLEAR_WORKSPACE));
        self.kubectl()?.exec(&self.pod_of(worker, &exec.service), &exec.service, words, exec.terminal)
    }

    fn logs(&self, worker: &WorkerId, request: &LogRequest, sink: &mut dyn Write) -> Result<()> {
        let logs =
            self.kubectl()?.command(["logs", &self.pod_of(worker, request.service), "--container", request.service]);
        let mut logs = logs.args(request.last_lines.map(|count| format!("--tail={count}")));
        if let Some(since) = request.timed_since {
            // The cluster takes whole seconds, and no time before 1970 has begun.
            let since = since.max(jiff::Timestamp::UNIX_EPOCH + std::time::Duration::from_secs(1));
            logs = logs.args(["--timestamps".into(), format!("--since-time={since:.0}")]);
        }
        if let Some(cancel) = request.follow {
            logs = logs.arg("--follow").cancel_on(cancel).timeout(Span::LONGEST);
        }
        let finished = logs.stream(sink)?;
        if ["waiting to start", "NotFound"].iter().any(|phrase| finished.stderr.contains(phrase)) {
            return Ok(());
        }
        kubectl::require(finished, format!("read the log of `{}`", request.service)).map(drop)
    }

    fn stop_workspace(&self, worker: &WorkerId) -> Result<()> {
        // This command is among those killed, which shows that it was done.
        let words = ["sh", "-c", &format!("{}; exec sleep 30", container::CLEAR_WORKSPACE)];
        let (kubectl, pod) = (self.kubectl()?, objects::name(worker, WORKER_PART));
        for _ in 0..2 {
            let cleared = kubectl.exec(&pod, WORKSPACE, words, false)?.capture();
            if cleared.is_ok_and(|finished| finished.exit == Exit::Status(137))
                || !kubectl.find("pods", Some(worker))?.iter().any(|pod| state::is_running(pod, WORKSPACE))
            {
                return Ok(());
            }
            kubectl.exec(&pod, KEEPER, ["true"], false)?.capture()?.required_to("stop the workspace's processes")?;
        }
        // The Pod runs commands, so the agent has wrecked its own shell. That must not keep its work from a verdict.
        Ok(())
    }

    /// It never stopped, or else the cluster starts it again, which is waited for.
    fn start_workspace(&self, worker: &WorkerId) -> Result<()> {
        let started = std::time::Instant::now();
        while !self.kubectl()?.find("pods", Some(worker))?.iter().any(|pod| state::is_running(pod, WORKSPACE)) {
            if started.elapsed() > WORKSPACE_RESTART_TIMEOUT || self.states(worker)?.is_empty() {
                return Err(Error::broken("the cluster did not start the workspace again"));
            }
            std::thread::sleep(Duration::from_millis(500));
        }
        Ok(())
    }

    fn put(&self, worker: &WorkerId, site: &Site, destination: Destination, archive: Archive) -> Result<()> {
        let (container, folder) = match destination {
            Destination::Work => (WORKSPACE, site.work.as_str()),
            Destination::Supplies => (KEEPER, site.supplies.as_str()),
            Destination::Docs => (KEEPER, DOCS_FOLDER),
        };
        transfer::unpack(&self.kubectl()?, &objects::name(worker, WORKER_PART), container, folder, archive)
    }

    fn withdraw(&self, worker: &WorkerId, site: &Site, prefix: &str) -> Result<()> {
        let words = ["sh", "-c", r#"rm -rf "$0"*"#, &format!("{}/{prefix}", site.supplies)];
        let remove = self.kubectl()?.exec(&objects::name(worker, WORKER_PART), KEEPER, words, false)?;
        remove.capture()?.required_to("take the checks out of the workspace").map(drop)
    }

    fn save(&self, worker: &WorkerId, site: &Site, saver: &mut Saver) -> Result<()> {
        let (kubectl, pod) = (self.kubectl()?, objects::name(worker, WORKER_PART));
        super::save::save(self, worker, site, saver, |saver| transfer::pack(&kubectl, &pod, &site.work, saver))
    }

    fn down(&self, worker: &WorkerId) -> Result<()> {
        self.kubectl()?.remove(worker, &objects::name(worker, WORKER_PART))
    }

    fn list(&self) -> Result<Vec<WorkerId>> {
        let worker = |object: &Value| {
            let (id, made) = (
                object["metadata"]["labels"][WORKER_LABEL].as_str()?,
                object["metadata"]["creationTimestamp"].as_str()?,
            );
            // No ledger knows of a probe, which may be another labctl's.
            (!id.starts_with(prepare::PROBE_PREFIX) || seconds_since(made) > prepare::PROBE_DEADLINE.0.as_secs_f64())
                .then(|| WorkerId::from(id.to_owned()))
        };
        Ok(Vec::from_iter(BTreeSet::from_iter(
            self.kubectl()?.find("pods,networkpolicies", None)?.iter().filter_map(worker),
        )))
    }

    /// A Pod still shows as running for minutes after its node has died.
    fn is_reachable(&self, worker: &WorkerId) -> bool {
        let Ok(kubectl) = self.kubectl() else { return true };
        let is_kept = |pod: &Value| state::is_running(pod, KEEPER) && !state::is_gone(pod);
        let answers = || {
            kubectl
                .exec(&objects::name(worker, WORKER_PART), KEEPER, ["true"], false)?
                .timeout(Span::seconds(20))
                .capture()
        };
        !kubectl.find("pods", Some(worker)).is_ok_and(|pods| pods.iter().any(is_kept))
            || answers().is_ok_and(|finished| finished.succeeded())
    }

    fn diagnose(&self, blueprint: &Blueprint, _: usize) -> Vec<Finding> {
        let examine =
            |kubectl: Kubectl| diagnose::findings(&kubectl, blueprint, prepare::check_admission(&kubectl, blueprint));
        self.kubectl().map(examine).unwrap_or_default()
    }
}

//! One worker's Compose project: its rendered Compose file with the secrets that were made for it.

use super::{ComposeService, Secrets, scalar};
use crate::diagnostic::{ErrorContext, Result};
use crate::model::{Size, WorkerInfo};
use crate::yaml;
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The name of the service in which the agent runs.
pub const WORKSPACE: &str = "workspace";

/// The folder in which a sandboxed workspace finds its prompt, its hints and, when it is graded, the checks.
pub const SUPPLIES_FOLDER: &str = "/labctl";

/// The environment variable that tells a service added by labctl its own name on the worker's network.
pub const INSIDE_NAME_VARIABLE: &str = "INSIDE_NAME";

/// The key of a service that says that it may end with status 0, although no other service waits for that.
pub const MAY_EXIT_KEY: &str = "x-labctl-may-exit";

/// The key of a service that limits the time in which its image is built.
pub const BUILD_TIMEOUT_KEY: &str = "x-labctl-build-timeout";

/// The key with which the workspace of a Harbor task says in which `folder` and as which `user` the agent starts, without
/// changing those of its main process. With no folder, it is the `working_dir` or else the image's.
pub const AGENT_KEY: &str = "x-labctl-agent";

/// The work folder of such a workspace if the agent starts in `/`, which is too much to save.
const WORK_FOLDER_FOR_ROOT: &str = "/app";

/// Where a service states an amount of memory. The reservations are here because they may not exceed the limit.
const MEMORY_SETTINGS: [&str; 5] = [
    "/mem_limit",
    "/memswap_limit",
    "/mem_reservation",
    "/deploy/resources/limits/memory",
    "/deploy/resources/reservations/memory",
];

/// The CPUs and memory that a runtime has for its workers.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub cpus: u32,
    pub memory: Size,
}

impl Capacity {
    /// The part of a machine's memory that workers can use. The rest, a quarter but at most 1 GiB, is left for the
    /// system and the container engine.
    pub fn usable_memory(machine_memory: Size) -> Size {
        let reserve = (machine_memory.0 / 4).min(Size::mebibytes(1024).0);
        // Whole mebibytes, since the kernel rounds a limit to pages.
        Size::mebibytes((machine_memory.0 - reserve) >> 20)
    }
}

/// What a runtime is given to start one worker from.
#[derive(Clone)]
pub struct ComposeProject {
    /// The parsed Compose file. Its strings are in Compose's syntax, where a dollar sign is `$$`, and hold the real
    /// values of the generated secrets.
    pub document: Value,
    pub secrets: Secrets,
}

impl ComposeProject {
    pub fn new(document: Value, secrets: Secrets) -> Self {
        Self { document, secrets }
    }

    /// The entries of a top-level mapping such as `networks`.
    pub fn section(&self, name: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.document.get(name).and_then(Value::as_object).into_iter().flatten()
    }

    pub fn services(&self) -> impl Iterator<Item = ComposeService<'_>> {
        self.section("services").map(|(name, keys)| ComposeService { name, keys })
    }

    /// The mapping of each service, for editing.
    pub(super) fn services_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        self.document["services"].as_object_mut().into_iter().flat_map(|services| services.values_mut())
    }

    /// The service in which the agent runs. Its `keys` are null if the project has no such service.
    pub fn workspace(&self) -> ComposeService<'_> {
        ComposeService { name: WORKSPACE, keys: &self.document["services"][WORKSPACE] }
    }

    /// The folder in which the agent starts, if the project names it.
    pub fn start_folder(&self) -> Option<String> {
        let workspace = self.workspace();
        workspace.keys[AGENT_KEY].get("folder").map(scalar::literal).or_else(|| workspace.text("working_dir"))
    }

    /// The folder that labctl saves.
    pub fn work_folder(&self) -> Option<String> {
        let folder = self.start_folder();
        if self.workspace().has(AGENT_KEY) && folder.as_deref().is_none_or(|folder| folder == "/") {
            return Some(WORK_FOLDER_FOR_ROOT.into());
        }
        folder
    }

    /// The work folder, unless it lies on one of the workspace's mounts.
    pub fn unmounted_work_folder(&self) -> Option<String> {
        let workspace = self.workspace();
        let work_folder = self.work_folder()?;
        let is_mounted = workspace.mounts().iter().any(|mount| Path::new(&work_folder).starts_with(&mount.target));
        if is_mounted { None } else { Some(work_folder) }
    }

    /// Whether the service `name` is one that labctl has added, such as the gateway, rather than the template's own.
    pub fn has_added_service(&self, name: &str) -> bool {
        self.document["services"][name]["environment"].get(INSIDE_NAME_VARIABLE).is_some()
    }

    /// Whether another service waits for the service `name` to finish, so that its exit is no fault.
    pub fn runs_once(&self, name: &str) -> bool {
        self.services().any(|service| service.keys["depends_on"][name]["condition"] == "service_completed_successfully")
    }

    /// Whether it is no fault if the service `name` ends with status 0.
    pub fn may_exit(&self, name: &str) -> bool {
        self.runs_once(name) || scalar::is_true(&self.document["services"][name][MAY_EXIT_KEY])
    }

    /// The folders and variables that a worker of this project has when its workspace is a container.
    pub fn worker_info(&self) -> WorkerInfo {
        let workspace = self.workspace();
        WorkerInfo {
            work: self.work_folder().unwrap_or_default(),
            agent_folder: if workspace.has(AGENT_KEY) { self.start_folder() } else { None },
            agent_user: workspace.keys[AGENT_KEY].get("user").map(scalar::literal),
            supplies: SUPPLIES_FOLDER.into(),
            environment: self.without_secrets(workspace.environment()),
            ..WorkerInfo::default()
        }
    }

    /// Leaves out of `environment` each variable that holds a secret, so that a prompt or a table may show the rest.
    pub fn without_secrets(&self, environment: BTreeMap<String, String>) -> BTreeMap<String, String> {
        environment.into_iter().filter(|(_, value)| !self.secrets.occur_in(value)).collect()
    }

    /// Lowers each CPU and memory limit to what `capacity` allows. A container engine refuses more CPUs than it has,
    /// and a service should meet its own memory limit before the whole machine runs out.
    pub fn clamp_limits(&mut self, capacity: Capacity) {
        let max_memory = Capacity::usable_memory(capacity.memory);
        for service in self.services_mut() {
            for pointer in ["/cpus", "/deploy/resources/limits/cpus"] {
                if let Some(limit) = service.pointer_mut(pointer)
                    && scalar::parse::<f64>(limit).is_some_and(|cpus| cpus > capacity.cpus.into())
                {
                    *limit = capacity.cpus.to_string().into();
                }
            }
            for pointer in MEMORY_SETTINGS {
                if let Some(limit) = service.pointer_mut(pointer)
                    && scalar::parse::<Size>(limit).is_some_and(|memory| memory > max_memory)
                {
                    *limit = max_memory.0.to_string().into();
                }
            }
        }
    }

    /// Gives each service that has no memory limit the highest one that `capacity` allows.
    pub fn add_missing_memory_limits(&mut self, capacity: Capacity) {
        let max_memory = Value::from(Capacity::usable_memory(capacity.memory).0.to_string());
        for keys in self.services_mut() {
            if (ComposeService { name: "", keys }).limits().memory.is_some() {
                continue;
            }
            keys["mem_limit"] = max_memory.clone();
            // Compose refuses a service whose two kinds of limits differ.
            if let Some(limits @ Value::Object(_)) = keys.pointer_mut("/deploy/resources/limits") {
                limits["memory"] = max_memory.clone();
            }
        }
    }

    /// Whether the project declares `network` without `internal: true`, and so gives it a route out. A template may
    /// do that only if its stack waives the rule against it.
    pub fn has_route_out(&self, network: &str) -> bool {
        self.document["networks"].get(network).is_some_and(|keys| !scalar::is_true(&keys["internal"]))
    }

    /// The text of the Compose file, with a variable in place of each secret.
    pub fn to_masked_yaml(&self) -> String {
        let mut document = self.document.clone();
        replace_secrets_with_variables(&mut document, &self.secrets);
        yaml::to_string(&document)
    }

    /// Writes `compose.yaml` into `folder` and returns its path. The secrets go into a private file beside it.
    pub fn write(&self, folder: &Path) -> Result<PathBuf> {
        let path = folder.join("compose.yaml");
        self.secrets.write(folder)?;
        std::fs::write(&path, self.to_masked_yaml()).doing(format!("write {}", path.display()))?;
        Ok(path)
    }
}

fn replace_secrets_with_variables(value: &mut Value, secrets: &Secrets) {
    match value {
        Value::String(text) => *text = secrets.replace_with_variables(text),
        Value::Array(items) => {
            for item in items {
                replace_secrets_with_variables(item, secrets);
            }
        }
        Value::Object(map) => {
            for item in map.values_mut() {
                replace_secrets_with_variables(item, secrets);
            }
        }
        _ => {}
    }
}

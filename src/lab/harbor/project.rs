//! Makes a whole Compose project from one of a Harbor task's environments: the agent's, or that of separate tests.
//!
//! Harbor supplies the service `main`, which only waits, and a task's own Compose file may add to it. Here that service
//! is completed from `task.toml` and given labctl's name for it, `workspace`.

use super::compose_file;
use super::manifest::{Environment, MAIN};
use super::variables::TaskVariables;
use crate::diagnostic::{Error, Result};
use crate::files::FileSet;
use crate::lab::compose::{Adapter, Origin, add_alias, for_each_string, push_to, remove_key, services_mut};
use crate::model::Span;
use crate::stack::{AGENT_KEY, BUILD_TIMEOUT_KEY, ComposeService, WORKSPACE, escape_dollars, literal};
use serde_json::{Value, json};
use std::path::Path;

/// How long an environment may take to be built, and again to start, if the task does not say.
const DEFAULT_BUILD_TIMEOUT: Span = Span::seconds(600);

/// The volumes of the workspace, each with its place. `/logs` cannot be renamed or replaced while it is one.
const LOG_VOLUMES: [(&str, &str); 3] =
    [("harbor-logs", "/logs"), ("harbor-agent", "/logs/agent"), ("harbor-artifacts", "/logs/artifacts")];

/// The further ones for a workspace in a sandbox, into whose own root the engine cannot copy files.
const SANDBOX_VOLUMES: [(&str, &str); 2] = [("harbor-tests", "/tests"), ("harbor-solution", "/solution")];

/// What a project is made from.
pub struct ProjectSource<'a> {
    /// The task's folder.
    pub root: &'a Path,
    /// The folder with the environment's Dockerfile or Compose file.
    pub folder: &'a Path,
    pub environment: &'a Environment,
    /// The user that commands in the workspace run as, if that is not the image's.
    pub user: Option<String>,
    /// The folder below `templates/` for the files that the project needs.
    pub destination: &'a str,
    pub is_sandboxed: bool,
}

pub struct TaskProject {
    /// Its strings are plain text, in which a dollar sign is not doubled.
    pub document: Value,
    /// The files that it needs, by their names below `templates/`.
    pub files: FileSet,
    /// Whether its own Compose file cuts the workspace off from every network.
    pub has_no_network: bool,
    /// What the operator is told. Each completes "the task ...".
    pub warnings: Vec<String>,
}

impl ProjectSource<'_> {
    pub fn build_timeout(&self) -> Span {
        self.environment.build_timeout_sec.unwrap_or(DEFAULT_BUILD_TIMEOUT)
    }

    pub fn read(&self, variables: &mut TaskVariables) -> Result<TaskProject> {
        let mut warnings = Vec::new();
        let task_env = variables.fill(&self.environment.env)?;
        let mut document = json!({"services": {MAIN: self.main_service()}});
        if let Some(file) = compose_file::find(self.folder) {
            document = compose_file::resolve(
                self.root,
                &file,
                &document,
                self.environment,
                &task_env,
                variables,
                &mut warnings,
            )?;
        }
        let main = &mut document["services"][MAIN];
        if main.get("image").is_none() && main.get("build").is_none() {
            return Err(Error::bad_input("it has neither `docker_image` nor an environment/Dockerfile"));
        }
        for (name, value) in task_env {
            main["environment"][name] = escape_dollars(&value).into();
        }
        let has_no_network = main["network_mode"] == "none";
        rename_main(&mut document)?;
        self.add_limits(&mut document);

        let mut adapter = Adapter::new(document, Origin::Task { root: self.root }, self.folder, self.destination);
        adapter.carry_over()?;
        self.complete_workspace(&mut adapter.document, has_no_network);
        adapter.mend_breaches();
        warnings
            .extend(adapter.changes.iter().map(|change| format!("has a Compose file in which labctl has {change}")));
        let files = adapter.files().clone();
        let mut document = adapter.document;
        for_each_string(&mut document, &mut |text| *text = text.replace("$$", "$"));
        Ok(TaskProject { document, files, has_no_network, warnings })
    }

    /// Harbor's own definition of the agent's service.
    fn main_service(&self) -> Value {
        let mut keys = json!({"command": ["sh", "-c", "sleep 2147483647"]});
        if let Some(image) = self.environment.docker_image.as_ref().filter(|image| !image.is_empty()) {
            keys["image"] = escape_dollars(image).into();
        } else if self.folder.join("Dockerfile").is_file() {
            keys["build"] = json!({"context": escape_dollars(&self.folder.to_string_lossy())});
        }
        keys
    }

    /// Adds the manifest's limits. Those that the task's Compose file has already win.
    fn add_limits(&self, document: &mut Value) {
        let workspace = &mut document["services"][WORKSPACE];
        let own_limits = ComposeService { name: WORKSPACE, keys: workspace }.limits();
        let cpus =
            self.environment.cpus.filter(|cpus| *cpus > 0.0 && own_limits.cpus.is_none()).map(|cpus| cpus.to_string());
        let memory = self.environment.memory().filter(|_| own_limits.memory.is_none()).map(|size| size.0.to_string());
        for (key, deploy_key, limit) in [("cpus", "cpus", cpus), ("mem_limit", "memory", memory)] {
            let Some(limit) = limit else { continue };
            // Compose refuses a service whose two kinds of limits differ.
            match workspace.pointer_mut("/deploy/resources/limits") {
                Some(limits) => limits[deploy_key] = limit.into(),
                None => workspace[key] = limit.into(),
            }
        }
        for (_, keys) in services_mut(document).filter(|(_, keys)| keys.get("build").is_some()) {
            keys[BUILD_TIMEOUT_KEY] = self.build_timeout().to_string().into();
        }
    }

    fn complete_workspace(&self, document: &mut Value, has_no_network: bool) {
        let sandbox_volumes = SANDBOX_VOLUMES.into_iter().filter(|_| self.is_sandboxed);
        for (volume, target) in LOG_VOLUMES.into_iter().chain(sandbox_volumes) {
            document["volumes"][volume] = json!({});
            let workspace = &mut document["services"][WORKSPACE];
            if !(ComposeService { name: WORKSPACE, keys: workspace })
                .mounts()
                .iter()
                .any(|mount| mount.target == target)
            {
                push_to(workspace, "volumes", format!("{volume}:{target}").into());
            }
        }
        if has_no_network {
            // It needs a network on which to reach the model's gateway, so it gets one of its own.
            remove_key(&mut document["services"][WORKSPACE], "network_mode");
            document["services"][WORKSPACE]["networks"] = json!({"harbor-alone": null});
            document["networks"]["harbor-alone"] = json!({"internal": true});
        }
        let workspace = &mut document["services"][WORKSPACE];
        add_alias(workspace, MAIN);
        workspace[AGENT_KEY] = json!({});
        let folder = self
            .environment
            .workdir
            .as_deref()
            .map(|folder| Path::new(folder).components().as_path().to_string_lossy());
        for (key, value) in [("folder", folder.as_deref()), ("user", self.user.as_deref())] {
            if let Some(value) = value {
                workspace[AGENT_KEY][key] = escape_dollars(value).into();
            }
        }
    }
}

/// Gives the agent's service labctl's name for it, also where other services refer to it.
fn rename_main(document: &mut Value) -> Result<()> {
    if document["services"].get(WORKSPACE).is_some() {
        let message = format!("a service named `{WORKSPACE}` is not supported, since `{MAIN}` takes that name");
        return Err(Error::bad_input(message));
    }
    document["services"][WORKSPACE] = remove_key(&mut document["services"], MAIN).unwrap_or_default();
    for (_, keys) in services_mut(document) {
        if let Some(condition) = keys.get_mut("depends_on").and_then(|dependencies| remove_key(dependencies, MAIN)) {
            keys["depends_on"][WORKSPACE] = condition;
        }
        // Docker's own bridge gives what the worker's default network does.
        if keys["network_mode"] == "bridge" {
            remove_key(keys, "network_mode");
        }
        for key in ["network_mode", "pid", "ipc"] {
            if literal(&keys.get(key).cloned().unwrap_or_default()) == format!("service:{MAIN}") {
                keys[key] = format!("service:{WORKSPACE}").into();
            }
        }
        for key in ["links", "volumes_from"] {
            let Some(entries) = keys.get_mut(key) else { continue };
            for_each_string(entries, &mut |entry| {
                if entry.split(':').next() == Some(MAIN) {
                    *entry = entry.replacen(MAIN, WORKSPACE, 1);
                }
            });
        }
    }
    Ok(())
}

//! Reads a Compose service for a runtime that has no images, refusing what it cannot honour.
//!
//! In place of an image, each service has the key `x-host`, which says what software it needs on this machine.

use super::{HostSandbox, options};
use crate::diagnostic::{Error, Result};
use crate::model::{Limits, Size};
use crate::runtime::service::{
    self, DependencyCondition, HealthCheck, RestartPolicy, dependencies, deserialize_key, health, refusal, words,
};
use crate::runtime::user::UserIds;
use crate::stack::{ComposeProject, ComposeService, DOCS, GATEWAY, INSTALL_KEY, Mount, MountKind, WORKSPACE, literal};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::{Component, Path};

const DEFAULT_LOG_SIZE: Size = Size::mebibytes(10);

/// The keys that a service may have: those that are honoured, and those that mean nothing without a container engine.
const ACCEPTED_KEYS: [&str; 27] = [
    "build",
    "cap_drop",
    "command",
    "cpus",
    "depends_on",
    "entrypoint",
    "environment",
    "expose",
    "healthcheck",
    "image",
    "init",
    "labels",
    "logging",
    "mem_limit",
    "memswap_limit",
    "networks",
    "pids_limit",
    "pull_policy",
    "read_only",
    "restart",
    "security_opt",
    "stop_grace_period",
    "tmpfs",
    "ulimits",
    "user",
    "volumes",
    "working_dir",
];

/// The `x-host` key: how to get the service without its image.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HostKeys {
    /// Programs that must be on this machine.
    pub programs: Vec<String>,
    /// A package with an exact version, whose commands go on the `PATH`.
    pub npm: Option<String>,
    /// Text that is shown to the operator when the package is installed.
    pub notice: Option<String>,
    /// A folder below `templates/` that goes on the `PATH`.
    pub bin: Option<String>,
    /// The variables that hold the ports on which the service listens.
    pub listen: Vec<String>,
}

/// A port on which a service listens.
pub struct ListenPort {
    /// The variable, named in `x-host.listen`, that tells the service the port.
    pub variable: String,
    /// The number that the template gives.
    pub number: u16,
}

/// What one Compose service asks for, in the terms that this runtime uses.
pub struct ServiceDefinition {
    pub name: String,
    pub host: HostKeys,
    /// Compose's `entrypoint` followed by its `command`. It is never empty.
    pub command: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub working_dir: String,
    /// Outer mounts come before those within them.
    pub mounts: Vec<Mount>,
    pub user: UserIds,
    pub health: Option<HealthCheck>,
    pub restart: RestartPolicy,
    pub depends_on: BTreeMap<String, DependencyCondition>,
    pub limits: Limits,
    /// The soft limit on open files. The hard limit is in `limits`.
    pub soft_open_files: Option<u64>,
    /// The size at which the log moves on to a new file.
    pub log_size: Size,
    pub ports: Vec<ListenPort>,
    /// The restrictions that the service asks for and that will not be enforced, as they are named to the operator.
    pub unenforced: Vec<&'static str>,
}

/// Reads every service of the project.
pub fn read_all(project: &ComposeProject, sandbox: HostSandbox) -> Result<Vec<ServiceDefinition>> {
    check_features(project)?;
    service::check_resources(project)?;
    let workspace_networks = project.workspace().names("networks");
    let mut service_on_port = BTreeMap::new();
    let mut definitions = Vec::new();
    for service in project.services() {
        if service.names("networks") != workspace_networks || has_network_settings(service) {
            return Err(refusal(service.name, "networks", "all services share one plain network"));
        }
        let definition = read(project, service, sandbox)?;
        // Without a sandbox the ports are replaced with free ones, so they cannot clash.
        if sandbox == HostSandbox::Bubblewrap {
            for port in &definition.ports {
                if let Some(other) = service_on_port.insert(port.number, service.name) {
                    let reason = format!("`{other}` has that port, and they share one address");
                    return Err(refusal(service.name, &format!("environment.{}", port.variable), &reason));
                }
            }
        }
        definitions.push(definition);
    }
    Ok(definitions)
}

/// Refuses a project that uses one of labctl's features that need containers.
fn check_features(project: &ComposeProject) -> Result<()> {
    let cannot = |action: &str| Err(Error::bad_input(format!("cannot {action}")).hint("use --runtime docker"));
    if project.has_added_service(GATEWAY) {
        return cannot("run a gateway, so it can neither keep a key from the agent nor limit it to allowed hosts");
    }
    if project.has_added_service(DOCS) {
        return cannot("serve documentation, for `docs` or `docs-url`");
    }
    if project.workspace().has("runtime") {
        return cannot("give a worker a sandbox with its own kernel");
    }
    if project.workspace().has(INSTALL_KEY) {
        return cannot("install an agent, since it has no images");
    }
    Ok(())
}

/// Whether the service gives any of its networks a setting, such as an alias.
fn has_network_settings(service: ComposeService) -> bool {
    let networks = service.keys["networks"].as_object();
    networks.is_some_and(|networks| networks.values().any(|settings| !service::has_only(settings, &[])))
}

fn read(project: &ComposeProject, service: ComposeService, sandbox: HostSandbox) -> Result<ServiceDefinition> {
    let refuse = |key: &str, reason: &str| refusal(service.name, key, reason);
    if !service.has("x-host") {
        let key = if service.has("build") { "build" } else { "image" };
        return Err(refuse(key, "it runs no images, and the service has no `x-host` to say what to run instead"));
    }
    service::check_keys(service, |key| ACCEPTED_KEYS.contains(&key), "it needs a container engine")?;
    options::check(service)?;
    let host: HostKeys = deserialize_key(service, "x-host", &service.keys["x-host"])?;
    let environment = service.environment();
    let listen_port = |variable: &String| match environment.get(variable).and_then(|port| port.parse().ok()) {
        Some(number) => Ok(ListenPort { variable: variable.clone(), number }),
        None => Err(refuse("x-host.listen", &format!("{variable} does not hold a port"))),
    };
    let command = [words(service, "entrypoint")?, words(service, "command")?].concat();
    if command.is_empty() {
        return Err(refuse("command", "with no image, the service needs a `command` or an `entrypoint`"));
    }
    let working_dir = service.text("working_dir").unwrap_or_else(|| "/".into());
    Ok(ServiceDefinition {
        name: service.name.into(),
        ports: host.listen.iter().map(listen_port).collect::<Result<_>>()?,
        mounts: mounts(project, service, &working_dir, sandbox)?,
        user: user(service)
            .ok_or_else(|| refuse("user", "it takes a numeric user other than root, such as 1000:1000"))?,
        health: health(service)?,
        restart: service::restart(service)?,
        depends_on: dependencies(project, service)?,
        limits: service.limits(),
        soft_open_files: service.keys["ulimits"]["nofile"].get("soft").and_then(|soft| literal(soft).parse().ok()),
        log_size: service.keys["logging"]["options"]
            .get("max-size")
            .map_or(Ok(DEFAULT_LOG_SIZE), |size| deserialize_key(service, "logging", size))?,
        unenforced: options::unenforced(service, sandbox),
        host,
        command,
        environment,
        working_dir,
    })
}

/// The user that the service runs as. `None` if it is given by name, or if the user or the group is root.
fn user(service: ComposeService) -> Option<UserIds> {
    let Some(text) = service.text("user") else { return Some(UserIds::DEFAULT) };
    let ids = UserIds::parse(&text)?;
    (ids.user != 0 && ids.group != 0).then_some(ids)
}

/// Whether `path` is absolute, is not `/` itself, and has no `..` in it.
fn is_below_root(path: &str) -> bool {
    let mut parts = Path::new(path).components();
    parts.next() == Some(Component::RootDir)
        && parts.clone().count() > 0
        && parts.all(|part| matches!(part, Component::Normal(_)))
}

/// The service's mounts, with outer ones first.
///
/// With no image there is no writable layer, so the work folder and `/tmp` get mounts of their own if none covers them.
fn mounts(
    project: &ComposeProject,
    service: ComposeService,
    working_dir: &str,
    sandbox: HostSandbox,
) -> Result<Vec<Mount>> {
    let mut mounts = service.mounts();
    for mount in &mounts {
        let refuse = |reason: &str| Err(refusal(service.name, "volumes", reason));
        if !is_below_root(&mount.target) {
            return refuse("a mount's target must be a plain absolute path");
        }
        if let MountKind::Volume(Some(name)) = &mount.kind
            && project.document["volumes"].get(name).is_none()
        {
            return refuse("the volume is not declared");
        }
        let covers_work_folder = service.name == WORKSPACE && Path::new(working_dir).starts_with(&mount.target);
        if matches!(mount.kind, MountKind::Host(_)) && covers_work_folder {
            return refuse("it covers the work folder");
        }
        if mount.read_only && sandbox == HostSandbox::None {
            return refuse("nothing can be made read-only without a sandbox");
        }
    }
    if working_dir != "/" && !is_below_root(working_dir) {
        return Err(refusal(service.name, "working_dir", "it must be a plain absolute path"));
    }
    for (target, kind) in [(working_dir, MountKind::Volume(None)), ("/tmp", MountKind::Tmpfs(Vec::new()))] {
        if target != "/" && !mounts.iter().any(|mount| Path::new(target).starts_with(&mount.target)) {
            mounts.push(Mount { kind, target: target.into(), read_only: false });
        }
    }
    mounts.sort_by_key(|mount| mount.target.len());
    Ok(mounts)
}

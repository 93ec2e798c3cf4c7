//! Finds what in a project would break isolation, parallel copies or saving.

use super::rule::{Breach, Breaches, Rule};
use super::service::is_true;
use super::{EGRESS, INSTALL_KEY, MountKind, Project, Service, WORKSPACE, advice, literal};
use crate::diagnostic::Error;
use crate::files::FileSet;
use serde_json::Value;
use std::path::Path;

const OUT_OF_SIGHT: &str = "it reads a file that a batch cannot freeze; use Jinja's `include` or `extends`";
const OPENS_THE_HOST: &str = "it opens the host to the worker";
const ONE_EACH: &str = "every service runs exactly once in each worker";

const REFUSED_KEYS: [(&str, Option<Rule>, &str); 14] = [
    ("container_name", Some(Rule::ContainerName), "two workers cannot share a name"),
    ("ports", Some(Rule::HostPort), "workers cannot share a port, and `labctl forward` needs none"),
    ("privileged", Some(Rule::Privileged), OPENS_THE_HOST),
    ("cap_add", Some(Rule::Capabilities), OPENS_THE_HOST),
    ("devices", Some(Rule::Devices), OPENS_THE_HOST),
    ("use_api_socket", Some(Rule::DockerSocket), OPENS_THE_HOST),
    ("external_links", Some(Rule::SharedName), "it reaches containers outside the worker"),
    ("volumes_from", None, "it hides what is mounted; name the volumes"),
    ("provider", None, OPENS_THE_HOST),
    ("extends", None, OUT_OF_SIGHT),
    ("env_file", None, OUT_OF_SIGHT),
    ("label_file", None, OUT_OF_SIGHT),
    ("profiles", None, ONE_EACH),
    ("scale", None, ONE_EACH),
];

const NAMESPACE_KEYS: [&str; 6] = ["network_mode", "pid", "ipc", "uts", "userns_mode", "cgroup"];

/// Long enough that a key one slip away is no other key of Compose's. Compose itself judges the rest.
const COMMON_KEYS: &str = "build cap_drop command container_name depends_on entrypoint environment healthcheck hostname image logging \
    mem_limit memswap_limit networks pids_limit privileged read_only restart security_opt stop_grace_period tmpfs ulimits volumes working_dir";

/// Every breach, waived or not.
pub fn check(project: &Project, templates: &FileSet) -> Vec<Breach> {
    let mut found = Breaches::default();
    if !is_well_formed(project, &mut found) {
        return found.0;
    }
    if project.document.get("include").is_some() {
        found.refuse(None, &["include"], OUT_OF_SIGHT);
    }
    for service in project.services() {
        check_isolation(project, service, &mut found);
        check_keys(service, templates, &mut found);
        advice::check(project, service, &mut found);
    }
    for section in ["networks", "volumes"] {
        project.section(section).for_each(|(name, keys)| check_resource(section, name, keys, &mut found));
    }
    check_work_folder(project, &mut found);
    found.0
}

fn is_well_formed(project: &Project, found: &mut Breaches) -> bool {
    if project.workspace().keys.is_null() {
        let error = Error::bad_input(format!("the template has no service named `{WORKSPACE}`"));
        found.add(
            None,
            &["services"],
            error.hint("the agent runs in that service, and its `working_dir` is the work folder"),
        );
        return false;
    }
    for section in ["services", "networks", "volumes"] {
        let is_mapping = |value: &Value| value.is_object() || (value.is_null() && section != "services");
        if !is_mapping(&project.document[section]) {
            found.add(None, &[section], Error::bad_input(format!("`{section}` must be a mapping")));
        }
        for (name, _) in project.section(section).filter(|(_, keys)| !is_mapping(keys)) {
            found.add(None, &[section, name], Error::bad_input(format!("`{section}.{name}` must be a mapping")));
        }
    }
    found.0.is_empty()
}

fn check_isolation(project: &Project, service: Service, found: &mut Breaches) {
    let at = |key| ["services", service.name, key];
    if service.has(INSTALL_KEY) || service.names("networks").iter().any(|name| name == EGRESS) {
        found.refuse(None, &["services", service.name], "it uses a name that labctl keeps for the gateway");
    }
    let is_set =
        |key: &str| !["false", "no"].contains(&literal(&service.keys[key]).as_str()) && !service.list(key).is_empty();
    for (key, rule, reason) in REFUSED_KEYS.iter().filter(|(key, ..)| is_set(key)) {
        found.refuse(*rule, &at(key), reason);
    }
    if service.keys["deploy"].get("replicas").is_some_and(|replicas| replicas != 1) {
        found.refuse(None, &["services", service.name, "deploy", "replicas"], ONE_EACH);
    }
    let is_own = |mode: &str| ["none", "private", "shareable"].contains(&mode) || mode.starts_with("service:");
    for key in NAMESPACE_KEYS.iter().filter(|key| service.text(key).is_some_and(|mode| !is_own(&mode))) {
        found.refuse(Some(Rule::HostNamespace), &at(key), "it joins a namespace outside the worker");
    }
    for mount in service.mounts() {
        match mount.kind {
            MountKind::Host(source) if reaches_a_socket(&source) => {
                found.refuse(
                    Some(Rule::DockerSocket),
                    &at("volumes"),
                    &format!("{source} can hand over the whole engine, even read-only"),
                );
            }
            MountKind::Host(source) if !source.starts_with('/') => {
                found.refuse(None, &at("volumes"), &format!("a host mount must be an absolute path, unlike {source}"));
            }
            MountKind::Host(source) if !mount.read_only => {
                found.refuse(
                    Some(Rule::HostMount),
                    &at("volumes"),
                    &format!("every worker could write to {source}; add `:ro`, or use a volume"),
                );
            }
            _ => {}
        }
    }
    let keys = service.keys.as_object().into_iter().flatten();
    for (key, _) in keys.filter(|(key, value)| *key != "environment" && project.secrets.occur_in(&value.to_string())) {
        found.refuse(None, &at(key), "a secret there would show in a command line; put it in `environment`");
    }
}

pub fn reaches_a_socket(source: &str) -> bool {
    source.ends_with(".sock")
        || ["/var/run/docker.sock", "/run/docker.sock"].iter().any(|socket| Path::new(socket).starts_with(source))
}

fn check_keys(service: Service, templates: &FileSet, found: &mut Breaches) {
    let at = |key| ["services", service.name, key];
    if service.name.is_empty() || !service.name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
        found.refuse(
            None,
            &["services", service.name],
            "a service's name is made of letters, digits, `.`, `_` and `-`",
        );
    }
    for key in service.keys.as_object().into_iter().flat_map(|keys| keys.keys()) {
        let is_one_slip = |known: &&str| known.len().abs_diff(key.len()) <= 1 && strsim::osa_distance(known, key) == 1;
        let mut common = COMMON_KEYS.split_whitespace();
        if !common.clone().any(|known| known == key)
            && let Some(meant) = common.find(is_one_slip)
        {
            found.add(None, &at(key), Error::bad_input(format!("Compose has no key `{key}`")).suggesting(key, [meant]));
        }
    }
    let mut require_file = |key, file: &str| {
        if templates.get(file).is_none() {
            found.add(
                None,
                &at(key),
                Error::bad_input(format!("there is no file templates/{file}")).hint("such a path begins in templates/"),
            );
        }
    };
    service.seccomp_profiles().iter().for_each(|profile| require_file("security_opt", profile));
    let build = &service.keys["build"];
    if let Some(context) = service.build_context() {
        let dockerfile = build.get("dockerfile").map_or_else(|| "Dockerfile".into(), literal);
        require_file("build", &format!("{context}/{}", dockerfile.trim_start_matches("./")));
    } else if !service.has("image") {
        found.add(
            None,
            &["services", service.name],
            Error::bad_input(format!("the service `{}` has no `image` or `build`", service.name)),
        );
    }
    for key in build
        .as_object()
        .into_iter()
        .flat_map(|keys| keys.keys())
        .filter(|key| !["context", "dockerfile", "args", "target"].contains(&key.as_str()))
    {
        found.refuse(
            None,
            &["services", service.name, "build", key],
            "labctl builds from `context`, `dockerfile`, `args` and `target` only",
        );
    }
}

fn check_resource(section: &str, name: &str, keys: &Value, found: &mut Breaches) {
    let is_set = |key: &&str| keys.get(key).is_some_and(|value| value != false);
    for key in ["name", "external"].into_iter().filter(is_set) {
        found.refuse(Some(Rule::SharedName), &[section, name, key], "every worker would share it");
    }
    if section == "volumes" {
        if keys["driver_opts"].get("device").is_some_and(|device| device != "tmpfs") {
            found.refuse(Some(Rule::HostMount), &[section, name, "driver_opts"], OPENS_THE_HOST);
        }
        return;
    }
    for key in ["ipam", "enable_ipv6"].into_iter().filter(is_set) {
        found.refuse(None, &[section, name, key], "labctl gives each worker its own addresses");
    }
    if keys.get("driver").is_some_and(|driver| driver != "bridge") {
        found.refuse(Some(Rule::OpenNetwork), &[section, name, "driver"], "only a bridge keeps workers apart");
    }
    if !is_true(&keys["internal"]) {
        let error = Error::bad_input(format!("the network `{name}` has a route out"));
        found.add(
            Some(Rule::OpenNetwork),
            &[section, name],
            error.hint("give it `internal: true`, and list hosts under `allow` in the stack"),
        );
    }
}

fn check_work_folder(project: &Project, found: &mut Breaches) {
    let workspace = project.workspace();
    let Some(work) = workspace.text("working_dir").filter(|folder| folder.starts_with('/') && folder != "/") else {
        let error = Error::bad_input("the workspace needs a `working_dir`, an absolute path below `/`");
        return found.add(None, &["services", WORKSPACE], error.hint("it is the work folder, which labctl saves"));
    };
    let covering = workspace
        .mounts()
        .into_iter()
        .filter(|mount| Path::new(&work).starts_with(&mount.target))
        .max_by_key(|mount| mount.target.len());
    let in_memory = covering.is_some_and(|mount| match mount.kind {
        MountKind::Volume(Some(name)) => project.document["volumes"][name]["driver_opts"]["type"] == "tmpfs",
        kind => matches!(kind, MountKind::Tmpfs(_)),
    });
    if in_memory {
        found.refuse(
            None,
            &["services", WORKSPACE, "working_dir"],
            "work on a tmpfs is lost when the workspace stops; use a volume",
        );
    }
}

//! Finds the keys of a Compose service that would tie its worker to the host or to other workers.

use super::breach::Breaches;
use super::{EXPOSES_HOST, PolicyRule, READS_UNFROZEN_FILE};
use crate::stack::{ComposeProject, ComposeService, EGRESS_NETWORK, INSTALL_KEY, MountKind, literal};
use std::path::Path;

/// The reason for forbidding the keys that change how many copies of a service run.
const RUNS_EXACTLY_ONCE: &str = "every service runs exactly once in each worker";

/// A key that a service must not set.
struct ForbiddenKey {
    key: &'static str,
    /// The rule that a stack can waive to allow the key. `None` if it is never allowed.
    rule: Option<PolicyRule>,
    reason: &'static str,
}

const FORBIDDEN_KEYS: [ForbiddenKey; 14] = [
    ForbiddenKey {
        key: "container_name",
        rule: Some(PolicyRule::ContainerName),
        reason: "two workers cannot share a name",
    },
    ForbiddenKey {
        key: "ports",
        rule: Some(PolicyRule::HostPort),
        reason: "workers cannot share a port, and `labctl forward` needs none",
    },
    ForbiddenKey { key: "privileged", rule: Some(PolicyRule::Privileged), reason: EXPOSES_HOST },
    ForbiddenKey { key: "cap_add", rule: Some(PolicyRule::Capabilities), reason: EXPOSES_HOST },
    ForbiddenKey { key: "devices", rule: Some(PolicyRule::Devices), reason: EXPOSES_HOST },
    ForbiddenKey { key: "use_api_socket", rule: Some(PolicyRule::DockerSocket), reason: EXPOSES_HOST },
    ForbiddenKey {
        key: "external_links",
        rule: Some(PolicyRule::SharedName),
        reason: "it reaches containers outside the worker",
    },
    ForbiddenKey { key: "volumes_from", rule: None, reason: "it hides what is mounted; name the volumes" },
    ForbiddenKey { key: "provider", rule: None, reason: EXPOSES_HOST },
    ForbiddenKey { key: "extends", rule: None, reason: READS_UNFROZEN_FILE },
    ForbiddenKey { key: "env_file", rule: None, reason: READS_UNFROZEN_FILE },
    ForbiddenKey { key: "label_file", rule: None, reason: READS_UNFROZEN_FILE },
    ForbiddenKey { key: "profiles", rule: None, reason: RUNS_EXACTLY_ONCE },
    ForbiddenKey { key: "scale", rule: None, reason: RUNS_EXACTLY_ONCE },
];

/// The keys with which a service can join a Linux namespace that is not its own.
const NAMESPACE_KEYS: [&str; 6] = ["network_mode", "pid", "ipc", "uts", "userns_mode", "cgroup"];

pub fn check(project: &ComposeProject, service: ComposeService, breaches: &mut Breaches) {
    check_reserved_names(service, breaches);
    check_forbidden_keys(service, breaches);
    check_namespaces(service, breaches);
    check_host_mounts(service, breaches);
    check_secrets(project, service, breaches);
}

/// Checks that the service uses neither the key nor the network that only labctl may add.
fn check_reserved_names(service: ComposeService, breaches: &mut Breaches) {
    if service.has(INSTALL_KEY) || service.names("networks").iter().any(|name| name == EGRESS_NETWORK) {
        let reason =
            format!("it uses the key `{INSTALL_KEY}` or the network `{EGRESS_NETWORK}`, which only labctl may add");
        breaches.forbid_key(None, &["services", service.name], &reason);
    }
}

fn check_forbidden_keys(service: ComposeService, breaches: &mut Breaches) {
    for ForbiddenKey { key, rule, reason } in FORBIDDEN_KEYS {
        let is_turned_off = ["false", "no"].contains(&literal(&service.keys[key]).as_str());
        if !is_turned_off && !service.list(key).is_empty() {
            breaches.forbid_key(rule, &["services", service.name, key], reason);
        }
    }
    if service.keys["deploy"].get("replicas").is_some_and(|replicas| replicas != 1) {
        breaches.forbid_key(None, &["services", service.name, "deploy", "replicas"], RUNS_EXACTLY_ONCE);
    }
}

fn check_namespaces(service: ComposeService, breaches: &mut Breaches) {
    for key in NAMESPACE_KEYS {
        let Some(mode) = service.text(key) else { continue };
        let stays_in_worker = ["none", "private", "shareable"].contains(&mode.as_str()) || mode.starts_with("service:");
        if !stays_in_worker {
            let reason = "it joins a namespace outside the worker";
            breaches.forbid_key(Some(PolicyRule::HostNamespace), &["services", service.name, key], reason);
        }
    }
}

/// Checks that each mount from the host is read-only, has an absolute path and exposes no socket.
fn check_host_mounts(service: ComposeService, breaches: &mut Breaches) {
    let keys = ["services", service.name, "volumes"];
    for mount in service.mounts() {
        let MountKind::Host(source) = mount.kind else { continue };
        if exposes_socket(&source) {
            let reason = format!("{source} can give control of the container engine, even when it is read-only");
            breaches.forbid_key(Some(PolicyRule::DockerSocket), &keys, &reason);
        } else if !source.starts_with('/') {
            breaches.forbid_key(
                None,
                &keys,
                &format!("a mount must be an absolute path, or ./PATH below templates/, unlike {source}"),
            );
        } else if !mount.read_only {
            let reason = format!("every worker could write to {source}; add `:ro`, or use a volume");
            breaches.forbid_key(Some(PolicyRule::HostMount), &keys, &reason);
        }
    }
}

/// Whether the host path `source` is named like a socket, or is a folder that holds Docker's socket.
pub fn exposes_socket(source: &str) -> bool {
    source.ends_with(".sock")
        || ["/var/run/docker.sock", "/run/docker.sock"].iter().any(|socket| Path::new(socket).starts_with(source))
}

/// Checks that the worker's generated passwords appear only in `environment`.
fn check_secrets(project: &ComposeProject, service: ComposeService, breaches: &mut Breaches) {
    for (key, value) in service.entries() {
        if key != "environment" && project.secrets.occur_in(&value.to_string()) {
            let reason = "a secret there would show in a command line; put it in `environment`";
            breaches.forbid_key(None, &["services", service.name, key], reason);
        }
    }
}

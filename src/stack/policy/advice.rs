//! Finds what makes a Compose service less safe or less repeatable, but does not keep it from running.
//!
//! The operator sees these breaches of the policy as warnings.

use super::PolicyRule;
use super::breach::Breaches;
use crate::diagnostic::Error;
use crate::stack::interpolation::first_variable;
use crate::stack::{ComposeProject, ComposeService, WORKSPACE};

pub fn check(project: &ComposeProject, service: ComposeService, breaches: &mut Breaches) {
    // `problem` completes the sentence "the service `NAME` ...". The warning points at `key` if the service has it, and
    // otherwise at the service.
    let mut warn = |rule: PolicyRule, key: Option<&str>, problem: &str, hint: &str| {
        let mut keys = vec!["services", service.name];
        if let Some(key) = key
            && service.has(key)
        {
            keys.push(key);
        }
        let error = Error::bad_input(format!("the service `{}` {problem}", service.name)).hint(hint);
        breaches.add(Some(rule), &keys, error);
    };

    let missing_limits = missing_limits(service);
    if !missing_limits.is_empty() {
        let hint = format!("set {}", missing_limits.join(", "));
        warn(PolicyRule::NoLimits, None, "lacks resource limits, so it can starve the other workers", &hint);
    }
    if may_run_as_root(service) {
        warn(PolicyRule::Root, Some("user"), "may run as root", "set `user: \"1000:1000\"`");
    }
    if !service.is_enabled("read_only") {
        let problem = "has a writable root filesystem, so it can change its own programs";
        warn(PolicyRule::WritableRoot, Some("read_only"), problem, "set `read_only: true`");
    }
    if service.name != WORKSPACE && !project.may_exit(service.name) && !service.has("healthcheck") {
        warn(PolicyRule::NoHealthCheck, None, "counts as ready as soon as it starts", "give it a `healthcheck`");
    }
    if !service.has("build") && service.text("image").is_some_and(|image| has_floating_tag(&image)) {
        let problem = "has an image that may differ from batch to batch";
        warn(PolicyRule::FloatingTag, Some("image"), problem, "name a version or a digest");
    }
    for (key, value) in service.entries() {
        if let Some(variable) = first_variable(value) {
            let problem = format!("takes ${{{variable}}} from the environment of whoever runs labctl");
            let hint = format!(
                "write {{{{ vars.{variable} }}}} and set it in the stack, or $${variable} for the container's own variable"
            );
            warn(PolicyRule::HostVariable, Some(key), &problem, &hint);
        }
    }
}

/// The keys of the resource limits that the service does not set.
fn missing_limits(service: ComposeService) -> Vec<&'static str> {
    let limits = service.limits();
    let mut missing = Vec::new();
    if limits.cpus.is_none() {
        missing.push("cpus");
    }
    if limits.memory.is_none() {
        missing.push("mem_limit");
    }
    if limits.pids.is_none() {
        missing.push("pids_limit");
    }
    missing
}

/// Whether the service's `user` is root, or is left to its image.
fn may_run_as_root(service: ComposeService) -> bool {
    let Some(user_and_group) = service.text("user") else { return true };
    matches!(user_and_group.split(':').next(), Some("0" | "root"))
}

/// Whether an image is named without a digest, and with no tag or the tag `latest`.
fn has_floating_tag(image: &str) -> bool {
    let has_digest = image.contains('@');
    // A colon before the last slash belongs to a registry's port.
    let name_and_tag = image.rsplit('/').next().unwrap_or_default();
    !has_digest && name_and_tag.split_once(':').is_none_or(|(_, tag)| tag == "latest")
}

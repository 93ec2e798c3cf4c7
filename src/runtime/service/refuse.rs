//! Refuses the parts of a Compose project that only Compose itself can honour.
//!
//! The other runtimes name what they cannot do. To ignore it would run a different worker from the one written.

use crate::diagnostic::{Error, Result};
use crate::model::Size;
use crate::runtime::interface::only_on_docker;
use crate::stack::{AGENT_KEY, ComposeProject, ComposeService, EGRESS_NETWORK, MountKind, interpolation};
use serde_json::Value;

/// The error for a `key` of a service that the runtime cannot honour. An empty key stands for the whole service.
pub fn refusal(service: &str, key: &str, reason: &str) -> Error {
    let path = format!("services.{service}.{key}");
    Error::bad_input(format!("cannot honour `{}`: {reason}", path.trim_end_matches('.')))
        .hint("use --runtime docker, or change the template")
}

/// Refuses any key that the runtime does not understand, giving `reason`. Also refuses whatever would read this
/// machine's environment.
pub fn check_keys(service: ComposeService, is_understood: impl Fn(&str) -> bool, reason: &str) -> Result<()> {
    for (key, value) in service.keys.as_object().into_iter().flatten() {
        if key == AGENT_KEY {
            return Err(only_on_docker());
        }
        // Compose ignores extension keys too.
        if key.starts_with("x-") {
            continue;
        }
        if !is_understood(key) {
            return Err(refusal(service.name, key, reason));
        }
        if interpolation::first_variable(value).is_some() {
            return Err(refusal(service.name, key, "only Compose fills in variables; write `$$` for a dollar sign"));
        }
    }
    for (name, value) in ComposeService::pairs(&service.keys["environment"]) {
        if value.is_none() {
            let key = format!("environment.{name}");
            return Err(refusal(service.name, &key, "a worker takes nothing from this machine's environment"));
        }
    }
    Ok(())
}

/// Refuses a mount that is more than a source, a target, `read_only` and the usual options of a tmpfs.
pub fn check_mounts(service: ComposeService) -> Result<()> {
    for entry in service.list("volumes") {
        if !is_plain_mount(entry) {
            let reason = format!("{entry} has more than a source, a target and `read_only`");
            return Err(refusal(service.name, "volumes", &reason));
        }
    }
    for mount in service.mounts() {
        if let MountKind::Copy(path) = &mount.kind {
            return Err(refusal(service.name, "volumes", &format!("only Docker mounts a copy of templates/{path}")));
        }
        let MountKind::Tmpfs(options) = &mount.kind else { continue };
        let mut options: Vec<&str> = options.iter().map(String::as_str).collect();
        if mount.read_only {
            options.push("ro");
        }
        if let Some(option) = options.into_iter().find(|option| !is_supported_tmpfs_option(option)) {
            return Err(refusal(service.name, "tmpfs", &format!("{} has the option `{option}`", mount.target)));
        }
    }
    Ok(())
}

/// Whether an entry of `volumes` has only supported options. It is either `SOURCE:TARGET:OPTIONS` or a map.
fn is_plain_mount(entry: &Value) -> bool {
    if let Some(short_form) = entry.as_str() {
        let mut options = short_form.split(':').skip(2).flat_map(|options| options.split(','));
        return options.all(|option| ["ro", "rw", "nocopy"].contains(&option));
    }
    has_only(entry, &["type", "source", "target", "read_only", "volume", "tmpfs"])
        && ["volume", "tmpfs", "bind"].iter().any(|kind| entry["type"] == *kind)
        && has_only(&entry["volume"], &["nocopy"])
        && has_only(&entry["tmpfs"], &["size"])
}

fn is_supported_tmpfs_option(option: &str) -> bool {
    match option.split_once('=') {
        Some(("size", size)) => size.parse::<Size>().is_ok(),
        Some((name, _)) => ["mode", "uid", "gid"].contains(&name),
        None => ["rw", "exec", "noexec", "nosuid", "nodev"].contains(&option),
    }
}

/// Whether a map has no keys but those that are `known`. True of anything that is not a map.
pub fn has_only(keys: &Value, known: &[&str]) -> bool {
    keys.as_object().is_none_or(|keys| keys.keys().all(|key| known.contains(&key.as_str())))
}

/// Refuses top-level volumes and networks that have settings of their own, or a name that is unsafe in a path.
/// Also refuses any network with a route to the outside, except the one that labctl adds itself.
pub fn check_resources(project: &ComposeProject) -> Result<()> {
    for section in ["volumes", "networks"] {
        for (name, keys) in project.section(section) {
            let is_safe_name = !name.contains('/') && !name.trim_matches('.').is_empty();
            if !is_safe_name || !has_only(keys, &["labels", "internal"]) {
                return Err(Error::bad_input(format!("cannot honour the settings of `{section}.{name}`")));
            }
        }
    }
    for (name, _) in project.section("networks") {
        if project.has_route_out(name) && name != EGRESS_NETWORK {
            return Err(Error::bad_input(format!("cannot honour the route out of `networks.{name}`")));
        }
    }
    Ok(())
}

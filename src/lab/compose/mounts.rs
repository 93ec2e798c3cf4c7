//! Replaces a Compose project's mounts from this machine, its secrets and its configs by what a worker can have.

use super::host_files::Origin;
use super::{Adapter, push_to, remove_key};
use crate::diagnostic::{Error, Result};
use crate::stack::{ComposeService, MountKind, escape_dollars, literal, policy};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// Turns each mount of a path on this machine into one of a copy below `templates/`.
pub fn replace_host_mounts(adapter: &mut Adapter, service: ComposeService) -> Result<()> {
    let mut entries = Vec::new();
    for entry in service.list("volumes") {
        if entry["type"] == "bind" {
            entries.extend(replace_host_mount(adapter, service.name, entry)?);
        } else {
            let mut entry = entry.clone();
            // Compose prints an empty mapping for the options that a mount does not have.
            entry.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| *value != json!({})));
            entries.push(entry);
        }
    }
    if service.has("volumes") {
        adapter.document["services"][service.name]["volumes"] = entries.into();
    }
    Ok(())
}

/// The entry that takes the place of `entry`, if any does.
fn replace_host_mount(adapter: &mut Adapter, service: &str, entry: &Value) -> Result<Option<Value>> {
    let path = PathBuf::from(literal(&entry["source"]));
    adapter.host_files.check_allowed(&path)?;
    let mount = format!("the mount of {} in `{service}`", adapter.host_files.display(&path));
    let target = &entry["target"];
    let is_read_only = entry["read_only"] == true;
    if policy::exposes_socket(&path.to_string_lossy()) {
        adapter.report(format!("removed {mount}: it can give control of the container engine"));
        return Ok(None);
    }
    let problem = if adapter.host_files.belongs_to_machine(&path) {
        if is_read_only || path.is_file() {
            adapter.report(format!(
                "kept {mount}, read-only; it shows the files of the engine's machine, which are not frozen"
            ));
            return Ok(Some(json!({"type": "bind", "source": entry["source"], "target": target, "read_only": true})));
        }
        "it belongs to this machine".to_owned()
    } else {
        match adapter.host_files.copy_mounted(&path) {
            Ok(name) => {
                let what = if path.exists() { "a copy of its own" } else { "an empty folder, as it does not exist" };
                adapter.report_copy(format!("{mount} now comes from templates/{name}; each worker gets {what}"));
                return Ok(Some(copy_mount(&name, target, is_read_only)));
            }
            Err(error) if matches!(adapter.host_files.origin, Origin::Task { .. }) => return Err(error),
            Err(error) => error.summary(),
        }
    };
    // The name depends only on the path, so services that shared the folder share the volume.
    let volume = format!("host{}", path.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
    adapter.document["volumes"][&volume] = json!({});
    adapter.report(format!("replaced {mount} by an empty volume, since {problem}"));
    Ok(Some(json!({"type": "volume", "source": volume, "target": target})))
}

/// Names each copied mount that lies inside another, where either is writable. They no longer share their files.
pub fn report_nested_mounts(adapter: &mut Adapter) {
    let mut copies = Vec::new();
    for mount in adapter.snapshot().services().flat_map(|service| service.mounts()) {
        if let MountKind::Copy(path) = mount.kind {
            copies.push((PathBuf::from(path), mount.read_only));
        }
    }
    for (outer, is_outer_read_only) in &copies {
        for (inner, is_inner_read_only) in &copies {
            if inner != outer && inner.starts_with(outer) && !(*is_outer_read_only && *is_inner_read_only) {
                adapter.report(format!(
                    "made separate copies of {} and {}, so what a service writes to one does not show in the other",
                    inner.display(),
                    outer.display()
                ));
            }
        }
    }
}

fn copy_mount(name: &str, target: &Value, read_only: bool) -> Value {
    json!({"type": "bind", "source": format!("./{}", escape_dollars(name)), "target": target, "read_only": read_only})
}

/// Gives a service the files of its `secrets` and `configs` as mounts, which is what Compose does. Those that have
/// their `content` in the Compose file stay, or become, configs.
pub fn replace_secrets_and_configs(adapter: &mut Adapter, service: ComposeService, original: &Value) -> Result<()> {
    for (section, usual_folder) in [("configs", "/"), ("secrets", "/run/secrets")] {
        remove_key(&mut adapter.document["services"][service.name], section);
        for grant in service.list(section) {
            let name = literal(&grant["source"]);
            let definition = &original[section][&name];
            let target =
                Value::from(Path::new(usual_folder).join(grant["target"].as_str().unwrap_or(&name)).to_string_lossy());
            if let Some(content) = definition.get("content") {
                let config = format!("{section}-{name}");
                adapter.document["configs"][&config] = json!({"content": content});
                let mut grant = grant.clone();
                grant["source"] = config.into();
                grant["target"] = target;
                push_to(&mut adapter.document["services"][service.name], "configs", grant);
                continue;
            }
            let file = definition.get("file").map(|file| PathBuf::from(literal(file)));
            let Some(path) = file.filter(|path| path.exists()) else {
                let message = format!("`{section}.{name}`, which `{}` uses, has no file that exists", service.name);
                return Err(Error::bad_input(message).hint("give it a `file`, and create that"));
            };
            let copy = adapter.host_files.copy_mounted(&path)?;
            adapter.report_copy(format!("`{section}.{name}` of `{}` now comes from templates/{copy}", service.name));
            push_to(&mut adapter.document["services"][service.name], "volumes", copy_mount(&copy, &target, true));
        }
    }
    Ok(())
}

/// Replaces each `volumes_from` by the mounts that it stands for. Anonymous volumes get a name, so that they can be shared.
pub fn spell_out_volumes_from(adapter: &mut Adapter) {
    let project = adapter.snapshot();
    for service in project.services() {
        for entry in service.names("volumes_from") {
            let lender = entry.split(':').next().unwrap_or_default();
            let mounts = adapter.document["services"].get(lender).and_then(|keys| keys["volumes"].as_array()).cloned();
            for (index, mut mount) in mounts.into_iter().flatten().enumerate().filter(|(_, mount)| mount.is_object()) {
                if mount["type"] == "volume" && mount.get("source").is_none() {
                    let volume = format!("{lender}-volume-{index}");
                    adapter.document["volumes"][&volume] = json!({});
                    mount["source"] = volume.into();
                    adapter.document["services"][lender]["volumes"][index] = mount.clone();
                }
                if entry.ends_with(":ro") {
                    mount["read_only"] = true.into();
                }
                push_to(&mut adapter.document["services"][service.name], "volumes", mount);
            }
            remove_key(&mut adapter.document["services"][service.name], "volumes_from");
            adapter.report(format!(
                "replaced `volumes_from: {entry}` in `{}` by the mounts that the Compose file lists; a volume that only an \
                 image declares is not shared",
                service.name
            ));
        }
    }
}

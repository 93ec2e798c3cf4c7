//! Checks that a Harbor task's Compose file takes nothing from this machine, and gets no power over it.
//!
//! A task is often downloaded, so it is held to more than the policy for an operator's own stacks.

use crate::diagnostic::{Error, Result};
use crate::files::FileSource;
use crate::lab::compose::for_each_string;
use crate::stack::ComposeService;
use crate::yaml;
use serde_json::Value;
use std::path::{Path, PathBuf};

/// The keys of a service that reach the engine's machine, and that the policy leaves to an operator's judgement.
const REFUSED_KEYS: [&str; 7] =
    ["device_cgroup_rules", "cgroup_parent", "gpus", "runtime", "models", "credential_spec", "oom_kill_disable"];

/// Fails if Compose would read a file outside the task in `root`, to resolve `file`. It would put the contents in the
/// project.
pub fn check_files(root: &Path, file: &Path) -> Result<()> {
    let mut files = vec![file.to_owned()];
    let mut checked = 0;
    while let Some(file) = files.get(checked).cloned() {
        checked += 1;
        for other in check_one_file(root, &file)? {
            if !files.contains(&other) {
                files.push(other);
            }
        }
    }
    Ok(())
}

/// Checks what one Compose file names, and returns the other Compose files among that.
fn check_one_file(root: &Path, file: &Path) -> Result<Vec<PathBuf>> {
    let folder = file.parent().unwrap_or(file);
    let name = file.strip_prefix(root).unwrap_or(file).display().to_string();
    require_inside(root, file, &name)?;
    let text = FileSource::Disk { path: file.into(), executable: false }.read_text(&name)?;
    let written = yaml::parse(&text).map_err(|mistake| mistake.in_file(&name, &text))?;
    let resolve = |paths: &Value| -> Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        for_each_string(&mut paths.clone(), &mut |path| found.push(path.clone()));
        found.iter().map(|path| resolve_inside(root, folder, path)).collect()
    };

    resolve(&".env".into())?;
    let mut compose_files = Vec::new();
    for keys in written["services"].as_object().into_iter().flat_map(|services| services.values()) {
        resolve(&keys["env_file"])?;
        resolve(&keys["label_file"])?;
        compose_files.extend(resolve(&keys["extends"]["file"])?);
    }
    for entry in written["include"].as_array().into_iter().flatten() {
        let paths = entry.get("path").unwrap_or(entry);
        // Either would make Compose take paths as relative to another folder than that of their own file.
        if entry.get("project_directory").is_some() || paths.as_array().is_some_and(|paths| paths.len() > 1) {
            return Err(Error::bad_input(format!(
                "an `include` in {name} must have one path, and no `project_directory`"
            )));
        }
        resolve(&entry["env_file"])?;
        compose_files.extend(resolve(paths)?);
    }
    Ok(compose_files)
}

/// The file that `path` names in a Compose file in `folder`.
fn resolve_inside(root: &Path, folder: &Path, path: &str) -> Result<PathBuf> {
    let is_top_folder = folder.parent() == Some(root);
    let relative = path.strip_prefix("${CONTEXT_DIR}/").filter(|_| is_top_folder).unwrap_or(path);
    if relative.starts_with('~') || relative.contains(['$', ':']) {
        return Err(outside(path));
    }
    // Compose removes `..` before it follows any link.
    let mut resolved = folder.to_owned();
    for part in Path::new(relative) {
        if part == ".." {
            resolved.pop();
        } else if part != "." {
            resolved.push(part);
        }
    }
    require_inside(root, &resolved, path)?;
    Ok(resolved)
}

fn require_inside(root: &Path, path: &Path, name: &str) -> Result<()> {
    let existing = path.ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
    if existing.is_some_and(|existing| existing.starts_with(root)) { Ok(()) } else { Err(outside(name)) }
}

fn outside(name: &str) -> Error {
    Error::bad_input(format!("its Compose file reads {name}, which may be outside the task"))
}

/// Fails if the resolved service `name` asks for power over the engine's machine.
pub fn check_keys(name: &str, keys: &Value) -> Result<()> {
    let service = ComposeService { name, keys };
    let has_privileged_hook = |key: &&str| service.list(key).iter().any(|hook| hook["privileged"] == true);
    let loosens = service.names("security_opt").iter().any(|option| !option.starts_with("no-new-privileges"));
    let logs_elsewhere =
        keys["logging"]["driver"].as_str().is_some_and(|name| !["json-file", "local", "none"].contains(&name));
    let refused = REFUSED_KEYS
        .into_iter()
        .find(|key| service.has(key))
        .or_else(|| ["pre_start", "post_start", "pre_stop"].into_iter().find(has_privileged_hook))
        .or(loosens.then_some("security_opt"))
        .or(logs_elsewhere.then_some("logging.driver"));
    match refused {
        Some(key) => {
            Err(Error::bad_input(format!("`services.{name}.{key}` is not allowed: it reaches the engine's machine")))
        }
        None => Ok(()),
    }
}

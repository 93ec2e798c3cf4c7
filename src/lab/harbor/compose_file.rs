//! Reads a Harbor task's own Compose file, laid over Harbor's definition of the agent's service as Harbor does it.

use super::confinement;
use super::manifest::{Environment, MAIN};
use super::variables::TaskVariables;
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::lab::compose::{ComposeSource, Variables, services_mut};
use crate::stack::literal;
use crate::yaml;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// Stands for the folder of Harbor's machine that holds a trial's logs. Mounts from it become mounts of volumes.
const HOST_LOGS: &str = "/labctl-harbor-logs";

/// The folders below `/logs`, each with its part in the names of Harbor's variables.
const LOG_FOLDERS: [(&str, &str); 3] =
    [("verifier", "VERIFIER_LOGS"), ("agent", "AGENT_LOGS"), ("artifacts", "ARTIFACTS")];

/// The Compose file in an environment's folder, if it has one.
pub fn find(folder: &Path) -> Option<PathBuf> {
    ["docker-compose.yaml", "docker-compose.yml"].into_iter().map(|name| folder.join(name)).find(|path| path.is_file())
}

/// Resolves `file`, of the task in `root`, over `base`. `task_env` is the manifest's `env`, whose entries are variables of
/// the file too. What the operator should know is added to `warnings`.
pub fn resolve(
    root: &Path,
    file: &Path,
    base: &Value,
    environment: &Environment,
    task_env: &Variables,
    variables: &mut TaskVariables,
    warnings: &mut Vec<String>,
) -> Result<Value> {
    if !ComposeSource::has_compose() {
        return Err(
            Error::bad_input("reading its Compose file needs Docker Compose").hint("install the Compose plugin")
        );
    }
    let folder = file.parent().unwrap_or(file);
    confinement::check_files(root, file)?;
    let mut source = ComposeSource::of_files(folder, vec![file.into()])?;
    let written = yaml::parse(&source.text).unwrap_or_default();

    let mut given = Variables::new();
    let mentioned = source.variable_uses().into_iter().map(|found| found.name.to_owned()).chain(bare_names(&written));
    for name in mentioned {
        given.extend(variables.look_up(&name).map(|value| (name, value.clone())));
    }
    given.extend(task_env.clone());
    given.extend(harbors_variables(folder, environment));

    let base_file = tempfile::NamedTempFile::with_suffix(".json").doing("create a temporary file")?;
    std::fs::write(&base_file, base.to_string()).doing("write a temporary file")?;
    source.files.insert(0, base_file.path().into());
    let (mut document, compose_warnings) = source.resolve(&given)?;
    warnings.extend(compose_warnings.iter().map(|text| format!("makes Compose warn: {text} Give a value with --set")));
    for (name, keys) in services_mut(&mut document) {
        confinement::check_keys(name, keys)?;
        replace_log_mounts(name, keys)?;
        // Compose would take the value of a bare name from labctl's own environment.
        if let Some(Value::Object(entries)) = keys.get_mut("environment") {
            entries.retain(|_, value| !value.is_null());
        }
    }
    Ok(document)
}

/// The variables that Harbor itself gives to Compose.
fn harbors_variables(folder: &Path, environment: &Environment) -> Variables {
    let mut variables = Variables::from([
        ("MAIN_IMAGE_NAME".into(), "labctl-main".into()),
        ("CONTEXT_DIR".into(), folder.display().to_string()),
    ]);
    variables.extend(environment.docker_image.clone().map(|image| ("PREBUILT_IMAGE_NAME".into(), image)));
    variables.extend(environment.cpus.map(|cpus| ("CPUS".into(), cpus.to_string())));
    variables.extend(environment.memory().map(|size| ("MEMORY".into(), format!("{}M", size.0 >> 20))));
    for (folder, name) in LOG_FOLDERS {
        variables.insert(format!("HOST_{name}_PATH"), format!("{HOST_LOGS}/{folder}"));
        variables.insert(format!("ENV_{name}_PATH"), format!("/logs/{folder}"));
    }
    variables
}

/// The names in any service's `environment` that have no value.
fn bare_names(written: &Value) -> Vec<String> {
    let services = written["services"].as_object().into_iter().flat_map(|services| services.values());
    let pairs = services.flat_map(|keys| crate::stack::ComposeService::pairs(&keys["environment"]));
    pairs.filter(|(_, value)| value.is_none()).map(|(name, _)| name).collect()
}

/// Replaces a service's mounts of Harbor's log folders by the volumes that hold those in a worker.
fn replace_log_mounts(service: &str, keys: &mut Value) -> Result<()> {
    let Some(Value::Array(mounts)) = keys.get_mut("volumes") else { return Ok(()) };
    let mut kept = Vec::new();
    for mount in std::mem::take(mounts) {
        let source = literal(&mount["source"]);
        let Some(folder) = source.strip_prefix(HOST_LOGS).map(|rest| rest.trim_start_matches('/')) else {
            kept.push(mount);
            continue;
        };
        let is_at_usual_place = mount["target"] == format!("/logs/{folder}");
        let (volume, target) = match folder {
            _ if service == MAIN && is_at_usual_place => continue,
            "agent" | "artifacts" => (format!("harbor-{folder}"), mount["target"].clone()),
            // That folder is no volume of its own, so that labctl can replace it by an empty one.
            "verifier" if is_at_usual_place => ("harbor-logs".into(), "/logs".into()),
            _ => {
                return Err(Error::bad_input(format!(
                    "`{service}` can mount the verifier's logs only at /logs/verifier"
                )));
            }
        };
        kept.push(
            json!({"type": "volume", "source": volume, "target": target, "read_only": mount["read_only"] == true}),
        );
    }
    *mounts = kept;
    Ok(())
}

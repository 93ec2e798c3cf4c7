//! Turns a stack's rendered Compose project into that of one worker on one engine.
//!
//! It adds labctl's own part: the project's name, labels, exact image ids, closed networks and volumes.

use super::engine::Engine;
use super::{copied_files, health, logging, networks, sandbox};
use crate::diagnostic::Result;
use crate::model::{Pins, WorkerId};
use crate::runtime::{LAB_LABEL, LaunchOptions, OwningLab, WORKER_LABEL, WorkerOrigin, WorkerSpec, image_names};
use crate::stack::{AGENT_KEY, ComposeProject, ComposeService, SUPPLIES_FOLDER, WORKSPACE, escape_dollars};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

/// The volume for the supplies, which are the prompt, hints and checks that the workspace can read but not change.
const SUPPLIES_VOLUME: &str = "labctl-supplies";

/// The volume for the work folder of a workspace that runs in a sandbox.
const WORK_VOLUME: &str = "labctl-work";

/// The name of a worker's Compose project.
pub fn project_name(worker: &WorkerId) -> String {
    format!("labctl-{worker}")
}

/// The project that Compose is given to start `worker`. Each call chooses new subnets for its networks.
pub fn for_worker(
    spec: &WorkerSpec,
    owner: &OwningLab,
    worker: &WorkerId,
    engine: &Engine,
    launch: &LaunchOptions,
) -> Result<ComposeProject> {
    let mut labels = WorkerOrigin::new(owner, &spec.project.worker_info().work).labels();
    labels.insert(LAB_LABEL.into(), owner.id.to_string());
    labels.insert(WORKER_LABEL.into(), worker.to_string());

    let mut project = spec.project.clone();
    let document = &mut project.document;
    document["name"] = project_name(worker).into();

    for service in spec.project.services() {
        let keys = &mut document["services"][service.name];
        add_labels(keys, &labels);
        use_pinned_image(keys, service, spec.pins)?;
        health::adjust(keys, engine.facts()?, launch.workers_per_machine, launch.ready_timeout);
        health::pace_start(keys, engine.facts()?, launch.workers_per_machine, launch.slack);
        forbid_pull_and_build(keys);
        logging::limit(keys);
    }

    let network_names: BTreeSet<String> = spec.project.services().flat_map(networks::joined_by).collect();
    for name in network_names {
        if !is_external(&spec.project.document["networks"][&name]) {
            let keys = &mut document["networks"][&name];
            add_labels(keys, &labels);
            networks::configure(keys, &name, spec.project, engine)?;
        }
    }

    add_workspace_volumes(document, spec.project);
    copied_files::add(document, spec, &project_name(worker), engine, &labels)?;
    if let Some(volumes) = document["volumes"].as_object_mut() {
        for keys in volumes.values_mut().filter(|keys| !is_external(keys)) {
            add_labels(keys, &labels);
        }
    }

    sandbox::adapt(&mut project, engine)?;
    Ok(project)
}

/// `project`, in which an agent that is to start in its image's own folder has been given that folder.
pub fn with_start_folder(project: &ComposeProject, pins: &Pins, engine: &Engine) -> Result<ComposeProject> {
    let mut resolved = project.clone();
    if project.workspace().has(AGENT_KEY) && project.start_folder().is_none() {
        let path = format!("/images/{}/json", image_names::pinned_image(project.workspace(), pins)?);
        let image = engine.get(&path, "inspect the workspace's image")?.unwrap_or_default();
        let folder = image["Config"]["WorkingDir"].as_str().filter(|folder| !folder.is_empty()).unwrap_or("/");
        resolved.document["services"][WORKSPACE][AGENT_KEY]["folder"] = escape_dollars(folder).into();
    }
    Ok(resolved)
}

/// Marks a service, network or volume as the worker's. labctl finds and removes things by these labels.
fn add_labels(keys: &mut Value, labels: &BTreeMap<String, String>) {
    for (name, value) in labels {
        let value = escape_dollars(value);
        // Compose takes labels as a list or as a mapping.
        match &mut keys["labels"] {
            Value::Array(labels) => labels.push(format!("{name}={value}").into()),
            labels => labels[name] = value.into(),
        }
    }
}

/// Replaces a service's image with the id that `pins` has recorded for it. `x-pinned` says what that id stands for.
fn use_pinned_image(keys: &mut Value, service: ComposeService, pins: &Pins) -> Result<()> {
    keys["x-pinned"] = escape_dollars(&image_names::pin_key(service).to_string()).into();
    keys["image"] = image_names::pinned_image(service, pins)?.into();
    Ok(())
}

/// Keeps Compose from fetching a service's image, which labctl has put on the engine already.
fn forbid_pull_and_build(keys: &mut Value) {
    keys["pull_policy"] = "never".into();
    if let Some(keys) = keys.as_object_mut() {
        keys.shift_remove("build");
    }
}

/// Declares labctl's own volumes in `document`, and mounts them in the workspace after those that `original` gives it.
fn add_workspace_volumes(document: &mut Value, original: &ComposeProject) {
    let workspace = original.workspace();
    let mut mounts: Vec<Value> = workspace.list("volumes").into_iter().cloned().collect();
    mounts.push(format!("{SUPPLIES_VOLUME}:{SUPPLIES_FOLDER}").into());
    // What is written to a sandbox's own root cannot be read from outside it, so the work needs a volume.
    if workspace.has("runtime")
        && let Some(work_folder) = original.unmounted_work_folder()
    {
        mounts.push(json!({"type": "volume", "source": WORK_VOLUME, "target": escape_dollars(&work_folder)}));
        document["volumes"][WORK_VOLUME] = json!({});
    }
    document["services"][WORKSPACE]["volumes"] = mounts.into();
    document["volumes"][SUPPLIES_VOLUME] = json!({});
}

/// Whether a network or volume exists outside the project, so that it is not the worker's to label or change.
fn is_external(keys: &Value) -> bool {
    keys.get("external").is_some_and(|external| external != false)
}

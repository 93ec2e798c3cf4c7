//! Gives a worker its own copy of the files from `templates/` that its services mount.
//!
//! The engine may be on another machine, so nothing of the lab can be mounted. The files are sent into a volume of the
//! worker's. Each mount then names a path in that volume's folder, which works for single files too, on any version of
//! Docker. Each mounted path has a copy of its own there, even if it lies inside another. The engine follows a link in a
//! mount's source on its own machine, so nothing that a service can write may be part of one.

use super::engine::Engine;
use super::http::{Body, Request};
use crate::diagnostic::{ErrorContext, Result};
use crate::files::Archive;
use crate::runtime::{COPY_TIMEOUT, WorkerSpec, image_names};
use crate::stack::{Mount, MountKind, escape_dollars};
use hyper::Method;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::Path;

/// Ends the volume's name, and so is part of the source of each of these mounts.
pub const VOLUME_SUFFIX: &str = "_labctl-copies";

/// Where the volume is mounted while it is filled.
const STAGING_FOLDER: &str = "/labctl-copies";

/// The user and group that the files belong to. It is the usual first user, both of an operator's machine and of images.
const OWNER: u64 = 1000;

const ACTION: &str = "copy the files that the services mount";

/// One file or folder at the top of the volume.
struct MountedCopy {
    name: String,
    is_writable: bool,
}

/// Makes and fills the volume, and points the mounts in `document` at it. Does nothing for a project with no such mount.
pub fn add(
    document: &mut Value,
    spec: &WorkerSpec,
    project_name: &str,
    engine: &Engine,
    labels: &BTreeMap<String, String>,
) -> Result<()> {
    let mounts: Vec<Mount> = spec.project.services().flat_map(|service| service.mounts()).collect();
    let copies = copies_for(&mounts);
    if copies.is_empty() {
        return Ok(());
    }
    let name = format!("{project_name}{VOLUME_SUFFIX}");
    let volume = create(engine, "/volumes/create", &json!({"Name": name, "Labels": labels}))?;
    let folder = volume["Mountpoint"].as_str().ok_or("the volume has no folder").doing(ACTION)?;
    let image = image_names::pinned_image(spec.project.workspace(), spec.pins)?;
    fill_volume(engine, &name, image, labels, &pack(spec, &copies)?)?;

    for service in spec.project.services() {
        // `mounts` starts with the entries of `volumes`, in the same order.
        for (index, mount) in service.mounts().into_iter().enumerate() {
            let MountKind::Copy(path) = &mount.kind else { continue };
            document["services"][service.name]["volumes"][index] = json!({
                "type": "bind",
                "source": escape_dollars(&format!("{folder}/{}", copies[path.as_str()].name)),
                "target": escape_dollars(&mount.target),
                "read_only": mount.read_only,
            });
        }
    }
    Ok(())
}

/// The copy of each mounted path.
fn copies_for(mounts: &[Mount]) -> BTreeMap<&str, MountedCopy> {
    let mut copies = BTreeMap::new();
    for (index, mount) in mounts.iter().enumerate() {
        let MountKind::Copy(path) = &mount.kind else { continue };
        let copy = copies.entry(path.as_str()).or_insert(MountedCopy { name: index.to_string(), is_writable: false });
        copy.is_writable |= !mount.read_only;
    }
    copies
}

/// Packs all the copies. The folders of a writable one are open to every user, since a service's may be any.
fn pack(spec: &WorkerSpec, copies: &BTreeMap<&str, MountedCopy>) -> Result<Archive> {
    Archive::build(|builder| {
        builder.owner = OWNER;
        for (path, MountedCopy { name, is_writable }) in copies {
            builder.folder_mode = if *is_writable { 0o777 } else { 0o755 };
            if let Some(file) = spec.templates.get(path) {
                builder.add_file(Path::new(name), file, file.mode())?;
            } else {
                builder.add_folder(Path::new(name))?;
                builder.add_files(name, &spec.templates.folder(path))?;
            }
        }
        Ok(())
    })
}

/// Unpacks `archive` into a volume. The engine does that only through a container, which need not be started.
fn fill_volume(
    engine: &Engine,
    volume: &str,
    image: &str,
    labels: &BTreeMap<String, String>,
    archive: &Archive,
) -> Result<()> {
    let mount = json!({"Type": "volume", "Source": volume, "Target": STAGING_FOLDER});
    let mut settings = json!({
        "Image": image, "Cmd": ["never-started"], "Labels": labels,
        "HostConfig": {"Mounts": [mount], "NetworkMode": "none"},
    });
    // An image that Compose has built passes a service's name on to its containers.
    settings["Labels"][super::inspect::SERVICE_LABEL] = "".into();
    let container = create(engine, "/containers/create", &settings)?;
    let id = container["Id"].as_str().unwrap_or_default();

    let path = format!("/containers/{id}/archive?path={STAGING_FOLDER}");
    let upload =
        Request { body: Body::Archive(&archive.0), timeout: COPY_TIMEOUT.0, ..Request::new(Method::PUT, &path) };
    engine.require(&upload, ACTION)?;
    engine.require(&Request::new(Method::DELETE, &format!("/containers/{id}?v=1")), ACTION)
}

/// Posts `settings` to the engine, and returns its description of what it has created.
fn create(engine: &Engine, path: &str, settings: &Value) -> Result<Value> {
    let request = Request { body: Body::Json(settings), ..Request::new(Method::POST, path) };
    let answer = engine.call(&request, ACTION, |body| std::io::read_to_string(body))?;
    serde_json::from_str(&answer.ok_or("the image is gone").doing(ACTION)?.doing(ACTION)?).doing(ACTION)
}

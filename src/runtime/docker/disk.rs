//! Measures the disk that a container takes with its volumes.

use super::container::Container;
use super::engine::Engine;
use super::{copied_files, exec};
use crate::diagnostic::Result;
use crate::model::{Cancel, Size};
use crate::runtime::Exec;
use crate::runtime::usage::measure_folders;
use crate::stack::SUPPLIES_FOLDER;
use serde_json::Value;
use std::collections::BTreeSet;

/// A volume as one container mounts it.
pub struct MountedVolume {
    pub name: String,
    /// The path in the container.
    folder: String,
}

/// The volumes that a container can write to. `details` is what `docker inspect` shows of it.
pub fn writable_volumes(details: &Value) -> Vec<MountedVolume> {
    let mut volumes = Vec::new();
    for mount in details["Mounts"].as_array().into_iter().flatten() {
        // A copy of files from the templates is mounted by its path in a volume.
        let copy = mount["Source"].as_str().filter(|source| source.contains(copied_files::VOLUME_SUFFIX));
        if (mount["Type"] == "volume" || copy.is_some())
            && mount["RW"] == true
            && mount["Destination"] != SUPPLIES_FOLDER
            && let (Some(name), Some(folder)) = (copy.or(mount["Name"].as_str()), mount["Destination"].as_str())
        {
            volumes.push(MountedVolume { name: name.into(), folder: folder.into() });
        }
    }
    volumes
}

/// What the container has added to its root file system, and what its writable volumes hold.
///
/// `counted` has the names of the volumes to leave out, and gets those of the ones that are measured here.
pub fn of_container(container: &Container, counted: &mut BTreeSet<String>, cancel: &Cancel) -> Result<Size> {
    let details = container.inspect_with_size()?;
    let mut volumes = writable_volumes(&details);
    volumes.retain(|volume| counted.insert(volume.name.clone()));

    let folders: Vec<String> = volumes.iter().map(|volume| volume.folder.clone()).collect();
    let in_container = |words: Vec<&str>| {
        let du = Exec::new(words);
        exec::command(container, &du, du.arguments.clone())
    };
    let in_volumes = if let Ok(Some(size)) = measure_folders(in_container, &folders, cancel) {
        size
    } else {
        cancel.check()?;
        measure_by_engine(&container.engine, &volumes)?
    };
    Ok(Size(details["SizeRw"].as_u64().unwrap_or(0) + in_volumes.0))
}

/// Asks the engine for the size of volumes. This is only for a container that has stopped or has no `du`, since the
/// engine measures all of its volumes at once, including those of every other user.
fn measure_by_engine(engine: &Engine, volumes: &[MountedVolume]) -> Result<Size> {
    let mut bytes = 0;
    for listed in engine.list("/system/df?type=volume", "measure volumes")? {
        if volumes.iter().any(|volume| listed["Name"] == volume.name) {
            bytes += listed["UsageData"]["Size"].as_u64().unwrap_or(0);
        }
    }
    Ok(Size(bytes))
}

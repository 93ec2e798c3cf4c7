//! Maps the folders that a Compose service mounts to real folders on this machine.

use super::definition::ServiceDefinition;
use super::layout::Layout;
use crate::runtime::user::UserIds;
use crate::stack::{Mount, MountKind};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// How one service is started on this machine, in a sandbox or without one. `bubblewrap` and `unsandboxed` make these.
pub struct Placement {
    /// The command line of the service's first process (its init), up to and including labctl's own program.
    pub launcher: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// The working directory, as the service sees it.
    pub working_dir: String,
    /// The user that the init must become. It is set only for a sandbox that root starts.
    pub user: Option<UserIds>,
    /// The folders that stand in for a tmpfs, and so are emptied before each start.
    pub scratch: Vec<PathBuf>,
}

/// Where a path that a service sees is on this machine.
pub struct Location {
    /// The backing folder of the innermost mount that covers the path.
    pub mount_folder: PathBuf,
    /// The path itself, which is within `mount_folder`.
    pub path: PathBuf,
}

/// The folder on this machine that holds a mount's files.
pub fn backing_folder(layout: &Layout, definition: &ServiceDefinition, mount: &Mount) -> PathBuf {
    match &mount.kind {
        MountKind::Volume(Some(name)) => layout.volume(name),
        MountKind::Host(source) => source.into(),
        MountKind::Volume(None) | MountKind::Tmpfs(_) | MountKind::Copy(_) => {
            // The folder for `/var/cache` is called `var-cache`.
            layout.service_folder(&definition.name, &mount.target.replace('/', "-")[1..])
        }
    }
}

/// Finds a service's `path` on this machine. `None` if none of its mounts covers the path.
pub fn locate(layout: &Layout, definition: &ServiceDefinition, path: &str) -> Option<Location> {
    // Inner mounts are listed last.
    definition.mounts.iter().rev().find_map(|mount| {
        let rest = Path::new(path).strip_prefix(&mount.target).ok()?;
        let mount_folder = backing_folder(layout, definition, mount);
        // Collecting the components drops the slash that joining an empty `rest` adds.
        let path = mount_folder.join(rest).components().collect();
        Some(Location { mount_folder, path })
    })
}

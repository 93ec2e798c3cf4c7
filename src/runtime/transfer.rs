//! Puts files into a worker and takes them away again, in the same way on every runtime.
//!
//! The workspace is the service that the agent runs in. Its supplies are the read-only folder with the prompt, the
//! hints and the checks.

use super::destination::Destination;
use super::exec::Exec;
use super::interface::WorkerHandle;
use crate::diagnostic::Result;
use crate::files::Archive;
use crate::model::{Span, WorkerInfo};
use crate::process::Command;

/// How long a copy into or out of a worker may take.
pub const COPY_TIMEOUT: Span = Span::seconds(15 * 60);

/// Unpacks an archive into one of the worker's folders.
pub fn put(worker: &dyn WorkerHandle, info: &WorkerInfo, destination: Destination, archive: Archive) -> Result<()> {
    match destination {
        // From inside the workspace, so that the files belong to its user, and a link that a service has planted
        // leads nowhere that the service could not write to already.
        Destination::Work => unpack(|tar| worker.command(&Exec::new(tar).run_as_agent(info)), &info.work, archive),
        Destination::ReadOnly(folder) => worker.put_read_only(info, folder, archive),
    }
}

/// Unpacks an archive into `folder` with `tar`.
///
/// `in_container` turns a command line into a command that runs it in the worker.
pub fn unpack(in_container: impl FnOnce([&str; 7]) -> Result<Command>, folder: &str, archive: Archive) -> Result<()> {
    // With `-o` the files belong to whoever runs tar, and not to the owner that the archive names.
    let tar = in_container(["tar", "-x", "-o", "-f", "-", "-C", folder])?;
    tar.input(archive.0).timeout(COPY_TIMEOUT).capture()?.required_to("copy files into the workspace")?;
    Ok(())
}

/// Deletes from the supplies folder of a running workspace everything whose name begins with `prefix`.
///
/// The prefix becomes part of a shell script, so it must be a plain word that labctl has made.
pub fn remove_supplies(worker: &dyn WorkerHandle, info: &WorkerInfo, prefix: &str) -> Result<()> {
    // Checks may have made their own folder read-only.
    let make_writable = format!(r#"for path in "$0"/{prefix}*; do [ -L "$path" ] || chmod -R u+rwX "$path"; done"#);
    let script = format!(r#"{make_writable} 2>/dev/null; rm -rf "$0"/{prefix}*"#);
    worker.script_on_supplies(info, &script)?.capture()?.required_to("take the checks out of the workspace")?;
    Ok(())
}

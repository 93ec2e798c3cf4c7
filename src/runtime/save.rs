//! Saves an agent's work folder on the runtimes that can only give it as one tar stream.
//!
//! A file over the size limit is not saved, but its bytes must still be read from the stream. The saver stops after it
//! has thrown away 256 MiB in this way. The large files are then deleted from the worker, and the folder is read again.

use super::{COPY_TIMEOUT, Exec, WorkerHandle};
use crate::diagnostic::{ErrorContext, Result};
use crate::files::Saver;
use crate::model::{Size, WorkerInfo};
use std::io;
use std::path::{Path, PathBuf};

/// The reason that is recorded for the entry at which the saver gave up.
pub const GAVE_UP_REASON: &str = "too much was over the size limits, so neither this nor anything after it was saved";

/// The result of reading a work folder: `None` if there is no such folder, `Some(Ok(None))` if it was read to the end,
/// and `Some(Ok(Some(name)))` if the saver stopped at that entry.
pub type WorkFolderRead = Option<io::Result<Option<PathBuf>>>;

/// Saves the work folder of a stopped workspace, which is the service that the agent ran in.
///
/// `read_archive` gives the folder's tar stream to the saver. It may be called twice.
pub fn save(
    worker: &dyn WorkerHandle,
    info: &WorkerInfo,
    saver: &mut Saver,
    read_archive: impl Fn(&mut Saver) -> Result<WorkFolderRead>,
) -> Result<()> {
    // Returns the name at which the saver gave up, if it did.
    let copy = |saver: &mut Saver| match read_archive(saver)? {
        Some(result) => result.doing("save the work"),
        None => {
            saver.omit(Path::new(&info.work), "the work folder itself is gone");
            Ok(None)
        }
    };
    let Some(gave_up_at) = copy(saver)? else { return Ok(()) };

    let max_file = saver.max_file();
    let deleted = delete_files_larger_than(worker, max_file);
    worker.stop_workspace()?;
    let Ok(deleted) = deleted else {
        // The runtime could stop the workspace, so it is the workspace that cannot run commands. Keep what was saved.
        saver.omit(&gave_up_at, GAVE_UP_REASON);
        return Ok(());
    };

    saver.start_over().doing("save the work")?;
    for name in deleted.lines() {
        saver.omit(Path::new(name), &format!("it exceeds the cap of {max_file} for one file"));
    }
    if let Some(gave_up_at) = copy(saver)? {
        saver.omit(&gave_up_at, GAVE_UP_REASON);
    }
    Ok(())
}

/// Starts the workspace, and deletes the large files in its work folder. Returns their names, one on each line.
fn delete_files_larger_than(worker: &dyn WorkerHandle, limit: Size) -> Result<String> {
    let size = format!("+{}c", limit.0);
    let find = Exec::new(["find", ".", "-type", "f", "-size", &size, "-print", "-exec", "rm", "-f", "{}", "+"]);
    worker.start_workspace()?;
    Ok(worker.command(&find)?.timeout(COPY_TIMEOUT).capture()?.stdout)
}

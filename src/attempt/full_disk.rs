//! Finds out whether the disk that holds a worker's files is full, and whether that worker has filled it.
//!
//! An agent or its checks cannot write then. That must not become a `fail`, but an agent must not be able to bring it
//! about as an excuse either. Only a disk of this machine can be measured.

use super::worker::Worker;
use crate::files;
use crate::model::Size;
use crate::outcome::DiskFiller;

/// Who has filled the disk. `None` if it has room, or cannot be measured.
///
/// Call this only when nothing in the workspace needs to go on, since it stops the workspace if the disk is full.
pub fn filler(worker: &Worker) -> Option<DiskFiller> {
    let disk = worker.context.runtime_info.worker_disk.as_ref()?;
    let free_at_start = worker.free_disk_at_start?;
    if !files::is_disk_full(disk) {
        return None;
    }
    let stop_and_look_again = || {
        let _ = worker.stop_workspace();
        files::is_disk_full(disk)
    };
    Some(find_filler(free_at_start, || bytes_taken(worker), stop_and_look_again))
}

/// Decides who has filled a full disk. `measure` gives the bytes that the worker has written, and `stop` ends the
/// workspace's processes and says whether the disk is still full.
fn find_filler(free_at_start: Size, measure: impl Fn() -> Option<u64>, stop: impl FnOnce() -> bool) -> DiskFiller {
    let is_much = |taken: u64| taken >= free_at_start.0 / 2;
    let taken = measure();
    if taken.is_some_and(is_much) {
        return DiskFiller::ThisWorker;
    }
    // A file that has been deleted but is still open is not measured. Ending its process frees it.
    if !stop() {
        return DiskFiller::ThisWorker;
    }
    // The agent's processes may have spoilt the first measurement. They cannot spoil this one, so if it fails too, the
    // fault is the runtime's.
    if taken.or_else(measure).is_some_and(is_much) { DiskFiller::ThisWorker } else { DiskFiller::SomethingElse }
}

/// How much the worker's workspace and services have written.
fn bytes_taken(worker: &Worker) -> Option<u64> {
    let handle = worker.handle();
    let workspace = handle.disk_used(&worker.cancel).ok()?;
    let services = handle.services_disk_used(&worker.cancel).ok()?;
    Some(workspace.0 + services.values().map(|size| size.0).sum::<u64>())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    #[test]
    fn a_worker_is_blamed_only_for_what_it_is_seen_to_have_written() {
        for (while_running, once_stopped, is_still_full, expected) in [
            (Some(60), None, true, DiskFiller::ThisWorker),
            (Some(1), None, false, DiskFiller::ThisWorker),
            (Some(1), None, true, DiskFiller::SomethingElse),
            (None, Some(60), true, DiskFiller::ThisWorker),
            (None, Some(1), true, DiskFiller::SomethingElse),
            (None, None, true, DiskFiller::SomethingElse),
        ] {
            let taken = Cell::new(while_running);
            let stop = || {
                taken.set(once_stopped);
                is_still_full
            };
            assert_eq!(find_filler(Size(100), || taken.get(), stop), expected, "{while_running:?} {once_stopped:?}");
        }
    }
}

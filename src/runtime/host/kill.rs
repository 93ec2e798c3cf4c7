//! Kills every process of a worker or a service.
//!
//! No pid is ever stored. A process is found by a marker in its environment (see `processes`), or by descending from
//! one that has it. On Linux a service's init adopts orphans, so `setsid` and `env -i` hide nothing.

use super::processes::{is_marked, snapshot, with_descendants};
use crate::diagnostic::{Error, Result};
use crate::model::AwakeInstant;
use nix::sys::signal::Signal;
use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, UpdateKind};

/// How long processes may take to die before that is an error.
const KILL_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(2);

/// Kills every other process that has `marker`, with its descendants.
pub fn all_marked(marker: &str) -> Result<()> {
    kill_trees(|process| is_marked(process, marker) && process.pid().as_u32() != std::process::id())
}

/// Kills the members of a cgroup, with their descendants. This finds those that have lost both marker and init.
pub fn all_in_cgroup(folder: &Path) -> Result<()> {
    let members = || std::fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    kill_trees(|process| members().lines().any(|pid| pid.parse() == Ok(process.pid().as_u32())))
}

/// Kills everything that descends from this process.
pub fn own_descendants() -> Result<()> {
    kill_trees(|process| process.parent() == Some(Pid::from_u32(std::process::id())))
}

/// Kills the processes that `is_selected` picks and all their descendants, and returns once none is alive.
fn kill_trees(is_selected: impl Fn(&Process) -> bool) -> Result<()> {
    let started = AwakeInstant::now();
    loop {
        let system = snapshot(ProcessesToUpdate::All, ProcessRefreshKind::nothing().with_environ(UpdateKind::Always));
        let members = with_descendants(&system, &is_selected);
        let pids: HashSet<Pid> = members.iter().map(|process| process.pid()).collect();
        let is_alive = |process: &&Process| !matches!(process.status(), ProcessStatus::Zombie | ProcessStatus::Dead);
        let (living, dead): (Vec<&Process>, Vec<&Process>) = members.into_iter().partition(is_alive);
        // A process whose first thread has ended looks dead while its others run on.
        for process in dead {
            signal(process, Signal::SIGKILL);
        }
        let Some(survivor) = living.first() else { return Ok(()) };
        if started.elapsed() > KILL_TIMEOUT {
            return Err(Error::broken(format!(
                "could not end the process {} ({})",
                survivor.pid(),
                survivor.name().display()
            )));
        }
        // The root of each tree is stopped at first and killed last, so that it still adopts whatever is forked
        // meanwhile.
        let (descendants, roots): (Vec<&Process>, Vec<&Process>) =
            living.iter().partition(|process| process.parent().is_some_and(|parent| pids.contains(&parent)));
        let signal_run_as_roots = if descendants.is_empty() { Signal::SIGKILL } else { Signal::SIGSTOP };
        for process in roots {
            signal(process, signal_run_as_roots);
        }
        for process in descendants {
            signal(process, Signal::SIGKILL);
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
}

/// Signals a process, unless its pid has gone to another process since it was seen.
///
/// On Linux a pidfd is opened before that check, so the pid cannot change hands between the check and the signal.
/// Where there are no pidfds, the signal goes to the bare pid.
fn signal(process: &Process, signal: Signal) {
    let pid = process.pid();
    let is_same_process = || {
        snapshot(ProcessesToUpdate::Some(&[pid]), ProcessRefreshKind::nothing())
            .process(pid)
            .is_some_and(|current| current.start_time() == process.start_time())
    };
    #[cfg(target_os = "linux")]
    {
        use nix::libc::{SYS_pidfd_open, SYS_pidfd_send_signal, syscall};
        use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
        // SAFETY: the call takes two integers and returns a new descriptor or -1.
        let opened = unsafe { syscall(SYS_pidfd_open, pid.as_u32(), 0) };
        if let Ok(descriptor @ 0..) = i32::try_from(opened) {
            // SAFETY: nothing else owns the new descriptor.
            let pidfd = unsafe { OwnedFd::from_raw_fd(descriptor) };
            if is_same_process() {
                // SAFETY: the descriptor is open, and a null pointer asks for no extra information.
                unsafe { syscall(SYS_pidfd_send_signal, pidfd.as_raw_fd(), signal as i32, std::ptr::null::<u8>(), 0) };
            }
            return;
        }
    }
    if is_same_process() {
        let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid.as_u32().cast_signed()), signal);
    }
}

//! Ends every process of a worker or a service.
//!
//! No pid is ever stored. A process is found by a marker in its environment, or by descending from
//! one that has it; on Linux a service's init adopts orphans, so `setsid` and `env -i` hide nothing.

use crate::diagnostic::{Error, Result};
use crate::model::WorkerId;
use nix::sys::signal::Signal;
use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

pub const MARKER: &str = "LABCTL_WORKER";

/// With no service, it is the start of the marker of every service.
pub fn marker(worker: &WorkerId, service: &str) -> String {
    if service.is_empty() { format!("{worker}/") } else { format!("{worker}/{service}/") }
}

pub fn is_marked(process: &Process, marker: &str) -> bool {
    let variable = format!("{MARKER}={marker}");
    process.environ().iter().any(|pair| pair.as_encoded_bytes().starts_with(variable.as_bytes()))
}

pub fn all_marked(marker: &str) -> Result<()> {
    all_below(|process| is_marked(process, marker) && process.pid().as_u32() != std::process::id())
}

/// For what has lost both its marker and its init.
pub fn all_in_cgroup(folder: &Path) -> Result<()> {
    let members = || std::fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    all_below(|process| members().lines().any(|pid| pid.parse() == Ok(process.pid().as_u32())))
}

pub fn own_descendants() -> Result<()> {
    all_below(|process| process.parent() == Some(Pid::from_u32(std::process::id())))
}

/// The processes that `is_wanted` picks, with all their descendants.
pub fn family(system: &System, is_wanted: impl Fn(&Process) -> bool) -> Vec<&Process> {
    let (mut members, others): (Vec<&Process>, Vec<&Process>) =
        system.processes().values().partition(|process| is_wanted(process));
    let mut children: HashMap<Option<Pid>, Vec<&Process>> = HashMap::new();
    for process in others {
        children.entry(process.parent()).or_default().push(process);
    }
    let mut next = 0;
    while let Some(process) = members.get(next) {
        members.extend(children.remove(&Some(process.pid())).unwrap_or_default());
        next += 1;
    }
    members
}

fn all_below(is_wanted: impl Fn(&Process) -> bool) -> Result<()> {
    let started = Instant::now();
    loop {
        let system = snapshot(ProcessesToUpdate::All, ProcessRefreshKind::nothing().with_environ(UpdateKind::Always));
        let members = family(&system, &is_wanted);
        let pids: HashSet<Pid> = members.iter().map(|process| process.pid()).collect();
        let is_alive = |process: &&Process| !matches!(process.status(), ProcessStatus::Zombie | ProcessStatus::Dead);
        let (living, dead): (Vec<&Process>, Vec<&Process>) = members.into_iter().partition(is_alive);
        // A process whose first thread has ended looks dead while its others run on.
        dead.iter().for_each(|process| signal(process, Signal::SIGKILL));
        let Some(survivor) = living.first() else { return Ok(()) };
        if started.elapsed() > Duration::from_secs(60) {
            return Err(Error::broken(format!(
                "could not end the process {} ({})",
                survivor.pid(),
                survivor.name().display()
            )));
        }
        // The topmost are frozen and go last, so that they still adopt whatever is forked meanwhile.
        let (below, topmost): (Vec<&Process>, Vec<&Process>) =
            living.iter().partition(|one| one.parent().is_some_and(|parent| pids.contains(&parent)));
        topmost
            .iter()
            .for_each(|process| signal(process, if below.is_empty() { Signal::SIGKILL } else { Signal::SIGSTOP }));
        below.iter().for_each(|process| signal(process, Signal::SIGKILL));
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub fn snapshot(which: ProcessesToUpdate, facts: ProcessRefreshKind) -> System {
    // Otherwise it keeps a file open for every process.
    sysinfo::set_open_files_limit(0);
    let mut system = System::new();
    system.refresh_processes_specifics(which, true, facts.without_tasks());
    system
}

/// Signals a process unless its pid has gone to another since it was seen.
fn signal(process: &Process, signal: Signal) {
    let pid = process.pid();
    let is_same = || {
        snapshot(ProcessesToUpdate::Some(&[pid]), ProcessRefreshKind::nothing())
            .process(pid)
            .is_some_and(|now| now.start_time() == process.start_time())
    };
    #[cfg(target_os = "linux")]
    {
        use nix::libc::{SYS_pidfd_open, SYS_pidfd_send_signal, syscall};
        use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
        // SAFETY: the call takes two integers and returns a new descriptor or -1.
        let opened = unsafe { syscall(SYS_pidfd_open, pid.as_u32(), 0) };
        if let Ok(descriptor @ 0..) = i32::try_from(opened) {
            // SAFETY: nothing else owns the new descriptor.
            let handle = unsafe { OwnedFd::from_raw_fd(descriptor) };
            if is_same() {
                // SAFETY: the descriptor is open, and a null pointer asks for no extra information.
                unsafe { syscall(SYS_pidfd_send_signal, handle.as_raw_fd(), signal as i32, std::ptr::null::<u8>(), 0) };
            }
            return;
        }
    }
    if is_same() {
        let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid.as_u32().cast_signed()), signal);
    }
}

/// Reaps the dead that a service's init left to this process, since they still count against its pids.
pub fn reap_adopted() {
    let (system, own) =
        (snapshot(ProcessesToUpdate::All, ProcessRefreshKind::nothing()), Pid::from_u32(std::process::id()));
    let own_session = system.process(own).and_then(Process::session_id);
    // Children in this session are waited for by whoever started them.
    for orphan in system.processes().values().filter(|one| one.parent() == Some(own) && one.session_id() != own_session)
    {
        let pid = nix::unistd::Pid::from_raw(orphan.pid().as_u32().cast_signed());
        let _ = nix::sys::wait::waitpid(pid, Some(nix::sys::wait::WaitPidFlag::WNOHANG));
    }
}

/// Makes this process the parent of its orphaned descendants, where the system can.
pub fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_child_subreaper(true);
}

//! Reads a child process's output until it ends or has to be killed.
//!
//! No thread watches the child. Whoever reads its stdout also collects its stderr, and checks its deadline and its
//! cancel between reads. The child has a process group of its own, so that a kill reaches its children too.

use crate::model::{AwakeInstant, Cancel};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::time::Duration;

/// How much of the end of stderr is kept.
const MAX_STDERR_BYTES: usize = 16 << 10;

/// The bounds of the wait between checks of the deadline and the cancel.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The extra time for reading the last output of a child that is found to have ended when its deadline passes.
const FINAL_READ_TIMEOUT: Duration = Duration::from_secs(2);

/// The process group of every child that has been started and not yet finished with.
static LIVE_GROUPS: Mutex<BTreeSet<Pid>> = Mutex::new(BTreeSet::new());

/// How a child process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Its exit status as a shell reports it: 128 plus the signal for a killed process.
    Status(i32),
    TimedOut,
    Cancelled,
    /// Killed because its reader stopped before the end of its output.
    Abandoned,
}

/// When to kill a child.
pub struct StopConditions {
    pub deadline: AwakeInstant,
    pub cancel: Cancel,
    /// How long the child may go on after `cancel` is requested.
    pub grace: Duration,
}

/// Where a child's stderr goes.
#[derive(Clone, Copy)]
pub enum StderrMode {
    /// To a pipe of its own.
    Separate,
    /// To the same pipe as stdout.
    Merged,
}

/// What `Running::finish` returns.
pub struct Ended {
    pub exit: Exit,
    /// The end of what the child wrote to stderr.
    pub stderr: String,
}

/// A child process. Reading from this gives its stdout.
pub struct Running {
    handle: duct::Handle,
    group: Pid,
    /// `None` once it is closed.
    stdout: Option<PipeReader>,
    /// `None` once it is closed, or if it is merged with stdout.
    stderr: Option<PipeReader>,
    stderr_tail: Vec<u8>,
    stop: StopConditions,
    /// When the cancel was first noticed. The grace period counts from then.
    cancelled_at: Option<AwakeInstant>,
    /// Whether the child has had its `FINAL_READ_TIMEOUT`, which it gets only once.
    is_deadline_extended: bool,
    /// Why labctl killed the child, if it did.
    kill_reason: Option<Exit>,
}

/// Which of a child's pipes can be read without blocking.
#[derive(Clone, Copy)]
struct ReadyPipes {
    stdout: bool,
    stderr: bool,
}

impl ReadyPipes {
    fn is_empty(self) -> bool {
        !self.stdout && !self.stderr
    }
}

/// Kills every child, for when labctl must exit at once. The terminal's Ctrl-C does not reach their process groups.
pub fn kill_all_children() {
    for group in LIVE_GROUPS.lock().iter() {
        let _ = killpg(*group, Signal::SIGKILL);
    }
}

impl Running {
    pub fn start(expression: duct::Expression, stderr_mode: StderrMode, stop: StopConditions) -> io::Result<Self> {
        let (stdout, stdout_writer) = io::pipe()?;
        let (stderr, stderr_writer) = match stderr_mode {
            StderrMode::Separate => {
                let (reader, writer) = io::pipe()?;
                (Some(reader), writer)
            }
            StderrMode::Merged => (None, stdout_writer.try_clone()?),
        };
        let handle = expression
            .stdout_file(stdout_writer)
            .stderr_file(stderr_writer)
            .before_spawn(|command| {
                command.process_group(0);
                Ok(())
            })
            .start()?;
        let group = Pid::from_raw(handle.pids()[0].cast_signed());
        LIVE_GROUPS.lock().insert(group);
        Ok(Self {
            handle,
            group,
            stdout: Some(stdout),
            stderr,
            stderr_tail: Vec::new(),
            stop,
            cancelled_at: None,
            is_deadline_extended: false,
            kill_reason: None,
        })
    }

    pub fn set_stop_conditions(&mut self, stop: StopConditions) {
        self.stop = stop;
    }

    pub fn has_ended(&self) -> bool {
        self.handle.try_wait().is_ok_and(|ended| ended.is_some())
    }

    /// Waits for the child to end. If its stdout has not been read to the end, it is killed first.
    pub fn finish(mut self) -> io::Result<Ended> {
        let exit = self.wait();
        LIVE_GROUPS.lock().remove(&self.group);
        Ok(Ended { exit: exit?, stderr: String::from_utf8_lossy(&self.stderr_tail).into_owned() })
    }

    fn wait(&mut self) -> io::Result<Exit> {
        if self.stdout.take().is_some() {
            self.kill(Exit::Abandoned);
        }
        while self.stderr.is_some() && !self.kill_if_due() {
            self.read_available(&mut [])?;
        }
        loop {
            if let Some(output) = self.handle.wait_timeout(MIN_POLL_INTERVAL)? {
                let status = output.status.code().or(output.status.signal().map(|signal| 128 + signal));
                return Ok(self.kill_reason.unwrap_or(Exit::Status(status.unwrap_or(1))));
            }
            self.kill_if_due();
        }
    }

    /// Kills the child's process group, unless that has been done. The first reason is the one that is reported.
    fn kill(&mut self, reason: Exit) {
        if self.kill_reason.is_none() {
            self.kill_reason = Some(reason);
            let _ = killpg(self.group, Signal::SIGKILL);
        }
    }

    /// Kills the child if it is cancelled or out of time. Returns whether it has been killed, by this call or earlier.
    fn kill_if_due(&mut self) -> bool {
        if self.stop.cancel.is_requested()
            && self.cancelled_at.get_or_insert_with(AwakeInstant::now).elapsed() >= self.stop.grace
        {
            self.kill(Exit::Cancelled);
        } else if AwakeInstant::now() >= self.stop.deadline {
            // The child may have ended in good time while labctl itself was suspended.
            if !self.is_deadline_extended && self.has_ended() {
                self.is_deadline_extended = true;
                self.stop.deadline = AwakeInstant::now() + FINAL_READ_TIMEOUT;
            } else {
                self.kill(Exit::TimedOut);
            }
        }
        self.kill_reason.is_some()
    }

    /// Waits briefly for output on either pipe, and reads it. Returns how many bytes of stdout it put in `buffer`.
    fn read_available(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut ready = self.ready_pipes(poll_interval())?;
        if ready.is_empty() && self.handle.try_wait()?.is_some() {
            // The child may have written its last output between the poll and its end.
            ready = self.ready_pipes(Duration::ZERO)?;
            if ready.is_empty() {
                // Only a process that the child left behind can still hold the pipes.
                let _ = killpg(self.group, Signal::SIGKILL);
                self.stdout = None;
                self.stderr = None;
                return Ok(0);
            }
        }
        if ready.stderr {
            let mut chunk = [0; 4096];
            let count = read_or_close(&mut self.stderr, &mut chunk)?;
            self.stderr_tail.extend(&chunk[..count]);
            let excess = self.stderr_tail.len().saturating_sub(MAX_STDERR_BYTES);
            self.stderr_tail.drain(..excess);
        }
        if ready.stdout { read_or_close(&mut self.stdout, buffer) } else { Ok(0) }
    }

    /// Waits up to `timeout` for a pipe to have output or to reach its end.
    fn ready_pipes(&self, timeout: Duration) -> io::Result<ReadyPipes> {
        let pipes = [&self.stdout, &self.stderr];
        let mut open: Vec<_> =
            pipes.into_iter().flatten().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN)).collect();
        while let Err(cause) = poll(&mut open, PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX)) {
            if cause != nix::errno::Errno::EINTR {
                return Err(cause.into());
            }
        }
        // Only the open pipes were polled, so only they have an answer.
        let mut answers = open.iter().map(|pipe| pipe.any().unwrap_or(true));
        let stdout = self.stdout.is_some() && answers.next().unwrap_or(false);
        let stderr = self.stderr.is_some() && answers.next().unwrap_or(false);
        Ok(ReadyPipes { stdout, stderr })
    }
}

/// How long to wait for output between checks of the deadline and the cancel. It is half a millisecond for each child,
/// since a thousand threads that wake twenty times a second would take most of a CPU.
fn poll_interval() -> Duration {
    let children = LIVE_GROUPS.lock().len() as u64;
    Duration::from_micros(500 * children).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)
}

/// Reads from a pipe, and closes it if it has reached its end.
fn read_or_close(pipe: &mut Option<PipeReader>, buffer: &mut [u8]) -> io::Result<usize> {
    let Some(reader) = pipe else { return Ok(0) };
    let count = reader.read(buffer)?;
    if count == 0 {
        *pipe = None;
    }
    Ok(count)
}

/// The stream ends when stdout does, or when the child is killed. `finish` tells which it was.
impl Read for Running {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.stdout.is_some() && !buffer.is_empty() && !self.kill_if_due() {
            let count = self.read_available(buffer)?;
            if count > 0 {
                return Ok(count);
            }
        }
        Ok(0)
    }
}

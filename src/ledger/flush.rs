//! Forces the ledger's commits onto the disk, with one flush for all that are waiting.
//!
//! SQLite appends each commit to its write-ahead log. Left to itself it flushes that log before it gives the connection
//! back, so that every other thread waits for the disk too. Here a writer flushes after it has given the connection up.

use nix::errno::Errno;
use parking_lot::Mutex;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

pub struct LogFlusher {
    /// The write-ahead log. SQLite holds no lock on it that closing it here could release.
    path: PathBuf,
    /// How many commits have been made.
    committed: AtomicU64,
    /// It is locked during a flush.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The log, from the first flush on.
    file: Option<File>,
    /// How many commits are on the disk.
    flushed: u64,
    /// Why a flush has failed. The kernel may then drop what it could not write, and let the next flush succeed.
    failure: Option<Errno>,
}

impl LogFlusher {
    pub fn new(path: PathBuf) -> Self {
        Self { path, committed: AtomicU64::new(0), state: Mutex::default() }
    }

    /// Call this after a commit. It returns once that commit is on the disk. Once it has failed, it always does.
    pub fn flush(&self) -> io::Result<()> {
        // `File::sync_all` would also empty the drive's own cache on macOS, which SQLite does not wait for.
        self.flush_with(|file| nix::unistd::fsync(file))
    }

    fn flush_with(&self, sync: impl FnOnce(&File) -> nix::Result<()>) -> io::Result<()> {
        let own_commit = self.committed.fetch_add(1, SeqCst) + 1;
        let state = &mut *self.state.lock();
        if state.flushed >= own_commit {
            return Ok(());
        }
        if state.failure.is_none() {
            let file = match &state.file {
                Some(file) => file,
                None => state.file.insert(File::open(&self.path)?),
            };
            // A commit that is made during the flush may not be part of it.
            let committed = self.committed.load(SeqCst);
            match sync(file) {
                Ok(()) => state.flushed = committed,
                Err(cause) => state.failure = Some(cause),
            }
        }
        state.failure.map_or(Ok(()), |cause| Err(cause.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commits_that_are_made_during_a_flush_share_the_next_one() {
        let flusher = LogFlusher::new("/dev/null".into());
        let later_flushes = AtomicU64::new(0);
        let count_flush = |_: &File| {
            later_flushes.fetch_add(1, SeqCst);
            Ok(())
        };
        std::thread::scope(|scope| {
            let flush_while_five_commit = |_: &File| {
                for _ in 0..5 {
                    scope.spawn(|| flusher.flush_with(count_flush).unwrap());
                }
                while flusher.committed.load(SeqCst) < 6 {
                    std::thread::yield_now();
                }
                Ok(())
            };
            flusher.flush_with(flush_while_five_commit).unwrap();
        });
        assert_eq!(later_flushes.load(SeqCst), 1);
    }

    #[test]
    fn no_flush_succeeds_after_one_has_failed() {
        let flusher = LogFlusher::new("/dev/null".into());
        assert!(flusher.flush_with(|_| Ok(())).is_ok());
        assert!(flusher.flush_with(|_| Err(Errno::EIO)).is_err());
        assert!(flusher.flush_with(|_| Ok(())).is_err());
    }
}

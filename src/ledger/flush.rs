//! Forces the ledger's commits onto the disk, with one flush for all that are waiting.
//!
//! SQLite appends each commit to its write-ahead log. Left to itself it flushes that log before it gives the connection
//! back, so that every other thread waits for the disk too. Here a writer flushes after it has given the connection up.

use parking_lot::Mutex;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

pub struct LogFlusher {
    /// The write-ahead log. SQLite holds no lock on it that closing it here could release.
    log: PathBuf,
    /// How many commits have been made.
    committed: AtomicU64,
    /// How many of them are on the disk. It is locked during a flush.
    flushed: Mutex<u64>,
}

impl LogFlusher {
    pub fn new(log: PathBuf) -> Self {
        Self { log, committed: AtomicU64::new(0), flushed: Mutex::new(0) }
    }

    /// Call this after a commit. It returns once that commit is on the disk.
    pub fn flush(&self) -> io::Result<()> {
        // `File::sync_all` would also empty the drive's own cache on macOS, which SQLite does not wait for.
        self.flush_with(|| Ok(nix::unistd::fsync(File::open(&self.log)?)?))
    }

    fn flush_with(&self, sync: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let own_commit = self.committed.fetch_add(1, SeqCst) + 1;
        let mut flushed = self.flushed.lock();
        if *flushed < own_commit {
            // A commit that is made during the flush may not be part of it.
            let committed = self.committed.load(SeqCst);
            sync()?;
            *flushed = committed;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commits_that_are_made_during_a_flush_share_the_next_one() {
        let flusher = LogFlusher::new(PathBuf::new());
        let later_flushes = AtomicU64::new(0);
        let count_flush = || {
            later_flushes.fetch_add(1, SeqCst);
            Ok(())
        };
        std::thread::scope(|scope| {
            let flush_while_five_commit = || {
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
    fn a_flush_that_fails_is_reported_and_counts_for_no_commit() {
        let flusher = LogFlusher::new("/nowhere/ledger.db-wal".into());
        assert!(flusher.flush().is_err());
        assert_eq!(*flusher.flushed.lock(), 0);
    }
}

//! Deletes the files of old attempts to free disk space, for `labctl gc --older-than`.
//!
//! A [`Runner`] is this labctl process in its role as the owner of attempts.

use super::Runner;
use crate::diagnostic::{ErrorContext, Result};
use crate::files;
use crate::model::{AttemptId, Span, Time};
use std::collections::BTreeSet;

/// How many old attempts have lost their files, and how many have kept them.
pub struct FreedAttempts {
    pub freed: usize,
    pub kept: usize,
}

impl Runner<'_> {
    /// Deletes the folders of attempts older than `age` and of their workers, and keeps their rows in the ledger.
    /// The attempts in `cited` keep their files.
    pub fn free_older_than(&self, age: Span, cited: &BTreeSet<AttemptId>) -> Result<FreedAttempts> {
        let old = self.ledger.freeable_attempts(Time::now() - age.0)?;
        let (kept, attempts): (Vec<_>, Vec<_>) = old.into_iter().partition(|attempt| cited.contains(attempt));
        for attempt in &attempts {
            self.cancel.check()?;
            // Recorded first, so that no row ever points at a half-deleted folder.
            self.ledger.record_freed(attempt)?;
            let workers = self.ledger.workers_of(attempt)?;
            let worker_folders = workers.iter().map(|worker| self.lab.worker_folder(worker));
            for folder in worker_folders.chain([self.ledger.attempt_folder(attempt)]) {
                files::remove_tree(&folder).doing(format!("remove {}", folder.display()))?;
            }
        }
        Ok(FreedAttempts { freed: attempts.len(), kept: kept.len() })
    }
}

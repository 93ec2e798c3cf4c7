//! Deletes batches with the files that only they used, for `labctl rm`.

use super::require_idle;
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::files;
use crate::lab::Lab;
use crate::ledger::{BatchFiles, Ledger};
use crate::model::{BatchId, Size};
use std::fs;
use std::path::PathBuf;

/// What deleting some batches would take with it. Making one changes nothing.
pub struct BatchRemoval<'a> {
    lab: &'a Lab,
    ledger: &'a Ledger,
    /// The batches that were named, followed by their parts, their reviews and the regrades that have graded nothing else.
    pub batches: Vec<BatchId>,
    /// What these batches have and no other has.
    pub files: BatchFiles,
}

impl<'a> BatchRemoval<'a> {
    /// Fails if any of the batches is in use, or is a regrade whose verdicts another batch has.
    pub fn plan(lab: &'a Lab, ledger: &'a Ledger, named: &[BatchId]) -> Result<Self> {
        // A batch that the ledger lacks may use the same frozen files.
        ledger.require_up_to_date()?;
        let mut named = named.to_vec();
        for batch in named.clone() {
            let parts = Vec::from_iter(ledger.parts_of(&batch)?.into_iter().filter(|part| !named.contains(part)));
            named.extend(parts);
        }
        let named = &named;
        let mut batches = named.clone();
        for batch in named {
            // A reviewer's batch holds copies of the transcripts.
            batches.extend(ledger.reviews_of(batch)?.into_iter().filter(|review| !named.contains(review)));
        }
        for regrade in ledger.regrades_of(named)? {
            let has_graded_others = ledger.batches_graded_by(&regrade)?.iter().any(|graded| !named.contains(graded));
            if !has_graded_others && !batches.contains(&regrade) {
                batches.push(regrade);
            }
        }
        for batch in &batches {
            require_idle(ledger, batch)?;
            if let Some(graded) = ledger.batches_graded_by(batch)?.iter().find(|graded| !batches.contains(graded)) {
                return Err(Error::bad_input(format!(
                    "the batch {batch} is a regrade, and {graded} has verdicts from it"
                ))
                .hint(format!("it is deleted along with {graded}")));
            }
        }
        let mut others = ledger.all_batches()?;
        others.retain(|batch| !batches.contains(batch));
        let still_used = ledger.files_of(&others)?;
        let mut files = ledger.files_of(&batches)?;
        files.stored.retain(|digest| !still_used.stored.contains(digest));
        files.controls.retain(|digest| !still_used.controls.contains(digest));
        Ok(Self { lab, ledger, batches, files })
    }

    /// How much disk the files take.
    pub fn size(&self) -> Size {
        Size(self.paths().iter().map(|path| files::size_of_tree(path)).sum())
    }

    /// Deletes the rows and then the files, so that no row ever points at a half-deleted folder.
    pub fn carry_out(self) -> Result<()> {
        let _store_lock = self.lab.store().lock_to_delete()?;
        // The operator may have thought it over for a while, and another batch may have come to use the same files.
        let removal = Self::plan(self.lab, self.ledger, &self.batches)?;
        self.ledger.delete_batches(&removal.batches)?;
        for path in removal.paths() {
            let removed = if path.is_file() { fs::remove_file(&path) } else { files::remove_tree(&path) };
            removed.doing(format!("remove {}", path.display()))?;
        }
        // A repair would otherwise bring the batches back.
        self.ledger.back_up()
    }

    fn paths(&self) -> Vec<PathBuf> {
        let Self { lab, ledger, batches, files } = self;
        let mut paths = Vec::new();
        paths.extend(files.attempts.iter().map(|attempt| ledger.attempt_folder(attempt)));
        paths.extend(files.workers.iter().map(|worker| lab.worker_folder(worker)));
        paths.extend(files.stored.iter().map(|digest| lab.store().path_of(digest)));
        paths.extend(files.controls.iter().map(|digest| lab.controls_folder(digest)));
        paths.extend(
            batches.iter().flat_map(|batch| {
                [lab.batch_log(batch), lab.improvement_folder(batch), ledger.batch_record_path(batch)]
            }),
        );
        paths
    }
}

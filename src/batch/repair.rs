//! Mends what can be mended of a lab's own files, for `labctl repair`, and lists what cannot.

use super::BatchDraft;
use super::ownership::{open_ledger, repair_ledger};
use crate::diagnostic::{ErrorContext, ErrorKind, Result};
use crate::files::{FileSet, FileSource, digest};
use crate::lab::Lab;
use crate::ledger::{Batch, Ledger, LedgerRepair};
use crate::model::{BatchId, FrozenFile};
use serde::Serialize;
use std::collections::BTreeSet;

/// What a repair has done. `repair --json` prints it.
#[derive(Serialize)]
pub struct LabRepair {
    #[serde(flatten)]
    pub ledger: LedgerRepair,
    /// The names of the frozen inputs that were put back from the lab's files.
    pub inputs: Vec<String>,
    /// Each thing that could not be mended, in words for the operator.
    pub problems: Vec<String>,
}

/// A frozen input that is missing from the store, or no longer matches its digest.
pub struct DamagedInput {
    /// The oldest batch that uses it.
    pub batch: BatchId,
    pub file: FrozenFile,
}

/// Rebuilds the ledger if need be, puts back damaged inputs, and checks all saved work.
pub fn repair(lab: &Lab) -> Result<LabRepair> {
    let mut repaired = repair_ledger(lab)?;
    let mut problems = std::mem::take(&mut repaired.restored.problems);
    let ledger = open_ledger(lab)?;

    let mut inputs = Vec::new();
    for damaged in damaged_inputs(lab, &ledger)?.chunk_by(|a, b| a.batch == b.batch) {
        let present = present_files(lab, &ledger.batch(&damaged[0].batch)?);
        for DamagedInput { batch, file } in damaged {
            if restore_input(lab, &present, file)? {
                inputs.push(file.path.clone());
            } else {
                problems.push(format!(
                    "the frozen copy of {} that {batch} used is damaged, and the lab no longer has that version",
                    file.path
                ));
            }
        }
    }
    for attempt in ledger.attempts_with_work()? {
        match ledger.verify_work(&attempt) {
            Err(lost) if lost.kind() == ErrorKind::LostWork => problems.push(lost.summary()),
            verified => verified?,
        }
    }
    ledger.back_up()?;
    Ok(LabRepair { ledger: repaired, inputs, problems })
}

/// Reads every frozen input of every batch, and returns those that are damaged, each once.
pub fn damaged_inputs(lab: &Lab, ledger: &Ledger) -> Result<Vec<DamagedInput>> {
    let store = lab.store();
    let mut seen = BTreeSet::new();
    let mut damaged = Vec::new();
    for batch in ledger.all_batches()? {
        for file in ledger.batch(&batch)?.inputs {
            if seen.insert(file.digest.clone()) && !store.has_intact_copy(&file.digest) {
                damaged.push(DamagedInput { batch: batch.clone(), file });
            }
        }
    }
    Ok(damaged)
}

/// The files that the batch would freeze if it were created now. Empty if it could not be.
fn present_files(lab: &Lab, batch: &Batch) -> FileSet {
    let settings = batch.read_settings().ok();
    let draft = settings.and_then(|settings| BatchDraft::read(lab, batch.kind, settings).ok());
    draft.map(|draft| draft.files).unwrap_or_default()
}

/// Stores the lab's version of `file` again, if that is still the one that was frozen. Returns whether it was.
fn restore_input(lab: &Lab, present: &FileSet, file: &FrozenFile) -> Result<bool> {
    let in_lab = FileSource::Disk { path: lab.root().join(&file.path), executable: false };
    let is_same = |source: &&FileSource| source.open().and_then(digest).is_ok_and(|found| found == file.digest);
    let Some(source) = present.get(&file.path).into_iter().chain([&in_lab]).find(is_same) else { return Ok(false) };
    lab.store().add(source).doing(format!("store {}", file.path))?;
    Ok(true)
}

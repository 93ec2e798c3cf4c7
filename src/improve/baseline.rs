//! Finds earlier trials that can serve as an improvement's baseline, because their inputs were the same.

use super::Improvement;
use crate::batch::BatchDraft;
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::files;
use crate::lab::{BaselineVariant, Lab, Selection};
use crate::ledger::{Batch, BatchKind, Ledger};

/// How many of the latest batches are looked at.
const MAX_BATCHES: u32 = 20;

/// A digest of all that decides how the agent of `selection` does at its assignments, other than versions of software.
pub fn digest_of_inputs(draft: &BatchDraft, selection: &Selection) -> Result<String> {
    let mut parts = vec![draft.describe(selection)?, draft.files.folder("templates/workspace").digest()?];
    for name in &selection.assignments {
        parts.push(draft.files.folder(&format!("assignments/{name}")).digest()?);
    }
    let policy = &draft.settings.policy;
    let limits = (selection.timeout, policy.idle_timeout, policy.budget, policy.rounds, policy.share_notes);
    let inputs = serde_json::json!([parts, limits, selection.allow, selection.allow_private]);
    files::digest(inputs.to_string().as_bytes()).doing("hash the inputs")
}

/// The variant with the same inputs in the batch `given`, or else in the newest batch that has one and enough repeats.
pub fn find(
    lab: &Lab,
    ledger: &Ledger,
    improvement: &Improvement,
    given: Option<&str>,
) -> Result<Option<BaselineVariant>> {
    let seen = improvement.seen();
    let wanted = digest_of_inputs(
        &improvement.draft,
        &Selection { assignments: seen.clone(), ..improvement.current().clone() },
    )?;
    let same_variant = |batch: &Batch, repeats| same_variant(lab, ledger, batch, &seen, &wanted, repeats);
    if let Some(given) = given {
        let found = same_variant(&ledger.batch(&ledger.find_batch(given)?)?, 1)?;
        return found.map(Some).ok_or_else(|| {
            Error::bad_input(format!("the batch {given} cannot be the baseline"))
                .hint("it must have finished with the plan's guidance, agent, assignments and limits, and still have its files")
        });
    }
    for row in ledger.batch_rows(0, MAX_BATCHES)? {
        // A batch that can no longer be read is of no use here, and is no reason to stop.
        if let Ok(Some(found)) = same_variant(&ledger.batch(&row.batch)?, improvement.draft.settings.repeat) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// A variant of `batch` whose inputs for `assignments` have the digest `wanted`, and which has `repeats` verdicts for each.
fn same_variant(
    lab: &Lab,
    ledger: &Ledger,
    batch: &Batch,
    assignments: &[String],
    wanted: &str,
    repeats: u32,
) -> Result<Option<BaselineVariant>> {
    if batch.kind != BatchKind::Run || ledger.has_trials_left(&batch.id)? {
        return Ok(None);
    }
    let counts = ledger.verdict_counts(&batch.id)?;
    let has_enough = |selection: &Selection| {
        let own =
            counts.iter().filter(|count| count.variant == selection.variant && assignments.contains(&count.assignment));
        own.filter(|count| count.pass + count.fail >= repeats).count() == assignments.len()
    };
    let variants = Vec::from_iter(batch.read_settings()?.variants.into_iter().filter(has_enough));
    if variants.is_empty() {
        return Ok(None);
    }
    let draft = BatchDraft::from_frozen(lab, batch)?;
    for selection in variants {
        let selection = Selection { assignments: assignments.to_vec(), ..selection };
        if digest_of_inputs(&draft, &selection)? == wanted {
            let results = ledger.results_of_batch(&batch.id)?;
            let has_files = results.iter().all(|result| ledger.attempt_folder(&result.attempt).is_dir());
            return Ok(has_files.then(|| BaselineVariant { batch: batch.id.clone(), variant: selection.variant }));
        }
    }
    Ok(None)
}

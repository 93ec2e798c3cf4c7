//! Reviews a batch with no model, by looking for the usual signs of a struggle in each of its attempts.
//!
//! Those are errors that recur, missing pages, denied hosts, repetition, and reading the source of a package.

mod action;
mod error_line;
mod observation;
mod refusals;
mod repetition;
mod scan;
mod signature;

use super::attempt_files::AttemptFiles;
use super::citation;
use crate::agent::{EntryKind, Step};
use crate::diagnostic::Result;
use crate::lab::Lab;
use crate::ledger::{Ledger, ResultFilter, Sighting};
use crate::model::{BatchId, FindingId, FindingSource};
use observation::PatternKind;
use scan::{AttemptScan, KnownGuidance};
use std::collections::{BTreeMap, BTreeSet};

/// An error or a failed criterion recurs if it is in this many attempts, or [`MIN_TIMES`] times in one.
const MIN_ATTEMPTS: usize = 2;
const MIN_TIMES: u32 = 3;

/// An attempt with all that it may show.
struct ScannedAttempt {
    files: AttemptFiles,
    sightings: Vec<Sighting>,
}

/// Reviews each final attempt of the batch that still has its files, and records what it finds. That replaces the
/// attempt's last such review.
pub fn review(lab: &Lab, ledger: &Ledger, batch: &BatchId) -> Result<()> {
    let guidance = guidance_by_variant(lab, ledger, batch)?;
    let no_guidance = KnownGuidance::default();
    let mut scanned = Vec::new();
    let mut attempt_counts = BTreeMap::<FindingId, usize>::new();
    let mut findings = BTreeSet::new();
    ledger.for_each_result(&ResultFilter::of_batch(batch), |result| {
        let Some(files) = AttemptFiles::of(ledger, &result).filter(|_| result.is_final) else { return Ok(()) };
        let known = guidance.get(&result.variant).unwrap_or(&no_guidance);
        let AttemptScan { observations, costs, .. } =
            AttemptScan::run(&files, &result, &ledger.requests(&result.attempt)?, known)?;
        let mut sightings = Vec::new();
        for observation in observations.into_all() {
            *attempt_counts.entry(observation.finding()).or_default() += 1;
            let must_recur = matches!(observation.kind, PatternKind::Error | PatternKind::FailedCriterion);
            if !must_recur || observation.times >= MIN_TIMES {
                findings.insert(observation.finding());
            }
            sightings.push(observation.into_sighting(&costs));
        }
        scanned.push(ScannedAttempt { files, sightings });
        Ok(())
    })?;

    // What is a finding already needs only one attempt, or a fixed one could return unnoticed.
    let curations = ledger.curations()?;
    for (id, count) in attempt_counts {
        if count >= MIN_ATTEMPTS || curations.contains_key(&id) || ledger.is_sighted_outside(&id, batch)? {
            findings.insert(id);
        }
    }
    let mut reviews = Vec::new();
    for ScannedAttempt { files, mut sightings } in scanned {
        sightings.retain(|sighting| findings.contains(&sighting.finding));
        reviews.push(citation::keep_proven(&files, sightings)?);
    }
    ledger.record_reviews(FindingSource::Pattern, &reviews)
}

fn guidance_by_variant(lab: &Lab, ledger: &Ledger, batch: &BatchId) -> Result<BTreeMap<String, KnownGuidance>> {
    let batch = ledger.batch(batch)?;
    let settings = batch.read_settings()?;
    let inputs = lab.store().frozen_files(&batch.inputs);
    let mut guidance = BTreeMap::new();
    for selection in &settings.variants {
        // Damaged inputs must not keep the attempts from being read.
        let given = selection.read_guidance(&inputs).unwrap_or_default();
        guidance.insert(selection.variant.clone(), KnownGuidance::of(&given));
    }
    Ok(guidance)
}

/// Whether something went wrong in a step, as its agent says or as a tool's output shows.
pub fn shows_error(step: &Step) -> bool {
    let actions = action::tool_actions(step).into_iter().chain(action::output_actions(step));
    let mut lines = actions.filter(|action| !action.only_shows_files()).flat_map(|action| action.output);
    step.entries.iter().any(|entry| entry.is_error || entry.kind == EntryKind::Error)
        || lines.any(|line| error_line::find(line).is_some())
}

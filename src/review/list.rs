//! Gathers the findings of some batches from the ledger, and ranks them.

use super::curate::merge_target;
use super::finding::{ExaminedBatch, Finding};
use crate::diagnostic::{Error, Result};
use crate::ledger::{Ledger, Sighting};
use crate::model::{AttemptId, BatchId, FindingId, FindingState};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Serialize)]
pub struct FindingList {
    /// Those that have returned, then the other open ones, then the rest; within each, the weightiest first.
    pub findings: Vec<Finding>,
    /// How many attempts have been reviewed.
    pub reviewed: usize,
    /// How many more have a verdict and no review.
    pub unreviewed: usize,
    /// How many findings were dropped for their citations.
    pub dropped: u32,
}

impl FindingList {
    /// The findings of the whole lab.
    pub fn of_lab(ledger: &Ledger) -> Result<Self> {
        Self::of(ledger, &ledger.batches_with_findings()?)
    }

    pub fn of_batch(ledger: &Ledger, batch: &BatchId) -> Result<Self> {
        Self::of(ledger, std::slice::from_ref(batch))
    }

    pub fn of(ledger: &Ledger, ids: &[BatchId]) -> Result<Self> {
        Self::gather(ledger, ids, None)
    }

    /// The findings of some of a batch's attempts. Their words come from no other attempt.
    pub fn of_attempts(ledger: &Ledger, batch: &BatchId, attempts: &BTreeSet<AttemptId>) -> Result<Self> {
        Self::gather(ledger, std::slice::from_ref(batch), Some(attempts))
    }

    fn gather(ledger: &Ledger, ids: &[BatchId], only: Option<&BTreeSet<AttemptId>>) -> Result<Self> {
        let is_wanted = |attempt: &AttemptId| only.is_none_or(|only| only.contains(attempt));
        let curations = ledger.curations()?;
        let mut batches = Vec::new();
        let mut groups = BTreeMap::<FindingId, Vec<Sighting>>::new();
        for id in ids {
            // Sightings are read first, so that the attempts of a running batch include all of theirs.
            for sighting in ledger.sightings(id)?.into_iter().filter(|sighting| is_wanted(&sighting.attempt)) {
                groups.entry(merge_target(&curations, &sighting.finding)).or_default().push(sighting);
            }
            let mut attempts = ledger.examined_attempts(id)?;
            attempts.retain(|examined| is_wanted(&examined.attempt));
            batches.push(ExaminedBatch { id: id.clone(), started_at: ledger.batch(id)?.started_at, attempts });
        }

        let mut findings = Vec::new();
        for (id, sightings) in groups {
            let first = ledger
                .first_sighting(&id)?
                .filter(|first| is_wanted(&first.attempt))
                .unwrap_or_else(|| sightings[0].clone());
            let curation = curations.get(&id).cloned().unwrap_or_default();
            findings.push(Finding::new(id, first, &sightings, curation, &batches));
        }
        let group_of = |finding: &Finding| (finding.state != FindingState::Returned, !finding.state.is_open());
        findings.sort_by(|a, b| group_of(a).cmp(&group_of(b)).then(b.weight.total_cmp(&a.weight)));

        let attempts = || batches.iter().flat_map(|batch| &batch.attempts);
        Ok(Self {
            findings,
            reviewed: attempts().filter(|examined| !examined.reviewed_by.is_empty()).count(),
            unreviewed: attempts()
                .filter(|examined| examined.reviewed_by.is_empty() && examined.verdict.is_some())
                .count(),
            dropped: attempts().map(|examined| examined.dropped).sum(),
        })
    }

    /// The one finding whose id begins with `given`, or that such a finding has been merged into.
    pub fn find(&self, given: &str) -> Result<&Finding> {
        let id = self.find_id(given)?;
        let has_it = |finding: &&Finding| finding.id == id || finding.merged.contains(&id);
        self.findings.iter().find(has_it).ok_or_else(Error::bug)
    }

    /// The one id that begins with `given`, among those of the findings and of what has been merged into them.
    pub fn find_id(&self, given: &str) -> Result<FindingId> {
        let ids = self.findings.iter().flat_map(|finding| [&finding.id].into_iter().chain(&finding.merged));
        match ids.filter(|id| id.as_ref().starts_with(given)).collect::<Vec<_>>()[..] {
            [id] if !given.is_empty() => Ok(id.clone()),
            [] => Err(Error::not_found(format!("there is no finding `{given}`")).hint("`labctl findings` lists them")),
            _ => {
                Err(Error::bad_input(format!("`{given}` could mean more than one finding")).hint("give more of the id"))
            }
        }
    }
}

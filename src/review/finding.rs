//! One finding, made of all its sightings and of what the operator has decided about it.

use super::class;
use crate::ledger::{Curation, ExaminedAttempt, FixComparison, Sighting};
use crate::model::{
    AttemptId, BatchId, Citation, FindingId, FindingSeverity, FindingSource, FindingState, Time, Verdict,
};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// A finding with no severity of its own has these from so much weight for each attempt that was examined.
const SEVERITY_LIMITS: [(f64, FindingSeverity); 2] = [(0.5, FindingSeverity::High), (0.15, FindingSeverity::Medium)];

/// A finding as `findings --json` prints it.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub id: FindingId,
    pub class: String,
    pub text: String,
    pub state: FindingState,
    /// The page that was most often read just before.
    pub page: Option<String>,
    pub attempts: Vec<AttemptId>,
    pub citations: Vec<Citation>,
    /// How many of those attempts passed.
    pub passed: usize,
    /// How many attempts were examined for it.
    pub out_of: u32,
    pub rates: Vec<HitRate>,
    /// What the steps that it concerns have taken, over all its attempts.
    pub seconds: Option<f64>,
    pub tokens: Option<i64>,
    pub severity: FindingSeverity,
    pub recommendation: Option<String>,
    pub ticket: Option<String>,
    /// Who must act on it.
    pub owner: &'static str,
    pub reason: Option<String>,
    pub fixed_by: Option<FixComparison>,
    pub sources: BTreeSet<FindingSource>,
    /// Whether a model made any part of it.
    pub model_labelled: bool,
    /// The findings that have been merged into it.
    pub merged: BTreeSet<FindingId>,
    /// The sum of its sightings' weights, by which findings are ranked.
    #[serde(skip)]
    pub weight: f64,
}

/// How many attempts at one assignment, under one variant of one batch, show a finding.
#[derive(Clone, Debug, Serialize)]
pub struct HitRate {
    pub batch: BatchId,
    pub variant: String,
    pub assignment: Option<String>,
    pub hits: u32,
    pub out_of: u32,
}

pub struct ExaminedBatch {
    pub id: BatchId,
    pub started_at: Time,
    pub attempts: Vec<ExaminedAttempt>,
}

impl Finding {
    /// `first` gives it the words that `curation` does not.
    pub(super) fn new(
        id: FindingId,
        first: Sighting,
        sightings: &[Sighting],
        curation: Curation,
        batches: &[ExaminedBatch],
    ) -> Self {
        // Findings that were merged count once in an attempt that shows several of them.
        let mut heaviest = BTreeMap::<&AttemptId, &Sighting>::new();
        for sighting in sightings {
            let kept = heaviest.entry(&sighting.attempt).or_insert(sighting);
            if sighting.weight > kept.weight {
                *kept = sighting;
            }
        }
        let is_hit = |examined: &ExaminedAttempt| heaviest.contains_key(&examined.attempt);
        let hits: Vec<_> =
            batches.iter().flat_map(|batch| &batch.attempts).filter(|examined| is_hit(examined)).collect();
        let sources: BTreeSet<_> = sightings.iter().map(|sighting| sighting.source).collect();
        let rates: Vec<_> = batches.iter().flat_map(|batch| hit_rates(batch, &sources, is_hit)).collect();
        let out_of = rates.iter().map(|rate| rate.out_of).sum();
        let weight: f64 = heaviest.values().map(|sighting| sighting.weight).sum();
        let has_returned =
            curation.fixed_by.as_ref().is_some_and(|fix| batches.iter().any(|batch| is_back_in(batch, fix, is_hit)));
        let class = curation.class.unwrap_or(first.class);
        Self {
            owner: class::owner_of(&class),
            class,
            text: curation.text.unwrap_or(first.text),
            state: if has_returned { FindingState::Returned } else { curation.state },
            page: most_common_page(sightings),
            attempts: hits.iter().map(|examined| examined.attempt.clone()).collect(),
            citations: citations_of(sightings),
            passed: hits.iter().filter(|examined| examined.verdict == Some(Verdict::Pass)).count(),
            out_of,
            rates,
            seconds: heaviest.values().filter_map(|sighting| sighting.seconds).reduce(|sum, seconds| sum + seconds),
            tokens: heaviest.values().filter_map(|sighting| sighting.tokens).reduce(i64::saturating_add),
            severity: curation.severity.or(first.severity).unwrap_or(severity_for(weight / f64::from(out_of))),
            recommendation: curation.recommendation.or(first.recommendation),
            ticket: curation.ticket,
            reason: curation.reason,
            fixed_by: curation.fixed_by,
            model_labelled: first.source == FindingSource::Model || sources.contains(&FindingSource::Model),
            sources,
            merged: sightings.iter().map(|sighting| sighting.finding.clone()).filter(|other| *other != id).collect(),
            weight,
            id,
        }
    }
}

/// A rate for each variant and assignment, out of the attempts that any of `sources` has looked at.
fn hit_rates(
    batch: &ExaminedBatch,
    sources: &BTreeSet<FindingSource>,
    is_hit: impl Fn(&ExaminedAttempt) -> bool,
) -> Vec<HitRate> {
    let mut rates: Vec<HitRate> = Vec::new();
    let mut positions = BTreeMap::new();
    // Nothing says which attempts an operator has read, so a note is held against the whole of its batch.
    let has_note = sources.contains(&FindingSource::Note) && batch.attempts.iter().any(&is_hit);
    for examined in &batch.attempts {
        let is_reviewed = examined.reviewed_by.iter().any(|source| sources.contains(source));
        if !(is_hit(examined) || is_reviewed || (has_note && examined.verdict.is_some())) {
            continue;
        }
        let position = *positions.entry((&examined.variant, &examined.assignment)).or_insert_with(|| {
            let ExaminedAttempt { variant, assignment, .. } = examined;
            rates.push(HitRate {
                batch: batch.id.clone(),
                variant: variant.clone(),
                assignment: assignment.clone(),
                hits: 0,
                out_of: 0,
            });
            rates.len() - 1
        });
        rates[position].out_of += 1;
        rates[position].hits += u32::from(is_hit(examined));
    }
    rates
}

/// Whether a batch that began after the fix shows the finding. A batch that runs both of the comparison's variants
/// again is expected to show it in the one without the fix.
fn is_back_in(batch: &ExaminedBatch, fix: &FixComparison, is_hit: impl Fn(&ExaminedAttempt) -> bool) -> bool {
    let is_of = |examined: &ExaminedAttempt, variant: &Option<String>| variant.as_ref() == Some(&examined.variant);
    let repeats_comparison =
        fix.a.variant != fix.b.variant && batch.attempts.iter().any(|examined| is_of(examined, &fix.b.variant));
    let is_expected = |examined: &ExaminedAttempt| repeats_comparison && is_of(examined, &fix.a.variant);
    batch.started_at > fix.since
        && batch.id != fix.a.batch
        && batch.attempts.iter().any(|examined| is_hit(examined) && !is_expected(examined))
}

/// Those of the weightiest sightings come first, since pages and tickets show only a few.
fn citations_of(sightings: &[Sighting]) -> Vec<Citation> {
    let mut sorted = Vec::from_iter(sightings);
    sorted.sort_by(|a, b| b.weight.total_cmp(&a.weight).then(a.attempt.cmp(&b.attempt)));
    sorted.into_iter().flat_map(|sighting| sighting.citations.clone()).collect()
}

fn most_common_page(sightings: &[Sighting]) -> Option<String> {
    let mut counts = BTreeMap::<&String, usize>::new();
    for page in sightings.iter().filter_map(|sighting| sighting.page.as_ref()) {
        *counts.entry(page).or_default() += 1;
    }
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(page, _)| page.clone())
}

fn severity_for(weight_per_attempt: f64) -> FindingSeverity {
    SEVERITY_LIMITS
        .iter()
        .find(|(limit, _)| weight_per_attempt >= *limit)
        .map_or(FindingSeverity::Low, |(_, severity)| *severity)
}

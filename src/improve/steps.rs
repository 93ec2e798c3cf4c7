//! The steps of an improvement, in order. Each runs only what the ledger does not have yet.

use super::candidate::{self, Candidate, Fate};
use super::drafts::DraftReader;
use super::editable::EditableGuidance;
use super::part_runner::{PartRunner, Unfinished};
use super::{CURRENT, Improvement, editor};
use crate::batch::{Runner, RuntimeChoice, judge_variants};
use crate::diagnostic::{Error, ErrorKind, Result};
use crate::lab::{BaselineVariant, ImprovementStep};
use crate::ledger::{AttemptResult, Batch, Ledger, ResultFilter};
use crate::model::{BatchId, counted};
use crate::review::{Finding, FindingList, patterns};
use crate::statistics::{SidesJudged, Tally};
use serde::Serialize;

const EDITING: &str = "editing";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ImprovementState {
    /// A candidate was accepted.
    Proven,
    NothingHelped,
    /// Too many trials had no verdict.
    Inconclusive,
    /// It has steps left, and can be resumed.
    Stopped,
}

/// How far an improvement has got.
#[derive(Debug, Serialize)]
pub struct ImprovementOutcome {
    pub batch: BatchId,
    pub state: ImprovementState,
    /// Why it has stopped, is inconclusive, or has no candidates.
    pub reason: Option<String>,
    pub baseline: Option<BaselineVariant>,
    /// The assignments from whose attempts the editor learnt, and those of which it knew nothing.
    pub seen: Vec<String>,
    pub held_out: Vec<String>,
    /// Those that the editor was given.
    pub findings: Vec<Finding>,
    pub candidates: Vec<Candidate>,
}

struct Steps<'a> {
    parts: PartRunner<'a>,
    improvement: &'a Improvement,
    ledger: &'a Ledger,
    outcome: ImprovementOutcome,
}

impl Improvement {
    /// Does what is left of this improvement, which the ledger has as the batch `id`.
    pub fn run<'a>(
        &'a self,
        id: &'a BatchId,
        runner: &'a Runner<'a>,
        choice: RuntimeChoice,
    ) -> Result<ImprovementOutcome> {
        let outcome = ImprovementOutcome {
            batch: id.clone(),
            state: ImprovementState::NothingHelped,
            reason: None,
            baseline: None,
            seen: self.seen(),
            held_out: self.terms.held_out.clone(),
            findings: Vec::new(),
            candidates: Vec::new(),
        };
        let parts = PartRunner { improvement: self, id, runner, choice };
        let mut steps = Steps { parts, improvement: self, ledger: runner.ledger, outcome };
        let (state, reason) = match steps.run() {
            Ok(()) => return Ok(steps.outcome),
            Err(Unfinished::Stopped(reason)) => (ImprovementState::Stopped, reason),
            Err(Unfinished::Inconclusive(reason)) => (ImprovementState::Inconclusive, reason),
            Err(Unfinished::Failed(error)) if error.kind() == ErrorKind::Interrupted => {
                (ImprovementState::Stopped, "it was interrupted".into())
            }
            Err(Unfinished::Failed(error)) => {
                return Err(error.note(format!("`labctl resume {id}` carries on with the improvement")));
            }
        };
        Ok(ImprovementOutcome { state, reason: Some(reason), ..steps.outcome })
    }
}

impl ImprovementOutcome {
    pub fn accepted(&self) -> Option<&Candidate> {
        self.candidates.iter().find(|candidate| candidate.fate == Fate::Accepted)
    }
}

impl Steps<'_> {
    fn run(&mut self) -> Result<(), Unfinished> {
        let attempts = self.run_and_review_baseline()?;
        if self.outcome.findings.is_empty() && self.parts.find(EDITING)?.is_none() {
            let attempts = counted(attempts.len(), "attempt");
            self.outcome.reason = Some(format!("the review of the baseline's {attempts} has no finding for an editor"));
            return Ok(());
        }
        self.draft_candidates(&attempts)?;
        for index in self.screen()?.into_iter().take(self.improvement.terms.confirmations as usize) {
            self.confirm(index)?;
            let Candidate { name, reason, fate, .. } = &self.outcome.candidates[index];
            self.parts.note(&format!("{name}: {reason}"));
            if *fate == Fate::Accepted {
                self.outcome.state = ImprovementState::Proven;
                break;
            }
        }
        Ok(())
    }

    /// Returns the baseline's attempts at the assignments that are not held out.
    fn run_and_review_baseline(&mut self) -> Result<Vec<AttemptResult>, Unfinished> {
        let Self { parts, improvement, ledger, outcome } = self;
        let baseline = match improvement.terms.baseline.clone() {
            Some(earlier) => {
                parts.note(&format!("baseline: batch {}, which had the same inputs", earlier.batch));
                earlier
            }
            None => {
                let batch = parts.run(parts.step("baseline"), || improvement.baseline_batch())?;
                BaselineVariant { batch: batch.id, variant: CURRENT.into() }
            }
        };
        let BaselineVariant { batch, variant } = outcome.baseline.insert(baseline);
        let filter = ResultFilter {
            assignments: outcome.seen.clone(),
            variants: vec![variant.clone()],
            ..ResultFilter::of_batch(batch)
        };
        if parts.find(EDITING)?.is_none() {
            patterns::review(parts.runner.lab, ledger, batch)?;
            if improvement.terms.has_model_review {
                parts.review_with_model(batch, filter.clone())?;
            }
        }
        let mut attempts = ledger.results_of_batch(batch)?;
        attempts.retain(|result| filter.admits(result));
        let ids = attempts.iter().map(|result| result.attempt.clone()).collect();
        outcome.findings = editor::findings_to_offer(FindingList::of_attempts(ledger, batch, &ids)?.findings);
        Ok(attempts)
    }

    fn draft_candidates(&mut self, baseline: &[AttemptResult]) -> Result<(), Unfinished> {
        let Self { parts, improvement, ledger, outcome } = self;
        let guidance = &EditableGuidance::of(improvement)?;
        let findings = &outcome.findings;
        let batch = parts.run(parts.step(EDITING), || improvement.editing_batch(guidance, findings))?;
        outcome.candidates = DraftReader { improvement, guidance, findings, baseline }.read(ledger, &batch.id)?;
        for Candidate { name, reason, .. } in
            outcome.candidates.iter().filter(|candidate| candidate.fate != Fate::Untried)
        {
            parts.note(&format!("{name}: {reason}"));
        }
        if outcome.candidates.iter().all(|candidate| candidate.fate == Fate::NoDraft) {
            return Err(Unfinished::Inconclusive(format!("every editor in {} failed", batch.id)));
        }
        Ok(())
    }

    /// Returns the places of the candidates that are worth confirming, the best first.
    fn screen(&mut self) -> Result<Vec<usize>, Unfinished> {
        let Self { parts, improvement, ledger, outcome } = self;
        let untried = outcome.candidates.iter().filter(|candidate| candidate.fate == Fate::Untried);
        let patches = Vec::from_iter(untried.map(|candidate| (candidate.name.as_str(), &candidate.patch)));
        if patches.is_empty() {
            return Ok(Vec::new());
        }
        let batch = parts.run(parts.step("screening"), || improvement.screening_batch(&patches))?;
        let mut leads = Vec::new();
        for (name, judged) in judge_variants(ledger, &batch.id, &batch.read_settings()?)? {
            let is_it = |candidate: &Candidate| candidate.name == name && candidate.fate == Fate::Untried;
            let Some(index) = outcome.candidates.iter().position(is_it) else { continue };
            let screened = &mut outcome.candidates[index];
            screened.screening = Some(batch.id.clone());
            match candidate::after_screening(&judged, &outcome.seen) {
                Some((fate, reason)) => screened.end(fate, reason),
                None => leads.push((candidate::lead(&judged), index)),
            }
        }
        leads.sort_by(|left, right| right.0.total_cmp(&left.0));
        Ok(leads.into_iter().map(|(_, index)| index).collect())
    }

    /// Tries one candidate on new trials, and then on the held-out assignments.
    fn confirm(&mut self, index: usize) -> Result<(), Unfinished> {
        let Self { parts, improvement, ledger, outcome } = self;
        let ImprovementOutcome { seen, held_out, candidates, .. } = outcome;
        let tried = &mut candidates[index];

        let step = ImprovementStep {
            shares: improvement.shares_of_next_confirmation(ledger)?,
            confirms: Some(improvement.terms.inputs.clone()),
            ..parts.step(&format!("confirmation of {}", tried.name))
        };
        let batch = parts.run(step, || improvement.confirmation_batch(seen, &tried.name, &tried.patch))?;
        tried.confirmation = Some(batch.id.clone());
        let mut rejection = candidate::after_confirmation(&judge(ledger, &batch)?, seen);

        if rejection.is_none() && !held_out.is_empty() {
            // Both tests must be passed, so they need not share their part.
            let shares = batch.read_settings()?.policy.improvement_step.ok_or_else(Error::bug)?.shares;
            let step = ImprovementStep { shares, ..parts.step(&format!("held-out test of {}", tried.name)) };
            let batch = parts.run(step, || improvement.confirmation_batch(held_out, &tried.name, &tried.patch))?;
            tried.held_out = Some(batch.id.clone());
            let counts = ledger.verdict_counts(&batch.id)?.into_iter().filter(|count| count.variant == CURRENT);
            let current = counts.fold(Tally::default(), |sum, count| sum.plus(Tally::new(count.pass, count.fail)));
            rejection = candidate::after_held_out(&judge(ledger, &batch)?, held_out, current.rate());
        }
        let (fate, reason) = rejection.unwrap_or((Fate::Accepted, "new trials show that it helps".into()));
        tried.end(fate, reason);
        Ok(())
    }
}

/// The one comparison in a batch of two variants.
fn judge(ledger: &Ledger, batch: &Batch) -> Result<SidesJudged> {
    Ok(judge_variants(ledger, &batch.id, &batch.read_settings()?)?.pop().ok_or_else(Error::bug)?.1)
}

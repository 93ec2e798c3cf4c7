//! Has an agent review a batch. It works in ordinary attempts, so it is isolated, metered and resumable like any other.
//!
//! In a first pass it reads each attempt, in parts if that is long. In a second it merges like findings. How far a
//! review has got follows from its batches in the ledger, so running it again does only what is left.

mod answer;
mod batches;
mod material;
mod merging;

use super::attempt_files::AttemptFiles;
use super::citation;
use crate::attempt::BatchContext;
use crate::batch::{BatchDraft, Runner, RuntimeChoice, runners_of};
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::files::FileSet;
use crate::lab::{Lab, Plan};
use crate::ledger::{AttemptResult, Batch, Ledger, ResultFilter};
use crate::model::{AttemptId, BatchId, Dollars, FindingSource, ProgressEvent, Verdict, counted};
use answer::{ClaimedFindings, FINDINGS_FILE, MERGES_FILE};
use batches::{ReviewPart, ReviewSetup};
pub use batches::{STACK, add_assignment};
use material::{MAX_PARTS, Material};
use merging::MergeOffer;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The most parts in one batch, which keeps its inputs within their limits.
const PARTS_PER_BATCH: usize = 300;

/// One agent with one rubric, set to review one batch.
pub struct Reviewer {
    setup: ReviewSetup,
    /// The attempts to read. `None` when a review is only resumed, and so takes on no further ones.
    filter: Option<ResultFilter>,
}

/// How a review by an agent stands.
#[derive(Default)]
pub struct ReviewerSummary {
    /// How many of its findings have true citations, and how many were dropped.
    pub kept: usize,
    pub dropped: u32,
    pub merged: usize,
    /// How many of the things that it was asked to do have no answer that can be read.
    pub unanswered: usize,
    /// Why it has stopped early, if it has.
    pub stop_reason: Option<String>,
    pub cost: Option<Dollars>,
}

/// A review while this process runs it.
struct RunningReview<'a> {
    setup: &'a ReviewSetup,
    runner: &'a Runner<'a>,
    choice: RuntimeChoice,
    /// The assignments that this process has run, which it does not set a second time.
    tried: BTreeSet<String>,
    summary: ReviewerSummary,
}

impl Reviewer {
    /// A review of the attempts of `batch` that `filter` admits, by the agent in `plan`.
    pub fn new(lab: &Lab, batch: &BatchId, filter: ResultFilter, plan: &Plan, rubric: Option<&Path>) -> Result<Self> {
        Ok(Self { setup: ReviewSetup::read(lab, batch, plan, rubric)?, filter: Some(filter) })
    }

    /// A review that is a step of `improve`. `blank` has the agent, its stack and its limits, and no assignment.
    pub fn for_step(lab: &Lab, batch: &BatchId, filter: ResultFilter, blank: BatchDraft) -> Result<Self> {
        Ok(Self { setup: ReviewSetup::with_rubric(lab, batch, blank, None)?, filter: Some(filter) })
    }

    /// The review that `batch` is a part of, with the limits that `changes` sets in place of its own.
    pub fn resuming(lab: &Lab, batch: &Batch, changes: &Plan) -> Result<Self> {
        let mut setup = ReviewSetup::from_frozen(lab, batch)?;
        setup.terms.budget = changes.batch_budget.or(setup.terms.budget);
        let settings = &mut setup.blank.settings;
        settings.set_workers(changes.workers.unwrap_or(settings.workers))?;
        if changes.until.is_some() || settings.policy.is_past_deadline() {
            settings.policy.until =
                changes.until.as_deref().map(crate::lab::BatchPolicy::parse_deadline).transpose()?;
        }
        Ok(Self { setup, filter: None })
    }

    pub fn reviewed_batch(&self) -> &BatchId {
        &self.setup.terms.batch
    }

    /// A batch with the reviewer's agent and stack, from which to choose a runtime.
    pub fn draft(&self) -> &BatchDraft {
        &self.setup.blank
    }

    /// Does what is left of the review, and records the findings.
    pub fn run<'a>(&'a self, runner: &'a Runner<'a>, choice: RuntimeChoice) -> Result<ReviewerSummary> {
        let mut review = RunningReview {
            setup: &self.setup,
            runner,
            choice,
            tried: BTreeSet::new(),
            summary: ReviewerSummary::default(),
        };
        let guidance = batches::guidance_by_variant(runner.lab, &runner.ledger.batch(self.reviewed_batch())?)?;
        let reading = review.finish_earlier_batches().and_then(|()| match &self.filter {
            Some(filter) => review.read_attempts(filter, &guidance),
            None => Ok(()),
        });
        // What has been paid for is recorded even after an error.
        review.record_findings(&guidance)?;
        reading?;
        if review.summary.kept > 0 {
            review.merge_findings()?;
        }
        review.summary.cost = review.spent(None)?.map(Dollars);
        Ok(review.summary)
    }
}

impl<'a> RunningReview<'a> {
    fn ledger(&self) -> &'a Ledger {
        self.runner.ledger
    }

    /// The batches that this agent has had with this rubric for the same batch.
    fn own_batches(&self) -> Result<Vec<Batch>> {
        let ids = self.ledger().reviews_of(&self.setup.terms.batch)?;
        let mut batches = ids.iter().map(|id| self.ledger().batch(id)).collect::<Result<Vec<_>>>()?;
        batches.retain(|batch| batch.settings["review"]["reviewer"] == self.setup.terms.reviewer);
        Ok(batches)
    }

    /// The final attempts of those batches.
    fn own_results(&self) -> Result<Vec<AttemptResult>> {
        let mut results = Vec::new();
        for batch in self.own_batches()? {
            results.extend(self.ledger().results_of_batch(&batch.id)?.into_iter().filter(|result| result.is_final));
        }
        Ok(results)
    }

    /// The assignments that have been answered in the file `name`. An answer that `gc` has deleted was recorded before.
    fn answered(&self, name: &str) -> Result<BTreeSet<String>> {
        let has_answer = |result: &AttemptResult| match result.work {
            Some(_) => answer::read_array(result, name).is_some(),
            None => result.verdict == Verdict::Pass,
        };
        Ok(self.own_results()?.into_iter().filter(has_answer).filter_map(|result| result.assignment).collect())
    }

    /// What the review's batches other than `except` have cost, if that is known.
    fn spent(&self, except: Option<&BatchId>) -> Result<Option<f64>> {
        let mut costs = Vec::new();
        for batch in self.own_batches()?.iter().filter(|batch| Some(&batch.id) != except) {
            costs.extend(self.ledger().spent(&batch.id)?);
        }
        Ok(costs.into_iter().reduce(|sum, cost| sum + cost))
    }

    /// What is left of the review's budget for `batch`, or for a new batch.
    fn budget_for(&self, batch: Option<&BatchId>) -> Result<Option<Dollars>> {
        let spent = self.spent(batch)?.unwrap_or(0.0);
        Ok(self.setup.terms.budget.map(|budget| Dollars((budget.0 - spent).max(0.0))))
    }

    /// Whether no further batch may be made. If so, the summary says why.
    fn must_stop(&mut self) -> Result<bool> {
        if self.summary.stop_reason.is_none() && self.budget_for(None)? == Some(Dollars(0.0)) {
            self.summary.stop_reason = Some("its budget is spent".into());
        }
        Ok(self.summary.stop_reason.is_some())
    }

    fn finish_earlier_batches(&mut self) -> Result<()> {
        let unfinished = self.ledger().unfinished_batches()?;
        for mut batch in self.own_batches()?.into_iter().filter(|batch| unfinished.contains(&batch.id)) {
            if self.summary.stop_reason.is_some() {
                break;
            }
            if !runners_of(self.ledger(), &batch.id)?.is_empty() {
                return Err(Error::bad_input(format!("this review is running already, in the batch {}", batch.id)));
            }
            self.setup.terms.budget.inspect(|budget| batch.settings["review"]["budget"] = budget.0.into());
            if let Some(budget) = self.budget_for(Some(&batch.id))? {
                batch.settings["batch_budget"] = budget.0.into();
            }
            self.ledger().change_settings(&batch)?;
            self.ledger().clear_stop_request(&batch.id)?;
            let mut context = self.runner.reopen(&batch.id)?;
            context.policy.until = self.setup.blank.settings.policy.until;
            self.run_batch(context)?;
        }
        Ok(())
    }

    fn read_attempts(&mut self, filter: &ResultFilter, guidance: &BTreeMap<String, FileSet>) -> Result<()> {
        let scratch = tempfile::tempdir_in(self.runner.lab.state_folder()).doing("make a temporary folder")?;
        let answered = self.answered(FINDINGS_FILE)?;
        let mut parts = Vec::new();
        self.ledger().for_each_result(filter, |result| {
            let Some(files) = AttemptFiles::of(self.ledger(), &result).filter(|_| result.is_final) else {
                return Ok(());
            };
            let material = Material::of(self.ledger(), &result, &files, scratch.path())?;
            if material.is_cut {
                let text = format!(
                    "the transcript of {} has over {MAX_PARTS} parts, so its middle is not reviewed",
                    result.attempt
                );
                self.runner.observer.observe(ProgressEvent::Warning(&text));
            }
            for (number, material) in (1..).zip(material.parts) {
                let name = format!("{}-{number}", result.attempt);
                if !answered.contains(&name) && !self.tried.contains(&name) {
                    parts.push(ReviewPart { name, variant: result.variant.clone(), material });
                }
            }
            Ok(())
        })?;
        for parts in parts.chunks(PARTS_PER_BATCH) {
            if self.must_stop()? {
                break;
            }
            let draft = self.setup.reading_batch(parts, guidance, self.budget_for(None)?)?;
            self.run_batch(self.runner.create(draft, self.choice.clone())?)?;
        }
        Ok(())
    }

    fn run_batch(&mut self, context: BatchContext) -> Result<()> {
        let batch = context.batch.clone();
        let left = self.ledger().unfinished_trials(&batch)?;
        let workers = self.setup.blank.settings.workers;
        let note = format!("batch {batch}: {} for the reviewer, {workers} at a time", counted(left.len(), "task"));
        self.runner.observer.observe(ProgressEvent::Note(&note));
        self.tried.extend(left.into_iter().map(|trial| trial.assignment));
        let summary = self.runner.run_to_end(context, workers)?;
        if summary.trials.waiting + summary.trials.running > 0 {
            self.summary.stop_reason = Some(summary.reason.unwrap_or_else(|| "it has tasks left".into()));
        }
        Ok(())
    }

    /// Checks every answer of the first pass, and records the findings that hold.
    fn record_findings(&mut self, guidance: &BTreeMap<String, FileSet>) -> Result<()> {
        let mut answers = BTreeMap::<AttemptId, Vec<_>>::new();
        for result in self.own_results()? {
            let reviewed = result.assignment.as_deref().and_then(|name| name.rsplit_once('-'));
            if let Some(((attempt, _), items)) = reviewed.zip(answer::read_array(&result, FINDINGS_FILE)) {
                answers.entry(attempt.to_owned().into()).or_default().push(items);
            }
        }
        let docs: BTreeMap<_, _> = guidance.iter().map(|(variant, given)| (variant, given.folder("docs"))).collect();
        let mut reviews = Vec::new();
        for (attempt, parts) in answers {
            let Some(result) = self.ledger().attempt_result(&attempt)? else { continue };
            let Some((files, docs)) = AttemptFiles::of(self.ledger(), &result).zip(docs.get(&result.variant)) else {
                continue;
            };
            let mut claimed = ClaimedFindings::default();
            for items in parts {
                claimed.add(items, &attempt, docs);
            }
            let mut review = citation::keep_proven(&files, claimed.sightings)?;
            review.dropped += claimed.malformed;
            self.summary.kept += review.sightings.len();
            self.summary.dropped += review.dropped;
            reviews.push(review);
        }
        let answered = self.answered(FINDINGS_FILE)?;
        self.summary.unanswered =
            self.tried.iter().filter(|name| !answered.contains(*name) && !name.starts_with("merge-")).count();
        self.ledger().record_reviews(FindingSource::Model, &reviews)
    }

    fn merge_findings(&mut self) -> Result<()> {
        let Some(offer) = MergeOffer::for_batch(self.ledger(), &self.setup.terms.batch)? else { return Ok(()) };
        if !self.answered(MERGES_FILE)?.contains(&offer.assignment) && !self.tried.contains(&offer.assignment) {
            if self.must_stop()? {
                return Ok(());
            }
            let draft = self.setup.merging_batch(&offer, self.budget_for(None)?)?;
            self.run_batch(self.runner.create(draft, self.choice.clone())?)?;
        }
        let results = self.own_results()?;
        let mut of_offer = results.iter().filter(|result| result.assignment.as_ref() == Some(&offer.assignment));
        match of_offer.find_map(|result| answer::read_array(result, MERGES_FILE)) {
            Some(groups) => self.summary.merged = offer.apply(self.ledger(), &groups)?,
            None => self.summary.unanswered += usize::from(self.tried.contains(&offer.assignment)),
        }
        Ok(())
    }
}

//! Runs each part of an improvement once, under the improvement's one budget and deadline.

use super::Improvement;
use crate::batch::{BatchDraft, Runner, RuntimeChoice};
use crate::diagnostic::{Error, Result};
use crate::lab::ImprovementStep;
use crate::ledger::{Batch, BatchKind, ResultFilter};
use crate::model::{BatchId, Dollars, ProgressEvent, counted};
use crate::review::Reviewer;

/// Why an improvement goes no further.
pub enum Unfinished {
    /// It can be resumed. The text says why it has stopped.
    Stopped(String),
    /// A step has too few verdicts to show anything. The text says which.
    Inconclusive(String),
    Failed(Error),
}

impl From<Error> for Unfinished {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub struct PartRunner<'a> {
    pub improvement: &'a Improvement,
    /// The batch that stands for the whole improvement.
    pub id: &'a BatchId,
    pub runner: &'a Runner<'a>,
    pub choice: RuntimeChoice,
}

impl PartRunner<'_> {
    /// The mark of a step whose comparisons, if it has any, prove nothing.
    pub fn step(&self, name: &str) -> ImprovementStep {
        ImprovementStep { of: self.id.clone(), name: name.into(), shares: 1, confirms: None }
    }

    /// The batch of the step `name`, if that has begun.
    pub fn find(&self, name: &str) -> Result<Option<Batch>> {
        for id in self.runner.ledger.parts_of(self.id)? {
            let batch = self.runner.ledger.batch(&id)?;
            // One that was given up before its first attempt has no trials.
            if batch.settings["improvement_step"]["name"] == name && !self.runner.ledger.verdict_counts(&id)?.is_empty()
            {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    /// Runs what is left of a step, and returns its batch. `make` is called only if the step has not begun.
    pub fn run(&self, step: ImprovementStep, make: impl FnOnce() -> Result<BatchDraft>) -> Result<Batch, Unfinished> {
        let ledger = self.runner.ledger;
        let name = step.name.clone();
        let mut context = match self.find(&name)? {
            Some(batch) if !ledger.has_trials_left(&batch.id)? => return self.require_verdicts(batch, &name),
            Some(mut batch) => {
                self.require_not_stopped()?;
                if let Some(budget) = self.budget_for(Some(&batch.id))?.filter(|_| self.can_spend(&batch)) {
                    batch.settings["batch_budget"] = budget.0.into();
                    ledger.change_settings(&batch)?;
                }
                ledger.clear_stop_request(&batch.id)?;
                self.runner.reopen(&batch.id)?
            }
            None => {
                self.require_not_stopped()?;
                self.runner.create(self.as_part(make()?, step)?, self.choice.clone())?
            }
        };
        context.policy.until = self.improvement.draft.settings.policy.until;
        let id = context.batch.clone();
        // `cancel` asks each part that exists, and this one may be newer.
        self.require_not_stopped()?;
        let trials = counted(ledger.unfinished_trials(&id)?.len(), "trial");
        let at_most = if context.policy.until_clear { "at most " } else { "" };
        self.note(&format!("{name}: batch {id}, {at_most}{trials}"));
        let summary = self.runner.run_to_end(context, self.improvement.draft.settings.workers)?;
        ledger.record_runner_status(&self.runner.id, self.id, None)?;
        if summary.trials.waiting + summary.trials.running > 0 {
            self.require_not_stopped()?;
            return Err(Unfinished::Stopped(summary.reason.unwrap_or_else(|| format!("{id} has trials left"))));
        }
        self.require_verdicts(ledger.batch(&id)?, &name)
    }

    /// Has the editor's agent review the attempts that `filter` admits.
    pub fn review_with_model(&self, batch: &BatchId, filter: ResultFilter) -> Result<(), Unfinished> {
        self.require_not_stopped()?;
        let mut blank = self.as_part(self.improvement.blank_editor()?, self.step("review"))?;
        blank.kind = BatchKind::Review;
        // A review holds its own earlier batches against its budget.
        if let Some(budget) = &mut blank.settings.policy.batch_budget {
            for review in self.runner.ledger.reviews_of(batch)? {
                budget.0 += self.runner.ledger.spent(&review)?.unwrap_or(0.0);
            }
        }
        let reviewer = Reviewer::for_step(self.runner.lab, batch, filter, blank)?;
        let summary = reviewer.run(self.runner, self.choice.clone())?;
        summary.stop_reason.map_or(Ok(()), |reason| Err(Unfinished::Stopped(reason)))
    }

    pub fn note(&self, text: &str) {
        self.runner.observer.observe(ProgressEvent::Note(text));
    }

    fn as_part(&self, mut draft: BatchDraft, step: ImprovementStep) -> Result<BatchDraft> {
        let policy = &mut draft.settings.policy;
        policy.improvement_step = Some(step);
        if policy.batch_budget.is_some() {
            policy.batch_budget = self.budget_for(None)?;
        }
        Ok(draft)
    }

    /// Whether a budget applies to the batch. It does not to an editor that has no model.
    fn can_spend(&self, batch: &Batch) -> bool {
        let has_budget = |editor: BatchDraft| editor.settings.policy.batch_budget.is_some();
        batch.kind == BatchKind::Run || self.improvement.blank_editor().is_ok_and(has_budget)
    }

    /// What the other parts leave of the budget for `part`, or for a new one.
    fn budget_for(&self, part: Option<&BatchId>) -> Result<Option<Dollars>> {
        let Some(Dollars(mut left)) = self.improvement.draft.settings.policy.batch_budget else { return Ok(None) };
        for other in self.runner.ledger.parts_of(self.id)?.iter().filter(|other| Some(*other) != part) {
            left -= self.runner.ledger.charged(other)?;
        }
        Ok(Some(Dollars(left.max(0.0))))
    }

    fn require_not_stopped(&self) -> Result<(), Unfinished> {
        let policy = &self.improvement.draft.settings.policy;
        let reason = if self.runner.cancel.is_requested() {
            "it was interrupted".into()
        } else if self.runner.ledger.requested_stop(self.id)?.is_some() {
            "it was cancelled".into()
        } else if let Some(budget) =
            policy.batch_budget.filter(|_| self.budget_for(None).is_ok_and(|left| left == Some(Dollars(0.0))))
        {
            format!("its budget of {budget} is spent")
        } else if policy.is_past_deadline() {
            "its time is up".into()
        } else {
            return Ok(());
        };
        Err(Unfinished::Stopped(reason))
    }

    /// A lab that is broken must not be reported as "nothing helped".
    fn require_verdicts(&self, batch: Batch, step: &str) -> Result<Batch, Unfinished> {
        if batch.kind == BatchKind::Edit {
            return Ok(batch);
        }
        let counts = self.runner.ledger.verdict_counts(&batch.id)?;
        let graded = |name: Option<&String>| -> u32 {
            let own = counts.iter().filter(|count| name.is_none_or(|name| *name == count.assignment));
            own.map(|count| count.pass + count.fail).sum()
        };
        let lacking: u32 = counts.iter().map(|count| count.none).sum();
        let problem = match counts.iter().find(|count| graded(Some(&count.assignment)) == 0) {
            Some(count) => format!("no trial of `{}` has a verdict", count.assignment),
            None if lacking >= graded(None) => {
                format!("{lacking} of {} trials have no verdict", lacking + graded(None))
            }
            None => return Ok(batch),
        };
        Err(Unfinished::Inconclusive(format!("{problem} in {}, the {step}", batch.id)))
    }
}

//! Tells the ledger and the operator what happens to one attempt.

use super::BatchContext;
use crate::diagnostic::{Error, Result};
use crate::ledger::{Claim, EventKind, GradingKind, Ledger, NewRuling, Stage};
use crate::model::{AttemptId, Cause, Grade, ProgressEvent, ProgressLine, Verdict};
use crate::outcome::{DecidingRule, Evidence, FailureKind, Ruling, ServiceFailure, ServiceRole};
use std::path::PathBuf;

/// Writes one attempt's stages, events and rulings to the ledger, and shows them as progress.
pub struct Journal<'a> {
    pub context: &'a BatchContext<'a>,
    pub attempt: AttemptId,
    /// This process's right to write the attempt. `None` for a regrade, which adds gradings to an attempt that has
    /// ended and changes nothing else.
    claim: Option<Claim>,
    /// Set for the preview of a regrade, which adds nothing at all. What the checks print goes here.
    preview_folder: Option<PathBuf>,
    /// The attempt's line in the progress display.
    progress_line: ProgressLine,
}

impl<'a> Journal<'a> {
    pub fn of_claim(context: &'a BatchContext<'a>, claim: Claim) -> Self {
        let attempt = claim.attempt.clone();
        Self { claim: Some(claim), ..Self::of_regrade(context, attempt, None) }
    }

    pub fn of_regrade(context: &'a BatchContext<'a>, attempt: AttemptId, preview_folder: Option<PathBuf>) -> Self {
        let progress_line = ProgressLine { key: attempt.to_string(), label: attempt.to_string() };
        Self { context, attempt, claim: None, preview_folder, progress_line }
    }

    pub fn is_regrade(&self) -> bool {
        self.claim.is_none()
    }

    pub fn is_preview(&self) -> bool {
        self.preview_folder.is_some()
    }

    /// Fails for a regrade.
    pub fn claim(&self) -> Result<&Claim> {
        self.claim.as_ref().ok_or_else(|| Error::broken("a regrade cannot change the attempt itself"))
    }

    /// The folder for the attempt's prompt, logs and saved work.
    pub fn folder(&self) -> PathBuf {
        self.context.ledger.attempt_folder(&self.attempt)
    }

    /// The folder for what the checks print. Each regrade has its own.
    pub fn grading_folder(&self) -> PathBuf {
        let name = if self.is_regrade() { format!("grading-{}", self.context.batch) } else { "grading".into() };
        self.preview_folder.clone().unwrap_or_else(|| self.folder()).join(name)
    }

    /// Labels the attempt's progress line with its worker's number, if it has one, as in "worker 2 (crud #1)".
    pub fn name_after_worker(&mut self, number: Option<u32>) {
        let (Some(number), Some(claim)) = (number, &self.claim) else { return };
        self.progress_line.label = format!("worker {number}");
        if let Some(assignment) = &claim.condition.assignment {
            let variant =
                if self.context.has_variants() { format!(" {}", claim.condition.variant) } else { String::new() };
            self.progress_line.label += &format!(" ({assignment}{variant} #{})", claim.repeat);
        }
    }

    /// Makes a `change` to the ledger, waiting for room if its disk is full.
    pub fn write<T>(&self, change: impl Fn(&Ledger) -> Result<T>) -> Result<T> {
        self.context.when_there_is_room(|| change(self.context.ledger))
    }

    /// Stores the stage with the evidence so far, unless this is a regrade, and shows it.
    pub fn enter(&self, stage: Stage, evidence: &Evidence) -> Result<()> {
        if let Some(claim) = &self.claim {
            self.write(|ledger| ledger.enter_stage(claim, stage, evidence))?;
        }
        self.show_stage(stage);
        Ok(())
    }

    pub fn show_stage(&self, stage: Stage) {
        let step = if stage == Stage::Control { "running a control".into() } else { stage.phase().to_string() };
        self.context.observer.observe(ProgressEvent::Step(&self.progress_line, &step));
    }

    /// Ends the attempt's progress line with a summary of the ruling.
    pub fn show_ruling(&self, ruling: &Ruling) {
        self.show_end(&summarize(ruling), Some(ruling.grade.verdict));
    }

    /// Ends the attempt's progress line with `text`.
    pub fn show_end(&self, text: &str, verdict: Option<Verdict>) {
        self.context.observer.observe(ProgressEvent::Done(&self.progress_line, text, verdict));
    }

    pub fn show_problem(&self, error: &Error) {
        self.context.observer.observe(ProgressEvent::Problem(&error.clone().about(&self.progress_line.label)));
    }

    /// Records an event without showing it.
    pub fn record(&self, kind: EventKind, text: &str) -> Result<()> {
        self.write(|ledger| ledger.add_event(&self.claim()?.batch, Some(&self.attempt), kind, text))
    }

    /// Records an event, and shows it as a warning.
    pub fn warn(&self, kind: EventKind, text: &str) -> Result<()> {
        self.context.observer.observe(ProgressEvent::Warning(&format!("{}: {text}", self.progress_line.label)));
        self.record(kind, text)
    }

    /// Warns of each failed service. The workspace's own exit is left out, since labctl ends it to stop an agent.
    pub fn warn_of_failures(&self, failures: &[ServiceFailure]) -> Result<()> {
        for failure in failures {
            match (failure.role, failure.kind) {
                (ServiceRole::Workspace, FailureKind::Exited(_)) => {}
                (_, FailureKind::OutOfMemory) => self.warn(EventKind::Kill, &failure.to_string())?,
                _ => self.warn(EventKind::Warning, &failure.to_string())?,
            }
        }
        Ok(())
    }

    /// Records a run of the checks that does not decide the verdict, such as one that is to be repeated.
    pub fn record_grading(&self, kind: GradingKind, grade: &Grade) -> Result<()> {
        if self.is_preview() {
            return Ok(());
        }
        self.write(|ledger| ledger.add_grading(&self.attempt, kind, Some(&self.context.batch), grade))
    }

    /// Ends the attempt with a ruling, and stores `next` as the stage that is left. A regrade only adds the ruling.
    pub fn record_ruling(&self, new: &NewRuling, next: Stage) -> Result<()> {
        if self.is_preview() {
            return Ok(());
        }
        let Some(claim) = &self.claim else {
            return self
                .write(|ledger| ledger.add_ruling(&self.attempt, GradingKind::Regrade, &self.context.batch, new));
        };
        self.write(|ledger| ledger.end_attempt(claim, new, next, &summarize(new.ruling)))?;
        self.show_stage(next);
        Ok(())
    }
}

/// A ruling in a few words, such as "fail 3/5 (timeout)". It is both shown and stored among the attempt's events.
fn summarize(ruling: &Ruling) -> String {
    let grade = &ruling.grade;
    let judged = grade.criteria.iter().filter(|criterion| !criterion.skipped).count();
    let mut text = match (ruling.rule, grade.verdict) {
        (DecidingRule::NothingToGrade, _) => "saved".into(),
        (DecidingRule::Unsaved, _) => return "not saved; the worker stays".into(),
        (_, Verdict::None) => "no verdict".into(),
        (DecidingRule::WorkBrokeChecks | DecidingRule::EndedEarly, _) if grade.failed_criteria().count() == 0 => {
            "fail: the work broke the checks".into()
        }
        (_, verdict) => format!("{verdict} {}/{judged}", judged - grade.failed_criteria().count()),
    };
    if ruling.cause != Cause::Completed {
        text += &format!(" ({})", ruling.cause);
    }
    if ruling.retry.is_some() && ruling.cause != Cause::Interrupted {
        text += ", to be retried";
    }
    text
}

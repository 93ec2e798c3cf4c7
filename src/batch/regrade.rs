//! Runs the lab's present checks on the saved work of earlier attempts, for `labctl regrade`.
//!
//! A [`Runner`] is this labctl process in its role as the owner of attempts. A regrade is recorded as a batch without
//! trials, which stores a copy of the checks that it used.

use super::pins::pin_stacks;
use super::{BatchDraft, BatchRemoval, Runner, RuntimeChoice, parallel};
use crate::attempt::{Attempt, Purpose, Regrade};
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::lab::{GradingMode, Lab, Setup};
use crate::ledger::{AttemptResult, GradingKind, Ledger};
use crate::model::{AttemptId, Cause, Grade};
use crate::outcome::{Evidence, LiveGrading, TurnEvidence};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RegradeMode {
    Record,
    /// Grade the work, and leave the ledger as it was.
    Preview,
}

impl Runner<'_> {
    /// Grades the attempts of `results` again, and returns their grades in the same order. They must all be of one
    /// assignment and variant, and `draft` must have that assignment as it is at present.
    pub fn regrade(
        &self,
        draft: BatchDraft,
        choice: RuntimeChoice,
        results: &[AttemptResult],
        mode: RegradeMode,
    ) -> Result<Vec<Grade>> {
        let max_threads = draft.settings.workers as usize;
        let mut first_setup = original_setup(self.lab, self.ledger, &results[0])?;
        let was_graded_live =
            first_setup.assignment.as_ref().is_some_and(|assignment| assignment.grading != GradingMode::Fresh);

        let mut known_pins = draft.earlier_pins.clone();
        let mut context = self.create(draft, choice)?;
        // A Harbor task brings its stack anew, so the old checks may need other images than the present ones.
        first_setup.is_built_late = false;
        let old_stack = first_setup.for_grading().stack;
        if was_graded_live && !old_stack.renders_like(&context.conditions[0].setup.stack) {
            known_pins.extend(context.pins.clone());
            context.pins.extend(pin_stacks(&*context.runtime, &[&old_stack], &known_pins, self.observer, self.cancel)?);
        }
        // If the old checks are run for comparison, their worker must differ in nothing else.
        first_setup.stack.prepared.clone_from(&context.conditions[0].setup.stack.prepared);
        let scratch = tempfile::tempdir_in(self.lab.state_folder()).doing("make a temporary folder")?;
        let regrade = |result: &AttemptResult| {
            let attempt = result.attempt.clone();
            let ending = self.ledger.ending(&attempt)?.unwrap_or(Cause::Interrupted);
            let evidence = Evidence {
                turn: Some(TurnEvidence::recorded(ending)),
                live_grading: if was_graded_live { original_grading(self.ledger, &attempt)? } else { None },
                ..Evidence::default()
            };
            let preview_folder = (mode == RegradeMode::Preview).then(|| scratch.path().join(attempt.as_ref()));
            Attempt::reopen(&context, Regrade { attempt, evidence, first_setup: &first_setup, preview_folder })
                .drive(Purpose::Regrade)
        };
        let rulings = parallel::run_jobs(results, max_threads, self.cancel, regrade);
        if mode == RegradeMode::Preview {
            // If it has to stay, as when a worker is left, it has graded nothing and so does no harm.
            let _ = BatchRemoval::plan(self.lab, self.ledger, std::slice::from_ref(&context.batch))
                .and_then(BatchRemoval::carry_out);
        }
        self.cancel.check()?;
        let mut grades = Vec::new();
        for ruling in rulings {
            grades.push(ruling?.ok_or_else(Error::bug)?.grade);
        }
        Ok(grades)
    }
}

/// The assignment and stack that an attempt ran with, from the inputs that its batch stored.
fn original_setup(lab: &Lab, ledger: &Ledger, result: &AttemptResult) -> Result<Setup> {
    let draft = BatchDraft::from_frozen(lab, &ledger.batch(&result.batch)?)?;
    let mut setups = draft.conditions.into_iter().map(|condition| condition.setup);
    setups
        .find(|setup| setup.variant == result.variant && setup.assignment_name() == result.assignment.as_deref())
        .ok_or_else(|| Error::broken(format!("the batch {} has no variant `{}`", result.batch, result.variant)))
}

/// What the checks said in the attempt's own worker, whatever a regrade or an override has said since.
fn original_grading(ledger: &Ledger, attempt: &AttemptId) -> Result<Option<LiveGrading>> {
    let grading = ledger.gradings(attempt)?.into_iter().rfind(|grading| grading.kind == GradingKind::Checks);
    let last_run = ledger.own_evidence(attempt)?.and_then(|mut evidence| evidence.check_runs.pop());
    Ok(grading.map(|grading| LiveGrading::new(grading.verdict, &grading.criteria, last_run.as_ref())))
}

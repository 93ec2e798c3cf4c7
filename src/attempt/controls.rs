//! Provides controls: runs of the checks on work that is known to be sound, such as the assignment's solution.
//!
//! A ruling asks for one to tell broken checks from bad work. Each run is stored in the ledger under a digest of the
//! checks and their stack, so that later attempts can reuse it.

use super::grader::{self, Submission};
use super::{BatchContext, Condition};
use crate::agent::Agent;
use crate::diagnostic::{ErrorContext, Result};
use crate::files;
use crate::lab::{Assignment, CheckFormat};
use crate::ledger::{EventKind, NewControl};
use crate::model::{AttemptId, Cancel, ProgressEvent, ProgressLine, Verdict, random_hex};
use crate::outcome::{self, CheckRun, ChecksHealth, Control, ControlRequest, ControlWork, Controls, Evidence, Ruling};
use crate::runtime;
use crate::stack::WorkerIdentity;
use std::path::Path;
use std::sync::Arc;

/// One condition's checks on its stack, for running and looking up their controls.
pub struct Checks<'a> {
    context: &'a BatchContext<'a>,
    condition: &'a Condition,
    assignment: &'a Assignment,
    /// A digest of all that a run's result can depend on, other than the work.
    pub digest: String,
}

/// Runs as many controls as it takes to tell whether a condition's checks work, before money is spent on agents.
pub fn check_with_controls(context: &BatchContext, condition: &Condition, cancel: &Cancel) -> Result<ChecksHealth> {
    let checks = Checks::of(context, condition)?;
    let mut controls = Controls::default();
    loop {
        match controls.health() {
            Ok(health) => return Ok(health),
            Err(request) => {
                let run = || checks.control(&request, cancel);
                controls.set(request.work, context.with_retries(run)?);
            }
        }
    }
}

/// The control of a replay: the saved work of `earlier` on the stack that it was made on. It is of use to only one
/// attempt, and so is not stored. What the checks print is saved in `folder`.
pub fn on_old_stack(
    context: &BatchContext,
    condition: &Condition,
    earlier: &AttemptId,
    folder: &Path,
) -> Result<Control> {
    let old = context.old_stacks.as_deref().ok_or("its old stack is not known").doing("run the replay's control")?;
    let submission = Submission::Passed { attempt: earlier, cancel: context.cancel() };
    Ok(Control::Ran(Box::new(run_in_new_worker(old, old.condition(&condition.name())?, submission, folder)?)))
}

/// Runs a control, and once more if an accident, such as the death of a service, may have changed its result.
fn run_in_new_worker(
    context: &BatchContext,
    condition: &Condition,
    submission: Submission,
    folder: &Path,
) -> Result<CheckRun> {
    let run_once = || grader::require_usable(grader::in_new_worker(context, &condition.setup, submission, folder)?);
    let run = run_once()?;
    if run.was_disturbed() { run_once() } else { Ok(run) }
}

impl<'a> Checks<'a> {
    /// Fails if the condition has no assignment. The digest is worked out once for each condition, and cached.
    pub fn of(context: &'a BatchContext<'a>, condition: &'a Condition) -> Result<Self> {
        let assignment = condition.setup.assignment.as_ref().ok_or("there is no assignment").doing("grade the work")?;
        let mut digests = context.controls.digests.lock();
        let digest = match digests.get(&condition.name()) {
            Some(digest) => digest.clone(),
            None => digest_of_checks(context, condition, assignment)?,
        };
        digests.insert(condition.name(), digest.clone());
        Ok(Self { context, condition, assignment, digest })
    }

    /// Answers `request` without a worker, from a stored run or because there is no such work. `None` if it cannot.
    pub fn stored_control(&self, request: &ControlRequest) -> Result<Option<Control>> {
        if let Some(run) = self.stored_run(request)? {
            return Ok(Some(Control::Ran(Box::new(run))));
        }
        let is_missing = match request.work {
            ControlWork::Solution => self.assignment.solution().is_empty(),
            // Tests in a Harbor task's own container may need any of its files and processes, and those are not saved.
            ControlWork::PassedWork
                if self.assignment.harbor.as_ref().is_some_and(|trial| trial.tests_stack.is_none()) =>
            {
                true
            }
            ControlWork::PassedWork => request.not_before.is_none() || self.passed_attempt()?.is_none(),
            ControlWork::Starter | ControlWork::ReplayedWork => false,
        };
        Ok(is_missing.then_some(Control::Missing))
    }

    /// Answers `request`, by running the checks in a new worker unless a stored run will do.
    pub fn control(&self, request: &ControlRequest, cancel: &Cancel) -> Result<Control> {
        // Controls of the same checks run one at a time, so that an attempt that waited can reuse the result.
        let mut locks = self.context.controls.running.lock();
        let lock = Arc::clone(locks.entry(self.digest.clone()).or_default());
        drop(locks);
        let _running = lock.lock();
        if let Some(control) = self.stored_control(request)? {
            return Ok(control);
        }

        let label = format!("control of `{}` with {}", self.assignment.name, request.work.in_words());
        let line = ProgressLine { key: random_hex(8), label };
        self.context.observer.observe(ProgressEvent::Step(&line, "running"));
        let ran = self.run(request.work, cancel);
        let end = match &ran {
            Ok(Some(run)) if run.has_passed() => "passed",
            Ok(_) => "did not pass",
            Err(_) => "did not run",
        };
        self.context.observer.observe(ProgressEvent::Done(&line, end, None));
        Ok(match ran? {
            Some(run) => Control::Ran(Box::new(run)),
            None => Control::Missing,
        })
    }

    /// Stores an attempt's passing run as a control for later attempts, unless a usable one with as many results is
    /// already stored. Returns whether it did.
    pub fn store_if_passed(&self, attempt: &AttemptId, evidence: &Evidence, ruling: &Ruling) -> Result<bool> {
        if ruling.grade.verdict != Verdict::Pass {
            return Ok(false);
        }
        let Some(run) = evidence.check_runs.last() else { return Ok(false) };
        let work = if evidence.terms.is_solution { ControlWork::Solution } else { ControlWork::PassedWork };
        let best_count = self.context.ledger.most_passing_results(&self.digest, work)?;
        let is_work_gone = work == ControlWork::PassedWork && self.passed_attempt()?.is_none();
        let is_needed = is_work_gone || best_count.is_none_or(|count| (count as usize) < run.result_count());
        if is_needed {
            self.store_run(work, Some(attempt), run)?;
        }
        Ok(is_needed)
    }

    /// Rules again on the attempts whose rulings were left open until some work had passed these checks.
    /// `only_of` limits that to one attempt.
    pub fn settle_open_rulings(&self, only_of: Option<&AttemptId>) -> Result<()> {
        let ledger = self.context.ledger;
        let open_rulings = ledger.open_rulings(&self.digest, only_of)?;
        if open_rulings.is_empty() {
            return Ok(());
        }
        let passed = self.stored_run(&ControlRequest { work: ControlWork::PassedWork, not_before: None })?;
        let Some(passed) = passed.filter(CheckRun::has_passed) else { return Ok(()) };
        let starter = ledger.latest_control(&self.digest, ControlWork::Starter)?;
        for mut open in open_rulings {
            let Some(ruling) = outcome::reconsider(&mut open.evidence, &passed, starter.as_ref()) else { continue };
            if ledger.settle_ruling(&open, &ruling)? {
                let text =
                    format!("ruled again as `{}`, now that other work has passed its checks", ruling.grade.verdict);
                ledger.add_event(&open.batch, Some(&open.attempt), EventKind::Ruling, &text)?;
                self.context.observer.observe(ProgressEvent::Note(&format!("{}: {text}", open.attempt)));
            }
        }
        Ok(())
    }

    /// Runs the checks on `work` in a new worker, and stores the run. Returns `None` if the work has been deleted.
    fn run(&self, work: ControlWork, cancel: &Cancel) -> Result<Option<CheckRun>> {
        let attempt = if work == ControlWork::PassedWork { self.passed_attempt()? } else { None };
        let submission = match (work, &attempt) {
            (ControlWork::Solution, _) => Submission::BuiltIn { agent: &Agent::Reference, cancel },
            (ControlWork::Starter, _) => Submission::BuiltIn { agent: &Agent::None, cancel },
            (ControlWork::PassedWork, Some(attempt)) => Submission::Passed { attempt, cancel },
            (ControlWork::PassedWork, None) | (ControlWork::ReplayedWork, _) => return Ok(None),
        };
        let folder = self.context.lab.control_folder(&self.digest, &work.to_string());
        let run = run_in_new_worker(self.context, self.condition, submission, &folder)?;
        self.store_run(work, attempt.as_ref(), &run)?;
        Ok(Some(run))
    }

    fn store_run(&self, work: ControlWork, attempt: Option<&AttemptId>, run: &CheckRun) -> Result<()> {
        let BatchContext { ledger, batch, runner, .. } = self.context;
        let control = NewControl { checks: &self.digest, work, attempt, batch, runner, run };
        self.context.when_there_is_room(|| ledger.add_control(&control))
    }

    fn stored_run(&self, request: &ControlRequest) -> Result<Option<CheckRun>> {
        self.context.ledger.reusable_control(&self.digest, request, self.context.runner)
    }

    /// An attempt that has passed these checks, provided that its saved work is still what was saved.
    fn passed_attempt(&self) -> Result<Option<AttemptId>> {
        let ledger = self.context.ledger;
        Ok(ledger.passed_attempt(&self.digest)?.filter(|attempt| ledger.verify_work(attempt).is_ok()))
    }
}

/// Hashes all that a run's result can depend on, other than the work. Any change to what goes in makes the controls
/// that ledgers already hold unusable.
fn digest_of_checks(context: &BatchContext, condition: &Condition, assignment: &Assignment) -> Result<String> {
    let mut stack = condition.setup.for_grading().stack;
    stack.prepared.clear();
    let project = stack.render(&WorkerIdentity::sample())?;
    let pins = context.pins_for(&condition.setup)?;
    let files = [assignment.checks(), assignment.solution(), assignment.starter(), stack.templates.clone()];
    let mut inputs = serde_json::json!([
        files.iter().map(files::FileSet::digest).collect::<Result<Vec<_>>>()?,
        assignment.solve,
        assignment.check_timeout(),
        project.to_masked_yaml(),
        stack.load,
        context.runtime.kind(),
        runtime::software_of(&project, &pins),
    ]);
    if assignment.check_format != CheckFormat::Auto {
        inputs = serde_json::json!([inputs, assignment.check_format]);
    }
    if let Some(trial) = &assignment.harbor {
        // The solution runs on the agent's stack, which may not be that of the tests.
        let agents_stack = condition.setup.without_agent().stack;
        inputs = serde_json::json!([inputs, trial, agents_stack.vars, agents_stack.templates.digest()?]);
    }
    files::digest(inputs.to_string().as_bytes()).doing("hash the checks")
}

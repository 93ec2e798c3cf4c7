//! The one loop that takes an attempt from the stage that the ledger has for it to its end.
//!
//! Each stage adds to the attempt's evidence, and `outcome::decide` says what follows from that. A stage is stored
//! before it runs, and the ruling before the last workers are removed, so that another labctl can go on after a crash.

use super::controls::{self, Checks};
use super::first_step::{self, FirstStep};
use super::grader::{self, Submission};
use super::journal::Journal;
use super::provision::{self, Prompt};
use super::rounds::Feedback;
use super::save::{self, FinishedTurn, SaveResult};
use super::turn::{self, AgentSession};
use super::worker::Worker;
use super::{AttemptEvent, BatchContext, Condition, Purpose, fault, in_use, terms};
use crate::diagnostic::{Error, ErrorKind, Result};
use crate::lab::Setup;
use crate::ledger::{Claim, EventKind, GradingKind, NewRuling, Stage, WorkerRole, urgently};
use crate::model::{AttemptId, AwakeInstant, ProgressEvent, RunnerId, WorkerId};
use crate::outcome::{
    self, CheckRun, ControlWork, Decision, Evidence, Fault, GradedIn, Interruption, Ruling, Terms, Trouble,
};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

/// An attempt to grade again, with what a regrade needs to know of its first grading.
pub struct Regrade<'a> {
    pub attempt: AttemptId,
    /// How its agent's turn ended, and what the checks said if they ran in the agent's own worker.
    pub evidence: Evidence,
    /// The setup whose checks graded it.
    pub first_setup: &'a Setup,
    /// For a preview, which records nothing: a temporary folder for what the checks print.
    pub preview_folder: Option<PathBuf>,
}

/// An attempt that this process is responsible for. Nothing happens to it until [`Attempt::drive`].
pub struct Attempt<'a> {
    context: &'a BatchContext<'a>,
    condition: &'a Condition,
    journal: Journal<'a>,
    stage: Stage,
    evidence: Evidence,
    /// The agent's worker, for as long as it exists.
    worker: Option<Worker<'a>>,
    session: AgentSession,
    /// For a regrade, the setup whose checks first graded the work.
    first_setup: Option<&'a Setup>,
    /// Set once this process has ruled on the attempt.
    ruling: Option<Ruling>,
}

/// What the loop does next.
enum Next {
    /// Store this stage, unless it is the present one, and run it.
    Enter(Stage),
    /// Ask `outcome` what follows from the evidence.
    Decide,
    /// Return, since this process has no more to do.
    Leave,
}

// The larger steps are not inlined, so that a thread whose agent works does not have all their variables on its stack.
impl<'a> Attempt<'a> {
    /// Loads a claimed attempt from the ledger, with its stage, its evidence and its agent's worker.
    pub fn open(context: &'a BatchContext<'a>, claim: Claim) -> Result<Self> {
        let condition = context.condition(&claim.condition)?;
        let (stage, mut evidence) = context.ledger.stage(&claim.attempt)?;
        evidence.terms = terms::of(context, condition, Some(&claim), evidence.terms.round);
        let mut attempt = Self::new(context, condition, Journal::of_claim(context, claim), stage, evidence);
        attempt.worker = attempt.recorded_workers()?.into_iter().find(|worker| worker.role == WorkerRole::Agent);
        attempt.journal.name_after_worker(attempt.worker.as_ref().and_then(|worker| worker.number));
        Ok(attempt)
    }

    /// Claims an attempt from the labctl process `owner`, or from the operator if that is `None`, and loads it.
    /// Returns `None` if another labctl was quicker.
    pub fn take_over(
        context: &'a BatchContext<'a>,
        attempt: &AttemptId,
        owner: Option<&RunnerId>,
    ) -> Result<Option<Self>> {
        let claim = context.ledger.take_over(attempt, owner, context.runner)?;
        claim.map(|claim| Self::open(context, claim)).transpose()
    }

    /// Opens an attempt that has ended, to run the checks of the context's one condition on its saved work.
    pub fn reopen(context: &'a BatchContext<'a>, regrade: Regrade<'a>) -> Self {
        let condition = &context.conditions[0];
        let evidence = Evidence { terms: terms::of(context, condition, None, 1), ..regrade.evidence };
        let journal = Journal::of_regrade(context, regrade.attempt, regrade.preview_folder);
        Self {
            first_setup: Some(regrade.first_setup),
            ..Self::new(context, condition, journal, Stage::Grading, evidence)
        }
    }

    fn new(
        context: &'a BatchContext<'a>,
        condition: &'a Condition,
        journal: Journal<'a>,
        stage: Stage,
        evidence: Evidence,
    ) -> Self {
        let session = AgentSession::new(condition);
        Self { context, condition, journal, stage, evidence, worker: None, session, first_setup: None, ruling: None }
    }

    /// Runs stages until this process has no more to do, and returns the ruling if it made one.
    ///
    /// An `Err` means that the ledger could not be written, or that a worker is left behind.
    pub fn drive(mut self, mut purpose: Purpose<'a>) -> Result<Option<Ruling>> {
        let mut next = self.begin(&purpose)?;
        loop {
            next = match next {
                Next::Leave => return Ok(self.ruling),
                Next::Decide => self.decide(&purpose)?,
                Next::Enter(stage) => {
                    if stage != self.stage {
                        self.store_stage(stage)?;
                    }
                    self.run_stage(&mut purpose)?
                }
            };
        }
    }

    /// Returns the loop's first step.
    fn begin(&mut self, purpose: &Purpose) -> Result<Next> {
        if purpose.is_recovery() && !self.journal.claim()?.has_ended {
            self.journal.warn(EventKind::Recover, "taken over from a labctl that died, froze or failed")?;
        }
        if matches!(purpose, Purpose::Regrade) {
            self.journal.show_stage(self.stage);
        }
        Ok(match first_step::choose(purpose, self.stage, &mut self.evidence) {
            FirstStep::Enter(stage) => Next::Enter(stage),
            FirstStep::Decide => Next::Decide,
            FirstStep::AbandonStage => self.abandon_stage(),
        })
    }

    /// Runs the present stage. An error or a panic in it becomes evidence, as long as there is a ruling to make.
    fn run_stage(&mut self, purpose: &mut Purpose<'a>) -> Result<Next> {
        let began = AwakeInstant::now();
        let step = catch_unwind(AssertUnwindSafe(|| match self.stage {
            Stage::Starting => self.start_on_own_thread(purpose),
            Stage::Held | Stage::Unsaved => self.release(),
            Stage::Working => self.work(),
            Stage::Saving => self.save(),
            Stage::Grading => self.grade(),
            Stage::Control => self.run_control(),
            Stage::Feedback => self.give_feedback(),
            Stage::SavingLate => self.save_late(),
            Stage::Removing => self.remove_workers(),
        }));
        self.evidence.slept_seconds += began.slept_since().as_secs_f64();
        let failure = match step {
            Ok(Ok(next)) => return Ok(next),
            Ok(Err(failure)) => failure,
            Err(_) => Error::bug(),
        };
        match self.stage {
            Stage::Held | Stage::Unsaved | Stage::SavingLate | Stage::Removing => Err(failure),
            Stage::Saving => self.after_failed_save(&failure),
            _ => {
                self.add_failure(failure);
                Ok(self.abandon_stage())
            }
        }
    }

    /// Asks `outcome` what follows from the evidence, and stores the stage or the ruling that it names.
    #[inline(never)]
    fn decide(&mut self, purpose: &Purpose) -> Result<Next> {
        let mut decision = outcome::decide(&self.evidence);
        // A control whose result is already stored needs no stage of its own.
        while let (Decision::RunControl(request), Some(checks)) = (&decision, self.checks()?) {
            let Some(control) = checks.stored_control(request)? else { break };
            self.evidence.controls.set(request.work, control);
            decision = outcome::decide(&self.evidence);
        }
        if let Some(interruption) = self.reason_to_stop(purpose, &decision) {
            self.evidence.interruption = Some(interruption);
            decision = outcome::decide(&self.evidence);
        }
        let stage = match decision {
            Decision::Grade | Decision::GradeAgain | Decision::RerunLiveChecks => Stage::Grading,
            Decision::RunControl(_) => Stage::Control,
            Decision::NextRound(_) => Stage::Feedback,
            Decision::End(ruling) => return self.record_ruling(ruling),
        };
        // Stored even if the stage stays the same, since the evidence has grown.
        self.store_stage(stage)?;
        Ok(Next::Enter(stage))
    }

    /// Stores the stage in the ledger, together with the evidence so far.
    fn store_stage(&mut self, stage: Stage) -> Result<()> {
        let enter = || self.journal.enter(stage, &self.evidence);
        if stage == Stage::Working { urgently(enter) } else { enter() }?;
        self.stage = stage;
        Ok(())
    }

    /// Why this process must not go on, although the attempt has more to do.
    fn reason_to_stop(&self, purpose: &Purpose, decision: &Decision) -> Option<Interruption> {
        let evidence = &self.evidence;
        let is_undisturbed =
            evidence.interruption.is_none() && evidence.fault.is_none() && evidence.save_error.is_none();
        // An attempt with rounds left is stopped whatever its verdict. Otherwise the passes would be kept, and only the
        // failures run again.
        let could_go_on = is_undisturbed && evidence.has_rounds_left();
        if matches!(decision, Decision::End(_)) && !could_go_on {
            return None;
        }
        if let Some(reason) = self.context.stop.reason() {
            return Some(reason);
        }
        // Recovery starts no worker for a batch that can be resumed. The trial's next attempt goes on from here, when
        // the scheduler has room for it.
        let needs_new_worker = *decision != Decision::Grade || evidence.terms.graded_in == Some(GradedIn::NewWorker);
        let is_left_to_retry =
            purpose.is_recovery() && evidence.terms.is_resumable && (needs_new_worker || could_go_on);
        is_left_to_retry.then_some(Interruption::Stopped)
    }

    /// Ends the attempt in the ledger with `ruling`, before its remaining workers are removed.
    #[inline(never)]
    fn record_ruling(&mut self, ruling: Ruling) -> Result<Next> {
        if self.journal.is_regrade() && self.evidence.interruption.is_some() {
            return Err(Error::interrupted());
        }
        let next = match &self.worker {
            Some(_) if self.evidence.save_error.is_some() => Stage::Unsaved,
            Some(_) if self.stage == Stage::SavingLate => Stage::SavingLate,
            _ => Stage::Removing,
        };
        let checks = self.checks()?.filter(|_| !self.journal.is_preview());
        let attempt = &self.journal.attempt;
        let is_new_control = match &checks {
            Some(checks) => checks.store_if_passed(attempt, &self.evidence, &ruling)?,
            None => false,
        };
        let digest = checks.as_ref().map(|checks| checks.digest.as_str());
        self.journal.record_ruling(&NewRuling { ruling: &ruling, evidence: &self.evidence, checks: digest }, next)?;
        self.stage = next;
        if let Some(checks) = checks {
            if is_new_control {
                checks.settle_open_rulings(None)?;
            } else if ruling.awaits_passing_work {
                // Other work may have passed while this ruling was being made.
                checks.settle_open_rulings(Some(attempt))?;
            }
        }
        if next == Stage::SavingLate {
            self.journal.show_ruling(&ruling);
        }
        self.ruling = Some(ruling);
        Ok(if next == Stage::SavingLate { Next::Leave } else { Next::Enter(next) })
    }

    /// Calls [`Self::start`] on another thread. A thread keeps all the stack that it has ever used, and glibc keeps freed
    /// memory for it, so this one would otherwise hold about 70 KiB more for as long as its agent works.
    fn start_on_own_thread(&mut self, purpose: &mut Purpose<'a>) -> Result<Next> {
        let ended = std::thread::scope(|scope| scope.spawn(|| urgently(|| self.start(purpose))).join());
        self.context.tell_scheduler(AttemptEvent::StartEnded(self.journal.attempt.clone()));
        ended.unwrap_or_else(|_| Err(Error::bug()))
    }

    /// Gives the attempt a ready worker. A retry that can use an earlier attempt's finished work needs none.
    fn start(&mut self, purpose: &mut Purpose<'a>) -> Result<Next> {
        let warm = if let Purpose::Run(warm) = purpose { warm.take() } else { None };
        if warm.is_none()
            && let Some(earlier) = save::find_finished_turn(&self.journal, &self.evidence.terms)?
        {
            return self.inherit_turn(earlier);
        }
        let prompt = if let Some(warm) = warm {
            let handed_over = warm.hand_over();
            self.journal.name_after_worker(handed_over.worker.number);
            self.worker = Some(handed_over.worker);
            handed_over.prompt
        } else {
            let number = if let Purpose::Hold(number) = purpose { *number } else { None };
            self.start_new_worker(number)?
        };
        provision::assign(&self.journal, self.condition, self.agent_worker()?, prompt)?;
        if matches!(purpose, Purpose::Hold(_)) {
            // Setting the stage here keeps the loop from storing it. `release` stores it as it gives the attempt up, so
            // that no recovery can mistake the attempt for a `down` that broke off.
            self.stage = Stage::Held;
            return Ok(Next::Enter(Stage::Held));
        }
        Ok(Next::Enter(Stage::Working))
    }

    /// Takes over the work and the evidence of an earlier attempt, in place of running the agent again.
    fn inherit_turn(&mut self, earlier: FinishedTurn) -> Result<Next> {
        save::inherit(&self.journal, self.condition, &earlier.attempt)?;
        let terms = Terms { round: earlier.evidence.terms.round, ..self.evidence.terms.clone() };
        self.evidence = Evidence { terms, ..earlier.evidence };
        self.context.tell_scheduler(AttemptEvent::SlotFreed(self.journal.attempt.clone()));
        Ok(Next::Decide)
    }

    /// The worker is put in `self.worker` before it starts, so that its logs can be saved if it fails to.
    fn start_new_worker(&mut self, number: Option<u32>) -> Result<Option<Prompt>> {
        let attempt = Some(&self.journal.attempt);
        let worker = Worker::register(
            WorkerId::generate(),
            self.context,
            &self.condition.setup,
            attempt,
            WorkerRole::Agent,
            number,
        )?;
        let worker = self.worker.insert(worker);
        self.journal.name_after_worker(worker.number);
        self.journal.show_stage(Stage::Starting);
        provision::provision(self.condition, worker, self.context.cancel())
    }

    /// Gives up this process's claim on the attempt, and leaves its worker to the operator.
    fn release(&mut self) -> Result<Next> {
        let Some(worker) = &self.worker else { return Ok(Next::Enter(Stage::Removing)) };
        self.context.ledger.release(self.journal.claim()?, &worker.id, self.stage, &self.evidence)?;
        if let Some(ruling) = &self.ruling {
            self.journal.show_ruling(ruling);
        } else if self.stage == Stage::Held {
            self.journal.show_end("ready", None);
        }
        Ok(Next::Leave)
    }

    /// Gives the agent one turn. After its last turn, the batch may use its slot to start another agent.
    #[inline(never)]
    fn work(&mut self) -> Result<Next> {
        let worker = self.worker.as_mut().ok_or_else(no_worker)?;
        let turn = turn::run(&self.journal, self.condition, worker, &mut self.session, &self.evidence.terms)?;
        self.evidence.turn = Some(turn);
        if let Decision::End(Ruling { trouble: Some(trouble), grade, .. }) = outcome::decide(&self.evidence) {
            // The attempt keeps its slot to the end, so that the batch learns of the trouble before it starts an agent.
            let reason = grade.reason.unwrap_or_default();
            if !matches!(trouble, Trouble::Outage | Trouble::ThisMachine) {
                self.journal.warn(EventKind::Warning, &reason)?;
            }
            if trouble == Trouble::Refused {
                self.context.tell_scheduler(AttemptEvent::ProviderRefused(self.journal.attempt.clone(), reason));
            }
        } else if !self.evidence.has_rounds_left() {
            self.context.tell_scheduler(AttemptEvent::SlotFreed(self.journal.attempt.clone()));
        }
        Ok(Next::Enter(Stage::Saving))
    }

    #[inline(never)]
    fn save(&mut self) -> Result<Next> {
        self.evidence.save_error = None;
        if self.save_work()? == SaveResult::WorkerGone && self.evidence.fault.is_none() {
            self.add_failure(Error::broken("the worker was gone before its work could be saved"));
        }
        Ok(Next::Decide)
    }

    fn save_work(&self) -> Result<SaveResult> {
        if let Some(worker) = &self.worker {
            return self.context.with_retries(|| save::save(&self.journal, self.condition, worker));
        }
        let is_saved = self.context.ledger.is_saved(&self.journal.attempt)?;
        Ok(if is_saved { SaveResult::Saved } else { SaveResult::WorkerGone })
    }

    /// Keeps the worker, which has the only copy of the work, for a later save by labctl or by the operator.
    fn after_failed_save(&mut self, error: &Error) -> Result<Next> {
        let context = self.context;
        let Some(worker) = &self.worker else { return Err(error.clone()) };
        if self.evidence.terms.is_resumable && !worker.is_reachable() {
            self.add_failure(error.clone().about("the work is not saved yet"));
            self.stage = Stage::SavingLate;
            return Ok(Next::Decide);
        }
        if context.ledger.has_left_its_path() {
            return Err(error.clone());
        }
        let problem = save::explain_failure(worker, error.clone());
        context.observer.observe(ProgressEvent::Problem(&problem));
        let may_work_later = context.cancel().is_requested()
            || (context.is_unattended && matches!(error.kind(), ErrorKind::DiskFull | ErrorKind::LabFiles))
            || context.runtime.probe().is_err();
        if error.kind() == ErrorKind::LabFiles {
            context.tell_scheduler(AttemptEvent::LabFilesFailed(error.clone()));
        }
        if !self.journal.claim()?.has_ended && may_work_later {
            // Left at this stage, it is saved by whichever labctl comes next.
            return Ok(Next::Leave);
        }
        self.evidence.save_error = Some(problem.summary());
        Ok(Next::Decide)
    }

    /// Saves the work of an attempt that had to end while its host was unreachable.
    fn save_late(&mut self) -> Result<Next> {
        if self.save_work()? == SaveResult::Saved {
            self.journal.warn(EventKind::Recover, "its work was saved when its host came back")?;
        }
        Ok(Next::Enter(Stage::Removing))
    }

    /// Runs the checks on the work once, and adds the run to the evidence.
    #[inline(never)]
    fn grade(&mut self) -> Result<Next> {
        let folder = self.journal.grading_folder();
        let decision = outcome::decide(&self.evidence);
        if decision == Decision::RerunLiveChecks {
            return self.rerun_live_checks();
        }
        let run = if self.evidence.terms.graded_in == Some(GradedIn::NewWorker) {
            if decision == Decision::GradeAgain {
                grader::set_aside(&folder)?;
            }
            self.grade_in_new_worker(&folder)?
        } else {
            grader::in_place(&self.journal, self.condition, self.agent_worker()?)?
        };
        let standalone_grade = run.standalone_grade();
        self.evidence.check_runs.push(run);
        if outcome::decide(&self.evidence) == Decision::GradeAgain {
            self.journal.record_grading(GradingKind::Repeated, &standalone_grade)?;
        }
        Ok(Next::Decide)
    }

    /// The agent's worker is removed meanwhile, or first where the grader may need its room.
    fn grade_in_new_worker(&mut self, folder: &Path) -> Result<CheckRun> {
        if self.context.is_short_of_room() && !self.context.early_graders.has(&self.journal.attempt) {
            self.free_agent_worker()?;
        }
        let unneeded = self.worker.take_if(|_| !self.evidence.has_rounds_left());
        std::thread::scope(|scope| {
            // If this fails, the ledger still has the worker, and the last stage tries again.
            unneeded.map(|worker| scope.spawn(|| worker.remove()));
            grader::in_new_worker(self.context, &self.condition.setup, self.saved_work(), folder)
        })
    }

    /// For a regrade of work that was graded in the agent's own worker: runs the checks of that time on the saved
    /// files, which shows whether the files alone give the same result.
    fn rerun_live_checks(&mut self) -> Result<Next> {
        let setup = self.first_setup.unwrap_or(&self.condition.setup);
        let folder = self.journal.grading_folder().join("control");
        let run = grader::in_new_worker(self.context, setup, self.saved_work(), &folder)?;
        let run = grader::require_usable(run)?;
        self.journal.record_grading(GradingKind::Control, &run.standalone_grade())?;
        if let Some(live) = &mut self.evidence.live_grading {
            live.rerun = Some(Box::new(run));
        }
        Ok(Next::Decide)
    }

    fn saved_work(&self) -> Submission<'_> {
        let attempt = &self.journal.attempt;
        let owner = if self.journal.is_regrade() { None } else { Some(attempt) };
        Submission::Saved { attempt, owner }
    }

    /// Runs the checks on work that is known to be sound, to tell whether they or this attempt's work are at fault.
    #[inline(never)]
    fn run_control(&mut self) -> Result<Next> {
        let (Decision::RunControl(request), Some(checks)) = (outcome::decide(&self.evidence), self.checks()?) else {
            return Ok(Next::Decide);
        };
        self.free_agent_worker()?;
        let control = if request.work == ControlWork::ReplayedWork {
            let earlier = self.journal.claim()?.replay_of.as_ref().ok_or_else(Error::bug)?;
            controls::on_old_stack(
                self.context,
                self.condition,
                earlier,
                &self.journal.grading_folder().join("control"),
            )?
        } else {
            checks.control(&request, self.context.cancel())?
        };
        self.evidence.controls.set(request.work, control);
        Ok(Next::Decide)
    }

    /// Tells the agent which criteria it failed, and begins its next round with empty evidence.
    #[inline(never)]
    fn give_feedback(&mut self) -> Result<Next> {
        let Decision::NextRound(ruling) = outcome::decide(&self.evidence) else { return Ok(Next::Decide) };
        let round = self.evidence.terms.round + 1;
        let feedback = Feedback::new(&self.journal, &self.session.spending.lock().output, round, &ruling)?;
        if let Some(error) = feedback.prepare_workspace(self.agent_worker()?)? {
            self.evidence.next_round_error = Some(error);
            return Ok(Next::Decide);
        }
        let terms = Terms { round, ..self.evidence.terms.clone() };
        let next_evidence = Evidence { terms, ..Evidence::default() };
        let failed_round = NewRuling { ruling: &ruling, evidence: &self.evidence, checks: None };
        self.journal.write(|ledger| ledger.begin_round(self.journal.claim()?, &failed_round, &next_evidence))?;
        self.evidence = next_evidence;
        self.session.begin_round();
        feedback.record(&self.journal)?;
        Ok(Next::Enter(Stage::Working))
    }

    /// Removes the agent's worker, then any other that the ledger has for the attempt, and shows the ruling.
    #[inline(never)]
    fn remove_workers(&mut self) -> Result<Next> {
        let mut workers = Vec::from_iter(self.worker.take());
        if !self.journal.is_regrade() {
            let agent_worker_id = workers.first().map(|worker| worker.id.clone());
            let recorded = self.recorded_workers()?;
            workers.extend(recorded.into_iter().filter(|worker| Some(&worker.id) != agent_worker_id.as_ref()));
        }
        let is_discarded = self.evidence.interruption == Some(Interruption::Discarded);
        let remove = if is_discarded { Worker::discard } else { Worker::remove };
        let removed = workers.into_iter().try_for_each(remove);
        if let Some(ruling) = &self.ruling {
            self.journal.show_ruling(ruling);
        }
        removed?;
        if !self.journal.is_regrade() {
            self.journal.write(|ledger| ledger.leave_last_stage(self.journal.claim()?))?;
        }
        Ok(Next::Leave)
    }

    /// Removes the agent's worker once nothing needs it, since its memory is better spent on the next one.
    fn free_agent_worker(&mut self) -> Result<()> {
        if !self.evidence.has_rounds_left()
            && let Some(worker) = self.worker.take()
        {
            worker.remove()?;
        }
        Ok(())
    }

    /// Adds a stage's error to the evidence, as an interruption or a fault. If the runtime is down, it may wait for it.
    fn add_failure(&mut self, failure: Error) {
        if failure.kind() == ErrorKind::Interrupted || self.context.cancel().is_requested() {
            self.evidence.interruption = Some(self.context.stop.reason().unwrap_or(Interruption::Stopped));
            return;
        }
        // The batch shows a failure of the lab's files once, for all its attempts.
        if failure.kind() != ErrorKind::LabFiles || self.context.listener.is_none() {
            self.journal.show_problem(&failure);
        }
        let kind = fault::locate(self.context, self.worker.as_ref(), &failure);
        self.evidence.fault = Some(Fault { message: failure.to_string(), kind });
    }

    /// The next step for an attempt that cannot finish its stage. Whatever an agent may have made is saved first.
    fn abandon_stage(&self) -> Next {
        if matches!(self.stage, Stage::Working | Stage::Feedback) {
            return Next::Enter(Stage::Saving);
        }
        if let (Stage::Starting, Some(worker)) = (self.stage, &self.worker) {
            // An older ledger that was put back may not know that the worker has since been used.
            if self.evidence.interruption.is_some() && in_use::read(self.context.lab, &worker.id).is_some() {
                return Next::Enter(Stage::Saving);
            }
            // The logs often say why the worker did not start.
            let _ = worker.logs().save_all(&self.journal.folder().join("logs"));
        }
        Next::Decide
    }

    fn agent_worker(&self) -> Result<&Worker<'a>> {
        self.worker.as_ref().ok_or_else(no_worker)
    }

    /// The attempt's workers that the ledger has not recorded as removed.
    fn recorded_workers(&self) -> Result<Vec<Worker<'a>>> {
        let records = self.context.ledger.live_workers_of(&self.journal.attempt)?;
        Ok(records.iter().map(|record| Worker::from_record(self.context, &self.condition.setup, record)).collect())
    }

    /// The condition's checks, or `None` if they have not been run on this attempt's work.
    fn checks(&self) -> Result<Option<Checks<'a>>> {
        if self.evidence.check_runs.is_empty() {
            return Ok(None);
        }
        Checks::of(self.context, self.condition).map(Some)
    }
}

fn no_worker() -> Error {
    Error::broken("the agent's worker is gone")
}

//! One attempt from start to end: up, agent, save, grade, record, down.

mod casualties;
mod checks;
mod conclude;
mod context;
mod furnish;
mod grade;
mod messages;
mod minder;
mod monitor;
mod primed;
mod provider;
mod recover;
mod rounds;
mod save;
mod spare;
mod tap;
mod throwaway;
mod traffic;
mod turn;
mod twins;
mod worker;

pub use context::{Condition, Context, Shared};
pub use furnish::PROMPT_FILE;
pub use grade::regrade;
pub use messages::{LONGEST_MESSAGE, Mailbox};
pub use spare::Spare;
pub use throwaway::{prepare, try_out};
pub use turn::OUTPUT_FILE;

use crate::agent::{Agent, Transcript};
use crate::diagnostic::{Error, Result};
use crate::lab::Grading;
use crate::ledger::{Claim, EventKind, Phase, Role, WorkerRecord, WorkerState};
use crate::model::{AttemptId, Cause, Event, Grade, Lane};
use conclude::no_verdict;
use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use worker::Worker;

/// Each method returns the attempt's cause. An `Err` means that the ledger could not be told.
pub struct Attempt<'a> {
    context: &'a Context<'a>,
    condition: &'a Condition,
    claim: Claim,
    lane: RefCell<Lane>,
    /// How many outages there had been when it began.
    outages: usize,
    /// Set when its fault is one that the whole batch shares, and so uses up no retry.
    is_excused: Cell<bool>,
    round: Cell<u32>,
    transcript: Mutex<Transcript>,
    /// Tells the batch that the slot is free for another agent.
    vacate: Cell<Option<Box<dyn FnOnce() + 'a>>>,
}

impl<'a> Attempt<'a> {
    pub fn new(context: &'a Context<'a>, claim: Claim) -> Result<Self> {
        let condition = context.condition(&claim.variant, claim.assignment.as_deref())?;
        let lane = Lane { key: claim.attempt.to_string(), label: claim.attempt.to_string() };
        let (outages, transcript) = (context.outages(), condition.agent.transcript().into());
        Ok(Self {
            context,
            condition,
            claim,
            lane: lane.into(),
            outages,
            is_excused: false.into(),
            round: 1.into(),
            transcript,
            vacate: Cell::default(),
        })
    }

    /// The whole cycle. `vacate` is called early if the agent's turn ends well; a fault keeps the slot to the end.
    pub fn run(&self, spare: Option<Spare<'a>>, vacate: impl FnOnce() + 'a) -> Result<Cause> {
        self.vacate.set(Some(Box::new(vacate)));
        let (worker, started) = match spare {
            Some(spare) => {
                self.context.observer.observe(Event::Gone(&spare.lane()));
                self.name_lane(&spare.worker);
                let started = self.move_into(&spare.worker, spare.prompt);
                (spare.worker, started)
            }
            None => {
                if let Some((earlier, ending)) = self.turn_to_inherit()? {
                    let grade = self
                        .adopt(&earlier)
                        .and_then(|()| self.grade_fresh())
                        .unwrap_or_else(|error| self.fault(&error));
                    return self.end(ending, Some(grade), &[]);
                }
                let mut worker = self.enlist(None)?;
                let started = self.start(&mut worker);
                (worker, started)
            }
        };
        if let Err(error) = started {
            return self.give_up(&worker, &error);
        }
        let ending = self.let_agent_work(&worker)?;
        self.finish(&worker, ending, true)
    }

    fn vacate_after(&self, ending: Cause) {
        if let Some(vacate) =
            (ending.is_the_agents() && !self.has_rounds_left(ending)).then(|| self.vacate.take()).flatten()
        {
            vacate();
        }
    }

    /// Starts the worker and leaves it to the operator. Returns a cause only if that failed.
    pub fn hold(&self, number: Option<u32>) -> Result<Option<Cause>> {
        let mut worker = self.enlist(number)?;
        if let Err(error) = self.start(&mut worker) {
            return self.give_up(&worker, &error).map(Some);
        }
        self.context.ledger.enter(&self.claim, Some(Phase::Held))?;
        self.context.ledger.release(&self.claim, &worker.id, WorkerState::Held)?;
        self.context.observer.observe(Event::Done(&self.lane.borrow(), "ready", None));
        Ok(None)
    }

    /// Takes a worker back from the operator, whose turn ends with `ending`.
    pub fn take_down(&self, record: &WorkerRecord, ending: Cause) -> Result<Cause> {
        self.finish(&self.rejoin(record), ending, true)
    }

    /// Removes a worker without saving it.
    pub fn discard(&self, record: &WorkerRecord) -> Result<Cause> {
        let grade = Grade::missing(Cause::Cancelled, "the operator discarded the worker");
        let cause = self.end(Cause::Cancelled, Some(grade), &[&self.rejoin(record)])?;
        // If its host does come back, it is removed there as a stray.
        self.context.ledger.record_removed(&record.id).map(|()| cause)
    }

    fn finish(&self, worker: &Worker, ending: Cause, may_grade: bool) -> Result<Cause> {
        let ending = self.context.ledger.record_ending(&self.claim, ending)?;
        self.vacate_after(ending);
        self.enter(Phase::Saving)?;
        match self.context.patiently(|| self.save(worker)) {
            Ok(true) => {}
            Ok(false) => {
                return self.end(
                    ending,
                    Some(self.fault(&Error::broken("the worker was gone before its work could be saved"))),
                    &[worker],
                );
            }
            Err(error) if self.context.can_resume && !worker.is_reachable() => {
                return self.leave_behind(&error);
            }
            Err(error) => return self.keep_unsaved(worker, ending, &error),
        }
        let grade = if !ending.is_the_agents() {
            Some(no_verdict(ending))
        } else if self.condition.setup.assignment.is_none() {
            None
        } else if !may_grade {
            Some(no_verdict(Cause::Interrupted))
        } else if self.grading() == Grading::Fresh {
            // Its work is safe, and its memory is better spent on the grader.
            self.enter(Phase::Grading)?;
            let removed = if self.has_rounds_left(ending) { Ok(()) } else { worker.remove() };
            let graded = removed.and_then(|()| self.grade_fresh());
            Some(graded.unwrap_or_else(|error| self.fault(&error)))
        } else {
            self.enter(Phase::Grading)?;
            Some(self.grade_in_place(worker).unwrap_or_else(|error| self.fault(&error)))
        };
        match grade
            .as_ref()
            .filter(|grade| self.earns_another_round(ending, grade))
            .map(|grade| self.begin_next_round(worker, grade))
        {
            None => self.end(ending, grade, &[worker]),
            Some(Ok(())) => self.finish(worker, self.let_agent_work(worker)?, true),
            Some(Err(error)) => self.end(ending, Some(self.fault(&error)), &[worker]),
        }
    }

    /// An earlier attempt at this trial whose agent had finished, so that only the grading is missing.
    fn turn_to_inherit(&self) -> Result<Option<(AttemptId, Cause)>> {
        // Further rounds need the agent's own worker, which is gone.
        if self.claim.retry_of.is_none() || self.grading() != Grading::Fresh || self.context.policy.rounds > 1 {
            return Ok(None);
        }
        Ok(self
            .context
            .ledger
            .saved_siblings(&self.claim.attempt)?
            .into_iter()
            .find(|(_, ending)| ending.is_the_agents()))
    }

    fn grading(&self) -> Grading {
        match self.condition.setup.assignment.as_ref().map_or(Grading::Fresh, |assignment| assignment.grading) {
            // Nothing has told the services about files that were only copied in.
            Grading::Live if matches!(self.condition.agent, Agent::Reference | Agent::Files(_)) => Grading::InPlace,
            grading => grading,
        }
    }

    fn enlist(&self, number: Option<u32>) -> Result<Worker<'a>> {
        let worker =
            Worker::enlist(self.context, &self.condition.setup, Some(&self.claim.attempt), Role::Agent, number)?;
        self.name_lane(&worker);
        Ok(worker)
    }

    fn rejoin(&self, record: &WorkerRecord) -> Worker<'a> {
        let worker = Worker::rejoin(self.context, &self.condition.setup, record);
        self.name_lane(&worker);
        worker
    }

    fn name_lane(&self, worker: &Worker) {
        let Some(number) = worker.number else { return };
        let variant = Some(&self.claim.variant)
            .filter(|_| self.context.has_variants())
            .map(|variant| format!(" {variant}"))
            .unwrap_or_default();
        let trial = self
            .claim
            .assignment
            .as_ref()
            .map(|assignment| format!(" ({assignment}{variant} #{})", self.claim.repeat))
            .unwrap_or_default();
        self.lane.borrow_mut().label = format!("worker {number}{trial}");
    }

    fn enter(&self, phase: Phase) -> Result<()> {
        self.context.ledger.enter(&self.claim, Some(phase))?;
        self.context.observer.observe(Event::Step(&self.lane.borrow(), &phase.to_string()));
        Ok(())
    }

    fn log(&self, kind: EventKind, text: &str) -> Result<()> {
        self.context.observer.observe(Event::Warning(&format!("{}: {text}", self.lane.borrow().label)));
        self.context.ledger.add_event(&self.claim.batch, Some(&self.claim.attempt), kind, text)
    }

    fn transcript(&self) -> MutexGuard<'_, Transcript> {
        self.transcript.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn mailbox<'w>(&'w self, worker: &'w Worker) -> Mailbox<'w> {
        let (runtime, ledger, attempt) = (&*self.context.runtime, self.context.ledger, &self.claim.attempt);
        Mailbox { runtime, ledger, worker: &worker.id, site: &worker.site, secrets: &worker.secrets, attempt }
    }

    fn folder(&self) -> PathBuf {
        self.context.ledger.attempt_folder(&self.claim.attempt)
    }
}

//! A warm worker: one that is started ahead of need, so that a trial can begin as soon as the batch has room for it.

use super::agent_command::{self, Round};
use super::provision::{Prompt, provision};
use super::worker::Worker;
use super::{BatchContext, Condition, services};
use crate::diagnostic::Result;
use crate::ledger::WorkerRole;
use crate::model::{Cancel, ProgressEvent, ProgressLine, WorkerId};

/// An agent's worker that belongs to no attempt yet.
pub struct WarmWorker<'a> {
    condition: &'a Condition,
    worker: Worker<'a>,
    prompt: Option<Prompt>,
}

/// What an attempt gets from a warm worker.
pub(super) struct HandedOver<'a> {
    pub worker: Worker<'a>,
    pub prompt: Option<Prompt>,
}

impl<'a> WarmWorker<'a> {
    /// Records the worker in the ledger. Nothing is started until [`Self::warm_up`].
    pub fn register(context: &'a BatchContext<'a>, condition: &'a Condition, id: WorkerId) -> Result<Self> {
        let worker = Worker::register(id, context, &condition.setup, None, WorkerRole::Agent, None)?;
        Ok(Self { condition, worker, prompt: None })
    }

    /// The worker's line in the progress display.
    pub fn progress_line(&self) -> ProgressLine {
        ProgressLine {
            key: self.worker.id.to_string(),
            label: format!("worker {}", self.worker.number.unwrap_or_default()),
        }
    }

    /// Starts the worker, gives it its files, and starts the agent's command, which waits to be told to begin.
    pub fn warm_up(&mut self, cancel: &Cancel) -> Result<()> {
        let observer = self.worker.context.observer;
        let condition = self.condition;
        observer.observe(ProgressEvent::Step(&self.progress_line(), "warming"));
        self.prompt = provision(condition, &mut self.worker, cancel)?;
        self.worker.waiting_agent =
            agent_command::start(condition, &self.worker, &condition.turn_inputs(), Round::FIRST)?;
        observer.observe(ProgressEvent::Step(&self.progress_line(), "warm"));
        Ok(())
    }

    /// Whether its services and its waiting agent are still as they were when it got ready.
    pub fn is_still_ready(&self) -> bool {
        self.worker.waiting_agent.as_ref().is_none_or(|agent| !agent.command.has_ended())
            && services::are_as_they_started(&self.worker)
    }

    /// Ends the worker's own progress line, and gives the worker to the caller.
    pub(super) fn hand_over(self) -> HandedOver<'a> {
        self.worker.context.observer.observe(ProgressEvent::Removed(&self.progress_line()));
        HandedOver { worker: self.worker, prompt: self.prompt }
    }

    /// Removes a worker that no trial is going to use.
    pub fn dismiss(self) -> Result<()> {
        self.hand_over().worker.remove()
    }
}

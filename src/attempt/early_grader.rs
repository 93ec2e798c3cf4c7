//! Starts the worker that is to grade an attempt while its agent is still working.
//!
//! The scheduler decides which attempts get one. It is a new worker like any other grader, and belongs to no attempt
//! until one takes it. If it has failed by then, the attempt starts its own, so it has no part in any ruling.

use super::grader_orders::EarlyGraderTask;
use super::worker::Worker;
use super::{BatchContext, Condition, services};
use crate::diagnostic::Result;
use crate::lab::Setup;
use crate::ledger::WorkerRole;
use crate::model::{AttemptId, ProgressEvent, WorkerId};
use std::sync::mpsc::SendError;

impl EarlyGraderTask {
    /// Fails only if the worker cannot be recorded or removed. Why it did not start shows when the attempt tries itself.
    pub fn run(self, context: &BatchContext, condition: &Condition) -> Result<()> {
        let setup = condition.setup.for_grading();
        let mut worker = Worker::register(WorkerId::generate(), context, &setup, None, WorkerRole::Grader, None)?;
        if worker.start(&self.cancel).is_err() {
            drop(self.sender);
            return worker.remove();
        }
        match self.sender.send(worker.into_started()) {
            Ok(()) => Ok(()),
            Err(SendError(unwanted)) => Worker::from_started(context, &setup, unwanted).remove(),
        }
    }
}

/// The attempt's grader, once that is ready. `None` if it has none, or that has failed. `setup` is that of graders.
pub(super) fn take<'a>(
    context: &'a BatchContext<'a>,
    setup: &'a Setup,
    attempt: &AttemptId,
) -> Result<Option<Worker<'a>>> {
    let Some(started) = context.early_graders.receive(attempt) else { return Ok(None) };
    let worker = Worker::from_started(context, setup, started);
    // From here on, recovery removes it along with the attempt's other workers.
    context.when_there_is_room(|| context.ledger.give_worker_to(&worker.id, attempt))?;
    if services::are_as_they_started(&worker) {
        return Ok(Some(worker));
    }
    // If this fails, the ledger still has the worker, and the attempt's last stage tries again.
    if let Err(error) = worker.remove() {
        context.observer.observe(ProgressEvent::Problem(&error));
    }
    Ok(None)
}

//! Starts the worker that is to grade an attempt while its agent is still working.
//!
//! The scheduler decides which attempts get one. It is a new worker like any other grader, and belongs to no attempt
//! until one takes it. If it has failed by then, the attempt starts its own, so it has no part in any ruling.

use super::worker::{StartedWorker, Worker};
use super::{BatchContext, Condition, services};
use crate::diagnostic::Result;
use crate::lab::Setup;
use crate::ledger::WorkerRole;
use crate::model::{AttemptId, Cancel};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, SendError, SyncSender};

/// The graders that have been ordered, and not yet taken.
#[derive(Default)]
pub struct EarlyGraders(Mutex<HashMap<AttemptId, Order>>);

struct Order {
    /// Gives the worker once it is ready.
    receiver: Receiver<StartedWorker>,
    cancel: Cancel,
}

/// The work of the thread that starts one, and keeps it until it is taken.
pub struct EarlyGraderTask {
    sender: SyncSender<StartedWorker>,
    cancel: Cancel,
}

impl EarlyGraders {
    pub fn order(&self, attempt: &AttemptId, cancel: Cancel) -> EarlyGraderTask {
        // With no room in the channel, the worker stays its thread's to remove until it has been received.
        let (sender, receiver) = mpsc::sync_channel(0);
        self.0.lock().insert(attempt.clone(), Order { receiver, cancel: cancel.clone() });
        EarlyGraderTask { sender, cancel }
    }

    /// Has the attempt's grader removed, unless it has been taken.
    pub fn dismiss(&self, attempt: &AttemptId) {
        self.0.lock().remove(attempt).inspect(|order| order.cancel.request());
    }

    pub(super) fn has(&self, attempt: &AttemptId) -> bool {
        self.0.lock().contains_key(attempt)
    }
}

impl EarlyGraderTask {
    /// Fails only if the worker cannot be recorded or removed. Why it did not start shows when the attempt tries itself.
    pub fn run(self, context: &BatchContext, condition: &Condition) -> Result<()> {
        let setup = condition.setup.for_grading();
        let mut worker = Worker::register(context, &setup, None, WorkerRole::Grader, None)?;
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
    let order = context.early_graders.0.lock().remove(attempt);
    let Some(started) = order.and_then(|order| order.receiver.recv().ok()) else { return Ok(None) };
    let worker = Worker::from_started(context, setup, started);
    // From here on, recovery removes it along with the attempt's other workers.
    context.when_there_is_room(|| context.ledger.give_worker_to(&worker.id, attempt))?;
    if services::are_as_they_started(&worker) {
        return Ok(Some(worker));
    }
    worker.remove().map(|()| None)
}

//! Keeps track of the graders that are being started ahead of their attempts' need. `early_grader.rs` starts them.

use super::started_worker::StartedWorker;
use crate::model::{AttemptId, Cancel};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, SyncSender};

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
    pub(super) sender: SyncSender<StartedWorker>,
    pub(super) cancel: Cancel,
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

    /// Waits for the attempt's grader. `None` if none was ordered, or it did not start.
    pub(super) fn receive(&self, attempt: &AttemptId) -> Option<StartedWorker> {
        let order = self.0.lock().remove(attempt)?;
        order.receiver.recv().ok()
    }
}

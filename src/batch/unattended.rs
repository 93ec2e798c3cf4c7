//! Runs batches with nobody watching.
//!
//! A [`Runner`] is this labctl process in its role as the owner of attempts.

use super::{BatchSummary, Runner};
use crate::attempt::BatchContext;
use crate::diagnostic::Result;
use crate::model::ProgressEvent;
use crate::process::while_awake;

impl Runner<'_> {
    /// Does `work`, and keeps the machine from sleeping meanwhile if it can.
    pub fn keeping_awake<T>(&self, work: impl FnOnce() -> T) -> T {
        let on_failure = |reason: &str| {
            let note = format!("labctl cannot keep this machine awake, which is harmless if it never sleeps: {reason}");
            self.observer.observe(ProgressEvent::Note(&note));
        };
        while_awake(on_failure, work)
    }

    /// Runs a batch that is one step of a longer command, until it has no trials left or must stop.
    pub fn run_to_end(&self, mut context: BatchContext, workers: u32) -> Result<BatchSummary> {
        self.ledger.record_runner_status(&self.id, &context.batch, None)?;
        self.preflight(&context)?;
        context.is_unattended = true;
        let stop_reason = self.run_trials(&mut context, workers as usize, &mut || {})?;
        self.conclude(&context, stop_reason)
    }
}

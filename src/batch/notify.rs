//! Tells the operator how a batch stands when it pauses or ends, through the plan's `notify` webhook or command.
//!
//! A [`Runner`] is one labctl process in its role as the owner of attempts. Several may run one batch together.

use super::next_action::StopReason;
use super::{BatchStatus, BatchSummary, Runner};
use crate::attempt::BatchContext;
use crate::diagnostic::{ErrorContext, Result};
use crate::http::JsonEndpoint;
use crate::ledger::EventKind;
use crate::model::{ProgressEvent, Span};
use crate::process::Command;

const SEND_TIMEOUT: Span = Span::seconds(30);

impl Runner<'_> {
    /// Sums up a batch that this runner has stopped running. Records and sends the summary, unless another runner has
    /// just recorded the same one.
    pub fn conclude(&self, context: &BatchContext, stop_reason: Option<StopReason>) -> Result<BatchSummary> {
        let batch = &context.batch;
        let trials = self.ledger.trial_counts(batch)?;
        // A batch with no trials left has finished, whatever stopped this runner, unless it was cancelled.
        let is_unfinished = trials.waiting + trials.running > 0 || stop_reason == Some(StopReason::Cancelled);
        let summary = if is_unfinished && let Some(reason) = stop_reason {
            BatchSummary::read(self.ledger, batch, BatchStatus::Stopped, Some(reason.to_string()))?
        } else {
            BatchSummary::read(self.ledger, batch, BatchStatus::Finished, None)?
        };
        let last_event = self.ledger.last_event(batch)?;
        let is_recorded =
            last_event.is_some_and(|event| event.kind == EventKind::Summary && event.text == summary.text);
        if !is_recorded {
            self.ledger.add_event(batch, None, EventKind::Summary, &summary.text)?;
            notify(context, &summary);
        }
        Ok(summary)
    }
}

/// Sends `summary` to the batch's `notify` target, if it has one. A failure causes only a warning.
pub fn notify(context: &BatchContext, summary: &BatchSummary) {
    if let Some(target) = &context.policy.notify
        && let Err(error) = send_notification(target, summary, &summary.text)
    {
        context.observer.observe(ProgressEvent::Warning(&error.summary()));
    }
}

/// `target` is a URL, to which the summary is posted as JSON, or a shell command, which gets the JSON as its input.
pub fn send_notification(target: &str, summary: &impl serde::Serialize, text: &str) -> Result<()> {
    const ACTION: &str = "send the notification";
    let json = serde_json::to_string(summary).doing("describe the batch")?;
    if target.starts_with("http://") || target.starts_with("https://") {
        let status = JsonEndpoint::new(target, None, SEND_TIMEOUT, ACTION)?.post(json)?.status;
        if status.is_client_error() || status.is_server_error() {
            return Err(format!("the webhook answered {status}")).doing(ACTION);
        }
    } else {
        let command = Command::new("sh").args(["-c", target]).env("LABCTL_SUMMARY", text);
        command.input_text(&format!("{json}\n"))?.timeout(SEND_TIMEOUT).capture()?.required_to(ACTION)?;
    }
    Ok(())
}

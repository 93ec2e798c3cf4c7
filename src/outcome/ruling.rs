//! What labctl concludes about an attempt: its verdict, how it ended, and whether its trial is tried again.

use super::DecidingRule;
use crate::model::{Cause, Grade};
use std::time::Duration;

/// The conclusion that follows from an attempt's evidence.
#[derive(Clone, Debug, PartialEq)]
pub struct Ruling {
    /// The verdict, with its reason and the criteria that the checks printed.
    pub grade: Grade,
    /// Why there is no verdict, or else how the agent's turn ended.
    pub cause: Cause,
    /// The rule that decided.
    pub rule: DecidingRule,
    /// `None` if this attempt is the trial's last.
    pub retry: Option<Retry>,
    /// Set if a failure of the worker, the runtime or the provider left the attempt with no verdict.
    pub trouble: Option<Trouble>,
    /// Whether to rule again once other work has passed the same checks. That shows what the checks do with sound work,
    /// which can turn this ruling into a failure.
    pub awaits_passing_work: bool,
}

/// A further attempt at the same trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// How long to wait before it starts.
    pub after: Duration,
    /// Whether it uses up one of the trial's `retries`.
    pub is_counted: bool,
}

/// What failed, other than the agent's work. It tells the batch what to pause or stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// The container engine, or one of several hosts, stopped answering.
    Outage,
    /// The machine that labctl runs on slept, or the lab's files on it could not be used.
    ThisMachine,
    /// A worker did not start or was harmed, or labctl itself failed.
    Worker,
    /// The agent's program is missing, or it never sent its model a request.
    AgentNeverStarted,
    /// The model's provider failed in a way that may be temporary.
    Provider,
    /// The gateway could not connect to the provider, which may be down or may never be in reach.
    NoConnection,
    /// The provider's quota is spent for this long.
    Quota(Duration),
    /// The provider refuses every request, and only the operator can change that.
    Refused,
}

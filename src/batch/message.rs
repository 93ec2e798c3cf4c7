//! The messages that background threads send to the scheduler, the loop that runs a batch's trials.

use super::admission::{AttemptEnd, StackTest};
use super::recover::CleanupCounts;
use crate::attempt::AttemptEvent;
use crate::diagnostic::Result;
use crate::model::{AttemptId, WorkerId};
use crate::outcome::ChecksHealth;
use std::time::Duration;

/// A condition is one assignment under one variant. Here it is given by its index in the batch's list of conditions.
pub enum SchedulerMessage {
    /// Something has happened in an attempt or a worker that is under way.
    Event(AttemptEvent),
    /// A warm worker, which is one started ahead of its trial, is ready.
    WarmWorkerReady(WorkerId),
    /// A warm worker has failed, or was not there for its start or its check, having left the pool.
    WarmWorkerLost(WorkerId),
    /// The ready warm workers have been checked, which took this long.
    WarmWorkersChecked(Duration),
    AttemptEnded(AttemptId, AttemptEnd),
    /// The building of a condition's images has ended.
    BuildEnded {
        condition: usize,
        result: Result<()>,
    },
    /// A condition's checks have been tried on work that is known to be sound.
    ControlEnded {
        condition: usize,
        health: ChecksHealth,
    },
    /// A throwaway worker has tested whether a condition's stack starts.
    StackTested {
        condition: usize,
        result: StackTest,
    },
    /// The wait for a runtime that had stopped answering is over.
    RuntimeBack,
    /// The cleaning up of abandoned attempts and workers has ended.
    Recovered(CleanupCounts),
    /// The last message of a thread whose task counts as a worker.
    WorkerThreadEnded,
    /// The last message of any other thread.
    HelperThreadEnded,
}

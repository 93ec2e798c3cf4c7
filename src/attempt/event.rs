//! What attempts and their workers tell the batch's scheduler while they run.

use crate::diagnostic::Error;
use crate::model::{AttemptId, WorkerId};

/// Something that the scheduler needs to know before an attempt ends. A slot is the room for one agent to work.
#[derive(Debug)]
pub enum AttemptEvent {
    /// The attempt's worker has started, or the attempt has found that it needs none or cannot have one.
    StartEnded(AttemptId),
    /// The attempt's agent has had its last turn, so another agent may start.
    SlotFreed(AttemptId),
    /// The attempt's model has answered for the first time in this turn.
    ModelAnswered(AttemptId),
    /// The attempt's provider will refuse its whole variant, for this reason. Its trial may be due for a retry before
    /// the attempt has ended.
    ProviderRefused(AttemptId, String),
    /// labctl has begun to do nothing but wait on this worker, which has a slot: for its services or for its agent.
    WaitBegan(WorkerId),
    WaitEnded(WorkerId),
    /// The worker cannot start yet, since none of the hosts in `hosts.yaml` has a free slot.
    AwaitsHost(WorkerId),
    NoLongerAwaitsHost(WorkerId),
    /// A worker is ready. This names its host, if workers are spread over the hosts in `hosts.yaml`.
    WorkerStarted(Option<String>),
    /// A worker did not get ready. This names its host, as `WorkerStarted` does.
    WorkerFailedToStart(Option<String>),
    /// A control's worker that has done its job, for the scheduler to have removed.
    WorkerUnused(WorkerId),
    /// A worker that could not be removed, and that nothing is using any more.
    WorkerLeftBehind(WorkerId),
    /// labctl's own files in the lab are damaged, have moved or cannot be written.
    LabFilesFailed(Error),
    /// The runtime has stopped answering.
    RuntimeDown,
}

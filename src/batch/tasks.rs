//! The slow work that the scheduler hands to threads, so that its own loop never blocks.
//!
//! Each task reports back by sending messages to the scheduler.

use super::admission::{AttemptEnd, StackTest};
use super::message::SchedulerMessage;
use super::notify::notify;
use super::pins::pin_late_software;
use super::pooled_worker::PooledWorker;
use super::recover::{Abandoned, CleanupCounts};
use super::{BatchSummary, Runner};
use crate::attempt::{self, Attempt, AttemptEvent, BatchContext, EarlyGraderTask, OutageCheck, Purpose};
use crate::diagnostic::{ErrorKind, Result, without_panic};
use crate::ledger::{Claim, urgently};
use crate::model::{Cancel, Cause, ProgressEvent, WorkerId};
use crate::outcome::{ChecksHealth, Ruling, Trouble};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

const RUNTIME_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The work of one thread. A condition (one assignment under one variant) is given by its index in the batch's list.
pub enum Task<'a> {
    /// Runs a claimed attempt: in this warm worker if that is sound, and otherwise in a new one.
    Attempt(Claim, Option<Arc<PooledWorker<'a>>>),
    /// Starts a worker ahead of its trial.
    StartWarmWorker(Arc<PooledWorker<'a>>),
    /// Checks that waiting workers are still healthy.
    CheckWarmWorkers(Vec<Arc<PooledWorker<'a>>>),
    /// Removes a worker that the pool has dismissed.
    RemoveWarmWorker(Arc<PooledWorker<'a>>),
    /// Starts the grader of a running attempt, and keeps it until the attempt takes it.
    EarlyGrader { condition: usize, task: EarlyGraderTask },
    /// Removes a worker that nothing uses any more.
    Remove(WorkerId),
    /// Fetches or builds a condition's images.
    Build { condition: usize },
    /// Tries a condition's checks on work that is known to be sound.
    Control { condition: usize },
    /// Starts a throwaway worker, to see whether a failing stack works again.
    TestStack { condition: usize },
    /// Waits until the runtime answers again.
    AwaitRuntime,
    /// Cleans up abandoned attempts and workers.
    Recover(Abandoned),
    /// Sends the operator a notification.
    Notify(Box<BatchSummary>),
}

/// Carries out tasks. Each thread has a clone.
#[derive(Clone)]
pub struct TaskExecutor<'a> {
    /// This labctl process, as the owner of the attempts.
    pub runner: &'a Runner<'a>,
    pub context: &'a BatchContext<'a>,
    pub sender: Sender<SchedulerMessage>,
    /// Requested once the batch starts nothing more, to end the tasks that only serve later attempts.
    pub stopping: Cancel,
}

impl Task<'_> {
    /// Whether its worker counts towards the batch's limit on workers. Throwaway workers do not, and a warm worker is
    /// counted by its pool for as long as it is there.
    pub fn counts_as_worker(&self) -> bool {
        matches!(self, Self::Attempt(..) | Self::RemoveWarmWorker(_) | Self::EarlyGrader { .. })
    }
}

impl<'a> TaskExecutor<'a> {
    /// Carries out `task`. Sends every message that the scheduler waits for, even if the work panics.
    pub fn run(&self, task: Task<'a>) {
        let last_message = if task.counts_as_worker() {
            SchedulerMessage::WorkerThreadEnded
        } else {
            SchedulerMessage::HelperThreadEnded
        };
        match task {
            Task::Attempt(claim, warm) => self.run_attempt(claim, warm.as_deref()),
            Task::StartWarmWorker(worker) => self.send(if worker.start() {
                SchedulerMessage::WarmWorkerReady(worker.id.clone())
            } else {
                SchedulerMessage::WarmWorkerLost(worker.id.clone())
            }),
            Task::CheckWarmWorkers(workers) => {
                let began = Instant::now();
                for lost in workers.iter().filter(|worker| !worker.check()) {
                    self.send(SchedulerMessage::WarmWorkerLost(lost.id.clone()));
                }
                self.send(SchedulerMessage::WarmWorkersChecked(began.elapsed()));
            }
            Task::RemoveWarmWorker(worker) => worker.remove(),
            Task::EarlyGrader { condition, task } => {
                self.show_problem(without_panic(|| task.run(self.context, &self.context.conditions[condition])));
            }
            Task::Remove(worker) => self.show_problem(without_panic(|| attempt::remove_unused(self.context, worker))),
            Task::Build { condition } => {
                let result = without_panic(|| self.build(condition));
                self.send(SchedulerMessage::BuildEnded { condition, result });
            }
            Task::Control { condition } => {
                let health = self.run_control(condition);
                self.send(SchedulerMessage::ControlEnded { condition, health });
            }
            Task::TestStack { condition } => {
                let result = without_panic(|| self.test_stack(condition)).unwrap_or(StackTest::Failed);
                self.send(SchedulerMessage::StackTested { condition, result });
            }
            Task::AwaitRuntime => {
                self.await_runtime();
                self.send(SchedulerMessage::RuntimeBack);
            }
            Task::Recover(abandoned) => {
                let counts = without_panic(|| Ok(self.runner.clean_up(Some(self.context), &abandoned)));
                self.send(SchedulerMessage::Recovered(counts.unwrap_or(CleanupCounts { done: 0, failed: 1 })));
            }
            Task::Notify(summary) => {
                let _ = catch_unwind(AssertUnwindSafe(|| notify(self.context, &summary)));
            }
        }
        self.send(last_message);
    }

    fn run_attempt(&self, claim: Claim, warm: Option<&PooledWorker<'a>>) {
        let worker = warm.and_then(PooledWorker::take);
        let attempt = claim.attempt.clone();
        let result = without_panic(|| urgently(|| Attempt::open(self.context, claim))?.drive(Purpose::Run(worker)));
        let end = match result {
            Ok(Some(ruling)) => attempt_end(ruling),
            Ok(None) => AttemptEnd::Inconclusive,
            // The attempt is still open in the ledger, where recovery finds it.
            Err(error) if error.kind() == ErrorKind::LabFiles => {
                self.context.tell_scheduler(AttemptEvent::LabFilesFailed(error));
                AttemptEnd::Inconclusive
            }
            Err(error) => {
                self.runner.observer.observe(ProgressEvent::Problem(&error));
                AttemptEnd::Trouble { trouble: Trouble::Worker, reason: error.summary() }
            }
        };
        self.send(SchedulerMessage::AttemptEnded(attempt, end));
    }

    /// A build that fails because the runtime is down is done again once that is back.
    fn build(&self, condition: usize) -> Result<()> {
        loop {
            let built = pin_late_software(self.context, &self.context.conditions[condition].setup, &self.stopping);
            if built.is_ok() || self.stopping.is_requested() || self.context.wait_out_outage() != OutageCheck::Over {
                return built;
            }
        }
    }

    /// A control that cannot run does not stop its condition. If the stack is at fault, the attempts find that out
    /// before any agent is paid.
    fn run_control(&self, condition: usize) -> ChecksHealth {
        let condition = &self.context.conditions[condition];
        match without_panic(|| attempt::check_with_controls(self.context, condition, &self.stopping)) {
            Ok(health) => health,
            Err(_) if self.stopping.is_requested() => ChecksHealth::Sound,
            Err(error) if error.kind() == ErrorKind::LabFiles => {
                self.context.tell_scheduler(AttemptEvent::LabFilesFailed(error));
                ChecksHealth::Sound
            }
            Err(error) => ChecksHealth::Doubtful(format!("the control did not run: {}", error.summary())),
        }
    }

    fn test_stack(&self, condition: usize) -> Result<StackTest> {
        let context = self.context;
        let setup = &context.conditions[condition].setup;
        if context.runtime.probe().is_ok() && attempt::test_stack(context, setup, None, "probe", &self.stopping).is_ok()
        {
            return Ok(StackTest::Started);
        }
        if context.is_unattended && context.runtime.probe().is_err() {
            context.tell_scheduler(AttemptEvent::RuntimeDown);
            return Ok(StackTest::Failed);
        }
        // A test that was interrupted is no proof that the stack cannot start.
        let might_start = self.stopping.is_requested()
            || context.ledger.has_ever_started(&context.batch, &setup.variant, &setup.stack.name)?;
        Ok(if might_start { StackTest::Failed } else { StackTest::NeverStarted })
    }

    /// Returns when the runtime answers, or when the batch is stopping.
    fn await_runtime(&self) {
        while without_panic(|| self.context.runtime.probe()).is_err() {
            if self.stopping.sleep(RUNTIME_POLL_INTERVAL).is_err() {
                return;
            }
        }
    }

    fn show_problem(&self, result: Result<()>) {
        if let Err(error) = result {
            self.runner.observer.observe(ProgressEvent::Problem(&error));
        }
    }

    fn send(&self, message: SchedulerMessage) {
        // The scheduler outlives its tasks, so this cannot fail.
        let _ = self.sender.send(message);
    }
}

fn attempt_end(ruling: Ruling) -> AttemptEnd {
    if ruling.trouble == Some(Trouble::ThisMachine) {
        // That says nothing about the attempt's stack or its provider.
        AttemptEnd::Inconclusive
    } else if let Some(trouble) = ruling.trouble {
        AttemptEnd::Trouble { trouble, reason: ruling.grade.reason.unwrap_or_default() }
    } else if matches!(ruling.cause, Cause::Interrupted | Cause::Cancelled) {
        AttemptEnd::Inconclusive
    } else {
        AttemptEnd::Normal
    }
}

//! The loop that starts a batch's attempts until no trial is left.
//!
//! A [`Runner`] is this labctl process in its role as the owner of attempts. It has a number of slots, one for each
//! agent that may work at once, and the loop keeps them full. It also keeps warm workers, which are started ahead of
//! their trials. A condition is one assignment under one variant, and is given by its index in the batch's list.
//!
//! The loop owns all the state of the run, and waits for nothing but its next message. Whatever is slow is a [`Task`]
//! on a thread of its own.

mod starts;

use super::admission::{Admission, AttemptEnd, ConditionDependencies};
use super::condition_status::{ConditionStatus, ConditionStop};
use super::message::SchedulerMessage;
use super::next_action::{self, BatchSituation, NextAction, StopReason};
use super::pauses::Pauses;
use super::recover::OwnWork;
use super::shortage::describe_shortage;
use super::start_limit::StartLimit;
use super::stopping::skip_unneeded_trials;
use super::tasks::{Task, TaskExecutor};
use super::wait_tracker::WaitTracker;
use super::warm_pool::WarmPool;
use super::{BatchStatus, BatchSummary, Runner};
use crate::attempt::{AttemptEvent, BatchContext, Condition};
use crate::diagnostic::{Error, ErrorKind, Result};
use crate::files;
use crate::lab::BatchSettings;
use crate::ledger::{CancelMode, EventKind, urgently};
use crate::model::{AttemptId, ProgressEvent, Time, WorkerId};
use crate::outcome::{ChecksHealth, Interruption, Trouble};
use std::collections::{HashMap, HashSet};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

const STOPPED_VARIANT_HINT: &str = "once that is mended, `labctl resume` runs the trials that are left; a change to \
                                    the lab's files, the agent's command or the model needs a new batch";

/// The longest that the loop waits for a message before it looks at the batch again.
const TICK_INTERVAL: Duration = Duration::from_millis(200);
/// How long the loop waits for further messages after one has come, so that a large batch does not make a pass for each.
const GATHERING_TIME_PER_WORKER: Duration = Duration::from_micros(5);
/// How often the loop looks for attempts and workers that have been abandoned.
const RECOVERY_INTERVAL: Duration = Duration::from_secs(1);
/// How long it waits instead when some could not be cleaned up.
const FAILED_RECOVERY_INTERVAL: Duration = Duration::from_secs(20);
/// The bounds of the time between two checks that the warm workers are still healthy.
const MIN_WARM_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_WARM_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// How many open files to allow for each worker.
const OPEN_FILES_PER_WORKER: u64 = 24;
const MAX_PARALLEL_CONTROLS: usize = 4;
const MAX_PARALLEL_BUILDS: usize = 2;

struct Scheduler<'a> {
    runner: &'a Runner<'a>,
    context: &'a BatchContext<'a>,
    executor: TaskExecutor<'a>,
    slots: usize,
    /// Decides which conditions may start attempts.
    admission: Admission,
    pool: WarmPool<'a>,
    /// When the pool may next be planned.
    planning_due: Instant,
    /// When to check the warm workers next. `None` while they are being checked.
    warm_check_due: Option<Instant>,
    /// Set if the last pass has left the pool as it was, because that time had not come.
    is_planning_put_off: bool,
    /// Tasks that have been decided on, and have no thread yet.
    queued: Vec<Task<'a>>,
    /// How many tasks, queued or running, count as a worker.
    worker_threads: usize,
    /// How many other tasks there are.
    helper_threads: usize,
    /// This runner's attempts, each with its condition.
    running: HashMap<AttemptId, usize>,
    starting_attempts: StartLimit<AttemptId>,
    starting_warm_workers: StartLimit<WorkerId>,
    /// The attempts that hold a slot. One gives it up when its agent is done, before it is saved and graded.
    slot_holders: HashSet<AttemptId>,
    /// The attempts for which a grader has been started early.
    with_early_grader: HashSet<AttemptId>,
    waits: WaitTracker,
    /// The workers that wait for a host to have room for them.
    awaiting_host: HashSet<WorkerId>,
    /// This runner's workers that could not be removed.
    left_behind: HashSet<WorkerId>,
    /// Set by a worker that fails to start, and cleared by one that starts. While it is set, no worker is warmed.
    has_last_start_failed: bool,
    is_runtime_down: bool,
    /// When to look for abandoned attempts and workers next. `None` while some are being cleaned up.
    recovery_due: Option<Instant>,
    /// The batch's settings, if it runs until it is clear.
    stopping_rule: Option<BatchSettings>,
    /// Set when a trial may have ended since the stopping rule was last applied.
    has_new_results: bool,
    pauses: Pauses,
    /// Set once the batch is to start nothing more.
    stop_reason: Option<StopReason>,
    /// The first failure of labctl's own files in the lab, which stops the batch.
    lab_failure: Option<Error>,
}

/// What a pass of the loop has found.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// More may be started later.
    Continue,
    /// Nothing more will be started, so the loop ends when its tasks have.
    Finish,
}

impl Runner<'_> {
    /// Runs a batch's trials, `slots` at a time, until none is left. If it must stop sooner, it returns the reason.
    /// `each_tick` is called a few times a second meanwhile.
    pub fn run_trials(
        &self,
        context: &mut BatchContext,
        slots: usize,
        each_tick: &mut (dyn FnMut() + Send),
    ) -> Result<Option<StopReason>> {
        let (sender, messages) = mpsc::channel();
        let event_sender = sender.clone();
        context.listener = Some(Box::new(move |event| {
            let _ = event_sender.send(SchedulerMessage::Event(event));
        }));
        let (stop_reason, lab_failure) = {
            let executor = TaskExecutor { runner: self, context, sender, stopping: context.cancel().child() };
            let mut scheduler = Scheduler::new(executor, slots)?;
            crate::process::allow_open_files((slots + scheduler.pool.size) as u64 * OPEN_FILES_PER_WORKER);
            scheduler.run(&messages, each_tick);
            (scheduler.stop_reason, scheduler.lab_failure)
        };
        // Nothing reads events any more, so from here on an attempt must remove its control's worker itself.
        context.listener = None;

        if let Some(failure) = lab_failure {
            // The ledger cannot be relied on, so whatever is left stays as it is until the cause is mended.
            let reason = StopReason::LabFiles(failure.summary());
            let _ = self.conclude(context, Some(reason));
            return Err(failure
                .note(format!("the batch {} has stopped, and `labctl resume` carries on with it", context.batch)));
        }
        if !self.cancel.is_requested() {
            self.recover(Some(context))?;
        }
        self.remove_strays(&*context.runtime);
        if stop_reason.is_none() && self.cancel.is_requested() {
            return Ok(Some(StopReason::Interrupted));
        }
        Ok(stop_reason)
    }
}

impl<'a> Scheduler<'a> {
    fn new(executor: TaskExecutor<'a>, slots: usize) -> Result<Self> {
        let context = executor.context;
        let mut admission = Admission::new(context.conditions.iter().map(dependencies_of).collect());
        for (index, _) in context.conditions.iter().enumerate().filter(|(_, condition)| condition.setup.is_built_late) {
            admission.await_images(index);
        }
        admission.skip_steps_except(&context.ledger.unfinished_conditions(&context.batch)?);
        let read_settings = || context.ledger.batch(&context.batch)?.read_settings();
        Ok(Self {
            runner: executor.runner,
            context,
            executor,
            slots,
            admission,
            pool: WarmPool::new(context, slots),
            planning_due: Instant::now(),
            warm_check_due: Some(Instant::now()),
            is_planning_put_off: false,
            queued: Vec::new(),
            worker_threads: 0,
            helper_threads: 0,
            running: HashMap::new(),
            starting_attempts: StartLimit::default(),
            starting_warm_workers: StartLimit::default(),
            slot_holders: HashSet::new(),
            with_early_grader: HashSet::new(),
            waits: WaitTracker::default(),
            awaiting_host: HashSet::new(),
            left_behind: HashSet::new(),
            has_last_start_failed: false,
            is_runtime_down: false,
            recovery_due: Some(Instant::now()),
            stopping_rule: context.policy.until_clear.then(read_settings).transpose()?,
            has_new_results: true,
            pauses: Pauses::default(),
            stop_reason: None,
            lab_failure: None,
        })
    }

    /// The loop. It returns once nothing more will be started and every task has ended.
    fn run(&mut self, messages: &Receiver<SchedulerMessage>, each_tick: &mut (dyn FnMut() + Send)) {
        std::thread::scope(|scope| {
            // `each_tick` has a thread of its own, since it may print to a reader that has stalled. That thread ends
            // when the sender is dropped.
            let (_sender, loop_ended) = mpsc::channel::<()>();
            scope.spawn(move || {
                while loop_ended.recv_timeout(TICK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    each_tick();
                }
            });
            loop {
                self.is_planning_put_off = false;
                let pass = urgently(|| self.make_pass());
                for worker in std::mem::take(&mut self.pool.dismissed) {
                    self.queue(Task::RemoveWarmWorker(worker));
                }
                for task in std::mem::take(&mut self.queued) {
                    let executor = self.executor.clone();
                    scope.spawn(move || executor.run(task));
                }
                if pass == Pass::Finish && self.worker_threads + self.helper_threads == 0 {
                    break;
                }
                let until_planning = self.planning_due.saturating_duration_since(Instant::now());
                let timeout = if self.is_planning_put_off { until_planning.min(TICK_INTERVAL) } else { TICK_INTERVAL };
                if let Ok(message) = messages.recv_timeout(timeout) {
                    self.handle(message, Instant::now());
                    std::thread::sleep(GATHERING_TIME_PER_WORKER * self.workers() as u32);
                }
                for message in messages.try_iter() {
                    self.handle(message, Instant::now());
                }
            }
        });
    }

    /// Queues whatever is due. Most errors cause only a warning: a full disk may be freed, and the attempts that are
    /// running must still be waited for.
    fn make_pass(&mut self) -> Pass {
        let pass = match self.queue_due_tasks(Instant::now()) {
            Ok(pass) => pass,
            Err(error) if error.kind() == ErrorKind::LabFiles => {
                self.stop_for_lab_files(error);
                Pass::Finish
            }
            Err(error) => {
                self.context.warn_once(error.summary());
                self.pool.dismiss_all();
                let must_stop = self.stop_reason.is_some()
                    || self.context.cancel().is_requested()
                    || self.context.policy.is_past_deadline();
                if must_stop { Pass::Finish } else { Pass::Continue }
            }
        };
        if pass == Pass::Finish {
            self.pool.dismiss_all();
            self.executor.stopping.request();
        }
        pass
    }

    fn queue_due_tasks(&mut self, now: Instant) -> Result<Pass> {
        let context = self.context;
        context.ledger.require_writable()?;
        self.obey_cancel_command()?;
        if let Some(settings) = self.stopping_rule.as_ref().filter(|_| self.has_new_results) {
            skip_unneeded_trials(context, settings)?;
            self.has_new_results = false;
        }
        if self.stop_reason.is_some()
            || context.cancel().is_requested()
            || !context.ledger.has_trials_left(&context.batch)?
        {
            return Ok(Pass::Finish);
        }
        let statuses = self.admission.statuses(now);
        let action = next_action::decide(&self.situation(&statuses)?);
        if !self.is_runtime_down && !matches!(action, NextAction::Stop(_)) {
            self.queue_recovery_if_due(now)?;
        }
        match action {
            NextAction::Proceed { pause_reasons } => {
                self.set_pauses(Pauses { whole_batch: None, conditions: pause_reasons })?;
            }
            NextAction::OnlyTest(reason) => self.set_pauses(Pauses::of_whole_batch(reason))?,
            NextAction::Pause(reason) => {
                self.pool.dismiss_all();
                self.set_pauses(Pauses::of_whole_batch(reason))?;
                return Ok(Pass::Continue);
            }
            NextAction::Stop(reason) => {
                self.stop_starting(reason);
                return Ok(Pass::Finish);
            }
        }
        if let Some(hosts) = context.runtime.placement() {
            hosts.avoid_hosts(self.admission.hosts_to_avoid(now));
        }
        while let Some(condition) = self.admission.begin_build(MAX_PARALLEL_BUILDS) {
            self.queue(Task::Build { condition });
        }
        while let Some(condition) = self.admission.begin_control(self.slots.min(MAX_PARALLEL_CONTROLS)) {
            self.queue(Task::Control { condition });
        }
        while let Some(condition) = self.admission.begin_stack_test(now) {
            self.queue(Task::TestStack { condition });
        }
        self.fill_slots(&statuses, now)?;
        self.tend_pool(&statuses, now)?;
        Ok(Pass::Continue)
    }

    /// Acts on the request that `labctl cancel` leaves in the ledger, if there is one.
    fn obey_cancel_command(&mut self) -> Result<()> {
        let Some(mode) = self.context.ledger.requested_stop(&self.context.batch)? else { return Ok(()) };
        if mode == CancelMode::Now {
            // An improvement cannot go on without the attempts of its steps, so `resume` must run them again.
            let is_step = self.context.policy.improvement_step.is_some();
            self.context.stop.request(if is_step { Interruption::Stopped } else { Interruption::Cancelled });
        }
        self.stop_starting(StopReason::Cancelled);
        Ok(())
    }

    /// Gathers the facts from which [`next_action::decide`] works.
    fn situation(&self, statuses: &[ConditionStatus]) -> Result<BatchSituation> {
        let context = self.context;
        let mut situation =
            BatchSituation { is_past_deadline: context.policy.is_past_deadline(), ..BatchSituation::default() };
        if let Some(budget) = context.policy.batch_budget
            && context.ledger.charged(&context.batch)? >= budget.0
        {
            situation.spent_budget = Some(budget);
        }
        situation.obstacle = if self.is_runtime_down {
            Some(format!("the {} runtime is not answering", context.runtime.kind()))
        } else if files::is_disk_full(&context.lab.state_folder()) {
            Some(format!("the disk under {} is full", context.lab.root().display()))
        } else {
            describe_shortage(context)
        };
        if statuses.iter().any(|status| *status != ConditionStatus::Ready) {
            let unfinished = context.ledger.unfinished_conditions(&context.batch)?;
            let conditions = unfinished.iter().filter_map(|name| self.admission.index_of(name));
            situation.statuses = conditions.map(|condition| statuses[condition].clone()).collect();
        }
        Ok(situation)
    }

    fn queue_recovery_if_due(&mut self, now: Instant) -> Result<()> {
        if self.recovery_due.is_none_or(|due| now < due) {
            return Ok(());
        }
        self.recovery_due = Some(now + RECOVERY_INTERVAL);
        // They are found here and not in the task, since only this loop knows what its own threads are using.
        let own_work = OwnWork::Busy { running: self.running.keys().collect(), left_behind: &self.left_behind };
        let abandoned = self.runner.find_abandoned(&own_work)?;
        if !abandoned.is_empty() {
            self.recovery_due = None;
            self.queue(Task::Recover(abandoned));
        }
        Ok(())
    }

    fn queue(&mut self, task: Task<'a>) {
        if task.counts_as_worker() {
            self.worker_threads += 1;
        } else {
            self.helper_threads += 1;
        }
        self.queued.push(task);
    }

    fn handle(&mut self, message: SchedulerMessage, now: Instant) {
        match message {
            SchedulerMessage::Event(event) => self.handle_event(event, now),
            SchedulerMessage::WarmWorkerReady(worker) => {
                self.starting_warm_workers.end(&worker);
                self.pool.mark_ready(&worker);
            }
            SchedulerMessage::WarmWorkerLost(worker) => {
                // If it was still in the pool, it had not been dismissed, so it has failed.
                let was_in_pool = self.pool.dismiss(&worker);
                if was_in_pool {
                    self.has_last_start_failed = true;
                }
            }
            // On a slow runtime, checking takes about a tenth of the time.
            SchedulerMessage::WarmWorkersChecked(time) => {
                self.warm_check_due = Some(now + (time * 9).clamp(MIN_WARM_CHECK_INTERVAL, MAX_WARM_CHECK_INTERVAL));
            }
            SchedulerMessage::AttemptEnded(attempt, end) => self.handle_attempt_end(&attempt, &end, now),
            SchedulerMessage::BuildEnded { condition, result } => self.handle_build_end(condition, result),
            SchedulerMessage::ControlEnded { condition, health } => self.handle_control_end(condition, &health),
            SchedulerMessage::StackTested { condition, result } => {
                if let Some(stop) = self.admission.stack_test_ended(condition, result, now) {
                    self.report_stop(&stop, "the errors above say why, and `labctl doctor` checks the machine");
                }
            }
            SchedulerMessage::RuntimeBack => self.is_runtime_down = false,
            SchedulerMessage::Recovered(counts) => {
                self.has_new_results = true;
                let interval = if counts.failed > 0 { FAILED_RECOVERY_INTERVAL } else { RECOVERY_INTERVAL };
                self.recovery_due = Some(now + interval);
            }
            SchedulerMessage::WorkerThreadEnded => self.worker_threads -= 1,
            SchedulerMessage::HelperThreadEnded => self.helper_threads -= 1,
        }
    }

    fn handle_event(&mut self, event: AttemptEvent, now: Instant) {
        match event {
            AttemptEvent::StartEnded(attempt) => self.starting_attempts.end(&attempt),
            AttemptEvent::SlotFreed(attempt) => {
                self.slot_holders.remove(&attempt);
            }
            AttemptEvent::ModelAnswered(attempt) => {
                if let Some(condition) = self.running.get(&attempt) {
                    self.admission.model_answered(*condition);
                }
            }
            AttemptEvent::ProviderRefused(attempt, reason) => {
                if let Some(&condition) = self.running.get(&attempt)
                    && let Some(stop) = self.admission.stop_variant(condition, &reason)
                {
                    self.report_stop(&stop, STOPPED_VARIANT_HINT);
                }
            }
            AttemptEvent::WaitBegan(worker) => self.waits.begin(worker, now),
            AttemptEvent::WaitEnded(worker) => self.waits.end(&worker, now),
            AttemptEvent::AwaitsHost(worker) => {
                self.awaiting_host.insert(worker);
            }
            AttemptEvent::NoLongerAwaitsHost(worker) => {
                self.awaiting_host.remove(&worker);
            }
            AttemptEvent::WorkerStarted(host) => {
                self.has_last_start_failed = false;
                if let Some(host) = host {
                    self.admission.worker_started_on(&host);
                }
            }
            AttemptEvent::WorkerFailedToStart(host) => {
                self.has_last_start_failed = true;
                if let Some(host) = host {
                    self.admission.worker_failed_to_start_on(host, now);
                }
            }
            AttemptEvent::WorkerUnused(worker) => self.queue(Task::Remove(worker)),
            AttemptEvent::WorkerLeftBehind(worker) => {
                self.left_behind.insert(worker);
            }
            AttemptEvent::LabFilesFailed(error) => self.stop_for_lab_files(error),
            AttemptEvent::RuntimeDown => {
                if !self.is_runtime_down {
                    self.is_runtime_down = true;
                    self.queue(Task::AwaitRuntime);
                }
            }
        }
    }

    fn handle_attempt_end(&mut self, attempt: &AttemptId, end: &AttemptEnd, now: Instant) {
        self.has_new_results = true;
        self.context.early_graders.dismiss(attempt);
        self.slot_holders.remove(attempt);
        let Some(condition) = self.running.remove(attempt) else { return };
        if let AttemptEnd::Trouble { trouble: Trouble::Quota(wait), .. } = end {
            // This is only for those who query the ledger. `admission` is what pauses the conditions.
            let _ = self.context.ledger.pause_until(&self.context.batch, Time::now() + *wait);
        }
        if let Some(stop) = self.admission.attempt_ended(condition, end, now, Time::now()) {
            self.report_stop(&stop, STOPPED_VARIANT_HINT);
        }
    }

    fn handle_build_end(&mut self, condition: usize, result: Result<()>) {
        // A build that was cut short has not failed, and the batch starts nothing more anyway.
        if self.executor.stopping.is_requested() {
            return;
        }
        let failure = result.as_ref().err().map(Error::message);
        if let (Some(stop), Err(error)) = (self.admission.build_ended(condition, failure), &result) {
            let stop = ConditionStop { output: error.output_text().map(str::to_owned), ..stop };
            self.report_stop(&stop, error.hint_text().unwrap_or("`labctl resume` tries again"));
        }
    }

    fn handle_control_end(&mut self, condition: usize, health: &ChecksHealth) {
        if let ChecksHealth::Doubtful(doubt) = health {
            let assignment = self.admission.name_of(condition).assignment.as_deref().unwrap_or_default();
            let warning = format!("the checks of `{assignment}` may be wrong: {doubt}");
            let _ = self.context.ledger.add_event(&self.context.batch, None, EventKind::Warning, &warning);
            self.context.warn_once(warning);
        }
        if let Some(stop) = self.admission.control_ended(condition, health) {
            let hint = "mend the checks or the solution, prove them with `labctl validate`, and start a new batch";
            self.report_stop(&stop, hint);
        }
    }

    /// Shows and records that some conditions have been stopped.
    fn report_stop(&self, stop: &ConditionStop, hint: &str) {
        let error = Error::broken(&stop.message).output(stop.output.as_deref().unwrap_or_default()).hint(hint);
        self.runner.observer.observe(ProgressEvent::Problem(&error));
        let _ = self.context.ledger.add_event(&self.context.batch, None, EventKind::Warning, &stop.to_string());
    }

    /// Makes the batch start nothing more, because labctl's own files cannot be used. The agents that are working may
    /// finish, unless the lab has gone, so that nothing of theirs could be recorded.
    fn stop_for_lab_files(&mut self, mut failure: Error) {
        if let Err(gone) = self.context.ledger.require_writable() {
            self.context.stop.request(Interruption::Stopped);
            failure = gone;
        }
        if self.lab_failure.is_none() {
            self.stop_starting(StopReason::LabFiles(failure.summary()));
            self.lab_failure = Some(failure);
        }
    }

    /// Makes the batch start nothing more. If the operator must still wait for workers, it tells them so.
    fn stop_starting(&mut self, reason: StopReason) {
        if self.stop_reason.is_none() && self.workers() > 0 && !matches!(reason, StopReason::AllStopped(_)) {
            self.runner.observer.observe(ProgressEvent::Note(&format!("{reason}; starting nothing more")));
        }
        self.stop_reason = Some(reason);
    }

    /// Sets what is paused, and shows and records what has changed. Only a pause of the whole batch is worth a
    /// notification.
    fn set_pauses(&mut self, pauses: Pauses) -> Result<()> {
        let context = self.context;
        let old_pauses = std::mem::replace(&mut self.pauses, pauses);
        self.pauses.report_changes_from(&old_pauses, context);
        if self.pauses.whole_batch == old_pauses.whole_batch {
            return Ok(());
        }
        if let Some(reason) = &self.pauses.whole_batch
            && context.policy.notify.is_some()
        {
            let summary =
                BatchSummary::read(context.ledger, &context.batch, BatchStatus::Paused, Some(reason.clone()))?;
            self.queue(Task::Notify(Box::new(summary)));
        }
        context.ledger.record_runner_status(context.runner, &context.batch, self.pauses.whole_batch.as_deref())
    }
}

fn dependencies_of(condition: &Condition) -> ConditionDependencies {
    let endpoint = condition.agent.provider().map(|provider| {
        let key_variable = provider.find_key().map(|key| key.variable).unwrap_or_default();
        let model = condition.agent.model().unwrap_or_default();
        format!("{} {key_variable} {model}", provider.url.trim_end_matches('/'))
    });
    ConditionDependencies { name: condition.name(), stack: condition.setup.stack.name.clone(), endpoint }
}

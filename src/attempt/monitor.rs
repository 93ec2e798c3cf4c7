//! Watches a worker while its agent runs, to stop an agent that passes a limit or cannot go on.
//!
//! The agent's output is read on the caller's thread. A second thread watches the worker, and a third the model's
//! provider, if the agent has one.

use super::agent_supervisor::AgentSupervisor;
use super::disk_meter::{DiskFinding, DiskMeter};
use super::halt::{Halt, HaltReason};
use super::journal::Journal;
use super::provider_watch::ProviderWatch;
use super::service_logs::StartCopy;
use super::spending::Spending;
use super::usage::UsageMeter;
use super::worker::Worker;
use crate::ledger::EventKind;
use crate::model::{AwakeInstant, Cancel, Size};
use crate::outcome::Limit;
use parking_lot::Mutex;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

/// The bounds of the time for which the watching threads sleep. Between them it is a millisecond for each of the batch's
/// workers, so that their waking takes little of a CPU.
const MIN_TICK_INTERVAL: Duration = Duration::from_millis(100);
const MAX_TICK_INTERVAL: Duration = Duration::from_millis(500);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
const DISK_INTERVAL: Duration = Duration::from_secs(2);
const LOG_INTERVAL: Duration = Duration::from_secs(5);
const SUPERVISOR_INTERVAL: Duration = Duration::from_secs(2);
const GATEWAY_INTERVAL: Duration = Duration::from_secs(1);

/// How long an agent goes on after a service was stopped from outside. If that was the start of the engine's own
/// shutdown, this lets it show as the outage that it is.
const INTERFERENCE_GRACE: Duration = Duration::from_secs(5);

/// What the threads of one turn share.
pub struct Monitor<'a> {
    journal: &'a Journal<'a>,
    worker: &'a Worker<'a>,
    spending: &'a Mutex<Spending>,
    started: AwakeInstant,
    /// Stops the agent's command.
    pub stop: Cancel,
    /// How many bytes the agent has printed. The thread that reads its output adds to this.
    pub printed: AtomicU64,
    /// The milliseconds for which a failing provider has kept the agent waiting.
    waited_millis: AtomicU64,
    halt: OnceLock<Halt>,
}

/// Measures how long the agent has printed nothing, in working time.
#[derive(Default)]
struct IdleTimer {
    /// How many bytes the agent had printed when its output last grew.
    printed: u64,
    /// How long it had worked by then.
    last_output_at: Duration,
    idle_at_last_tick: Duration,
}

/// The schedule of a repeated job. A slow job is run less often, so that it takes about a tenth of the time at most.
struct Periodic {
    interval: Duration,
    due: AwakeInstant,
}

impl<'a> Monitor<'a> {
    pub fn new(journal: &'a Journal<'a>, worker: &'a Worker<'a>, spending: &'a Mutex<Spending>) -> Self {
        Self {
            journal,
            worker,
            spending,
            started: AwakeInstant::now(),
            stop: worker.cancel.child(),
            printed: AtomicU64::new(0),
            waited_millis: AtomicU64::new(0),
            halt: OnceLock::new(),
        }
    }

    /// The first reason for which the agent was told to stop.
    pub fn halt(&self) -> Option<Halt> {
        self.halt.get().cloned()
    }

    /// Runs `agent` on this thread, and watches from others until it returns.
    pub fn watch<T>(
        &self,
        meter: &mut UsageMeter,
        supervisor: &mut AgentSupervisor,
        provider: Option<&mut ProviderWatch>,
        agent: impl FnOnce() -> T,
    ) -> T {
        // Nothing is sent on these channels. Dropping a sender wakes its thread at once, and ends it.
        let (worker_watch, worker_ended) = mpsc::channel::<()>();
        let (provider_watch, provider_ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || self.watch_worker(meter, supervisor, &worker_ended));
            // The provider has its own thread, since commands in the workspace take as long as the agent makes them.
            if let Some(provider) = provider {
                scope.spawn(move || self.watch_provider(provider, &provider_ended));
            }
            // Moved into this closure, so that they are dropped before the scope waits for the threads, even on a panic.
            let _senders = (worker_watch, provider_watch);
            let result = agent();
            self.stop.request();
            result
        })
    }

    /// Enforces every limit but the time limit, and polls the supervisor, until the turn ends.
    fn watch_worker(&self, meter: &mut UsageMeter, supervisor: &mut AgentSupervisor, ended: &Receiver<()>) {
        let mut sampling = Periodic::every(SAMPLE_INTERVAL);
        let mut supervising = Periodic::every(SUPERVISOR_INTERVAL);
        let mut measuring_disk = Periodic::every(DISK_INTERVAL);
        let mut copying_logs = Periodic::every(LOG_INTERVAL);
        let max_disk = self.worker.context.policy.max_disk_for(self.worker.setup);
        let mut disk_meter = DiskMeter::new(max_disk, self.worker.services_disk_at_start.clone());
        // The services whose log is still short enough for the copy of its start to grow.
        let mut short_logs: Vec<&String> = self.worker.info.limits.keys().collect();
        let mut interfered_at = None;
        let mut idle_timer = IdleTimer::default();
        while self.wait_for_tick(ended) {
            self.enforce_output_limits(&mut idle_timer);
            if let Some(halt) = supervisor.check_spending() {
                self.stop_agent(halt);
            }
            sampling.if_due(|| {
                if let Some(halt) = meter.sample().or_else(|| self.check_interference(&mut interfered_at)) {
                    self.stop_agent(halt);
                }
            });
            supervising.if_due(|| supervisor.poll(&self.stop));
            measuring_disk.if_due(|| self.enforce_disk_limit(&mut disk_meter));
            copying_logs.if_due(|| {
                short_logs.retain(|service| self.worker.logs().copy_start(service) == StartCopy::MayGrow);
            });
        }
    }

    /// Stops an agent that has printed too much, or nothing for too long.
    fn enforce_output_limits(&self, idle_timer: &mut IdleTimer) {
        let policy = &self.worker.context.policy;
        let printed = self.printed.load(Relaxed);
        let idle = idle_timer.tick(printed, self.working_time());
        if printed > policy.max_output.0 {
            self.stop_agent(Halt::at(Limit::Output, format!("the agent printed more than {}", policy.max_output)));
        }
        if let Some(limit) = policy.idle_timeout
            && idle >= limit.0
        {
            self.stop_agent(Halt::at(Limit::Idle, format!("the agent printed nothing for {limit}")));
        }
    }

    /// Passes on what the gateway meters, and stops the agent if its provider keeps failing. It also enforces the time
    /// limit, since only this thread learns how much of the time was spent waiting on the provider.
    fn watch_provider(&self, provider: &mut ProviderWatch, ended: &Receiver<()>) {
        let timeout = self.worker.setup.timeout;
        let mut polling = Periodic::every(GATEWAY_INTERVAL);
        let mut poll = || {
            provider.read_log(self.journal, self.worker);
            self.spending.lock().set_metered(provider.totals());
            let traffic = provider.follow_up(self.journal, self.worker, &self.stop);
            self.waited_millis.store((traffic.waited_seconds * 1000.0) as u64, Relaxed);
            if traffic.should_end_turn(timeout) {
                self.stop_agent(Halt { reason: HaltReason::Provider, text: "its provider is failing".into() });
            }
        };
        while self.wait_for_tick(ended) {
            polling.if_due(&mut poll);
            if self.working_time() >= timeout.0 {
                // Waiting that has only just begun may not be counted yet.
                poll();
                if self.working_time() >= timeout.0 {
                    self.stop_agent(Halt::timeout(timeout));
                }
            }
        }
    }

    /// Sleeps until the next tick. Returns false if the agent has been told to stop or its turn has ended.
    fn wait_for_tick(&self, ended: &Receiver<()>) -> bool {
        let interval = Duration::from_millis(self.worker.context.workers.into());
        self.halt.get().is_none()
            && ended.recv_timeout(interval.clamp(MIN_TICK_INTERVAL, MAX_TICK_INTERVAL))
                == Err(RecvTimeoutError::Timeout)
    }

    /// The time that counts towards the agent's limits: all of its turn so far, less the waits on a failing provider.
    fn working_time(&self) -> Duration {
        self.started.elapsed().saturating_sub(Duration::from_millis(self.waited_millis.load(Relaxed)))
    }

    fn stop_agent(&self, halt: Halt) {
        self.halt.get_or_init(|| halt);
        self.stop.request();
    }

    /// Measures the worker's disk, and warns of it or stops the agent. What cannot be measured is left out this time.
    fn enforce_disk_limit(&self, meter: &mut DiskMeter) {
        let handle = self.worker.handle();
        let workspace = handle.disk_used(&self.stop).unwrap_or(Size(0));
        let services = handle.services_disk_used(&self.stop).unwrap_or_default();
        match meter.add(workspace, &services) {
            Some(DiskFinding::OverLimit(text)) => self.stop_agent(Halt::at(Limit::Disk, text)),
            Some(DiskFinding::Alert(text)) => {
                let _ = self.journal.warn(EventKind::Alert, &text);
            }
            None => {}
        }
    }

    /// A reason to stop the agent, once a service has been stopped from outside for [`INTERFERENCE_GRACE`].
    fn check_interference(&self, first_seen: &mut Option<AwakeInstant>) -> Option<Halt> {
        let Some(interference) = self.worker.outside_observations(&[]).interference.into_iter().next() else {
            // A pause stops counting if it turns out that labctl was frozen too.
            *first_seen = None;
            return None;
        };
        if first_seen.get_or_insert_with(AwakeInstant::now).elapsed() < INTERFERENCE_GRACE {
            return None;
        }
        Some(Halt { text: interference.to_string(), reason: HaltReason::Interference(interference) })
    }
}

impl IdleTimer {
    /// Takes the bytes that have been printed so far, and returns how long the agent is known to have been idle.
    fn tick(&mut self, printed: u64, working_time: Duration) -> Duration {
        if printed > self.printed {
            self.printed = printed;
            self.last_output_at = working_time;
        }
        let idle = working_time.saturating_sub(self.last_output_at);
        // The answer is a tick late, so that output that piled up while labctl was suspended is read first.
        let confirmed = idle.min(self.idle_at_last_tick);
        self.idle_at_last_tick = idle;
        confirmed
    }
}

impl Periodic {
    fn every(interval: Duration) -> Self {
        Self { interval, due: AwakeInstant::now() + interval }
    }

    /// Runs `work` if it is due. The next run is due after nine times as long as this took, within 1 to 15 intervals.
    fn if_due(&mut self, work: impl FnOnce()) {
        let started = AwakeInstant::now();
        if started >= self.due {
            work();
            self.due = AwakeInstant::now() + (started.elapsed() * 9).clamp(self.interval, self.interval * 15);
        }
    }
}

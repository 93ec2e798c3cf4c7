//! Watches a worker while its agent runs, stopping an agent that passes a limit.

use super::Context;
use super::minder::Minder;
use crate::agent::Transcript;
use crate::ledger::{Claim, EventKind, ServiceUsage};
use crate::model::{Cancel, Cause, Event, Site, Size, Usage, WorkerId};
use crate::runtime::ServiceState;
use crate::stack::WORKSPACE;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(100);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
const DISK_INTERVAL: Duration = Duration::from_secs(2);
const VISIT_INTERVAL: Duration = Duration::from_secs(2);
const MEMORY_ALERT: f64 = 0.8;
const CPU_ALERT: f64 = 0.9;

/// How many samples in a row must show a thing before it counts; a compiler has its bursts too.
const SUSTAINED: u32 = 3;

/// Counts and reads what the agent prints.
pub struct Output<'a, W> {
    pub inner: W,
    pub activity: &'a AtomicU64,
    pub transcript: &'a Mutex<Transcript>,
}

impl<W: Write> Write for Output<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.activity.fetch_add(bytes.len() as u64, Relaxed);
        self.transcript.lock().unwrap_or_else(PoisonError::into_inner).feed(bytes);
        self.inner.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// A job that is repeated, and that gets a tenth of the time at most where it is dear.
struct Chore {
    interval: Duration,
    due: Instant,
}

impl Chore {
    fn every(interval: Duration) -> Self {
        Self { interval, due: Instant::now() + interval }
    }

    fn if_due(&mut self, work: impl FnOnce()) {
        let started = Instant::now();
        if started >= self.due {
            work();
            self.due = Instant::now() + (started.elapsed() * 9).clamp(self.interval, self.interval * 15);
        }
    }
}

#[derive(Default)]
struct History {
    last: Option<(Instant, Usage)>,
    peak_memory: Option<u64>,
    /// From before the service's restarts, which set its counters back.
    earlier: Usage,
    busy_samples: u32,
    full_samples: u32,
}

pub struct Monitor<'a> {
    context: &'a Context<'a>,
    claim: &'a Claim,
    worker: &'a WorkerId,
    site: &'a Site,
    label: String,
    services: BTreeMap<String, History>,
    alerts: BTreeSet<(String, &'static str)>,
    breach: Option<(Cause, String)>,
}

impl<'a> Monitor<'a> {
    pub fn new(
        context: &'a Context<'a>,
        claim: &'a Claim,
        worker: &'a WorkerId,
        site: &'a Site,
        label: String,
    ) -> Self {
        Self { context, claim, worker, site, label, services: BTreeMap::new(), alerts: BTreeSet::new(), breach: None }
    }

    /// The limit for which the agent was stopped, with the words for it.
    pub fn breach(&self) -> Option<(Cause, String)> {
        self.breach.clone()
    }

    /// Runs `agent`, giving it the request to stop and the counter for its output.
    pub fn watch<T>(&mut self, minder: &mut Minder, agent: impl FnOnce(&Cancel, &AtomicU64) -> T) -> T {
        let (stop, printed, (running, ended)) = (self.context.cancel.child(), AtomicU64::new(0), mpsc::channel::<()>());
        let waiting = self.context.shared.slots_waiting.begin();
        std::thread::scope(|scope| {
            let (stop, printed) = (&stop, &printed);
            scope.spawn(move || {
                let (mut heard, mut silence) = ((0, Instant::now()), Duration::ZERO);
                let [mut sampling, mut visiting, mut measuring] =
                    [SAMPLE_INTERVAL, VISIT_INTERVAL, DISK_INTERVAL].map(Chore::every);
                while self.breach.is_none() && ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                    if printed.load(Relaxed) > heard.0 {
                        heard = (printed.load(Relaxed), Instant::now());
                    }
                    // Judged a tick late, so that output that piled up while labctl was suspended is read first.
                    self.check_output(heard.0, std::mem::replace(&mut silence, heard.1.elapsed()).min(silence));
                    self.breach = self.breach.take().or_else(|| minder.check_spending());
                    sampling.if_due(|| self.sample());
                    visiting.if_due(|| self.breach = self.breach.take().or_else(|| minder.visit(stop)));
                    measuring.if_due(|| self.check_disk(stop));
                }
                stop.request();
            });
            let result = agent(stop, printed);
            drop(waiting);
            stop.request();
            drop(running);
            result
        })
    }

    /// Takes a last sample, and sums up each of `states`.
    pub fn totals(&mut self, states: &[ServiceState]) -> Vec<ServiceUsage> {
        self.sample();
        let total = |state: &ServiceState| {
            let history = self.services.remove(&state.name).unwrap_or_default();
            let sum = add(&history.earlier, &history.last.map(|(_, usage)| usage).unwrap_or_default());
            ServiceUsage {
                service: state.name.clone(),
                peak_memory: history.peak_memory,
                cpu_seconds: sum.cpu_seconds.map(|seconds| (seconds * 1000.0).round() / 1000.0),
                network_bytes: sum.network_bytes,
                disk_bytes: sum.disk_bytes,
                out_of_memory: state.out_of_memory,
                restarts: state.restarts,
            }
        };
        states.iter().map(total).collect()
    }

    fn check_output(&mut self, bytes: u64, silence: Duration) {
        let policy = &self.context.policy;
        if bytes > policy.max_output.0 {
            self.breach = Some((Cause::Disk, format!("the agent printed more than {}", policy.max_output)));
        } else if let Some(limit) = policy.idle_timeout.filter(|limit| silence >= limit.0) {
            self.breach = Some((Cause::Idle, format!("the agent printed nothing for {limit}")));
        }
    }

    fn check_disk(&mut self, stop: &Cancel) {
        let limit = self.context.policy.max_disk;
        if let Some(used) = self.context.runtime.disk_used(self.worker, stop).ok().filter(|used| *used > limit) {
            self.breach = Some((Cause::Disk, format!("the workspace took {used} of disk, and its limit is {limit}")));
        }
    }

    /// A sample that cannot be taken is skipped.
    fn sample(&mut self) {
        let samples = self.context.runtime.usage(self.worker);
        // A connection to a host that has vanished would otherwise hang until the agent's time is up.
        if samples.is_err() && !self.context.runtime.is_reachable(self.worker) {
            self.breach = Some((Cause::Infrastructure, "its host stopped answering".into()));
        }
        for (name, usage) in samples.unwrap_or_default() {
            let limits = self.site.limits.get(&name).cloned().unwrap_or_default();
            let history = self.services.entry(name.clone()).or_default();
            let mut cpus = 0.0;
            if let Some((then, before)) = history.last.replace((Instant::now(), usage.clone())) {
                cpus = (usage.cpu_seconds.unwrap_or(0.0) - before.cpu_seconds.unwrap_or(0.0))
                    / then.elapsed().as_secs_f64();
                if cpus < 0.0 {
                    history.earlier = add(&history.earlier, &before);
                }
            }
            history.peak_memory = history.peak_memory.max(usage.memory).max(usage.peak_memory);
            let streak = |count: u32, holds: bool| if holds { count + 1 } else { 0 };
            history.busy_samples =
                streak(history.busy_samples, limits.cpus.is_some_and(|quota| cpus > quota * CPU_ALERT));
            history.full_samples = streak(
                history.full_samples,
                limits.pids.zip(usage.pids).is_some_and(|(limit, pids)| pids * 10 >= limit * 9),
            );
            let (is_busy, is_full) = (history.busy_samples >= SUSTAINED, history.full_samples >= SUSTAINED);

            if let Some((limit, used)) =
                limits.memory.zip(usage.memory).filter(|(limit, used)| *used as f64 > *limit as f64 * MEMORY_ALERT)
            {
                self.alert(&name, "memory", format!("`{name}` uses {} of its {} of memory", Size(used), Size(limit)));
            }
            if is_busy {
                self.alert(
                    &name,
                    "cpu",
                    format!("`{name}` uses {cpus:.2} of its {} CPUs", limits.cpus.unwrap_or_default()),
                );
            }
            if is_full && name == WORKSPACE {
                self.breach = Some((
                    Cause::AgentError,
                    format!("the agent filled the limit of {} processes", limits.pids.unwrap_or_default()),
                ));
            }
        }
    }

    fn alert(&mut self, service: &str, about: &'static str, text: String) {
        if self.alerts.insert((service.into(), about)) {
            self.context.observer.observe(Event::Warning(&format!("{}: {text}", self.label)));
            let _ =
                self.context.ledger.add_event(&self.claim.batch, Some(&self.claim.attempt), EventKind::Alert, &text);
        }
    }
}

fn add(a: &Usage, b: &Usage) -> Usage {
    fn sum<T: std::ops::Add<Output = T>>(a: Option<T>, b: Option<T>) -> Option<T> {
        a.into_iter().chain(b).reduce(T::add)
    }
    Usage {
        cpu_seconds: sum(a.cpu_seconds, b.cpu_seconds),
        network_bytes: sum(a.network_bytes, b.network_bytes),
        disk_bytes: sum(a.disk_bytes, b.disk_bytes),
        ..Usage::default()
    }
}

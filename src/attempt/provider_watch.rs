//! Follows an agent's requests to its model while it works, in the log of the gateway that they go through.
//!
//! When a failure could be the agent's fault or the provider's, it sends a probe: a small request of labctl's own.

use super::journal::Journal;
use super::model_requests::ModelRequests;
use super::provider_probe::{Prober, SentProbe};
use super::worker::Worker;
use super::{AttemptEvent, Condition, gateway_log, host_loopback, model_steps};
use crate::diagnostic::Result;
use crate::ledger::EventKind;
use crate::model::{Cancel, MeterTotals};
use crate::outcome::ModelTraffic;
use crate::stack::ModelProvider;
use std::time::{Duration, Instant};

/// The least time between probes while an agent works, so that its bad requests cannot make labctl spend much.
const PROBE_INTERVAL: Duration = Duration::from_secs(15);

/// The least time between two copies of the transcript's steps while an agent works.
const STEPS_INTERVAL: Duration = Duration::from_secs(5);

/// Gathers the evidence about one attempt's provider, over all its rounds.
pub struct ProviderWatch {
    requests: ModelRequests,
    provider: ModelProvider,
    model: Option<String>,
    last_probe: Option<Instant>,
    last_steps_copy: Instant,
    /// How many requests there had been when the steps were last copied.
    requests_at_steps_copy: u32,
}

impl ProviderWatch {
    /// `None` for an agent with no provider.
    pub fn of(condition: &Condition) -> Option<Self> {
        let provider = condition.agent.provider()?;
        let key_variable = provider.find_key().map(|key| key.variable);
        Some(Self {
            requests: ModelRequests::new(provider.url.clone(), key_variable),
            provider,
            model: condition.agent.model().map(str::to_owned),
            last_probe: None,
            last_steps_copy: Instant::now(),
            requests_at_steps_copy: 0,
        })
    }

    pub fn begin_round(&mut self) {
        self.requests.begin_round();
    }

    /// How many of the model's answers have ended since the machine last woke.
    pub fn answers_since_wake(&self) -> u32 {
        self.requests.answers_since_wake
    }

    /// What the gateway has metered, as of the last read of its log.
    pub fn totals(&self) -> &MeterTotals {
        &self.requests.totals
    }

    /// Reads what is new in the log, and tells the scheduler of the model's first answer. A failure is ignored, since
    /// the next read tries again.
    pub fn read_log(&mut self, journal: &Journal, worker: &Worker) {
        let Ok(log) = gateway_log::read_since(worker, self.requests.read_until) else { return };
        let had_answer = self.requests.traffic().successes > 0;
        self.requests.read(&worker.secrets.redact(&log));
        if !had_answer && self.requests.traffic().successes > 0 {
            worker.context.tell_scheduler(AttemptEvent::ModelAnswered(journal.attempt.clone()));
        }
    }

    /// Reads what is new in the log, and says whether the model has answered, with no request failing since.
    pub fn has_answered_last(&mut self, journal: &Journal, worker: &Worker) -> bool {
        self.read_log(journal, worker);
        let traffic = self.requests.traffic();
        traffic.successes > 0 && traffic.failures.is_empty()
    }

    /// Probes and copies the transcript's steps, if either is due, and returns the evidence so far. Errors are ignored,
    /// since the next call tries again.
    pub fn follow_up(&mut self, journal: &Journal, worker: &Worker, stop: &Cancel) -> ModelTraffic {
        let requests = self.requests.traffic().requests;
        if worker.setup.stack.additions.meter.records_steps
            && requests > self.requests_at_steps_copy
            && self.last_steps_copy.elapsed() >= STEPS_INTERVAL
            && worker.setup.stack.has_metering_gateway()
        {
            let _ = model_steps::copy_new(journal, worker, stop);
            self.requests_at_steps_copy = requests;
            self.last_steps_copy = Instant::now();
        }
        if self.last_probe.is_none_or(|time| time.elapsed() >= PROBE_INTERVAL) {
            let _ = self.probe_if_needed(worker, stop);
        }
        self.requests.traffic()
    }

    /// The final evidence of a turn. The agent must be dead by then, so that all its requests are in the log.
    pub fn finish(&mut self, journal: &Journal, worker: &Worker) -> Result<ModelTraffic> {
        let log = worker.context.with_retries(|| gateway_log::read_since(worker, self.requests.read_until))?;
        self.requests.read(&worker.secrets.redact(&log));
        // The time that the probe takes is not the agent's.
        let waited_seconds = self.requests.traffic().waited_seconds;
        if let Err(error) = self.probe_if_needed(worker, &worker.cancel) {
            worker.cancel.check()?;
            journal.warn(EventKind::Warning, &error.summary())?;
        }
        Ok(ModelTraffic { waited_seconds, ..self.requests.traffic() })
    }

    fn probe_if_needed(&mut self, worker: &Worker, cancel: &Cancel) -> Result<()> {
        if !self.requests.has_new_failure {
            return Ok(());
        }
        let traffic = self.requests.traffic();
        if host_loopback::explains(&self.provider.url, traffic.connection_fault.as_ref()) {
            // The model may only just have started, so it must still be out of the gateway's reach after it was found.
            let probe = self.send_probe(worker, cancel)?;
            if let Some(fault) = probe.and_then(|probe| host_loopback::confirmed(probe.request.fault)) {
                self.requests.set_connection_fault(fault);
            }
        } else if traffic.needs_probe()
            && let Some(probe) = self.send_probe(worker, cancel)?
        {
            self.requests.set_probe(probe.answer());
        }
        Ok(())
    }

    /// `None` if the agent has sent nothing that a probe could copy.
    fn send_probe(&mut self, worker: &Worker, cancel: &Cancel) -> Result<Option<SentProbe>> {
        let Some(target) = self.requests.asked.probe_target(self.model.as_deref()) else { return Ok(None) };
        self.last_probe = Some(Instant::now());
        let handle = worker.handle();
        let prober =
            Prober { worker: &*handle, stack: &worker.setup.stack, provider: &self.provider, secrets: &worker.secrets };
        let probe = prober.send(&target, cancel)?;
        self.requests.has_new_failure = false;
        Ok(Some(probe))
    }
}

//! What all the attempts of one batch share.

use crate::agent::{Agent, Turn};
use crate::diagnostic::{Error, Result};
use crate::lab::{Lab, Policy, Setup};
use crate::ledger::{Ledger, Stop};
use crate::model::{AttemptId, BatchId, Cancel, Cause, Gate, Observer, Pins, RunnerId, Waits, WorkerId};
use crate::runtime::{Probe, Runtime};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

/// From this many in a row, the provider is taken to be down for everyone.
const PROVIDER_FAULTS_IN_A_ROW: usize = 3;
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// One assignment under one variant.
#[derive(Clone)]
pub struct Condition {
    pub setup: Setup,
    pub agent: Agent,
    /// The attempt whose saved work the worker starts with.
    pub from: Option<AttemptId>,
}

impl Condition {
    pub fn turn(&self) -> Turn {
        self.setup.assignment.as_ref().map(|assignment| self.agent.turn(assignment)).unwrap_or_default()
    }
}

pub struct Context<'a> {
    pub lab: &'a Lab,
    pub ledger: &'a Ledger,
    pub observer: &'a dyn Observer,
    pub runner: &'a RunnerId,
    pub cancel: Cancel,
    pub runtime: Arc<dyn Runtime>,
    pub probe: Probe,
    pub batch: BatchId,
    pub pins: Pins,
    pub policy: Policy,
    /// As the batch was planned, whatever this runner takes on.
    pub workers: u32,
    pub conditions: Vec<Condition>,
    /// Nobody is there to start the engine again, so its outages are waited out.
    pub is_unattended: bool,
    /// Whether an interrupted trial can get another attempt, as only those of `run` can.
    pub can_resume: bool,
    pub shared: Shared,
}

/// What attempts learn and the batch needs to know.
#[derive(Default)]
pub struct Shared {
    is_cancelled: AtomicBool,
    outages: AtomicUsize,
    provider_faults: AtomicUsize,
    halted: OnceLock<String>,
    waiting_for_runtime: AtomicUsize,
    done_once: Mutex<BTreeSet<String>>,
    /// Set by a worker that fails to start, and cleared by one that starts.
    pub is_starting_badly: AtomicBool,
    pub boots: Gate,
    unplaced: Mutex<BTreeSet<WorkerId>>,
    /// The slots in which labctl only waits, for an agent or for its worker's services.
    pub slots_waiting: Waits,
}

impl Context<'_> {
    pub fn condition(&self, variant: &str, assignment: Option<&str>) -> Result<&Condition> {
        let found = self
            .conditions
            .iter()
            .find(|one| one.setup.variant == variant && one.setup.assignment_name() == assignment);
        found.ok_or_else(|| Error::broken(format!("the batch {} has no variant `{variant}`", self.batch)))
    }

    pub fn has_variants(&self) -> bool {
        self.conditions.iter().any(|one| one.setup.variant != self.conditions[0].setup.variant)
    }

    /// Stops the batch's attempts for good, as opposed to interrupting them.
    pub fn cancel_for_good(&self) {
        self.shared.is_cancelled.store(true, SeqCst);
        self.cancel.request();
    }

    /// Stops the batch over something that only the operator can mend. Its trials wait for `resume`.
    pub fn halt(&self, reason: String) {
        let _ = self.shared.halted.set(reason);
        self.cancel.request();
    }

    pub fn halted(&self) -> Option<&String> {
        self.shared.halted.get()
    }

    pub fn provider_has_worked(&self) {
        self.shared.provider_faults.store(0, SeqCst);
    }

    /// Counts a fault, and says whether the provider now seems to be down.
    pub fn provider_has_failed(&self) -> bool {
        self.shared.provider_faults.fetch_add(1, SeqCst) + 1 >= PROVIDER_FAULTS_IN_A_ROW
    }

    pub fn is_provider_down(&self) -> bool {
        self.shared.provider_faults.load(SeqCst) >= PROVIDER_FAULTS_IN_A_ROW
    }

    pub fn stop_cause(&self) -> Cause {
        if self.shared.is_cancelled.load(SeqCst) { Cause::Cancelled } else { Cause::Interrupted }
    }

    /// True the first time that it is asked about `key`.
    pub fn is_first(&self, key: String) -> bool {
        self.shared.done_once.lock().unwrap_or_else(PoisonError::into_inner).insert(key)
    }

    /// The workers that wait for a slot on a host.
    pub fn unplaced(&self) -> MutexGuard<'_, BTreeSet<WorkerId>> {
        self.shared.unplaced.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn outages(&self) -> usize {
        self.shared.outages.load(SeqCst)
    }

    pub fn is_runtime_away(&self) -> bool {
        self.shared.waiting_for_runtime.load(SeqCst) > 0
    }

    /// Waits out an outage, and says whether there was one and it is over.
    pub fn await_runtime(&self) -> bool {
        if !self.is_unattended || self.runtime.probe().is_ok() {
            return false;
        }
        self.shared.outages.fetch_add(1, SeqCst);
        self.shared.waiting_for_runtime.fetch_add(1, SeqCst);
        let mut is_back = false;
        while !is_back && self.cancel.sleep(PROBE_INTERVAL).is_ok() {
            is_back = self.runtime.probe().is_ok();
            // This may be the batch's own loop, which would otherwise be the one to look.
            if self.ledger.requested_stop(&self.batch).is_ok_and(|stop| stop == Some(Stop::Now)) {
                self.cancel_for_good();
            } else if !is_back && self.policy.is_past_deadline() {
                self.cancel.request();
            }
        }
        self.shared.waiting_for_runtime.fetch_sub(1, SeqCst);
        is_back
    }

    /// Repeats a step that must not be skipped, across outages and once more for a passing fault.
    pub fn patiently<T>(&self, step: impl Fn() -> Result<T>) -> Result<T> {
        let mut spare_tries = 2;
        loop {
            match step() {
                Err(_) if self.await_runtime() => {}
                Err(_) if spare_tries > 0 && self.cancel.sleep(PROBE_INTERVAL / 2).is_ok() => spare_tries -= 1,
                result => return result,
            }
        }
    }
}

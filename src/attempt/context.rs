//! The settings and shared state that every attempt of one batch is given.

use super::{AttemptEvent, ControlCache, EarlyGraders, MemoryLog, StartTimes, harbor};
use crate::agent::{Agent, TurnInputs};
use crate::diagnostic::{Error, ErrorKind, Result};
use crate::files::Archive;
use crate::lab::{BatchPolicy, GradingMode, Lab, Setup};
use crate::ledger::{ConditionName, Ledger};
use crate::model::{AttemptId, BatchId, Cancel, Observer, Pins, ProgressEvent, RunnerId, Semaphore, StackUse};
use crate::outcome::Interruption;
use crate::runtime::{Runtime, RuntimeInfo};
use parking_lot::Mutex;
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

const OUTAGE_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// How often, and after what pause, a step is tried again when no outage explains its failure.
const MAX_STEP_RETRIES: u32 = 2;
const STEP_RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// The longest pause between tries at a write to a full disk.
const MAX_FULL_DISK_PAUSE: Duration = Duration::from_secs(10);

/// One assignment under one variant.
#[derive(Clone)]
pub struct Condition {
    pub setup: Setup,
    pub agent: Agent,
    /// The attempt whose saved work the worker starts with.
    pub from: Option<AttemptId>,
}

/// A batch as one labctl process runs it. The threads of all its attempts share this.
pub struct BatchContext<'a> {
    pub lab: &'a Lab,
    pub ledger: &'a Ledger,
    pub observer: &'a dyn Observer,
    pub warnings: &'a Warnings,
    /// This labctl process, as the ledger knows it.
    pub runner: &'a RunnerId,
    pub stop: StopRequest,
    pub runtime: Arc<dyn Runtime>,
    pub runtime_info: RuntimeInfo,
    pub batch: BatchId,
    /// The versions and image digests that the batch has recorded, so that all its workers use the same software.
    pub pins: Pins,
    pub policy: BatchPolicy,
    /// How many agents the batch was planned to run at once, however many this process runs.
    pub workers: u32,
    pub conditions: Vec<Condition>,
    /// Set when nobody is there to run labctl again after an outage of the runtime, so that outages are waited out.
    pub is_unattended: bool,
    /// Whether an interrupted trial can get another attempt, as only those of `run` can.
    pub can_resume: bool,
    /// Limits how many workers start at once, for a stack that sets `stagger`.
    pub startup_limit: Semaphore,
    pub start_times: StartTimes,
    pub early_graders: EarlyGraders,
    pub controls: ControlCache,
    /// The memory that the batch's workers have used lately.
    pub memory: MemoryLog,
    /// Passes an event to the batch's scheduler, while there is one.
    pub listener: Option<Box<dyn Fn(AttemptEvent) + Send + Sync>>,
    /// For a replay, the same batch on the stacks that its work was made on. Its controls run there.
    pub old_stacks: Option<Box<BatchContext<'a>>>,
}

/// The means by which a batch tells its attempts to stop, and why.
pub struct StopRequest {
    pub cancel: Cancel,
    reason: OnceLock<Interruption>,
}

/// Shows each warning once, however often it comes up.
#[derive(Default)]
pub struct Warnings(Mutex<BTreeSet<String>>);

/// What [`BatchContext::wait_out_outage`] found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OutageCheck {
    /// The runtime answers, or this batch does not wait for it.
    NoOutage,
    /// The runtime was down, and answers again.
    Over,
    /// The batch was stopped, or its time was up, before the runtime came back.
    Ongoing,
}

impl Condition {
    pub fn name(&self) -> ConditionName {
        ConditionName {
            variant: self.setup.variant.clone(),
            assignment: self.setup.assignment_name().map(str::to_owned),
        }
    }

    /// The files and the script for the agent's turn. They are empty if there is no assignment.
    pub fn turn_inputs(&self) -> TurnInputs {
        self.setup.assignment.as_ref().map(|assignment| self.agent.turn_inputs(assignment)).unwrap_or_default()
    }

    /// Whether the agent's requests to its model pass a gateway that meters them.
    pub fn is_metered(&self) -> bool {
        self.agent.is_metered_in(&self.setup.stack)
    }

    /// Whether labctl can work out what the agent spends.
    pub fn is_priced(&self) -> bool {
        self.agent.is_priced_in(&self.setup.stack)
    }

    /// Where the checks run. `None` for a blank worker, which has no assignment.
    pub fn grading(&self) -> Option<GradingMode> {
        Some(match self.setup.assignment.as_ref()?.grading {
            // Its worker has held nothing but the saved files, so a second one would be no fresher.
            _ if matches!(self.agent, Agent::Replay) => GradingMode::InPlace,
            // These agents only copy files in, so the services have yet to load them.
            GradingMode::Live if self.agent.only_hands_in_files() => GradingMode::InPlace,
            grading => grading,
        })
    }
}

impl StopRequest {
    /// A request that can be made by itself, and that also counts as made once `parent` is cancelled.
    pub fn child_of(parent: &Cancel) -> Self {
        Self { cancel: parent.child(), reason: OnceLock::new() }
    }

    /// Tells the attempts to stop. The first reason that is given is the one that is kept.
    pub fn request(&self, reason: Interruption) {
        self.reason.get_or_init(|| reason);
        self.cancel.request();
    }

    /// `None` until the request is made.
    pub fn reason(&self) -> Option<Interruption> {
        self.cancel.is_requested().then(|| self.reason.get().copied().unwrap_or(Interruption::Stopped))
    }
}

impl Warnings {
    pub fn show(&self, observer: &dyn Observer, text: String) {
        if self.0.lock().insert(text.clone()) {
            observer.observe(ProgressEvent::Warning(&text));
        }
    }
}

impl BatchContext<'_> {
    pub fn condition(&self, name: &ConditionName) -> Result<&Condition> {
        let found = self.conditions.iter().find(|condition| condition.name() == *name);
        found.ok_or_else(|| Error::broken(format!("the batch {} has no variant `{}`", self.batch, name.variant)))
    }

    /// The pins with a setup's images. Those that are built while the batch runs are only in the ledger.
    pub fn pins_for(&self, setup: &Setup) -> Result<Cow<'_, Pins>> {
        Ok(if setup.is_built_late { Cow::Owned(self.ledger.pins(&self.batch)?) } else { Cow::Borrowed(&self.pins) })
    }

    /// Whether a worker must be gone before another starts in its place: where hosts or a cluster count workers, or the
    /// operator wants no extra ones. Elsewhere a worker's memory is free as soon as its removal has begun.
    pub fn is_short_of_room(&self) -> bool {
        self.runtime.placement().is_some() || !self.runtime_info.allows_warm_workers || self.policy.warm == Some(0)
    }

    /// Whether the batch has more than one variant.
    pub fn has_variants(&self) -> bool {
        self.conditions.iter().any(|condition| condition.setup.variant != self.conditions[0].setup.variant)
    }

    /// How a setup's stack is named in the batch's recorded versions: with its variant, unless the batch has only one.
    pub fn stack_use(&self, setup: &Setup) -> StackUse {
        StackUse { stack: setup.stack.name.clone(), variant: self.has_variants().then(|| setup.variant.clone()) }
    }

    pub fn cancel(&self) -> &Cancel {
        &self.stop.cancel
    }

    /// Tells the batch's scheduler of an event, if there is a scheduler.
    pub fn tell_scheduler(&self, event: AttemptEvent) {
        if let Some(listener) = &self.listener {
            listener(event);
        }
    }

    pub fn warn_once(&self, text: String) {
        self.warnings.show(self.observer, text);
    }

    /// In an unattended batch, finds out whether the runtime is down, and if so waits for it.
    pub fn wait_out_outage(&self) -> OutageCheck {
        if !self.is_unattended || self.runtime.probe().is_ok() {
            return OutageCheck::NoOutage;
        }
        self.tell_scheduler(AttemptEvent::RuntimeDown);
        while !self.policy.is_past_deadline() && self.cancel().sleep(OUTAGE_POLL_INTERVAL).is_ok() {
            if self.runtime.probe().is_ok() {
                return OutageCheck::Over;
            }
        }
        OutageCheck::Ongoing
    }

    /// Runs a step that writes to a disk. In an unattended batch, it is tried again for as long as that disk is full,
    /// so that what an agent has done is not thrown away for lack of room.
    pub fn when_there_is_room<T>(&self, mut step: impl FnMut() -> Result<T>) -> Result<T> {
        let mut pause = STEP_RETRY_INTERVAL;
        loop {
            let error = match step() {
                Err(error) if error.kind() == ErrorKind::DiskFull && self.is_unattended => error,
                result => return result,
            };
            self.warn_once(format!("{}; waiting for room", error.summary()));
            if self.policy.is_past_deadline() || self.cancel().sleep(pause).is_err() {
                return Err(error);
            }
            pause = (pause * 2).min(MAX_FULL_DISK_PAUSE);
        }
    }

    /// Packs an attempt's saved work for a worker. Fails if it is no longer what was saved.
    pub fn pack_saved_work(&self, attempt: &AttemptId) -> Result<Archive> {
        let is_work = |name: &Path| name != Path::new(harbor::artifacts::SAVED_FOLDER);
        let archive = self.when_there_is_room(|| Archive::of_saved(&self.ledger.work_folder(attempt), is_work));
        // This comes second, so that it also finds what was lost during the packing.
        self.ledger.verify_work(attempt)?;
        archive
    }

    /// Runs a step that must not be skipped. It is tried again after each outage, when a full disk has room again, and a
    /// few times for any other error.
    pub fn with_retries<T>(&self, step: impl Fn() -> Result<T>) -> Result<T> {
        let mut retries_left = MAX_STEP_RETRIES;
        loop {
            let error = match self.when_there_is_room(&step) {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            match self.wait_out_outage() {
                OutageCheck::Over => {}
                OutageCheck::NoOutage if retries_left > 0 && self.cancel().sleep(STEP_RETRY_INTERVAL).is_ok() => {
                    retries_left -= 1;
                }
                OutageCheck::NoOutage | OutageCheck::Ongoing => return Err(error),
            }
        }
    }
}

//! Keeps workers ready for the trials that come next.

use super::free_memory;
use crate::attempt::{Condition, Context, Spare};
use crate::diagnostic::Result;
use crate::ledger::Claim;
use crate::model::{Cancel, Event, RuntimeKind, Size, WorkerId};
use crate::stack::{Identity, WORKSPACE};
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A workspace's limit is for its agent. Without one it takes little.
const IDLE_WORKSPACE: Size = Size::mebibytes(32);
const UNLIMITED_SERVICE: Size = Size::mebibytes(256);

/// A spare as the batch's loop knows it. The worker itself is on a thread of its own.
struct Place<'a> {
    id: WorkerId,
    condition: &'a Condition,
    is_ready: bool,
    cancel: Cancel,
    handover: Sender<Claim>,
}

pub struct Pool<'a> {
    context: &'a Context<'a>,
    pub size: usize,
    /// The most memory that a spare may take.
    footprint: u64,
    places: Vec<Place<'a>>,
}

/// What a spare's thread needs.
pub struct Errand<'a> {
    context: &'a Context<'a>,
    pub spare: Spare<'a>,
    cancel: Cancel,
    handover: Receiver<Claim>,
}

fn suits(condition: &Condition, variant: &str, assignment: Option<&str>) -> bool {
    condition.setup.variant == variant && condition.setup.assignment_name() == assignment
}

fn footprint(condition: &Condition) -> u64 {
    let Ok(project) = condition.setup.stack.render(&Identity::sample()) else { return 0 };
    let others = project.services().filter(|service| service.name != WORKSPACE);
    IDLE_WORKSPACE.0 + others.map(|service| service.limits().memory.unwrap_or(UNLIMITED_SERVICE.0)).sum::<u64>()
}

impl<'a> Pool<'a> {
    pub fn new(context: &'a Context<'a>, workers: usize) -> Self {
        // The built-in agents take no time, and on a cluster a spare could take the quota that a grader waits for.
        let is_useful = context.runtime.kind() != RuntimeKind::Kubernetes
            && context.conditions.iter().any(|one| !one.agent.is_built_in());
        // One for each slot leaves a spare only one turn to start in, which short turns do not always give.
        let size = context.policy.warm.map_or(if is_useful { workers + workers / 2 } else { 0 }, |size| size as usize);
        Self {
            context,
            size,
            footprint: context.conditions.iter().map(footprint).max().unwrap_or(0).max(1),
            places: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// Whether a trial waits for a slot on a host, which a spare could hold for ever.
    pub fn is_in_the_way(&self) -> bool {
        self.context.unplaced().iter().any(|worker| self.places.iter().all(|place| place.id != *worker))
    }

    /// How many more workers fit into half of the memory that can be spared. Hosts with slots say so themselves.
    pub fn memory_room(&self, live_workers: usize) -> usize {
        let (probe, warming) = (&self.context.probe, self.places.iter().filter(|place| !place.is_ready).count());
        let free = match probe.capacity {
            _ if probe.data.is_some() => free_memory().0,
            Some(engine) if !self.context.runtime.has_listed_hosts() => {
                engine.memory.0.saturating_sub(self.footprint * live_workers as u64)
            }
            _ => return usize::MAX,
        };
        ((free.saturating_sub(self.context.policy.min_free_memory.0) / 2 / self.footprint) as usize)
            .saturating_sub(warming)
    }

    /// Dismisses the spares that no coming trial needs, and returns the conditions that lack one.
    pub fn review(&mut self) -> Result<Vec<&'a Condition>> {
        let context = self.context;
        let mut coming = context.ledger.upcoming(&context.batch, context.runner, self.size)?;
        self.dismiss(|place| {
            let trial =
                coming.iter().position(|(variant, assignment)| suits(place.condition, variant, assignment.as_deref()));
            trial.map(|index| coming.remove(index)).is_none()
        });
        coming.iter().map(|(variant, assignment)| context.condition(variant, assignment.as_deref())).collect()
    }

    pub fn add(&mut self, condition: &'a Condition) -> Result<Errand<'a>> {
        let (spare, cancel) = (Spare::enlist(self.context, condition)?, self.context.cancel.child());
        let (sender, handover) = mpsc::channel();
        self.places.push(Place {
            id: spare.id().clone(),
            condition,
            is_ready: false,
            cancel: cancel.clone(),
            handover: sender,
        });
        Ok(Errand { context: self.context, spare, cancel, handover })
    }

    /// Gives the claim to the spare that can begin soonest, or else back. A retry may need no worker at all.
    pub fn hand_over(&mut self, claim: Claim) -> Option<Claim> {
        let suitable = self
            .places
            .iter()
            .enumerate()
            .filter(|(_, place)| suits(place.condition, &claim.variant, claim.assignment.as_deref()));
        match suitable.min_by_key(|(_, place)| !place.is_ready).filter(|_| claim.retry_of.is_none()) {
            Some((index, _)) => self.places.remove(index).handover.send(claim).err().map(|unsent| unsent.0),
            None => Some(claim),
        }
    }

    pub fn note(&mut self, worker: &WorkerId, is_ready: bool) {
        self.places.iter_mut().filter(|place| place.id == *worker).for_each(|place| place.is_ready = is_ready);
        self.dismiss(|place| place.id == *worker && !is_ready);
    }

    /// Makes room for a trial that none of them suits.
    pub fn dismiss_last(&mut self) {
        self.places.pop().inspect(|place| place.cancel.request());
    }

    pub fn empty(&mut self) {
        self.dismiss(|_| true);
    }

    fn dismiss(&mut self, mut is_unwanted: impl FnMut(&Place) -> bool) {
        self.places.extract_if(.., |place| is_unwanted(place)).for_each(|place| place.cancel.request());
    }
}

impl<'a> Errand<'a> {
    /// Warms the spare and keeps it until a trial comes or it is dismissed. `tell` hears whether it is ready.
    /// A trial that comes for a spare that has failed gets no worker with it.
    pub fn await_trial(mut self, tell: impl Fn(bool)) -> Option<(Claim, Option<Spare<'a>>)> {
        let (observer, label) = (self.context.observer, self.spare.lane().label);
        let mut problem = self.spare.warm_up(&self.cancel).err().map(|error| error.summary());
        tell(problem.is_none());
        let mut patience = CHECK_INTERVAL;
        while problem.is_none() {
            match self.handover.recv_timeout(patience) {
                Ok(claim) => return Some((claim, Some(self.spare))),
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => {
                    let asked = Instant::now();
                    problem = (!self.spare.is_sound()).then(|| "it broke while it waited".into());
                    patience = CHECK_INTERVAL.max(asked.elapsed() * 9);
                }
            }
        }
        if let Some(problem) = problem.filter(|_| !self.cancel.is_requested()) {
            // The next is warmed only when another worker has started well.
            self.context.shared.is_starting_badly.store(true, Ordering::SeqCst);
            observer.observe(Event::Warning(&format!("the warm {label} is given up: {problem}")));
        }
        tell(false);
        if let Err(error) = self.spare.dismiss() {
            observer.observe(Event::Problem(&error));
        }
        self.handover.recv().ok().map(|claim| (claim, None))
    }
}

//! Decides which of a batch's conditions may start an attempt. A condition is one assignment under one variant.
//!
//! A fault pauses or stops only the conditions that depend on what has failed, so that trouble in one never holds up
//! another. Stacks, model endpoints and hosts each have a circuit breaker for this. An agent that costs money also
//! waits for a control: a run of its checks on work that is known to be sound.
//!
//! This file does no I/O. The scheduler tells it what has happened, and when.

use super::breaker::Breaker;
use super::condition_status::{ConditionStatus, ConditionStop};
use crate::ledger::ConditionName;
use crate::model::Time;
use crate::outcome::{ChecksHealth, REACH_REMEDY, Trouble};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A false start is an attempt whose agent never got going. After this many in a row, its variant is stopped.
const MAX_FALSE_STARTS: u32 = 3;

/// A variant is stopped if there has been no connection to its model for this long, and that has never answered.
const MAX_TIME_OUT_OF_REACH: Duration = Duration::from_secs(60);

/// A condition's name, with what its attempts depend on.
#[derive(Clone, Debug)]
pub struct ConditionDependencies {
    pub name: ConditionName,
    pub stack: String,
    /// Identifies its agent's model, by the whole base URL, the key's variable and the model's name. `None` if the
    /// agent has no provider.
    pub endpoint: Option<String>,
}

/// How an attempt ended, as far as that says something about the next.
pub enum AttemptEnd {
    /// Its agent had its turn, and nothing was at fault. The verdict does not matter.
    Normal,
    /// Something other than the agent's work failed.
    Trouble { trouble: Trouble, reason: String },
    /// It was interrupted or cancelled, which says nothing about the next.
    Inconclusive,
}

/// The result of starting a throwaway worker to test a stack that has been failing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StackTest {
    Started,
    Failed,
    /// It failed, and no attempt's worker has ever started either.
    NeverStarted,
}

/// The health of all that a batch's conditions depend on. Its methods take a condition as its index in the list that
/// [`Admission::new`] was given.
pub struct Admission {
    conditions: Vec<ConditionState>,
    stacks: BTreeMap<StackKey, StackState>,
    endpoints: BTreeMap<String, EndpointState>,
    /// The hosts on which the last worker failed to start.
    hosts: BTreeMap<String, Breaker>,
    /// Whether the batch has several variants, so that messages must name the one that they concern.
    has_variants: bool,
}

struct ConditionState {
    dependencies: ConditionDependencies,
    /// The building of its images, if that was left until the batch runs.
    build: StepState,
    control: StepState,
    running_attempts: u32,
    stop: Option<ConditionStop>,
    /// The false starts in a row of the whole variant. Each of its conditions has the same count.
    false_starts: u32,
}

/// The state of something that must end before a condition's first attempt.
#[derive(Clone, Copy, PartialEq)]
enum StepState {
    Pending,
    Running,
    /// It has ended, or none is needed.
    Done,
}

/// Stacks are told apart by variant too, since a variant may change a stack's variables.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct StackKey {
    variant: String,
    stack: String,
}

struct StackState {
    breaker: Breaker,
    is_being_tested: bool,
}

struct EndpointState {
    breaker: Breaker,
    quota_renewal: Option<QuotaRenewal>,
    reach: Reach,
}

/// Whether a model's endpoint has been reached while this process has run the batch.
#[derive(Clone, Copy)]
enum Reach {
    Untried,
    /// Every attempt has had no connection, the first of them at this time.
    NeverSince(Instant),
    Reached,
}

/// When a provider's spent quota is renewed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct QuotaRenewal {
    at: Instant,
    /// The same moment as a date and time, for messages.
    calendar_time: Time,
}

impl ConditionDependencies {
    fn stack_key(&self) -> StackKey {
        StackKey { variant: self.name.variant.clone(), stack: self.stack.clone() }
    }
}

impl ConditionState {
    fn variant(&self) -> &str {
        &self.dependencies.name.variant
    }
}

impl Admission {
    pub fn new(conditions: Vec<ConditionDependencies>) -> Self {
        let has_variants = conditions.iter().any(|condition| condition.name.variant != conditions[0].name.variant);
        let mut admission = Self {
            conditions: Vec::new(),
            stacks: BTreeMap::new(),
            endpoints: BTreeMap::new(),
            hosts: BTreeMap::new(),
            has_variants,
        };
        for dependencies in conditions {
            let stack = StackState { breaker: Breaker::for_stack(), is_being_tested: false };
            admission.stacks.insert(dependencies.stack_key(), stack);
            if let Some(endpoint) = &dependencies.endpoint {
                let state =
                    EndpointState { breaker: Breaker::for_endpoint(), quota_renewal: None, reach: Reach::Untried };
                admission.endpoints.insert(endpoint.clone(), state);
            }
            // Only an agent with a provider costs money.
            let needs_control = dependencies.endpoint.is_some() && dependencies.name.assignment.is_some();
            let control = if needs_control { StepState::Pending } else { StepState::Done };
            let state = ConditionState {
                dependencies,
                build: StepState::Done,
                control,
                running_attempts: 0,
                stop: None,
                false_starts: 0,
            };
            admission.conditions.push(state);
        }
        admission
    }

    pub fn name_of(&self, condition: usize) -> &ConditionName {
        &self.conditions[condition].dependencies.name
    }

    pub fn index_of(&self, name: &ConditionName) -> Option<usize> {
        self.conditions.iter().position(|state| state.dependencies.name == *name)
    }

    /// The status of every condition, by index.
    pub fn statuses(&self, now: Instant) -> Vec<ConditionStatus> {
        self.conditions.iter().map(|state| self.status(state, now)).collect()
    }

    fn status(&self, state: &ConditionState, now: Instant) -> ConditionStatus {
        let dependencies = &state.dependencies;
        if let Some(stop) = &state.stop {
            return ConditionStatus::Stopped(stop.clone());
        }
        if self.stacks[&dependencies.stack_key()].breaker.is_open() {
            let reason = "3 or more attempts in a row failed for reasons of infrastructure";
            return ConditionStatus::Paused(self.with_variant(dependencies, reason));
        }
        if state.build != StepState::Done {
            return ConditionStatus::AwaitsImages;
        }
        if state.control != StepState::Done {
            return ConditionStatus::AwaitsControl;
        }
        let Some(endpoint) = &dependencies.endpoint else { return ConditionStatus::Ready };
        let endpoint = &self.endpoints[endpoint];
        if let Some(renewal) = endpoint.quota_renewal
            && now < renewal.at
        {
            let reason = format!("the provider's quota is spent until {}", renewal.calendar_time);
            return ConditionStatus::Paused(self.with_variant(dependencies, &reason));
        }
        if !endpoint.breaker.is_open() {
            return ConditionStatus::Ready;
        }
        let reason = self.with_variant(dependencies, "the provider keeps failing");
        let is_in_use = self.has_running_attempt(|other| other.endpoint == dependencies.endpoint);
        if endpoint.breaker.is_test_due(now) && !is_in_use {
            ConditionStatus::MayTestProvider(reason)
        } else {
            ConditionStatus::Paused(reason)
        }
    }

    pub fn attempt_began(&mut self, condition: usize) {
        self.conditions[condition].running_attempts += 1;
    }

    /// Returns the reason if this stops the condition's variant. `calendar_time` is `now` as a date and time.
    pub fn attempt_ended(
        &mut self,
        condition: usize,
        end: &AttemptEnd,
        now: Instant,
        calendar_time: Time,
    ) -> Option<ConditionStop> {
        self.conditions[condition].running_attempts -= 1;
        let stack = self.stacks.get_mut(&self.conditions[condition].dependencies.stack_key())?;
        match end {
            AttemptEnd::Inconclusive | AttemptEnd::Trouble { trouble: Trouble::Outage | Trouble::ThisMachine, .. } => {
                None
            }
            AttemptEnd::Trouble { trouble: Trouble::Worker, .. } => {
                stack.breaker.record_fault(now);
                None
            }
            AttemptEnd::Normal => {
                stack.breaker.record_success();
                if let Some(endpoint) = self.endpoint_of(condition) {
                    endpoint.breaker.record_success();
                    endpoint.reach = Reach::Reached;
                }
                self.set_false_starts(condition, 0);
                None
            }
            // The stack did its part. The trouble lies with the agent or its provider.
            AttemptEnd::Trouble { trouble, reason } => {
                stack.breaker.record_success();
                if let Some(endpoint) = self.endpoint_of(condition) {
                    endpoint.record_trouble(*trouble, now, calendar_time);
                }
                self.stop_variant_if_hopeless(condition, *trouble, reason, now)
            }
        }
    }

    /// Counts false starts, and stops the condition's variant after too many, or if its provider refuses it or is out
    /// of reach.
    fn stop_variant_if_hopeless(
        &mut self,
        condition: usize,
        trouble: Trouble,
        reason: &str,
        now: Instant,
    ) -> Option<ConditionStop> {
        let is_out_of_reach = self.endpoint_of(condition).is_some_and(|endpoint| endpoint.is_out_of_reach(now));
        let false_starts =
            if trouble == Trouble::AgentNeverStarted { self.conditions[condition].false_starts + 1 } else { 0 };
        self.set_false_starts(condition, false_starts);
        if trouble == Trouble::Refused {
            self.stop_variant(condition, reason)
        } else if trouble == Trouble::NoConnection && is_out_of_reach {
            self.stop_variant(condition, &format!("{reason}; it has never been reached, so {REACH_REMEDY}"))
        } else if false_starts >= MAX_FALSE_STARTS {
            self.stop_variant(condition, &format!("{MAX_FALSE_STARTS} times in a row, {reason}"))
        } else {
            None
        }
    }

    /// Stops all the conditions of this one's variant. Returns `None` if they were stopped already.
    pub fn stop_variant(&mut self, condition: usize, reason: &str) -> Option<ConditionStop> {
        let dependencies = self.conditions[condition].dependencies.clone();
        let reason = self.with_variant(&dependencies, reason);
        self.stop_conditions(&reason, |other| other.name.variant == dependencies.name.variant)
    }

    /// Sets the count for the condition's whole variant.
    fn set_false_starts(&mut self, condition: usize, count: u32) {
        let variant = self.conditions[condition].variant().to_owned();
        for state in self.conditions.iter_mut().filter(|state| state.variant() == variant) {
            state.false_starts = count;
        }
    }

    /// The model has answered a running attempt, so other attempts may start without waiting for that one to end.
    pub fn model_answered(&mut self, condition: usize) {
        if let Some(endpoint) = self.endpoint_of(condition) {
            endpoint.breaker.close_provisionally();
            endpoint.reach = Reach::Reached;
        }
    }

    /// Holds a condition back until its images have been built.
    pub fn await_images(&mut self, condition: usize) {
        self.conditions[condition].build = StepState::Pending;
    }

    /// Picks a condition whose images are to be built next, and marks that as running. An assignment's variants come
    /// together, since their trials do. Two of one stack are never built at once, as they would build the same images.
    pub fn begin_build(&mut self, max_running: usize) -> Option<usize> {
        let running = self.conditions.iter().filter(|state| state.build == StepState::Running);
        let running_stacks: Vec<&str> = running.map(|state| state.dependencies.stack.as_str()).collect();
        if running_stacks.len() >= max_running {
            return None;
        }
        let may_start = |(_, state): &(usize, &ConditionState)| {
            state.build == StepState::Pending
                && state.stop.is_none()
                && !running_stacks.contains(&state.dependencies.stack.as_str())
        };
        let candidates = self.conditions.iter().enumerate().filter(may_start);
        let (next, _) = candidates.min_by_key(|(_, state)| &state.dependencies.name.assignment)?;
        self.conditions[next].build = StepState::Running;
        Some(next)
    }

    /// Returns the reason if a `failure` stops the condition.
    pub fn build_ended(&mut self, condition: usize, failure: Option<&str>) -> Option<ConditionStop> {
        self.conditions[condition].build = StepState::Done;
        let dependencies = self.conditions[condition].dependencies.clone();
        let assignment = dependencies.name.assignment.as_deref().unwrap_or_default();
        let reason = self.with_variant(&dependencies, &format!("`{assignment}` was not run: {}", failure?));
        self.stop_conditions(&reason, |other| other.name == dependencies.name)
    }

    /// Builds nothing and runs no control for conditions other than the `unfinished` ones, which have trials left.
    pub fn skip_steps_except(&mut self, unfinished: &[ConditionName]) {
        for state in self.conditions.iter_mut().filter(|state| !unfinished.contains(&state.dependencies.name)) {
            state.build = StepState::Done;
            state.control = StepState::Done;
        }
    }

    /// Picks a condition whose control is to start, and marks that as running. Once `max_running` controls run, only a
    /// variant that has none running gets one, so that a variant whose workers never get ready holds up no other.
    pub fn begin_control(&mut self, max_running: usize) -> Option<usize> {
        let running = self.conditions.iter().filter(|state| state.control == StepState::Running);
        let running_variants: Vec<&str> = running.map(ConditionState::variant).collect();
        let may_start = |state: &ConditionState| {
            state.control == StepState::Pending
                && state.build == StepState::Done
                && state.stop.is_none()
                && (running_variants.len() < max_running || !running_variants.contains(&state.variant()))
        };
        let next = self.conditions.iter().position(may_start)?;
        self.conditions[next].control = StepState::Running;
        Some(next)
    }

    /// Returns the reason if this stops the condition.
    pub fn control_ended(&mut self, condition: usize, health: &ChecksHealth) -> Option<ConditionStop> {
        self.conditions[condition].control = StepState::Done;
        let ChecksHealth::Broken(problem) = health else { return None };
        let name = self.name_of(condition).clone();
        let assignment = name.assignment.as_deref().unwrap_or_default();
        let reason = format!("no agent was started on `{assignment}`, since {problem}");
        self.stop_conditions(&reason, |other| other.name == name)
    }

    /// Picks a condition whose failing stack is due for a test by a throwaway worker, and marks that as running.
    pub fn begin_stack_test(&mut self, now: Instant) -> Option<usize> {
        for (index, state) in self.conditions.iter().enumerate().filter(|(_, state)| state.stop.is_none()) {
            let stack = self.stacks.get_mut(&state.dependencies.stack_key())?;
            if stack.breaker.is_test_due(now) && !stack.is_being_tested {
                stack.is_being_tested = true;
                return Some(index);
            }
        }
        None
    }

    /// Returns the reason if this stops the conditions that use the stack.
    pub fn stack_test_ended(&mut self, condition: usize, result: StackTest, now: Instant) -> Option<ConditionStop> {
        let key = self.conditions[condition].dependencies.stack_key();
        let stack = self.stacks.get_mut(&key)?;
        stack.is_being_tested = false;
        if result == StackTest::Started {
            stack.breaker.record_success();
            return None;
        }
        stack.breaker.record_fault(now);
        // An attempt that is still under way may yet show that the stack can start.
        if result == StackTest::Failed || self.has_running_attempt(|other| other.stack_key() == key) {
            return None;
        }
        let reason = if self.stacks.len() == 1 {
            "no worker of the batch has ever started".into()
        } else {
            let reason = format!("no worker of the stack `{}` has ever started", key.stack);
            self.with_variant(&self.conditions[condition].dependencies, &reason)
        };
        self.stop_conditions(&reason, |other| other.stack_key() == key)
    }

    pub fn worker_started_on(&mut self, host: &str) {
        self.hosts.remove(host);
    }

    pub fn worker_failed_to_start_on(&mut self, host: String, now: Instant) {
        self.hosts.entry(host).or_insert_with(Breaker::for_host).record_fault(now);
    }

    /// The hosts that have failed lately. They are to get no worker while another host can take it.
    pub fn hosts_to_avoid(&self, now: Instant) -> Vec<String> {
        self.hosts.iter().filter(|(_, breaker)| !breaker.is_test_due(now)).map(|(host, _)| host.clone()).collect()
    }

    fn endpoint_of(&mut self, condition: usize) -> Option<&mut EndpointState> {
        self.endpoints.get_mut(self.conditions[condition].dependencies.endpoint.as_ref()?)
    }

    fn has_running_attempt(&self, matches: impl Fn(&ConditionDependencies) -> bool) -> bool {
        self.conditions.iter().any(|state| matches(&state.dependencies) && state.running_attempts > 0)
    }

    /// Stops the conditions that match. Returns `None` if they were all stopped already, so that it is reported once.
    fn stop_conditions(
        &mut self,
        reason: &str,
        matches: impl Fn(&ConditionDependencies) -> bool,
    ) -> Option<ConditionStop> {
        let stop = ConditionStop::from_reason(reason);
        let mut is_new = false;
        for state in self.conditions.iter_mut().filter(|state| matches(&state.dependencies) && state.stop.is_none()) {
            state.stop = Some(stop.clone());
            is_new = true;
        }
        is_new.then_some(stop)
    }

    /// Puts the variant's name before `reason`, if the batch has several.
    fn with_variant(&self, dependencies: &ConditionDependencies, reason: &str) -> String {
        if self.has_variants { format!("variant `{}`: {reason}", dependencies.name.variant) } else { reason.into() }
    }
}

impl EndpointState {
    fn is_out_of_reach(&self, now: Instant) -> bool {
        matches!(self.reach, Reach::NeverSince(first) if now.duration_since(first) >= MAX_TIME_OUT_OF_REACH)
    }

    fn record_trouble(&mut self, trouble: Trouble, now: Instant, calendar_time: Time) {
        match trouble {
            Trouble::NoConnection => {
                self.breaker.record_fault(now);
                if matches!(self.reach, Reach::Untried) {
                    self.reach = Reach::NeverSince(now);
                }
            }
            Trouble::Provider => {
                self.breaker.record_fault(now);
                self.reach = Reach::Reached;
            }
            Trouble::Quota(wait) => {
                let renewal = QuotaRenewal { at: now + wait, calendar_time: calendar_time + wait };
                // If attempts are told different times, the latest holds.
                self.quota_renewal = self.quota_renewal.max(Some(renewal));
            }
            Trouble::Outage
            | Trouble::ThisMachine
            | Trouble::Worker
            | Trouble::AgentNeverStarted
            | Trouble::Refused => {}
        }
    }
}

#[cfg(test)]
#[path = "admission_tests.rs"]
mod tests;

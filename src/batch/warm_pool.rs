//! Keeps warm workers: those that are started ahead of time, so that the next trials need not wait for one.
//!
//! The scheduler keeps the [`WarmPool`], which is only a list: tasks start, check and remove the workers. A worker suits
//! only the trials of one condition, which is one assignment under one variant.

use super::pooled_worker::PooledWorker;
use crate::attempt::{BatchContext, Condition};
use crate::diagnostic::Result;
use crate::ledger::{Claim, ConditionName};
use crate::model::{Size, WorkerId};
use crate::runtime::{WorkerMemory, free_memory};
use crate::stack::{WORKSPACE, WorkerIdentity};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The memory that is assumed for the workspace, the service in which the agent works. Its own limit is meant for the
/// agent, and without one it takes little.
const IDLE_WORKSPACE_MEMORY: Size = Size::mebibytes(32);
/// The memory that is assumed for any other service that has no limit.
const DEFAULT_SERVICE_MEMORY: Size = Size::mebibytes(256);

/// The warm workers that have no trial yet, whether they are ready or still starting.
pub struct WarmPool<'a> {
    context: &'a BatchContext<'a>,
    /// How many workers it is to have when full.
    pub size: usize,
    /// The most memory that a warm worker is expected to take, in bytes.
    memory_per_worker: u64,
    members: Vec<Member<'a>>,
    /// The workers that have been dismissed, and that the scheduler has yet to have removed.
    pub dismissed: Vec<Arc<PooledWorker<'a>>>,
}

struct Member<'a> {
    worker: Arc<PooledWorker<'a>>,
    condition: ConditionName,
    is_ready: bool,
}

impl<'a> WarmPool<'a> {
    /// An empty pool for a batch in which `slots` agents work at once.
    pub fn new(context: &'a BatchContext<'a>, slots: usize) -> Self {
        let memory_per_worker = context.conditions.iter().map(idle_memory).max().unwrap_or(0).max(1);
        // The built-in agents take no time, so there would be none in which to start the next worker.
        let has_real_agent = context.conditions.iter().any(|condition| !condition.agent.is_built_in());
        // With only one for each slot, a worker would have to start within one agent's turn, and turns can be short.
        let default_size =
            if context.runtime_info.allows_warm_workers && has_real_agent { slots + slots / 2 } else { 0 };
        let size = context.policy.warm.map_or(default_size, |size| size as usize);
        Self { context, size, memory_per_worker, members: Vec::new(), dismissed: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn contains(&self, worker: &WorkerId) -> bool {
        self.members.iter().any(|member| member.worker.id == *worker)
    }

    /// How many more workers fit into half of the memory that can be spared. There is no limit here when memory is
    /// managed elsewhere, as by hosts that each state how many workers they take.
    pub fn room_in_memory(&self, live_workers: usize) -> usize {
        let free = match self.context.runtime_info.worker_memory {
            WorkerMemory::ThisMachine => free_memory().0,
            WorkerMemory::OtherMachine { total } => {
                total.0.saturating_sub(self.memory_per_worker * live_workers as u64)
            }
            WorkerMemory::ManagedElsewhere => return usize::MAX,
        };
        let spare = free.saturating_sub(self.context.policy.min_free_memory.0);
        let fitting = spare / 2 / self.memory_per_worker;
        // Workers that are still starting have yet to take their memory.
        let starting = self.members.iter().filter(|member| !member.is_ready).count();
        (fitting as usize).saturating_sub(starting)
    }

    pub fn ready_workers(&self) -> Vec<Arc<PooledWorker<'a>>> {
        self.members.iter().filter(|member| member.is_ready).map(|member| Arc::clone(&member.worker)).collect()
    }

    /// Pairs the workers with the next `count` trials, leaving out the trials of `excluded` conditions. Dismisses the
    /// workers that get no trial, and returns the condition of each trial that gets no worker.
    pub fn match_upcoming_trials(&mut self, excluded: &[ConditionName], count: usize) -> Result<Vec<&'a Condition>> {
        let context = self.context;
        let upcoming = context.ledger.upcoming_conditions(&context.batch, excluded, context.runner, count)?;
        let mut workers_by_condition: BTreeMap<&ConditionName, usize> = BTreeMap::new();
        for member in &self.members {
            *workers_by_condition.entry(&member.condition).or_default() += 1;
        }
        let mut matches_by_condition: BTreeMap<&ConditionName, usize> = BTreeMap::new();
        let mut unmatched = Vec::new();
        for name in &upcoming {
            let matches = matches_by_condition.entry(name).or_default();
            if workers_by_condition.get(name).is_some_and(|workers| *workers > *matches) {
                *matches += 1;
            } else {
                unmatched.push(context.condition(name)?);
            }
        }
        // The oldest workers are the ones that are kept.
        for member in std::mem::take(&mut self.members) {
            match matches_by_condition.get_mut(&member.condition) {
                Some(matches) if *matches > 0 => {
                    *matches -= 1;
                    self.members.push(member);
                }
                _ => self.dismiss_member(member),
            }
        }
        Ok(unmatched)
    }

    /// Adds a new warm worker, and returns it for a task to start.
    pub fn add(&mut self, condition: &'a Condition) -> Arc<PooledWorker<'a>> {
        let worker = Arc::new(PooledWorker::new(self.context, condition));
        self.members.push(Member { worker: Arc::clone(&worker), condition: condition.name(), is_ready: false });
        worker
    }

    /// Takes out the worker that can begin a claimed attempt soonest, if any suits it.
    pub fn take_for(&mut self, claim: &Claim) -> Option<Arc<PooledWorker<'a>>> {
        // A retry may need no worker at all.
        if claim.retry_of.is_some() {
            return None;
        }
        let suits = |member: &Member| member.condition == claim.condition;
        let first_ready = self.members.iter().position(|member| suits(member) && member.is_ready);
        let index = first_ready.or_else(|| self.members.iter().position(suits))?;
        Some(self.members.remove(index).worker)
    }

    pub fn mark_ready(&mut self, worker: &WorkerId) {
        if let Some(member) = self.members.iter_mut().find(|member| member.worker.id == *worker) {
            member.is_ready = true;
        }
    }

    /// Returns whether the worker was still in the pool.
    pub fn dismiss(&mut self, worker: &WorkerId) -> bool {
        let Some(index) = self.members.iter().position(|member| member.worker.id == *worker) else { return false };
        let member = self.members.remove(index);
        self.dismiss_member(member);
        true
    }

    /// Makes room for the worker of a trial that no warm one suits.
    pub fn dismiss_newest(&mut self) {
        if let Some(member) = self.members.pop() {
            self.dismiss_member(member);
        }
    }

    pub fn dismiss_all(&mut self) {
        for member in std::mem::take(&mut self.members) {
            self.dismiss_member(member);
        }
    }

    fn dismiss_member(&mut self, member: Member<'a>) {
        member.worker.cancel.request();
        self.dismissed.push(member.worker);
    }
}

/// The memory, in bytes, that a worker of `condition` may take before its agent starts.
fn idle_memory(condition: &Condition) -> u64 {
    let Ok(project) = condition.setup.stack.render(&WorkerIdentity::sample()) else { return 0 };
    let other_services = project.services().filter(|service| service.name != WORKSPACE);
    let limits = other_services.map(|service| service.limits().memory.unwrap_or(DEFAULT_SERVICE_MEMORY.0));
    IDLE_WORKSPACE_MEMORY.0 + limits.sum::<u64>()
}

//! The part of the scheduler's loop that decides which workers to start: those of attempts, warm ones, and early graders.

use super::Scheduler;
use crate::attempt::BatchContext;
use crate::batch::condition_status::ConditionStatus;
use crate::batch::start_limit::MAX_STARTS;
use crate::batch::tasks::Task;
use crate::diagnostic::Result;
use crate::lab::GradingMode;
use crate::ledger::{Claim, ConditionName};
use crate::model::AttemptId;
use std::time::{Duration, Instant};

/// The longest time for which the pool is left as it is, because planning it was slow.
const MAX_PLANNING_PAUSE: Duration = Duration::from_millis(500);

impl Scheduler<'_> {
    /// How many workers the batch has, other than throwaway ones.
    pub(super) fn workers(&self) -> usize {
        self.worker_threads + self.pool.len() + self.pool.dismissed.len()
    }

    /// How many more workers may exist. Each slot may have one. As far as memory allows there may be extra ones: the
    /// pool's, and as many again that are being graded.
    fn room_for_workers(&self) -> usize {
        let existing = self.workers();
        let existing_extra = existing.saturating_sub(self.slots);
        // An early grader may have yet to take its memory.
        let room_in_memory = self.pool.room_in_memory(existing).saturating_sub(self.with_early_grader.len());
        let extra_that_fit = room_in_memory.saturating_add(existing_extra);
        let max_workers = self.slots + extra_that_fit.min(2 * self.pool.size);
        let max_on_hosts = self.context.runtime.placement().map_or(usize::MAX, |hosts| hosts.slots().max(1));
        max_workers.min(max_on_hosts).saturating_sub(existing)
    }

    /// How many more attempts may start. Each needs a slot, and either room for a worker or a warm worker's place.
    fn room_for_attempts(&mut self, now: Instant) -> usize {
        let free_slots = self.slots.saturating_sub(self.slot_holders.len()).min(self.starting_attempts.room(now));
        if free_slots <= self.pool.len() {
            free_slots
        } else {
            free_slots.min(self.pool.len() + self.room_for_workers())
        }
    }

    /// Claims trials and starts their attempts: first one that tests a failing provider, then those that are ready.
    pub(super) fn fill_slots(&mut self, statuses: &[ConditionStatus], now: Instant) -> Result<()> {
        let BatchContext { ledger, batch, runner, .. } = self.context;
        let to_test = self.conditions_where(statuses, |status| matches!(status, ConditionStatus::MayTestProvider(_)));
        if !to_test.is_empty()
            && self.room_for_attempts(now) > 0
            && let Some(claim) = ledger.claim_least_tried(batch, &to_test, runner)?
        {
            self.start_attempt(claim);
        }
        let excluded = self.conditions_where(statuses, |status| *status != ConditionStatus::Ready);
        for claim in ledger.claim_several(batch, &excluded, runner, self.room_for_attempts(now))? {
            self.start_attempt(claim);
        }
        Ok(())
    }

    /// Starts the attempt in a warm worker if one suits it, and otherwise in a new one.
    fn start_attempt(&mut self, claim: Claim) {
        if let Some(condition) = self.admission.index_of(&claim.condition) {
            self.admission.attempt_began(condition);
            self.running.insert(claim.attempt.clone(), condition);
        }
        self.starting_attempts.begin(claim.attempt.clone(), Instant::now());
        self.slot_holders.insert(claim.attempt.clone());
        let warm = self.pool.take_for(&claim);
        if warm.is_none() && self.room_for_workers() == 0 {
            self.pool.dismiss_newest();
        }
        self.queue(Task::Attempt(claim, warm));
    }

    /// Has the warm workers checked, and plans the pool anew, as far as each is due.
    pub(super) fn tend_pool(&mut self, statuses: &[ConditionStatus], now: Instant) -> Result<()> {
        self.with_early_grader.retain(|attempt| self.slot_holders.contains(attempt));
        if self.pool.len() > 0 && self.warm_check_due.take_if(|due| now >= *due).is_some() {
            self.queue(Task::CheckWarmWorkers(self.pool.ready_workers()));
        }
        if now < self.planning_due {
            self.is_planning_put_off = true;
            return Ok(());
        }
        let began = Instant::now();
        self.fill_pool(statuses, now)?;
        // Planning a large pool is slow, and keeps attempts from the ledger. So it gets about a tenth of the time.
        self.planning_due = Instant::now() + (began.elapsed() * 9).min(MAX_PLANNING_PAUSE);
        Ok(())
    }

    /// Starts warm workers for the trials that come next, and dismisses those that are not needed.
    fn fill_pool(&mut self, statuses: &[ConditionStatus], now: Instant) -> Result<()> {
        // A warm worker could take up for ever the room on a host that a trial is waiting for.
        if self.awaiting_host.iter().any(|worker| !self.pool.contains(worker)) {
            self.pool.dismiss_all();
            return Ok(());
        }
        // While a control tries the checks, a worker starts for each free slot.
        let awaits_control =
            statuses.contains(&ConditionStatus::AwaitsControl) && self.context.runtime_info.allows_warm_workers;
        let min_warm = if awaits_control { self.slots.saturating_sub(self.slot_holders.len()) } else { 0 };
        // The pool fills in step with the share of slots in which labctl only waits. While the slots' own workers are
        // being created, warm ones would only compete with them.
        let target = (self.pool.size * self.waits.count(now)).div_ceil(self.slots).max(min_warm);
        let excluded = self.conditions_where(statuses, |status| {
            !matches!(status, ConditionStatus::Ready | ConditionStatus::AwaitsControl)
        });
        let unmatched = self.pool.match_upcoming_trials(&excluded, self.pool.size.max(min_warm))?;
        if unmatched.is_empty() && excluded.is_empty() && !awaits_control {
            self.start_early_graders(target);
        }
        for condition in unmatched.into_iter().take(self.starting_warm_workers.room(now)) {
            if self.pool.len() >= target || self.has_last_start_failed || self.room_for_workers() == 0 {
                break;
            }
            let worker = self.pool.add(condition);
            self.starting_warm_workers.begin(worker.id.clone(), now);
            self.queue(Task::StartWarmWorker(worker));
        }
        Ok(())
    }

    /// Gives the room that no coming trial needs in a pool of `target` workers to the graders of running attempts. Only the
    /// last attempts' graders are waited for, since the others start while further agents work.
    fn start_early_graders(&mut self, target: usize) {
        let context = self.context;
        // A host's slots are for agents.
        if context.runtime.placement().is_some() || self.has_last_start_failed {
            return;
        }
        let max_graders = target.saturating_sub(self.pool.len()).min(MAX_STARTS);
        while self.with_early_grader.len() < max_graders && self.room_for_workers() > 0 {
            let needs_one = |(attempt, condition): &(&AttemptId, &usize)| {
                self.slot_holders.contains(*attempt)
                    && !self.with_early_grader.contains(*attempt)
                    && context.conditions[**condition].grading() == Some(GradingMode::Fresh)
            };
            let Some((attempt, &condition)) = self.running.iter().find(needs_one) else { break };
            let task = context.early_graders.order(attempt, context.cancel().child());
            self.with_early_grader.insert(attempt.clone());
            self.queue(Task::EarlyGrader { condition, task });
        }
    }

    fn conditions_where(
        &self,
        statuses: &[ConditionStatus],
        matches: impl Fn(&ConditionStatus) -> bool,
    ) -> Vec<ConditionName> {
        let matching = statuses.iter().enumerate().filter(|(_, status)| matches(status));
        matching.map(|(condition, _)| self.admission.name_of(condition).clone()).collect()
    }
}

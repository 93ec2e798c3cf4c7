//! Cleans up the attempts and workers that dead or suspended runners have left, and touches nothing else.
//!
//! A [`Runner`] is one labctl process in its role as the owner of attempts. Several may work in one lab. An attempt or
//! a worker whose runner is not working on it any more is called abandoned here.

use super::{Orphan, OrphanSearch, Runner, orphan_names, parallel};
use crate::attempt::{Attempt, BatchContext, Purpose, in_use};
use crate::diagnostic::{Error, Result};
use crate::ledger::{OwnedAttempt, WorkerRecord, WorkerState};
use crate::model::{AttemptId, BatchId, ProgressEvent, WorkerId};
use crate::runtime::{FoundWorker, Runtime};
use std::collections::{BTreeMap, HashSet};

const MAX_PARALLEL_RECOVERIES: usize = 8;

/// How many attempts and workers were cleaned up, and how many could not be.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct CleanupCounts {
    pub done: usize,
    pub failed: usize,
}

/// What this runner's own threads are using, which recovery must leave alone.
pub(super) enum OwnWork<'a> {
    /// No thread is running, so whatever still belongs to this runner has failed halfway.
    Idle,
    /// The `running` attempts are in use. So are this runner's workers that have no attempt (for a stack's test, a
    /// control or a coming trial), except those that were `left_behind` when their removal failed.
    Busy { running: HashSet<&'a AttemptId>, left_behind: &'a HashSet<WorkerId> },
}

/// The attempts and workers that nobody is working on any more.
pub(super) struct Abandoned {
    attempts: BTreeMap<BatchId, Vec<OwnedAttempt>>,
    /// Only those that belong to no attempt. The others are removed with their attempts.
    workers: Vec<WorkerRecord>,
}

impl Abandoned {
    pub fn is_empty(&self) -> bool {
        self.attempts.is_empty() && self.workers.is_empty()
    }
}

impl Runner<'_> {
    /// Cleans up what is abandoned or stray before a command starts workers of its own. What cannot be cleaned up
    /// causes only a warning, since it concerns earlier runs.
    pub fn recover_at_start(&self, runtime: &dyn Runtime) -> Result<()> {
        let abandoned = self.recover(None)?;
        let strays = self.remove_strays(runtime);
        let found = runtime.list().unwrap_or_default();
        let orphans = OrphanSearch::among(self.lab, self.ledger, runtime.kind(), &found).own()?;
        if !orphans.is_empty() {
            let names = orphan_names(&orphans);
            self.warn_once(format!(
                "the ledger does not know this lab's workers {names}; `labctl gc` saves and removes them"
            ));
        }
        if abandoned.done + strays.done > 0 {
            self.observer.observe(ProgressEvent::Note("cleared up after a labctl that died"));
        }
        Ok(())
    }

    /// Finds and cleans up all that is abandoned. None of this runner's threads may be at work. `open_batch` is a batch that the
    /// caller has open, which then need not be opened again.
    pub fn recover(&self, open_batch: Option<&BatchContext>) -> Result<CleanupCounts> {
        let abandoned = self.find_abandoned(&OwnWork::Idle)?;
        Ok(self.clean_up(open_batch, &abandoned))
    }

    /// This looks only at the ledger and the runners' lock files, so it is quick.
    pub(super) fn find_abandoned(&self, own_work: &OwnWork) -> Result<Abandoned> {
        // These are read before the runners, so that a runner that starts meanwhile is not taken for dead.
        let owned_attempts = self.ledger.owned_attempts()?;
        // A worker with an attempt goes with that attempt. One without a runner has been left to the operator.
        let are_own_in_use = matches!(own_work, OwnWork::Busy { left_behind, .. } if left_behind.is_empty());
        let mut workers = self.ledger.workers_without_attempt(are_own_in_use.then_some(&self.id))?;
        let active_runners = self.other_active_runners()?;

        let mut attempts: BTreeMap<BatchId, Vec<OwnedAttempt>> = BTreeMap::new();
        for owned in owned_attempts {
            let is_running_here = matches!(own_work, OwnWork::Busy { running, .. } if running.contains(&owned.attempt));
            if !is_running_here && !active_runners.contains(&owned.runner) {
                attempts.entry(owned.batch.clone()).or_default().push(owned);
            }
        }
        workers.retain(|worker| {
            let Some(runner) = &worker.runner else { return false };
            if let OwnWork::Busy { left_behind, .. } = own_work
                && *runner == self.id
            {
                left_behind.contains(&worker.id)
            } else {
                !active_runners.contains(runner)
            }
        });
        Ok(Abandoned { attempts, workers })
    }

    /// Saves the work of abandoned attempts, records how they ended and removes their workers. What is on an unreachable host is
    /// left for a later time.
    pub(super) fn clean_up(&self, open_batch: Option<&BatchContext>, abandoned: &Abandoned) -> CleanupCounts {
        let mut results = Vec::new();
        for (batch, attempts) in &abandoned.attempts {
            let attempts: Vec<_> = attempts.iter().filter(|owned| !self.must_wait_for_host(&owned.attempt)).collect();
            if attempts.is_empty() {
                continue;
            }
            let recover_all = |context: &BatchContext| {
                parallel::run_jobs(&attempts, MAX_PARALLEL_RECOVERIES, self.cancel, |owned| {
                    recover_attempt(context, owned)
                })
            };
            match open_batch.filter(|context| context.batch == *batch) {
                Some(context) => results.extend(recover_all(context)),
                None => match self.open_batch(batch) {
                    Ok(context) => results.extend(recover_all(&context)),
                    Err(error) => results.push(Err(error)),
                },
            }
        }
        for worker in &abandoned.workers {
            if !self.is_on_unreachable_host(worker) {
                results.push(self.remove_unused_worker(worker));
            }
        }
        self.warn_and_count(&results)
    }

    /// Removes what carries this lab's label although the ledger has it as removed, such as what a `docker compose up`
    /// created after its labctl had died. Workers that the ledger has never heard of may hold work, so they are left
    /// alone. Each unreachable host counts as a failure.
    pub fn remove_strays(&self, runtime: &dyn Runtime) -> CleanupCounts {
        let mut results = match self.find_strays(runtime) {
            Ok(strays) => strays.iter().map(|stray| runtime.down(stray)).collect(),
            Err(error) => vec![Err(error)],
        };
        if let Some(hosts) = runtime.placement() {
            for host in hosts.unreachable_hosts() {
                let message =
                    format!("the host `{host}` is not answering, so what is on it is unknown until it is back");
                results.push(Err(Error::broken(message)));
            }
        }
        self.warn_and_count(&results)
    }

    fn find_strays(&self, runtime: &dyn Runtime) -> Result<Vec<WorkerId>> {
        let found = runtime.list()?;
        let lab_id = self.ledger.lab_id()?;
        let mut strays = Vec::new();
        for worker in found.into_iter().filter(|worker| worker.lab == lab_id) {
            if self.ledger.worker_state(&worker.id)? == Some(WorkerState::Removed) {
                strays.push(worker.id);
            }
        }
        Ok(strays)
    }

    /// Removes a worker that has no attempt. If the ledger is an older one that was put back, the worker may have been
    /// given an attempt since, so its work is saved first.
    fn remove_unused_worker(&self, worker: &WorkerRecord) -> Result<()> {
        if in_use::read(self.lab, &worker.id).is_some() {
            let found = FoundWorker { id: worker.id.clone(), lab: self.ledger.lab_id()?, origin: None };
            let rescued = Orphan { worker: found, runtime: worker.runtime }.rescue(self.lab, self.make_runtime)?;
            self.observer.observe(ProgressEvent::Note(&rescued.describe()));
        }
        self.remove_worker(worker)
    }

    pub(super) fn remove_worker(&self, worker: &WorkerRecord) -> Result<()> {
        self.runtime(worker.runtime).down(&worker.id)?;
        self.ledger.record_removed(&worker.id)
    }

    /// Whether the attempt has its result, so that only its workers are left to deal with, and one is unreachable.
    fn must_wait_for_host(&self, attempt: &AttemptId) -> bool {
        let workers = self.ledger.live_workers_of(attempt).unwrap_or_default();
        workers.iter().any(|worker| self.is_on_unreachable_host(worker))
            && self.ledger.attempt_result(attempt).is_ok_and(|result| result.is_some())
    }

    fn is_on_unreachable_host(&self, worker: &WorkerRecord) -> bool {
        let runtime = self.runtime(worker.runtime);
        runtime.placement().is_some() && !runtime.worker(&worker.id).is_reachable()
    }

    fn warn_and_count(&self, results: &[Result<()>]) -> CleanupCounts {
        let mut counts = CleanupCounts::default();
        for result in results {
            match result {
                Ok(()) => counts.done += 1,
                Err(error) => {
                    self.warn_once(format!("could not clear up: {}", error.summary()));
                    counts.failed += 1;
                }
            }
        }
        counts
    }
}

/// Takes an attempt over from its runner and brings it to its end, unless another labctl has taken it first.
fn recover_attempt(context: &BatchContext, owned: &OwnedAttempt) -> Result<()> {
    let purpose = if owned.runner == *context.runner { Purpose::RecoverOwn } else { Purpose::Recover };
    if let Some(attempt) = Attempt::take_over(context, &owned.attempt, Some(&owned.runner))? {
        attempt.drive(purpose)?;
    }
    Ok(())
}

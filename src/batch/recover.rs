//! Winds up what dead or frozen runners left, sparing everything else.

use super::{Runner, slots};
use crate::attempt::{Attempt, Context};
use crate::diagnostic::{Context as _, Error, Result};
use crate::files;
use crate::ledger::WorkerRecord;
use crate::model::{AttemptId, BatchId, Event, RunnerId, Span, WorkerId};
use crate::runtime::Runtime;
use std::collections::{BTreeMap, HashSet};

const AT_ONCE: usize = 8;

/// How many things were cleared up, and how many could not be.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Cleared {
    pub done: usize,
    pub failed: usize,
}

/// What this runner's threads are working on.
#[derive(Default)]
pub struct InUse {
    pub attempts: HashSet<AttemptId>,
    pub spares: HashSet<WorkerId>,
}

impl Runner<'_> {
    /// Whatever is this runner's own and not `in_use` has failed halfway.
    pub fn recover(&self, current: Option<&Context>, in_use: &InUse) -> Result<Cleared> {
        // Read before the runners, so that one that starts meanwhile is not taken for dead.
        let (in_hand, workers) = (self.ledger.attempts_in_hand()?, self.ledger.workers()?);
        let at_work = self.others_at_work()?;
        let mut orphans: BTreeMap<BatchId, Vec<(AttemptId, RunnerId)>> = BTreeMap::new();
        let mut runtimes = BTreeMap::new();
        for worker in &workers {
            runtimes.entry(worker.runtime).or_insert_with(|| self.runtime(worker.runtime));
        }
        let is_reachable = |worker: &WorkerRecord| {
            let runtime = &runtimes[&worker.runtime];
            !runtime.has_listed_hosts() || runtime.is_reachable(&worker.id)
        };
        // An attempt that is over has only its workers left, and those on a silent host must wait.
        let must_wait = |attempt: &AttemptId| {
            workers.iter().any(|worker| worker.attempt.as_ref() == Some(attempt) && !is_reachable(worker))
                && self.ledger.outcome(attempt).is_ok_and(|outcome| outcome.is_some())
        };
        let is_orphan = |attempt: &AttemptId, runner: &RunnerId| {
            !at_work.contains(runner) && !in_use.attempts.contains(attempt) && !must_wait(attempt)
        };
        for (attempt, runner, batch) in in_hand.into_iter().filter(|(attempt, runner, _)| is_orphan(attempt, runner)) {
            orphans.entry(batch).or_default().push((attempt, runner));
        }
        let mut results = Vec::new();
        for (batch, attempts) in &orphans {
            let recover_all = |context: &Context| {
                slots::each(attempts, AT_ONCE, self.cancel, |(attempt, owner)| {
                    self.recover_one(context, attempt, owner)
                })
            };
            results.extend(match current.filter(|context| context.batch == *batch) {
                Some(context) => recover_all(context),
                None => self.open(batch).map_or_else(|error| vec![Err(error)], |context| recover_all(&context)),
            });
        }
        let is_abandoned = |worker: &&WorkerRecord| {
            worker.attempt.is_none()
                && worker.runner.as_ref().is_some_and(|runner| !at_work.contains(runner))
                && !in_use.spares.contains(&worker.id)
                && is_reachable(worker)
        };
        for worker in workers.iter().filter(is_abandoned) {
            results
                .push(runtimes[&worker.runtime].down(&worker.id).and_then(|()| self.ledger.record_removed(&worker.id)));
        }
        Ok(self.count(results))
    }

    fn recover_one(&self, context: &Context, attempt: &AttemptId, owner: &RunnerId) -> Result<()> {
        let Some(claim) = self.ledger.take_over(attempt, Some(owner), &self.id)? else { return Ok(()) };
        let mut workers = self.ledger.workers()?;
        workers.retain(|worker| worker.attempt.as_ref() == Some(attempt));
        Attempt::new(context, claim)?.recover(&workers)
    }

    /// Removes what carries this lab's label and is no worker in the ledger, such as the late work
    /// of a `docker compose up` that outlived its labctl.
    pub fn remove_strays(&self, runtime: &dyn Runtime) -> Cleared {
        // A worker is recorded before it exists, so listing first cannot catch a new one.
        let strays = runtime.list().and_then(|mut found| {
            let known = self.ledger.workers()?;
            found.retain(|id| !known.iter().any(|worker| worker.id == *id));
            Ok(found)
        });
        let mut results = strays
            .map_or_else(|error| vec![Err(error)], |strays| strays.iter().map(|stray| runtime.down(stray)).collect());
        let unknown = |host| {
            Err(Error::broken(format!(
                "the host `{host}` is not answering, so what is on it is unknown until it is back"
            )))
        };
        results.extend(runtime.silent_hosts().into_iter().map(unknown));
        self.count(results)
    }

    /// Deletes the files of old attempts and keeps their rows. Returns how many there were.
    pub fn free_older_than(&self, age: Span) -> Result<usize> {
        let attempts = self.ledger.freeable(&format!("{:.3}", jiff::Timestamp::now() - age.0))?;
        for attempt in &attempts {
            self.cancel.check()?;
            // Recorded first, so that no row ever points at half a folder.
            self.ledger.record_freed(attempt)?;
            let workers = self.ledger.workers_of(attempt)?.into_iter().map(|worker| self.lab.worker_folder(&worker));
            for folder in workers.chain([self.ledger.attempt_folder(attempt)]) {
                files::remove_tree(&folder).doing(format!("remove {}", folder.display()))?;
            }
        }
        Ok(attempts.len())
    }

    /// What every start does first. Its failures are warnings, since they concern earlier runs.
    pub fn tidy(&self, runtime: &dyn Runtime) -> Result<()> {
        let cleared = self.recover(None, &InUse::default())?.done + self.remove_strays(runtime).done;
        if cleared > 0 {
            self.observer.observe(Event::Note("cleared up after a labctl that died"));
        }
        Ok(())
    }

    fn count(&self, results: Vec<Result<()>>) -> Cleared {
        let errors: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).collect();
        errors.iter().for_each(|error| self.warn_once(format!("could not clear up: {}", error.summary())));
        Cleared { done: results.len() - errors.len(), failed: errors.len() }
    }
}

//! The loop that keeps a batch's slots full until no trial is left.

use super::Runner;
use super::pause::{Brake, Decision};
use super::pool::Pool;
use super::recover::InUse;
use crate::attempt::{Attempt, Context, Spare};
use crate::diagnostic::{Error, Result};
use crate::ledger::{Claim, EventKind, Stop};
use crate::model::{AttemptId, Cause, Event, WorkerId};
use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Sender};
use std::thread::Scope;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(200);
const RECOVERY_INTERVAL: Duration = Duration::from_secs(1);
const STUCK_RECOVERY_INTERVAL: Duration = Duration::from_secs(20);
const FILES_PER_WORKER: u64 = 24;

enum Message {
    /// Whether a spare is ready, or else of no use.
    Spare(WorkerId, bool),
    Vacated(AttemptId),
    Ended(AttemptId, Result<Cause>),
    /// A thread's last, with the spare that it began with.
    Left(Option<WorkerId>),
}

struct Drain<'a> {
    runner: &'a Runner<'a>,
    context: &'a Context<'a>,
    workers: usize,
    sender: Sender<Message>,
    /// One for each attempt or spare.
    threads: usize,
    in_use: InUse,
    /// The attempts that hold a slot.
    seated: HashSet<AttemptId>,
    pool: Pool<'a>,
    brake: Brake,
    paused: Option<String>,
    recovery_due: Instant,
    /// Why nothing more will be started.
    closing: Option<String>,
}

impl Runner<'_> {
    /// Returns why it stopped early, if it did. `each_round` is called a few times a second.
    pub fn drain(&self, context: &Context, workers: usize, each_round: &mut dyn FnMut()) -> Result<Option<String>> {
        let ((sender, messages), pool) = (mpsc::channel(), Pool::new(context, workers));
        crate::process::allow_open_files((workers + pool.size) as u64 * FILES_PER_WORKER);
        let mut drain = Drain {
            runner: self,
            context,
            workers,
            sender,
            threads: 0,
            in_use: InUse::default(),
            seated: HashSet::new(),
            pool,
            brake: Brake::default(),
            paused: None,
            recovery_due: Instant::now(),
            closing: None,
        };
        std::thread::scope(|scope| {
            loop {
                match drain.round(scope) {
                    Ok(true) => break,
                    Ok(false) => {}
                    // A full disk may pass, and the attempts that are running must still be waited for.
                    Err(error) => {
                        drain.pool.empty();
                        self.warn_once(error.summary());
                    }
                }
                if drain.threads == 0 && context.cancel.is_requested() {
                    break;
                }
                each_round();
                messages
                    .recv_timeout(TICK)
                    .into_iter()
                    .chain(messages.try_iter())
                    .for_each(|message| drain.hear(message));
            }
        });
        if !self.cancel.is_requested() {
            self.recover(Some(context), &InUse::default())?;
        }
        self.remove_strays(&*context.runtime);
        Ok(context.halted().cloned().or(drain.closing).or(self.cancel.is_requested().then(|| "interrupted".into())))
    }
}

fn run_attempt<'a>(context: &'a Context<'a>, claim: Claim, spare: Option<Spare<'a>>, sender: &Sender<Message>) {
    let (attempt, vacated, early) = (claim.attempt.clone(), Message::Vacated(claim.attempt.clone()), sender.clone());
    let result =
        catch_unwind(AssertUnwindSafe(|| Attempt::new(context, claim)?.run(spare, move || drop(early.send(vacated)))));
    let result = result.unwrap_or_else(|_| Err(Error::broken("labctl has a bug; the lines above say where")));
    let _ = sender.send(Message::Ended(attempt, result));
}

impl<'a> Drain<'a> {
    /// Returns true when there is nothing left to do or to wait for.
    fn round<'scope>(&mut self, scope: &'scope Scope<'scope, '_>) -> Result<bool>
    where
        'a: 'scope,
    {
        let (runner, context) = (self.runner, self.context);
        self.heed_requests()?;
        let is_open = self.closing.is_none() && !context.cancel.is_requested();
        if is_open && Instant::now() >= self.recovery_due && !context.is_runtime_away() {
            let cleared = runner.recover(Some(context), &self.in_use)?;
            self.recovery_due =
                Instant::now() + if cleared.failed > 0 { STUCK_RECOVERY_INTERVAL } else { RECOVERY_INTERVAL };
        }
        if !is_open || !runner.ledger.has_trials_left(&context.batch)? {
            self.pool.empty();
            return Ok(self.threads == 0);
        }
        match self.brake.decide(context, self.threads == 0)? {
            Decision::Go => {
                self.set_paused(None)?;
                return self.fill_slots(scope, self.workers).and_then(|()| self.fill_pool(scope)).map(|()| false);
            }
            Decision::Pause(reason) => self.set_paused(Some(reason))?,
            Decision::TryOne => self.fill_slots(scope, 1)?,
            Decision::Wait => {}
            Decision::GiveUp(reason) => self.closing = Some(reason),
        }
        self.pool.empty();
        Ok(false)
    }

    /// How many more workers may exist. Beyond the agents' own there are the spares, and as many that are being graded.
    fn room(&self) -> usize {
        let beyond = (2 * self.pool.size)
            .min(self.pool.memory_room(self.threads).saturating_add(self.threads.saturating_sub(self.workers)));
        (self.workers + beyond)
            .min(self.context.runtime.slots().unwrap_or(usize::MAX).max(1))
            .saturating_sub(self.threads)
    }

    fn fill_slots<'scope>(&mut self, scope: &'scope Scope<'scope, '_>, slots: usize) -> Result<()>
    where
        'a: 'scope,
    {
        let context = self.context;
        while self.seated.len() < slots && (self.pool.len() > 0 || self.room() > 0) {
            let Some(claim) = context.ledger.claim_next(&context.batch, context.runner)? else { break };
            self.seated.insert(claim.attempt.clone());
            self.in_use.attempts.insert(claim.attempt.clone());
            let Some(claim) = self.pool.hand_over(claim) else { continue };
            if self.room() == 0 {
                self.pool.dismiss_last();
            }
            let sender = self.sender.clone();
            self.threads += 1;
            scope.spawn(move || {
                run_attempt(context, claim, None, &sender);
                let _ = sender.send(Message::Left(None));
            });
        }
        Ok(())
    }

    fn fill_pool<'scope>(&mut self, scope: &'scope Scope<'scope, '_>) -> Result<()>
    where
        'a: 'scope,
    {
        let context = self.context;
        if self.pool.is_in_the_way() {
            self.pool.empty();
            return Ok(());
        }
        // While the slots' own workers are being created, spares would only compete with them.
        let wanted = (self.pool.size * context.shared.slots_waiting.count()).div_ceil(self.workers);
        for condition in self.pool.review()? {
            let is_smooth = !context.shared.is_starting_badly.load(Ordering::SeqCst);
            if self.pool.len() >= wanted || !is_smooth || self.room() == 0 {
                break;
            }
            let (errand, sender) = (self.pool.add(condition)?, self.sender.clone());
            let id = errand.spare.id().clone();
            self.in_use.spares.insert(id.clone());
            self.threads += 1;
            scope.spawn(move || {
                let tell = |is_ready| drop(sender.send(Message::Spare(id.clone(), is_ready)));
                if let Ok(Some((claim, spare))) = catch_unwind(AssertUnwindSafe(|| errand.await_trial(tell))) {
                    run_attempt(context, claim, spare, &sender);
                }
                let _ = sender.send(Message::Left(Some(id)));
            });
        }
        Ok(())
    }

    fn hear(&mut self, message: Message) {
        match message {
            Message::Spare(worker, is_ready) => self.pool.note(&worker, is_ready),
            Message::Vacated(attempt) => drop(self.seated.take(&attempt)),
            // An attempt that ends in an error is still open in the ledger, where recovery finds it.
            Message::Ended(attempt, result) => {
                self.seated.remove(&attempt);
                self.in_use.attempts.remove(&attempt);
                if let Err(error) = &result {
                    self.runner.observer.observe(Event::Problem(error));
                }
                self.brake.record(result.unwrap_or(Cause::Infrastructure));
            }
            Message::Left(spare) => {
                self.threads -= 1;
                self.in_use.spares.retain(|id| Some(id) != spare.as_ref());
            }
        }
    }

    fn heed_requests(&mut self) -> Result<()> {
        let context = self.context;
        let reason = match self.runner.ledger.requested_stop(&context.batch)? {
            Some(Stop::Now) => {
                context.cancel_for_good();
                "cancelled"
            }
            Some(Stop::AfterCurrent) => "cancelled",
            None if context.policy.is_past_deadline() => "the time given to --until has come",
            None => return Ok(()),
        };
        if self.closing.replace(reason.into()).is_none() && self.threads > 0 {
            self.runner.observer.observe(Event::Note(&format!("{reason}; starting nothing more")));
        }
        Ok(())
    }

    fn set_paused(&mut self, reason: Option<String>) -> Result<()> {
        let (runner, batch) = (self.runner, &self.context.batch);
        if std::mem::replace(&mut self.paused, reason.clone()) == reason {
            return Ok(());
        }
        match &reason {
            Some(reason) => {
                runner.observer.observe(Event::Warning(&format!("paused: {reason}")));
                runner.notify(self.context, &runner.summary(batch, "paused", Some(reason))?);
            }
            None => runner.observer.observe(Event::Note("going on")),
        }
        let kind = if reason.is_some() { EventKind::Pause } else { EventKind::Continue };
        runner.ledger.add_event(batch, None, kind, reason.as_deref().unwrap_or("going on"))?;
        runner.ledger.record_draining(&runner.id, batch, reason.as_deref())
    }
}

//! One warm worker, which is started ahead of its trial, as the scheduler's tasks share it.
//!
//! It has no thread while it waits, since a batch may have more than a thousand. One task starts it, others check it, and
//! a last one takes it for an attempt or removes it. Each holds its lock meanwhile, so they take turns.

use crate::attempt::{BatchContext, Condition, WarmWorker};
use crate::diagnostic::{Error, Result, without_panic};
use crate::model::{Cancel, ProgressEvent, WorkerId};
use parking_lot::Mutex;
use std::time::{Duration, Instant};

/// How old the last check of a worker may be when an attempt takes it. If it is older, the worker is checked again.
const MAX_CHECK_AGE: Duration = Duration::from_secs(2);

pub struct PooledWorker<'a> {
    pub id: WorkerId,
    /// Interrupts the worker's start.
    pub cancel: Cancel,
    context: &'a BatchContext<'a>,
    condition: &'a Condition,
    state: Mutex<State<'a>>,
}

#[derive(Default)]
enum State<'a> {
    NotStarted,
    Ready {
        worker: Box<WarmWorker<'a>>,
        checked_at: Instant,
    },
    /// It has failed to start, or has broken since, and is yet to be removed.
    Broken(Box<WarmWorker<'a>>),
    /// It has been taken or removed, or could not be recorded.
    #[default]
    Gone,
}

impl<'a> PooledWorker<'a> {
    /// Nothing is recorded or created until [`Self::start`].
    pub fn new(context: &'a BatchContext<'a>, condition: &'a Condition) -> Self {
        let cancel = context.cancel().child();
        Self { id: WorkerId::generate(), cancel, context, condition, state: Mutex::new(State::NotStarted) }
    }

    /// Records and starts the worker, unless it has been taken or dismissed first. Returns whether it is ready.
    pub fn start(&self) -> bool {
        let mut state = self.state.lock();
        if matches!(*state, State::NotStarted) {
            *state = match without_panic(|| WarmWorker::register(self.context, self.condition, self.id.clone())) {
                Ok(worker) => self.after(Box::new(worker), |worker| worker.warm_up(&self.cancel)),
                Err(error) => {
                    self.context.warn_once(error.summary());
                    State::Gone
                }
            };
        }
        matches!(*state, State::Ready { .. })
    }

    /// Checks that a ready worker is still healthy. Returns whether it is ready.
    pub fn check(&self) -> bool {
        let mut state = self.state.lock();
        *state = match std::mem::take(&mut *state) {
            State::Ready { worker, .. } => self.after_check(worker),
            other => other,
        };
        matches!(*state, State::Ready { .. })
    }

    /// Gives the worker to an attempt, once it has started. `None` if the attempt must start one of its own.
    pub fn take(&self) -> Option<Box<WarmWorker<'a>>> {
        let state = std::mem::take(&mut *self.state.lock());
        let state = match state {
            State::Ready { worker, checked_at } if checked_at.elapsed() > MAX_CHECK_AGE => self.after_check(worker),
            other => other,
        };
        if let State::Ready { worker, .. } = state {
            return Some(worker);
        }
        self.remove_worker_of(state);
        None
    }

    /// Removes whatever exists of the worker.
    pub fn remove(&self) {
        let state = std::mem::take(&mut *self.state.lock());
        self.remove_worker_of(state);
    }

    fn remove_worker_of(&self, state: State<'a>) {
        if let State::Ready { worker, .. } | State::Broken(worker) = state
            && let Err(error) = without_panic(|| worker.dismiss())
        {
            self.context.observer.observe(ProgressEvent::Problem(&error));
        }
    }

    fn after_check(&self, worker: Box<WarmWorker<'a>>) -> State<'a> {
        self.after(worker, |worker| {
            if worker.is_still_ready() { Ok(()) } else { Err(Error::broken("it broke while it waited for a trial")) }
        })
    }

    /// The worker's state after `step`. If that fails, the operator is warned.
    fn after(&self, mut worker: Box<WarmWorker<'a>>, step: impl FnOnce(&mut WarmWorker) -> Result<()>) -> State<'a> {
        let Err(error) = without_panic(|| step(&mut worker)) else {
            return State::Ready { worker, checked_at: Instant::now() };
        };
        if !self.cancel.is_requested() {
            let text = format!("the warm {} is given up: {}", worker.progress_line().label, error.summary());
            self.context.observer.observe(ProgressEvent::Warning(&text));
        }
        State::Broken(worker)
    }
}

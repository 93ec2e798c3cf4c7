//! Remembers how long each stack's services take to get ready, to tell how often it is worth asking them.
//!
//! On Docker each health check starts a `runc`. Those of workers that are starting can take more of the machine than all
//! the rest of a batch.

use parking_lot::Mutex;
use std::collections::HashMap;
use std::time::Duration;

/// The shortest time so far from a worker's creation until it was ready, by the name of its stack.
#[derive(Default)]
pub struct StartTimes(Mutex<HashMap<String, Duration>>);

impl StartTimes {
    pub fn record(&self, stack: &str, time: Duration) {
        self.0.lock().entry(stack.into()).and_modify(|shortest| *shortest = time.min(*shortest)).or_insert(time);
    }

    /// How late a worker that nobody waits for yet may be seen to be ready. It is zero until one has started.
    /// It is more than half of a start, so that the second health check usually passes.
    pub fn slack(&self, stack: &str) -> Duration {
        self.0.lock().get(stack).map_or(Duration::ZERO, |shortest| *shortest * 2 / 3)
    }
}

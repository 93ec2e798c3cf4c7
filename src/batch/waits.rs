//! Counts the slots in which labctl only waits, once waiting has shown itself to be long.

use crate::model::WorkerId;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// A shorter wait is mostly the runtime's own work, which more workers would only slow down.
const LONG: Duration = Duration::from_secs(1);
const REMEMBERED_FOR: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Waits {
    /// When each wait that is under way began.
    begun: HashMap<WorkerId, Instant>,
    last_long_end: Option<Instant>,
}

impl Waits {
    pub fn begin(&mut self, worker: WorkerId, now: Instant) {
        self.begun.insert(worker, now);
    }

    pub fn end(&mut self, worker: &WorkerId, now: Instant) {
        if self.begun.remove(worker).is_some_and(|begun| now - begun >= LONG) {
            self.last_long_end = Some(now);
        }
    }

    pub fn count(&self, now: Instant) -> usize {
        let are_long = self.last_long_end.is_some_and(|end| now - end < REMEMBERED_FOR)
            || self.begun.values().any(|begun| now - *begun >= LONG);
        if are_long { self.begun.len() } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_count_once_one_is_long_and_for_a_while_after() {
        let (mut waits, start) = (Waits::default(), Instant::now());
        let [first, second] = [WorkerId::generate(), WorkerId::generate()];
        waits.begin(first.clone(), start);
        waits.begin(second.clone(), start);
        assert_eq!([waits.count(start), waits.count(start + LONG)], [0, 2]);
        waits.end(&first, start + LONG);
        waits.end(&second, start + LONG);
        waits.begin(first.clone(), start + LONG);
        assert_eq!(waits.count(start + LONG), 1);
        waits.begin(first, start + LONG + REMEMBERED_FOR);
        assert_eq!(waits.count(start + LONG + REMEMBERED_FOR), 0);
    }
}

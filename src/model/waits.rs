//! Counts the slots in which labctl only waits, once waiting has shown itself to be long.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A shorter wait is mostly the runtime's own work, which more workers would only slow down.
const LONG: Duration = Duration::from_secs(1);
const REMEMBERED_FOR: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Waits(Mutex<State>);

#[derive(Default)]
struct State {
    /// When each wait that is under way began, oldest first.
    begun: Vec<Instant>,
    last_long_end: Option<Instant>,
}

/// Ends when dropped.
pub struct Wait<'a>(&'a Waits, Instant);

impl Waits {
    pub fn begin(&self) -> Wait<'_> {
        let (mut state, now) = (self.state(), Instant::now());
        state.begun.push(now);
        Wait(self, now)
    }

    pub fn count(&self) -> usize {
        self.count_at(Instant::now())
    }

    fn count_at(&self, now: Instant) -> usize {
        let state = self.state();
        let are_long = state.begun.first().is_some_and(|oldest| now - *oldest >= LONG)
            || state.last_long_end.is_some_and(|end| now - end < REMEMBERED_FOR);
        if are_long { state.begun.len() } else { 0 }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.begun.iter().position(|begun| *begun == self.1).map(|place| state.begun.remove(place));
        if self.1.elapsed() >= LONG {
            state.last_long_end = Some(Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_count_once_one_is_long_and_for_a_while_after() {
        let waits = Waits::default();
        let (first, second) = (waits.begin(), waits.begin());
        assert_eq!([first.1, first.1 + LONG].map(|now| waits.count_at(now)), [0, 2]);
        std::thread::sleep(LONG);
        drop((first, second));
        let third = waits.begin();
        assert_eq!(waits.count_at(third.1), 1);
    }
}

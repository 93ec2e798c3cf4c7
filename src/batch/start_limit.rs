//! Limits how many workers labctl sets up at once. A thousand together would take much memory, and be ready no sooner.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

pub const MAX_STARTS: usize = 100;

/// For how long a start counts. One that takes longer is waiting for its runtime, and must not hold up others.
const COUNTED_FOR: Duration = Duration::from_secs(2);

/// When each recent start began, by the id of its attempt or its worker.
pub struct StartLimit<Id>(HashMap<Id, Instant>);

impl<Id> Default for StartLimit<Id> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<Id: Eq + Hash> StartLimit<Id> {
    pub fn begin(&mut self, id: Id, now: Instant) {
        self.0.insert(id, now);
    }

    pub fn end(&mut self, id: &Id) {
        self.0.remove(id);
    }

    /// How many more may begin.
    pub fn room(&mut self, now: Instant) -> usize {
        self.0.retain(|_, began| now.duration_since(*began) < COUNTED_FOR);
        MAX_STARTS.saturating_sub(self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_takes_up_room_until_it_ends_or_turns_out_to_be_slow() {
        let (mut limit, now) = (StartLimit::default(), Instant::now());
        (0..MAX_STARTS).for_each(|id| limit.begin(id, now));
        assert_eq!(limit.room(now), 0);
        limit.end(&7);
        assert_eq!([limit.room(now), limit.room(now + COUNTED_FOR)], [1, MAX_STARTS]);
    }
}

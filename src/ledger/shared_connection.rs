//! Decides in which order threads get the ledger's one connection.
//!
//! When a thousand agents end together, recording what they did takes seconds. The few statements that let the next agents
//! start go first, or every slot would stay empty for that long.

use parking_lot::{Mutex, MutexGuard};
use rusqlite::Connection;
use std::cell::Cell;

thread_local! {
    static IS_URGENT: Cell<bool> = const { Cell::new(false) };
}

/// Calls `work`, and puts this thread's uses of any ledger meanwhile ahead of those that are not urgent.
pub fn urgently<T>(work: impl FnOnce() -> T) -> T {
    let was_urgent = IS_URGENT.replace(true);
    let result = work();
    IS_URGENT.set(was_urgent);
    result
}

pub struct SharedConnection {
    connection: Mutex<Connection>,
    /// Threads that are not urgent wait here first, so that only one of them at a time competes with those that are.
    outer_queue: Mutex<()>,
}

impl SharedConnection {
    pub fn new(connection: Connection) -> Self {
        Self { connection: Mutex::new(connection), outer_queue: Mutex::new(()) }
    }

    pub fn lock(&self) -> MutexGuard<'_, Connection> {
        let _place = (!IS_URGENT.get()).then(|| self.outer_queue.lock());
        self.connection.lock()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_urgent_thread_passes_those_that_are_waiting() {
        let shared = SharedConnection::new(Connection::open_in_memory().unwrap());
        let order = Mutex::new(Vec::new());
        let use_connection = |name| {
            let _connection = shared.lock();
            order.lock().push(name);
        };
        std::thread::scope(|scope| {
            let _earlier_in_the_queue = shared.outer_queue.lock();
            scope.spawn(|| {
                urgently(|| ());
                use_connection("ordinary");
            });
            scope.spawn(|| urgently(|| use_connection("urgent"))).join().unwrap();
        });
        assert_eq!(*order.lock(), ["urgent", "ordinary"]);
    }
}

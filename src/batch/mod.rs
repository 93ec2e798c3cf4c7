//! Owns run state: which attempts run, when, and what happens to those that a dead process left.

mod choose;
mod create;
mod draft;
mod drain;
mod held;
mod notify;
mod pause;
mod pool;
mod prepared;
mod recover;
mod regrade;
mod replace;
mod runner;
mod signals;
#[cfg(test)]
mod simulation;
pub mod slots;
mod state;
mod validate;

pub use choose::{Choice, choose};
pub use draft::Draft;
pub use notify::Summary;
pub use pause::free_memory;
pub use runner::{Runner, Runtimes, owner};
pub use signals::cancel_on_signals;
pub use state::{State, live_runners, runners_of};
pub use validate::Proof;

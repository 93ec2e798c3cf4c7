//! The ruling: one pure function, [`decide`], from an attempt's evidence to its verdict, its cause and the next step.
//!
//! [`Evidence`] is what labctl observed. The verdict is what the checks said of the work, and the cause is how the
//! attempt ended. No other module decides what counts. `docs/ruling.md` states the rules for operators.

mod checks;
mod connection;
mod control;
mod decision;
mod describe;
mod early_end;
mod evidence;
mod health;
mod judge;
mod live;
mod memory;
mod no_verdict;
mod provider;
pub mod request_status;
mod reward;
mod rule;
mod ruling;
mod services;
mod sleep;
mod terms;
#[cfg(test)]
mod tests;
mod turn;

pub use checks::{CheckRun, CommandEnd, LoadRun, TestReport};
pub use connection::REACH_REMEDY;
pub use control::{Control, ControlRequest, ControlWork, Controls};
pub use decision::{Decision, decide, reconsider};
pub use describe::Observation;
pub use early_end::{Fault, FaultKind, Interruption};
pub use evidence::Evidence;
pub use health::ChecksHealth;
pub use live::LiveGrading;
pub use memory::{KillCause, KillScope, MemoryKill};
pub use provider::{ModelTraffic, ProbeAnswer};
pub use reward::{RewardFile, read_reward};
pub use rule::DecidingRule;
pub use ruling::{Retry, Ruling, Trouble};
pub use services::{DiskFiller, FailureKind, Interference, OutsideAct, ServiceFailure, ServiceReport, ServiceRole};
pub use sleep::TurnSleep;
pub use terms::{GradedIn, Terms};
pub use turn::{Limit, TurnEvidence};

//! One attempt from start to end. This module gathers evidence and carries out what `outcome` decides.

mod agent_process;
mod agent_supervisor;
mod checks;
mod context;
mod controls;
mod driver;
mod duplicates;
mod gateway_log;
mod grader;
mod journal;
mod messages;
mod model_requests;
mod monitor;
mod provider_probe;
mod provider_watch;
mod provision;
mod rounds;
mod save;
mod services;
mod signal;
mod tap;
mod throwaway;
mod turn;
mod usage;
mod warm;
mod worker;

pub use context::{Condition, Context, StopRequest, Warnings};
pub use controls::{ControlCache, prove_checks};
pub use driver::{Attempt, Entry, Regrade};
pub use messages::{LONGEST_MESSAGE, Mailbox};
pub use provision::PROMPT_FILE;
pub use signal::Signal;
pub use throwaway::{prepare, try_out};
pub use turn::OUTPUT_FILE;
pub use warm::WarmWorker;

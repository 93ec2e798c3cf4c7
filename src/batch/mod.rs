//! Runs batches: decides which attempts run and when, and cleans up after a labctl that has died.
//!
//! A batch is one execution of a plan. A command reads a [`BatchDraft`] of it, chooses a runtime, and has a [`Runner`]
//! record it and run its trials. A `Runner` is this labctl process in its role as the owner of attempts; it is defined
//! in `runner.rs`, and other files add its methods for one subject each. `scheduler.rs` has the main loop.

mod admission;
mod breaker;
mod case_kind;
mod choose;
mod condition_status;
mod conditions;
mod create;
mod draft;
mod estimate;
mod extension;
mod gradable;
mod held;
mod lab_export;
mod lab_index;
mod left_out;
mod message;
mod next_action;
mod notify;
mod old_files;
mod orphan_search;
mod ownership;
pub mod parallel;
mod pauses;
mod pins;
mod pooled_worker;
mod preflight;
mod prepared;
mod recover;
mod regrade;
mod removal;
mod repair;
mod replace;
mod replay;
mod rescue;
mod runner;
mod same_variants;
mod scheduler;
mod shortage;
#[cfg(test)]
mod simulated_runtime;
#[cfg(test)]
mod simulation;
mod start_limit;
mod state;
mod stopping;
mod summary;
mod tasks;
mod unattended;
mod validate;
mod wait_tracker;
mod warm_pool;
mod warnings;

pub use choose::{RuntimeChoice, choose};
pub use draft::BatchDraft;
pub use estimate::{Expected, Forecast};
pub use extension::Extension;
pub use gradable::{cut_off_by, gradable_results};
pub use held::{TakeDown, WorkersByUse};
pub use lab_export::export_lab;
pub use notify::send_notification;
pub use orphan_search::{Orphan, OrphanSearch, orphan_names};
pub use ownership::open_ledger;
pub use regrade::RegradeMode;
pub use removal::BatchRemoval;
pub use repair::{LabRepair, damaged_inputs, repair};
pub use rescue::RescuedWork;
pub use runner::{Runner, RuntimeFactory, owning_lab};
pub use state::{BatchState, BatchStatus, live_runners, require_idle, runners_of};
pub use stopping::judge_variants;
pub use summary::BatchSummary;
pub use validate::ValidationCase;

//! Answers why a batch went as it did, with findings: things learnt from its attempts, with quotes that prove them.
//!
//! `patterns/` and `reviewer/` each read attempts and record sightings, which say that one attempt shows one finding.
//! `list.rs` adds those up into findings, and `curate.rs` records the operator's decisions about them.

mod attempt_files;
mod citation;
pub mod class;
pub mod curate;
mod finding;
mod list;
pub mod patterns;
mod reviewer;

pub use finding::Finding;
pub use list::FindingList;
pub use reviewer::{Reviewer, ReviewerSummary, STACK, add_assignment};

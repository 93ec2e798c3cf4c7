//! Turns a batch's findings into a change to the guidance that is shown to help, for `labctl improve`.
//!
//! An improvement is a batch with no trials that holds the frozen inputs. Its steps are further batches, called its
//! parts: the baseline, the editor's drafts, their screening, and the confirmation of the best. How far it has got
//! follows from those, so running it again does only what is left. `steps.rs` has the sequence.

mod baseline;
mod candidate;
mod drafts;
mod editable;
mod editor;
mod estimate;
mod inputs;
mod part_runner;
mod parts;
mod patch;
mod patch_files;
mod setup;
mod steps;
mod vetting;

pub use candidate::{Candidate, Fate};
pub use estimate::StepEstimate;
pub use inputs::Improvement;
pub use parts::CURRENT;
pub use patch_files::PatchFile;
pub use steps::{ImprovementOutcome, ImprovementState};

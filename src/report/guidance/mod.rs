//! What the agents made of their guidance: which pages were read, and whether anyone met what a variant changed.

mod changes;
mod given;
mod reading;

pub use changes::{GuidanceChange, GuidanceChanges, ReadCount};
pub use reading::{PageRow, VariantReading};

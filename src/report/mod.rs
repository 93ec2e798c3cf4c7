//! Turns the outcomes in the ledger into pass rates, comparisons, pages and exports.
//!
//! Nothing here writes to the ledger. The terminal (`ui`) and the dashboard (`serve`) both show these figures.

mod batch_list;
mod batch_report;
mod compare;
mod conclusion;
pub mod escape;
pub mod export;
mod grid;
mod groups;
pub mod guidance;
mod input_name;
mod inputs;
pub mod pages;
mod rates;
mod sample;
mod sensitivity;
mod side;
mod statistics;
mod tiers;
mod timeline;
mod top_findings;
pub mod words;

pub use batch_list::BatchListEntry;
pub use batch_report::BatchReport;
pub use compare::{Comparison, Contrast};
pub use conclusion::Conclusion;
pub use rates::{DEFAULT_K, RateRow, RateTable};
pub use sample::Figures;
pub use side::ComparisonSide;
pub use statistics::{Bounds, Spread, Tally};
pub use tiers::{DEFAULT_THRESHOLD, TierStanding, standings};

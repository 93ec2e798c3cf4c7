//! Turns the outcomes in the ledger into pass rates, comparisons, pages and exports.
//!
//! Nothing here writes to the ledger. The terminal (`ui`) and the dashboard (`serve`) both show these figures.

mod ablation;
mod batch_list;
mod batch_report;
mod compare;
pub mod escape;
pub mod export;
mod grid;
mod groups;
pub mod guidance;
mod headline;
mod improvement;
mod input_name;
mod inputs;
mod judging;
pub mod pages;
mod rates;
mod replay;
mod sample;
mod sensitivity;
mod side;
mod tiers;
mod timeline;
mod todo;
mod top_findings;
mod variants;
pub mod words;

pub use ablation::{PieceWorth, ranking};
pub use batch_list::BatchListEntry;
pub use batch_report::BatchReport;
pub use compare::{Comparison, Contrast};
pub use improvement::ImprovementReport;
pub use rates::{DEFAULT_K, RateRow, RateTable};
pub use replay::ReplaySummary;
pub use sample::Figures;
pub use side::ComparisonSide;
pub use tiers::{DEFAULT_THRESHOLD, TierStanding, standings};
pub use todo::{TodoRate, TodoRates};
pub use variants::compare_with_first_variant;

//! What the ledger's outcomes add up to, as figures, pages and exports.

mod compare;
pub mod export;
mod grid;
mod groups;
mod inputs;
mod morning;
pub mod pages;
mod rates;
mod sensitivity;
mod statistics;
mod tiers;
mod timeline;
pub mod words;

pub use compare::{Comparison, Conclusion, Contrast, Side};
pub use morning::Morning;
pub use rates::{DEFAULT_K, Rate, Rates};
pub use statistics::{Bounds, Estimate, Spread, Tally};
pub use tiers::{DEFAULT_THRESHOLD, Standing, standings};

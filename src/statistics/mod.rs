//! Intervals, tests and the rule by which an experiment stops. Nothing here does I/O.
//!
//! A comparison has two sides: A, the baseline, and B. `docs/reports.md` and `docs/experiments.md` name each method.

mod assessment;
mod conclusion;
mod correction;
mod fixed;
mod judgement;
mod pairs;
mod ranks;
mod rates;
mod score;
mod sequential;
#[cfg(test)]
mod simulation_tests;
mod wealth;

pub use assessment::{Assessment, AssignmentTest};
pub use conclusion::{Conclusion, SizeAdvice};
pub use correction::holm;
pub use judgement::{Design, SidesJudged};
pub use pairs::PairCounts;
pub use rates::{Bounds, Estimate, Spread, Stratum, Tally, difference};
pub use score::{Measure, TrialOutcome, TrialProgress};
pub use sequential::{MIN_CONFIRMING_PAIRS, pairs_to_decide};

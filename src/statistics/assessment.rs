//! The result of comparing two sides, whichever test was used.

use super::{Conclusion, Estimate, PairCounts};
use serde::Serialize;

/// What one measure says of side B against side A.
#[derive(Clone, Debug, Serialize)]
pub struct Assessment {
    pub conclusion: Conclusion,
    /// For passes, B's rate less A's. For the other measures, B's value as a multiple of A's, which is infinite where
    /// only B fails, and not a number where both always do.
    pub effect: Estimate,
    pub p_value: f64,
    /// Only a sequential design has pairs.
    pub pairs: Option<PairCounts>,
    /// Empty unless there are several.
    #[serde(skip)]
    pub assignments: Vec<AssignmentTest>,
    /// Whether a sequential design needs no more trials.
    #[serde(skip)]
    pub is_clear: bool,
}

/// The test of one assignment by itself.
#[derive(Clone, Debug)]
pub struct AssignmentTest {
    pub assignment: String,
    /// Corrected for the number of assignments.
    pub p_value: f64,
    /// `better`, `worse` or `too-few`.
    pub conclusion: Conclusion,
    /// Whether B has done far worse in it so far, in too few trials to show that. Only a sequential design says so.
    pub is_in_doubt: bool,
}

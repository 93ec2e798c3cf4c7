//! Compares the later variants of one batch with its first.

use super::{Comparison, ComparisonSide};
use crate::diagnostic::Result;
use crate::lab::Lab;
use crate::ledger::{Batch, Ledger};
use crate::model::counted;

/// How many variants are compared with the first.
const MAX_COMPARISONS: usize = 6;

#[derive(Default)]
pub struct VariantComparisons {
    pub comparisons: Vec<Comparison>,
    /// Why any comparison is missing.
    pub uncompared: Vec<String>,
}

/// Leaves out the variants that `ablate` has made, which are ranked together instead.
pub fn compare_with_first_variant(lab: &Lab, ledger: &Ledger, batch: &Batch) -> Result<VariantComparisons> {
    let mut ablated = batch.read_settings()?.variants;
    ablated.retain(|selection| selection.without.is_some());
    let mut sides: Vec<ComparisonSide> = Vec::new();
    for count in ledger.verdict_counts(&batch.id)? {
        let side = ComparisonSide::of_variant(&batch.id, &count.variant);
        if !sides.contains(&side) && ablated.iter().all(|selection| selection.variant != count.variant) {
            sides.push(side);
        }
    }
    let mut result = VariantComparisons::default();
    let Some((first, later)) = sides.split_first() else { return Ok(result) };
    for side in later.iter().take(MAX_COMPARISONS) {
        match Comparison::of(lab, ledger, first.clone(), side.clone(), &[], None) {
            Ok(comparison) => result.comparisons.push(comparison),
            Err(error) => result.uncompared.push(error.summary()),
        }
    }
    if later.len() > MAX_COMPARISONS {
        let variants = counted(later.len() - MAX_COMPARISONS, "variant");
        result.uncompared.push(format!(
            "the last {variants}, since a report holds at most {MAX_COMPARISONS} comparisons; use `labctl compare`"
        ));
    }
    Ok(result)
}

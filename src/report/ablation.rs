//! Ranks the pieces of guidance that a batch has tried going without, by what each is worth.

use super::words;
use crate::batch::judge_variants;
use crate::diagnostic::Result;
use crate::ledger::{Batch, Ledger};
use crate::statistics::{Conclusion, Design, Estimate, Measure, holm};
use serde::Serialize;

/// What one page, hint or skill is worth.
#[derive(Debug, Serialize)]
pub struct PieceWorth {
    pub piece: String,
    /// The variant that lacks it.
    pub variant: String,
    pub measure: Measure,
    /// For passes, the rate with it less the rate without. For another measure, the value without it as a multiple of
    /// the value with it. More is always worth more.
    pub worth: Estimate,
    /// Corrected for the number of pieces.
    pub p_value: f64,
    /// How the guidance with it stands to that without.
    pub conclusion: Conclusion,
    /// The assignments that are shown to go worse without it, corrected for their number and that of the pieces.
    pub needed_by: Vec<String>,
    /// `worth` in words.
    pub worth_text: String,
    /// `conclusion` and `needed_by` in words.
    pub text: String,
}

/// The most valuable comes first. Empty if the plan had no `ablate`.
pub fn ranking(ledger: &Ledger, batch: &Batch) -> Result<Vec<PieceWorth>> {
    let mut settings = batch.read_settings()?;
    if settings.variants.iter().all(|selection| selection.without.is_none()) {
        return Ok(Vec::new());
    }
    let mut judged = judge_variants(ledger, &batch.id, &settings)?;
    settings.variants.retain(|selection| selection.without.is_some());
    judged.retain(|(variant, _)| settings.variants.iter().any(|selection| selection.variant == *variant));

    // A sequential design has shared the 5% among its variants already.
    let mut p_values = Vec::from_iter(judged.iter().map(|(_, sides)| sides.by_measure.p_value));
    let mut further_tests = 1.0;
    if settings.design() == Design::Fixed {
        p_values = holm(&p_values);
        further_tests = judged.len() as f64;
    }
    let mut rows = Vec::new();
    for ((selection, (variant, sides)), p_value) in settings.variants.into_iter().zip(judged).zip(p_values) {
        let measure = sides.measure;
        let Estimate { value, low, high } = sides.by_measure.effect;
        let worth = if measure.is_pass() {
            Estimate { value: -value, low: -high, high: -low }
        } else {
            sides.by_measure.effect
        };
        let conclusion = match sides.by_measure.conclusion {
            Conclusion::Better => Conclusion::of_test(p_value, false),
            Conclusion::Worse => Conclusion::of_test(p_value, true),
            other => other,
        };
        let tests = sides.by_measure.assignments.into_iter().filter(|test| {
            test.conclusion == Conclusion::Worse
                && Conclusion::of_test(test.p_value * further_tests, false) == Conclusion::Worse
        });
        let needed_by: Vec<String> = tests.map(|test| test.assignment).collect();
        rows.push(PieceWorth {
            piece: selection.without.unwrap_or_default(),
            variant,
            measure,
            worth,
            p_value,
            conclusion,
            worth_text: words::effect(worth, measure),
            text: describe(conclusion, &needed_by),
            needed_by,
        });
    }
    let rank = |row: &PieceWorth| if row.worth.value.is_nan() { f64::NEG_INFINITY } else { row.worth.value };
    rows.sort_by(|left, right| rank(right).total_cmp(&rank(left)));
    Ok(rows)
}

fn describe(conclusion: Conclusion, needed_by: &[String]) -> String {
    let overall = match conclusion {
        Conclusion::Better => "helps",
        Conclusion::Worse => "harms",
        Conclusion::Alike => "makes no difference",
        Conclusion::TooFew => "too few trials",
    };
    if needed_by.is_empty() { overall.into() } else { format!("{overall}; needed by {}", needed_by.join(", ")) }
}

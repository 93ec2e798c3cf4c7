//! Prints what a batch shows beyond its pass rates: an ablation's ranking, a replay's changes, and TODO criteria.
//!
//! Each function prints nothing if it is given no rows.

use super::{Table, or_blank, print, print_heading, terminal_safe};
use crate::report::{PieceWorth, ReplaySummary, TodoRate, words};

pub fn ablation(ranking: &[PieceWorth]) {
    let Some(first) = ranking.first() else { return };
    print_heading("What each piece of guidance is worth");
    let worth =
        if first.measure.is_pass() { "POINTS".into() } else { format!("TIMES THE {} WITHOUT IT", first.measure) };
    let mut table = Table::new(&["PIECE", &worth.to_uppercase(), "CORRECTED TEST", "RESULT"]).indented();
    for row in ranking {
        table.add_row([&row.piece, &row.worth_text, &words::p_value(row.p_value), &row.text]);
    }
    table.print();
}

pub fn replay(summary: &ReplaySummary) {
    print_heading(&terminal_safe(&summary.text));
    let mut table = Table::new(&["ATTEMPT", "WORK OF", "ASSIGNMENT", "WAS", "VERDICT", "DETAIL"]).indented();
    for change in &summary.changes {
        let cells = [
            change.attempt.to_string(),
            change.replay_of.to_string(),
            or_blank(change.assignment.as_ref()),
            change.was.to_string(),
            change.verdict.to_string(),
            change.detail.clone(),
        ];
        table.add_row_with_verdict(change.verdict, cells);
    }
    if !summary.changes.is_empty() {
        table.print();
    }
}

pub fn todo(rates: &[TodoRate]) {
    let Some(first) = rates.first() else { return };
    print_heading("Criteria marked TODO");
    let has_batches = rates.iter().any(|rate| rate.subject.batch != first.subject.batch);
    let has_variants = rates.iter().any(|rate| rate.subject.variant != first.subject.variant);
    let mut table = Table::new(&["BATCH", "ASSIGNMENT", "CRITERION", "VARIANT", "MET"]).indented();
    for TodoRate { subject, tally } in rates {
        table.add_row([
            or_blank(has_batches.then_some(&subject.batch)),
            subject.assignment.clone(),
            subject.criterion.clone(),
            or_blank(has_variants.then_some(&subject.variant)),
            words::rate(*tally),
        ]);
    }
    table.print();
}

/// Prints a comparison's conclusion and its test.
pub fn conclusion(comparison: &crate::report::Comparison) {
    print_heading(&terminal_safe(&comparison.text));
    print(&comparison.figures_text);
}

//! Prints tables of pass rates, for `labctl results`, `run` and `tiers`.
//!
//! A cell that has nothing to add is left empty, and a column of such cells is not shown.

use super::{Table, duration, or_blank, or_dash, print_stderr};
use crate::model::Dollars;
use crate::report::words::{interval, percent, score, short_bounds};
use crate::report::{RateRow, TierStanding};

/// Prints a row for each rate. The batch and the variant are shown only if they differ between rows.
pub fn table(rates: &[RateRow]) {
    let Some(first) = rates.first() else { return };
    let show_batch = rates.iter().any(|rate| rate.batch != first.batch);
    let show_variant = rates.iter().any(|rate| rate.variant != first.variant);
    let pass_at_k_heading = format!("PASS@{}", first.k);
    let mut table = Table::new(&[
        "BATCH",
        "ASSIGNMENT",
        "VARIANT",
        "PASSED",
        "RATE",
        "95% INTERVAL",
        "BOUNDS",
        "MEAN SCORE",
        &pass_at_k_heading,
        "MEDIAN TIME",
        "MEDIAN COST",
        "AIDED",
        "LEFT OUT",
    ]);
    for RateRow { batch, assignment, variant, figures, pass_at_k, .. } in rates {
        table.add_row([
            if show_batch { batch.to_string() } else { String::new() },
            assignment.clone().unwrap_or_else(|| "(all)".into()),
            if show_variant { variant.clone() } else { String::new() },
            format!("{}/{}", figures.tally.pass, figures.tally.graded),
            or_dash(figures.rate.map(|rate| percent(rate.value))),
            or_dash(figures.rate.map(interval)),
            or_blank(figures.bounds.map(short_bounds)),
            or_blank(figures.mean_score.map(score)),
            or_blank(pass_at_k.map(percent)),
            or_blank(figures.seconds.map(|spread| duration(spread.median))),
            or_blank(figures.cost.map(|spread| Dollars(spread.median))),
            if figures.aided_passes > 0 { figures.aided_passes.to_string() } else { String::new() },
            figures.left_out_text(),
        ]);
    }
    table.print();
    if rates.iter().any(|rate| rate.figures.bounds.is_some()) {
        explain_bounds();
    }
}

/// Prints whether each assignment has reached the threshold. "So far" marks an answer that more trials could change.
pub fn tiers(standings: &[TierStanding]) {
    let mut table = Table::new(&[
        "VERSION",
        "AGENT",
        "TIER",
        "ASSIGNMENT",
        "PASSED",
        "RATE",
        "95% INTERVAL",
        "BOUNDS",
        "REACHED",
        "LEFT OUT",
        "NOTE",
    ]);
    for standing in standings {
        let answer = if standing.reached { "yes" } else { "no" };
        table.add_row([
            standing.version.clone(),
            standing.agent.clone(),
            or_blank(standing.tier),
            standing.assignment.clone(),
            format!("{}/{}", standing.tally.pass, standing.tally.graded),
            percent(standing.rate.value),
            interval(standing.rate),
            or_blank(standing.bounds.map(short_bounds)),
            if standing.certain { answer.into() } else { format!("{answer}, so far") },
            if standing.left_out > 0 { format!("{} with no verdict", standing.left_out) } else { String::new() },
            if standing.editions > 1 {
                format!("pools {} editions of the assignment", standing.editions)
            } else {
                String::new()
            },
        ]);
    }
    table.print();
    if standings.iter().any(|standing| standing.bounds.is_some()) {
        explain_bounds();
    }
}

fn explain_bounds() {
    print_stderr("BOUNDS is the pass rate if every trial with no verdict had failed, and if every one had passed.");
}

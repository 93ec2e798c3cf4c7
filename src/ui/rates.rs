//! Tables of pass rates.

use super::{Table, duration, or_dash, tell};
use crate::model::Dollars;
use crate::report::words::{interval, percent, range};
use crate::report::{Bounds, Rate, Standing};

pub fn table(rates: &[Rate]) {
    let Some(first) = rates.first() else { return };
    let batches = rates.iter().any(|rate| rate.batch != first.batch);
    let variants = rates.iter().any(|rate| rate.variant != first.variant);
    let at_k = format!("PASS@{}", first.k);
    let mut table = Table::new(&[
        "BATCH",
        "ASSIGNMENT",
        "VARIANT",
        "PASSED",
        "RATE",
        "95% INTERVAL",
        "BOUNDS",
        &at_k,
        "MEDIAN TIME",
        "MEDIAN COST",
        "AIDED",
        "LEFT OUT",
    ]);
    for Rate { batch, assignment, variant, figures, pass_at_k, .. } in rates {
        table.row([
            if batches { batch.to_string() } else { String::new() },
            assignment.clone().unwrap_or_else(|| "(all)".into()),
            if variants { variant.clone() } else { String::new() },
            format!("{}/{}", figures.tally.pass, figures.tally.graded),
            or_dash(figures.rate.map(|rate| percent(rate.value))),
            or_dash(figures.rate.map(interval)),
            figures.bounds.map(range).unwrap_or_default(),
            pass_at_k.map(percent).unwrap_or_default(),
            figures.seconds.map(|spread| duration(spread.median)).unwrap_or_default(),
            figures.cost.map(|spread| Dollars(spread.median).to_string()).unwrap_or_default(),
            if figures.aided_passes > 0 { figures.aided_passes.to_string() } else { String::new() },
            figures.left_out_text(),
        ]);
    }
    table.print();
    explain_bounds(rates.iter().map(|rate| rate.figures.bounds));
}

pub fn tiers(standings: &[Standing]) {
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
    for one in standings {
        let answer = if one.reached { "yes" } else { "no" };
        table.row([
            one.version.clone(),
            one.agent.clone(),
            one.tier.map(|tier| tier.to_string()).unwrap_or_default(),
            one.assignment.clone(),
            format!("{}/{}", one.tally.pass, one.tally.graded),
            percent(one.rate.value),
            interval(one.rate),
            one.bounds.map(range).unwrap_or_default(),
            if one.certain { answer.into() } else { format!("{answer}, so far") },
            if one.left_out > 0 { format!("{} with no verdict", one.left_out) } else { String::new() },
            if one.editions > 1 { format!("pools {} editions of the assignment", one.editions) } else { String::new() },
        ]);
    }
    table.print();
    explain_bounds(standings.iter().map(|one| one.bounds));
}

fn explain_bounds(mut all: impl Iterator<Item = Option<Bounds>>) {
    if all.any(|bounds| bounds.is_some()) {
        tell("BOUNDS is the pass rate if every trial with no verdict had failed, and if every one had passed.");
    }
}

//! Prints a comparison of two variants or batches, for `labctl compare`. Side A is the baseline.

use super::{Table, duration, or_blank, or_dash, print, print_heading, terminal_safe};
use crate::model::Dollars;
use crate::report::{Comparison, Contrast, Figures, words};
use crate::statistics::{Bounds, Conclusion, Spread, Tally};

/// How many of the criteria that changed are listed.
const MAX_CRITERIA: usize = 20;

/// Prints the conclusion, then the figures and differences behind it. The caller prints the warnings.
pub fn comparison(comparison: &Comparison) {
    print(&console::style(terminal_safe(&comparison.text)).bold().to_string());
    print(&comparison.figures_text);
    if let Some(first_round) = &comparison.first_round {
        print(&first_round.text);
    }
    print("");
    print_figures(comparison);
    if comparison.assignments.len() > 1 {
        print_contrasts("By assignment", comparison, &comparison.assignments);
    }
    print_changed_criteria(comparison);
    print_contrasts("Criteria marked TODO", comparison, &comparison.todo);
    print_input_differences(comparison);
}

/// Prints the two sides' figures next to each other, leaving out any row that is empty for both.
fn print_figures(Comparison { a, b, .. }: &Comparison) {
    let mut table = Table::new(&["", &terminal_safe(&a.side.name), &terminal_safe(&b.side.name)]);
    let mut add_row = |label: &str, cell: fn(&Figures) -> String| {
        let cell_a = cell(&a.figures);
        let cell_b = cell(&b.figures);
        if !cell_a.is_empty() || !cell_b.is_empty() {
            table.add_row([label, &cell_a, &cell_b]);
        }
    };
    add_row("pass rate (count, 95% interval)", |side| words::rate(side.tally));
    add_row("bounds", |side| or_blank(side.bounds.map(words::bounds)));
    add_row("median time (middle half)", |side| spread_cell(side.seconds, duration));
    add_row("median tokens", |side| spread_cell(side.tokens, words::amount));
    add_row("median cost", |side| spread_cell(side.cost, |cost| Dollars(cost).to_string()));
    add_row("aided passes", |side| if side.aided_passes > 0 { side.aided_passes.to_string() } else { String::new() });
    add_row("left out", Figures::left_out_text);
    table.print();
}

/// The median followed by the quartiles, such as "42s (30s–55s)", with each number written by `format`.
fn spread_cell(spread: Option<Spread>, format: fn(f64) -> String) -> String {
    let Some(spread) = spread else { return String::new() };
    format!("{} ({}–{})", format(spread.median), format(spread.lower_quartile), format(spread.upper_quartile))
}

fn print_changed_criteria(comparison: &Comparison) {
    let (shown, rest) = comparison.criteria.split_at(comparison.criteria.len().min(MAX_CRITERIA));
    print_contrasts("Criteria that changed", comparison, shown);
    if !rest.is_empty() {
        print(&format!("  and {} more, which --json lists", rest.len()));
    }
}

/// Prints a section with both sides' pass rates for each of some assignments or criteria.
fn print_contrasts(heading: &str, Comparison { a, b, .. }: &Comparison, contrasts: &[Contrast]) {
    if contrasts.is_empty() {
        return;
    }
    print_heading(heading);
    let mut table = Table::new(&[
        "ASSIGNMENT",
        "CRITERION",
        &terminal_safe(&a.side.name),
        &terminal_safe(&b.side.name),
        "POINTS",
        "TEST",
    ])
    .indented();
    for contrast in contrasts {
        table.add_row([
            contrast.assignment.clone(),
            or_blank(contrast.criterion.as_ref()),
            rate_cell(contrast.a, contrast.a_bounds),
            rate_cell(contrast.b, contrast.b_bounds),
            or_dash(contrast.difference.map(words::difference)),
            or_blank(contrast.conclusion.zip(contrast.p_value).map(test_cell)),
        ]);
    }
    table.print();
}

fn test_cell((conclusion, p_value): (Conclusion, f64)) -> String {
    let p_value = words::p_value(p_value);
    if conclusion == Conclusion::TooFew { p_value } else { format!("{conclusion}, {p_value}") }
}

fn rate_cell(tally: Tally, bounds: Option<Bounds>) -> String {
    match bounds {
        Some(bounds) => format!("{}, bounds {}", words::rate(tally), words::short_bounds(bounds)),
        None => words::rate(tally),
    }
}

fn print_input_differences(Comparison { a, b, inputs, changes, .. }: &Comparison) {
    let inputs = Vec::from_iter(inputs.iter().filter(|input| !input.is_guidance || changes.is_none()));
    if let Some(changes) = changes {
        super::guidance::changes(changes);
        if inputs.is_empty() {
            return;
        }
    }
    print_heading(if changes.is_some() { "Other inputs that differ" } else { "Inputs that differ" });
    if inputs.is_empty() {
        print("  none");
        return;
    }
    let mut table =
        Table::new(&["INPUT", &terminal_safe(&a.side.name), &terminal_safe(&b.side.name), "NOTE"]).indented();
    for difference in inputs {
        table.add_row([
            difference.input.clone(),
            or_dash(difference.a.as_deref().map(words::short_digests)),
            or_dash(difference.b.as_deref().map(words::short_digests)),
            if difference.follows { "follows from another".into() } else { String::new() },
        ]);
    }
    table.print();
}

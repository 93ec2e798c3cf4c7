//! A comparison as `compare` prints it.

use super::detail::heading;
use super::{Table, duration, inert, or_dash, print};
use crate::model::Dollars;
use crate::report::words::{amount, bounds, difference, p_value, range, rate, short_digests};
use crate::report::{Comparison, Contrast, Spread};

const MOST_CRITERIA: usize = 20;

pub fn comparison(comparison: &Comparison) {
    let Comparison { a, b, .. } = comparison;
    print(&console::style(inert(&comparison.text)).bold().to_string());
    print(&format!(
        "Difference in points, with its 95% interval: {}. Exact test: {}.\n",
        difference(comparison.difference),
        p_value(comparison.p_value)
    ));
    let mut table = Table::new(&["", &inert(&a.side.name), &inert(&b.side.name)]);
    let mut row = |name: &str, values: [String; 2]| {
        if values.iter().any(|value| !value.is_empty()) {
            table.row([name, &values[0], &values[1]]);
        }
    };
    let spread = |spread: Option<Spread>, word: fn(f64) -> String| {
        let text =
            |one: Spread| format!("{} ({}–{})", word(one.median), word(one.lower_quartile), word(one.upper_quartile));
        spread.map(text).unwrap_or_default()
    };
    let sides = [&a.figures, &b.figures];
    row("pass rate (count, 95% interval)", sides.map(|side| rate(side.tally)));
    row("bounds", sides.map(|side| side.bounds.map(bounds).unwrap_or_default()));
    row("median time (middle half)", sides.map(|side| spread(side.seconds, duration)));
    row("median tokens", sides.map(|side| spread(side.tokens, amount)));
    row("median cost", sides.map(|side| spread(side.cost, |cost| Dollars(cost).to_string())));
    row(
        "aided passes",
        sides.map(|side| if side.aided_passes > 0 { side.aided_passes.to_string() } else { String::new() }),
    );
    row("left out", sides.map(|side| side.left_out_text()));
    table.print();

    if comparison.assignments.len() > 1 {
        contrasts("By assignment", comparison, &comparison.assignments);
    }
    let (shown, rest) = comparison.criteria.split_at(comparison.criteria.len().min(MOST_CRITERIA));
    contrasts("Criteria that changed", comparison, shown);
    if !rest.is_empty() {
        print(&format!("  and {} more, which --json lists", rest.len()));
    }

    heading("Inputs that differ");
    if comparison.inputs.is_empty() {
        return print("  none");
    }
    let mut table = Table::new(&["INPUT", &inert(&a.side.name), &inert(&b.side.name), "NOTE"]).indented();
    for one in &comparison.inputs {
        let [first, second] = [&one.a, &one.b].map(|value| or_dash(value.as_deref().map(short_digests)));
        table.row([one.input.as_str(), &first, &second, if one.follows { "follows from another" } else { "" }]);
    }
    table.print();
}

fn contrasts(title: &str, Comparison { a, b, .. }: &Comparison, rows: &[Contrast]) {
    if rows.is_empty() {
        return;
    }
    heading(title);
    let mut table =
        Table::new(&["ASSIGNMENT", "CRITERION", &inert(&a.side.name), &inert(&b.side.name), "POINTS"]).indented();
    for one in rows {
        let name = one.criterion.clone().unwrap_or_default();
        let [a, b] = [(one.a, one.a_bounds), (one.b, one.b_bounds)].map(|(tally, bounds)| match bounds {
            Some(bounds) => format!("{}, bounds {}", rate(tally), range(bounds)),
            None => rate(tally),
        });
        table.row([one.assignment.clone(), name, a, b, or_dash(one.difference.map(difference))]);
    }
    table.print();
}

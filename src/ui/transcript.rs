//! Prints the steps of a transcript, for `labctl show --transcript`.

use super::{print, terminal_safe};
use crate::agent::Step;
use crate::model::Dollars;
use crate::report::words::time_of_day;

/// Prints a line with the step's number, time and usage, and then its entries, each with its kind in the margin.
pub fn step(step: &Step) {
    let mut facts = vec![format!("step {}", step.number)];
    if let Some(at) = step.at {
        facts.push(time_of_day(at.timestamp().as_second() as f64));
    }
    if let Some(tokens) = step.usage.tokens {
        facts.push(super::usage::describe_tokens(tokens.summed()));
    }
    if let Some(cost) = step.usage.cost {
        facts.push(Dollars(cost).to_string());
    }
    print(&console::style(facts.join("; ")).bold().to_string());
    for entry in &step.entries {
        for (index, line) in terminal_safe(&entry.text).lines().enumerate() {
            let label = if index == 0 { entry.kind.into() } else { "" };
            print(&format!("{} {line}", console::style(format!("{label:>9} |")).dim()));
        }
    }
}

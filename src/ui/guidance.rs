//! Prints what agents have read of their guidance, for `results --pages`, `compare` and `show`.

use super::{Table, or_blank, print, print_heading, terminal_safe};
use crate::ledger::Uptake;
use crate::model::counted;
use crate::report::guidance::{GuidanceChange, GuidanceChanges, PageRow, VariantReading};
use crate::report::words;

/// How many unread pages and changed files are listed, and how many lines of each file's diff.
const MAX_UNREAD: usize = 30;
const MAX_CHANGES: usize = 10;
const MAX_DIFF_LINES: usize = 30;

pub fn readings(readings: &[VariantReading]) {
    let has_batches = readings.iter().any(|reading| reading.batch != readings[0].batch);
    for (index, reading) in readings.iter().enumerate() {
        let name = if has_batches { format!("{}/{}", reading.batch, reading.variant) } else { reading.variant.clone() };
        let heading =
            format!("{name}: {} of {} passed", reading.pass, counted(reading.graded as usize, "graded attempt"));
        print(&format!("{}{}", if index == 0 { "" } else { "\n" }, console::style(terminal_safe(&heading)).bold()));
        print_rows("READ", &reading.read);
        print_rows("ASKED FOR, AND MISSING", &reading.missing);
        if !reading.unread.is_empty() {
            let mut table = Table::new(&["READ BY NOBODY"]).indented();
            reading.unread.iter().take(MAX_UNREAD).for_each(|row| table.add_row([&row.page]));
            if reading.unread.len() > MAX_UNREAD {
                table.add_row([format!("and {} more, which --json lists", reading.unread.len() - MAX_UNREAD)]);
            }
            print("");
            table.print();
        }
        for kind in &reading.unwatched {
            print(&format!("\n  Not all use of its {kind} could be seen, since the agent shows no tool calls."));
        }
    }
    print(&format!("\n{}", words::ASSOCIATION_NOTE));
}

fn print_rows(heading: &str, rows: &[PageRow]) {
    if rows.is_empty() {
        return;
    }
    let mut table = Table::new(&[heading, "ATTEMPTS", "PASSED", "LINKED FROM"]).indented();
    for row in rows {
        table.add_row([row.page.clone(), row.attempts.to_string(), row.passed.to_string(), row.linked_from.join(", ")]);
    }
    print("");
    table.print();
}

/// Prints each file that differs between the sides of a comparison, with its readers and its diff.
pub fn changes(changes: &GuidanceChanges) {
    print_heading(&format!("Guidance that differs: {}", words::read_by(changes.read)));
    for GuidanceChange { kind, file, state, read, diff, more_lines } in changes.files.iter().take(MAX_CHANGES) {
        print(&terminal_safe(&format!("  {file} ({state}; {})", words::met_by(*kind, *read))));
        for line in diff.iter().take(MAX_DIFF_LINES).map(|line| terminal_safe(line)) {
            let styled = match line.chars().next() {
                Some('+') => console::style(line).green(),
                Some('-') => console::style(line).red(),
                _ => console::style(line).dim(),
            };
            print(&format!("    {styled}"));
        }
        let rest = diff.len().saturating_sub(MAX_DIFF_LINES) + more_lines;
        if rest > 0 {
            print(&format!("    and {}", counted(rest, "more line")));
        }
    }
    let rest = changes.files.len().saturating_sub(MAX_CHANGES) + changes.more;
    if rest > 0 {
        print(&format!("  and {}; `labctl report` shows more", counted(rest, "more file")));
    }
}

/// Prints what one attempt has read.
pub fn uptake(uptake: &Uptake) {
    print_heading("Guidance read");
    if uptake.items.is_empty() {
        return print("  none was seen");
    }
    let mut table = Table::new(&["STEP", "PAGE", "NOTE"]).indented();
    for item in &uptake.items {
        table.add_row([
            or_blank(item.step),
            item.name.clone(),
            if item.missing { "missing".into() } else { String::new() },
        ]);
    }
    table.print();
}

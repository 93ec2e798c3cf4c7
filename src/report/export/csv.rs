//! Exports outcomes as CSV, with a row for each attempt.
//!
//! Some cells hold text from agents, so none may be left for a spreadsheet to run as a formula.

use super::WRITE_ACTION;
use crate::diagnostic::{ErrorContext, Result};
use crate::ledger::{AttemptResult, Ledger, ResultFilter};
use crate::report::escape::terminal_safe;
use serde_json::{Value, json};
use std::io::Write;

/// The characters with which a spreadsheet's formula can begin, in their ordinary and full-width forms.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

struct CsvColumn {
    heading: &'static str,
    /// The JSON pointer to the column's value in the result of [`row_json`].
    pointer: &'static str,
}

/// New columns go at the end, so that the others keep their positions.
const COLUMNS: [CsvColumn; 34] = [
    CsvColumn { heading: "attempt", pointer: "/attempt" },
    CsvColumn { heading: "trial", pointer: "/trial" },
    CsvColumn { heading: "batch", pointer: "/batch" },
    CsvColumn { heading: "assignment", pointer: "/assignment" },
    CsvColumn { heading: "tier", pointer: "/tier" },
    CsvColumn { heading: "variant", pointer: "/variant" },
    CsvColumn { heading: "repeat", pointer: "/repeat" },
    CsvColumn { heading: "stack", pointer: "/stack" },
    CsvColumn { heading: "agent", pointer: "/agent" },
    CsvColumn { heading: "model", pointer: "/model" },
    CsvColumn { heading: "hints", pointer: "/hints" },
    CsvColumn { heading: "runtime", pointer: "/runtime" },
    CsvColumn { heading: "final", pointer: "/final" },
    CsvColumn { heading: "verdict", pointer: "/verdict" },
    CsvColumn { heading: "cause", pointer: "/cause" },
    CsvColumn { heading: "reason", pointer: "/reason" },
    CsvColumn { heading: "overridden", pointer: "/overridden" },
    CsvColumn { heading: "aided", pointer: "/aided" },
    CsvColumn { heading: "failed_criteria", pointer: "/failed_criteria" },
    CsvColumn { heading: "findings", pointer: "/findings" },
    CsvColumn { heading: "agent_seconds", pointer: "/agent_seconds" },
    CsvColumn { heading: "turns", pointer: "/report/turns" },
    CsvColumn { heading: "input_tokens", pointer: "/report/tokens/input" },
    CsvColumn { heading: "cached_tokens", pointer: "/report/tokens/cached" },
    CsvColumn { heading: "output_tokens", pointer: "/report/tokens/output" },
    CsvColumn { heading: "cost", pointer: "/report/cost" },
    CsvColumn { heading: "started_at", pointer: "/started_at" },
    CsvColumn { heading: "ended_at", pointer: "/ended_at" },
    CsvColumn { heading: "work", pointer: "/work" },
    CsvColumn { heading: "cache_write_tokens", pointer: "/report/cache_writes" },
    CsvColumn { heading: "tokens_metered", pointer: "/report/tokens_metered" },
    CsvColumn { heading: "cost_metered", pointer: "/report/cost_metered" },
    CsvColumn { heading: "reported_cost", pointer: "/report/reported/cost" },
    CsvColumn { heading: "score", pointer: "/score" },
];

pub fn write(ledger: &Ledger, filter: &ResultFilter, out: &mut dyn Write) -> Result<()> {
    // Quoting all text keeps a spreadsheet that splits at semicolons from finding a formula inside a cell.
    let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(out);
    writer.write_record(COLUMNS.map(|column| column.heading)).doing(WRITE_ACTION)?;
    ledger.for_each_result(filter, |outcome| {
        let row = row_json(&outcome);
        let cells = COLUMNS.map(|column| cell_text(row.pointer(column.pointer)));
        writer.write_record(cells).doing(WRITE_ACTION)
    })?;
    writer.flush().doing(WRITE_ACTION)
}

/// The outcome as JSON, with its failed criteria and its findings each joined into one string.
fn row_json(outcome: &AttemptResult) -> Value {
    let failed_criteria: Vec<&str> = outcome.failed_criteria().collect();
    let findings: Vec<String> =
        outcome.findings.iter().map(|finding| format!("{}: {}", finding.class, finding.text)).collect();
    let mut row = json!(outcome);
    row["failed_criteria"] = failed_criteria.join(" | ").into();
    row["findings"] = findings.join(" | ").into();
    row
}

fn cell_text(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => escape_formula(terminal_safe(text)),
        Some(other) => other.to_string(),
    }
}

/// Puts an apostrophe before text that looks like a formula, which makes a spreadsheet show it as text.
fn escape_formula(text: String) -> String {
    if text.trim_start().starts_with(FORMULA_STARTS) { format!("'{text}") } else { text }
}

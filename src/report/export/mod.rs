//! Exports attempts' outcomes for other programs to read.
//!
//! Outcomes are streamed from the ledger one at a time, so a large export needs little memory.

pub mod atif;
mod csv;
mod findings;
mod harper;
mod junit;

pub use harper::HarperDestination;

pub use findings::findings_as_markdown;

use super::escape::terminal_safe_json;
use crate::diagnostic::{ErrorContext, Result};
use crate::ledger::{Ledger, ResultFilter};
use std::io::Write;

/// What labctl says that it was trying to do when a write fails.
const WRITE_ACTION: &str = "write the export";

/// The kinds of file that `labctl export` writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExportFormat {
    Csv,
    Json,
    Jsonl,
    Junit,
}

/// Writes the outcomes that `filter` admits.
pub fn write(ledger: &Ledger, filter: &ResultFilter, format: ExportFormat, out: &mut dyn Write) -> Result<()> {
    match format {
        ExportFormat::Csv => csv::write(ledger, filter, out),
        ExportFormat::Json => write_json_array(ledger, filter, out),
        ExportFormat::Jsonl => write_json_lines(ledger, filter, out),
        ExportFormat::Junit => junit::write(ledger, filter, out),
    }
}

/// Writes the outcomes as one JSON array, without holding it in memory.
pub fn write_json_array(ledger: &Ledger, filter: &ResultFilter, out: &mut dyn Write) -> Result<()> {
    let mut is_empty = true;
    ledger.for_each_result(filter, |outcome| {
        let separator = if is_empty { "[\n" } else { ",\n" };
        is_empty = false;
        let json = serde_json::to_string_pretty(&outcome).doing(WRITE_ACTION)?;
        write!(out, "{separator}{}", terminal_safe_json(json)).doing(WRITE_ACTION)
    })?;
    let ending = if is_empty { "[]" } else { "\n]" };
    writeln!(out, "{ending}").doing(WRITE_ACTION)
}

fn write_json_lines(ledger: &Ledger, filter: &ResultFilter, out: &mut dyn Write) -> Result<()> {
    ledger.for_each_result(filter, |outcome| {
        let json = serde_json::to_string(&outcome).doing(WRITE_ACTION)?;
        writeln!(out, "{}", terminal_safe_json(json)).doing(WRITE_ACTION)
    })
}

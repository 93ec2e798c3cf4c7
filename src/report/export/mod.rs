//! Streams outcomes to other programs, one at a time.

mod csv;
mod harper;
mod junit;

pub use harper::Harper;

use super::words::inert_json;
use crate::diagnostic::{Context, Result};
use crate::ledger::{Filter, Ledger};
use std::io::Write;

const ACTION: &str = "write the export";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Csv,
    Json,
    Jsonl,
    Junit,
}

pub fn write(ledger: &Ledger, filter: &Filter, format: Format, out: &mut dyn Write) -> Result<()> {
    match format {
        Format::Csv => csv::write(ledger, filter, out),
        Format::Json => write_array(ledger, filter, out),
        Format::Junit => junit::write(ledger, filter, out),
        Format::Jsonl => ledger.each_outcome(filter, |outcome| {
            writeln!(out, "{}", inert_json(serde_json::to_string(&outcome).doing(ACTION)?)).doing(ACTION)
        }),
    }
}

/// One JSON array, without holding it.
pub fn write_array(ledger: &Ledger, filter: &Filter, out: &mut dyn Write) -> Result<()> {
    let mut is_empty = true;
    ledger.each_outcome(filter, |outcome| {
        out.write_all(if std::mem::take(&mut is_empty) { b"[\n" } else { b",\n" }).doing(ACTION)?;
        write!(out, "{}", inert_json(serde_json::to_string_pretty(&outcome).doing(ACTION)?)).doing(ACTION)
    })?;
    writeln!(out, "{}]", if is_empty { "[" } else { "\n" }).doing(ACTION)
}

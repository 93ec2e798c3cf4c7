//! Everything that labctl prints for the operator.
//!
//! Data goes to stdout, and progress, warnings and errors go to stderr. This file has the functions that write to each;
//! the modules beside it lay out what particular commands print.

pub mod compare;
pub mod detail;
pub mod estimate;
pub mod experiments;
pub mod findings;
pub mod guidance;
mod lines;
pub mod problems;
mod progress;
pub mod rates;
pub mod results;
mod table;
pub mod transcript;
mod usage;
pub mod workers;

pub use crate::report::escape::terminal_safe;
pub use crate::report::words::{duration, local_time};
pub use lines::{LogFormat, LogLinePrinter};
pub use progress::ProgressDisplay;
pub use table::Table;

use crate::diagnostic::Error;
use crate::model::{Size, Verdict};
use crate::report::escape::terminal_safe_json;
use console::{StyledObject, style};
use serde::Serialize;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

static STDOUT_CLOSED: AtomicBool = AtomicBool::new(false);

/// Writes a line to stdout.
///
/// Unlike `println!` it does not panic if the reader has gone, as after `| head`. That is no reason to stop halfway
/// through a clean-up.
pub fn print(text: &str) {
    if writeln!(std::io::stdout().lock(), "{text}").is_err() {
        STDOUT_CLOSED.store(true, Ordering::Relaxed);
    }
}

/// Whether a write to stdout has failed, so that a command that only prints may as well stop.
pub fn is_stdout_closed() -> bool {
    STDOUT_CLOSED.load(Ordering::Relaxed)
}

/// Writes `value` to stdout as indented JSON.
pub fn print_json(value: &impl Serialize) {
    print(&terminal_safe_json(serde_json::to_string_pretty(value).unwrap_or_default()));
}

/// Writes `value` to stdout as JSON on one line.
pub fn print_json_line(value: &impl Serialize) {
    print(&terminal_safe_json(serde_json::to_string(value).unwrap_or_default()));
}

/// Writes a line to stderr, ignoring any failure.
pub fn print_stderr(text: &str) {
    let _ = writeln!(std::io::stderr().lock(), "{text}");
}

/// Writes a warning to stderr.
pub fn warn(text: &str) {
    print_stderr(&format_warning(text));
}

/// Writes an error to stderr, with its details and hint.
pub fn print_error(error: &Error) {
    print_stderr(&format_error(error));
}

/// Writes a blank line and a heading to stdout.
fn print_heading(text: &str) {
    print(&format!("\n{}", style(text).bold()));
}

fn format_warning(text: &str) -> String {
    format!("{} {}", style("warning:").for_stderr().yellow().bold(), terminal_safe(text))
}

fn format_error(error: &Error) -> String {
    format!("{} {}", style("error:").for_stderr().red().bold(), terminal_safe(&error.to_string()))
}

fn in_verdict_colour<D>(text: D, verdict: Verdict) -> StyledObject<D> {
    match verdict {
        Verdict::Pass => style(text).green(),
        Verdict::Fail => style(text).red(),
        Verdict::None => style(text).yellow(),
    }
}

/// A table's cell for a value that may be unknown.
fn or_dash<T: ToString>(value: Option<T>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// Like [`or_dash`], but the cell is left empty. A [`Table`] hides a column that has only such cells.
fn or_blank<T: ToString>(value: Option<T>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A number of bytes with its unit, if the number is known.
fn size_text(bytes: Option<u64>) -> Option<String> {
    bytes.map(|bytes| Size(bytes).to_string())
}

//! What the operator sees. Data goes to stdout; progress and warnings go to stderr.

pub mod compare;
pub mod detail;
mod lines;
pub mod problems;
mod progress;
pub mod rates;
pub mod results;
mod table;
pub mod workers;

pub use crate::report::words::{duration, inert, local_time};
pub use lines::Lines;
pub use progress::Progress;
pub use table::Table;

use crate::diagnostic::Error;
use crate::model::Verdict;
use crate::report::words::inert_json;
use console::{StyledObject, style};
use serde::Serialize;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

static UNREAD: AtomicBool = AtomicBool::new(false);

/// A reader that has gone, as after `| head`, is no reason to stop halfway through a clean-up.
pub fn print(text: &str) {
    if writeln!(std::io::stdout().lock(), "{text}").is_err() {
        UNREAD.store(true, Ordering::Relaxed);
    }
}

/// Whether stdout has lost its reader.
pub fn is_unread() -> bool {
    UNREAD.load(Ordering::Relaxed)
}

pub fn print_json(value: &impl Serialize) {
    print(&inert_json(serde_json::to_string_pretty(value).unwrap_or_default()));
}

pub fn print_json_line(value: &impl Serialize) {
    print(&inert_json(serde_json::to_string(value).unwrap_or_default()));
}

pub fn tell(text: &str) {
    let _ = writeln!(std::io::stderr().lock(), "{text}");
}

pub fn warn(text: &str) {
    tell(&warning(text));
}

pub fn report(error: &Error) {
    tell(&problem(error));
}

fn warning(text: &str) -> String {
    format!("{} {}", style("warning:").for_stderr().yellow().bold(), inert(text))
}

fn problem(error: &Error) -> String {
    format!("{} {}", style("error:").for_stderr().red().bold(), inert(&error.to_string()))
}

fn coloured<D>(text: D, verdict: Verdict) -> StyledObject<D> {
    match verdict {
        Verdict::Pass => style(text).green(),
        Verdict::Fail => style(text).red(),
        Verdict::None => style(text).yellow(),
    }
}

fn or_dash<T: ToString>(value: Option<T>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

//! Takes out of a criterion's name whatever would differ from one run to the next.
//!
//! Reports count failures by name, and `validate` and controls match criteria by it.

use regex::Regex;
use std::sync::LazyLock;

const MAX_NAME_LENGTH: usize = 500;

/// The checks' folder, which has a random name, with the path to it. A Python module's name has dots for slashes.
static CHECKS_FOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[\w./-]*\bchecks-[0-9a-f]{16}\b[/.]?").expect("the pattern is valid"));

/// A time in brackets at the end of a name, as in `adds (12 ms)`.
static TIMING: LazyLock<Regex> = LazyLock::new(|| Regex::new(r" \(\d+(\.\d+)? ?ms\)$").expect("the pattern is valid"));

pub fn without_changing_parts(name: &str, changing_folders: &[&str]) -> String {
    let mut name = name.to_owned();
    for folder in changing_folders {
        name = name.replace(&format!("{folder}/"), "");
    }
    let name = CHECKS_FOLDER.replace_all(&name, "");
    truncate(&TIMING.replace(&name, ""))
}

/// Whether `text` has a path in the checks' folder.
pub fn mentions_checks_folder(text: &str) -> bool {
    CHECKS_FOLDER.is_match(text)
}

pub fn truncate(name: &str) -> String {
    name.trim().chars().take(MAX_NAME_LENGTH).collect()
}

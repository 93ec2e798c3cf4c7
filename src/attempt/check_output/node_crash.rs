//! Tells why a test file of `node --test` has crashed, from the error that Node prints before its result.
//!
//! A crash in the work is a failed test like any other. One in the checks' own code, or for lack of a package that they
//! need, would fail all work alike, so it counts as broken checks.

use super::names::mentions_checks_folder;

/// Whether the checks themselves may be at fault. `comments` are the lines before the result, without their `#`.
pub fn may_be_fault_of_checks(comments: &[&str]) -> bool {
    comments.iter().any(|line| is_place_in_checks(line) || is_missing_module_of_checks(line))
}

/// Node begins an uncaught error with the place at which it was thrown, as `PATH:LINE`.
fn is_place_in_checks(line: &str) -> bool {
    let is_place = line.rsplit_once(':').is_some_and(|(_, number)| number.parse::<u32>().is_ok());
    is_place && !line.starts_with(' ') && mentions_checks_folder(line)
}

/// Whether the line says that a package, or a file of the checks, cannot be found. Any other file is the work's.
fn is_missing_module_of_checks(line: &str) -> bool {
    let name = ["Cannot find module '", "Cannot find package '"].iter().find_map(|start| line.split_once(start));
    let Some((name, _)) = name.and_then(|(_, rest)| rest.split_once('\'')) else { return false };
    !name.starts_with('/') || mentions_checks_folder(name)
}

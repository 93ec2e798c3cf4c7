//! Finds the file or folder that the operator means by a name or a path.

use crate::lab::Lab;
use std::path::PathBuf;

/// The canonical path of `given` with one of `endings` in the lab's `folder`. Failing that, `given` is a path, which
/// begins at the lab, at the current folder or with `~/`.
pub fn find(lab: &Lab, folder: &str, given: &str, endings: &[&str]) -> Option<PathBuf> {
    if given.trim().is_empty() {
        return None;
    }
    let named = endings.iter().map(|ending| lab.root().join(folder).join(format!("{given}{ending}")));
    let in_home = given.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let mut candidates = named.chain([lab.root().join(given), PathBuf::from(given)]).chain(in_home);
    candidates.find_map(|path| path.canonicalize().ok())
}

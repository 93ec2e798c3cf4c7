//! Finds the assignments that the operator means by a name, a folder or a pattern.

use super::{Lab, harbor};
use crate::diagnostic::{Error, Result};
use globset::{GlobBuilder, GlobMatcher};
use std::path::{Path, PathBuf};

/// How far below a folder its assignments are looked for. Harbor's own downloads have each task two levels down.
const MAX_DEPTH: usize = 3;

/// An assignment that has been found, and not yet read.
pub struct FoundAssignment {
    pub name: String,
    /// Its folder. `None` for one of the lab's own.
    pub path: Option<PathBuf>,
    /// Whether it was found in a folder or by a pattern, and so was not named by the operator.
    pub is_one_of_many: bool,
}

/// What `given` stands for: an assignment in the lab, an assignment's folder, a folder of those, or a pattern for any of
/// the three. A path is relative to the current folder, or else to the lab.
pub fn find(lab: &Lab, given: &str) -> Result<Vec<FoundAssignment>> {
    let known = lab.assignment_names();
    if known.iter().any(|name| name == given) {
        return Ok(vec![FoundAssignment { name: given.into(), path: None, is_one_of_many: false }]);
    }
    let folder = [Path::new(given).to_owned(), lab.root().join(given)].into_iter().find(|path| path.is_dir());
    let found = match folder.filter(|_| !given.is_empty()) {
        Some(folder) if is_assignment(&folder) => Vec::from_iter(at_path(&folder, false)),
        Some(folder) => below(&folder).iter().filter_map(|path| at_path(path, true)).collect(),
        None if is_pattern(given) => matching(lab, given, &known)?,
        None => Vec::new(),
    };
    if !found.is_empty() {
        Ok(found)
    } else if is_pattern(given) {
        Err(Error::bad_input(format!("no assignment matches {given}")))
    } else if given.contains('/') || Path::new(given).is_dir() {
        let manifest = harbor::MANIFEST;
        Err(Error::bad_input(format!("{given} is not a folder with an assignment.md or a {manifest}, and holds none")))
    } else {
        Err(Error::unknown("assignment", given, known))
    }
}

/// Keeps those whose names match one of `only`, unless that is empty, and none of `except`. An entry of either list may
/// be several patterns with commas between them. Fails if a pattern matches nothing, since it may be misspelt.
pub fn choose(found: &mut Vec<FoundAssignment>, only: &[String], except: &[String]) -> Result<()> {
    let matchers = |entries: &[String]| -> Result<Vec<GlobMatcher>> {
        // A comma between braces is part of one pattern.
        let split = |entry: &'_ String| {
            if entry.contains('{') { vec![entry.clone()] } else { entry.split(',').map(str::to_owned).collect() }
        };
        let mut matchers = Vec::new();
        for pattern in entries.iter().flat_map(split).filter(|pattern| !pattern.trim().is_empty()) {
            let matcher = matcher(pattern.trim())?;
            if !found.iter().any(|assignment| matcher.is_match(&assignment.name)) {
                let error = Error::bad_input(format!("none of the assignments is called `{}`", pattern.trim()));
                return Err(error.suggesting(pattern.trim(), found.iter().map(|assignment| &assignment.name)));
            }
            matchers.push(matcher);
        }
        Ok(matchers)
    };
    let (only, except) = (matchers(only)?, matchers(except)?);
    let was_empty = found.is_empty();
    found.retain(|assignment| {
        let matches = |matcher: &GlobMatcher| matcher.is_match(&assignment.name);
        (only.is_empty() || only.iter().any(matches)) && !except.iter().any(matches)
    });
    if found.is_empty() && !was_empty {
        return Err(Error::bad_input("`except` leaves no assignment"));
    }
    Ok(())
}

fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?', '[', '{'])
}

fn matcher(pattern: &str) -> Result<GlobMatcher> {
    let glob = GlobBuilder::new(pattern).literal_separator(true).build();
    Ok(glob.map_err(|cause| Error::bad_input(cause.to_string()))?.compile_matcher())
}

/// The lab's assignments that match a pattern with no slash, or else the assignments whose paths match it.
fn matching(lab: &Lab, pattern: &str, known: &[String]) -> Result<Vec<FoundAssignment>> {
    let parts: Vec<_> = Path::new(pattern).iter().collect();
    let plain_parts = parts.iter().take_while(|part| !is_pattern(&part.to_string_lossy())).count();
    let start: PathBuf = parts[..plain_parts].iter().collect();
    let rest = matcher(&parts[plain_parts..].iter().collect::<PathBuf>().to_string_lossy())?;

    let in_lab = known.iter().filter(|name| plain_parts == 0 && rest.is_match(name));
    let mut found: Vec<_> =
        in_lab.map(|name| FoundAssignment { name: name.clone(), path: None, is_one_of_many: true }).collect();
    for folder in [Path::new(".").join(&start), lab.root().join(&start)] {
        if found.is_empty() {
            let is_match = |path: &&PathBuf| path.strip_prefix(&folder).is_ok_and(|relative| rest.is_match(relative));
            found.extend(below(&folder).iter().filter(is_match).filter_map(|path| at_path(path, true)));
        }
    }
    Ok(found)
}

fn is_assignment(folder: &Path) -> bool {
    ["assignment.md", harbor::MANIFEST].iter().any(|file| folder.join(file).is_file())
}

/// The folders of the assignments below `folder`, in the order of their paths. Hidden folders are not searched.
fn below(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut walk = walkdir::WalkDir::new(folder).min_depth(1).max_depth(MAX_DEPTH).follow_links(true).into_iter();
    while let Some(entry) = walk.next() {
        let Some(entry) = entry.ok().filter(|entry| entry.file_type().is_dir()) else { continue };
        if entry.file_name().to_string_lossy().starts_with('.') {
            walk.skip_current_dir();
        } else if is_assignment(entry.path()) {
            found.push(entry.into_path());
            walk.skip_current_dir();
        }
    }
    found.sort();
    found
}

fn at_path(folder: &Path, is_one_of_many: bool) -> Option<FoundAssignment> {
    let path = folder.canonicalize().ok()?;
    Some(FoundAssignment { name: path.file_name()?.to_string_lossy().into_owned(), path: Some(path), is_one_of_many })
}

//! Reads a Harbor task's instruction, its tests and its solution, without what Harbor keeps out of them.

use crate::diagnostic::{Error, Result};
use crate::files::{FileSet, FileSource, ListingLimits, list_exactly};
use crate::lab::normalise::normalise;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use std::path::Path;

/// A file in `tests/` or `solution/` that says, in Git's syntax, which files beside and below it are not used.
const IGNORE_FILE: &str = ".harborignore";

/// The text of the task's file `name`, which it must have.
pub fn required_text(root: &Path, name: &str) -> Result<String> {
    let path = root.join(name);
    if !path.is_file() {
        return Err(Error::bad_input(format!("it has no {name}")));
    }
    check_inside(root, &path)?;
    FileSource::Disk { path, executable: false }.read_text(name)
}

/// The files in the task's `folder`, which is `tests` or `solution`, with their scripts made fit to run. A link stays a
/// link, as in Harbor.
pub fn used_files(root: &Path, folder: &str) -> Result<FileSet> {
    let path = root.join(folder);
    if !path.is_dir() {
        return Ok(FileSet::default());
    }
    check_inside(root, &path)?;
    let all = list_exactly(&path, ListingLimits::BATCH, &[])?;
    let mut rules = Vec::new();
    for (name, _) in all.iter().filter(|(name, _)| Path::new(name).ends_with(IGNORE_FILE)) {
        let mut builder = GitignoreBuilder::new(Path::new("/").join(name).with_file_name(""));
        let invalid = |cause| Error::bad_input(format!("{folder}/{name}: {cause}"));
        for line in all.text(name)?.unwrap_or_default().lines() {
            builder.add_line(None, line).map_err(invalid)?;
        }
        rules.push(builder.build().map_err(invalid)?);
    }
    // The rules of a deeper folder win.
    rules.sort_by_key(|rules| std::cmp::Reverse(rules.path().components().count()));

    let mut used = FileSet::default();
    for (name, source) in all.iter().filter(|(name, _)| !is_ignored(name, &rules)) {
        used.insert(format!("{folder}/{name}"), source.clone());
    }
    let task = root.file_name().unwrap_or_default().to_string_lossy();
    Ok(normalise(&format!("assignments/{task}"), &used)?.folder(folder))
}

fn is_ignored(name: &str, rules: &[Gitignore]) -> bool {
    let path = Path::new("/").join(name);
    let applying = rules.iter().filter(|rules| path.starts_with(rules.path()));
    let decision = applying.map(|rules| rules.matched_path_or_any_parents(&path, false)).find(|found| !found.is_none());
    path.ends_with(IGNORE_FILE) || decision.is_some_and(|found| found.is_ignore())
}

/// Fails for a link that leads out of the task, which would hand a file of this machine to whatever the task runs.
fn check_inside(root: &Path, path: &Path) -> Result<()> {
    if path.canonicalize().is_ok_and(|real| real.starts_with(root)) {
        return Ok(());
    }
    Err(Error::bad_input(format!("{} is a link that leads out of the task", path.display())))
}

/// An instruction without the comments at its start that hold a canary, and without the blank lines after those.
///
/// A canary is a string by which a benchmark can tell whether a model was trained on it. Agents must not see it.
pub fn without_canary(instruction: &str) -> String {
    let is_canary = |line: &&str| {
        let line = line.trim().to_lowercase();
        line.contains("canary") && (line.starts_with('#') || (line.starts_with("<!--") && line.ends_with("-->")))
    };
    instruction.split_inclusive('\n').skip_while(is_canary).skip_while(|line| line.trim().is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_canary_comments_at_the_start_are_dropped() {
        let instruction = "<!-- a CANARY 1 -->\n # canary 2\n\n# Feed the canary\nGo.\n";
        assert_eq!(without_canary(instruction), "# Feed the canary\nGo.\n");
        assert_eq!(without_canary("A canary sings.\n"), "A canary sings.\n");
    }

    #[test]
    fn ignored_files_are_left_out_and_a_deeper_rule_wins() {
        let task = tempfile::tempdir().unwrap();
        let root = task.path().canonicalize().unwrap();
        for (name, text) in [
            (".harborignore", "*.log\ncache/\n"),
            ("a.log", ""),
            ("cache/x", ""),
            ("data/.harborignore", "!kept.log\n"),
            ("data/kept.log", ""),
            ("data/other.log", ""),
            ("test.sh", ""),
        ] {
            let path = root.join("tests").join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let files = used_files(&root, "tests").unwrap();
        assert_eq!(Vec::from_iter(files.iter().map(|(name, _)| name)), ["data/kept.log", "test.sh"]);
    }
}

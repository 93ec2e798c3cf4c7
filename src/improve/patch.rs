//! A change to some text files of the guidance, and its form as a diff that `git apply` takes.

use crate::files::plain_text;
use similar::{ChangeTag, TextDiff};
use std::collections::BTreeMap;
use std::time::Duration;

const BYTE_ORDER_MARK: char = '\u{feff}';

/// After this a diff is still right, but longer than need be.
const DIFF_TIME_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Patch {
    /// By the name that the editor knows.
    pub files: BTreeMap<String, FileChange>,
}

/// The exact text of one file before and after.
#[derive(Clone, Debug, PartialEq)]
pub struct FileChange {
    /// `None` for a new file.
    pub old: Option<String>,
    pub new: String,
    pub added_lines: Vec<String>,
    pub removed_count: usize,
}

/// The lines with their ends, split only where git splits them.
fn lines(text: &str) -> Vec<&str> {
    text.split_inclusive('\n').collect()
}

impl FileChange {
    /// The change that gives `old` the lines of `edited`. The lines that stay keep their bytes, and new ones get the
    /// file's usual line end. `None` if no line differs.
    pub fn between(old: Option<&str>, edited: &str) -> Option<Self> {
        let whole = old.unwrap_or_default();
        let body = whole.trim_start_matches(BYTE_ORDER_MARK);
        let old_lines = lines(body);
        let is_crlf = 2 * body.matches("\r\n").count() > body.matches('\n').count();
        let line_end = if is_crlf { "\r\n" } else { "\n" };
        let [before, after] = [body, edited].map(plain_text);
        let [before, after] = [&before, &after].map(|text| Vec::from_iter(text.split_terminator('\n')));

        let mut new = whole[..whole.len() - body.len()].to_owned();
        let mut lacks_line_end = false;
        let (mut added_lines, mut removed_count) = (Vec::new(), 0);
        for change in TextDiff::configure().timeout(DIFF_TIME_LIMIT).diff_slices(&before, &after).iter_all_changes() {
            if change.tag() == ChangeTag::Delete {
                removed_count += 1;
                continue;
            }
            if std::mem::take(&mut lacks_line_end) {
                new += line_end;
            }
            if let Some(index) = change.old_index() {
                new += old_lines[index];
                lacks_line_end = !old_lines[index].ends_with('\n');
            } else {
                new += &format!("{}{line_end}", change.value());
                added_lines.push(change.value().to_owned());
            }
        }
        (added_lines.len() + removed_count > 0).then(|| Self {
            old: old.map(str::to_owned),
            new,
            added_lines,
            removed_count,
        })
    }

    /// The diff in git's form, for a file at `path` in its repository.
    pub fn to_git_diff(&self, path: &str) -> String {
        let [a, b] = ["a", "b"].map(|side| quoted(&format!("{side}/{path}")));
        // A tab ends a name that has spaces.
        let end = if path.contains(' ') { "\t" } else { "" };
        let mut diff = format!("diff --git {a} {b}\n");
        diff += &match self.old {
            Some(_) => format!("--- {a}{end}\n+++ {b}{end}\n"),
            None => format!("new file mode 100644\n--- /dev/null\n+++ {b}{end}\n"),
        };
        let [old, new] = [self.old.as_deref().unwrap_or_default(), &self.new].map(lines);
        let changes = TextDiff::configure().timeout(DIFF_TIME_LIMIT).diff_slices(&old, &new);
        for hunk in changes.unified_diff().iter_hunks() {
            diff += &format!("{}\n", hunk.header());
            for change in hunk.iter_changes() {
                diff += &format!("{}{}", change.tag(), change.value());
                if !diff.ends_with('\n') {
                    diff += "\n\\ No newline at end of file\n";
                }
            }
        }
        diff
    }
}

/// A path as git writes it: in quotes, with octal escapes, if it has a character that would be misread.
fn quoted(path: &str) -> String {
    let is_special = |c: char| c.is_ascii_control() || c == '"' || c == '\\';
    if !path.contains(is_special) {
        return path.into();
    }
    let escape = |c: char| if is_special(c) { format!("\\{:03o}", u32::from(c)) } else { c.into() };
    format!("\"{}\"", path.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;
    use std::process::Command;

    #[test]
    fn git_applies_the_diff_and_the_file_keeps_its_own_form() {
        for (path, old, edited, expected) in [
            ("a.md", Some("one\ntwo\n"), "one\nnew\ntwo\n", "one\nnew\ntwo\n"),
            ("with space.md", Some("one\r\ntwo\r\n"), "one\nnew\ntwo\n", "one\r\nnew\r\ntwo\r\n"),
            ("mark.md", Some("\u{feff}one\r\ntwo"), "new\none\ntwo\nlast", "\u{feff}new\r\none\r\ntwo\r\nlast\r\n"),
            ("\"é\".md", Some("one\ntwo"), "1\ntwo\n", "1\ntwo"),
            ("mixed.md", Some("a\r\nb\rc\nd\n"), "a\nb\rc\nD\n", "a\r\nb\rc\nD\n"),
            ("empty.md", Some(""), "text\n", "text\n"),
            ("new/page.md", None, "text\r\n", "text\n"),
        ] {
            let change = FileChange::between(old, edited).unwrap();
            assert_eq!(change.new, expected);
            let folder = tempfile::tempdir().unwrap();
            old.inspect(|old| fs::write(folder.path().join(path), old).unwrap());
            fs::write(folder.path().join("change.patch"), change.to_git_diff(path)).unwrap();
            let applied = Command::new("git").args(["apply", "change.patch"]).current_dir(&folder).output().unwrap();
            assert!(applied.status.success(), "{path}: {applied:?}");
            assert_eq!(fs::read_to_string(folder.path().join(path)).unwrap(), expected);
        }
    }

    #[test]
    fn other_line_ends_alone_are_no_change() {
        assert_eq!(FileChange::between(Some("\u{feff}one\r\ntwo"), "one\ntwo\n"), None);
        assert_eq!(FileChange::between(None, ""), None);
    }
}

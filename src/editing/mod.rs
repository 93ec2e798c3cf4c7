//! Helps an operator to write a lab's files: the work behind `labctl init`, `lint` and `schema`, and `--watch`.

mod compose_variables;
mod import;
mod lint;
mod lint_docs;
mod passwords;
mod scaffold;
mod schema;
mod template_text;
mod watch;

pub use import::{ImportedStack, import};
pub use lint::{LintReport, lint};
pub use scaffold::{WrittenFiles, example_lab, starter_assignment, starter_lab, write_missing};
pub use schema::SchemaKind;
pub use watch::LabWatcher;

/// One side of a diff.
pub struct LabelledText<'a> {
    /// What the diff's header calls it.
    pub label: &'a str,
    pub text: &'a str,
}

/// A unified diff of two texts. Empty when they are the same.
pub fn diff(before: LabelledText, after: LabelledText) -> String {
    similar::TextDiff::from_lines(before.text, after.text).unified_diff().header(before.label, after.label).to_string()
}

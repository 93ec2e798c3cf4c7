//! labctl's error type, which says what happened, where, and what to do next.
//!
//! Make an `Error` with a constructor such as `bad_input`, then add to it with methods such as `hint` and `at`.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde::Serialize;
use std::any::Any;
use std::fmt::{self, Display};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// How many of the last lines of another program's output an error shows.
const MAX_OUTPUT_LINES: usize = 12;

/// How alike two names must be, from 0 to 1, for one to be suggested in place of the other.
const MIN_SIMILARITY: f64 = 0.8;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Where the fault lies. Callers choose by this, and never by an error's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The operator can mend it by changing an argument or a file.
    BadInput,
    /// Something failed that is not in the operator's input: a program, a file system, or labctl itself.
    Broken,
    /// It came from a container engine or a host that had stopped answering.
    Outage,
    /// A write failed because its disk is full. It can be tried again once there is room.
    DiskFull,
    /// labctl's own files in the lab are damaged, have moved or cannot be written. Trying again would not help.
    LabFiles,
    /// An attempt's saved work is no longer what was saved.
    LostWork,
    /// The work was asked to stop, as by Ctrl-C.
    Interrupted,
}

/// An error for the operator to read. JSON output holds the fields that are not skipped.
#[derive(Clone, Debug, Serialize)]
pub struct Error {
    #[serde(skip)]
    kind: ErrorKind,
    /// Whether it says that something which was asked for by name does not exist. The dashboard answers that with 404.
    #[serde(skip)]
    is_not_found: bool,
    /// Whether it is the answer of a container engine that was reached, and could not do what was asked.
    #[serde(skip)]
    is_refusal: bool,
    message: String,
    /// The line of the operator's file that is at fault.
    place: Option<Box<SourceLocation>>,
    /// The last lines that another program printed.
    output: Option<Box<str>>,
    /// Further facts, ready to print: each is a line break followed by `note: ...`.
    #[serde(skip)]
    notes: String,
    /// What to do next.
    hint: Option<Box<str>>,
    /// Further mistakes that were found along with this one.
    #[serde(skip)]
    others: Vec<Error>,
}

/// A line of one of the operator's files.
#[derive(Clone, Debug, Serialize)]
pub struct SourceLocation {
    file: String,
    line: usize,
    column: Option<usize>,
    /// The line itself, cut short if it is long.
    text: String,
}

impl SourceLocation {
    /// A location in `source`, which is the text of `file`. Lines and columns count from 1.
    pub fn new(file: &str, source: &str, line: usize, column: Option<usize>) -> Self {
        let line = line.clamp(1, source.lines().count().max(1));
        let text = source.lines().nth(line - 1).unwrap_or_default();
        Self { file: file.into(), line, column, text: text.chars().take(200).collect() }
    }

    /// The location of the byte at `offset` in `source`, which is the text of `file`.
    pub fn at_offset(file: &str, source: &str, offset: usize) -> Self {
        let before = source.get(..offset).unwrap_or(source);
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        Self::new(file, source, before.matches('\n').count() + 1, Some(column))
    }
}

/// Shows the file's name and the line, with a caret under the column if that is known.
impl Display for SourceLocation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let caret = self.column.and_then(|column| {
            let mut starts = self.text.char_indices().map(|(start, _)| start).chain([self.text.len()]);
            starts.nth(column.saturating_sub(1))
        });
        let marked = match caret {
            Some(start) => start..start,
            // With no column, all of the line but its indent is marked.
            None => self.text.len() - self.text.trim_start().len()..self.text.len(),
        };
        let annotation = AnnotationKind::Primary.span(marked);
        let snippet = Snippet::source(&self.text).path(&self.file).line_start(self.line).annotation(annotation);
        f.write_str(&Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)]))
    }
}

impl Error {
    fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            is_not_found: false,
            is_refusal: false,
            message: message.into(),
            place: None,
            output: None,
            notes: String::new(),
            hint: None,
            others: Vec::new(),
        }
    }

    pub fn bad_input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadInput, message)
    }

    /// Bad input that names something which does not exist.
    pub fn not_found(message: impl Into<String>) -> Self {
        Self { is_not_found: true, ..Self::bad_input(message) }
    }

    pub fn broken(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Broken, message)
    }

    /// The error for an `action` that failed because its disk is full.
    pub fn disk_full(action: impl Display) -> Self {
        Self::new(ErrorKind::DiskFull, format!("could not {action}: the disk is full")).hint("free some space on it")
    }

    /// Says that labctl's own files in the lab are damaged, have moved or cannot be written.
    pub fn lab_files(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::LabFiles, message)
    }

    pub fn lost_work(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::LostWork, message)
    }

    /// Combines several errors into one that prints them all. It has the kind of the first. Do not pass an empty list.
    pub fn all(errors: Vec<Self>) -> Self {
        let mut separate = errors.into_iter().flat_map(Self::into_separate_errors);
        let first = separate.next().unwrap_or_else(|| Self::broken("nothing is wrong"));
        Self { others: separate.collect(), ..first }
    }

    /// Undoes `all`.
    pub fn into_separate_errors(mut self) -> Vec<Self> {
        let others = std::mem::take(&mut self.others);
        std::iter::once(self).chain(others).collect()
    }

    pub fn interrupted() -> Self {
        Self::new(ErrorKind::Interrupted, "interrupted")
    }

    /// The error for a panic that has been caught. The panic has printed its own message.
    pub fn bug() -> Self {
        Self::broken("labctl has a bug; its output says where")
    }

    /// Says that there is no `noun` called `name`, with the hint that `suggesting` gives.
    pub fn unknown<S: AsRef<str>>(noun: &str, name: &str, known: impl IntoIterator<Item = S>) -> Self {
        Self::not_found(format!("there is no {noun} `{name}`")).suggesting(name, known)
    }

    /// Adds a hint with the known name that is most like `name`, or with all of them if none is close.
    pub fn suggesting<S: AsRef<str>>(self, name: &str, known: impl IntoIterator<Item = S>) -> Self {
        let known: Vec<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
        let similarity = |other: &String| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
        match known.iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b))) {
            Some(nearest) if similarity(nearest) > MIN_SIMILARITY => self.hint(format!("did you mean `{nearest}`?")),
            Some(_) => self.hint(format!("choose from: {}", known.join(", "))),
            None => self,
        }
    }

    /// Says what to do next, in place of any earlier hint.
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into().into());
        self
    }

    /// Adds a further fact, on a line of its own.
    pub fn note(mut self, note: impl Display) -> Self {
        self.notes += &format!("\nnote: {note}");
        self
    }

    pub fn at(mut self, place: SourceLocation) -> Self {
        self.place = Some(Box::new(place));
        self
    }

    pub fn has_place(&self) -> bool {
        self.place.is_some()
    }

    /// Points the error into `file`, whose text is `source`, unless it has a place already.
    ///
    /// The place is where the file has a name that the message quotes in backticks. If it has none, the error just
    /// names the file.
    pub fn within(self, file: &str, source: &str) -> Self {
        if self.has_place() {
            return self;
        }
        let quoted_names = self.message.split('`').skip(1).step_by(2);
        let offset = quoted_names.filter(|name| !name.is_empty()).find_map(|name| find_word(source, name));
        if let Some(offset) = offset {
            self.at(SourceLocation::at_offset(file, source, offset))
        } else if self.message.contains(file) {
            self
        } else {
            self.note(format!("in {file}"))
        }
    }

    /// Ends the message with the name of the policy rule that was broken, which a stack would have to waive.
    pub fn with_rule(mut self, rule: impl Display) -> Self {
        self.message += &format!(" [{rule}]");
        self
    }

    /// Attaches the last lines of what another program printed.
    pub fn output(mut self, output: &str) -> Self {
        self.output = Some(last_lines(output, MAX_OUTPUT_LINES)).filter(|lines| !lines.is_empty()).map(Into::into);
        self
    }

    /// Begins the message with what the error concerns, such as a worker.
    pub fn about(mut self, subject: impl Display) -> Self {
        self.message = format!("{subject}: {}", self.message);
        self
    }

    /// Turns `Broken` into `BadInput`, for a failure that turns out to lie in what the operator asked for.
    pub fn into_bad_input(mut self) -> Self {
        if self.kind == ErrorKind::Broken {
            self.kind = ErrorKind::BadInput;
        }
        self
    }

    /// Turns `Broken` into `Outage`, for a failure that turns out to come from an engine or a host that had stopped
    /// answering.
    pub fn into_outage(mut self) -> Self {
        if self.kind == ErrorKind::Broken {
            self.kind = ErrorKind::Outage;
        }
        self
    }

    pub fn into_refusal(self) -> Self {
        Self { is_refusal: true, ..self }
    }

    pub fn is_refusal(&self) -> bool {
        self.is_refusal
    }

    pub fn is_not_found(&self) -> bool {
        self.is_not_found
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// One line: the message, with the last line of any output.
    pub fn summary(&self) -> String {
        match self.output.as_ref().and_then(|output| output.lines().last()) {
            Some(line) => format!("{} ({})", self.message, line.trim()),
            None => self.message.clone(),
        }
    }

    /// The hint, if there is one.
    /// The last lines of what another program printed, if the error has them.
    pub fn output_text(&self) -> Option<&str> {
        self.output.as_deref()
    }

    pub fn hint_text(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    pub fn message(&self) -> &str {
        &self.message
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(place) = &self.place {
            write!(f, "\n{place}")?;
        }
        for line in self.output.iter().flat_map(|output| output.lines()) {
            write!(f, "\n  | {line}")?;
        }
        f.write_str(&self.notes)?;
        if let Some(hint) = &self.hint {
            write!(f, "\nhint: {hint}")?;
        }
        for other in &self.others {
            write!(f, "\n\nerror: {other}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// Converts any other error into labctl's own, saying what labctl was doing.
pub trait ErrorContext<T> {
    /// Turns a failure into "could not `action`: the cause".
    fn doing(self, action: impl Display) -> Result<T>;

    /// Like `doing`, for a write to labctl's own files in the lab. Its failure keeps a batch from starting more agents.
    fn doing_in_lab(self, action: impl Display) -> Result<T>;
}

impl<T, E: Display + 'static> ErrorContext<T> for Result<T, E> {
    fn doing(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| explain(&cause, action, ErrorKind::Broken))
    }

    fn doing_in_lab(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| explain(&cause, action, ErrorKind::LabFiles))
    }
}

/// The error for an `action` that failed with `cause`. It is of the kind `usual`, unless an I/O error says more.
fn explain(cause: &(impl Display + 'static), action: impl Display, usual: ErrorKind) -> Error {
    if let Some(io_error) = (cause as &dyn Any).downcast_ref::<io::Error>() {
        if matches!(io_error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) {
            return Error::disk_full(action);
        }
        // A reader or a writer can return only an I/O error, so it wraps labctl's own in one.
        if let Some(own) = io_error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
            return own.clone();
        }
    }
    Error::new(usual, format!("could not {action}: {cause}"))
}

/// Runs `work`, and turns a panic in it into an error, so that a bug ends one task and not the whole batch.
pub fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(Error::bug()))
}

/// The offset of the first `word` in `source` that is neither part of a longer word nor after a `#` on its line.
fn find_word(source: &str, word: &str) -> Option<usize> {
    let is_boundary = |neighbour: Option<char>| neighbour.is_none_or(|c| !c.is_alphanumeric());
    source.match_indices(word).map(|(start, _)| start).find(|&start| {
        let line_before = source[..start].rsplit('\n').next().unwrap_or_default();
        let after = &source[start + word.len()..];
        !line_before.contains('#') && is_boundary(line_before.chars().last()) && is_boundary(after.chars().next())
    })
}

/// The last `count` lines that are not blank, without colours, each cut to a readable length.
pub fn last_lines(text: &str, count: usize) -> String {
    let text = console::strip_ansi_codes(text);
    let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    let cut = |line: &&str| line.trim_end().chars().take(300).collect::<String>();
    lines[lines.len().saturating_sub(count)..].iter().map(cut).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_caret_stands_under_its_column_after_tabs_and_wide_characters() {
        let shown =
            |line: &str, column| SourceLocation::new("a.yaml", &format!("first\n{line}\n"), 2, column).to_string();
        assert_eq!(shown("\t名前: x", Some(6)), " --> a.yaml:2:6\n  |\n2 |     名前: x\n  |           ^");
        assert_eq!(shown("  key: x", None), " --> a.yaml:2:3\n  |\n2 |   key: x\n  |   ^^^^^^");
    }

    proptest::proptest! {
        #![proptest_config(crate::model::seeded_config(500))]

        #[test]
        fn any_place_in_any_text_can_be_shown(
            text in "[ \t\r\na名\u{301}\u{1b}]{0,8}(x{190,210})?",
            line in 0..4usize,
            column in proptest::option::of(0..220usize),
        ) {
            let shown = SourceLocation::new("a.yaml", &text, line, column).to_string();
            proptest::prop_assert!(shown.contains("a.yaml:") && !shown.contains('\u{1b}'), "{shown}");
        }
    }
}

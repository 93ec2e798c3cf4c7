//! Reads an assignment: a prompt for an agent, with hidden checks that grade its work and a solution that passes them.
//!
//! It is the folder `assignments/NAME/`. The doc comments of the keys appear in the JSON Schema for `assignment.yaml`.

use super::harbor::HarborTrial;
use crate::diagnostic::{Error, Result};
use crate::files::{FileSet, FileSource};
use crate::model::Span;
use crate::stack::read_settings;
use crate::yaml;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::Read;

const DEFAULT_CHECK_TIMEOUT: Span = Span::seconds(300);

/// Where the checks run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "Grading")]
pub enum GradingMode {
    /// The saved files are loaded into a new worker.
    #[default]
    Fresh,
    /// The agent's own services are checked as it left them.
    Live,
    /// For work that labctl only copied in, such as the solution. It is loaded and checked in the worker that it is in,
    /// which saves starting another. Operators cannot choose this.
    #[serde(skip)]
    InPlace,
}

/// How the checks give their results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CheckFormat {
    /// Any of the others. A test tool's own report of a failure fails the work too.
    #[default]
    Auto,
    /// The Test Anything Protocol, on stdout.
    Tap,
    /// JUnit XML, on stdout or in the file `$LABCTL_JUNIT`.
    Junit,
    /// Only the exit status counts, whatever is printed.
    ExitStatus,
}

/// An assignment's settings, in `assignment.yaml` beside its prompt, checks and solution.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Assignment {
    #[serde(skip)]
    pub name: String,
    /// The text of `assignment.md`, which is a template.
    #[serde(skip)]
    pub prompt: String,
    /// Everything in the assignment's folder.
    #[serde(skip)]
    files: FileSet,
    /// The stack, unless `--stack` names another. The default is `harper`.
    pub stack: Option<String>,
    /// The assignment's place in a series of rising difficulty.
    pub tier: Option<u32>,
    /// How long the agent may work. The default is 30m.
    pub timeout: Option<Span>,
    /// How long the checks may take. The default is 5m.
    check_timeout: Option<Span>,
    pub check_format: CheckFormat,
    pub grading: GradingMode,
    /// A script in `solution/` that the reference agent runs, in place of copying that folder.
    pub solve: Option<String>,
    /// For each wrong solution in `wrong/`, the criteria that it must fail.
    pub wrong: BTreeMap<String, Vec<String>>,
    /// Set only by the import of a Harbor task.
    #[schemars(skip)]
    pub harbor: Option<HarborTrial>,
}

impl Assignment {
    /// Reads the assignment `name` from a lab's files, and checks that it has what it needs to be run.
    pub fn read(lab_files: &FileSet, name: &str) -> Result<Self> {
        let folder = format!("assignments/{name}");
        let missing = |file: &str| Error::bad_input(format!("the assignment `{name}` has no {folder}/{file}"));
        let Some(prompt) = lab_files.text(&format!("{folder}/assignment.md"))? else {
            return Err(missing("assignment.md"));
        };
        let settings_file = format!("{folder}/assignment.yaml");
        let settings: Self = read_settings(lab_files, &settings_file)?;
        let assignment = Self { name: name.into(), prompt, files: lab_files.folder(&folder), ..settings };

        if [assignment.timeout, assignment.check_timeout].contains(&Some(Span::seconds(0))) {
            return Err(Error::bad_input("a timeout must be longer than zero").about(settings_file));
        }
        let Some(checks_program) = assignment.files.get("checks/run") else {
            return Err(missing("checks/run").hint("that program grades the work"));
        };
        if !is_script_or_linux_program(checks_program) {
            let file = format!("{folder}/checks/run");
            let text = checks_program.read_text(&file).unwrap_or_default();
            if let Some(fence) = yaml::find_fence(&text) {
                return Err(fence.in_file(&file, &text));
            }
            let error = Error::bad_input(format!("{folder}/checks/run cannot be run"));
            return Err(error.hint("begin it with a line such as #!/bin/sh"));
        }
        if let Some(script) = &assignment.solve
            && assignment.solution().get(script).is_none()
        {
            return Err(missing(&format!("solution/{script}")));
        }
        Ok(assignment)
    }

    pub fn check_timeout(&self) -> Span {
        self.check_timeout.unwrap_or(DEFAULT_CHECK_TIMEOUT)
    }

    /// The files that the agent's work folder starts with.
    pub fn starter(&self) -> FileSet {
        self.files.folder("starter")
    }

    pub fn checks(&self) -> FileSet {
        self.files.folder("checks")
    }

    pub fn solution(&self) -> FileSet {
        self.files.folder("solution")
    }

    /// Each wrong solution by name: the right solution with `wrong/NAME/` laid over it. `validate` uses them to show
    /// that the checks catch mistakes.
    pub fn wrong_solutions(&self) -> Result<BTreeMap<String, FileSet>> {
        let folders = self.files.folder("wrong");
        let listed_names = self.wrong.keys().map(String::as_str);
        for name in folders.top_level_names().into_iter().chain(listed_names) {
            let has_files = !folders.folder(name).is_empty();
            let has_criteria = self.wrong.get(name).is_some_and(|criteria| !criteria.is_empty());
            if !has_files || !has_criteria {
                let error = Error::bad_input(format!("the wrong solution `{name}` of `{}` is incomplete", self.name));
                return Err(error.hint(format!(
                    "it needs files in wrong/{name}/, and the criteria that it fails under `wrong` in assignment.yaml"
                )));
            }
        }
        let mut solutions = BTreeMap::new();
        for name in self.wrong.keys() {
            let mut files = self.solution();
            files.insert_all("", &folders.folder(name));
            solutions.insert(name.clone(), files);
        }
        Ok(solutions)
    }
}

/// Whether the file begins with `#!`, or with the mark of an ELF program.
fn is_script_or_linux_program(file: &FileSource) -> bool {
    let mut start = Vec::new();
    let _ = file.open().and_then(|reader| reader.take(256).read_to_end(&mut start));
    start.starts_with(b"#!") || start.starts_with(b"\x7fELF")
}

//! Which of a lab's files a batch uses.

use super::assignment::Assignment;
use super::{Lab, harbor};
use crate::diagnostic::{Error, Result};
use crate::files::FileSet;
use crate::model::{AttemptId, Prices, Span};
use crate::stack::{Sandbox, Stack};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub const DEFAULT_STACK: &str = "harper";

/// What one variant of a batch is made from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    pub variant: String,
    /// Empty for blank workers.
    pub assignments: Vec<String>,
    /// Where the assignments that were given by path came from.
    pub paths: BTreeMap<String, PathBuf>,
    pub stack: Option<String>,
    pub sandbox: Option<Sandbox>,
    pub vars: serde_json::Map<String, serde_json::Value>,
    /// Text from `--set`, which wins over `vars`.
    pub set: BTreeMap<String, String>,
    pub hints: Option<String>,
    pub timeout: Option<Span>,
    pub agent: Option<String>,
    pub agent_command: Option<String>,
    pub model: Option<String>,
    pub base_url: Option<String>,
    pub prices: Option<Prices>,
    /// A folder of documentation, as the operator named it.
    pub docs: Option<String>,
    pub allow: Vec<String>,
    pub allow_private: Vec<String>,
    /// The attempt whose saved work the workers start with.
    pub from: Option<AttemptId>,
}

impl Selection {
    /// Adds an assignment by its name in the lab, or by the path of its folder.
    pub fn add_assignment(&mut self, lab: &Lab, given: &str) -> Result<()> {
        let known = lab.assignment_names();
        let folder = Path::new(given);
        let is_task = || ["assignment.md", harbor::MANIFEST].iter().any(|file| folder.join(file).is_file());
        let (name, path) = if known.iter().any(|name| name == given) {
            (given.to_owned(), None)
        } else if let Some(path) = folder.canonicalize().ok().filter(|_| is_task()) {
            (path.file_name().unwrap_or_default().to_string_lossy().into_owned(), Some(path))
        } else if given.contains('/') {
            return Err(Error::bad_input(format!(
                "{given} is not a folder with an assignment.md or a {}",
                harbor::MANIFEST
            )));
        } else {
            return Err(Error::unknown("assignment", given, known));
        };
        if self.assignments.contains(&name) {
            return Err(Error::bad_input(format!("two assignments are called `{name}`"))
                .hint("give each once, and use --repeat for more trials"));
        }
        self.paths.extend(path.map(|path| (name.clone(), path)));
        self.assignments.push(name);
        Ok(())
    }

    pub fn stack_for<'a>(&'a self, assignment: Option<&'a Assignment>) -> &'a str {
        self.stack.as_deref().or(assignment.and_then(|assignment| assignment.stack.as_deref())).unwrap_or(DEFAULT_STACK)
    }

    /// Where the variant's documentation is among a batch's inputs.
    pub fn docs_folder(&self) -> String {
        format!("docs/{}", Self::docs_name(&self.variant))
    }

    pub fn docs_name(variant: &str) -> String {
        variant.replace('/', "_")
    }

    /// Today's files for this selection, laid out as in a lab.
    pub fn gather(&self, lab: &Lab) -> Result<FileSet> {
        let (mut files, mut stacks) = (FileSet::default(), FileSet::default());
        files.mount("templates", &lab.files("templates")?);
        files.mount("agents", &lab.files("agents")?);
        stacks.mount("stacks", &lab.files("stacks")?);
        let mut wanted = Vec::new();
        for name in &self.assignments {
            files.mount("", &self.gather_assignment(lab, name)?);
            wanted.push(self.stack_for(Some(&Assignment::read(&files, name)?)).to_owned());
        }
        wanted.extend(self.assignments.is_empty().then(|| self.stack_for(None).to_owned()));
        for name in wanted {
            let file = Stack::file_name(&name);
            match stacks.get(&file) {
                Some(source) => files.insert(file, source.clone()),
                None if files.get(&file).is_some() => {}
                None => return Stack::read(&stacks, &name).map(|_| files),
            }
        }
        if let Some(given) = &self.docs {
            let folder = [lab.root().join("docs").join(given), lab.root().join(given)]
                .into_iter()
                .find(|folder| folder.is_dir());
            let docs = folder.map(|folder| FileSet::from_folder(&folder)).transpose()?.filter(|docs| !docs.is_empty());
            let missing = || {
                Error::bad_input(format!("there is no folder of documentation `{given}`"))
                    .suggesting(given, lab.names("docs"))
            };
            files.mount(&self.docs_folder(), &docs.ok_or_else(missing)?);
        }
        if let Some(name) = &self.hints {
            let known = lab.names("hints");
            if !known.contains(name) {
                return Err(
                    Error::bad_input(format!("there is no folder hints/{name} in the lab")).suggesting(name, known)
                );
            }
            let folder = format!("hints/{name}");
            files.mount(&folder, &lab.files(&folder)?);
        }
        Ok(files)
    }

    /// Today's files for one assignment. A Harbor task brings its own stack.
    pub fn gather_assignment(&self, lab: &Lab, name: &str) -> Result<FileSet> {
        let folder = format!("assignments/{name}");
        let found = self
            .paths
            .get(name)
            .map_or_else(|| lab.files(&folder), |path| super::tidy::tidy(&folder, &FileSet::from_folder(path)?))?;
        if found.get(harbor::MANIFEST).is_some() {
            let vars = self.vars.iter().map(|(key, value)| (key.clone(), crate::yaml::text_of(value)));
            return harbor::import(name, &found, &vars.chain(self.set.clone()).collect())
                .map_err(|error| error.about(format!("Harbor task `{name}`")));
        }
        let mut files = FileSet::default();
        files.mount(&folder, &found);
        Ok(files)
    }
}

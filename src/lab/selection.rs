//! Finds the files of a lab that one variant of a batch uses.
//!
//! The ledger stores a [`Selection`] as JSON, so the names of its fields must not change.

use super::assignment::Assignment;
use super::harbor::ImportOptions;
use super::normalise::normalise;
use super::search::FoundAssignment;
use super::{Lab, guidance, harbor};
use crate::diagnostic::{Error, Result};
use crate::files::{FileSet, ListingLimits, list_exactly};
use crate::guidance::{Docs, DocsUrl, Guidance, SKILLS_FOLDER};
use crate::model::{AttemptId, Prices, Span};
use crate::stack::{AllowedHosts, KernelSandbox, Stack, mentions_variable};
use crate::yaml;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

pub const DEFAULT_STACK: &str = "harper";

/// What the operator chose for one variant of a batch. It names files, and [`Self::gather`] finds them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    /// The variant's name.
    pub variant: String,
    /// The assignments' names. Empty for blank workers, which have no prompt and no checks.
    pub assignments: Vec<String>,
    /// The folder of each assignment that was given by path, by the assignment's name.
    pub paths: BTreeMap<String, PathBuf>,
    /// The assignments that were found in a folder or by a pattern. One of those that cannot be run is left out, and
    /// their images are built while the batch runs.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub found_together: BTreeSet<String>,
    pub stack: Option<String>,
    pub sandbox: Option<KernelSandbox>,
    /// Values from the plan for the stack's variables.
    pub vars: serde_json::Map<String, serde_json::Value>,
    /// Values from `--set`, as they were typed. They win over `vars`.
    pub set: BTreeMap<String, String>,
    /// The name of a folder in `hints/`.
    pub hints: Option<String>,
    /// How long an agent may work, in place of the assignment's own limit.
    pub timeout: Option<Span>,
    pub agent: Option<String>,
    /// A shell command to run as the agent, in place of a named `agent`.
    pub agent_command: Option<String>,
    /// A folder of existing work to grade, in place of an agent's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submission: Option<PathBuf>,
    pub model: Option<String>,
    /// The model's provider, in place of the agent's usual one.
    pub base_url: Option<String>,
    /// Set if the provider's host was not named by the operator, but is the agent's usual one or came from the
    /// environment.
    pub is_host_implied: bool,
    pub prices: Option<Prices>,
    /// A folder of documentation, as the operator named it.
    pub docs: Option<String>,
    /// The real site's address, under which the documentation is served.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub docs_url: Option<String>,
    /// Files of instructions, as the operator named them; likewise the skills.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub instructions: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skills: Vec<String>,
    /// The MCP servers, as the operator wrote them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mcp: Option<serde_json::Value>,
    /// Public hosts that the workspace may reach.
    pub allow: Vec<String>,
    /// Hosts with private addresses that it may reach.
    pub allow_private: Vec<String>,
    /// The attempt whose saved work the workers start with.
    pub from: Option<AttemptId>,
    /// The page, hint or skill that is taken from its guidance, for a plan's `ablate`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub without: Option<String>,
    /// Whether each trial hands in an earlier attempt's work, in place of an agent's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_replay: bool,
}

impl Selection {
    pub(super) fn add_assignment(&mut self, found: FoundAssignment) -> Result<()> {
        let FoundAssignment { name, path, is_one_of_many } = found;
        if self.assignments.contains(&name) {
            return Err(Error::bad_input(format!("two assignments are called `{name}`"))
                .hint("give each once, and use --repeat for more trials"));
        }
        if let Some(path) = path {
            self.paths.insert(name.clone(), path);
        }
        if is_one_of_many {
            self.found_together.insert(name.clone());
        }
        self.assignments.push(name);
        Ok(())
    }

    /// The name of the stack to use: the variant's, else the assignment's, else the default.
    pub fn stack_for<'a>(&'a self, assignment: Option<&'a Assignment>) -> &'a str {
        let assignment_stack = assignment.and_then(|assignment| assignment.stack.as_deref());
        self.stack.as_deref().or(assignment_stack).unwrap_or(DEFAULT_STACK)
    }

    /// Where the variant's documentation is among a batch's inputs.
    pub fn docs_folder(&self) -> String {
        format!("docs/{}", Self::docs_name(&self.variant))
    }

    /// The same for its instructions, skills and MCP servers.
    pub fn guidance_folder(&self) -> String {
        format!("guidance/{}", Self::docs_name(&self.variant))
    }

    pub fn docs_address(&self) -> Result<DocsUrl> {
        Ok(self.docs_url.as_deref().map(DocsUrl::parse).transpose()?.unwrap_or_default())
    }

    /// The variant's guidance among a batch's inputs.
    pub fn read_guidance(&self, files: &FileSet) -> Result<Guidance> {
        let url = self.docs_address()?;
        Ok(Guidance {
            hints: self.hints_among(files),
            docs: self.docs.is_some().then(|| Docs { files: files.folder(&self.docs_folder()), url }),
            ..Guidance::from_folder(&files.folder(&self.guidance_folder()))?
        })
    }

    /// The variant's name in a form that can be the name of one folder.
    pub fn docs_name(variant: &str) -> String {
        variant.replace('/', "_")
    }

    /// The files that this selection needs, as they are on disk at this moment, laid out as in a lab.
    pub fn gather(&self, lab: &Lab) -> Result<FileSet> {
        let mut files = FileSet::default();
        files.insert_all("templates", &lab.files("templates")?);
        files.insert_all("agents", &lab.files("agents")?);
        files.insert_all("", &lab.prices_file()?);
        let mut all_stacks = FileSet::default();
        all_stacks.insert_all("stacks", &lab.files("stacks")?);

        let mut stack_names = Vec::new();
        for name in &self.assignments {
            files.insert_all("", &self.gather_assignment(lab, name)?);
            let assignment = Assignment::read(&files, name)?;
            stack_names.push(self.stack_for(Some(&assignment)).to_owned());
        }
        if self.assignments.is_empty() {
            stack_names.push(self.stack_for(None).to_owned());
        }
        for name in stack_names {
            let file = Stack::file_name(&name);
            if let Some(source) = all_stacks.get(&file) {
                files.insert(file, source.clone());
            } else if files.get(&file).is_none() {
                // Neither the lab nor a Harbor task has this stack. Reading it fails, and names the stacks there are.
                Stack::read(&all_stacks, &name)?;
            }
        }

        let withheld = guidance::WithheldFolders::of(lab, self.paths.values());
        if let Some(given) = &self.docs {
            files.insert_all(&self.docs_folder(), &withheld.remove_from(&guidance::docs_files(lab, given)?));
        }
        if let Some(name) = &self.hints {
            files.insert_all(&format!("hints/{name}"), &guidance::hints_files(lab, name)?);
        }
        let own_folder = guidance::own_folder(lab, &self.instructions, &self.skills, self.mcp.as_ref())?;
        files.insert_all(&self.guidance_folder(), &withheld.remove_from(&own_folder));
        if let Some(path) = &self.submission {
            files.insert_all(&self.submission_folder(), &list_exactly(path, ListingLimits::BATCH, &[])?);
        }
        Ok(files)
    }

    /// The current files of one assignment, laid out as in a lab. A task in the format of Harbor, another harness, is
    /// converted, and brings a stack of its own.
    pub fn gather_assignment(&self, lab: &Lab, name: &str) -> Result<FileSet> {
        let folder = format!("assignments/{name}");
        let path = self.assignment_folder(lab, name);
        if path.join(harbor::MANIFEST).is_file() {
            let allowed = AllowedHosts { allow: self.allow.clone(), allow_private: self.allow_private.clone() };
            let options =
                ImportOptions { variables: self.variables_as_text(), allowed, is_sandboxed: self.sandbox.is_some() };
            return harbor::import(name, &path, &options).map_err(|error| error.about(format!("Harbor task `{name}`")));
        }
        let found = match self.paths.get(name) {
            Some(path) => normalise(&folder, &FileSet::from_folder(path)?)?,
            None => lab.files(&folder)?,
        };
        let mut files = FileSet::default();
        files.insert_all(&folder, &found);
        Ok(files)
    }

    /// Where the operator edits an assignment.
    pub fn assignment_folder(&self, lab: &Lab, name: &str) -> PathBuf {
        self.paths.get(name).cloned().unwrap_or_else(|| lab.root().join("assignments").join(name))
    }

    /// This variant's hints among a batch's inputs, if it has any.
    pub fn hints_among(&self, inputs: &FileSet) -> Option<FileSet> {
        self.hints.as_ref().map(|name| inputs.folder(&format!("hints/{name}")))
    }

    /// Where the operator keeps this variant's guidance, by the names `docs`, `hints`, `skills/NAME`, and `instructions/1.md`
    /// and so on.
    pub fn guidance_sources(&self, lab: &Lab) -> Result<BTreeMap<String, PathBuf>> {
        let mut sources = BTreeMap::new();
        if let Some(given) = &self.docs {
            sources.insert("docs".into(), guidance::docs_folder(lab, given)?);
        }
        if let Some(name) = &self.hints {
            sources.insert("hints".into(), lab.root().join("hints").join(name));
        }
        for (name, folder) in guidance::skill_folders_by_name(lab, &self.skills)? {
            sources.insert(format!("{SKILLS_FOLDER}/{name}"), folder);
        }
        for (number, given) in (1..).zip(&self.instructions) {
            sources.insert(format!("instructions/{number}.md"), guidance::instructions_path(lab, given)?);
        }
        Ok(sources)
    }

    /// Where the variant's submission is among a batch's inputs.
    pub fn submission_folder(&self) -> String {
        format!("submissions/{}", Self::docs_name(&self.variant))
    }

    /// Keeps only the variables that its assignments' stacks or prompts use. One that was meant for an assignment which it
    /// no longer has would be refused as unknown.
    pub fn remove_unused_variables(&mut self, files: &FileSet) -> Result<()> {
        let assignments =
            self.assignments.iter().map(|name| Assignment::read(files, name)).collect::<Result<Vec<_>>>()?;
        let mut names: BTreeSet<&str> = assignments.iter().map(|assignment| self.stack_for(Some(assignment))).collect();
        names.extend(assignments.is_empty().then(|| self.stack_for(None)));
        let stacks = names.into_iter().map(|name| Stack::read(files, name)).collect::<Result<Vec<_>>>()?;
        let is_used = |key: &str| {
            stacks.iter().any(|stack| stack.uses_variable(key))
                || assignments.iter().any(|assignment| mentions_variable(&assignment.prompt, key))
        };
        self.set.retain(|key, _| is_used(key));
        self.vars.retain(|key, _| is_used(key));
        Ok(())
    }

    /// `vars`, with `set` laid over them.
    fn variables_as_text(&self) -> BTreeMap<String, String> {
        let vars = self.vars.iter().map(|(key, value)| (key.clone(), yaml::text_of(value)));
        vars.chain(self.set.clone()).collect()
    }
}

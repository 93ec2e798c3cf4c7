//! Turns a task in Harbor's format into an assignment with a stack of its own.
//!
//! Harbor is another harness for coding agents. Its task is a folder with `task.toml`, `instruction.md`, `tests/`,
//! `environment/` and perhaps `solution/`. The result is laid out like a lab. What an ordinary assignment cannot say is
//! in a [`HarborTrial`].

mod compose_file;
mod confinement;
mod manifest;
mod network;
mod project;
mod scripts;
mod stacks;
mod task_files;
mod trial;
mod variables;

pub use manifest::MANIFEST;
pub use scripts::UNSET_PROXY_FOR_BUSYBOX;
pub use trial::{ARTIFACTS_FOLDER, Artifact, HarborTrial, Healthcheck, Hook};

use crate::diagnostic::{Error, Result};
use crate::files::{FileSet, FileSource, ListingLimits, list_exactly};
use crate::model::Span;
use crate::stack::AllowedHosts;
use crate::yaml;
use manifest::TaskManifest;
use serde_json::json;
use std::collections::BTreeMap;
use std::path::Path;
use variables::TaskVariables;

/// How long the tests may take if the task does not say. The agent then has no limit.
const DEFAULT_TESTS_TIMEOUT: Span = Span::seconds(600);

/// What the operator has chosen that bears on a task.
pub struct ImportOptions {
    /// The values from `--set` and the plan, which are the only source for a `${VARIABLE}` in the task.
    pub variables: BTreeMap<String, String>,
    pub allowed: AllowedHosts,
    /// Whether the workers run on a kernel of their own.
    pub is_sandboxed: bool,
}

/// A task that is being converted.
struct Task<'a> {
    name: &'a str,
    /// Its folder, by the canonical path.
    root: &'a Path,
    manifest: TaskManifest,
    options: &'a ImportOptions,
}

/// Converts the task `name`, which is in the folder `root`, into an assignment and its stacks, at their paths in a lab.
pub fn import(name: &str, root: &Path, options: &ImportOptions) -> Result<FileSet> {
    let root = &root.canonicalize().map_err(|cause| Error::bad_input(cause.to_string()))?;
    let manifest = TaskManifest::parse(&task_files::required_text(root, MANIFEST)?)?;
    let task = Task { name, root, manifest, options };
    let mut variables = TaskVariables::new(&options.variables);
    let mut trial = task.trial(&mut variables)?;

    let mut assignment = task.prompt_and_scripts(&mut variables)?;
    assignment.insert_all("starter", &task.starter()?);
    let tests = task_files::used_files(root, "tests")?;
    assignment.insert_all("checks/tests", &tests);
    let mut files = stacks::files(&task, &mut trial, &mut variables)?;
    if !trial.has_tests_in_image && tests.get("test.sh").is_none() {
        return Err(Error::bad_input("it has no tests/test.sh"));
    }

    let settings = json!({
        "stack": task.stack_name(),
        "grading": if trial.tests_stack.is_some() { "fresh" } else { "live" },
        "timeout": task.manifest.agent.timeout_sec.unwrap_or(Span::MAX),
        "check_timeout": task.manifest.verifier.timeout_sec.unwrap_or(DEFAULT_TESTS_TIMEOUT),
        "solve": assignment.get("solution/run").map(|_| "run"),
        "harbor": trial,
    });
    assignment.insert("assignment.yaml", FileSource::text(yaml::to_string(&settings)));
    files.insert_all(&format!("assignments/{name}"), &assignment);
    Ok(files)
}

impl Task<'_> {
    fn stack_name(&self) -> String {
        format!("harbor-{}", self.name)
    }

    /// The part of the trial that follows from the manifest alone.
    fn trial(&self, variables: &mut TaskVariables) -> Result<HarborTrial> {
        let TaskManifest { environment, verifier, artifacts, .. } = &self.manifest;
        let unknown_keys = self.manifest.unknown_keys().into_iter();
        let mut warnings: Vec<String> =
            unknown_keys.map(|key| format!("has the key `{key}`, which Harbor does not know and ignores")).collect();
        if !self.manifest.has_separate_verifier()
            && verifier.collect.iter().any(|hook| hook.command.contains("/logs/verifier"))
        {
            warnings.push(
                "has a `verifier.collect` that uses /logs/verifier, which labctl empties before the tests".into(),
            );
        }
        Ok(HarborTrial {
            healthcheck: environment.healthcheck.as_ref().map(Healthcheck::from_entry),
            hooks: verifier.collect.iter().map(Hook::from_entry).collect(),
            artifacts: Artifact::from_entries(artifacts)?,
            tests_user: verifier.user.as_ref().map(yaml::text_of),
            storage: environment.storage(),
            mcp_servers: trial::mcp_servers(&environment.mcp_servers, variables)?,
            skills_folder: environment.skills_dir.clone().filter(|folder| !folder.is_empty()),
            warnings,
            ..HarborTrial::default()
        })
    }

    /// The assignment's prompt, its solution, and the program of its checks.
    fn prompt_and_scripts(&self, variables: &mut TaskVariables) -> Result<FileSet> {
        let mut files = FileSet::default();
        let instruction = task_files::without_canary(&task_files::required_text(self.root, "instruction.md")?);
        files.insert("assignment.md", FileSource::text(escape_template_syntax(&instruction)));
        let script = scripts::run_tests(&variables.fill(&self.manifest.verifier.env)?)?;
        files.insert("checks/run", FileSource::text(script));

        let solution = task_files::used_files(self.root, "solution")?;
        if solution.get("solve.sh").is_some() {
            let script = scripts::run_solution(&variables.fill(&self.manifest.solution.env)?)?;
            files.insert("solution/run", FileSource::text(script));
            files.insert_all("solution/files", &solution);
        }
        Ok(files)
    }

    /// What Harbor copies into the work folder: all of `environment/`, if the image is ready-made and nothing there
    /// defines it.
    fn starter(&self) -> Result<FileSet> {
        let folder = self.root.join("environment");
        let defines_image = folder.join("Dockerfile").exists() || compose_file::find(&folder).is_some();
        if defines_image || !folder.canonicalize().is_ok_and(|real| real.starts_with(self.root) && real.is_dir()) {
            return Ok(FileSet::default());
        }
        list_exactly(&folder, ListingLimits::BATCH, &[])
    }
}

/// Escapes `text` so that minijinja renders it unchanged. labctl's prompts are templates, and Harbor's are plain text.
fn escape_template_syntax(text: &str) -> String {
    if ["{{", "{%", "{#"].iter().any(|opening| text.contains(opening)) {
        text.replace('{', "{{ '{' }}")
    } else {
        text.into()
    }
}

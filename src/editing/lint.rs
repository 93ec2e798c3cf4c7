//! Checks every stack, template, agent, assignment, plan, price and page of a lab, for `labctl lint`.
//!
//! It starts no worker, and so needs no container engine.

use super::lint_docs;
use crate::agent::AgentDefinition;
use crate::batch::{BatchDraft, parallel};
use crate::diagnostic::{Error, Result};
use crate::files::FileSet;
use crate::lab::{Lab, PRICES_FILE, Plan, Selection, guidance, harbor, read_prices};
use crate::ledger::BatchKind;
use crate::model::Cancel;
use crate::stack::{self, ComposeProject, Stack, WorkerIdentity};
use std::collections::{BTreeMap, BTreeSet};

/// What was found in a lab's files.
#[derive(Default)]
pub struct LintReport {
    pub errors: Vec<Error>,
    pub warnings: Vec<Error>,
    /// How many files were checked.
    pub files_checked: usize,
    /// The Compose file of each stack that passed labctl's own checks, by the stack's name.
    pub rendered: BTreeMap<String, String>,
}

/// Checks the whole lab. `check_with_compose` lets Docker Compose judge each project that passes labctl's own checks.
/// `further_docs` may name documentation that neither the lab nor a plan has.
pub fn lint(
    lab: &Lab,
    further_docs: Selection,
    check_with_compose: &dyn Fn(&ComposeProject) -> Result<()>,
) -> LintReport {
    let mut report = LintReport::default();
    let mut files = FileSet::default();
    for folder in ["templates", "stacks", "agents", "plans"] {
        match lab.files(folder) {
            Ok(contents) => files.insert_all(folder, &contents),
            Err(error) => report.errors.push(error),
        }
    }
    for name in file_stems(&files, "stacks", ".yaml") {
        let result = report.check_stack(&files, &name, check_with_compose);
        report.record(&files, &Stack::file_name(&name), result);
    }
    for name in file_stems(&files, "templates", ".j2") {
        let result = stack::check_syntax(&files.folder("templates"), &format!("{name}.j2"));
        report.record(&files, &format!("templates/{name}.j2"), result);
    }
    for name in file_stems(&files, "agents", ".yaml") {
        report.record(&files, &format!("agents/{name}.yaml"), check_agent(&files, &name));
    }
    match lab.prices_file() {
        Ok(prices) if prices.is_empty() => {}
        Ok(prices) => report.record(&prices, PRICES_FILE, read_prices(&prices).map(drop)),
        Err(error) => report.errors.push(error),
    }
    report.check_assignments(lab);
    let mut variants = vec![further_docs];
    for name in file_stems(&files, "plans", ".yaml") {
        let result = read_plan(lab, &name).map(|draft| {
            let as_warning = |text| Error::bad_input(text).about(format!("plans/{name}.yaml"));
            report.warnings.extend(draft.same_variants_warnings().into_iter().map(as_warning));
            variants.extend(draft.settings.variants);
        });
        report.record(&files, &format!("plans/{name}.yaml"), result);
    }
    report.check_docs(lab, &variants);
    report
}

impl LintReport {
    /// Counts `file` as checked, and adds its errors. One that has no line yet is looked up in the file's text.
    fn record(&mut self, files: &FileSet, file: &str, result: Result<()>) {
        self.files_checked += 1;
        let Err(errors) = result else { return };
        let text = files.text(file).ok().flatten().unwrap_or_default();
        for error in errors.into_separate_errors() {
            if !self.has_error(&error) {
                self.errors.push(error.within(file, &text));
            }
        }
    }

    /// Whether `error` would repeat one that is already listed. A mistake in a template is found again by everything
    /// that uses the template.
    fn has_error(&self, error: &Error) -> bool {
        self.errors.iter().any(|listed| {
            listed.to_string() == error.to_string() || (!error.has_place() && listed.message() == error.message())
        })
    }

    /// Renders a stack, keeping its warnings and its Compose file, and returns its errors.
    fn check_stack(
        &mut self,
        files: &FileSet,
        name: &str,
        check_with_compose: &dyn Fn(&ComposeProject) -> Result<()>,
    ) -> Result<()> {
        let stack = Stack::read(files, name)?;
        let inspection = stack.inspect(&WorkerIdentity::sample())?;
        for warning in &inspection.warnings {
            // Stacks that share a template give the same warnings.
            if !self.warnings.iter().any(|listed| listed.to_string() == warning.to_string()) {
                self.warnings.push(warning.clone());
            }
        }
        let project = stack.finish_project(&inspection)?;
        self.rendered.insert(name.into(), project.to_masked_yaml());
        check_with_compose(&project).map_err(|error| {
            let keys = keys_named_in(&error.summary(), &project);
            inspection.source_map.point_at_keys(error, &keys)
        })
    }

    /// Checks each folder of documentation once: those of `variants` at their addresses, and then the lab's others.
    fn check_docs(&mut self, lab: &Lab, variants: &[Selection]) {
        let in_lab =
            lab.subfolder_names("docs").into_iter().map(|name| Selection { docs: Some(name), ..Selection::default() });
        let in_lab: Vec<Selection> = in_lab.collect();
        let mut checked = BTreeSet::new();
        for (index, selection) in variants.iter().chain(&in_lab).enumerate() {
            let Some(given) = &selection.docs else { continue };
            if !checked.insert(guidance::docs_folder(lab, given).unwrap_or_else(|_| given.into())) {
                continue;
            }
            match selection.docs_address().and_then(|url| lint_docs::check(lab, given, url)) {
                Ok(warnings) => self.warnings.extend(warnings),
                Err(error) if index < variants.len() => self.errors.push(error),
                // Nothing uses it yet.
                Err(error) => self.warnings.push(error),
            }
        }
    }

    /// Checks every assignment, as many at once as there are CPUs.
    fn check_assignments(&mut self, lab: &Lab) {
        let names = lab.assignment_names();
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let results = parallel::run_jobs(&names, cpus, &Cancel::default(), |name| check_assignment(lab, name));
        for (name, result) in names.iter().zip(results) {
            let folder = format!("assignments/{name}");
            // The assignment's files are needed only to find the line of an error.
            let mut files = FileSet::default();
            if result.is_err() {
                files.insert_all(&folder, &lab.files(&folder).unwrap_or_default());
            }
            self.record(&files, &format!("{folder}/assignment.yaml"), result);
        }
    }
}

/// The names of the files in `folder` that end in `suffix`, without that suffix.
fn file_stems(files: &FileSet, folder: &str, suffix: &str) -> Vec<String> {
    files.folder(folder).iter().filter_map(|(name, _)| name.strip_suffix(suffix).map(str::to_owned)).collect()
}

fn check_agent(files: &FileSet, name: &str) -> Result<()> {
    let Some(agent) = AgentDefinition::read(files, name)? else { return Ok(()) };
    agent.guidance.check_paths()?;
    agent.provider.map_or(Ok(()), |provider| provider.check())
}

/// Reads an assignment as `labctl up` would, and checks that its wrong solutions are complete.
fn check_assignment(lab: &Lab, name: &str) -> Result<()> {
    // Whether a Harbor task may have the network that it asks for is decided when it is run.
    let is_task = lab.root().join("assignments").join(name).join(harbor::MANIFEST).is_file();
    let allow = if is_task { vec!["*".into()] } else { Vec::new() };
    let settings = Plan { assignments: vec![name.to_owned()], allow, ..Plan::default() }.resolve(lab)?;
    let draft = BatchDraft::read(lab, BatchKind::Up, settings)?;
    if let Some(assignment) = &draft.conditions[0].setup.assignment {
        assignment.wrong_solutions()?;
    }
    Ok(())
}

/// Reads a plan, and everything that it names, as `labctl run` would.
fn read_plan(lab: &Lab, name: &str) -> Result<BatchDraft> {
    let plan = Plan::read(lab, name)?.with_default_assignment();
    plan.named_runtime()?;
    BatchDraft::read(lab, BatchKind::Run, plan.resolve(lab)?)
}

/// Guesses which path of keys in `project` an error message of Docker Compose is about. Empty if it names none.
///
/// Compose gives its errors only as text. That text names a path such as `services.db`, and then perhaps a key that
/// Compose does not know there.
fn keys_named_in(message: &str, project: &ComposeProject) -> Vec<String> {
    let starts_path =
        |word: &str| ["services.", "networks.", "volumes."].iter().any(|section| word.starts_with(section));
    let words = message.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c));
    let candidates = words.skip_while(|word| !starts_path(word)).flat_map(|word| word.split('.'));
    let mut keys = Vec::new();
    let mut parent = &project.document;
    for candidate in candidates {
        if let Some(child) = parent.get(candidate) {
            keys.push(candidate.to_owned());
            parent = child;
        }
    }
    keys
}

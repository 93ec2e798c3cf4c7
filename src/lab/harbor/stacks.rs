//! Writes the stacks of a Harbor task: the agent's, and a second one if the tests run in a container of their own.

use super::manifest::{Environment, TaskManifest};
use super::network::Access;
use super::project::{ProjectSource, TaskProject};
use super::variables::TaskVariables;
use super::{HarborTrial, Task, compose_file, task_files};
use crate::diagnostic::{Error, Result};
use crate::files::{FileSet, FileSource};
use crate::model::Span;
use crate::stack::{HostsByPhase, Stack};
use crate::yaml;
use serde_json::{Map, Value, json};

/// The rules for stacks that a task's stack waives. Most tasks break them, so warnings would only be noise.
const WAIVED_RULES: [&str; 5] = ["root", "writable-root", "no-limits", "no-health-check", "floating-tag"];

/// One stack, before it is written.
struct TaskStack {
    name: String,
    project: TaskProject,
    ready_timeout: Span,
    /// What the task says of the network while the worker starts, while the agent works, and while the tests run.
    access: [Access; 3],
}

/// The stacks' files, at their paths in a lab. `trial` gets what it needs to know of them.
pub(super) fn files(task: &Task, trial: &mut HarborTrial, variables: &mut TaskVariables) -> Result<FileSet> {
    let mut stacks = vec![agents_stack(task, variables)?];
    if task.manifest.has_separate_verifier() {
        stacks.push(tests_stack(task, trial, variables)?);
    }
    let services = &stacks[0].project.document["services"];
    let used =
        trial.hooks.iter().map(|hook| &hook.service).chain(trial.artifacts.iter().map(|artifact| &artifact.service));
    if let Some(missing) = used.into_iter().find(|service| services.get(service).is_none()) {
        return Err(Error::bad_input(format!("it collects from the service `{missing}`, which it does not have")));
    }

    let mut files = FileSet::default();
    for stack in stacks {
        trial.warnings.extend(stack.project.warnings.clone());
        trial.warnings.extend(stack.network_warnings(task));
        files.insert_all("", &stack.into_files(task, variables)?);
    }
    trial.warnings.sort();
    trial.warnings.dedup();
    Ok(files)
}

fn agents_stack(task: &Task, variables: &mut TaskVariables) -> Result<TaskStack> {
    let TaskManifest { environment, agent, verifier, .. } = &task.manifest;
    let source = ProjectSource {
        root: task.root,
        folder: &task.root.join("environment"),
        environment,
        user: agent.user.as_ref().map(yaml::text_of),
        destination: &format!("harbor/{}", task.name),
        is_sandboxed: task.options.is_sandboxed,
    };
    let usual = Access::of_environment("environment", environment)?;
    let for_agent = usual.overridden_by("agent", agent.network_mode, agent.allowed_hosts.as_deref())?;
    let for_tests = if task.manifest.has_separate_verifier() {
        usual.clone()
    } else {
        usual.overridden_by("verifier", verifier.network_mode, verifier.allowed_hosts.as_deref())?
    };
    TaskStack::read(task.stack_name(), &source, [usual, for_agent, for_tests], variables)
}

/// The stack for tests in a container of their own. Its image is the one that `[verifier.environment]` names, or is
/// built from `tests/`. Failing both, it is the agent's, and the tests are copied in.
fn tests_stack(task: &Task, trial: &mut HarborTrial, variables: &mut TaskVariables) -> Result<TaskStack> {
    let TaskManifest { environment: agents, verifier, .. } = &task.manifest;
    let tests = task.root.join("tests");
    let own_image = verifier.environment.as_ref().and_then(|environment| environment.docker_image.clone());
    trial.has_tests_in_image =
        own_image.is_some() || tests.join("Dockerfile").is_file() || compose_file::find(&tests).is_some();
    let mut environment: Environment = verifier.environment.as_ref().unwrap_or(agents).clone();
    environment.docker_image = if trial.has_tests_in_image { own_image } else { agents.docker_image.clone() };

    // A batch pins an image by the path that it is built from, and a regrade must not get that of older tests.
    let version = task_files::used_files(task.root, "tests")?.digest()?;
    let source = ProjectSource {
        root: task.root,
        folder: &if trial.has_tests_in_image { tests } else { task.root.join("environment") },
        environment: &environment,
        user: None,
        destination: &format!("harbor/{}/tests-{}", task.name, &version[..8]),
        is_sandboxed: task.options.is_sandboxed,
    };
    let usual = Access::of_environment("verifier.environment", &environment)?;
    let for_tests = usual.overridden_by("verifier", verifier.network_mode, verifier.allowed_hosts.as_deref())?;
    let name = format!("{}.tests", task.stack_name());
    trial.tests_stack = Some(name.clone());
    TaskStack::read(name, &source, [usual, for_tests.clone(), for_tests], variables)
}

impl TaskStack {
    fn read(name: String, source: &ProjectSource, access: [Access; 3], variables: &mut TaskVariables) -> Result<Self> {
        let project = source.read(variables)?;
        let access = if project.has_no_network { [Access::None, Access::None, Access::None] } else { access };
        Ok(Self { name, project, ready_timeout: source.build_timeout(), access })
    }

    /// Says where the task gets less of the network than Harbor would give it.
    fn network_warnings(&self, task: &Task) -> Vec<String> {
        let allowed = &task.options.allowed;
        let mut warnings = Vec::new();
        if allowed.is_empty() && self.access.contains(&Access::Unstated) {
            warnings.push(
                "says nothing of the network, which Harbor makes public; here it has none without --allow '*'".into(),
            );
        }
        for host in self.access.iter().flat_map(|access| access.hosts_not_granted(allowed)) {
            warnings.push(format!("asks to reach {host}, which --allow does not cover"));
        }
        let has_other_services =
            self.project.document["services"].as_object().is_some_and(|services| services.len() > 1);
        if has_other_services && !allowed.is_empty() && self.access.iter().any(|access| *access != Access::None) {
            warnings.push("has other services than `main`, and those reach no outside host".into());
        }
        warnings
    }

    /// The stack's file, its template and the files that its services need. The Compose project is the stack's variable
    /// `compose`, and the template only prints each of its sections.
    fn into_files(self, task: &Task, variables: &TaskVariables) -> Result<FileSet> {
        let [start, agent, checks] = self.access.map(|access| access.grant(&task.options.allowed));
        let phases = HostsByPhase { start: start?, agent: agent?, checks: checks? };
        let TaskProject { document, mut files, .. } = self.project;
        let template_name = format!("{}.yaml.j2", self.name);
        let sections = document.as_object().into_iter().flat_map(Map::keys);
        let template = sections.map(|section| format!("{section}: {{{{ vars.compose.{section} }}}}\n")).collect();
        files.insert(&template_name, FileSource::text(template));

        let mut vars: Value = json!(variables.used);
        vars["compose"] = document;
        let settings = json!({
            "template": template_name, "ready_timeout": self.ready_timeout, "vars": vars,
            "phases": phases, "waive": WAIVED_RULES,
        });
        let mut in_lab = FileSet::default();
        in_lab.insert_all(&Stack::own_templates_folder(&self.name), &files);
        in_lab.insert(Stack::file_name(&self.name), FileSource::text(yaml::to_string(&settings)));
        Ok(in_lab)
    }
}

//! Turns an ordinary Compose file into a stack and its template, for `labctl init --from`.
//!
//! Each service is to see what it saw under Compose. Many workers run one stack at once, each isolated from the host,
//! so some things cannot stay, such as published ports. The operator is told of each change.

use super::compose_variables::{self, ProjectWithVariables};
use super::scaffold::{check_name, with_schemas};
use super::{passwords, template_text};
use crate::diagnostic::{Error, Result};
use crate::files::{FileSet, FileSource};
use crate::lab::Lab;
use crate::lab::compose::{Adapter, ComposeSource, Origin};
use crate::stack::{DOCS, GATEWAY, Stack, WORKSPACE};
use crate::yaml;
use serde_json::json;
use std::path::Path;

/// A stack that was made from a Compose file.
pub struct ImportedStack {
    /// The files to add to the lab.
    pub files: FileSet,
    /// A sentence for the operator on each thing that had to change.
    pub changes: Vec<String>,
}

/// Converts the Compose file at `path` into a stack called `name`, without writing anything.
pub fn import(lab: &Lab, path: &Path, name: &str) -> Result<ImportedStack> {
    check_name(name)?;
    let template = format!("{name}.yaml.j2");
    let templates = lab.files("templates")?;
    let has_templates = templates.get(&template).is_some() || !templates.folder(name).is_empty();
    if has_templates || lab.files("stacks")?.get(&format!("{name}.yaml")).is_some() {
        return Err(Error::bad_input(format!("there is already a stack or template `{name}`"))
            .hint("choose another with --stack"));
    }

    let source = ComposeSource::find(path)?;
    let ProjectWithVariables { document, vars, changes: variable_changes } = compose_variables::resolve(&source)?;
    if document["services"].as_object().is_none_or(|services| services.is_empty()) {
        return Err(Error::bad_input(format!("{} has no service that Compose would start", path.display()))
            .hint("if they all have `profiles`, name one as COMPOSE_PROFILES in a file .env beside it"));
    }
    let mut adapter = Adapter::new(document, Origin::Operator { lab: lab.root() }, &source.folder, name);
    adapter.changes = describe_sources(&source);
    adapter.carry_over()?;
    ensure_workspace(&mut adapter);
    adapter.mend_breaches();
    warn_of_what_cannot_work(&mut adapter);
    adapter.changes.extend(variable_changes);
    adapter.changes.extend(passwords::describe(&adapter.document, &vars, adapter.files()));

    let mut files = FileSet::default();
    files.insert_all("templates", adapter.files());
    let stack = json!({"template": template, "vars": vars});
    files.insert(Stack::file_name(name), FileSource::text(yaml::to_string(&stack)));
    files.insert(format!("templates/{template}"), FileSource::text(template_text::write(adapter.document)));
    Ok(ImportedStack { files: with_schemas(files)?, changes: adapter.changes })
}

/// Says which files beside the Compose file have been used.
fn describe_sources(source: &ComposeSource) -> Vec<String> {
    let name = |path: &Path| path.strip_prefix(&source.folder).unwrap_or(path).display().to_string();
    let mut notes: Vec<String> = source.files[1..].iter().map(|file| format!("merged {}", name(file))).collect();
    if let Some(file) = source.unmerged_override() {
        notes.push(format!("did not merge {file}, which Compose merges only with its default file"));
    }
    if source.folder.join(".env").is_file() {
        notes.push("took the variables' values from .env, and none from your shell".into());
    }
    notes
}

/// Adds the service in which the agent runs, and its work folder, if either is missing.
fn ensure_workspace(adapter: &mut Adapter) {
    let project = adapter.snapshot();
    if project.workspace().keys.is_null() {
        // It joins every network, so that the agent can reach every service.
        let mut networks: Vec<&str> = project.section("networks").map(|(name, _)| name.as_str()).collect();
        if !networks.contains(&"default") {
            networks.push("default");
        }
        adapter.document["services"][WORKSPACE] =
            json!({"build": "workspace", "command": ["sleep", "2147483647"], "init": true, "networks": networks});
        adapter.changes.push("added the service `workspace`, in which the agent runs".into());
    }
    if !project.workspace().has("working_dir") {
        adapter.document["services"][WORKSPACE]["working_dir"] = "/work".into();
        adapter.changes.push("made /work the work folder, as the workspace's `working_dir`".into());
    }
}

/// Names what stays in the template although it will not work as it did.
fn warn_of_what_cannot_work(adapter: &mut Adapter) {
    for service in adapter.snapshot().services() {
        let name = service.name;
        if [GATEWAY, DOCS].contains(&name) {
            adapter.changes.push(format!(
                "rename the service `{name}` before you use a model, --allow or --docs, for which labctl adds one of that name"
            ));
        }
        if service.keys.to_string().contains("host.docker.internal") {
            adapter
                .changes
                .push(format!("`{name}` mentions host.docker.internal, but no worker can reach the engine's machine"));
        }
        if service.has("develop") {
            adapter.changes.push(format!("`services.{name}.develop` has no effect, since a worker's files are frozen"));
        }
    }
}

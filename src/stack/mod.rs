//! Turns a stack into one worker's Compose project.

mod advice;
mod gateway;
pub mod interpolation;
mod jinja;
mod placeholder;
pub mod policy;
mod project;
mod render;
mod rule;
mod secrets;
mod service;

pub use gateway::{Additions, DOCS, DOCS_FOLDER, DOCS_URL, EGRESS, GATEWAY, INSTALL_KEY, Provider};
pub use jinja::check_syntax;
pub use project::{Capacity, Project, SUPPLIES, WORKSPACE};
pub use render::Identity;
pub use rule::Rule;
pub use secrets::Secrets;
pub use service::{Mount, MountKind, Service, literal};

use crate::diagnostic::{Error, Result};
use crate::files::{Caps, FileSet};
use crate::model::{RuntimeKind, Span};
use crate::yaml;
use serde::Deserialize;
use serde_json::{Map, Value};
use std::collections::BTreeMap;

/// A template with its values and policy: the file `stacks/NAME.yaml`.
#[derive(Clone, Debug, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stack {
    #[serde(skip)]
    pub name: String,
    /// Everything below `templates/`.
    #[serde(skip)]
    pub templates: FileSet,
    template: String,
    #[serde(default)]
    pub vars: Map<String, Value>,
    pub runtime: Option<RuntimeKind>,
    /// Runs the services on a kernel of their own.
    pub sandbox: Option<Sandbox>,
    /// Starts no more workers at once than there are CPUs, for services that compute hard to start.
    #[serde(default)]
    pub stagger: bool,
    #[serde(default = "default_ready_timeout")]
    pub ready_timeout: Span,
    /// Makes the services take up the work folder, before fresh grading.
    pub load: Option<String>,
    /// Proves that the stack works, before an agent is paid for.
    pub preflight: Option<String>,
    /// Does once what every worker would otherwise do as it starts.
    pub prepare: Option<Preparation>,
    /// What `prepare` has printed, or nothing yet.
    #[serde(skip)]
    pub prepared: String,
    /// Commands whose output a batch pins, by name.
    #[serde(default)]
    pub versions: BTreeMap<String, String>,
    #[serde(default)]
    pub save: Caps,
    /// The public hosts that the workspace may reach through its gateway.
    #[serde(default)]
    pub allow: Vec<String>,
    /// The hosts that it may reach even though their addresses are private.
    #[serde(default)]
    pub allow_private: Vec<String>,
    /// Addresses for names that the gateway's DNS does not know.
    #[serde(default)]
    hosts: BTreeMap<String, String>,
    /// The rules of the policy that this stack may break. Each result records them.
    #[serde(default)]
    pub waive: Vec<Rule>,
    #[serde(skip)]
    pub additions: Additions,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    serde::Serialize,
    Deserialize,
    schemars::JsonSchema,
    clap::ValueEnum,
    strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Sandbox {
    Runsc,
    Kata,
}

/// A command for a throwaway worker, whose output later workers get as the template's `prepared`.
#[derive(Clone, Debug, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Preparation {
    pub service: String,
    pub command: String,
    /// A file in `templates/` that the command gets on stdin.
    pub input: Option<String>,
}

fn default_ready_timeout() -> Span {
    Span::seconds(120)
}

impl Stack {
    pub fn file_name(name: &str) -> String {
        format!("stacks/{name}.yaml")
    }

    /// Reads a stack from a lab's files.
    pub fn read(files: &FileSet, name: &str) -> Result<Self> {
        let file = Self::file_name(name);
        let Some(text) = files.text(&file)? else {
            let stacks = files.folder("stacks");
            return Err(Error::unknown(
                "stack",
                name,
                stacks.iter().filter_map(|(file, _)| file.strip_suffix(".yaml")),
            ));
        };
        let mut stack =
            Self { name: name.into(), templates: files.folder("templates"), ..yaml::read_file(&file, &text)? };
        stack.template = stack.template.trim_start_matches("templates/").to_owned();
        if stack.templates.get(&stack.template).is_none() {
            let known = stack.templates.iter().map(|(name, _)| name).filter(|name| name.ends_with(".j2"));
            return Err(Error::unknown("template", &stack.template, known).within(&file, &text));
        }
        let input = stack.prepare.as_ref().and_then(|prepare| prepare.input.as_ref());
        if let Some(input) = input.filter(|input| stack.templates.get(input).is_none()) {
            let known = stack.templates.iter().map(|(name, _)| name);
            return Err(Error::unknown("template", input, known).within(&file, &text));
        }
        Ok(stack)
    }

    /// Whether setting `key` could change anything.
    pub fn knows(&self, key: &str) -> bool {
        let mentions =
            |name| self.templates.text(name).ok().flatten().is_some_and(|text| mentions_variable(&text, key));
        self.vars.contains_key(key) || self.templates.iter().any(|(name, _)| mentions(name))
    }

    /// Sets a variable from the command line. Only text that prints back the same is a number or a truth value.
    pub fn set(&mut self, key: &str, text: &str) {
        let is_text = self.vars.get(key).is_some_and(Value::is_string);
        let typed = serde_json::from_str::<Value>(text)
            .ok()
            .filter(|value| (value.is_number() || value.is_boolean()) && !is_text);
        let typed = typed.filter(|value| serde_json::to_string(value).is_ok_and(|printed| printed == text));
        self.vars.insert(key.into(), typed.unwrap_or_else(|| text.into()));
    }

    pub fn inspect(&self, worker: &Identity) -> Result<render::Inspection<'_>> {
        render::inspect(self, worker)
    }

    pub fn render(&self, worker: &Identity) -> Result<Project> {
        self.complete(&self.inspect(worker)?)
    }

    /// The project with labctl's own additions, unless the policy refuses it.
    pub fn complete(&self, inspection: &render::Inspection) -> Result<Project> {
        if !inspection.errors.is_empty() {
            return Err(Error::all(inspection.errors.clone()));
        }
        let mut project = inspection.project.clone();
        let services = || project.services().map(|service| service.name);
        if let Some(prepare) = self.prepare.as_ref().filter(|prepare| !services().any(|name| name == prepare.service)) {
            let error = Error::unknown("service", &prepare.service, services());
            return Err(error.about(format!("`prepare` in {}", Self::file_name(&self.name))));
        }
        // Before the gateway is added, which runs none of the agent's code and needs the engine's DNS.
        if let Some(sandbox) = self.sandbox {
            project.document["services"]
                .as_object_mut()
                .into_iter()
                .flat_map(Map::values_mut)
                .for_each(|keys| keys["runtime"] = sandbox.to_string().into());
        }
        let hosts = gateway::Hosts { allow: &self.allow, allow_private: &self.allow_private, addresses: &self.hosts };
        gateway::add(&mut project, &hosts, &self.additions)?;
        Ok(project)
    }

    pub fn renders_like(&self, other: &Self) -> bool {
        (&self.name, &self.vars, &self.additions) == (&other.name, &other.vars, &other.additions)
    }

    /// What the `prepare` command reads.
    pub fn preparation_input(&self) -> Result<String> {
        let input = self.prepare.as_ref().and_then(|prepare| prepare.input.as_ref());
        Ok(input.map(|input| self.templates.text(input)).transpose()?.flatten().unwrap_or_default())
    }

    /// Renders prose, such as a prompt, which may include the lab's templates.
    pub fn render_text(&self, file: &str, source: &str, variables: Value) -> Result<String> {
        let environment = jinja::environment(&self.templates);
        let rendered =
            environment.template_from_named_str(file, source).and_then(|template| jinja::render(&template, &variables));
        rendered.map(|(text, _)| text).map_err(|error| jinja::explain(&error, file, &variables))
    }
}

pub fn mentions_variable(text: &str, key: &str) -> bool {
    let continues_name = |rest: &str| rest.starts_with(|c: char| c.is_alphanumeric() || c == '_');
    let dotted = format!("vars.{key}");
    text.match_indices(&dotted).any(|(start, _)| !continues_name(&text[start + dotted.len()..]))
        || text.contains(&format!("vars[\"{key}\"]"))
        || text.contains(&format!("vars['{key}']"))
}

#[cfg(test)]
mod tests;

//! Turns a stack into one worker's Compose project.
//!
//! A stack is a Jinja template with the values to fill into it. [`Stack::render`] renders the template to a Compose
//! file, checks that file against the [`policy`], and adds labctl's own services, such as the gateway through which a
//! worker reaches the outside.

mod gateway;
pub mod interpolation;
mod jinja;
mod jinja_error;
mod mount;
mod phases;
mod placeholder;
pub mod policy;
mod project;
mod provider;
mod render;
mod scalar;
mod secrets;
mod service;
mod settings_file;
mod source_map;
mod upstream_proxy;

pub use gateway::{
    CERTIFICATES_FILE, DOCS, DOCS_FOLDER, EARLIER_CERTIFICATES_VARIABLE, EGRESS_NETWORK, ENGINE_HOST, GATEWAY,
    INSTALL_KEY, MeterSettings, StackAdditions,
};
pub use jinja::check_syntax;
pub use mount::{Mount, MountKind};
pub use phases::{AllowedHosts, HostsByPhase, NetworkPhase, PHASE_FILE};
pub use placeholder::escape_dollars;
pub use policy::PolicyRule;
pub use project::{AGENT_KEY, BUILD_TIMEOUT_KEY, Capacity, ComposeProject, MAY_EXIT_KEY, SUPPLIES_FOLDER, WORKSPACE};
pub use provider::{ModelProvider, is_same_host};
pub use render::WorkerIdentity;
pub use scalar::literal;
pub use secrets::Secrets;
pub use service::ComposeService;
pub use settings_file::read_settings;

use crate::diagnostic::{Error, Result};
use crate::files::{FileSet, FileSource, SaveLimits};
use crate::model::{RuntimeKind, Span};
use gateway::GatewayHosts;
use render::Inspection;
use serde::Deserialize;
use serde_json::{Map, Value};
use std::collections::BTreeMap;

/// A template with its values and policy: the file `stacks/NAME.yaml`.
#[derive(Clone, Debug, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stack {
    #[serde(skip)]
    pub name: String,
    /// Every file below the lab's `templates/`, with those that only this stack has.
    #[serde(skip)]
    pub templates: FileSet,
    /// The file in `templates/` that renders to a Compose file.
    template: String,
    /// The values that the template reads as `vars`.
    #[serde(default)]
    pub vars: Map<String, Value>,
    /// What the workers run on, unless a flag names another runtime.
    pub runtime: Option<RuntimeKind>,
    /// Runs the services on a kernel of their own.
    pub sandbox: Option<KernelSandbox>,
    /// Starts no more workers at once than there are CPUs. Use it for services that need much CPU to start.
    #[serde(default)]
    pub stagger: bool,
    /// How long a worker may take to be created, and again to get ready.
    #[serde(default = "default_ready_timeout")]
    pub ready_timeout: Span,
    /// A command that makes the services load what is in the work folder. It runs before grading in a fresh worker.
    pub load: Option<String>,
    /// A command that must pass in a throwaway worker, to prove that the stack works before an agent is paid for.
    pub preflight: Option<String>,
    /// A command that does once what every worker would otherwise do as it starts.
    pub prepare: Option<Preparation>,
    /// What the `prepare` command printed. Empty until it has run.
    #[serde(skip)]
    pub prepared: String,
    /// Commands that each print a version, by name. A batch pins their output.
    #[serde(default)]
    pub versions: BTreeMap<String, String>,
    /// The limits on how much of the work folder is saved.
    #[serde(default)]
    pub save: SaveLimits,
    /// The public hosts that the workspace may reach through its gateway.
    #[serde(default)]
    pub allow: Vec<String>,
    /// The hosts that the workspace may reach even though their addresses are private.
    #[serde(default)]
    pub allow_private: Vec<String>,
    /// For the stack of a Harbor task: what may be reached in each phase. It takes the place of the two lists above.
    #[schemars(skip)]
    phases: Option<HostsByPhase>,
    /// Addresses for names that the gateway's DNS does not know.
    #[serde(default)]
    hosts: BTreeMap<String, String>,
    /// The rules of the policy that this stack may break. Each result records them.
    #[serde(default)]
    pub waive: Vec<PolicyRule>,
    #[serde(skip)]
    pub additions: StackAdditions,
}

/// What gives a container a kernel of its own: gVisor (`runsc`) or Kata Containers (`kata`).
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
#[schemars(rename = "Sandbox")]
pub enum KernelSandbox {
    Runsc,
    Kata,
}

/// A command that runs once in a throwaway worker. Later workers get its output as the template's `prepared`.
#[derive(Clone, Debug, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Preparation {
    /// The service in which the command runs.
    pub service: String,
    pub command: String,
    /// A file in `templates/` that the command gets on stdin.
    pub input: Option<String>,
}

fn default_ready_timeout() -> Span {
    Span::seconds(120)
}

impl Stack {
    /// The path of a stack's file within its lab.
    pub fn file_name(name: &str) -> String {
        format!("stacks/{name}.yaml")
    }

    /// Where a batch's inputs have the templates that only this stack sees, which are those of a Harbor task.
    pub fn own_templates_folder(name: &str) -> String {
        format!("stacks/{name}")
    }

    /// Reads a stack from a lab's files, and checks that the template files which it names exist.
    pub fn read(files: &FileSet, name: &str) -> Result<Self> {
        let file = Self::file_name(name);
        let Some(text) = files.text(&file)? else {
            let stacks = files.folder("stacks");
            let known = stacks.iter().filter_map(|(file, _)| file.strip_suffix(".yaml"));
            return Err(Error::unknown("stack", name, known));
        };
        let mut templates = files.folder("templates");
        templates.insert_all("", &files.folder(&Self::own_templates_folder(name)));
        let mut stack = Self { name: name.into(), templates, ..read_settings(files, &file)? };
        stack.template = stack.template.trim_start_matches("templates/").to_owned();
        if stack.templates.get(&stack.template).is_none() {
            let known = stack.templates.iter().map(|(name, _)| name).filter(|name| name.ends_with(".j2"));
            return Err(Error::unknown("template", &stack.template, known).within(&file, &text));
        }
        if let Some(input) = stack.preparation_input_file()
            && stack.templates.get(input).is_none()
        {
            let known = stack.templates.iter().map(|(name, _)| name);
            return Err(Error::unknown("template", input, known).within(&file, &text));
        }
        Ok(stack)
    }

    /// Whether the stack sets the variable `key` or any template mentions it, so that setting it could have an effect.
    pub fn uses_variable(&self, key: &str) -> bool {
        let is_mentioned_in =
            |name| self.templates.text(name).ok().flatten().is_some_and(|text| mentions_variable(&text, key));
        self.vars.contains_key(key) || self.templates.iter().any(|(name, _)| is_mentioned_in(name))
    }

    /// Sets a variable to text from the command line.
    ///
    /// The text becomes a number or a boolean if it is written as one, unless the variable already holds a string.
    pub fn set(&mut self, key: &str, text: &str) {
        let holds_string = self.vars.get(key).is_some_and(Value::is_string);
        let typed = if holds_string { None } else { exact_number_or_boolean(text) };
        self.vars.insert(key.into(), typed.unwrap_or_else(|| text.into()));
    }

    /// Makes the project that `worker` runs: [`Self::inspect`] followed by [`Self::complete`].
    pub fn render(&self, worker: &WorkerIdentity) -> Result<ComposeProject> {
        self.finish_project(&self.inspect(worker)?)
    }

    /// Renders the template and checks it against the policy. A breach is listed in the result, and is no `Err`.
    pub fn inspect(&self, worker: &WorkerIdentity) -> Result<Inspection<'_>> {
        render::inspect(self, worker)
    }

    /// Returns the inspected project with labctl's own additions. Fails if the inspection found errors.
    pub fn finish_project(&self, inspection: &Inspection) -> Result<ComposeProject> {
        if !inspection.errors.is_empty() {
            return Err(Error::all(inspection.errors.clone()));
        }
        let mut project = inspection.project.clone();
        self.check_preparation_service(&project)?;
        // The gateway is added afterwards, and so is not sandboxed. It runs none of the agent's code, and it needs the
        // container engine's DNS.
        if let Some(sandbox) = self.sandbox {
            for service in project.services_mut() {
                service["runtime"] = sandbox.to_string().into();
            }
        }
        if self.additions.docs_url.as_ref().is_some_and(|url| url.real_host().is_some())
            && !self.gateway_runs("docs/main.cjs")
        {
            return Err(Error::bad_input("the lab's own templates/gateway/start cannot serve the docs at `docs-url`")
                .hint("delete it to use the shipped one"));
        }
        let hosts =
            GatewayHosts { allowed: self.allowed_hosts(), phases: self.phases.as_ref(), addresses: &self.hosts };
        gateway::add(&mut project, &hosts, &self.additions)?;
        Ok(project)
    }

    /// Every host that the workspace may reach at some time.
    fn allowed_hosts(&self) -> AllowedHosts {
        let listed = AllowedHosts { allow: self.allow.clone(), allow_private: self.allow_private.clone() };
        self.phases.as_ref().map_or(listed, HostsByPhase::in_any_phase)
    }

    /// Whether some port of `host` is among those.
    pub fn may_allow(&self, host: &str) -> bool {
        self.allowed_hosts().entries().filter_map(|entry| entry.split(':').next()).any(|allowed| {
            allowed.eq_ignore_ascii_case(host) || allowed.strip_prefix('*').is_some_and(|suffix| host.ends_with(suffix))
        })
    }

    /// Checks that the project has the service in which the `prepare` command is to run.
    fn check_preparation_service(&self, project: &ComposeProject) -> Result<()> {
        let Some(prepare) = &self.prepare else { return Ok(()) };
        let names: Vec<&str> = project.services().map(|service| service.name).collect();
        if names.contains(&prepare.service.as_str()) {
            return Ok(());
        }
        let error = Error::unknown("service", &prepare.service, names);
        Err(error.about(format!("`prepare` in {}", Self::file_name(&self.name))))
    }

    /// Whether the gateway of these templates meters the model. An operator's own version of it may not.
    pub fn has_metering_gateway(&self) -> bool {
        self.gateway_runs("model/main.cjs")
    }

    fn gateway_runs(&self, program: &str) -> bool {
        self.templates.text("gateway/start").ok().flatten().is_some_and(|start| start.contains(program))
    }

    /// A stack with this one's gateway for `provider`, and none of its services. It is quick to start, and is for
    /// testing the way to the provider.
    pub fn with_gateway_only(&self, provider: ModelProvider) -> Self {
        const TEMPLATE: &str = "gateway-only.yaml.j2";
        let mut templates = self.templates.clone();
        templates.insert(TEMPLATE, FileSource::text(include_str!("gateway-only.yaml.j2").into()));
        let additions = StackAdditions { provider: Some(provider), ..StackAdditions::default() };
        Self { templates, template: TEMPLATE.into(), additions, prepare: None, sandbox: None, ..self.clone() }
    }

    /// Whether `other` is the same stack with the same values and additions.
    pub fn renders_like(&self, other: &Self) -> bool {
        self.name == other.name && self.vars == other.vars && self.additions == other.additions
    }

    /// The text that the `prepare` command gets on stdin. Empty if it names no input file.
    pub fn preparation_input(&self) -> Result<String> {
        let Some(file) = self.preparation_input_file() else { return Ok(String::new()) };
        Ok(self.templates.text(file)?.unwrap_or_default())
    }

    fn preparation_input_file(&self) -> Option<&str> {
        self.prepare.as_ref()?.input.as_deref()
    }

    /// Renders prose, such as a prompt, which may include the lab's templates. Errors name `file` as its source.
    pub fn render_text(&self, file: &str, source: &str, variables: Value) -> Result<String> {
        let environment = jinja::environment(&self.templates);
        let output =
            environment.template_from_named_str(file, source).and_then(|template| jinja::render(&template, &variables));
        output.map(|output| output.text).map_err(|error| jinja_error::explain(&error, file, &variables))
    }
}

/// Reads `text` as a number or a boolean, but only if that prints back as the same text. `1.10` does not.
fn exact_number_or_boolean(text: &str) -> Option<Value> {
    let value: Value = serde_json::from_str(text).ok()?;
    let printed = value.to_string();
    ((value.is_number() || value.is_boolean()) && printed == text).then_some(value)
}

/// Whether the source of a template refers to `vars.KEY`, `vars["KEY"]` or `vars['KEY']`.
pub fn mentions_variable(text: &str, key: &str) -> bool {
    let continues_name = |rest: &str| rest.starts_with(|c: char| c.is_alphanumeric() || c == '_');
    let dotted = format!("vars.{key}");
    text.match_indices(&dotted).any(|(start, _)| !continues_name(&text[start + dotted.len()..]))
        || text.contains(&format!("vars[\"{key}\"]"))
        || text.contains(&format!("vars['{key}']"))
}

#[cfg(test)]
mod tests;

//! Reads everything that a worker is made from, for one assignment in one variant of a batch.

use super::harbor::HarborTrial;
use super::{Assignment, Selection};
use crate::diagnostic::{Error, Result};
use crate::files::FileSet;
use crate::guidance::{Guidance, McpServer};
use crate::model::Span;
use crate::stack::{ComposeProject, Stack, StackAdditions, WorkerIdentity, mentions_variable};
use serde_json::json;
use std::collections::BTreeMap;

/// How long an agent may work if neither the plan nor the assignment says.
const DEFAULT_TIMEOUT: Span = Span::seconds(30 * 60);

/// A stack with the variant's values applied, and the assignment and guidance that its workers get.
#[derive(Clone)]
pub struct Setup {
    /// The variant's name.
    pub variant: String,
    pub stack: Stack,
    /// The stack of the worker that runs the checks, if that is another. Only a Harbor task can have one.
    pub checks_stack: Option<Stack>,
    /// Whether its images are built while the batch runs, and not before it begins.
    pub is_built_late: bool,
    /// `None` for a blank worker, which has no prompt and no checks.
    pub assignment: Option<Assignment>,
    pub guidance: Guidance,
    /// The rules that the stack waives and its template does break. [`Self::check`] fills this in.
    pub waivers: Vec<String>,
    /// How long the agent may work.
    pub timeout: Span,
}

impl Setup {
    /// Reads one setup for each assignment of the selection, or one blank setup if it has none. Fails if the operator
    /// has given a variable that none of them uses.
    pub fn read_all(files: &FileSet, selection: &Selection) -> Result<Vec<Self>> {
        let mut setups = Vec::new();
        for name in &selection.assignments {
            setups.push(Self::read(files, selection, Some(name))?);
        }
        if setups.is_empty() {
            setups.push(Self::read(files, selection, None)?);
        }
        for key in selection.set.keys().chain(selection.vars.keys()) {
            if !setups.iter().any(|setup| setup.uses_variable(files, key)) {
                let stack = Stack::read(files, &setups[0].stack.name)?;
                let error = Error::bad_input(format!("the stack `{}` has no variable `{key}`", stack.name));
                return Err(error.suggesting(key, stack.vars.keys()));
            }
        }
        Ok(setups)
    }

    /// Whether the prompt or the stack uses the variable `key`.
    fn uses_variable(&self, files: &FileSet, key: &str) -> bool {
        let is_in_prompt =
            self.assignment.as_ref().is_some_and(|assignment| mentions_variable(&assignment.prompt, key));
        // The stack is read again because `self.stack` holds all the operator's variables, misspelt ones too.
        is_in_prompt || Stack::read(files, &self.stack.name).is_ok_and(|stack| stack.uses_variable(key))
    }

    /// Reads the setup for one assignment, or a blank one.
    pub fn read(files: &FileSet, selection: &Selection, assignment: Option<&str>) -> Result<Self> {
        let assignment = assignment.map(|name| Assignment::read(files, name)).transpose()?;
        let mut stack = Stack::read(files, selection.stack_for(assignment.as_ref()))?;
        stack.vars.extend(selection.vars.clone());
        stack.sandbox = selection.sandbox.or(stack.sandbox);
        for (key, text) in &selection.set {
            stack.set(key, text);
        }
        stack.allow.extend(selection.allow.clone());
        stack.allow_private.extend(selection.allow_private.clone());
        let mut guidance = selection.read_guidance(files)?;
        if let Some(trial) = assignment.as_ref().and_then(|assignment| assignment.harbor.as_ref()) {
            guidance.skills_in_image = trial.skills_folder.clone();
            guidance.mcp_servers = trial.mcp_servers.clone().into_iter().chain(guidance.mcp_servers).collect();
        }
        stack.additions.docs_url = guidance.docs.as_ref().map(|docs| docs.url.clone());
        let assignment_timeout = assignment.as_ref().and_then(|assignment| assignment.timeout);
        let timeout = selection.timeout.or(assignment_timeout).unwrap_or(DEFAULT_TIMEOUT);

        let checks_stack_name =
            assignment.as_ref().and_then(|assignment| assignment.harbor.as_ref()?.tests_stack.as_ref());
        let mut checks_stack = checks_stack_name.map(|name| Stack::read(files, name)).transpose()?;
        if let Some(checks_stack) = &mut checks_stack {
            checks_stack.sandbox = stack.sandbox;
        }
        // These two commands need a worker before the batch begins.
        let needs_early_worker = stack.prepare.is_some() || stack.preflight.is_some();
        let is_one_of_many =
            assignment.as_ref().is_some_and(|assignment| selection.found_together.contains(&assignment.name));
        Ok(Self {
            variant: selection.variant.clone(),
            stack,
            checks_stack,
            is_built_late: is_one_of_many && !needs_early_worker,
            assignment,
            guidance,
            waivers: Vec::new(),
            timeout,
        })
    }

    /// The same setup with no guidance, and nothing else that was added for the agent. It keeps the stack's allowed hosts.
    pub fn without_agent(&self) -> Self {
        let mut setup = self.clone();
        setup.stack.additions = StackAdditions::default();
        setup.guidance = Guidance::default();
        setup
    }

    /// The setup of a worker that only runs the checks.
    pub fn for_grading(&self) -> Self {
        let mut setup = self.without_agent();
        if let Some(stack) = &self.checks_stack {
            setup.stack = stack.clone();
        }
        setup
    }

    /// Whether this is the setup of a worker for checks that have a stack of their own.
    pub fn is_on_checks_stack(&self) -> bool {
        self.checks_stack.as_ref().is_some_and(|stack| stack.name == self.stack.name)
    }

    /// The stack, and that of the checks if they have their own.
    pub fn all_stacks(&self) -> impl Iterator<Item = &Stack> {
        [&self.stack].into_iter().chain(&self.checks_stack)
    }

    /// What Harbor would do in a trial, if the assignment is one of its tasks.
    pub fn harbor(&self) -> Option<&HarborTrial> {
        self.assignment.as_ref()?.harbor.as_ref()
    }

    pub fn assignment_name(&self) -> Option<&str> {
        self.assignment.as_ref().map(|assignment| assignment.name.as_str())
    }

    /// Renders the prompt for one worker. `None` for a blank worker.
    ///
    /// `work` is the worker's work folder, `supplies` the folder in which labctl puts the prompt and the hints, and
    /// `environment` the workspace's variables without the secrets.
    pub fn prompt(
        &self,
        worker: &WorkerIdentity,
        work: &str,
        supplies: &str,
        environment: &BTreeMap<String, String>,
    ) -> Result<Option<String>> {
        let Some(assignment) = &self.assignment else { return Ok(None) };
        let hints_folder = self.guidance.hints.is_some().then(|| format!("{supplies}/hints"));
        let docs_url = self.guidance.docs.as_ref().map(|docs| docs.url.to_string());
        let variables = json!({
            "vars": self.stack.vars,
            "worker": worker,
            "work": work,
            "env": environment,
            "hints": hints_folder,
            "docs": docs_url,
        });
        let file = format!("assignments/{}/assignment.md", assignment.name);
        let mut prompt = self.stack.render_text(&file, &assignment.prompt, variables)?;
        // Guidance that the agent is not told of would make a variant the same as one without it.
        if let Some(folder) = hints_folder
            && !prompt.contains(&folder)
            && !prompt.contains("LABCTL_HINTS")
        {
            prompt += &format!("\nThere is reading material in `{folder}`.\n");
        }
        if let Some(url) = docs_url
            && !prompt.contains(url.trim_end_matches('/'))
        {
            prompt += &format!("\nThe documentation is at {url} and can be read with curl or wget.\n");
        }
        Ok(Some(prompt))
    }

    /// Renders the stack and the prompt for a sample worker, so that a mistake shows before anything is started. Also
    /// records which waivers are needed.
    pub fn check(&mut self) -> Result<()> {
        let worker = WorkerIdentity::sample();
        let inspection = self.stack.inspect(&worker)?;
        let project = self.stack.finish_project(&inspection)?;
        self.waivers = inspection.waived.iter().map(ToString::to_string).collect();
        if let Some(stack) = &self.checks_stack {
            stack.render(&worker)?;
        }
        self.sample_prompt(&project)?;
        self.check_allowed_hosts()
    }

    /// Whether `host` is below that of the docs' real address. Clients send no request for such a host to the gateway,
    /// since `no_proxy` matches by the end of a name.
    fn is_below_docs_host(&self, host: &str) -> bool {
        let docs_host = self.guidance.docs.as_ref().and_then(|docs| docs.url.real_host());
        docs_host.is_some_and(|docs_host| host.to_lowercase().ends_with(&format!(".{docs_host}")))
    }

    fn check_allowed_hosts(&self) -> Result<()> {
        let mut hosts =
            self.stack.allow.iter().chain(&self.stack.allow_private).filter_map(|entry| entry.split(':').next());
        let Some(host) = hosts.find(|host| self.is_below_docs_host(host)) else { return Ok(()) };
        Err(Error::bad_input(format!("`{host}` cannot be allowed, since it is below the host of `docs-url`"))
            .hint("leave out one of the two"))
    }

    /// The prompt of a made-up worker that runs `project`.
    pub fn sample_prompt(&self, project: &ComposeProject) -> Result<Option<String>> {
        let info = project.worker_info();
        self.prompt(&WorkerIdentity::sample(), &info.work, &info.supplies, &info.environment)
    }

    /// Fails if an MCP server uses a variable that the workspace lacks, or is at a host that it cannot reach.
    pub fn check_mcp_servers(&self) -> Result<()> {
        if self.guidance.mcp_servers.is_empty() {
            return Ok(());
        }
        let project = self.stack.render(&WorkerIdentity::sample())?;
        for (name, server) in self.guidance.mcp_servers_in("", &project.workspace().environment())? {
            let McpServer::Service { url, .. } = server else { continue };
            let host = url::Url::parse(&url).ok().and_then(|url| url.host_str().map(str::to_owned)).unwrap_or_default();
            let is_service =
                project.services().any(|service| service.name == host || service.other_names().contains(&host));
            let is_allowed = self.stack.may_allow(&host) && !self.is_below_docs_host(&host);
            if !is_service && !["localhost", "127.0.0.1"].contains(&host.as_str()) && !is_allowed {
                return Err(Error::bad_input(format!("the workspace cannot reach the MCP server `{name}` at {url}"))
                    .hint("its host must be a service of the stack, or be given to --allow"));
            }
        }
        Ok(())
    }
}

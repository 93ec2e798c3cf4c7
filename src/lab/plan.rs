//! The plan: what to run, as a plan file or the flags of `run` give it.
//!
//! Both are read into a [`Plan`]. The flags are laid over the file, and the result is resolved into a batch's settings.
//! The doc comments of the keys appear in the JSON Schema for plan files.

use super::batch_name::checked_batch_name;
use super::blank_agent::refuse_blank_agent;
use super::names::{Names, one_or_many};
use super::search::{self, FoundAssignment};
use super::settings::{BatchPolicy, BatchSettings, MAX_WORKERS, check_workers};
use super::variant::{Variant, variants_in_order};
use super::{ImprovePlan, Lab, Selection, ablation, submission};
use crate::diagnostic::{Error, Result};
use crate::files::{FileSet, FileSource};
use crate::model::{Dollars, Prices, RuntimeKind, Share, Size, Span};
use crate::stack::KernelSandbox;
use crate::statistics::Measure;
use crate::yaml;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

const DEFAULT_ASSIGNMENT: &str = "crud";
/// The name of the only variant of a plan that lists none.
pub const DEFAULT_VARIANT: &str = "default";
/// The most repeats of a batch that runs until it is clear, unless the plan says.
const DEFAULT_CAP: u32 = 50;
const MAX_ROUNDS: u32 = 100;
const MAX_TRIALS: usize = 100_000;

/// What to run. Every flag of `labctl run` is a key here, and `labctl run --help` explains each. A key may be written
/// with `-` or `_`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Plan {
    /// A name for the batch, which commands take in place of its id.
    pub name: Option<String>,
    #[serde(alias = "assignment", deserialize_with = "one_or_many")]
    #[schemars(with = "Names")]
    pub assignments: Vec<String>,
    /// Patterns for the names of the assignments to keep, and of those to leave out.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Names")]
    pub only: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Names")]
    pub except: Vec<String>,
    /// Folders of existing work to grade, in place of an agent's.
    #[serde(alias = "submission", deserialize_with = "one_or_many")]
    #[schemars(with = "Names")]
    pub submissions: Vec<String>,
    /// How many trials each assignment has in each variant. The default is the number of workers.
    pub repeat: Option<u32>,
    /// Stop when each variant's comparison with the first is decided. `repeat` is then the most that are run.
    #[serde(alias = "until-clear")]
    pub until_clear: bool,
    /// What variants are compared by.
    pub measure: Option<Measure>,
    /// Pages, hints and skills. Each gets a variant that is the first without it.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Names")]
    pub ablate: Vec<String>,
    /// A batch whose saved work is graded again, in place of an agent's.
    pub replay: Option<String>,
    /// What `labctl improve` needs beyond the rest of the plan. `labctl run` ignores it.
    pub improve: ImprovePlan,
    pub workers: Option<u32>,
    /// How many workers to keep started and ready for the next trials.
    pub warm: Option<u32>,
    pub sandbox: Option<KernelSandbox>,
    pub agent: Option<String>,
    #[serde(alias = "agent-command")]
    pub agent_command: Option<String>,
    pub model: Option<String>,
    #[serde(alias = "base-url")]
    pub base_url: Option<String>,
    pub prices: Option<Prices>,
    /// Dollars that one attempt may spend.
    pub budget: Option<Dollars>,
    #[serde(alias = "batch-budget")]
    pub batch_budget: Option<Dollars>,
    /// How many turns each agent may have. After a failed one it is told the failed criteria.
    pub rounds: Option<u32>,
    #[serde(alias = "share-notes")]
    pub share_notes: bool,
    /// Public hosts that the workspace may reach.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Names")]
    pub allow: Vec<String>,
    /// Hosts with private addresses that the workspace may reach.
    #[serde(alias = "allow-private", deserialize_with = "one_or_many")]
    #[schemars(with = "Names")]
    pub allow_private: Vec<String>,
    pub docs: Option<String>,
    /// The real site's address, under which the docs are served.
    #[serde(alias = "docs-url")]
    pub docs_url: Option<String>,
    /// Files whose text the agent's model is always given.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Names")]
    pub instructions: Vec<String>,
    /// Folders with a SKILL.md, or folders of those.
    #[serde(alias = "skill", deserialize_with = "one_or_many")]
    #[schemars(with = "Names")]
    pub skills: Vec<String>,
    /// MCP servers: a mapping from each name to a command, a URL or the keys of a .mcp.json; or files that hold those.
    pub mcp: Option<Value>,
    pub stack: Option<String>,
    pub hints: Option<String>,
    /// Values for the stack's variables.
    #[serde(alias = "set")]
    pub vars: Map<String, Value>,
    /// Values from `--set`, as they were typed. They win over `vars`.
    #[serde(skip)]
    pub set_text: BTreeMap<String, String>,
    pub timeout: Option<Span>,
    #[serde(alias = "idle-timeout")]
    pub idle_timeout: Option<Span>,
    #[serde(alias = "max-disk")]
    pub max_disk: Option<Size>,
    #[serde(alias = "max-output")]
    pub max_output: Option<Size>,
    #[serde(alias = "min-free-disk")]
    pub min_free_disk: Option<Size>,
    #[serde(alias = "min-free-memory")]
    pub min_free_memory: Option<Size>,
    pub retries: Option<u32>,
    /// When to start nothing more: a time such as 07:00, or a duration such as 8h.
    pub until: Option<String>,
    /// A shell command or a webhook's URL, given a summary when the batch pauses or ends.
    pub notify: Option<String>,
    #[serde(alias = "min-pass-rate")]
    pub min_pass_rate: Option<Share>,
    pub runtime: Option<String>,
    #[serde(alias = "no-sandbox")]
    pub no_sandbox: bool,
    pub detach: bool,
    #[serde(alias = "dry-run")]
    pub dry_run: bool,
    pub json: bool,
    /// The conditions to compare, by name. Each runs every assignment.
    #[serde(deserialize_with = "variants_in_order")]
    #[schemars(with = "BTreeMap<String, Option<Variant>>")]
    pub variants: Vec<(String, Variant)>,
}

impl Plan {
    /// Reads the lab's `plans/GIVEN.yaml`, or else the file at the path `given`, which may be relative to the lab.
    pub fn read(lab: &Lab, given: &str) -> Result<Self> {
        let plans = lab.files("plans")?;
        let mut files = FileSet::default();
        files.insert_all("plans", &plans);
        let mut name = format!("plans/{given}.yaml");
        if files.get(&name).is_none() {
            let candidates = [Path::new(given).to_owned(), lab.root().join(given)];
            let Some(path) = candidates.into_iter().find(|path| path.is_file()) else {
                let known = plans.iter().filter_map(|(file, _)| file.strip_suffix(".yaml"));
                return Err(Error::bad_input(format!("there is no plan `{given}`"))
                    .hint("a plan is a file plans/NAME.yaml")
                    .suggesting(given, known));
            };
            name = given.into();
            files.insert(given, FileSource::Disk { path, executable: false });
        }
        let text = files.text(&name)?.unwrap_or_default();
        let plan = yaml::read_file(&name, &text)?;
        refuse_blank_agent(&name, &text)?;
        Ok(plan)
    }

    /// The runtime that the operator asked for, or `None` if labctl is to choose.
    pub fn named_runtime(&self) -> Result<Option<RuntimeKind>> {
        if self.no_sandbox {
            return match self.runtime.as_deref() {
                None | Some("process") => Ok(Some(RuntimeKind::Process)),
                Some(name) => Err(Error::bad_input(format!("the runtime `{name}` contradicts --no-sandbox"))),
            };
        }
        match self.runtime.as_deref() {
            None | Some("auto") => Ok(None),
            Some(name) => name.parse().map(Some).map_err(|_| {
                Error::unknown("runtime", name, ["auto", "docker", "bubblewrap", "process", "kubernetes"])
            }),
        }
    }

    /// Lays `flags` over the plan. A flag wins over the plan's key, and over the same key in any variant.
    pub fn overridden_by(mut self, flags: Self) -> Self {
        for (_, variant) in &mut self.variants {
            *variant = flags.shared_keys().or(std::mem::take(variant));
        }
        // Each of these two choices has several keys, and a flag for one replaces them all.
        let names_agent = flags.names_agent();
        let names_runtime = flags.runtime.is_some() || flags.no_sandbox;
        Self {
            name: flags.name.or(self.name),
            variants: self.variants,
            assignments: if flags.assignments.is_empty() { self.assignments } else { flags.assignments },
            only: if flags.only.is_empty() { self.only } else { flags.only },
            except: if flags.except.is_empty() { self.except } else { flags.except },
            submissions: if names_agent { flags.submissions } else { self.submissions },
            repeat: flags.repeat.or(self.repeat),
            until_clear: flags.until_clear || self.until_clear,
            measure: flags.measure.or(self.measure),
            ablate: if flags.ablate.is_empty() { self.ablate } else { flags.ablate },
            replay: flags.replay.or(self.replay),
            improve: flags.improve.or(self.improve),
            workers: flags.workers.or(self.workers),
            warm: flags.warm.or(self.warm),
            sandbox: flags.sandbox.or(self.sandbox),
            agent: if names_agent { flags.agent } else { self.agent },
            agent_command: if names_agent { flags.agent_command } else { self.agent_command },
            model: flags.model.or(self.model),
            stack: flags.stack.or(self.stack),
            hints: flags.hints.or(self.hints),
            base_url: flags.base_url.or(self.base_url),
            prices: flags.prices.or(self.prices),
            budget: flags.budget.or(self.budget),
            batch_budget: flags.batch_budget.or(self.batch_budget),
            rounds: flags.rounds.or(self.rounds),
            share_notes: flags.share_notes || self.share_notes,
            allow: if flags.allow.is_empty() { self.allow } else { flags.allow },
            allow_private: if flags.allow_private.is_empty() { self.allow_private } else { flags.allow_private },
            docs: flags.docs.or(self.docs),
            docs_url: flags.docs_url.or(self.docs_url),
            instructions: if flags.instructions.is_empty() { self.instructions } else { flags.instructions },
            skills: if flags.skills.is_empty() { self.skills } else { flags.skills },
            mcp: flags.mcp.or(self.mcp),
            vars: self.vars,
            set_text: flags.set_text,
            timeout: flags.timeout.or(self.timeout),
            idle_timeout: flags.idle_timeout.or(self.idle_timeout),
            max_disk: flags.max_disk.or(self.max_disk),
            max_output: flags.max_output.or(self.max_output),
            min_free_disk: flags.min_free_disk.or(self.min_free_disk),
            min_free_memory: flags.min_free_memory.or(self.min_free_memory),
            retries: flags.retries.or(self.retries),
            until: flags.until.or(self.until),
            notify: flags.notify.or(self.notify),
            min_pass_rate: flags.min_pass_rate.or(self.min_pass_rate),
            runtime: if names_runtime { flags.runtime } else { self.runtime },
            no_sandbox: if names_runtime { flags.no_sandbox } else { self.no_sandbox },
            detach: flags.detach || self.detach,
            dry_run: flags.dry_run || self.dry_run,
            json: flags.json || self.json,
        }
    }

    fn names_agent(&self) -> bool {
        self.agent.is_some() || self.agent_command.is_some() || !self.submissions.is_empty()
    }

    /// Adds the default assignment if the plan has none. `run` needs this; for `up`, none means blank workers.
    pub fn with_default_assignment(mut self) -> Self {
        if self.assignments.is_empty() {
            self.assignments.push(DEFAULT_ASSIGNMENT.into());
        }
        self
    }

    /// Checks the plan's values, finds its assignments and fills in every default.
    pub fn resolve(&self, lab: &Lab) -> Result<BatchSettings> {
        let workers = check_workers(self.workers.unwrap_or(1))?;
        let usual_repeat = if self.submissions.is_empty() { workers } else { 1 };
        let repeat = self.repeat.unwrap_or(if self.until_clear { DEFAULT_CAP } else { usual_repeat });
        self.check_limits()?;

        let mut common = Selection {
            set: self.set_text.clone(),
            timeout: self.timeout,
            sandbox: self.sandbox,
            ..Selection::default()
        };
        let mut found = Vec::new();
        for given in &self.assignments {
            found.extend(search::find(lab, given)?);
        }
        search::choose(&mut found, &self.only, &self.except)?;
        for assignment in found {
            common.add_assignment(assignment)?;
        }
        let mut variants = self.selections(&common)?;
        ablation::add_variants(&mut variants, &self.ablate)?;
        if self.until_clear && variants.len() < 2 {
            return Err(Error::bad_input("`until-clear` needs a comparison, and there is only one variant")
                .hint("give the plan `variants` or `ablate`"));
        }
        if variants.iter().any(|variant| variant.docs_url.is_some())
            && variants.iter().all(|variant| variant.docs.is_none())
        {
            return Err(Error::bad_input("`docs-url` is given, but there are no docs to serve there")
                .hint("name their folder with `docs` or --docs"));
        }
        check_trial_count(repeat, common.assignments.len().max(1) * variants.len())?;
        Ok(BatchSettings { variants, repeat, workers, policy: self.policy()?, left_out: BTreeMap::new(), replay: None })
    }

    /// The settings of a replay. Its one variant has no assignment, and holds only the changes to the stack.
    pub fn resolve_replay(&self) -> Result<BatchSettings> {
        let has_guidance = [&self.hints, &self.docs].iter().any(|key| key.is_some())
            || [&self.instructions, &self.skills, &self.ablate].iter().any(|key| !key.is_empty())
            || self.mcp.is_some();
        for (is_given, what) in [
            (self.names_agent() || self.model.is_some() || self.rounds.is_some(), "agent"),
            (has_guidance, "guidance"),
            (!self.variants.is_empty(), "`variants`"),
            (self.repeat.is_some() || self.until_clear, "`repeat` or `until-clear`"),
        ] {
            if is_given {
                return Err(Error::bad_input(format!(
                    "a replay grades each piece of saved work once, so it takes no {what}"
                )));
            }
        }
        self.check_limits()?;
        let common = Selection { set: self.set_text.clone(), sandbox: self.sandbox, ..Selection::default() };
        Ok(BatchSettings {
            variants: self.selections(&common)?,
            repeat: 1,
            workers: check_workers(self.workers.unwrap_or(1))?,
            policy: self.policy()?,
            left_out: BTreeMap::new(),
            replay: None,
        })
    }

    /// Those of an earlier batch's assignments that the plan's `assignments`, `only` and `except` leave.
    pub fn choose_among(&self, names: BTreeSet<String>) -> Result<BTreeSet<String>> {
        let mut found =
            Vec::from_iter(names.into_iter().map(|name| FoundAssignment { name, path: None, is_one_of_many: true }));
        search::choose(&mut found, &self.assignments, &[])?;
        search::choose(&mut found, &self.only, &self.except)?;
        Ok(found.into_iter().map(|assignment| assignment.name).collect())
    }

    /// What each variant is made from. `common` holds what they all share.
    fn selections(&self, common: &Selection) -> Result<Vec<Selection>> {
        let plain = self.selection(common, DEFAULT_VARIANT, Variant::default());
        if !self.submissions.is_empty() {
            if self.agent.is_some() || self.agent_command.is_some() || !self.variants.is_empty() {
                return Err(Error::bad_input(
                    "a submission takes the place of an agent and of variants, so give neither",
                ));
            }
            return submission::variants(&plain, &self.submissions);
        }
        if self.variants.is_empty() {
            return Ok(vec![plain]);
        }
        Ok(self.variants.iter().map(|(name, variant)| self.selection(common, name, variant.clone())).collect())
    }

    /// Fails if a timeout, a budget, `rounds` or `warm` is out of range.
    fn check_limits(&self) -> Result<()> {
        for (key, timeout) in [("timeout", self.timeout), ("idle-timeout", self.idle_timeout)] {
            if timeout.is_some_and(|timeout| timeout.0.is_zero()) {
                return Err(Error::bad_input(format!("`{key}` must be longer than zero")));
            }
        }
        if self.rounds.is_some_and(|rounds| !(1..=MAX_ROUNDS).contains(&rounds)) {
            return Err(Error::bad_input(format!("`rounds` must be from 1 to {MAX_ROUNDS}")));
        }
        if self.warm.is_some_and(|warm| warm > MAX_WORKERS) {
            return Err(Error::bad_input(format!("`warm` must be from 0 to {MAX_WORKERS}")));
        }
        if [self.budget, self.batch_budget].contains(&Some(Dollars(0.0))) {
            return Err(Error::bad_input("a budget must be more than zero"));
        }
        Ok(())
    }

    /// The limits and options that apply to every variant.
    fn policy(&self) -> Result<BatchPolicy> {
        let defaults = BatchPolicy::default();
        Ok(BatchPolicy {
            idle_timeout: self.idle_timeout,
            max_disk: self.max_disk.unwrap_or(defaults.max_disk),
            max_output: self.max_output.unwrap_or(defaults.max_output),
            min_free_disk: self.min_free_disk.unwrap_or(defaults.min_free_disk),
            min_free_memory: self.min_free_memory.unwrap_or(defaults.min_free_memory),
            retries: self.retries.unwrap_or(defaults.retries),
            warm: self.warm,
            until: self.until.as_deref().map(BatchPolicy::parse_deadline).transpose()?,
            notify: self.notify.clone(),
            min_pass_rate: self.min_pass_rate,
            budget: self.budget,
            batch_budget: self.batch_budget,
            rounds: self.rounds.unwrap_or(defaults.rounds),
            share_notes: self.share_notes,
            name: self.name.as_deref().map(checked_batch_name).transpose()?,
            until_clear: self.until_clear,
            measure: self.measure.unwrap_or_default(),
            ..defaults
        })
    }

    /// The plan's own values for the keys that a variant can have.
    fn shared_keys(&self) -> Variant {
        let unless_empty = |list: &Vec<String>| (!list.is_empty()).then(|| list.clone());
        Variant {
            hints: self.hints.clone(),
            stack: self.stack.clone(),
            agent: self.agent.clone(),
            agent_command: self.agent_command.clone(),
            model: self.model.clone(),
            base_url: self.base_url.clone(),
            prices: self.prices,
            docs: self.docs.clone(),
            docs_url: self.docs_url.clone(),
            instructions: unless_empty(&self.instructions),
            skills: unless_empty(&self.skills),
            mcp: self.mcp.clone(),
            vars: self.vars.clone(),
        }
    }

    /// What one variant is made from: its own keys, else the plan's. `common` holds what all variants share.
    fn selection(&self, common: &Selection, name: &str, variant: Variant) -> Selection {
        let keys = variant.or(self.shared_keys());
        Selection {
            variant: name.into(),
            stack: keys.stack,
            hints: keys.hints,
            model: keys.model,
            agent: keys.agent,
            agent_command: keys.agent_command,
            vars: keys.vars,
            base_url: keys.base_url,
            prices: keys.prices,
            docs: keys.docs,
            docs_url: keys.docs_url,
            instructions: keys.instructions.unwrap_or_default(),
            skills: keys.skills.unwrap_or_default(),
            mcp: keys.mcp,
            allow: self.allow.clone(),
            allow_private: self.allow_private.clone(),
            ..common.clone()
        }
    }
}

/// Fails if so many repeats of so many conditions are too many for a batch.
pub fn check_trial_count(repeat: u32, conditions: usize) -> Result<()> {
    let trials = repeat as usize * conditions;
    if !(1..=MAX_TRIALS).contains(&trials) {
        return Err(Error::bad_input(format!(
            "`repeat` {repeat} makes {trials} trials; a batch has from 1 to {MAX_TRIALS}"
        )));
    }
    Ok(())
}

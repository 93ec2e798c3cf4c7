//! What to run: a plan file, with the flags laid over it.

use super::settings::{MOST_WORKERS, Policy, Settings, check_workers};
use super::{Lab, Selection};
use crate::diagnostic::{Error, Result};
use crate::files::{FileSet, Source};
use crate::model::{Dollars, Prices, RuntimeKind, Share, Size, Span};
use crate::stack::Sandbox;
use crate::yaml;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::path::Path;

const DEFAULT_ASSIGNMENT: &str = "crud";
pub const DEFAULT_VARIANT: &str = "default";
const MOST_ROUNDS: u32 = 100;
const MOST_TRIALS: usize = 100_000;

/// Every flag of `run` is a key here. A key takes `-` or `_`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Plan {
    #[serde(alias = "assignment", deserialize_with = "one_or_many")]
    #[schemars(with = "Names")]
    pub assignments: Vec<String>,
    pub repeat: Option<u32>,
    pub workers: Option<u32>,
    pub warm: Option<u32>,
    pub sandbox: Option<Sandbox>,
    pub agent: Option<String>,
    #[serde(alias = "agent-command")]
    pub agent_command: Option<String>,
    pub model: Option<String>,
    #[serde(alias = "base-url")]
    pub base_url: Option<String>,
    pub prices: Option<Prices>,
    pub budget: Option<Dollars>,
    #[serde(alias = "batch-budget")]
    pub batch_budget: Option<Dollars>,
    pub rounds: Option<u32>,
    #[serde(alias = "share-notes")]
    pub share_notes: bool,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Names")]
    pub allow: Vec<String>,
    #[serde(alias = "allow-private", deserialize_with = "one_or_many")]
    #[schemars(with = "Names")]
    pub allow_private: Vec<String>,
    pub docs: Option<String>,
    pub stack: Option<String>,
    pub hints: Option<String>,
    #[serde(alias = "set")]
    pub vars: Map<String, Value>,
    /// From `--set`.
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
    pub until: Option<String>,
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
    #[serde(deserialize_with = "in_order")]
    #[schemars(with = "BTreeMap<String, Option<Variant>>")]
    pub variants: Vec<(String, Variant)>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Variant {
    hints: Option<String>,
    stack: Option<String>,
    agent: Option<String>,
    #[serde(alias = "agent-command")]
    agent_command: Option<String>,
    model: Option<String>,
    #[serde(alias = "base-url")]
    base_url: Option<String>,
    prices: Option<Prices>,
    docs: Option<String>,
    vars: Map<String, Value>,
}

impl Plan {
    /// Reads `plans/NAME.yaml`, or the file at a path.
    pub fn read(lab: &Lab, given: &str) -> Result<Self> {
        let mut files = FileSet::default();
        files.mount("plans", &lab.files("plans")?);
        let mut name = format!("plans/{given}.yaml");
        if files.get(&name).is_none() {
            let path = [Path::new(given).to_owned(), lab.root().join(given)].into_iter().find(|path| path.is_file());
            let known = || {
                files
                    .folder("plans")
                    .iter()
                    .filter_map(|(file, _)| file.strip_suffix(".yaml").map(str::to_owned))
                    .collect::<Vec<_>>()
            };
            let unknown = || {
                Error::bad_input(format!("there is no plan `{given}`"))
                    .hint("a plan is a file plans/NAME.yaml")
                    .suggesting(given, known())
            };
            let path = path.ok_or_else(unknown)?;
            name = given.into();
            files.insert(given, Source::Disk { path, executable: false });
        }
        yaml::read_file(&name, &files.text(&name)?.unwrap_or_default())
    }

    /// The runtime that was asked for by name.
    pub fn named_runtime(&self) -> Result<Option<RuntimeKind>> {
        match (self.runtime.as_deref(), self.no_sandbox) {
            (None | Some("process"), true) => Ok(Some(RuntimeKind::Process)),
            (Some(name), true) => Err(Error::bad_input(format!("the runtime `{name}` contradicts --no-sandbox"))),
            (None | Some("auto"), false) => Ok(None),
            (Some(name), false) => name.parse().map(Some).map_err(|_| {
                Error::unknown("runtime", name, ["auto", "docker", "bubblewrap", "process", "kubernetes"])
            }),
        }
    }

    /// Lays `flags` over the plan, its variants included.
    pub fn overridden_by(self, flags: Self) -> Self {
        let names_agent = flags.agent.is_some() || flags.agent_command.is_some();
        let names_runtime = flags.runtime.is_some() || flags.no_sandbox;
        let unless = |flag: &Option<String>, own: Option<String>| own.filter(|_| flag.is_none());
        let yielding = |(name, variant): (String, Variant)| {
            let variant = Variant {
                hints: unless(&flags.hints, variant.hints),
                stack: unless(&flags.stack, variant.stack),
                model: unless(&flags.model, variant.model),
                agent: variant.agent.filter(|_| !names_agent),
                agent_command: variant.agent_command.filter(|_| !names_agent),
                base_url: unless(&flags.base_url, variant.base_url),
                docs: unless(&flags.docs, variant.docs),
                prices: variant.prices.filter(|_| flags.prices.is_none()),
                vars: variant.vars,
            };
            (name, variant)
        };
        Self {
            variants: self.variants.into_iter().map(yielding).collect(),
            assignments: if flags.assignments.is_empty() { self.assignments } else { flags.assignments },
            repeat: flags.repeat.or(self.repeat),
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

    /// `run` with no assignment means the first one; `up` with none means blank workers.
    pub fn with_default_assignment(mut self) -> Self {
        self.assignments.extend(self.assignments.is_empty().then(|| DEFAULT_ASSIGNMENT.into()));
        self
    }

    pub fn settle(&self, lab: &Lab) -> Result<Settings> {
        let workers = check_workers(self.workers.unwrap_or(1))?;
        let repeat = self.repeat.unwrap_or(workers);
        let trials = repeat as usize * self.assignments.len().max(1) * self.variants.len().max(1);
        if !(1..=MOST_TRIALS).contains(&trials) {
            return Err(Error::bad_input(format!(
                "`repeat` {repeat} makes {trials} trials; a batch has from 1 to {MOST_TRIALS}"
            )));
        }
        let spans = [("timeout", self.timeout), ("idle-timeout", self.idle_timeout)];
        if let Some((name, _)) = spans.iter().find(|(_, span)| span.is_some_and(|span| span.0.is_zero())) {
            return Err(Error::bad_input(format!("`{name}` must be longer than zero")));
        }
        if self.rounds.is_some_and(|rounds| !(1..=MOST_ROUNDS).contains(&rounds)) {
            return Err(Error::bad_input(format!("`rounds` must be from 1 to {MOST_ROUNDS}")));
        }
        if self.warm > Some(MOST_WORKERS) {
            return Err(Error::bad_input(format!("`warm` must be from 0 to {MOST_WORKERS}")));
        }
        if [self.budget, self.batch_budget].contains(&Some(Dollars(0.0))) {
            return Err(Error::bad_input("a budget must be more than zero"));
        }
        let mut common = Selection {
            set: self.set_text.clone(),
            timeout: self.timeout,
            sandbox: self.sandbox,
            ..Selection::default()
        };
        self.assignments.iter().try_for_each(|given| common.add_assignment(lab, given))?;
        let default = [(DEFAULT_VARIANT.to_owned(), Variant::default())];
        let variants = if self.variants.is_empty() { &default } else { &self.variants[..] };
        let usual = Policy::default();
        let policy = Policy {
            idle_timeout: self.idle_timeout,
            max_disk: self.max_disk.unwrap_or(usual.max_disk),
            max_output: self.max_output.unwrap_or(usual.max_output),
            min_free_disk: self.min_free_disk.unwrap_or(usual.min_free_disk),
            min_free_memory: self.min_free_memory.unwrap_or(usual.min_free_memory),
            retries: self.retries.unwrap_or(usual.retries),
            warm: self.warm,
            until: self.until.as_deref().map(Policy::deadline).transpose()?,
            notify: self.notify.clone(),
            min_pass_rate: self.min_pass_rate,
            budget: self.budget,
            batch_budget: self.batch_budget,
            rounds: self.rounds.unwrap_or(usual.rounds),
            share_notes: self.share_notes,
        };
        Ok(Settings {
            variants: variants.iter().map(|(name, variant)| self.selection(&common, name, variant.clone())).collect(),
            repeat,
            workers,
            policy,
        })
    }

    fn selection(&self, common: &Selection, name: &str, variant: Variant) -> Selection {
        let names_agent = variant.agent.is_some() || variant.agent_command.is_some();
        Selection {
            variant: name.into(),
            stack: variant.stack.or(self.stack.clone()),
            hints: variant.hints.or(self.hints.clone()),
            model: variant.model.or(self.model.clone()),
            agent: if names_agent { variant.agent } else { self.agent.clone() },
            agent_command: if names_agent { variant.agent_command } else { self.agent_command.clone() },
            vars: self.vars.clone().into_iter().chain(variant.vars).collect(),
            base_url: variant.base_url.or(self.base_url.clone()),
            prices: variant.prices.or(self.prices),
            docs: variant.docs.or(self.docs.clone()),
            allow: self.allow.clone(),
            allow_private: self.allow_private.clone(),
            ..common.clone()
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a name or a list of names")]
enum Names {
    One(String),
    Many(Vec<String>),
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(match Names::deserialize(deserializer)? {
        Names::One(name) => vec![name],
        Names::Many(names) => names,
    })
}

/// A variant with no keys, the usual control, is written as a bare name.
fn in_order<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(String, Variant)>, D::Error> {
    let variant = |(name, keys)| {
        Ok((
            name,
            serde_json::from_value::<Option<Variant>>(keys).map_err(serde::de::Error::custom)?.unwrap_or_default(),
        ))
    };
    Map::deserialize(deserializer)?.into_iter().map(variant).collect()
}

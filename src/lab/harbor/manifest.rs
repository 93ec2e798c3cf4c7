//! Reads a Harbor task's `task.toml`, with the keys and the defaults of Harbor 0.26.
//!
//! A key that labctl cannot honour is refused by name. To ignore it would run a different task from the one written. A
//! key that Harbor does not know is ignored, as Harbor ignores it, with a warning.

use crate::diagnostic::{Error, Result, SourceLocation};
use crate::model::{Size, Span};
use crate::yaml;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;

/// The file that marks a folder as a Harbor task.
pub const MANIFEST: &str = "task.toml";

/// Top-level keys that only describe the task, or matter only with several steps.
const DESCRIPTIVE_KEYS: [&str; 6] =
    ["version", "schema_version", "metadata", "task", "source", "multi_step_reward_strategy"];

/// Harbor's name for the agent's service.
pub const MAIN: &str = "main";

/// The keys of a table that are no field of its type.
type OtherKeys = BTreeMap<String, Value>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TaskManifest {
    pub agent: AgentSection,
    pub verifier: Verifier,
    pub environment: Environment,
    pub solution: Solution,
    pub artifacts: Vec<ArtifactEntry>,
    steps: Vec<Value>,
    #[serde(flatten)]
    other: OtherKeys,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AgentSection {
    pub timeout_sec: Option<Span>,
    pub user: Option<Value>,
    pub network_mode: Option<NetworkMode>,
    pub allowed_hosts: Option<Vec<String>>,
    #[serde(flatten)]
    other: OtherKeys,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Verifier {
    pub timeout_sec: Option<Span>,
    pub env: BTreeMap<String, String>,
    pub user: Option<Value>,
    pub network_mode: Option<NetworkMode>,
    pub allowed_hosts: Option<Vec<String>>,
    environment_mode: Option<VerifierMode>,
    pub environment: Option<Environment>,
    pub collect: Vec<CollectEntry>,
    #[serde(flatten)]
    other: OtherKeys,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum VerifierMode {
    Shared,
    Separate,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NetworkMode {
    #[serde(alias = "none")]
    NoNetwork,
    Public,
    Allowlist,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Environment {
    pub docker_image: Option<String>,
    pub build_timeout_sec: Option<Span>,
    pub workdir: Option<String>,
    pub env: BTreeMap<String, String>,
    pub healthcheck: Option<HealthcheckEntry>,
    pub network_mode: Option<NetworkMode>,
    pub allowed_hosts: Option<Vec<String>>,
    pub allow_internet: Option<bool>,
    pub cpus: Option<f64>,
    memory_mb: Option<u64>,
    memory: Option<Size>,
    storage_mb: Option<u64>,
    storage: Option<Size>,
    os: Option<String>,
    gpus: u64,
    /// It matters only with `gpus`.
    #[serde(rename = "gpu_types")]
    _gpu_types: Option<Value>,
    tpu: Option<Value>,
    pub mcp_servers: Vec<McpEntry>,
    pub skills_dir: Option<String>,
    #[serde(flatten)]
    other: OtherKeys,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Solution {
    pub env: BTreeMap<String, String>,
    #[serde(flatten)]
    other: OtherKeys,
}

#[derive(Clone, Deserialize)]
pub struct HealthcheckEntry {
    pub command: String,
    pub interval_sec: Option<Span>,
    pub timeout_sec: Option<Span>,
    pub start_period_sec: Option<Span>,
    pub start_interval_sec: Option<Span>,
    pub retries: Option<u32>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a path, or a table with `source`")]
pub enum ArtifactEntry {
    Path(String),
    /// Its `destination` says only where Harbor stores the copy, so it is not read.
    Table {
        source: String,
        #[serde(default)]
        exclude: Vec<String>,
        service: Option<String>,
    },
}

#[derive(Clone, Deserialize)]
pub struct McpEntry {
    pub name: String,
    /// `sse` if it is absent.
    pub transport: Option<String>,
    pub url: Option<String>,
    pub command: Option<String>,
    #[serde(default)]
    pub args: Vec<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub struct CollectEntry {
    pub command: String,
    pub service: Option<String>,
    pub timeout_sec: Option<Span>,
    pub user: Option<Value>,
}

impl TaskManifest {
    /// Parses the manifest, and fails if it asks for something that labctl cannot give.
    pub fn parse(text: &str) -> Result<Self> {
        let manifest: Self = toml::from_str(text).map_err(|error| explain_syntax(&error, text))?;
        if !manifest.steps.is_empty() {
            return Err(unsupported("steps", "labctl runs tasks of one step"));
        }
        if manifest.verifier.environment_mode == Some(VerifierMode::Shared) && manifest.verifier.environment.is_some() {
            return Err(Error::bad_input(format!("{MANIFEST} has a `verifier.environment`, but its mode is `shared`")));
        }
        for (section, environment) in manifest.environments() {
            environment.check(section)?;
        }
        Ok(manifest)
    }

    /// Whether the tests run in a container of their own.
    pub fn has_separate_verifier(&self) -> bool {
        self.verifier.environment_mode == Some(VerifierMode::Separate) || self.verifier.environment.is_some()
    }

    /// The full name of each key that Harbor does not know.
    pub fn unknown_keys(&self) -> Vec<String> {
        let mut tables =
            vec![("agent", &self.agent.other), ("verifier", &self.verifier.other), ("solution", &self.solution.other)];
        tables.extend(self.environments().map(|(section, environment)| (section, &environment.other)));
        let nested =
            tables.into_iter().flat_map(|(section, keys)| keys.keys().map(move |key| format!("{section}.{key}")));
        self.other.keys().filter(|key| !DESCRIPTIVE_KEYS.contains(&key.as_str())).cloned().chain(nested).collect()
    }

    fn environments(&self) -> impl Iterator<Item = (&'static str, &Environment)> {
        let verifiers = self.verifier.environment.iter().map(|environment| ("verifier.environment", environment));
        [("environment", &self.environment)].into_iter().chain(verifiers)
    }
}

impl Environment {
    pub fn memory(&self) -> Option<Size> {
        self.memory_mb.map(Size::mebibytes).or(self.memory).filter(|size| size.0 > 0)
    }

    pub fn storage(&self) -> Option<Size> {
        self.storage_mb.map(Size::mebibytes).or(self.storage)
    }

    fn check(&self, section: &str) -> Result<()> {
        let refusals = [
            ("gpus", self.gpus > 0, "workers have no GPU"),
            ("tpu", self.tpu.is_some(), "workers have no TPU"),
            ("os", self.os.as_ref().is_some_and(|os| !os.eq_ignore_ascii_case("linux")), "workers run Linux"),
            (
                "workdir",
                self.workdir.as_ref().is_some_and(|folder| !folder.starts_with('/')),
                "it must be an absolute path",
            ),
        ];
        match refusals.into_iter().find(|(_, applies, _)| *applies) {
            Some((key, _, reason)) => Err(unsupported(&format!("{section}.{key}"), reason)),
            None => Ok(()),
        }
    }
}

pub fn unsupported(key: &str, reason: &str) -> Error {
    Error::bad_input(format!("`{key}` in {MANIFEST} is not supported: {reason}"))
}

/// Points at the mistake, and names a mark of pasting if the line has one.
fn explain_syntax(error: &toml::de::Error, text: &str) -> Error {
    if let Some(fence) = yaml::find_fence(text).filter(|_| text.parse::<toml::Table>().is_err()) {
        return fence.in_file(MANIFEST, text);
    }
    let offset = error.span().map_or(0, |span| span.start);
    let error = Error::bad_input(error.message().to_owned()).at(SourceLocation::at_offset(MANIFEST, text, offset));
    match yaml::find_look_alike_on_line(text, offset) {
        Some(look_alike) => error.note(look_alike.message),
        None => error,
    }
}

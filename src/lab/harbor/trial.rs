//! The steps of a Harbor trial that an ordinary assignment has no key for.
//!
//! The import writes them into `assignment.yaml` under `harbor`, and `attempt::harbor` carries them out. They are among
//! a batch's frozen inputs, so the names of the fields must not change.

use super::manifest::{ArtifactEntry, CollectEntry, HealthcheckEntry, MAIN, McpEntry, unsupported};
use super::variables::TaskVariables;
use crate::diagnostic::Result;
use crate::guidance::{McpServer, McpTransport};
use crate::model::{Size, Span};
use crate::stack::WORKSPACE;
use crate::yaml;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

/// The folder whose files Harbor keeps from every task.
pub const ARTIFACTS_FOLDER: &str = "/logs/artifacts";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HarborTrial {
    /// What must pass before the agent starts.
    pub healthcheck: Option<Healthcheck>,
    /// The commands that run after the agent, before the artifacts are copied.
    pub hooks: Vec<Hook>,
    pub artifacts: Vec<Artifact>,
    /// The user that the tests run as, if that is not their container's own.
    pub tests_user: Option<String>,
    /// For tests that run in a container of their own: the stack of that container.
    pub tests_stack: Option<String>,
    /// Whether that container's image already has the tests.
    pub has_tests_in_image: bool,
    /// How much disk the task says that it needs.
    pub storage: Option<Size>,
    /// The MCP servers that the task gives its agent, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub mcp_servers: BTreeMap<String, McpServer>,
    /// The folder in its image that has skills for the agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skills_folder: Option<String>,
    /// What the operator is told before the task runs. Each completes "the task ...".
    pub warnings: Vec<String>,
}

/// A command that is tried until it passes, in the way of Docker's health checks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Healthcheck {
    pub command: String,
    pub interval: Span,
    pub timeout: Span,
    /// For this long, failures do not count and it is tried every `start_interval`.
    pub start_period: Span,
    pub start_interval: Span,
    pub retries: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hook {
    pub service: String,
    pub command: String,
    pub timeout: Span,
    pub user: Option<String>,
}

/// A file or folder that is kept, and is given to tests in a container of their own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Artifact {
    pub service: String,
    /// Its path in that service, without the leading slash.
    pub path: PathBuf,
    /// Patterns for what to leave out of a folder, as `tar --exclude` takes them.
    pub exclude: Vec<String>,
}

impl Healthcheck {
    pub(super) fn from_entry(entry: &HealthcheckEntry) -> Self {
        Self {
            command: entry.command.clone(),
            interval: entry.interval_sec.unwrap_or(Span::seconds(5)),
            timeout: entry.timeout_sec.unwrap_or(Span::seconds(30)),
            start_period: entry.start_period_sec.unwrap_or(Span::seconds(0)),
            start_interval: entry.start_interval_sec.unwrap_or(Span::seconds(5)),
            retries: entry.retries.unwrap_or(3),
        }
    }
}

impl Hook {
    pub(super) fn from_entry(entry: &CollectEntry) -> Self {
        Self {
            service: service_name(entry.service.as_deref()),
            command: entry.command.clone(),
            timeout: entry.timeout_sec.unwrap_or(Span::seconds(60)),
            user: entry.user.as_ref().map(yaml::text_of),
        }
    }
}

impl Artifact {
    /// The task's own artifacts, after the folder that every task has unless it names that itself.
    pub(super) fn from_entries(entries: &[ArtifactEntry]) -> Result<Vec<Self>> {
        let mut artifacts = entries.iter().map(Self::from_entry).collect::<Result<Vec<_>>>()?;
        let usual = Self::from_entry(&ArtifactEntry::Path(ARTIFACTS_FOLDER.into()))?;
        if !artifacts.iter().any(|artifact| artifact.path == usual.path) {
            artifacts.insert(0, usual);
        }
        Ok(artifacts)
    }

    fn from_entry(entry: &ArtifactEntry) -> Result<Self> {
        let (source, exclude, service) = match entry {
            ArtifactEntry::Path(source) => (source, Vec::new(), None),
            ArtifactEntry::Table { source, exclude, service } => (source, exclude.clone(), service.as_deref()),
        };
        let parts =
            Path::new(source).components().filter(|part| !matches!(part, Component::RootDir | Component::CurDir));
        let path: PathBuf = parts.collect();
        if path.file_name().is_none() || path.components().any(|part| part == Component::ParentDir) {
            return Err(unsupported("artifacts", &format!("`{source}` must be a path below /, with no `..`")));
        }
        for pattern in &exclude {
            globset::Glob::new(pattern).map_err(|cause| unsupported("artifacts", &cause.to_string()))?;
        }
        Ok(Self { service: service_name(service), path, exclude })
    }
}

pub(super) fn mcp_servers(entries: &[McpEntry], variables: &mut TaskVariables) -> Result<BTreeMap<String, McpServer>> {
    let mut servers = BTreeMap::new();
    for McpEntry { name, transport, url, command, args, headers } in entries.iter().cloned() {
        McpServer::check_name(&name)?;
        let headers = variables.fill_inside(&headers)?;
        let server = match (transport.as_deref().unwrap_or("sse"), command, url) {
            ("stdio", Some(command), _) => McpServer::Command { command, args, env: BTreeMap::new() },
            ("sse", _, Some(url)) => McpServer::Service { url, transport: McpTransport::Sse, headers },
            ("streamable-http" | "http", _, Some(url)) => {
                McpServer::Service { url, transport: McpTransport::Http, headers }
            }
            _ => {
                let reason = format!("`{name}` needs the transport `stdio` and a `command`, or another and a `url`");
                return Err(unsupported("environment.mcp_servers", &reason));
            }
        };
        servers.insert(name, server);
    }
    Ok(servers)
}

/// labctl's name for the service that Harbor calls `name`. No name means the agent's.
fn service_name(name: Option<&str>) -> String {
    name.map(str::trim).filter(|name| *name != MAIN).unwrap_or(WORKSPACE).into()
}

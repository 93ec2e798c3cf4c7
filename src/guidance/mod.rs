//! Guidance: what a variant gives its agent to learn from.
//!
//! That is hints, a documentation site, instructions, skills and MCP servers. MCP, the Model Context Protocol, is the
//! way in which agents are given further tools.

mod docs_url;
pub mod front_matter;
mod mcp;
mod mcp_format;
pub mod site;

pub use docs_url::DocsUrl;
pub use mcp::{McpServer, McpTransport, SERVER_FOLDER_VARIABLE, fill_variables};
pub use mcp_format::McpFormat;

use crate::diagnostic::{Error, ErrorContext, Result};
use crate::files::{FileSet, FileSource};
use std::collections::BTreeMap;

/// The names in a variant's folder of guidance among a batch's inputs. A worker has the same below its supplies.
pub const INSTRUCTIONS_FILE: &str = "instructions.md";
pub const SKILLS_FOLDER: &str = "skills";
/// It has `NAME.json` for each server, and `NAME/` for the files of one that has any.
pub const MCP_FOLDER: &str = "mcp";

/// The file that makes a folder a skill.
pub const SKILL_FILE: &str = "SKILL.md";

#[derive(Clone, Default)]
pub struct Guidance {
    /// Files that the agent can open.
    pub hints: Option<FileSet>,
    pub docs: Option<Docs>,
    /// Text that the agent's program always gives to its model, as it does a `CLAUDE.md`.
    pub instructions: Option<FileSource>,
    /// A folder for each skill.
    pub skills: FileSet,
    /// A folder of further skills in the workspace's own image. Only a Harbor task has one.
    pub skills_in_image: Option<String>,
    /// By name.
    pub mcp_servers: BTreeMap<String, McpServer>,
    /// A folder for each server that brings its own program.
    pub mcp_files: FileSet,
}

/// Documentation that is served inside the worker.
#[derive(Clone)]
pub struct Docs {
    pub files: FileSet,
    pub url: DocsUrl,
}

impl Guidance {
    /// Reads the instructions, the skills and the MCP servers from a variant's folder of guidance.
    pub fn from_folder(folder: &FileSet) -> Result<Self> {
        let mut guidance = Self {
            instructions: folder.get(INSTRUCTIONS_FILE).cloned(),
            skills: folder.folder(SKILLS_FOLDER),
            ..Self::default()
        };
        for (name, source) in folder.folder(MCP_FOLDER).iter() {
            match name.strip_suffix(".json").filter(|server| !server.contains('/')) {
                Some(server) => {
                    let definition = serde_json::from_str(&source.read_text(name)?).doing(format!("read {name}"))?;
                    guidance.mcp_servers.insert(server.into(), definition);
                }
                None => guidance.mcp_files.insert(name, source.clone()),
            }
        }
        Ok(guidance)
    }

    /// Whether it has the hint that is called `hints/NAME`.
    pub fn has_hint(&self, name: &str) -> bool {
        self.hints.as_ref().zip(name.strip_prefix("hints/")).is_some_and(|(hints, file)| hints.get(file).is_some())
    }

    /// The MCP servers for a workspace that has these `variables`, and the servers' own files below `folder`.
    pub fn mcp_servers_in(
        &self,
        folder: &str,
        variables: &BTreeMap<String, String>,
    ) -> Result<BTreeMap<String, McpServer>> {
        let mut servers = BTreeMap::new();
        for (name, server) in &self.mcp_servers {
            let value_of = |variable: &str| match variable {
                SERVER_FOLDER_VARIABLE => Some(format!("{folder}/{name}")),
                _ => variables.get(variable).cloned(),
            };
            let unknown = |variable| {
                Error::bad_input(format!(
                    "the MCP server `{name}` uses ${{{variable}}}, which the workspace does not have"
                ))
                .hint("set it in the workspace's `environment`; labctl passes on nothing from its own")
            };
            servers.insert(name.clone(), server.map_text(|text| fill_variables(text, value_of).map_err(unknown))?);
        }
        Ok(servers)
    }

    pub fn has_skills(&self) -> bool {
        !self.skills.is_empty() || self.skills_in_image.is_some()
    }

    /// Whether it has anything that an agent's program must be set up for, unlike hints and docs.
    pub fn needs_agent_support(&self) -> bool {
        self.instructions.is_some() || self.has_skills() || !self.mcp_servers.is_empty()
    }
}

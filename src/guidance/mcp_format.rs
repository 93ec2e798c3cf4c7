//! Writes a list of MCP servers in the form of each agent's own settings.

use super::{McpServer, McpTransport};
use crate::diagnostic::{Error, ErrorContext, Result};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

/// The form in which an agent takes its MCP servers. That of `claude-code` is the most common: JSON with `mcpServers`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum McpFormat {
    #[default]
    ClaudeCode,
    Codex,
    CopilotCli,
    GeminiCli,
    Opencode,
}

impl McpFormat {
    /// The text of the settings file. `variables` names those of the workspace, which each command is to get.
    pub fn write(self, servers: &BTreeMap<String, McpServer>, variables: &[&String]) -> Result<String> {
        let mut entries = Map::new();
        for (name, server) in servers {
            entries.insert(name.clone(), self.entry(name, server, variables)?);
        }
        match self {
            Self::Codex => toml::to_string(&json!({"mcp_servers": entries})).doing("write the MCP servers' settings"),
            Self::Opencode => Ok(json!({"mcp": entries}).to_string()),
            _ => Ok(json!({"mcpServers": entries}).to_string()),
        }
    }

    fn entry(self, name: &str, server: &McpServer, variables: &[&String]) -> Result<Value> {
        Ok(match server {
            McpServer::Command { command, args, env } => match self {
                Self::ClaudeCode | Self::GeminiCli => json!({"command": command, "args": args, "env": env}),
                Self::Codex => {
                    json!({"command": command, "args": args, "env": env, "env_vars": variables, "required": true})
                }
                Self::CopilotCli => {
                    json!({"type": "local", "command": command, "args": args, "env": env, "tools": ["*"]})
                }
                Self::Opencode => {
                    json!({"type": "local", "command": Vec::from_iter([command].into_iter().chain(args)), "environment": env})
                }
            },
            McpServer::Service { url, transport, headers } => match (self, transport) {
                (Self::ClaudeCode | Self::GeminiCli, _) => json!({"type": transport, "url": url, "headers": headers}),
                (Self::Codex, McpTransport::Http) => json!({"url": url, "http_headers": headers, "required": true}),
                (Self::Codex, McpTransport::Sse) => {
                    return Err(Error::bad_input(format!(
                        "Codex cannot take the MCP server `{name}`, which uses `sse`"
                    )));
                }
                (Self::CopilotCli, _) => json!({"type": transport, "url": url, "headers": headers, "tools": ["*"]}),
                (Self::Opencode, _) => json!({"type": "remote", "url": url, "headers": headers, "oauth": false}),
            },
        })
    }
}

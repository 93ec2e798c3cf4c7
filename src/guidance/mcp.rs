//! Says how an agent starts or reaches one MCP server.
//!
//! A batch stores this as JSON among its inputs, so the names of the fields must not change.

use crate::diagnostic::{Error, Result};
use regex::Regex;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::LazyLock;

/// The variable that stands for the folder in which a worker has the server's own files.
pub const SERVER_FOLDER_VARIABLE: &str = "LABCTL_SERVER_FOLDER";

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}").expect("the pattern is valid"));

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum McpServer {
    /// A program that the agent starts in the workspace, and talks to through its input and output.
    Command {
        command: String,
        args: Vec<String>,
        env: BTreeMap<String, String>,
    },
    Service {
        url: String,
        transport: McpTransport,
        headers: BTreeMap<String, String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum McpTransport {
    /// What the protocol calls Streamable HTTP.
    Http,
    /// Its older way, with server-sent events.
    Sse,
}

impl McpServer {
    /// Fails unless `name` can be part of a tool's name for every provider.
    pub fn check_name(name: &str) -> Result<()> {
        if (1..=40).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return Ok(());
        }
        Err(Error::bad_input(format!("`{name}` cannot be the name of an MCP server"))
            .hint("use up to 40 letters, digits, - and _"))
    }

    /// A copy in which `change` has been applied to the command, the address and every value.
    pub fn map_text(&self, mut change: impl FnMut(&str) -> Result<String>) -> Result<Self> {
        let mut server = self.clone();
        let texts: Vec<&mut String> = match &mut server {
            Self::Command { command, args, env } => [command].into_iter().chain(args).chain(env.values_mut()).collect(),
            Self::Service { url, headers, .. } => [url].into_iter().chain(headers.values_mut()).collect(),
        };
        for text in texts {
            *text = change(text)?;
        }
        Ok(server)
    }
}

/// Replaces each `${NAME}` and `${NAME:-default}` in `text`. The error is the name of one that has no value.
pub fn fill_variables(text: &str, mut value_of: impl FnMut(&str) -> Option<String>) -> Result<String, String> {
    let mut missing = None;
    let filled = VARIABLE.replace_all(text, |found: &regex::Captures| {
        value_of(&found[1]).or(found.get(2).map(|default| default.as_str().into())).unwrap_or_else(|| {
            missing = Some(found[1].to_owned());
            String::new()
        })
    });
    missing.map_or(Ok(filled.into_owned()), Err)
}

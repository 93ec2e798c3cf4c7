//! Reads `agents/NAME.yaml`, which says how to install and run one agent.
//!
//! The doc comments of the keys appear in the JSON Schema for that file.

use super::guidance_places::GuidancePlaces;
use crate::diagnostic::{ErrorContext, Result};
use crate::files::{self, FileSet};
use crate::model::TranscriptFormat;
use crate::stack::{ModelProvider, read_settings};
use serde::Deserialize;
use serde_json::{Map, Value};

/// How to install and run an agent.
#[derive(Clone, Debug, Default, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Definition")]
pub struct AgentDefinition {
    #[serde(skip)]
    pub name: String,
    /// The digest of the file's text, which tells one version of the agent from another.
    #[serde(skip)]
    pub digest: String,
    /// The shell script that runs the agent. It gets the prompt on stdin.
    pub command: String,
    /// A shell script that installs the agent. It is run once, as root, on top of the workspace's image.
    pub install: Option<String>,
    #[serde(default)]
    pub format: TranscriptFormat,
    /// Whether a variant must name a model, because the agent has no default of its own.
    #[serde(default)]
    pub needs_model: bool,
    /// Environment variables for the command.
    #[serde(default)]
    pub environment: Map<String, Value>,
    /// A shell script that prints the agent's usage so far, for an agent whose own output gives that late.
    pub meter: Option<String>,
    /// The API that the agent reaches its model through.
    pub provider: Option<ModelProvider>,
    /// Where it looks for instructions, skills and MCP servers.
    #[serde(default)]
    pub guidance: GuidancePlaces,
}

impl AgentDefinition {
    /// Reads the agent `name` from a lab's files, or returns `None` if there is no such agent.
    pub fn read(lab_files: &FileSet, name: &str) -> Result<Option<Self>> {
        let file = format!("agents/{name}.yaml");
        let Some(text) = lab_files.text(&file)? else { return Ok(None) };
        let keys: Self = read_settings(lab_files, &file)?;
        Ok(Some(Self { name: name.into(), digest: digest(&text)?, ..keys }))
    }

    /// The agent that `--agent-command` gives: a shell command that prints plain text.
    pub fn from_command(command: &str) -> Result<Self> {
        Ok(Self { name: "command".into(), digest: digest(command)?, command: command.into(), ..Self::default() })
    }

    /// The program that the command runs, if it runs just one and that one must come from the workspace's image. labctl
    /// can then tell an agent that is not installed from one that failed.
    pub fn only_program(&self) -> Option<String> {
        let command = self.command.trim();
        if has_several_commands(command) {
            return None;
        }
        let program = shlex::split(command)?.into_iter().find(|word| word != "exec")?;
        let is_plain_name = program.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        // A relative path leads into the work folder, and the agent's own PATH may lead anywhere.
        let is_found_on_image_path = !program.contains('/') && !self.environment.contains_key("PATH");
        let is_in_image = program.starts_with('/') || is_found_on_image_path;
        (is_plain_name && is_in_image).then_some(program)
    }
}

/// Whether a shell script has an operator or a line end, outside quotes, that begins a further command.
fn has_several_commands(script: &str) -> bool {
    let mut open_quote = None;
    let mut previous = ' ';
    for character in script.chars() {
        let is_escaped = previous == '\\' && open_quote != Some('\'');
        let is_redirection = previous == '>' && character == '&';
        previous = character;
        if is_escaped || is_redirection {
            continue;
        }
        if open_quote == Some(character) {
            open_quote = None;
        } else if open_quote.is_none() {
            match character {
                '"' | '\'' => open_quote = Some(character),
                ';' | '&' | '|' | '\n' => return true,
                _ => {}
            }
        }
    }
    false
}

fn digest(text: &str) -> Result<String> {
    files::digest(text.as_bytes()).doing("hash an agent")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_has_an_only_program_unless_it_runs_several_or_one_from_the_work() {
        let program = |command| AgentDefinition::from_command(command).unwrap().only_program();
        for command in ["agent", "exec agent -p \"$(cat)\" 2>&1", "agent 'a; b | c' \\\n  --go"] {
            assert_eq!(program(command).as_deref(), Some("agent"), "{command}");
        }
        for command in ["first; agent", "cat | agent", "first\nagent", "(agent)", "./agent", "A=1 agent"] {
            assert_eq!(program(command), None, "{command}");
        }
    }
}

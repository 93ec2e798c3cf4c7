//! The file `agents/NAME.yaml`.

use super::Format;
use crate::diagnostic::{Context, Result};
use crate::files::{self, FileSet};
use crate::stack::Provider;
use crate::yaml;
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Clone, Debug, Default, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub digest: String,
    /// A shell script. It gets the prompt on stdin.
    pub command: String,
    /// Run once as root on top of the workspace's image.
    pub install: Option<String>,
    #[serde(default)]
    pub format: Format,
    #[serde(default)]
    pub environment: Map<String, Value>,
    /// A script that prints usage, for an agent whose own output gives it late.
    pub meter: Option<String>,
    pub provider: Option<Provider>,
}

impl Definition {
    pub fn read(lab_files: &FileSet, name: &str) -> Result<Option<Self>> {
        let file = format!("agents/{name}.yaml");
        let Some(text) = lab_files.text(&file)? else { return Ok(None) };
        Ok(Some(Self { name: name.into(), digest: digest(&text)?, ..yaml::read_file(&file, &text)? }))
    }

    /// What `--agent-command` stands for.
    pub fn of_command(command: &str) -> Result<Self> {
        Ok(Self { name: "command".into(), digest: digest(command)?, command: command.into(), ..Self::default() })
    }

    /// The program that the command runs, if it is one program with its arguments.
    pub fn only_program(&self) -> Option<String> {
        let command = self.command.trim();
        let words = shlex::split(command).filter(|_| !joins_commands(command))?;
        let program = words.into_iter().find(|word| word != "exec")?;
        let is_name = program.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        // A relative path leads into the work, and the agent's own PATH may lead anywhere.
        let is_in_the_image =
            program.starts_with('/') || !(program.contains('/') || self.environment.contains_key("PATH"));
        (is_name && is_in_the_image).then_some(program)
    }
}

/// Whether a shell script has an operator outside quotes that begins a further command.
fn joins_commands(script: &str) -> bool {
    let (mut quote, mut previous) = (None, ' ');
    for character in script.chars() {
        match (quote, character) {
            _ if previous == '\\' && quote != Some('\'') => {}
            (Some(open), _) if character == open => quote = None,
            (None, '"' | '\'') => quote = Some(character),
            (None, '&') if previous == '>' => {}
            (None, ';' | '&' | '|' | '\n') => return true,
            _ => {}
        }
        previous = character;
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
        let program = |command| Definition::of_command(command).unwrap().only_program();
        for command in ["agent", "exec agent -p \"$(cat)\" 2>&1", "agent 'a; b | c' \\\n  --go"] {
            assert_eq!(program(command).as_deref(), Some("agent"), "{command}");
        }
        for command in ["first; agent", "cat | agent", "first\nagent", "(agent)", "./agent", "A=1 agent"] {
            assert_eq!(program(command), None, "{command}");
        }
    }
}

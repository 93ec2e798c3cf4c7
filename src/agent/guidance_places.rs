//! Says where an agent looks for instructions, skills and MCP servers, and writes the script that puts them there.
//!
//! The doc comments of the keys appear in the JSON Schema for an agent's file.

use crate::diagnostic::{Error, Result};
use crate::guidance::{Guidance, INSTRUCTIONS_FILE, McpFormat, SKILLS_FOLDER};
use serde::Deserialize;

/// What the agent can take. A variant that gives it anything else is refused.
#[derive(Clone, Debug, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GuidancePlaces {
    /// The file from which it reads instructions, such as ~/.claude/CLAUDE.md.
    pub instructions: Option<String>,
    /// The folder in which it finds a folder for each skill, such as ~/.claude/skills.
    pub skills: Option<String>,
    /// The form in which it takes MCP servers. Its command must hand it the file $LABCTL_MCP.
    pub mcp: Option<McpFormat>,
}

impl GuidancePlaces {
    /// Fails unless each place is in the agent's home folder, which is never saved with its work.
    pub fn check_paths(&self) -> Result<()> {
        let is_in_home = |path: &&String| path.starts_with("~/") && !path.split('/').any(|part| part == "..");
        match self.instructions.iter().chain(&self.skills).find(|path| !is_in_home(path)) {
            Some(path) => Err(Error::bad_input(format!("`{path}` under `guidance` must begin with ~/"))
                .hint("the home folder keeps guidance out of the saved work")),
            None => Ok(()),
        }
    }

    /// Fails if `guidance` has something that the agent `name` cannot take.
    pub fn check_takes(&self, name: &str, guidance: &Guidance) -> Result<()> {
        self.check_paths()?;
        let kinds = [
            ("instructions", "instructions", guidance.instructions.is_some() && self.instructions.is_none()),
            ("skills", "skills", guidance.has_skills() && self.skills.is_none()),
            ("mcp", "MCP servers", !guidance.mcp_servers.is_empty() && self.mcp.is_none()),
        ];
        if let Some((key, noun, _)) = kinds.into_iter().find(|(.., is_refused)| *is_refused) {
            return Err(Error::bad_input(format!("the agent `{name}` cannot take {noun}"))
                .hint(format!("an agent that can says so with `guidance.{key}` in its file, agents/NAME.yaml")));
        }
        self.mcp.unwrap_or_default().write(&guidance.mcp_servers, &[]).map(drop)
    }

    /// A shell script that copies the instructions and the skills from `folder` to their places. The agent's own shell
    /// reads it, since it gives an agent whose home is in the work folder `work`, or is read-only, another home.
    pub fn placing_script(&self, guidance: &Guidance, folder: &str, work: &str) -> String {
        let in_home = |path: &str| format!("\"$HOME\"/{}", quoted(path.trim_start_matches("~/")));
        let mut steps = vec![r#"mkdir -p "$HOME""#.to_owned()];
        if let Some(place) = self.instructions.as_deref().filter(|_| guidance.instructions.is_some()).map(in_home) {
            let source = quoted(&format!("{folder}/{INSTRUCTIONS_FILE}"));
            steps.push(format!(r#"mkdir -p "$(dirname {place})" && cp {source} {place}"#));
        }
        // A variant's skills come last, and so replace those of the same names.
        let own_skills = (!guidance.skills.is_empty()).then(|| format!("{folder}/{SKILLS_FOLDER}"));
        for source in guidance.skills_in_image.iter().chain(&own_skills) {
            let place = in_home(self.skills.as_deref().unwrap_or_default());
            let source = quoted(source);
            steps.push(format!("mkdir -p {place} && {{ [ {source} -ef {place} ] || cp -R {source}/. {place}; }}"));
        }
        format!("{}\n{}\n", Self::home_script(work), steps.join(" &&\n"))
    }

    /// The part of that script that chooses the home.
    pub fn home_script(work: &str) -> String {
        format!(
            "case $HOME/ in {}/* | / | //) false ;; *) mkdir -p \"$HOME\" 2>/dev/null && [ -w \"$HOME\" ] ;; esac ||\n  \
             {{ export HOME=\"${{TMPDIR:-/tmp}}/labctl-home\"; mkdir -p \"$HOME\"; }}",
            quoted(work)
        )
    }
}

fn quoted(text: &str) -> String {
    shlex::try_quote(text).unwrap_or_default().into_owned()
}

//! Flags that several commands share, for saying what workers run on and what they contain.
//!
//! Each flag is also a key of a plan file, so commands gather their flags into a [`Plan`].

use crate::lab::Plan;
use crate::stack::KernelSandbox;

/// Chooses what workers run on.
#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct RuntimeFlags {
    /// What new workers run on: auto, docker, bubblewrap, process or kubernetes [default: auto]
    #[arg(long, global = true, value_name = "NAME")]
    pub runtime: Option<String>,
    /// Run workers as plain processes, with no isolation; the same as the runtime `process`
    #[arg(long, global = true)]
    pub no_sandbox: bool,
}

/// Chooses the stack and changes its values.
#[derive(clap::Args)]
pub struct StackFlags {
    /// The stack, which says what services each worker has [default: the assignment's, else harper]
    #[arg(long, value_name = "NAME")]
    stack: Option<String>,
    /// Set one of the stack's variables, such as workspace_memory=8g; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_variable)]
    set: Vec<StackVariable>,
    /// Isolate the containers further, with gVisor (runsc) or Kata [default: as the stack says]
    #[arg(long, value_name = "NAME")]
    sandbox: Option<KernelSandbox>,
}

impl StackFlags {
    /// Returns `plan` with these flags in place of its own values for them.
    pub fn apply_to(self, plan: Plan) -> Plan {
        Plan {
            stack: self.stack,
            sandbox: self.sandbox,
            set_text: self.set.into_iter().map(|variable| (variable.key, variable.value)).collect(),
            ..plan
        }
    }
}

/// The value of one `--set`.
#[derive(Clone)]
struct StackVariable {
    key: String,
    value: String,
}

fn parse_variable(text: &str) -> Result<StackVariable, String> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok(StackVariable { key: key.into(), value: value.into() }),
        _ => Err("write it as KEY=VALUE".into()),
    }
}

/// What the agent may read and which hosts it may reach.
#[derive(clap::Args)]
pub struct AgentAccessFlags {
    /// Give the agent the lab's folder hints/NAME to read
    #[arg(long, value_name = "NAME")]
    hints: Option<String>,
    /// Serve this folder to the agent as a documentation site; a name means that folder in the lab's docs/
    #[arg(long, value_name = "FOLDER")]
    docs: Option<String>,
    /// Serve the documentation under the real site's address, such as https://docs.example.com
    #[arg(long, value_name = "URL")]
    docs_url: Option<String>,
    /// Give the agent this file as its standing instructions, like a CLAUDE.md or AGENTS.md; may be repeated
    #[arg(long, value_name = "FILE")]
    instructions: Vec<String>,
    /// Give the agent this skill, or the skills in this folder; a name means that in the lab's skills/; may be repeated
    #[arg(long, value_name = "FOLDER", alias = "skills")]
    skill: Vec<String>,
    /// Give the agent an MCP server: NAME=COMMAND, NAME=URL, or a file such as .mcp.json; may be repeated
    #[arg(long, value_name = "SERVER")]
    mcp: Vec<String>,
    #[command(flatten)]
    hosts: HostFlags,
}

/// Which hosts a workspace may reach.
#[derive(clap::Args)]
pub struct HostFlags {
    /// Let the agent reach this public host, such as *.npmjs.org, or '*' for any; may be repeated
    #[arg(long, value_name = "HOST")]
    allow: Vec<String>,
    /// Let the agent reach this host, even at a private address; may be repeated
    #[arg(long, value_name = "HOST")]
    allow_private: Vec<String>,
}

impl AgentAccessFlags {
    /// Returns `plan` with these flags in place of its own values for them.
    pub fn apply_to(self, plan: Plan) -> Plan {
        Plan {
            hints: self.hints,
            docs: self.docs,
            docs_url: self.docs_url,
            instructions: self.instructions,
            skills: self.skill,
            mcp: (!self.mcp.is_empty()).then(|| self.mcp.into()),
            ..self.hosts.apply_to(plan)
        }
    }
}

impl HostFlags {
    /// Returns `plan` with these flags in place of its own values for them.
    pub fn apply_to(self, plan: Plan) -> Plan {
        Plan { allow: self.allow, allow_private: self.allow_private, ..plan }
    }
}

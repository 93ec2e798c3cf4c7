//! Pins: the exact versions and digests that a batch records when it begins.
//!
//! They keep a resumed batch on the same software, and let a comparison say what differed between two batches.

use super::GuidanceKind;
use serde::{Serialize, Serializer};
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;

/// A batch's pins: for each thing that is pinned, its version, id or digest.
pub type Pins = BTreeMap<PinKey, String>;

/// What is pinned. Each variant's comment says what the value is.
///
/// The ledger and JSON output hold a key under the name that `Display` gives, such as `image node:22-slim`. Those names
/// must not change. `from_name` is the only code that takes one apart.
#[derive(Clone, Debug)]
pub enum PinKey {
    /// The id of a pulled image. The key holds its tag, and the command that installs an agent in it, if any.
    Image(String),
    /// The id of an image that labctl built. The key holds its folder and options, and any such command.
    Build(String),
    /// The folder in which this npm package is installed.
    Npm(String),
    /// The path of this program on this machine.
    Program(String),
    /// The version of labctl or of a runtime's own program, such as `compose`, or `docker on HOST`.
    Tool(String),
    /// What tells the batch's engine, or its namespace of a cluster, from any other.
    Engine,
    /// The method that was shown to cut Kubernetes Pods off from the network, for Pods in this sandbox.
    Isolation { sandbox: Option<String> },
    /// The digest of the lab's `templates/`.
    Templates,
    /// The digest of the lab's `stacks/`.
    Stacks,
    /// The digest of this assignment, without its checks.
    Assignment(String),
    /// The digest of this assignment's checks.
    Checks(String),
    /// The digest of one attempt's prompt. `show` lists it with its batch's pins.
    Prompt,
    /// The digest of this folder of hints.
    Hints(String),
    /// The digest of this folder of documentation.
    Docs(String),
    /// The digest of the instructions, the skills or the MCP servers of this variant.
    Guidance { kind: GuidanceKind, variant: String },
    /// The sandbox, such as gVisor, that this stack's services run in.
    Sandbox { stack: String },
    /// The agent's program and model. The variant is named only if the batch has several.
    Agent { variant: Option<String> },
    /// What one of a stack's `versions` commands printed.
    ServiceVersion { name: String, of: StackUse },
    /// `passed`, once the stack's `preflight` command has passed.
    Preflight(StackUse),
    /// `failed`, if the stack's `prepare` command has failed. All the batch's workers then start unprepared.
    Preparation { stack: String },
}

/// A stack as one variant uses it, since a variant can change the stack's variables.
#[derive(Clone, Debug)]
pub struct StackUse {
    pub stack: String,
    /// `None` in a batch with one variant.
    pub variant: Option<String>,
}

impl PinKey {
    pub fn tool(name: &str) -> Self {
        Self::Tool(name.into())
    }

    /// Reads a key's stored name. A name of no known form is read as a `Tool`, so it is written back unchanged.
    pub fn from_name(name: &str) -> Self {
        // The bracket that counts is the first, since the name of a variant may have brackets of its own.
        if let Some((start, bracketed)) = name.strip_suffix(')').and_then(|rest| rest.split_once(" (")) {
            if let Some(service) = start.strip_suffix(" version") {
                return Self::ServiceVersion { name: service.into(), of: StackUse::from_name(bracketed) };
            }
            match start {
                "docs" => return Self::Docs(bracketed.into()),
                "sandbox" => return Self::Sandbox { stack: bracketed.into() },
                "agent" => return Self::Agent { variant: Some(bracketed.into()) },
                "preflight" => return Self::Preflight(StackUse::from_name(bracketed)),
                "preparation" => return Self::Preparation { stack: bracketed.into() },
                _ => {}
            }
            if let Ok(kind @ (GuidanceKind::Instructions | GuidanceKind::Skills | GuidanceKind::Mcp)) = start.parse() {
                return Self::Guidance { kind, variant: bracketed.into() };
            }
        }
        if let Some(sandbox) = name.strip_prefix("isolation in ") {
            return Self::Isolation { sandbox: Some(sandbox.into()) };
        }
        match name.split_once(' ') {
            Some(("image", rest)) => Self::Image(rest.into()),
            Some(("build", rest)) => Self::Build(rest.into()),
            Some(("npm", rest)) => Self::Npm(rest.into()),
            Some(("program", rest)) => Self::Program(rest.into()),
            Some(("assignment", rest)) => Self::Assignment(rest.into()),
            Some(("checks", rest)) => Self::Checks(rest.into()),
            Some(("hints", rest)) => Self::Hints(rest.into()),
            _ => match name {
                "engine id" => Self::Engine,
                "isolation" => Self::Isolation { sandbox: None },
                "templates" => Self::Templates,
                "prompt" => Self::Prompt,
                "stacks" => Self::Stacks,
                "agent" => Self::Agent { variant: None },
                _ => Self::tool(name),
            },
        }
    }
}

impl fmt::Display for PinKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Image(image) => write!(f, "image {image}"),
            Self::Build(build) => write!(f, "build {build}"),
            Self::Npm(package) => write!(f, "npm {package}"),
            Self::Program(program) => write!(f, "program {program}"),
            Self::Tool(tool) => write!(f, "{tool}"),
            Self::Engine => write!(f, "engine id"),
            Self::Isolation { sandbox: None } => write!(f, "isolation"),
            Self::Isolation { sandbox: Some(sandbox) } => write!(f, "isolation in {sandbox}"),
            Self::Templates => write!(f, "templates"),
            Self::Prompt => write!(f, "prompt"),
            Self::Stacks => write!(f, "stacks"),
            Self::Assignment(assignment) => write!(f, "assignment {assignment}"),
            Self::Checks(assignment) => write!(f, "checks {assignment}"),
            Self::Hints(hints) => write!(f, "hints {hints}"),
            Self::Docs(docs) => write!(f, "docs ({docs})"),
            Self::Guidance { kind, variant } => write!(f, "{kind} ({variant})"),
            Self::Sandbox { stack } => write!(f, "sandbox ({stack})"),
            Self::Agent { variant: None } => write!(f, "agent"),
            Self::Agent { variant: Some(variant) } => write!(f, "agent ({variant})"),
            Self::ServiceVersion { name, of } => write!(f, "{name} version ({of})"),
            Self::Preflight(stack) => write!(f, "preflight ({stack})"),
            Self::Preparation { stack } => write!(f, "preparation ({stack})"),
        }
    }
}

impl StackUse {
    /// Whether this applies to the trials of `variant` on `stack`.
    pub fn covers(&self, stack: &str, variant: &str) -> bool {
        self.stack == stack && self.variant.as_ref().is_none_or(|own| own == variant)
    }

    fn from_name(name: &str) -> Self {
        match name.split_once(", ") {
            Some((stack, variant)) => Self { stack: stack.into(), variant: Some(variant.into()) },
            None => Self { stack: name.into(), variant: None },
        }
    }
}

impl fmt::Display for StackUse {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.variant {
            Some(variant) => write!(f, "{}, {variant}", self.stack),
            None => write!(f, "{}", self.stack),
        }
    }
}

/// Keys are compared by their stored names. So pins are listed alphabetically, and a key equals the one that is read
/// back from the ledger.
impl Ord for PinKey {
    fn cmp(&self, other: &Self) -> Ordering {
        self.to_string().cmp(&other.to_string())
    }
}

impl PartialOrd for PinKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for PinKey {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for PinKey {}

impl Serialize for PinKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn each_stored_name_reads_as_its_own_kind() {
        for (name, kind) in [
            ("image node:22-slim", "Image"),
            ("build workspace with `npm install -g x (y)`", "Build"),
            ("npm harperdb@4.7.19", "Npm"),
            ("program node", "Program"),
            ("docker on big", "Tool"),
            ("engine id", "Engine"),
            ("isolation", "Isolation"),
            ("isolation in runsc", "Isolation"),
            ("agent (opus (high))", "Agent"),
            ("harper version (harper, opus (high))", "ServiceVersion"),
            ("templates", "Templates"),
            ("stacks", "Stacks"),
            ("assignment crud", "Assignment"),
            ("checks crud", "Checks"),
            ("hints basic", "Hints"),
            ("docs (plain)", "Docs"),
            ("skills (plain)", "Guidance"),
            ("sandbox (harper)", "Sandbox"),
            ("agent", "Agent"),
            ("agent (plain)", "Agent"),
            ("preflight (harper, plain)", "Preflight"),
            ("preparation (harper)", "Preparation"),
            // The name of a `versions` command may be any word, one that begins another kind of key included.
            ("npm version (harper)", "ServiceVersion"),
            ("agent version (harper, plain)", "ServiceVersion"),
        ] {
            let key = PinKey::from_name(name);
            assert!(format!("{key:?}").starts_with(kind), "{name} was read as {key:?}");
            assert_eq!(key.to_string(), name);
        }
    }

    proptest! {
        #![proptest_config(crate::model::seeded_config(500))]

        #[test]
        fn any_stored_name_is_kept(name in "(image|agent|docs|isolation|in|version|x|[ (),]){0,10}") {
            prop_assert_eq!(PinKey::from_name(&name).to_string(), name);
        }
    }
}

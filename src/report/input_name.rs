//! Names the inputs that a comparison can find to differ between its two sides.

use crate::model::{GuidanceKind, PinKey};
use std::collections::BTreeMap;
use std::fmt;

/// Some inputs, each with its value, which is a digest, a version or a setting.
pub type Inputs = BTreeMap<InputName, String>;

/// One input of a trial. Unlike a pin's key it never holds the name of a variant or a stack, so that one variant's
/// inputs can be matched with another's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InputName {
    /// A pin that needs no other name, such as an image or an assignment's checks.
    Pin(PinKey),
    Runtime,
    Stack,
    /// A file or folder at the top of `templates/`.
    Template(String),
    /// A template variable that a variant sets.
    Variable(String),
    /// The version that one of the stack's `versions` commands printed.
    ServiceVersion(String),
    /// The agent's program.
    Agent,
    Guidance(GuidanceKind),
    /// The real address of the documentation.
    DocsUrl,
    /// A setting of the plan, by the name of its flag.
    Setting(String),
}

impl InputName {
    pub fn setting(flag: &str) -> Self {
        Self::Setting(flag.into())
    }

    /// Whether it identifies installed software.
    pub fn is_software(&self) -> bool {
        matches!(self, Self::Pin(PinKey::Image(_) | PinKey::Build(_) | PinKey::Npm(_)))
    }

    /// Whether it decides which services run, and with which software.
    pub fn shapes_the_stack(&self) -> bool {
        matches!(self, Self::Stack | Self::Template(_) | Self::Variable(_) | Self::Runtime)
    }
}

impl fmt::Display for InputName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Pin(key) => write!(f, "{key}"),
            Self::Runtime => write!(f, "runtime"),
            Self::Stack => write!(f, "stack"),
            Self::Template(name) => write!(f, "templates/{name}"),
            Self::Variable(name) => write!(f, "vars.{name}"),
            Self::ServiceVersion(name) => write!(f, "{name} version"),
            Self::Agent => write!(f, "agent"),
            Self::Guidance(GuidanceKind::Page) => write!(f, "docs"),
            Self::Guidance(kind) => write!(f, "{kind}"),
            Self::DocsUrl => write!(f, "docs-url"),
            Self::Setting(flag) => write!(f, "{flag}"),
        }
    }
}
